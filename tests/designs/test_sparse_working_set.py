"""On a very sparse X the lasso family iterates on a sparse working set, and reaches the whole minimum."""

import jax
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import linear_model
from sklearn.model_selection import KFold, cross_val_score

import sparsejax as sj
from sparsejax.core.designs.placing import place
from tests.support import quick, retune


def documents(seed=0, rows=400, words=6000):
    rng = np.random.default_rng(seed)
    used = (words * rng.random((rows, 12)) ** 4).astype(np.int32)
    at = np.arange(rows, dtype=np.int32).repeat(12), used.ravel()
    X = scipy.sparse.csc_array((rng.uniform(0.5, 2, used.size), at), (rows, words))
    return X, X[:, :20] @ rng.normal(size=20) + 0.3 * rng.normal(size=rows)


@given(st.integers(0, 1000))
def test_resident_columns_multiply_as_scipy_does(seed):
    rng, (X, _) = np.random.default_rng(seed), documents(seed % 3)
    design = place(X, np.float32, None)[0]
    members = np.append(rng.choice(6000, 50, replace=False), [0, 6000, 6000]).astype(np.int32)
    columns = np.c_[X[:, members[:-2]].toarray(), np.zeros((400, 2))]
    coef, vectors, resident = rng.normal(size=(2, 53)), rng.normal(size=(2, 400)), design.resident(members)
    products = jax.jit(
        jax.vmap(lambda own, b, v: (own.multiply(b, None), own.correlate(v, None)), (None, 0, 0))
    )
    for found, expected in zip(
        products(resident, coef, vectors), [coef @ columns.T, vectors @ columns], strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore:select=.cv. chose the densest")
def test_the_folds_of_a_lasso_are_scikit_learns():
    (X, y), alphas, folds = documents(), [0.1, 0.02, 0.01, 0.003], KFold(3)
    model = sj.Lasso(alphas=alphas, cv=folds, tol=1e-9).fit(X, y)
    peers = [linear_model.Lasso(alpha, tol=1e-10, max_iter=10**5) for alpha in alphas]
    scores = [
        -cross_val_score(peer, X, y, cv=folds, scoring="neg_mean_squared_error").mean() for peer in peers
    ]
    np.testing.assert_allclose(model.scores_[:3], scores[:3], rtol=5e-3)
    np.testing.assert_allclose(model.predict(X), peers[np.argmin(scores)].fit(X, y).predict(X), atol=1e-3)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_no_feature_outside_the_working_set_wants_in(x64, loss):
    (X, y), alphas = documents(1), np.geomspace(0.05, 0.002, 12)
    y = y if loss == "squared" else (y > 0) * 1.0
    path = sj.lasso_path(X, y, alphas, loss=loss, keep=[3], tol=1e-7)
    linear = np.asarray(path.coef) @ X.T + np.asarray(path.intercept)[:, None]
    gradient = (y - (linear if loss == "squared" else expit(linear))) @ X / len(y) / alphas[:, None]
    assert path.converged.all() and path.support[-1].sum() > 50
    assert np.abs(gradient).max() < 1.001 and np.abs(gradient[:, 3]).max() < 1e-3


def test_groups_get_the_answer_of_the_dense_matrix(x64):
    (X, y), groups = documents(2), np.arange(6000) // 3
    sparse, dense = (sj.group_lasso_path(A, y, groups, [0.05, 0.01], tol=1e-9) for A in (X, X.toarray()))
    np.testing.assert_allclose(sparse.predict(X), dense.predict(X), atol=1e-3)


@pytest.mark.parametrize("loss", ["squared", "probit"])
def test_a_sweep_over_sparse_blocks_is_the_sweep_over_the_dense_matrix(monkeypatch, x64, loss):
    """The sizes are ones that neither kind of X pads, so each random number goes to the same place."""
    (X, y), key = documents(rows=128, words=512), jax.random.key(0)
    options = {"loss": loss, "draws": 10, "keep": [3], "sample_weight": np.arange(128) % 3}
    y = y if loss == "squared" else 1.0 * (y > np.median(y))
    retune(monkeypatch, collapsed_entries=0, gibbs_block=32)
    found, expected = (sj.sample_shrinkage(key, A, y, **options) for A in (X, X.toarray()))
    assert np.abs(expected.coef).max() > 0.1
    np.testing.assert_allclose(found.coef, expected.coef, atol=1e-6)


@pytest.mark.parametrize("shape", quick([(2100, 4000), (4000, 2100)], (2100, 4000)), ids=str)
def test_ridge_on_a_large_sparse_x_solves_its_equations_and_estimates_its_trace(x64, shape):
    generator, alphas = np.random.default_rng(0), np.array([300, 3, 0.03])
    X = scipy.sparse.random_array(shape, density=0.004, rng=generator, format="csr")
    y, centred = X @ generator.normal(size=shape[1]) + 5, X.toarray() - X.mean(axis=0)
    path = sj.ridge_path(X, y, alphas)
    assert path.converged.all()
    residuals = y - path.coef @ X.T.toarray() - np.asarray(path.intercept)[:, None]
    np.testing.assert_allclose(residuals @ centred, alphas[:, None] * path.coef, atol=1e-6)
    squares = np.linalg.eigvalsh(centred @ centred.T if shape[0] < shape[1] else centred.T @ centred)
    traces = np.sum(squares / (squares + alphas[:, None]), axis=1)
    assert (np.abs(path.degrees_of_freedom - traces) < np.sqrt(traces)).all()
