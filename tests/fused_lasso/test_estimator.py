import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import sparsejax as sj
from tests.fused_lasso import reference
from tests.support import H, Y, a, b, c

# On H the loss is ½‖coef − (3, 1, 0)‖², so at alpha 0.25 each end moves in by 0.25.
CASES = {
    "base": (H, Y, {}, [2.75, 1, 0.25], 10),
    "fused": (H, Y, {"alpha": 1.5}, [1.5, 1.25, 1.25], 10),
    "l1 term": (H, Y, {"l1_weight": 2}, [2.25, 0.5, 0], 10),
    "constant columns": (np.column_stack([0 * a, a, 0 * a + 5, b]), Y, {}, [0, 2.75, 0, 1.25], 10),
    "duplicate columns": (np.column_stack([a, a, b]), Y, {"alpha": 0.2}, [1.45, 1.45, 1.2], 10),
    "constant y": (H, np.full(4, 7), {}, [0, 0, 0], 7),
    "one integer feature": ([[0], [2], [4], [6]], [1, 5, 9, 13], {}, [2], 1),
    "alpha 0": (np.column_stack([a, a + 0.01 * b]), Y, {"alpha": 0}, [-97, 100], 10),
    "sparse": (scipy.sparse.csr_array(H + 1), Y, {}, [2.75, 1, 0.25], 6),
    "kept": (np.column_stack([a, c, b]), Y + 100 * c, {"keep": [1]}, [2.75, 100, 1.25], 10),
    "bool": (H > 0, Y, {"dtype": "float64"}, [5, 2, 1], 6),
}


@pytest.mark.parametrize(("X", "y", "options", "coef", "intercept"), CASES.values(), ids=CASES)
def test_known_answers(X, y, options, coef, intercept):
    model = sj.FusedLasso(**{"alpha": 0.25, "tol": 1e-13} | options).fit(X, y)
    np.testing.assert_allclose(model.coef_, coef, atol=1e-5)
    np.testing.assert_array_equal(model.support_, np.array(coef) != 0)
    assert model.intercept_ == pytest.approx(intercept, abs=1e-5)


@pytest.mark.parametrize("select", ["cv", "cv_1se", "bic", "ebic", "mdl"])
def test_tuning_finds_the_runs(select):
    X, y, coef = reference.blocks(100, 32)
    model = sj.FusedLasso(select=select).fit(pd.DataFrame(X).add_prefix("band"), y)
    assert np.abs(model.coef_ - coef).max() < 0.35 and np.count_nonzero(np.diff(model.coef_)) < 16
    assert model.summary().index[0] in [f"band{j}" for j in range(8, 16)]


def test_criteria_count_the_runs_that_are_not_zero():
    X, y, _ = reference.blocks(100, 31)
    model = sj.FusedLasso(select="aic", l1_weight=1).fit(np.insert(X, 12, 1, axis=1), y)
    coef = np.delete(model.path_.coef, 12, axis=1)
    runs = np.array([len(set(row) - {0}) for row in coef])
    expected = 100 * np.log(np.var(y - coef @ X.T, axis=1)) + 2 * (runs + 1)
    np.testing.assert_allclose(model.scores_, expected)


def test_a_column_that_is_constant_in_one_fold():
    X, y, _ = reference.blocks(100, 32)
    X[1:, 10] = 0
    assert np.isfinite(sj.FusedLasso().fit(X, y).scores_).all()


def test_limits_warn():
    X, y, _ = reference.blocks(100, 32)
    with pytest.warns(ConvergenceWarning, match=r"1 of 1 points \(worst .* max_steps=1"):
        sj.FusedLasso(0.01, max_steps=1).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="max_size"):
        assert sj.FusedLasso(0.01, max_size=8).fit(X, y).support_.sum() == 8


def test_a_signal_is_tuned_pickled_and_predicted():
    truth = np.repeat([0.0, 4, 1], 100)
    y = truth + np.random.default_rng(0).normal(size=300)
    model = pickle.loads(pickle.dumps(sj.FusedLasso().fit(None, pd.Series(y))))
    assert np.mean((model.predict(None) - truth) ** 2) < 0.1 and model.intercept_ == 0
    np.testing.assert_allclose(
        model.coef_, reference.denoised(y, np.ones(300), 300 * model.alpha_), atol=1e-8
    )
    with pytest.raises(ValueError, match="y holds NaN at position 1"):
        model.fit(None, [1, np.nan])
    assert model.score(None, y) > 0.7
    with pytest.raises(ValueError, match="fitted on a matrix"):
        model.set_params(alpha=1).fit(H, Y).predict(None)


@pytest.mark.parametrize(
    ("options", "X", "y", "message"),
    [
        ({"alpha": -1}, H, Y, "alpha holds -1"),
        ({"alphas": [1, np.nan]}, H, Y, "alphas holds NaN at position 1"),
        ({"l1_weight": -0.5}, H, Y, "l1_weight holds -0.5"),
        ({"cv": 10}, H, Y, "10 folds .* 4 samples"),
        ({}, None, [], "y has no rows"),
        ({}, None, None, "requires y"),
        ({"alpha": 1, "keep": [0]}, None, Y, "X is None"),
    ],
)
def test_bad_input(options, X, y, message):
    with pytest.raises(ValueError, match=message):
        sj.FusedLasso(**options).fit(X, y)


# The weight checks compare predictions to 1e-7, and float32 cannot certify the `tol` that this takes.
@pytest.mark.filterwarnings("ignore:.*stopped at max_steps")
@parametrize_with_checks([sj.FusedLasso(alpha=0.01, tol=1e-14)])
@pytest.mark.thorough
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
