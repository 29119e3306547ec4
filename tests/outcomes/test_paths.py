"""Every loss and constraint, against glmnet and against the conditions for an optimum."""

import json

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import sparsejax as sj
from tests.contract.test_grad import check_derivatives
from tests.designs.kinds import convert, random_calls
from tests.outcomes.reference import ARGUMENTS, COUNTS, EVENT, LABELS, SIGNAL, TIME, X, residual
from tests.support import H, Y, a, b, c, quick


def gradient_at(path, point, loss, X=X, **arguments):
    """(K or 1, D) of the mean log-likelihood, its coefficients, and the gradient in the intercepts."""
    coef, intercept = np.asarray(path.coef[point], float), np.asarray(path.intercept[point], float)
    found = np.atleast_2d(
        residual(loss, coef @ X.T + intercept[..., None], **arguments or ARGUMENTS[loss])
    ) / len(X)
    return found @ X, np.atleast_2d(coef), found.sum(axis=1)


def assert_optimal(gradient, coef, alpha, atol, groups=None, share=0.0, ratio=1.0):
    groups = np.arange(coef.shape[1]) if groups is None else groups
    gradient = gradient - alpha * (1 - ratio) * coef
    for group in set(groups):
        slope, own = gradient[:, groups == group], coef[:, groups == group]
        price, each = alpha * ratio * (1 - share) * np.sqrt(own.shape[1]), alpha * ratio * share
        if own.any():
            left = slope - price * own / np.linalg.norm(own) - each * np.sign(own)
            assert (np.abs(left) <= atol + each * (own == 0)).all()
        else:
            assert np.linalg.norm(np.maximum(np.abs(slope) - each, 0)) <= price + atol


@pytest.mark.parametrize("name", ["insurance_poisson", "glass_multinomial", "pbc_cox", "prostate_bounds"])
@pytest.mark.thorough
def test_glmnet(x64, data_folder, name):
    answer = json.loads((data_folder / f"reference/glmnet_{name}.json").read_text())
    data = dict(np.load(data_folder / f"{name.split('_')[0]}.npz"))
    arguments = {
        "insurance_poisson": lambda: {"y": data["y"], "loss": "poisson", "offset": data["offset"]},
        "glass_multinomial": lambda: {"y": data["y"][:, None] == answer["classes"], "loss": "multinomial"},
        "pbc_cox": lambda: {"y": data["time"], "loss": "cox", "event": data["event"]},
        "prostate_bounds": lambda: {"y": data["y"], "lower": -0.01, "upper": 0.4},
    }[name]()
    path = jax.device_get(sj.lasso_path(data["X"], alphas=answer["alphas"], tol=1e-10, **arguments))
    assert path.converged.all()
    assert_allclose(path.coef, answer["coef"], atol=2e-4)
    assert_array_equal(path.coef != 0, np.array(answer["coef"]) != 0)
    assert_allclose(path.intercept, answer.get("intercept", 0), atol=2e-2 if "glass" in name else 1e-4)


@pytest.mark.parametrize("loss", ["poisson", "multinomial", "cox"])
def test_a_default_float32_path_is_optimal_and_starts_at_the_edge(loss):
    path = jax.device_get(sj.lasso_path(X, loss=loss, **ARGUMENTS[loss]))
    assert path.converged.all() and path.coef.dtype == np.float32
    assert np.abs(path.coef[0]).max() < 1e-5 < np.abs(path.coef[1]).max()
    for point in range(0, 100, 9):
        gradient, coef, level = gradient_at(path, point, loss)
        assert_optimal(gradient, coef, path.alphas[point], 2e-3)
        assert_allclose(level, 0, atol=1e-4)


@pytest.mark.parametrize("loss", ["poisson", "multinomial", "cox"])
@settings(max_examples=4)
@given(st.integers(0, 99))
@pytest.mark.thorough
def test_a_weight_repeats_a_row_and_a_kept_column_is_free(loss, seed):
    weights = np.random.default_rng(seed).integers(0, 3, 120)
    rows, options = (
        np.repeat(np.arange(120), weights),
        {"alphas": 0.05, "loss": loss, "keep": [4], "tol": 1e-10},
    )
    spoilt = {name: np.where(weights > 0, value.T, np.nan).T for name, value in ARGUMENTS[loss].items()}
    repeated = {name: value[rows] for name, value in ARGUMENTS[loss].items()}
    with jax.enable_x64(True):
        path = jax.device_get(sj.lasso_path(X, sample_weight=weights, **spoilt, **options))
    assert path.converged.all() and path.support[0, 4]
    gradient, coef, _ = gradient_at(path, 0, loss, X[rows], **repeated)
    assert_allclose(gradient[:, 4], 0, atol=1e-6)
    assert_optimal(np.delete(gradient, 4, 1), np.delete(coef, 4, 1), 0.05, 1e-5)


@pytest.mark.parametrize("loss", quick(ARGUMENTS, "logistic"))
def test_groups_with_any_loss(x64, loss):
    groups, share = np.array([0, 1, 1, 2, 2, 2, 3, 3, 0, 4]), 0.0 if loss == "multinomial" else 0.4
    path = jax.device_get(
        sj.group_lasso_path(X, feature_groups=groups, loss=loss, l1_share=share, tol=1e-10, **ARGUMENTS[loss])
    )
    assert path.converged.all() and np.abs(path.coef[0]).max() < 1e-7 < np.abs(path.coef[1]).max()
    for point in (10, 30, 60):
        assert_optimal(*gradient_at(path, point, loss)[:2], path.alphas[point], 1e-5, groups, share)


