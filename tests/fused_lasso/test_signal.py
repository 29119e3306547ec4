import json

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sparsejax as sj
from sparsejax.penalties import total_variation
from sparsejax.solvers.fused_lasso import SIGNAL_COPIES
from tests.fused_lasso import reference
from tests.support import retune


@pytest.mark.parametrize("cpu", [True, False], ids=["sweep", "bisect"])
def test_both_denoisers_solve_the_dual_problem(cpu, monkeypatch, x64):
    monkeypatch.setenv("SPARSEJAX_TUNING", "cpu" if cpu else "gpu")
    denoise = jax.jit(lambda *arguments: total_variation.denoise(*arguments))
    entries = st.tuples(st.integers(-3, 3), st.sampled_from([1e-3, 0.3, 1.0, 2.0]))

    @settings(max_examples=150)
    @given(st.lists(entries, min_size=2, max_size=16), st.sampled_from([0, 1e-20, 0.01, 0.4, 1, 3, 1e30]))
    def check(chain, penalty):
        y, weights = np.array(chain).T * [[0.1], [1]]
        x = np.asarray(denoise(*(np.pad(part, (0, 16 - len(y))) for part in (y, weights)), float(penalty)))
        expected = reference.denoised(y, weights, min(penalty, 100)) if penalty > 1e-9 else y
        np.testing.assert_allclose(x, np.pad(expected, (0, 16 - len(y)), "edge"), atol=1e-8)

    check()


def test_matches_genlasso_run_for_run(data_folder, dtype):
    y = np.load(data_folder / "cgh_gbm.npz")["y"]
    fits = json.loads((data_folder / "reference" / "genlasso_cgh_gbm.json").read_text())["fits"]
    path = sj.fused_lasso_path(None, y.astype(dtype), [fit["lambda"] / len(y) for fit in fits])
    assert path.coef.dtype == dtype and path.converged.all() and not path.intercept.any()
    for coef, fit in zip(np.asarray(path.coef), fits, strict=True):
        assert (np.flatnonzero(np.diff(coef)) + 1).tolist() == fit["start"][1:]
        np.testing.assert_allclose(
            coef[fit["start"]], fit["value"], atol=1e-5 if dtype is np.float32 else 1e-8
        )


@pytest.mark.thorough
def test_a_million_points_in_float32():
    generator, size = np.random.default_rng(0), 10**6
    steps = np.repeat(generator.normal(size=20), size // 20)
    noise, ramp = generator.normal(size=size), np.linspace(0, 1, size)
    for y in (steps + noise, ramp + 0.01 * noise, np.sin(10 * ramp), steps):
        path = sj.fused_lasso_path(None, y, 0.05)
        coef, penalty = np.asarray(path.coef[0], float), 0.05 * size
        dual = np.diff(np.clip(np.cumsum(coef - y)[:-1], -penalty, penalty), prepend=0, append=0)
        gap = np.sum((coef - y) ** 2 + dual**2 + 2 * dual * y) + 2 * penalty * np.abs(np.diff(coef)).sum()
        assert path.converged.all() and np.ptp(coef) > 0 and gap < 1e-5 * size * y.var()
    assert set(np.flatnonzero(np.diff(coef))) <= set(np.flatnonzero(np.diff(steps)))


def test_default_grid_weights_and_l1_term(x64):
    y = np.repeat([0.0, 3, 0, -2], 6) + np.random.default_rng(1).normal(size=24)
    weights = np.tile([1, 2, 0, 1], 6)
    signals = np.column_stack(
        [y, y, np.where(weights, y, np.nan), np.full(24, 0.7), np.where(weights, y, np.inf)]
    )
    sample_weight = np.column_stack([np.ones(24), np.ones(24), weights, weights, np.ones(24)])
    l1_weights = np.array([0, 0.3, 0.3, 0, 0])
    path = jax.jit(lambda y: sj.fused_lasso_path(None, y, l1_weight=l1_weights, sample_weight=sample_weight))(
        signals
    )
    coef, alphas = np.asarray(path.coef), np.asarray(path.alphas)
    assert path.converged[:4].all() and np.isfinite(alphas).all()

    assert np.ptp(coef[0, 0]) == 0 < np.ptp(coef[0, 1]) and not coef[1, 0].any() and coef[1, 1].any()
    rows = [np.arange(24), np.arange(24), np.repeat(np.arange(24), weights)]
    for target, row in enumerate(rows):
        for point in (0, 1, 8, 20):
            penalties = 24 * alphas[target, point] * reference.penalty_matrix(24, l1_weights[target])
            expected = reference.generalized_lasso(np.eye(24), y[row], penalties)
            np.testing.assert_allclose(coef[target, point, row], expected, atol=1e-8)
    np.testing.assert_array_equal(coef[2, :, 2::4], coef[2, :, 1::4])
    assert (coef[3] == 0.7).all()
    assert (path.status[4] == sj.Status.INVALID_INPUT).all() and not coef[4].any()


def test_jit_and_vmap_with_any_units_and_penalties():
    y, alphas = np.float32([1, 0, 5, 4]), np.float32([0.25, 0, 1e6, -1, np.nan])
    units = np.float32([[1], [1e-25], [1e25], [np.nan]])
    path = jax.jit(jax.vmap(lambda y, alphas: sj.fused_lasso_path(None, y, alphas)))(
        units * y, units * alphas
    )
    expected = [[1, 1, 4, 4], y, [2.5] * 4, [0] * 4, [0] * 4]
    np.testing.assert_allclose(path.coef[:3] / units[:3, None], [expected] * 3, atol=1e-5)
    assert path.status.tolist() == [[0, 0, 0, 2, 2]] * 3 + [[2] * 5]


def test_one_sample():
    assert sj.fused_lasso_path(None, [3], 1.0, l1_weight=0.5).coef.tolist() == [[2.5]]


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([], {}, "pass a signal"),
        (np.ones((2, 2, 2)), {}, "pass a signal"),
        ([1.0, 2], {"keep": [0]}, "X is None"),
        ([1.0, 2], {"sample_weight": [1]}, "sample_weight has shape"),
        ([1.0, 2], {"tol": 0}, "tol is 0"),
    ],
)
def test_bad_arguments(y, options, message):
    with pytest.raises(ValueError, match=message):
        sj.fused_lasso_path(None, y, **options)


@pytest.mark.parametrize("at_once", [0, 2])
def test_signals_that_take_turns_keep_their_own_options(at_once, monkeypatch, x64):
    retune(monkeypatch, chunk_entries=at_once * SIGNAL_COPIES * 20)
    generator = np.random.default_rng(0)
    y, weights = generator.normal(size=(20, 5)), generator.uniform(0.5, 2, (20, 5))
    alphas = generator.uniform(0.01, 0.1, (5, 2))
    path = sj.fused_lasso_path(None, y, alphas, sample_weight=weights)
    assert path.coef.shape == (5, 2, 20) and path.converged.all()
    for signal, point in np.ndindex(alphas.shape):
        own = weights[:, signal]
        expected = reference.denoised(y[:, signal], own, alphas[signal, point] * own.sum())
        np.testing.assert_allclose(path.coef[signal, point], expected, atol=1e-9)
