"""Whole fits on packed, sparse and sharded X against dense ones.

Nearly all the cost is compiling, so by default each of the five engines meets one kind of X.
SPARSEJAX_EVERY_DESIGN=1 runs every method on every kind.
"""

import functools
import itertools
import os

import jax
import numpy as np
import pytest

import sparsejax as sj
from tests.designs.kinds import convert, random_calls

# Past 512 features the lasso uses a working set, as it does on real genotypes.
CALLS, AGE = random_calls(60, 519), np.random.default_rng(1).normal(size=60)
DENSE = convert("dense", CALLS, AGE)
Y = DENSE[:, [3, 300, 518, 519]] @ [3, -3, 3, 1] + np.random.default_rng(2).normal(0, 0.3, 60)
KINDS = ["packed by both", "sparse", "dense by samples", "packed", "dense by features"]

METHODS = {
    "garrote": functools.partial(sj.garrote_path, gammas=[-20.0, -12.0]),
    "lasso": functools.partial(sj.lasso_path, alphas=[0.6, 0.3], tol=1e-6),
    "ridge": functools.partial(sj.ridge_path, alphas=[10.0, 100.0]),
    "omp": functools.partial(sj.omp_path, max_size=4),
    "fused": functools.partial(sj.fused_lasso_path, alphas=0.2, l1_weight=1.0, tol=1e-5),
    "constrained": functools.partial(sj.constrained_lasso_path, bounds=[2.0, 5.0], tol=1e-6),
    "spike and slab": functools.partial(sj.spike_slab_path, gammas=[-20.0, -12.0]),
    "forward": functools.partial(sj.forward_path, max_size=4),
    "sbr": functools.partial(sj.sbr_path, alphas=[0.2, 0.05], max_size=4),
    "bridge": functools.partial(sj.bridge_path, alphas=0.3, tol=1e-6),
    "group": lambda X, y, keep: sj.group_lasso_path(
        X, y, np.arange(520) // 2, [0.5, 0.3], tol=1e-6, keep=keep
    ),
    "logistic": lambda X, y, keep: sj.lasso_path(
        X, y > np.median(y), [0.12, 0.08], loss="logistic", tol=1e-5, keep=keep
    ),
}
PAIRS = list(zip(METHODS, KINDS, strict=False))
if os.environ.get("SPARSEJAX_EVERY_DESIGN"):
    PAIRS = list(itertools.product(METHODS, KINDS))


@functools.cache
def dense_fit(method):
    return jax.device_get(METHODS[method](DENSE, Y, keep=[519]))


def check_equal(path, expected):
    assert expected.converged.all()
    assert expected.support[-1, :519].any()
    np.testing.assert_array_equal(path.status, expected.status)
    np.testing.assert_allclose(path.coef, expected.coef, atol=2e-3)
    np.testing.assert_allclose(path.intercept, expected.intercept, atol=1e-2)


@pytest.mark.parametrize(("method", "kind"), PAIRS)
def test_a_path_equals_the_dense_one(method, kind):
    X, expected = convert(kind, CALLS, AGE), dense_fit(method)
    path = METHODS[method](X, Y, keep=None if "packed" in kind else [519])  # Covariates are always kept.
    check_equal(path, expected)
    np.testing.assert_allclose(path.predict(X), expected.predict(DENSE), atol=1e-2)


def test_genotypes_are_an_argument_of_jit_and_the_result_predicts_missing_calls():
    G = convert("packed", CALLS, AGE)
    path = jax.jit(METHODS["ridge"])(G, Y)
    check_equal(path, dense_fit("ridge"))
    np.testing.assert_allclose(jax.jit(type(path).predict)(path, G), path.predict(DENSE), atol=1e-4)


def test_the_evidence_of_a_packed_model():
    support = np.isin(np.arange(520), [3, 300, 518])
    found = sj.log_evidence(convert("packed", CALLS, AGE), Y, support, g=60)
    np.testing.assert_allclose(found, sj.log_evidence(DENSE, Y, support, g=60, keep=[519]), rtol=1e-4)
