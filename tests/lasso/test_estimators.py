"""Lasso, LogisticLasso and Ridge: ordinary inputs with known answers, tuning, and scikit-learn's checks."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.utils.estimator_checks import parametrize_with_checks

import sparsejax as sj
from tests.support import H, Y, a, b, c, compilations, stack

X, y, coef = sj.datasets.make_regression(80, 20, effects=3, correlation=0.3)
X, y = X + 5, y - 2


def lasso(X, y, alpha=0.5, **options):
    return sj.Lasso(alpha, **{"tol": 1e-12} | options).fit(X, y)


@pytest.mark.parametrize(
    ("X", "y", "options", "coef", "intercept"),
    [
        (H, Y, {}, [2.5, 0.5, 0], 10),
        (H.tolist(), Y.tolist(), {}, [2.5, 0.5, 0], 10),
        (np.c_[a, 0 * a, b], Y, {}, [2.5, 0, 0.5], 10),
        (np.c_[a, 0 * a + 0.1, b], Y, {}, [2.5, 0, 0.5], 10),
        ([[0], [2], [4], [6]], [1, 5, 9, 13], {}, [1.9], 1.3),
        ([[0], [2], [4], [6]], [1, 5, 9, 13], {"alpha": 0}, [2], 1),
        (np.c_[a, a + 0.01 * b], Y, {"alpha": 0}, [-97, 100], 10),
        (H, Y, {"alpha": 2, "penalty_factor": [1, 0, 1]}, [1, 1, 0], 10),
        (H, Y, {"penalty_factor": [0, 0, 0]}, [3, 1, 0], 10),
        (H, Y, {"penalty_factor": [np.inf, 1, 1]}, [0, 0.5, 0], 10),
        (H, 10 - 3 * a + b, {"alpha": 0, "positive": True}, [0, 1, 0], 10),
        (H > 0, Y, {"alpha": 0.25, "dtype": "float64"}, [5, 1, 0], 7),
        (scipy.sparse.csr_matrix(H + 1), Y, {}, [2.5, 0.5, 0], 7),
        (scipy.sparse.csc_array(H + 1), Y, {}, [2.5, 0.5, 0], 7),
        (H, Y + 100 * c, {"keep": [2]}, [2.5, 0.5, 100], 10),
        (H, Y, {"fit_intercept": False}, [2.5, 0.5, 0], 0),
        (H, 0 * Y + 7, {}, [0, 0, 0], 7),
    ],
)
def test_known_answers(X, y, options, coef, intercept):
    model = lasso(X, y, **options)
    assert model.path_.converged.all()
    assert_allclose(model.coef_, coef, atol=1e-6)
    assert_allclose(model.intercept_, intercept, atol=1e-6)


def test_float32_keeps_the_digits_of_a_date():
    assert_allclose(lasso(H.astype(np.float32), Y, tol=1e-6).coef_, [2.5, 0.5, 0], atol=1e-4)
    dated = H + np.array([1.7e9, 0, 0])
    model = lasso(dated, Y + 1e9, tol=1e-6, dtype="float32")
    assert model.coef_.dtype == np.float32
    assert_allclose(model.predict(dated) - 1e9, 10 + 2.5 * a + 0.5 * b, atol=1e-3)


def test_duplicates_share_the_effect():
    first, second, third = lasso(np.c_[a, a, b], Y).coef_
    assert min(first, second) >= 0
    assert_allclose([first + second, third], [2.5, 0.5], atol=1e-6)


def test_default_grids():
    assert_allclose(sj.Lasso(select="bic").fit(H, Y).path_.alphas[0], 3)
    path = sj.Lasso(select="bic", positive=True).fit(H, 10 - 3 * a + b).path_
    assert_allclose(path.alphas[0], 1)
    assert not path.coef[0].any()
    flat = sj.Lasso(select="bic").fit(H, 0 * Y + 7)
    assert (flat.path_.converged & (flat.path_.alphas > 0) & np.isfinite(flat.scores_)).all()


@pytest.mark.parametrize("rule", ["aic", "bic", "ebic", "mdl"])
def test_criteria_on_noise_free_and_wide_data(rule):
    assert_array_equal(sj.Lasso(select=rule).fit(stack(H), stack(10 + 2 * a)).support_, [True, False, False])
    assert sj.Lasso(select=rule).fit(X[:15], y[:15]).support_.sum() <= 15 / np.log(15)


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_bic_counts_rank_or_trace(l1_ratio):
    doubled = np.c_[X, X[:, coef != 0]]
    model = sj.Lasso(l1_ratio=l1_ratio, select="bic", standardize=False).fit(doubled, y)
    for point in (10, 40, 90):
        columns = (doubled - doubled.mean(axis=0))[:, model.path_.support[point]]
        ridge = 80 * model.path_.alphas[point] * (1 - l1_ratio) * np.eye(columns.shape[1])
        k = np.trace(columns @ np.linalg.pinv(columns.T @ columns + ridge, 1e-10) @ columns.T)
        error = np.mean((model.path_.predict(doubled)[point] - y) ** 2)
        assert_allclose(model.scores_[point], 80 * np.log(error) + (k + 1) * np.log(80), rtol=1e-6)


def test_cross_validation_matches_scikit_learn():
    model = sj.Lasso(tol=1e-12, standardize=False).fit(X, y)
    folds = KFold(5, shuffle=True, random_state=0)
    peer = linear_model.LassoCV(alphas=model.path_.alphas, cv=folds, tol=1e-12, max_iter=10**5).fit(X, y)
    assert_allclose(model.scores_, peer.mse_path_.mean(axis=1), rtol=1e-6)
    assert_allclose(model.scores_se_, peer.mse_path_.std(axis=1, ddof=1) / np.sqrt(5), rtol=1e-5)
    assert_allclose(model.coef_, peer.coef_, atol=1e-6)
    assert sj.Lasso(select="cv_1se", standardize=False).fit(X, y).alpha_ > model.alpha_


def test_points_over_the_cap_in_any_fold_cannot_be_chosen():
    model = sj.Lasso(max_size=4).fit(X, y)
    assert np.isinf(model.scores_[model.path_.converged]).any()
    assert np.isinf(model.scores_[~model.path_.converged]).all()
    assert 0 < model.support_.sum() <= 4


@pytest.mark.thorough
def test_relaxed_lasso():
    fixed = sj.Lasso(0.3, relax=True).fit(X, y)
    refit = linear_model.LinearRegression().fit(X[:, fixed.support_], y)
    assert_allclose(fixed.coef_[fixed.support_], refit.coef_, atol=1e-8)
    assert_allclose(fixed.intercept_, refit.intercept_, atol=1e-8)

    plain, tuned = sj.Lasso().fit(X, y), sj.Lasso(relax=True).fit(X, y)
    assert tuned.scores_.shape == tuned.path_.alphas.shape and (np.diff(tuned.path_.alphas) < 0).all()
    assert tuned.relaxation_ > 0
    assert tuned.scores_.min() < plain.scores_.min()
    assert_array_equal(sj.Lasso(relax=True, select="cv_1se").fit(X, y).support_, coef != 0)


def test_the_relaxed_lasso_chooses_what_a_loop_over_scikit_learn_does():
    """The least held-out error takes one false feature here, and it does so for the loop too."""
    folds, blends = list(KFold(5, shuffle=True, random_state=0).split(X)), np.linspace(0, 1, 5)
    model = sj.Lasso(relax=True, cv=folds, tol=1e-12, standardize=False).fit(X, y)

    def paths(rows):
        A, b = X[rows] - X[rows].mean(axis=0), y[rows] - y[rows].mean()
        lassos = linear_model.lasso_path(A, b, alphas=model.path_.alphas, tol=1e-13, max_iter=10**5)[1].T
        refits = np.array([np.linalg.lstsq(A * (np.abs(row) > 1e-12), b)[0] for row in lassos])
        return lassos + blends[:, None, None] * (refits - lassos)

    errors = sum(
        np.sum((paths(train) @ (X[test] - X[train].mean(axis=0)).T + y[train].mean() - y[test]) ** 2, axis=2)
        for train, test in folds
    )
    blend, point = np.unravel_index(np.argmin(errors.round(8)), errors.shape)
    assert model.relaxation_ == blends[blend]
    assert_allclose(model.scores_, errors[blend] / len(y), rtol=1e-6)
    assert_allclose(model.coef_, paths(np.s_[:])[blend, point], atol=1e-8)


def test_ridge_matches_scikit_learn():
    weights = np.arange(80) % 3
    model, peer = (
        kind(alpha=7.0).fit(X, y, sample_weight=weights) for kind in (sj.Ridge, linear_model.Ridge)
    )
    assert_allclose(model.predict(X), peer.predict(X))
    units = np.geomspace(1e-3, 1e3, 20)
    assert_allclose(*(sj.Ridge(standardize=True).fit(X * unit, y).coef_ * unit for unit in (1, units)))


def test_warnings_give_the_remedy():
    with pytest.warns(
        ConvergenceWarning, match=r"1 of 1 points \(worst .*, tol 1e-12\) stopped at max_steps=1. Raise"
    ):
        lasso(X, y, 0.01, max_steps=1)


def test_new_estimators_of_one_shape_do_not_compile():
    lasso(X, y)
    with compilations() as seen:
        for seed in range(20):
            lasso(X, y + seed * X[:, 0], 0.1 + seed / 50)
    assert not seen


@pytest.mark.thorough
def test_logistic_lasso():
    labels = pd.Series(np.where(y > np.median(y), "control", "case"))
    model = sj.LogisticLasso(tol=1e-10).fit(X, labels)
    table = model.summary()
    assert set(table["log_odds_of"]) == {"control"}
    assert_array_equal(table["favours"] == "control", table["coef"] > 0)
    assert set(table.index[:3]) == {f"x{j}" for j in np.flatnonzero(coef)}

    losses = []
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(X, labels):
        fold = sj.LogisticLasso(model.alpha_, tol=1e-10, standardize=model.standardize_).fit(
            X[train], labels[train]
        )
        losses.append(log_loss(labels[test], fold.predict_proba(X[test])))
    assert_allclose(model.scores_.min(), np.mean(losses), rtol=1e-6)


@pytest.mark.thorough
def test_logistic_lasso_without_a_penalty():
    labels = y > np.median(y)
    model = sj.LogisticLasso(0, keep=[0], tol=1e-10).fit(X[:, :5], labels)
    columns, coef = np.column_stack([X[:, :5], np.ones(len(y))]), np.zeros(6)
    for _ in range(30):  # Newton's method.
        chance = 1 / (1 + np.exp(-columns @ coef))
        coef += np.linalg.solve(columns.T * (chance * (1 - chance)) @ columns, (labels - chance) @ columns)
    assert_allclose(model.decision_function(X[:, :5]), columns @ coef, atol=1e-6)
    separable = sj.LogisticLasso(0).fit(H, a > 0)
    assert np.isfinite(separable.coef_).all()
    assert_array_equal(separable.predict(H), a > 0)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (sj.Lasso(-1), Y, "alpha holds -1. Pass finite values of 0 or more"),
        (sj.Ridge(alphas=[1, np.nan]), Y, "alphas holds NaN at position 1"),
        (sj.Lasso(1, penalty_factor=[1, -1, 1]), Y, "penalty_factor holds -1 at position 1"),
        (sj.LogisticLasso(select="mdl"), a, "select is 'mdl'"),
        (sj.LogisticGarrote(-1), [0, 1, 2, 0], "Only binary .* 3 values"),
        (sj.LogisticLasso(1), [1, 1, 1, 1], "only one class"),
        (sj.LogisticLasso(1), ["a", None, "b", "a"], "y holds None at position 1"),
    ],
)
def test_bad_options(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(H, y)


@parametrize_with_checks([sj.Lasso(), sj.Ridge()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.thorough
@parametrize_with_checks([sj.LogisticLasso()])
def test_scikit_learn_conventions_for_a_classifier(optimized, estimator, check):
    if "equivalence" in check.func.__name__:  # It compares two fits to seven digits.
        estimator = clone(estimator).set_params(tol=1e-11)
    check(estimator)


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(ConvergenceWarning) as caught:
        lasso(X, y, 0.01, max_steps=1)
    assert [warning.filename for warning in caught] == [__file__]
