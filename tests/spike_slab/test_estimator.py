import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import sparsejax as sj
from tests.spike_slab.reference import all_masks, fit_model, neighbours, posterior, small_problem
from tests.support import H, Y, a, b, c, compilations, stack

X, y = small_problem()
METHODS = ["exact", "mean_field", "em"]
PRIORS = [{"slab_variance": 0.3}, {"g": 40.0}, {"slab_variance": 2.0, "noise_variance": 3.0}]


@parametrize_with_checks([sj.SpikeSlab()])
@pytest.mark.thorough
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@given(seed=st.integers(0, 1000), gamma=st.floats(-30, 5), prior=st.sampled_from(PRIORS))
def test_exact_is_the_plain_posterior(seed, gamma, prior):
    X, y = small_problem(seed)
    offset = np.linspace(-1, 1, 8)
    model = sj.SpikeSlab("exact", gamma, threshold=0.3, gamma_offset=offset, **prior).fit(X, y)
    inclusion, coef, best, evidence = posterior(X, y, gamma + offset, **prior)
    assert_allclose(model.inclusion_, inclusion, rtol=1e-8)
    assert_allclose(model.coef_, coef, atol=1e-9)
    assert_allclose(model.intercept_, y.mean() - X.mean(axis=0) @ coef)
    assert_allclose(model.path_.log_evidence, evidence, atol=1e-9)
    assert_array_equal(model.map_support_, best)
    assert_array_equal(model.support_, inclusion > 0.3)


def test_exact_matches_bas(data_folder):
    answer = json.loads((data_folder / "reference/bas_uscrime.json").read_text())
    data = np.load(data_folder / "uscrime.npz")
    model = sj.SpikeSlab(gamma=0.0, g=answer["g"]).fit(data["X"], data["y"])
    assert_allclose(model.inclusion_, answer["pip"], atol=1e-10)


def test_exact_across_many_blocks():
    """Of 22 columns, a prior that all but fixes 14 leaves a posterior that can be checked."""
    X, y, _ = sj.datasets.make_regression(60, 22, effects=np.linspace(-0.4, 0.4, 22), correlation=0.5)
    offset = np.resize([0.0, 60, -60], 22)
    masks = np.tile(offset > 0, (256, 1))
    masks[:, offset == 0] = all_masks(8)
    model = sj.SpikeSlab("exact", -1.0, 0.2, gamma_offset=offset).fit(X, y)
    inclusion, coef, best, _ = posterior(X, y, offset - 1, masks, slab_variance=0.2)
    assert_allclose(model.inclusion_, inclusion, atol=1e-9)
    assert_allclose(model.coef_, coef, atol=1e-9)
    assert_array_equal(model.map_support_, best)


def test_exact_learns_the_best_slab_on_its_ladder_and_evidence_picks_gamma():
    model = sj.SpikeSlab(select="evidence").fit(X, y)
    slabs = model.slab_variance_ * np.array([1, 3, 1 / 3])
    here, *others = (posterior(X / X.std(axis=0), y, model.gamma_, slab_variance=slab) for slab in slabs)
    assert model.method_ == "exact" and here[3] > max(other[3] for other in others)
    assert_allclose(model.inclusion_, here[0])
    assert_allclose(model.scores_.min(), -here[3])


@pytest.mark.parametrize("prior", PRIORS, ids="-".join)
def test_em_describes_the_neighbourhood_of_its_best_model(prior):
    model = sj.SpikeSlab("em", -1.0, **prior).fit(X, y)
    masks = neighbours(model.map_support_)
    _, coef, best, _ = posterior(X, y, -1.0, masks, **prior)
    assert_array_equal(model.map_support_, best)
    assert_allclose(model.coef_, coef, atol=1e-9)
    for j, other in enumerate(masks[1:]):
        assert_allclose(
            model.path_.inclusion[0, j], posterior(X, y, -1.0, np.stack([best, other]), **prior)[0][j]
        )


