"""`vmap` over every input at once, against a loop, with a lane of bad input among the good ones."""

import itertools

import jax
import numpy as np
import pytest

import sparsejax as sj
from tests.contract.methods import (
    DIFFERENTIABLE,
    EVERY_METHOD,
    FEATURES,
    LIKE_POISSON,
    ROWS,
    answers,
    assert_same,
    exact,
    inputs,
)
from tests.designs.kinds import convert, random_calls
from tests.support import quick


def lanes_with_nan(field):
    lanes = [inputs(seed) for seed in range(3)]
    lanes[1][field].flat[1] = np.nan
    return lanes, jax.tree.map(lambda *values: np.stack(values), *lanes)


@pytest.mark.parametrize("name", EVERY_METHOD)
def test_lanes_match_a_loop_and_a_nan_harms_no_other(x64, name):
    path = exact(name)
    mapped = jax.jit(jax.vmap(path))
    for field in ("y", "weights") if name == "signal" else ("X", "y", "weights"):
        lanes, stacked = lanes_with_nan(field)
        together = jax.device_get(mapped(stacked))
        assert (together.status[1] == sj.Status.INVALID_INPUT).all()
        assert not together.coef[1].any()
        assert all(np.isfinite(getattr(together, field)).all() for field in ("coef", "intercept"))
        for lane in (0, 2):
            assert_same(jax.tree.map(lambda value, lane=lane: value[lane], together), path(lanes[lane]))


@pytest.mark.parametrize("name", quick(["lasso", "garrote", "forward"], "lasso"))
def test_a_nan_lane_adds_nothing_to_a_shared_gradient(x64, name):
    def gradient(weights, X):
        fit = jax.vmap(lambda X, weights: exact(name)(inputs() | {"X": X, "weights": weights}), (0, None))
        return jax.grad(lambda weights: sum(map(jax.numpy.sum, answers(fit(X, weights)).values())))(weights)

    gradient, X, weights = jax.jit(gradient), inputs()["X"], inputs()["weights"]
    with_nan, doubled = gradient(weights, np.stack([X, X * np.nan])), gradient(weights, np.stack([X, X]))
    assert np.abs(doubled).min() > 0
    np.testing.assert_allclose(with_nan, doubled / 2, rtol=1e-6)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "kind"),
    list(
        zip(
            [name for name in DIFFERENTIABLE if name not in ("signal", *LIKE_POISSON)],
            itertools.cycle(["packed by both", "sparse"]),
            strict=False,
        )
    ),
)
def test_jit_vmap_and_grad_together_on_other_kinds_of_x(x64, name, kind):
    given = inputs()
    calls, ys = random_calls(ROWS, FEATURES - 1), np.stack([given["y"], given["y"][::-1]])
    ys += 4 * calls[:, 1:4].sum(axis=1) - 12

    def slopes(kind):
        X = convert(kind, calls, given["X"][:, 1], np.float64)

        def size(y):
            # Of times, only the order counts.
            levels = given["levels"] * (0.5 + (y**2).mean() / 100 if name == "cox" else 1)
            others = {"X": X, "y": y, "weights": np.ones(ROWS), "levels": levels}
            return (exact(name)(given | others, keep=[-1]).coef ** 2).sum()

        return jax.grad(size)

    expected = np.stack([slopes("dense")(y) for y in ys])
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(jax.jit(jax.vmap(slopes(kind)))(ys), expected, atol=1e-4)


@pytest.mark.thorough
def test_weights_may_be_mapped_on_sharded_genotypes(x64):
    given = inputs()
    X = convert("packed by both", random_calls(ROWS, FEATURES - 1), given["X"][:, 1], np.float64)
    weights = np.stack([given["weights"], given["weights"][::-1]])

    def fit(weights):
        return sj.forward_path(X, given["y"], 3, sample_weight=weights).coef

    np.testing.assert_allclose(jax.jit(jax.vmap(fit))(weights), list(map(fit, weights)), atol=1e-9)
