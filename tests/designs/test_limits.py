"""Large, sparse and sharded input to estimators: what is never expanded, and what is refused."""

import jax
import numpy as np
import pytest
import scipy.sparse
from jax.experimental import sparse

import sparsejax as sj
from tests.designs.kinds import random_calls, sharding
from tests.support import retune


def test_a_sparse_matrix_too_large_to_expand_is_fitted_and_keeps_the_digits_of_a_date():
    rows, features = 100_000, 100_001  # 40 GB as dense float32.
    generator = np.random.default_rng(0)
    date = 20_260_000 + generator.integers(0, 30, rows).astype(float)
    rare = scipy.sparse.random_array(
        (rows, features - 1), density=1e-5, random_state=np.random.default_rng(0), format="csc"
    )
    X = scipy.sparse.hstack([rare, date[:, None]], format="csr")
    column = np.argmax(np.diff(rare.indptr))
    y = 50 * rare[:, [column]].toarray()[:, 0] + 0.1 * (date - 20_260_000)
    model = sj.GreedySubset("omp", 2, dtype="float32").fit(X, y)
    assert np.flatnonzero(model.support_).tolist() == [column, features - 1]
    np.testing.assert_allclose(model.coef_[model.support_], [50, 0.1], rtol=1e-3)
    np.testing.assert_allclose(model.predict(X), y, atol=0.02)


@pytest.mark.parametrize(
    "convert",
    [scipy.sparse.csr_array, scipy.sparse.lil_matrix, lambda X: jax.device_put(X, sharding("both"))],
)
def test_a_value_that_is_not_finite_is_located(convert):
    X = np.eye(4, dtype=np.float32)
    X[2, 1], X[3, 0] = np.inf, np.nan
    with pytest.raises(ValueError, match=r"X holds inf at row 2, column 1\. Drop or impute"):
        sj.Lasso().fit(convert(X), np.arange(4.0))


def test_a_dense_matrix_that_cannot_fit_is_refused_with_its_size():
    X = np.broadcast_to(np.int8(1), (10**6, 10**7))
    with pytest.raises(MemoryError, match=r"needs at least 40,000\.0 GB, and the device has .* sj.Genotypes"):
        sj.lasso_path(X, np.zeros(10**6))


def test_requests_beyond_a_small_machine_are_refused_before_any_solving(monkeypatch):
    G, y = sj.Genotypes(random_calls(400, 500)), np.arange(400.0)
    retune(monkeypatch, memory_bytes=5e5)
    with pytest.raises(MemoryError, match=r"Expanding Genotypes.* 0\.8 MB, .* has 0\.5 MB"):
        np.asarray(G)
    grid = np.linspace(1, 2, 200)
    with pytest.raises(MemoryError, match=r"X and 1 × 200 models .* 0\.86 MB.* Pass a shorter grid"):
        sj.lasso_path(G, y, grid)
    with pytest.raises(MemoryError, match=r"1 × 200 models .* 0\.8 MB.* Pass a shorter grid"):
        sj.Lasso(alphas=grid, select="bic").fit(G, y)
    with pytest.raises(MemoryError, match=r"Ridge regression on 400 × 500 .* Use the lasso"):
        sj.ridge_path(G, y, 1.0)


def test_a_sparse_matrix_of_jax_is_fitted():
    X, y, _ = sj.datasets.make_regression(40, 6, effects=2)
    X = np.float32(X * (X > 0))
    expected = sj.Lasso(0.1).fit(X, y).predict(X)
    for matrix in (sparse.BCOO.fromdense(X, nse=200), sparse.BCSR.fromdense(X)):
        np.testing.assert_allclose(sj.Lasso(0.1).fit(matrix, y).predict(matrix), expected, atol=1e-4)
        np.testing.assert_allclose(sj.lasso_path(matrix, y, 0.1).predict(X)[0], expected, atol=0.01)
