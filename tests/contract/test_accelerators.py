"""What can be checked of GPUs and TPUs without one: the programs that they would be handed."""

import re

import jax
import numpy as np
import pytest

import sparsejax as sj
from sparsejax.core.device.hardware import in_float64
from tests.contract.methods import DIFFERENTIABLE, EVERY_METHOD, LIKE_POISSON, PATHS, exact, wide_inputs
from tests.contract.test_paths import assert_close


@pytest.mark.parametrize("name", EVERY_METHOD)
def test_products_have_full_precision_and_nothing_calls_the_host(name, monkeypatch):
    monkeypatch.setenv("SPARSEJAX_TUNING", "gpu")
    given = wide_inputs("dense") | {"y": np.ones((60, 2))}
    # The gradient's program holds the fit's.
    transform = jax.grad if name in DIFFERENTIABLE else lambda function: function
    traced = jax.jit(transform(lambda given: PATHS[name](given).coef.sum())).trace(given)
    for platform in ("cuda", "tpu"):
        program = traced.lower(lowering_platforms=(platform,)).as_text()
        products = re.findall(r"stablehlo\.dot_general.*", program)
        assert products
        assert [line for line in products if "precision = [HIGHEST, HIGHEST]" not in line] == []
        assert "callback" not in program


@pytest.mark.thorough
@pytest.mark.parametrize("name", [name for name in PATHS if name not in LIKE_POISSON])
def test_an_accelerators_record_gives_the_same_fit(name, monkeypatch):
    expected = exact(name)(wide_inputs("dense"), keep=[519])
    monkeypatch.setenv("SPARSEJAX_TUNING", "gpu")
    assert_close(exact(name)(wide_inputs("packed"), keep=[519]), expected)


def test_an_unknown_record_is_refused(monkeypatch):
    for setting in ("window", "window=wide", "windows=4"):
        monkeypatch.setenv("SPARSEJAX_TUNING", f"CPU, {setting}")
        with pytest.raises(ValueError, match=f"SPARSEJAX_TUNING holds '{setting}'"):
            sj.ridge_path([[0], [1]], [0, 1], 1.0)
    monkeypatch.setenv("SPARSEJAX_TUNING", "fpga")
    with pytest.raises(ValueError, match=r"SPARSEJAX_TUNING holds 'fpga'\. Set it to cpu or gpu"):
        sj.omp_path(np.eye(3), np.arange(3.0))


def test_the_garrote_forms_no_square_matrix_of_the_whole_problem():
    X, y = np.ones((701, 1303), np.float32), np.ones(701, np.float32)
    program = jax.jit(sj.garrote_path).lower(X, y).as_text()
    assert "1303x701" in program
    assert "701x701" not in program
    assert "1303x1303" not in program


def test_float64_leaves_a_device_that_has_none(monkeypatch):
    if len(devices := jax.local_devices(backend="cpu")) < 2:
        pytest.skip("It needs two devices.")
    monkeypatch.setenv("SPARSEJAX_TUNING", "tpu")
    with jax.default_device(devices[1]):
        for wanted, dtype, place in [(False, np.float32, devices[1]), (True, np.float64, devices[0])]:
            with in_float64(wanted):
                placed = jax.device_put(np.ones(2))
            assert placed.dtype == dtype and placed.devices() == {place}
