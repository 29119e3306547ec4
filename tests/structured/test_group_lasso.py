"""The group lasso, against closed forms, its optimality conditions, a float64 certificate and gglasso."""

import json

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold
from sklearn.utils.estimator_checks import parametrize_with_checks

import sparsejax as sj
from sparsejax.data.values import check_matrix
from tests.lasso.oracle import recomputed_gap
from tests.support import H, a, b

Y = 10 + 3 * a + 4 * b


@pytest.mark.parametrize(
    "labels", [[0, 0, 1], ["ab", "ab", "c"], [(1, "x"), (1, "x"), 2.5], pd.Categorical([9, 9, -4])]
)
def test_closed_form_with_any_labels(labels):
    path = sj.group_lasso_path(H, Y, labels, [0.5**0.5, 0, 4], tol=1e-6)
    assert_allclose(path.coef, [[2.4, 3.2, 0], [3, 4, 0], [0, 0, 0]], atol=5e-3)
    assert_allclose(path.intercept, 10, atol=1e-4)
    assert_array_equal(np.asarray(path.support)[[0, 2]], [[True, True, False], [False] * 3])


@given(seed=st.integers(0, 10**6), groups=st.lists(st.integers(0, 4), min_size=12, max_size=12))
def test_optimality_with_scattered_groups_mixed_units_and_weights(seed, groups):
    generator, groups = np.random.default_rng(seed), np.array(groups)
    X, y, _ = sj.datasets.make_regression(20, 12, effects=3, correlation=0.6, seed=seed)
    X, repeats = X * generator.uniform(0.3, 3, 12) + 2, generator.integers(0, 3, 20)
    with jax.enable_x64(True):
        path = sj.group_lasso_path(X, y, groups, [0.3, 0.03], sample_weight=repeats, tol=1e-11)
        path = jax.device_get(path)
    assert path.converged.all()
    assert path.support.any()
    X, y = X.repeat(repeats, axis=0), y.repeat(repeats)
    for alpha, coef, intercept in zip(path.alphas, path.coef, path.intercept, strict=True):
        gradient = X.T @ (y - X @ coef - intercept) / len(y)
        for members in (groups == label for label in set(groups)):
            price, length = alpha * members.sum() ** 0.5, np.linalg.norm(coef[members])
            if length:
                assert_allclose(gradient[members], price * coef[members] / length, atol=1e-4)
            else:
                assert np.linalg.norm(gradient[members]) <= price + 1e-6


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit], ids=["direct", "jit"])
def test_float32_certificates_hold_as_the_support_outgrows_a_working_set(wrap):
    X, y, _ = sj.datasets.make_regression(200, 2400, effects=20, correlation=0.3)
    path = wrap(lambda X, y: sj.group_lasso_path(X, y, np.arange(2400) // 20))(X, y)
    assert path.converged.all()
    assert not path.support[0].any()
    assert path.support[1].any()
    assert path.support[-1].sum() > 1024
    assert recomputed_gap(X, y, path, group_size=20) <= 1e-4


def test_matches_gglasso(x64, data_folder):
    stored = np.load(data_folder / "birthwt.npz")
    reference = json.loads((data_folder / "reference/gglasso_birthwt.json").read_text())
    X, y = stored["X"], stored["y"]
    for scale, units in {"raw": 1, "standardized": X.std(axis=0)}.items():
        alphas, coef = (np.array([fit[key] for fit in reference[scale]]) for key in ("lambda", "coef"))
        path = sj.group_lasso_path(X, y, reference["groups"], alphas, standardize=scale != "raw", tol=1e-12)
        assert_array_equal(path.support, coef != 0)
        assert_allclose(path.coef * units, coef, atol=1e-5)


def test_a_kept_column_leaves_its_group_and_a_constant_one_stays_zero():
    path = sj.group_lasso_path(np.c_[a, b, 0 * a + 3], Y, [0, 0, 1], 1.0, keep=[1], tol=1e-6)
    assert_allclose(path.coef[0], [2, 4, 0], atol=5e-3)
    assert path.coef[0, 2] == 0


@pytest.mark.parametrize(
    ("groups", "error", "message"),
    [
        ([0, 1], ValueError, "has 2 labels, but X has 3 columns"),
        ([[0, 1], [3]], ValueError, "from 0 to 2"),
        (3, TypeError, "one label for each column"),
        ([0, np.nan, 1], ValueError, "missing at column 1"),
        (["a", "a", pd.NA], ValueError, "missing at column 2"),
    ],
)
def test_bad_groups(groups, error, message):
    with pytest.raises(error, match=message):
        sj.group_lasso_path(H, Y, groups)
    with pytest.raises(error, match=message):
        sj.GroupLasso(groups, 1.0).fit(H, Y)


def test_traced_groups_are_refused():
    with pytest.raises(TypeError, match="feature_groups is traced"):
        jax.jit(sj.group_lasso_path)(H, Y, np.arange(3))


def test_the_estimator_finds_the_groups():
    X, y, coef = sj.datasets.make_regression(120, 30, effects=np.repeat([0, 1, 0, 0, -1, 0], 5))
    model = sj.GroupLasso(np.repeat(list("abcdef"), 5), 0.25).fit(X, y)  # Above what noise reaches.
    assert_array_equal(model.support_, coef != 0)
    assert set(model.summary()["group"]) == {"b", "e"}

    # Cross-validation wants less shrinkage, and so lets idle groups in. So does plain proximal gradient.
    alphas, folds = np.geomspace(1, 0.01, 30), list(KFold(5, shuffle=True, random_state=0).split(X))
    model.set_params(alpha=None, alphas=alphas, select="cv_1se", cv=folds, tol=1e-12).fit(X, y)

    def path(rows):
        A, b, fits = X[rows] - X[rows].mean(axis=0), y[rows] - y[rows].mean(), np.zeros((30, 30))
        for _ in range(2000):
            ahead = (fits + 0.3 * (b - fits @ A.T) @ A / len(b)).reshape(30, 6, 5)
            shrinkage = 0.3 * 5**0.5 * alphas[:, None, None] / np.linalg.norm(ahead, axis=2, keepdims=True)
            fits = (ahead * np.maximum(1 - shrinkage, 0)).reshape(30, 30)
        return fits

    errors = [
        np.mean((path(train) @ (X[test] - X[train].mean(axis=0)).T + y[train].mean() - y[test]) ** 2, axis=1)
        for train, test in folds
    ]
    scores, spread = np.mean(errors, axis=0), np.std(errors, axis=0, ddof=1) / 5**0.5
    expected = path(np.s_[:])[np.argmax(scores <= scores.min() + spread[scores.argmin()])]
    assert_allclose(model.scores_, scores, rtol=1e-6)
    assert_allclose(model.coef_, expected, atol=1e-6)
    assert_array_equal(model.support_, expected != 0)
    with pytest.raises(ValueError, match="select"):
        model.set_params(select="bic").fit(X, y)


class InPairs(sj.GroupLasso):
    """scikit-learn's checks vary the number of columns, which no one list of labels can follow."""

    def fit(self, X, y, sample_weight=None, groups=None):
        self.feature_groups = np.arange(check_matrix(X).shape[1]) // 2
        try:
            return super().fit(X, y, sample_weight, groups)
        finally:
            self.feature_groups = None


@parametrize_with_checks([InPairs(None)])
@pytest.mark.thorough
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
