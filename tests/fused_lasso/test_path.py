import jax
import numpy as np
import pytest

import sparsejax as sj
from benchmarks.fused_lasso import as_lasso
from benchmarks.lasso_peers import worst_gap
from tests.fused_lasso import reference

X, y, _ = reference.blocks(60, 16)
TWICE, L1_WEIGHTS = np.column_stack([y, y]), np.array([0, 0.5])


def fit(X=X, y=TWICE, **options):
    """One shape for most tests: a default path without an L1 term, and one with."""
    return jax.device_get(sj.fused_lasso_path(X, y, l1_weight=L1_WEIGHTS, **options))


def test_the_gap_bounds_the_distance_from_the_optimum(dtype):
    empty = np.var(y) * (1 - np.corrcoef(X.sum(axis=1), y)[0, 1] ** 2) / 2, np.var(y) / 2
    for options in ({}, {"max_steps": 2}):
        path = fit(X.astype(dtype), TWICE.astype(dtype), **options)
        assert path.coef.dtype == dtype and path.converged.all() == (not options)
        np.testing.assert_array_equal(path.converged, path.gap <= 1e-4)
        for target, point in np.ndindex(path.gap.shape):
            penalty = float(path.alphas[target, point]), L1_WEIGHTS[target]
            best = reference.objective(X, y, reference.regression(X, y, *penalty), *penalty)
            excess = (reference.objective(X, y, path.coef[target, point], *penalty) - best) / empty[target]
            assert excess <= path.gap[target, point] + 10 * np.finfo(dtype).eps + 1e-12
    assert path.steps.max() == 2 and (path.status == sj.Status.MAX_STEPS).any()


def test_runs_and_zeros_are_exact(x64):
    path = fit(tol=1e-12)
    assert np.ptp(path.coef[0, 0]) == 0 < np.ptp(path.coef[0, 1])
    assert not path.coef[1, 0].any() and path.coef[1, 1].any()
    for target, point in np.ndindex(path.gap.shape):
        coef = path.coef[target, point]
        expected = reference.regression(X, y, path.alphas[target, point], L1_WEIGHTS[target])
        np.testing.assert_allclose(coef, expected, atol=1e-6)
        np.testing.assert_array_equal(np.diff(coef) == 0, np.abs(np.diff(expected)) < 1e-9)
        np.testing.assert_array_equal(path.support[target, point], np.abs(expected) > 1e-9)
    np.testing.assert_allclose(path.intercept, y.mean() - path.coef @ X.mean(axis=0), atol=1e-10)


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-15, 1), (1, 1e25), (1e12, 1e-12)])
def test_units_do_not_matter(x_unit, y_unit):
    path = fit(x_unit * (X + 1e6), y_unit * TWICE)
    assert path.converged.all()
    np.testing.assert_allclose(path.coef * (x_unit / y_unit), fit().coef, atol=0.02)


def test_columns_in_very_different_units(dtype):
    path = fit((X * np.logspace(-2, 2, 16)[np.arange(16) * 7 % 16]).astype(dtype), TWICE.astype(dtype))
    assert path.converged[0].all()


def test_shares_that_sum_to_one_leave_the_level_alone():
    shares = np.exp(X) / np.exp(X).sum(axis=1, keepdims=True)
    path = fit(shares)
    assert path.converged.all() and not path.coef[0, 0].any() and np.abs(path.coef).max() < 200


@pytest.mark.thorough
def test_wide_data_from_several_lanes_and_then_a_warm_start():
    X, y, _ = reference.blocks(400, 500)
    alphas = np.array([0.03, 1, 0.003, 0.3, 0.01, 0.1, 3])
    path = sj.fused_lasso_path(X, y, alphas)
    assert path.converged.all() and np.diff(path.coef).any(axis=1).all()
    jumps = np.diff(np.asarray(path.coef, float))
    assert worst_gap(as_lasso(X, y, alphas), jumps, np.zeros(len(alphas))) < 1.2e-4
    # No point can take less than one chunk of 10 steps.
    assert (sj.fused_lasso_path(X, y, alphas, init=path).steps - 10).sum() < (path.steps - 10).sum() / 3


@pytest.mark.thorough
def test_jit_and_vmap_match_a_loop():
    def path(X, y, l1_weight):
        return sj.fused_lasso_path(X, y, l1_weight=l1_weight)

    lanes = np.stack([X, X, X * np.nan]), np.stack([y] * 3), np.array([*L1_WEIGHTS, 0])
    mapped = jax.jit(jax.vmap(path))(*lanes)
    assert mapped.converged[:2].all() and (mapped.status[2] == sj.Status.INVALID_INPUT).all()
    np.testing.assert_allclose(mapped.coef[:2], fit().coef, atol=0.02)
