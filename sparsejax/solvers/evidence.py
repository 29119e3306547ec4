"""The marginal likelihood of a set of features, under a Gaussian slab or Zellner's g-prior."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from sparsejax.core.arguments import Matrix
from sparsejax.core.batch import Data
from sparsejax.core.designs.base import Design
from sparsejax.core.device.buckets import pad_to, round_up
from sparsejax.core.device.compiling import kernel, wait
from sparsejax.core.device.hardware import in_float64
from sparsejax.core.linalg import divide, epsilon, inner, matmul, norm, orthonormalize, root
from sparsejax.core.problem import Problem
from sparsejax.core.slab import make_slab
from sparsejax.data.tables import as_array, is_traced
from sparsejax.engines.posterior.evidence import Evidence, make_evidence
from sparsejax.engines.preparing import prepare

TRACED_MASK_LIMIT = 1024  # A traced mask may be true anywhere, so it costs as much as the full model.
CHUNK_ENTRIES = 2**22  # Supports are scored in chunks whose columns hold this many numbers.


def check_one_prior(slab_variance: Any, g: Any) -> None:
    if slab_variance is not None and g is not None:
        raise ValueError("slab_variance and g are different priors on the effects. Pass only one of them.")


def log_evidence(
    X: Matrix,
    y: ArrayLike,
    support: ArrayLike | Sequence[int],
    *,
    slab_variance: ArrayLike | None = None,
    g: ArrayLike | None = None,
    noise_variance: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    keep: Sequence[int] | None = None,
    fit_intercept: bool = True,
) -> Array:
    """The log marginal likelihood of the model that holds the features in `support`.

    X and y are first freed of the intercept and the kept columns. With the noise variance σ² given, the
    result is ln N(y | 0, σ²C), where C is I + σ_w² X_S X_Sᵀ for the slab and I + g X_S (X_SᵀX_S)⁺ X_Sᵀ for
    the g-prior. Otherwise σ² is integrated out under the prior 1/σ², which leaves a constant undefined: the
    result is then the log Bayes factor against the empty model.

    Args:
        X: (N, D).
        y: (N,), or (N, T), which adds a leading axis T to the result.
        support: a boolean mask (D,) or column indices (k,). With a leading axis M, or axes (T, M), it holds M
            models, such as a path's `support`.
        slab_variance: σ_w², a scalar or (T,). Effects have prior variance σ²σ_w², in the units of X.
        g: a scalar or (T,), for Zellner's prior. If neither prior is given, g = N.
        noise_variance: σ², a scalar or (T,).
        sample_weight: (N,) or (N, T) frequency weights. Where a weight is 0, y may be NaN.
        keep: indices of columns that are in every model, under a flat prior.
        fit_intercept: whether every model has an intercept.

    Raises:
        ValueError: if a value is not finite or is out of range. Under `jit` the result is then −inf.
            The same goes for columns that cancel beyond the digits of float64, or under `jit` of the dtype.

    >>> import sparsejax as sj
    >>> X, y, _ = sj.datasets.make_regression(100, 4, effects=[1, 1, 0, 0])
    >>> int(sj.log_evidence(X, y, [[0, 1], [0, 2], [2, 3]]).argmax())
    0
    """
    check_one_prior(slab_variance, g)
    named = {"slab_variance": slab_variance, "g": g, "noise_variance": noise_variance}
    given = {name: value for name, value in named.items() if value is not None}

    def score(dtype: Any) -> tuple[Array, Array, Array]:
        data = prepare(X, y, sample_weight, keep, fit_intercept, dtype)
        batch = data.batch()
        members, shape = _members(support, data)
        options = {name: batch.per_target(name, value) for name, value in given.items()}
        return wait(_score(batch.design, batch.problems, options, members, shape=data.target_shape + shape))

    values, valid, precise = score(None)
    if is_traced(valid):
        return values
    if not np.asarray(valid).all():
        for name, value in given.items():
            value = as_array(name, list(value.values()) if isinstance(value, dict) else value)
            if not np.all(np.isfinite(value) & (value > 0)):
                raise ValueError(f"{name} is {named[name]}. Pass a finite, positive number.")
        raise ValueError("X holds NaN, an infinity or a value that is too large. Drop or impute it.")
    if not np.asarray(precise).all() and values.dtype == np.float32:
        with in_float64():
            values, _, precise = score(np.float64)
            values = jax.device_put(np.asarray(values, np.float32))
    if not np.asarray(precise).all():
        raise ValueError(
            "Columns of X cancel beyond the digits of float64. Centre them, or drop near copies."
        )
    return values


def _members(support: Any, data: Data) -> tuple[Any, tuple[int, ...]]:
    """The columns of each model as (T or 1, M, K), padded with D, and the shape that stands for M."""
    if getattr(support, "dtype", None) == np.dtype(bool):
        support = data.by_feature("support", support)
    support, features = as_array("support", support), data.shape[1]
    traced, is_mask = is_traced(support), support.dtype == bool
    if support.size and support.dtype.kind not in "biu":
        raise TypeError(f"support has dtype {support.dtype}. Pass a boolean mask or column indices.")
    if not support.ndim or support.shape[:-2] not in ((), data.target_shape):
        raise ValueError(
            f"support has shape {support.shape}. Pass one model, M of them, or M for each target."
        )
    if is_mask and support.shape[-1] != features:
        raise ValueError(
            f"support has shape {support.shape}. A mask needs an entry for each of {features} columns."
        )

    members: Any
    absent = data.design.shape[1]
    if is_mask and traced:
        if features > TRACED_MASK_LIMIT:
            raise ValueError(
                f"support is a traced mask over {features} columns, and the limit is {TRACED_MASK_LIMIT}. "
                "Pass column indices, or close over the mask."
            )
        members = jnp.where(support, jnp.arange(features), absent)
    elif is_mask:
        # Sizes are rounded up to a power of two, so that few of them compile.
        mask = np.asarray(support)
        size = round_up(mask.sum(axis=-1).max(initial=8), 1)
        members = np.sort(np.where(mask, np.arange(features), absent))
        members = pad_to(members[..., :size], (size,), absent)
    else:
        members = support if traced else _checked_indices(np.asarray(support), features, absent)
    shape = support.shape[-2:-1]
    return members.reshape(len(data.y) if support.ndim == 3 else 1, *shape or (1,), members.shape[-1]), shape


def _checked_indices(index: np.ndarray, features: int, absent: int) -> np.ndarray:
    if not index.shape[-1]:
        return np.full((*index.shape[:-1], 1), absent)
    outside = index[(index < -features) | (index >= features)]
    if outside.size:
        raise ValueError(
            f"support holds {outside[0]}, but X has {features} columns. Pass 0 to {features - 1}."
        )
    index = np.sort(index.astype(np.int32) % features)
    if (np.diff(index) == 0).any():
        raise ValueError(
            "support repeats a column. Pass each index once; a mask must be boolean, not 0 and 1."
        )
    return index


@kernel(static=("shape",))
def _score(
    design: Design, problems: Problem, options: dict[str, Array], members: Array, shape: tuple[int, ...]
) -> tuple[Array, Array, Array]:
    targets, size = len(problems.valid), members.shape[-1]
    chunk = max(1, CHUNK_ENTRIES // (targets * size * (design.shape[0] + size)))

    def one_target(problem: Problem, options: dict[str, Array], members: Array) -> tuple[Array, ...]:
        valid, absent = problem.valid, jnp.zeros_like(problem.samples)
        for value in options.values():
            valid &= jnp.isfinite(value) & (value > 0)
        g = options.get("g", absent if "slab_variance" in options else problem.samples)
        slab = make_slab(problem, options.get("slab_variance", absent), False)
        ridge = divide(slab.ridge, slab.known_width)
        evidence = make_evidence(problem, ridge, g, options.get("noise_variance", absent))
        values, precise = jax.lax.map(
            lambda members: _score_model(design, problem, evidence, members), members, batch_size=chunk
        )
        precise &= problem.precise
        return jnp.where(valid & precise, values, -jnp.inf), valid, precise

    members = jnp.broadcast_to(members, (targets, *members.shape[1:]))
    values, valid, precise = jax.vmap(one_target)(problems, options, members)
    return values.reshape(shape), valid, precise


def _score_model(design: Design, problem: Problem, evidence: Evidence, members: Array) -> tuple[Array, Array]:
    """By Gram-Schmidt on the columns with their ridge rows: a Gram matrix would lose half the digits.

    Also returns whether rounding can be trusted to have moved it by less than about 0.1.
    """
    ridge = jnp.take(evidence.ridge, members, fill_value=0)
    columns = problem.padded_columns(design, members)
    basis, mixing = orthonormalize(jnp.concatenate([columns, jnp.diag(root(ridge))], axis=1))
    target = jnp.pad(problem.target, (0, len(members)))
    residual = target - matmul(inner(target, basis), basis)
    pivots = divide(1.0, jnp.diag(mixing)) ** 2
    # Columns that cancel have long coefficients, and the residual is off by the rounding of those.
    length = norm(residual)
    error = epsilon(target) * jnp.maximum(norm(matmul(inner(target, basis), mixing)) - 10, 0)
    fit = evidence.fit(length**2)
    return fit - jnp.sum(evidence.price(pivots, ridge)), fit - evidence.fit((length + error) ** 2) < 0.1
