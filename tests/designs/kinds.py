"""One small matrix, in every form that X can take."""

import jax
import numpy as np
import scipy.sparse

import sparsejax as sj

SPLITS = {
    "samples": jax.P(("a", "b")),
    "features": jax.P(None, ("a", "b")),
    "both": jax.P("a", "b"),
}


def sharding(split, axis_type=jax.sharding.AxisType.Explicit):
    mesh = jax.make_mesh((2, 2), ("a", "b"), (axis_type,) * 2, devices=jax.devices("cpu")[:4])
    return jax.NamedSharding(mesh, SPLITS[split])


def random_calls(rows, variants, seed=0, missing=0.1):
    generator = np.random.default_rng(seed)
    calls = generator.binomial(2, generator.uniform(0.1, 0.9, variants), (rows, variants))
    return np.where(generator.random(calls.shape) < missing, -1, calls).astype(np.int8)


def impute(calls, weights=None):
    """Missing calls replaced by their variant's weighted mean."""
    weights = (calls >= 0) * (np.ones(len(calls)) if weights is None else weights)[:, None]
    means = (weights * calls).sum(axis=0) / weights.sum(axis=0).clip(1e-300)
    return np.where(calls < 0, means, calls)


def convert(kind, calls, covariate, dtype=np.float32):
    """The calls and one more column. Forms with no notion of a missing call get them imputed."""
    form, _, split = kind.partition(" by ")
    if form == "packed":
        G = sj.Genotypes(calls).with_covariates({"age": covariate})
        return G.shard(sharding(split)) if split else G
    X = np.column_stack([impute(calls), covariate]).astype(dtype)
    if form == "sparse":
        return scipy.sparse.csr_array(X)
    return jax.device_put(X, sharding(split)) if split else X
