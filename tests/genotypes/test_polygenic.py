"""A background of small effects, against the mixed model written out in NumPy."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar
from sklearn.datasets import load_diabetes
from sklearn.metrics import log_loss

import sparsejax as sj
from tests.support import least_squares_t, quick, retune

RNG = np.random.default_rng(0)
CALLS = RNG.binomial(2, RNG.uniform(0.1, 0.9, (30, 300))[np.arange(360) % 30]).astype(float)  # In families.
STANDARD = (CALLS - CALLS.mean(axis=0)) / CALLS.std(axis=0)
SMALL, NOISE = STANDARD @ RNG.normal(0, 0.08, 300), 0.7 * RNG.normal(size=360)
LARGE = STANDARD[:, [7, 150]] @ [1, -1]
X, y = CALLS[:240], (5 + LARGE + SMALL + NOISE)[:240]


def mixed_model(large):
    """Predictions for all rows by restricted maximum likelihood, with `large` fixed effects."""
    Z = (CALLS - X.mean(axis=0)) / X.std(axis=0)
    related, fixed = Z @ Z[:240].T / 300, np.c_[np.ones(360), Z[:, large]]

    def fit(ratio):
        inverse = np.linalg.inv(np.eye(240) + ratio * related[:240])
        information = fixed[:240].T @ inverse @ fixed[:240]
        coef = np.linalg.solve(information, fixed[:240].T @ inverse @ y)
        residual = y - fixed[:240] @ coef
        volume = np.linalg.slogdet(information)[1] - np.linalg.slogdet(inverse)[1]
        deviance = (239 - len(large)) * np.log(residual @ inverse @ residual) + volume
        return deviance, fixed @ coef + ratio * related @ inverse @ residual

    return fit(minimize_scalar(lambda ratio: fit(ratio)[0], bounds=(0.01, 50)).x)[1]


@pytest.mark.thorough
def test_greedy_search_gives_the_mixed_model():
    model = sj.GreedySubset(polygenic=True).fit(X, y)
    assert np.flatnonzero(model.support_).tolist() == [7, 150] and len(model.summary()) == 2
    assert_allclose(model.predict(CALLS), mixed_model([7, 150]), atol=2e-3)
    assert 0.3 < model.background_share_ < 0.6


@pytest.mark.parametrize("kind", quick([np.asarray, sj.Genotypes, scipy.sparse.csr_array], np.asarray))
@pytest.mark.parametrize("method", quick([sj.SuSiE, sj.VariationalGarrote], sj.SuSiE))
def test_the_plain_call_finds_the_background_and_the_large_effects(method, kind):
    model = method().fit(kind(X), y)
    assert np.flatnonzero(model.support_).tolist() == [7, 150] and len(model.credible_sets()) == 2
    assert 0.3 < model.background_share_ < 0.6
    errors = [
        (guess - 5 - LARGE - SMALL)[240:] for guess in (model.predict(kind(CALLS)), mixed_model([7, 150]))
    ]
    assert np.linalg.norm(errors[0]) < 1.1 * np.linalg.norm(errors[1])


@pytest.mark.parametrize("model", [sj.SuSiE(), sj.VariationalGarrote(-9.0)], ids=repr)
@pytest.mark.thorough
def test_with_those_effects_alone_they_give_the_mixed_model(model):
    assert_allclose(model.fit(X, y).predict(CALLS), mixed_model([7, 150]), atol=0.15)


@pytest.mark.parametrize("method", quick([sj.SuSiE, sj.VariationalGarrote], sj.SuSiE))
def test_small_effects_alone_give_no_locus_and_large_ones_alone_no_background(method):
    traits = np.c_[SMALL + NOISE, LARGE + NOISE][:240]
    model, published = method().fit(X, traits), method(polygenic=False).fit(X, traits)
    assert published.support_[0].any() and not model.support_[0].any()
    assert model.background_share_[0] > 0.5 and model.background_share_[1] == 0
    assert_array_equal(model.support_[1], published.support_[1])
    assert_allclose(model.coef_[1], published.coef_[1], atol=1e-4)


@pytest.mark.thorough
def test_cases_and_controls_among_relatives():
    cases = SMALL + NOISE > 0
    model, published = (sj.LogisticGarrote(polygenic=p).fit(X, cases[:240]) for p in ("auto", False))
    assert model.background_share_ > 0 and not model.support_.any()
    losses = [log_loss(cases[240:], fit.predict_proba(CALLS[240:])) for fit in (model, published)]
    assert losses[0] < min(losses[1], np.log(2))


@pytest.mark.thorough
def test_a_background_among_few_features_hides_no_large_effect():
    X, y, _ = sj.datasets.make_regression(4000, 30, effects=[1.5, -1.5] + [0.1, -0.1] * 14, noise=2)
    model = sj.SuSiE().fit(X, y)
    t = np.abs(least_squares_t(X, y))
    assert model.support_[t > 5].all() and (t[model.support_] > 2.5).all() and t[:2].min() > 5
    assert np.count_nonzero(np.abs(model.coef_) > 0.03) > 24  # The small ones are fitted, listed or not.


@pytest.mark.thorough
def test_many_samples_need_no_decomposition(monkeypatch):
    retune(monkeypatch, largest_kinship=100)
    model = sj.GreedySubset(polygenic=True).fit(X, y)
    assert np.flatnonzero(model.support_).tolist() == [7, 150]
    assert (
        np.std(model.predict(CALLS) - mixed_model([7, 150])) < 0.025 * y.std()
    )  # τ has a Monte Carlo error.


def test_effects_that_can_be_found_one_by_one_are_no_background():
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    model = sj.SuSiE().fit(X, y)
    assert model.background_share_ == 0 and {"bmi", "s5"} <= set(model.summary().index)
