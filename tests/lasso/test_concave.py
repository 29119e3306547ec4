"""MCP and SCAD, against their optimality conditions, closed forms and skglm."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning

import sparsejax as sj
from tests.support import H, quick

X, Y, COEF = sj.datasets.make_regression(100, 12, effects=3)
RNG = np.random.default_rng(0)
SIGNAL = X @ COEF
CASES, COUNTS = RNG.random(100) < expit(SIGNAL), RNG.poisson(50 * np.exp(SIGNAL / 10))
TIMES, EVENTS = RNG.exponential(np.exp(-SIGNAL / 2)), RNG.random(100) < 0.8


def slope(penalty, size, alpha, concavity):
    if penalty == "mcp":
        return np.maximum(alpha - size / concavity, 0)
    return np.minimum(alpha, np.maximum(concavity * alpha - size, 0) / (concavity - 1))


def cox_residual(linear):
    chances = np.exp(linear) * (TIMES[:, None] <= TIMES)
    return EVENTS - EVENTS @ (chances / chances.sum(axis=1, keepdims=True))


# y, minus the gradient in the linear predictor, and α.
LOSSES = {
    "squared": (Y, lambda linear: Y - linear, 0.4),
    "logistic": (CASES, lambda linear: CASES - expit(linear), 0.08),
    "poisson": (COUNTS, lambda linear: COUNTS - np.exp(linear), 2.0),
    "cox": (TIMES, cox_residual, 0.15),
}


def assert_stationary(path, residual, slopes):
    assert path.converged.all() and 0 < path.support[0].sum() < 12
    for alpha, coef, linear in zip(path.alphas, path.coef, np.asarray(path.predict(X)), strict=True):
        gradient, used = residual(linear) @ X / 100, coef != 0
        assert_allclose(gradient[used], (slopes(np.abs(coef), alpha) * np.sign(coef))[used], atol=1e-5)
        assert np.abs(gradient[~used]).max(initial=0) <= alpha + 1e-5
    assert slopes(np.abs(coef), alpha).min() < 0.9 * alpha  # Or it would be the lasso.


@pytest.mark.parametrize(
    ("loss", "penalty"),
    [
        ("squared", "mcp"),
        *(
            pytest.param(*pair, marks=pytest.mark.thorough)
            for pair in [("squared", "scad"), ("logistic", "mcp"), ("cox", "scad")]
        ),
    ],
)
def test_each_point_is_stationary(x64, loss, penalty):
    (y, residual, alpha), event = LOSSES[loss], EVENTS if loss == "cox" else None
    path = sj.lasso_path(
        X, y, [alpha, alpha / 2], loss=loss, event=event, penalty=penalty, concavity=5, tol=1e-11
    )
    assert_stationary(jax.device_get(path), residual, lambda size, alpha: slope(penalty, size, alpha, 5))


@pytest.mark.thorough
def test_the_default_concavity_allows_for_the_curvature_of_large_counts(x64):
    y, residual, alpha = LOSSES["poisson"]
    path = jax.device_get(sj.lasso_path(X, y, [alpha, alpha / 2], loss="poisson", penalty="mcp", tol=1e-11))
    assert_stationary(path, residual, lambda size, alpha: slope("mcp", size, alpha, 3 / y.mean()))


@pytest.mark.parametrize(
    ("penalty", "expected"),
    [
        ("mcp", [5, 1.5 * 1.5, 0.5 * 1.5]),
        pytest.param("scad", [5, 3.05 / 1.7, 0.5], marks=pytest.mark.thorough),
    ],
)
def test_orthogonal_columns_are_thresholded_with_the_usual_concavity(x64, penalty, expected):
    path = sj.lasso_path(H, H @ [5, 2.5, 1.5], [1.0, 6.0], penalty=penalty, tol=1e-11)
    assert_allclose(path.coef, [expected, [0, 0, 0]], atol=1e-5)


@pytest.mark.thorough
def test_it_agrees_with_skglm(x64):
    skglm = pytest.importorskip("skglm")
    peers = {"mcp": skglm.penalties.MCPenalty(0.2, 5.0), "scad": skglm.penalties.SCAD(0.2, 5.0)}
    for penalty, peer in peers.items():
        solver = skglm.solvers.AndersonCD(tol=1e-10, ws_strategy="fixpoint")
        expected = skglm.GeneralizedLinearEstimator(skglm.datafits.Quadratic(), peer, solver).fit(X, Y)
        path = sj.lasso_path(X, Y, [0.4, 0.2], penalty=penalty, concavity=5, tol=1e-11)
        assert_allclose(path.coef[1], expected.coef_, atol=1e-5)


@pytest.mark.parametrize("penalty", quick(["mcp", "scad"]))
def test_a_tuned_fit_leaves_clear_effects_unshrunk(penalty):
    model, true = sj.Lasso(penalty=penalty, select="bic").fit(X, Y + 3 * SIGNAL), COEF != 0
    expected = np.linalg.lstsq(np.c_[X[:, true], np.ones(100)], Y + 3 * SIGNAL)[0][:-1]
    assert_allclose(model.coef_[true], expected, atol=0.05)


@pytest.mark.thorough
def test_separable_classes_end_the_path_and_still_get_a_classifier():
    labels = X[:, 0] > 0
    model = sj.LogisticLasso(penalty="mcp").fit(X, labels)
    assert sj.lasso_path(X, 1.0 * labels, loss="logistic", penalty="mcp").status[-1] == sj.Status.TOO_DENSE
    assert model.score(X, labels) > 0.9 and np.flatnonzero(model.support_).tolist() == [0]
    with pytest.warns(ConvergenceWarning, match="interpolate"):
        sj.LogisticLasso(0.01, penalty="mcp").fit(X, labels)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"concavity": 3}, "has no concavity"),
        ({"penalty": "scad", "concavity": 1}, "above 1"),
        ({"penalty": "mcp", "concavity": np.nan}, "above 0"),
        ({"penalty": "MCP"}, "'l1', 'mcp', 'scad'"),
        ({"penalty": "mcp", "feature_groups": np.arange(12) // 2}, "group"),
    ],
)
def test_options_with_no_meaning_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        sj.Lasso(0.1, **options).fit(X, Y)
