"""What can be checked of GPUs and TPUs without one: the programs that they would be handed."""

import functools
import re
import unittest.mock

import jax
import numpy as np
import pytest

import sparsejax as sj
from tests.designs import test_fits as fits
from tests.designs.kinds import convert

PATHS = {
    "garrote": sj.garrote_path,
    "lasso": lambda X, y, **options: sj.lasso_path(X, y, X[0, :3], **options),
    "lasso by cd": functools.partial(sj.lasso_path, solver="cd"),
    "logistic": functools.partial(sj.lasso_path, loss="logistic"),
    "ridge": sj.ridge_path,
    "constrained": functools.partial(sj.constrained_lasso_path, bounds=1.0),
    "group": functools.partial(sj.group_lasso_path, feature_groups=np.arange(600) // 3),
    "bridge": sj.bridge_path,
    "convex bridge": functools.partial(sj.bridge_path, q=1.5),
    "fused": sj.fused_lasso_path,
    "omp": sj.omp_path,
    "forward": sj.forward_path,
    "sbr": sj.sbr_path,
    "spike and slab": sj.spike_slab_path,
}


def as_on_an_accelerator():
    """Take the branches, and the sizes of block, that a GPU would get. A cached trace keeps its own."""
    return unittest.mock.patch("jax.default_backend", return_value="gpu")


@pytest.mark.parametrize("name", PATHS)
def test_products_have_full_precision_and_nothing_calls_the_host(name):
    X, y = np.ones((30, 600), np.float32), np.ones((30, 2), np.float32)
    # The gradient's program holds the fit's.
    with as_on_an_accelerator():
        traced = jax.jit(jax.grad(lambda X, y: PATHS[name](X, y, keep=[1]).coef.sum(), (0, 1))).trace(X, y)
    for platform in ("cuda", "tpu"):
        program = traced.lower(lowering_platforms=(platform,)).as_text()
        products = re.findall(r"stablehlo\.dot_general.*", program)
        assert products
        assert [line for line in products if "precision = [HIGHEST, HIGHEST]" not in line] == []
        assert "callback" not in program


@pytest.mark.thorough
@pytest.mark.parametrize("method", fits.METHODS)
def test_an_accelerators_branches_give_the_same_fit(method):
    jax.clear_caches()
    expected, G = fits.dense_fit(method), convert("packed", fits.CALLS, fits.AGE)
    jax.clear_caches()
    with as_on_an_accelerator():
        fits.check_equal(fits.METHODS[method](G, fits.Y, keep=None), expected)


def test_the_garrote_forms_no_square_matrix_of_the_whole_problem():
    X, y = np.ones((701, 1303), np.float32), np.ones(701, np.float32)
    program = jax.jit(sj.garrote_path).lower(X, y).as_text()
    assert "1303x701" in program
    assert "701x701" not in program
    assert "1303x1303" not in program
