"""What a fit would cost an accelerator, as far as can be counted without CUDA."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sparsejax as sj
from benchmarks.accelerator import PATHS, problem
from benchmarks.accelerator.costs import costs
from benchmarks.accelerator.counting import count
from benchmarks.lasso_peers import Task, worst_gap
from sparsejax.engines import preparing
from tests.support import retune


@pytest.fixture
def accelerator(monkeypatch):
    """Its record, for which a small X counts as large."""
    retune(monkeypatch, "gpu", cached_entries=100, dense_block=400)


@pytest.fixture
def named_loops():
    """The suite otherwise saves time by leaving names out of programs."""
    option = "jax_include_full_tracebacks_in_locations"
    before = getattr(jax.config, option)
    jax.config.update(option, True)
    yield
    jax.config.update(option, before)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "rows", "syncs", "passes"), [("lasso", 320, 300, 30), ("garrote", 96, 600, 1500)]
)
def test_syncs_passes_and_idle_lanes(optimized, named_loops, name, rows, syncs, passes):
    X, y = problem(rows, 10 * rows)
    run = count(lambda: PATHS[name](X, y), X.size)
    cost = costs(run, jax.devices()[0])
    assert 0 < cost.syncs <= syncs
    assert (
        0 < cost.reordered <= run.total("pass") * X.size / 2
    )  # Sorts and scatters cost less than the products.
    assert 0 < run.total("pass") <= passes
    assert 0 <= run.idle_share < 0.3


@pytest.mark.parametrize("shift", [0, 3000])
def test_x_on_the_device_is_not_copied_and_keeps_its_digits(accelerator, shift):
    X, y, _ = sj.datasets.make_regression(50, 30, effects=3)
    placed = jax.device_put(np.float32(X + shift))
    design = preparing.prepare(placed, y, None, None, True).design
    assert design.matrix is placed and (design.origin is not None) == bool(shift)
    path = sj.forward_path(placed, y, 3)
    columns = np.asarray(placed, float)[:, np.asarray(path.support[3])]
    expected = np.linalg.lstsq(columns - columns.mean(axis=0), y)[0]
    assert_allclose(path.coef[3, path.support[3]], expected, rtol=1e-5)


def test_float64_input_is_fitted_in_float32_where_that_meets_tol(accelerator):
    X, y, _ = sj.datasets.make_regression(50, 30, effects=3)

    def is_single(model):
        return np.array_equal(model.coef_, np.float32(model.coef_))

    model = sj.Lasso(0.1).fit(X + 1e6, y)
    assert is_single(model) and model.coef_.dtype == model.path_.gap.dtype == np.float64
    assert worst_gap(Task(X + 1e6, y, np.array([0.1])), model.path_.coef, model.path_.intercept) < 1e-4
    assert not any(is_single(sj.Lasso(0.1, **own).fit(X, y)) for own in ({"tol": 1e-9}, {"dtype": "float64"}))


def test_a_fit_that_has_no_room_beside_x_is_refused(monkeypatch):
    retune(monkeypatch, memory_bytes=52_000)  # With any less, X would be streamed.
    with pytest.raises(MemoryError, match=r"Holding X and 1 × 100 models .* Pass a shorter grid"):
        sj.lasso_path(np.eye(200, 32, dtype=np.float32), np.arange(200.0))
