"""Planning, chunks and transformations change how a search runs, and must not change its answer."""

import json

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import orthogonal_mp

import sparsejax as sj
from tests.greedy.reference import correlated, order
from tests.support import retune


def test_planning_ahead_changes_no_move(monkeypatch):
    X, y, _ = sj.datasets.make_regression(80, 200, effects=15, correlation=0.9, seed=1)
    targets = np.column_stack([y, X[:, :3].sum(axis=1), y[::-1]])
    one_at_a_time = sj.sbr_path(X, targets, max_size=30)
    assert (np.diff(np.asarray(one_at_a_time.support[0], int), axis=0) < 0).any()

    # So small a pool makes most plans go wrong part of the way.
    retune(monkeypatch, cached_entries=0, lookahead_moves=7, lookahead_pool=12)
    planned = sj.sbr_path(X, targets, max_size=30)
    assert "_advance_by_plan" in str(jax.make_jaxpr(lambda y: sj.sbr_path(X, y, max_size=30))(targets))
    assert_array_equal(planned.support, one_at_a_time.support)
    assert_allclose(planned.coef, one_at_a_time.coef, atol=1e-4)


def test_many_signals_of_very_different_sizes_match_scikit_learn(x64):
    generator = np.random.default_rng(0)
    atoms = generator.standard_normal((40, 60))
    atoms /= np.linalg.norm(atoms, axis=0)
    codes = generator.standard_normal((60, 301)) * (generator.random((60, 301)) < np.linspace(0.05, 0.6, 301))
    signals = atoms @ codes + 0.05 * generator.standard_normal((40, 301))
    path = sj.omp_path(atoms, signals, max_rss=np.full(301, 0.05), fit_intercept=False)
    assert path.coef.shape == (301, 1, 60) and path.converged.all()
    assert path.size.min() < 8 and path.size.max() > 20  # Some outgrow the first capacity.
    assert_allclose(path.coef[:, 0], orthogonal_mp(atoms, signals, tol=0.05).T, atol=1e-9)


def test_max_rss_needs_the_memory_of_the_answer_and_not_of_the_path():
    def scratch(targets):
        X, y = (jax.ShapeDtypeStruct((128, columns), np.float32) for columns in (512, targets))
        program = jax.jit(lambda X, y: sj.omp_path(X, y, max_rss=1.0)).trace(X, y).jaxpr
        return max(np.prod(value.aval.shape) for step in program.eqns for value in step.outvars)

    assert scratch(10_000) == 10_000 * 512


@pytest.mark.thorough
def test_vmap_over_max_rss_alone():
    X, y = correlated(dtype=np.float32)
    rss = np.asarray(sj.omp_path(X, y).rss)
    path = jax.vmap(lambda bound: sj.omp_path(X, y, max_rss=bound))(1.0001 * rss[[1, 3]])
    assert path.size.tolist() == [[1], [3]]


@pytest.mark.parametrize("name", ["hitters", "prostate"])
def test_forward_selection_matches_leaps(data_folder, name):
    expected = json.loads((data_folder / "reference" / f"leaps_{name}.json").read_text())
    with np.load(data_folder / f"{name}.npz") as stored:
        path = (
            sj.GreedySubset("forward", select="bic").fit(stored["X"], stored["y"], stored.get("train")).path_
        )
    assert [np.flatnonzero(row).tolist() for row in path.support[1:]] == [
        m["index"] for m in expected["forward"]
    ]
    assert_allclose(path.rss, [expected["null_rss"], *(m["rss"] for m in expected["forward"])], rtol=1e-10)


@pytest.mark.thorough
def test_float32_makes_the_moves_of_float64_on_genotypes(data_folder):
    with np.load(data_folder / "hapmap3_chr2.npz") as stored:
        X = np.where(stored["X"] < 0, 1, stored["X"])
    generator = np.random.default_rng(0)
    y = X[:, ::400].sum(axis=1) + 2 * generator.standard_normal(len(X))
    single = jax.device_get(sj.forward_path(X, y))
    with jax.enable_x64(True):
        double = jax.device_get(sj.forward_path(X, y))
    assert (single.coef.dtype, double.coef.dtype) == (np.float32, np.float64)
    pairs = zip(order(single), order(double), strict=True)
    assert_allclose([abs(np.corrcoef(X[:, i], X[:, j])[0, 1]) for i, j in pairs], np.ones(100))
    assert_allclose(single.predict(X), double.predict(X), atol=1e-3)


def test_targets_on_a_large_x_need_not_be_a_round_number(monkeypatch):
    retune(monkeypatch, cached_entries=1)
    path = sj.forward_path(np.eye(20, 17), np.eye(20, 17), 1)
    np.testing.assert_array_equal(path.support[:, 1], np.eye(17))
