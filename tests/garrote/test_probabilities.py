"""`inclusion_` and `support_` of the point estimates, against the exact posterior and against the truth."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sparsejax as sj
from tests.support import quick, retune

X, y, COEF = sj.datasets.make_regression(200, 12, effects=[1, 0, 0, 0, 1] + [0] * 7, seed=1)
X[:, 1] = X[:, 0]
MODELS = {
    "garrote": sj.VariationalGarrote(),
    "logistic": sj.LogisticGarrote(),
    "mean field": sj.SpikeSlab("mean_field"),
    "em": sj.SpikeSlab("em", -3.0),
}


@pytest.mark.parametrize("name", quick(MODELS, "garrote"))
def test_identical_columns_get_a_half_each_and_one_place_in_the_support(name):
    model = MODELS[name].fit(X, y > 0 if name == "logistic" else y)
    assert_allclose(model.inclusion_[[0, 1, 4]], [0.5, 0.5, 1], atol=0.02)
    assert model.support_[:2].sum() == 1 and np.flatnonzero(model.support_)[1:].tolist() == [4]
    summary = model.summary().sort_index()
    assert (summary["effect_probability"] > 0.99).all() and summary["set_size"].tolist() == [2, 1]
    assert sorted(model.credible_sets()["feature"]) == [0, 1, 4]


def test_susie_has_a_feature_for_each_set_however_large():
    model = sj.SuSiE().fit(np.c_[X[:, :1], X[:, :-1]], y)
    assert model.inclusion_[:3].max() < 0.5
    assert model.support_[:3].sum() == 1 and model.support_.sum() == 2


@pytest.mark.thorough
def test_the_probabilities_are_near_the_exact_posterior_among_correlated_columns():
    X = sj.datasets.make_regression(200, 12, correlation=0.97)[0]
    Y = 0.6 * X + np.random.default_rng(1).normal(size=X.shape)  # Target j has its effect at feature j.
    exact = sj.SpikeSlab("exact", -3.0, g=200).fit(X, Y).inclusion_
    model = sj.VariationalGarrote(-6.0).fit(X, Y)
    assert np.abs(model.inclusion_ - exact).mean() < np.abs(model.path_.inclusion[:, 0] - exact).mean() / 2
    assert (exact[model.inclusion_ > 0.9] > 0.8).all() and (
        exact[model.path_.inclusion[:, 0] > 0.9] < 0.8
    ).any()


@pytest.mark.thorough
def test_noise_that_a_dense_gamma_selects_is_not_reported():
    X, y, coef = sj.datasets.make_regression(200, 200, effects=3)
    model = sj.VariationalGarrote(-2.5).fit(X, y)
    assert model.path_.support.sum() > 3
    assert_array_equal(model.support_, coef != 0)


@pytest.mark.thorough
@pytest.mark.parametrize("method", [sj.VariationalGarrote, sj.LogisticGarrote])
def test_tuning_on_candidate_columns_changes_next_to_nothing(method, monkeypatch):
    calls, y, coef = sj.datasets.make_snps(600, 9000, effects=4)
    age = np.random.default_rng(0).normal(50, 10, 600)
    G, y = sj.Genotypes(calls).with_covariates({"age": age}), y + age / 10
    y = y > np.median(y) if method is sj.LogisticGarrote else y
    whole = method().fit(G, y)
    retune(monkeypatch, screened_entries=0)
    model = method().fit(G, y)
    assert np.count_nonzero(model.coef_) <= 1024 and model.support_[:-1][coef != 0].all()
    assert_array_equal(model.support_, whole.support_)
    assert_allclose(model.scores_.min(), whole.scores_.min(), rtol=0.01)
    assert_allclose(model.coef_, whole.coef_, atol=0.05)