@pytest.mark.parametrize("method", ["auto", "em"])
def test_no_single_change_improves_the_map_model_of_a_wide_float32_problem(method):
    X, y, coef = sj.datasets.make_regression(150, 200, effects=35, correlation=0.5, noise=0.7)
    model = sj.SpikeSlab(method, -3.0).fit(X.astype(np.float32), y)
    assert model.coef_.dtype == np.float32 and model.method_ == method.replace("auto", "mean_field")
    masks = neighbours(model.map_support_)
    scores = [fit_model(X, y, mask, float(model.slab_variance_))[0] - 3 * mask.sum() for mask in masks]
    assert np.argmax(scores) == 0
    assert np.sum(model.map_support_ != (coef != 0)) <= 2
    assert model.slab_variance_ == pytest.approx(1 / 0.7**2, rel=0.5)


@pytest.mark.parametrize("method", METHODS)
class TestOrdinaryInputs:
    @pytest.mark.parametrize("gamma", [None, -2.0])
    def test_no_noise(self, method, gamma):
        model = sj.SpikeSlab(method, gamma).fit(stack(H), stack(10 + 2 * a))
        assert model.support_.tolist() == model.map_support_.tolist() == [True, False, False]
        assert_allclose([*model.coef_, model.intercept_], [2, 0, 0, 10], atol=1e-2)

    def test_constant_duplicate_and_collinear_columns(self, method):
        design = stack(np.column_stack([a, a, 0 * a, b, a + b, 0 * a + 5]), 4)
        target = stack(Y + 0.1 * c, 4)
        for prior in [{}] + [{"g": 1e3}] * (method != "mean_field"):
            model = sj.SpikeSlab(method, -2.0, **prior).fit(design, target)
            assert not (model.inclusion_[[2, 5]].any() or model.coef_[[2, 5]].any())
            assert model.map_support_.sum() == 2 and not model.map_support_[:2].all()
            assert_allclose(model.predict(design), stack(Y, 4), atol=0.02)

    def test_constant_y(self, method):
        model = sj.SpikeSlab(method).fit(X, np.full(40, 7.0))
        assert not (model.coef_.any() or model.support_.any() or model.map_support_.any())
        assert model.intercept_ == 7 and model.path_.converged.all() and np.isfinite(model.scores_).all()

    def test_weights_repeat_rows_and_nothing_recompiles(self, method):
        weights = np.arange(40) % 3
        expected = sj.SpikeSlab(method, -1.0).fit(np.repeat(X, weights, axis=0), np.repeat(y, weights))
        with compilations() as seen:
            model = sj.SpikeSlab(method, -1.0).fit(X * 1e4, np.where(weights, y * 1e-3, np.nan), weights)
        assert not seen
        assert_allclose(model.inclusion_, expected.inclusion_, atol=1e-3)
        assert_allclose(model.coef_ * 1e7, expected.coef_, atol=1e-3)

    def test_kept_columns_many_targets_and_pickling(self, method):
        frame = pd.DataFrame(stack(H, 4), columns=["a", "b", "c"])
        targets = stack(np.column_stack([Y + 100 * c, np.full(4, 7.0)]), 4)
        model = pickle.loads(pickle.dumps(sj.SpikeSlab(method, -2.0, keep=["c"]).fit(frame, targets)))
        assert_allclose(model.coef_, [[3, 1, 100], [0, 0, 0]], atol=1e-3)
        assert model.map_support_.tolist() == model.support_.tolist() == [[True] * 3, [False, False, True]]
        assert model.summary().index.tolist() == ["c", "a", "b", "c"]


def test_a_model_over_max_size_warns():
    with pytest.warns(ConvergenceWarning, match="more than max_size"):
        assert sj.SpikeSlab(gamma=3.0, max_size=1).fit(X, y).support_.sum() == 1


def test_exact_refuses_too_many_features():
    X, y, _ = sj.datasets.make_regression(40, 26)
    with pytest.raises(ValueError, match=r"at most 25 free features, but X has 26.*mean_field"):
        sj.SpikeSlab("exact", -1.0).fit(X, y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "gibbs"}, "method is 'gibbs'"),
        ({"g": 1, "slab_variance": 1}, "only one"),
        ({"g": 1, "method": "mean_field"}, "no g-prior"),
        ({"slab_variance": 0}, "slab_variance holds 0"),
        ({"gamma": np.nan}, "gamma holds NaN"),
        ({"threshold": 1.5}, "threshold is 1.5"),
        ({"select": "bic"}, "select is 'bic'"),
        ({"init": object(), "gamma": -1}, "Only mean field"),
        ({"cv": 50}, "50 folds cannot be made from 40"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        sj.SpikeSlab(**options).fit(X, y)