@pytest.mark.thorough
@pytest.mark.parametrize("ratio", [0.5, 0.0])
def test_the_multinomial_elastic_net(x64, ratio):
    path = sj.lasso_path(X, np.eye(3)[LABELS], 0.1, loss="multinomial", l1_ratio=ratio, tol=1e-12)
    assert path.converged.all()
    assert_optimal(*gradient_at(path, 0, "multinomial")[:2], 0.1, 1e-5, ratio=ratio)


@pytest.mark.thorough
def test_classes_on_wide_genotypes_under_jit_and_with_a_cap():
    calls, age = random_calls(120, 599), X[:, 0]
    dense, y = convert("dense", calls, age), np.eye(3)[LABELS]
    fit = jax.jit(lambda G: sj.lasso_path(G, y, [0.08, 0.03], loss="multinomial", max_size=30))
    path = jax.device_get(fit(convert("packed", calls, age)))
    assert path.status.tolist() == [sj.Status.CONVERGED, sj.Status.MAX_SIZE] and path.support[1].sum() <= 31
    gradient, coef, _ = gradient_at(path, 0, "multinomial", dense, y=y)
    assert_optimal(gradient[:, :-1], coef[:, :-1], 0.08, 2e-3)
    assert_allclose(
        path.predict(convert("packed", calls, age)),
        path.coef @ dense.T + path.intercept[..., None],
        atol=1e-4,
    )


@pytest.mark.thorough
def test_derivatives_of_classes(x64):
    def fit(given):
        path = sj.lasso_path(given["X"], given["y"], given["alpha"], loss="multinomial", keep=[4], tol=1e-12)
        return {"coef": path.coef, "intercept": path.intercept}

    check_derivatives(fit, {"X": X, "y": 0.2 + 3 * np.eye(3)[LABELS], "alpha": np.array([0.05])})


@pytest.mark.parametrize("solver", quick(["proximal", "cd"], "proximal"))
def test_bounds(solver):
    path = sj.lasso_path(
        H, 10 + 3 * a - 2 * b + c, [0.5, 0], lower=-1, upper=[2, 0, np.inf], solver=solver, tol=1e-6
    )
    assert path.converged.all()
    assert_allclose(path.coef, [[2, -1, 0.5], [2, -1, 1]], atol=2e-3)
    assert (np.asarray(path.coef)[:, 0] <= 2).all()


def test_an_offset_of_the_squared_loss_comes_off_y():
    assert_allclose(
        sj.lasso_path(H, Y + 5 * c, 0.5, offset=5 * c, tol=1e-6).coef[0], [2.5, 0.5, 0], atol=2e-3
    )


def test_counts_in_the_millions():
    counts = np.random.default_rng(1).poisson(3e6 * np.exp(SIGNAL / 4)).astype(float)
    path = jax.device_get(sj.lasso_path(X, counts, loss="poisson"))
    assert path.converged.all()
    assert_allclose(path.coef[-1, :3], [0.25, -0.25, 0.125], atol=5e-3)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("loss", "change"),
    [
        ("poisson", {"y": COUNTS - 1}),
        ("poisson", {"offset": np.full(120, -np.inf)}),
        ("cox", {"event": 2 * EVENT}),
        ("multinomial", {"y": np.eye(3)[LABELS] - 0.1}),
    ],
)
def test_values_out_of_range_are_refused_or_under_a_trace_a_status(loss, change):
    def fit(X):
        return sj.lasso_path(X, loss=loss, **ARGUMENTS[loss] | change)

    with pytest.raises(ValueError, match=f"{next(iter(change))} holds"):
        fit(X)
    path = jax.device_get(jax.jit(fit)(X))
    assert (path.status == sj.Status.INVALID_INPUT).all() and not path.coef.any() and not path.intercept.any()


@pytest.mark.thorough
def test_perfectly_ordered_times_give_no_nan_and_no_false_certificate():
    time = np.argsort(np.argsort(-X[:, 0])).astype(float)
    path = jax.device_get(sj.lasso_path(X, time, loss="cox", event=np.ones(120, bool)))
    assert np.isfinite(path.coef).all() and path.converged[:30].all()
    for point in np.flatnonzero(path.converged)[::7]:
        assert_optimal(
            *gradient_at(path, point, "cox", y=time, event=np.ones(120))[:2], path.alphas[point], 5e-3
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": TIME, "loss": "cox"}, "event is missing"),
        ({"y": TIME, "event": EVENT}, "event is given"),
        ({"y": LABELS, "loss": "multinomial"}, "indicators or counts"),
        ({"y": np.eye(3)[LABELS], "loss": "multinomial", "upper": 1}, "takes no bounds"),
        ({"y": TIME, "lower": 1}, "must allow 0"),
        ({"y": TIME, "offset": np.zeros(3)}, r"offset has shape \(3,\)"),
    ],
)
def test_options_that_do_not_go_together(arguments, message):
    with pytest.raises(ValueError, match=message):
        sj.lasso_path(X, **arguments)


def test_the_logistic_garrote_meets_its_equations():
    y = 1.0 * (LABELS == 0)
    path = jax.device_get(sj.garrote_path(X, y, [-6.0, -2.0], loss="logistic", tol=1e-4))
    assert path.converged.all() and path.support[0].tolist() == [True, True] + [False] * 8
    curvature = y.var() * X.var(axis=0)
    for point, gamma in enumerate(path.gammas):
        gradient, coef, level = gradient_at(path, point, "logistic", y=y)
        effect = (gradient - coef * X.var(axis=0) / (25 * 120)) / curvature + coef
        assert_allclose(
            path.inclusion[point], 1 / (1 + np.exp(-gamma - 120 * curvature * effect[0] ** 2 / 2)), atol=1e-3
        )
        assert_allclose(coef, path.inclusion[point] * effect, atol=1e-3)
        assert abs(level) < 1e-5
