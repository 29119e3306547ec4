"""Groups with factors, with bounds, and with overlaps."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import expit

import sparsejax as sj
from tests.designs.kinds import convert, random_calls
from tests.support import DENSEST, quick

RNG = np.random.default_rng(0)
X = RNG.normal(size=(50, 8)) * RNG.uniform(0.5, 2, 8) + 1
Y = X @ [1, 1, -1, 1, 0, 0, -1, 0] + RNG.normal(size=50)
LABELS, FACTORS = np.array([0, 0, 0, 1, 1, 1, 2, 2]), np.array([0, 2, 2, np.inf, 0.5, 0.5, 1, 1])
OUTCOMES = {"squared": (Y, lambda linear: linear), "logistic": (1.0 * (Y > 1), expit)}

# Column 7 is in no list, and so is a group by itself.
LISTS = [[0, 1, 2], [2, 3], [3, 4, 5], [2, 6]]
COPIED, COPY_LABELS = [0, 1, 2, 2, 3, 3, 4, 5, 2, 6, 7], [0, 0, 0, 1, 1, 2, 2, 2, 3, 3, 4]
SUM = np.eye(8)[COPIED]


@pytest.mark.parametrize("loss", quick(OUTCOMES, "squared"))
def test_a_factor_multiplies_the_penalty_of_a_group(x64, loss):
    y, mean = OUTCOMES[loss]
    path = jax.device_get(
        sj.group_lasso_path(X, y, LABELS, 0.02, loss=loss, penalty_factor=FACTORS, tol=1e-12)
    )
    coef, gradient = path.coef[0], (y - mean(X @ path.coef[0] + path.intercept[0])) @ X / 50
    assert path.converged.all() and coef[3] == 0 and abs(gradient[0]) < 1e-5 and coef[1:3].all()
    for group in ([1, 2], [4, 5], [6, 7]):
        bound, length = 0.02 * FACTORS[group[0]] * 2**0.5, np.linalg.norm(coef[group])
        assert np.linalg.norm(gradient[group]) < bound + 1e-5
        assert_allclose(gradient[group] * length, bound * coef[group], atol=1e-5)


@pytest.mark.thorough
def test_positive_groups_are_optimal(x64):
    y, mean = OUTCOMES["logistic"]
    path = jax.device_get(sj.group_lasso_path(X, y, LABELS, 0.03, loss="logistic", positive=True, tol=1e-12))
    coef, gradient = path.coef[0], (y - mean(X @ path.coef[0] + path.intercept[0])) @ X / 50
    assert path.converged.all() and coef.min() == 0 < coef.max() and gradient.min() < -0.03
    for group in np.equal.outer(range(3), LABELS):
        bound, push = 0.03 * group.sum() ** 0.5, gradient[group].clip(0)
        assert np.linalg.norm(push) < bound + 1e-5
        assert_allclose(push * np.linalg.norm(coef[group]), bound * coef[group], atol=1e-5)


@pytest.mark.thorough
@pytest.mark.parametrize("l1_ratio", [1, 0.6])
def test_groups_within_bounds_reach_the_minimum_that_scipy_finds(l1_ratio):
    def objective(coef):
        norms = [
            group.sum() ** 0.5 * np.linalg.norm(coef[group]) for group in np.equal.outer(range(3), LABELS)
        ]
        return np.var(Y - X @ coef) / 2 + 0.1 * (l1_ratio * sum(norms) + (1 - l1_ratio) * coef @ coef / 2)

    model = sj.Lasso(0.1, feature_groups=LABELS, l1_ratio=l1_ratio, lower=-0.5, upper=0.7, tol=1e-10).fit(
        X, Y
    )
    expected = minimize(objective, np.full(8, 0.1), bounds=[(-0.5, 0.7)] * 8, tol=1e-14).x
    assert (model.coef_.min(), model.coef_.max()) == pytest.approx((-0.5, 0.7))
    assert_allclose(model.coef_, expected, atol=1e-4)


@pytest.mark.thorough
def test_derivatives_reach_the_bounds_on_targets_that_share_a_support(x64):
    def total(upper):
        y = np.c_[Y, X[:, 0] - X[:, 1]]
        return (sj.lasso_path(X, y, 0.1, loss="multitask", upper=upper, tol=1e-13).coef ** 2).sum()

    (below, _), (_, slope), (above, _) = map(jax.jit(jax.value_and_grad(total)), [0.5999, 0.6, 0.6001])
    assert 1 < float(slope) == pytest.approx(float(above - below) / 2e-4, rel=1e-3)


@pytest.mark.thorough
def test_targets_that_share_a_support_take_signs():
    y, upper = np.c_[Y, X[:, 0] - X[:, 1]], np.r_[0, np.full(7, np.inf)]
    model = sj.MultiTaskLasso(0.1, upper=upper, lower=-upper[::-1], tol=1e-10).fit(X, y)
    gradient = (y - model.predict(X)).T @ X / 50
    assert not model.coef_[:, 0].any() and model.coef_[:, 1].all()
    assert_allclose(gradient[:, 1], 0.1 * model.coef_[:, 1] / np.linalg.norm(model.coef_[:, 1]), atol=1e-4)


@pytest.mark.thorough
def test_overlapping_groups_are_columns_copied_by_hand_and_so_are_their_derivatives(x64):
    def listed(y, alpha):
        return sj.group_lasso_path(X, y, LISTS, alpha, keep=[3], tol=1e-12).coef[0]

    def by_hand(y, alpha):
        return sj.group_lasso_path(X[:, COPIED], y, COPY_LABELS, alpha, keep=[4, 5], tol=1e-12).coef[0] @ SUM

    found, slope = jax.jit(lambda y, alpha: jax.jvp(listed, (y, alpha), (X[:, 2] ** 2, 1.0)))(Y, 0.2)
    ahead, behind = (by_hand(Y + step * X[:, 2] ** 2, 0.2 + step) for step in (1e-3, -1e-3))
    assert 3 < np.count_nonzero(found) < 8
    assert_allclose(found, by_hand(Y, 0.2), atol=1e-5)
    assert_allclose(slope, (ahead - behind) / 2e-3, atol=2e-3)


@pytest.mark.thorough
@pytest.mark.filterwarnings(DENSEST)
def test_an_estimator_tunes_overlapping_groups_of_named_columns():
    frame, options = pd.DataFrame(X, columns=list("abcdefgh")), {"alphas": [3, 0.2, 0.1], "select": "cv_1se"}
    named = [list(frame.columns[group]) for group in LISTS]
    model = sj.GroupLasso(named, tol=1e-10, **options).fit(frame, Y)
    expected = sj.GroupLasso(COPY_LABELS, tol=1e-10, **options).fit(X[:, COPIED], Y)
    assert_allclose(model.scores_, expected.scores_, rtol=1e-4)
    assert_allclose(model.path_.coef, expected.path_.coef @ SUM, atol=1e-4)
    assert_array_equal(model.support_, model.coef_ != 0)
    assert_allclose(
        pickle.loads(pickle.dumps(model)).predict(frame), expected.predict(X[:, COPIED]), atol=1e-3
    )
    assert set(model.summary().index) == set(frame.columns[model.support_])
    assert model.feature_groups == named and "_copies" not in vars(model)


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["packed by both", "sparse"])
def test_overlapping_groups_serve_every_kind_of_x(kind):
    calls, age = random_calls(50, 7), np.linspace(-1, 1, 50)
    dense, own = convert("dense", calls, age), convert(kind, calls, age)
    y = dense[:, :4] @ [1, 1, -1, 1] + np.sin(np.arange(50))
    path = sj.group_lasso_path(own, y, LISTS, 0.05, keep=[7], tol=1e-6)
    expected = sj.group_lasso_path(dense[:, COPIED], y, COPY_LABELS, 0.05, keep=[10], tol=1e-6)
    assert path.converged.all() and path.support[0, :4].all()
    assert_allclose(path.predict(own), expected.predict(dense[:, COPIED]), atol=5e-3)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (sj.GroupLasso(LABELS, 0.1, penalty_factor=np.arange(8)), "differs within the group of column 1"),
        (sj.GroupLasso(LISTS, 0.1, upper=2), "only fix its sign"),
        (sj.GroupLasso([[0, 1], ["z"]], 0.1), r"feature_groups\[1\]"),
        (sj.GroupLasso(LISTS, 0.1, penalty_factor=[1, 1]), "has shape"),
        (sj.StabilitySelection(sj.GroupLasso(LISTS)), "as labels"),
    ],
)
def test_what_has_no_meaning_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)
