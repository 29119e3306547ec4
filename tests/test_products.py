"""Products with a vector, which a CPU may compute in either of two ways."""

import jax
import numpy as np
import pytest

from sparsejax.core.linalg import inner, matmul
from tests.support import retune


@pytest.fixture(autouse=True, params=[False, True], ids=["highest", "plain"])
def either_way(request, monkeypatch):
    retune(monkeypatch, plain_vector_products=request.param)


def test_they_keep_their_digits_under_a_models_low_default(dtype):
    matrix, vectors = np.split(np.random.default_rng(0).uniform(-1, 1, (340, 256)).astype(dtype), [300])
    exact = vectors.astype(np.longdouble) @ matrix.T
    with jax.default_matmul_precision("bfloat16"):
        alone, batched = inner(matrix, vectors[0]), jax.vmap(lambda vector: inner(matrix, vector))(vectors)
    assert np.abs(np.asarray(alone) - exact[0]).max() < 256 * np.finfo(dtype).eps
    assert np.abs(np.asarray(batched) - exact).max() < 256 * np.finfo(dtype).eps


def test_an_outer_product_may_feed_a_sum(dtype):
    rows = np.random.default_rng(0).normal(size=(100, 256)).astype(dtype)

    @jax.jit
    def spread(rows, basis):
        return ((rows - matmul(inner(rows, basis), basis)) ** 2).sum(axis=1)

    np.testing.assert_allclose(spread(rows, np.full((1, 256), 1 / 16, dtype)), 256 * rows.var(axis=1), 1e-5)
