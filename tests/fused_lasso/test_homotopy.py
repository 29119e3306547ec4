"""Small problems with no L1 term are followed from knot to knot. What that leaves is iterated."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparsejax as sj
from benchmarks.fused_lasso import as_lasso, lars
from benchmarks.lasso_peers import worst_gap
from tests.fused_lasso import reference


def recomputed_gap(X, y, path):
    jumps = np.diff(np.asarray(path.coef, float))
    return worst_gap(as_lasso(X, y, path.alphas), jumps, np.zeros(len(jumps)))


def test_spectra_have_the_jumps_of_lars_with_hardly_a_step(dtype):
    X, y, _ = reference.blocks(60, 300, correlation=0.99)
    path = jax.device_get(sj.fused_lasso_path(X.astype(dtype), y.astype(dtype)))
    assert path.converged.all() and recomputed_gap(X, y, path) < 1e-4
    assert np.count_nonzero(path.steps) <= (2 if dtype == np.float32 else 0)
    exact = np.abs(lars(as_lasso(X, y, path.alphas))) > 1e-6
    agrees = ((np.diff(path.coef) != 0) == exact).all(axis=1)
    assert exact[-1].sum() > 5 and agrees.mean() >= (0.9 if dtype == np.float32 else 1)


@pytest.mark.thorough
def test_it_makes_room_for_as_many_runs_as_there_are_rows():
    X, y, _ = reference.blocks(256, 200, correlation=0)
    path = jax.device_get(sj.fused_lasso_path(X, y, [3e-4, 1, 0.02]))
    runs = 1 + np.count_nonzero(np.diff(path.coef), axis=1)
    assert runs[0] > 128 > runs[2] > 48 > runs[1]
    assert not path.steps.any() and path.converged.all() and recomputed_gap(X, y, path) < 1e-4


@given(st.integers(0, 10**6), st.integers(2, 12))
def test_ties_weights_and_constant_columns(seed, features):
    """Small whole numbers make knots coincide."""
    generator = np.random.default_rng(seed)
    X, y = generator.integers(-1, 2, (40, features)) * 1.0, generator.integers(-2, 3, 40) * 1.0
    counts, alphas = generator.integers(0, 3, 40), np.array([0.3, 0.1, 0.03, 0.003])
    with jax.enable_x64(True):
        padded = np.insert(X, 1, 7.0, axis=1)
        path = jax.device_get(sj.fused_lasso_path(padded, y, alphas, sample_weight=counts, tol=1e-12))
    assert path.converged.all() and not path.coef[:, 1].any()
    expected = [reference.regression(X.repeat(counts, axis=0), y.repeat(counts), alpha) for alpha in alphas]
    np.testing.assert_allclose(np.delete(path.coef, 1, axis=1), expected, atol=1e-5)


def test_a_start_that_needs_no_step_keeps_its_runs():
    X, y, _ = reference.blocks(60, 300, correlation=0.99)
    path = sj.fused_lasso_path(X, y)
    again = sj.fused_lasso_path(X, y, init=path)
    assert not again.steps.any()
    np.testing.assert_array_equal(np.diff(again.coef) != 0, np.diff(path.coef) != 0)
