"""SuSiE on one block of a genome, with the evidence for each effect; and the result for a whole genome."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.device.buckets import pad_to, round_up
from sparsejax.core.device.compiling import kernel
from sparsejax.core.problem import EXCLUDED, LARGEST_OFFSET
from sparsejax.core.result import Path, result
from sparsejax.solvers.susie import SusiePath, susie

NARROWEST = 256  # Variants. Each block is padded to a power of two that is at least this.
PRIOR_ROWS = 50.0  # Each block learns its noise, as if it had this many more rows with a variance of 1.


@result
class LociPath(Path):
    """A `Path` of one point, whose `coef` is the posterior mean and whose `support` is `inclusion > 1/2`.

    Attributes:
        inclusion: (1, D), the probability that some effect is at each variant.
        change, steps: (1,), the largest over the blocks, as for `susie`.
    """

    _measure, _attributes = "change", ("steps", "inclusion")

    inclusion: Array
    change: Array
    steps: Array


class Locus(NamedTuple):
    """A block as a small regression on standardised variants. Its last row is the prior of the noise."""

    X: Any
    y: Any
    weights: Any
    offset: Any

    @classmethod
    def of(cls, rows: np.ndarray, y: np.ndarray, has_weight: np.ndarray, offset: np.ndarray) -> "Locus":
        width = round_up(rows.shape[1], 1, NARROWEST)
        y, weights = (
            pad_to(y, (len(y) + 1,), 1),
            pad_to(has_weight.astype(y.dtype), (len(y) + 1,), PRIOR_ROWS),
        )
        return cls(pad_to(rows, (len(y), width)), y, weights, pad_to(offset, (width,)))


class LocusFit(NamedTuple):
    path: SusiePath
    log_bayes_factor: Any  # (effects,) for each effect's being anywhere in the block, given the others.
    is_full: Any  # Whether it has used all its effects.


@kernel(static=("max_steps", "effects"))
def fit_locus(locus: Locus, tol: Any, max_steps: int, effects: int) -> LocusFit:
    X, y, weights, offset = locus
    options: Any = {"sample_weight": weights, "fit_intercept": False, "tol": tol, "max_steps": max_steps}
    return with_evidence(locus, susie(X, y, effects, gamma_offset=offset, **options))


@kernel()
def with_evidence(locus: Locus, path: SusiePath) -> LocusFit:
    """At any position the Bayes factor is the prior density of 0 over the posterior's (Savage and Dickey)."""
    X, _, weights, offset = locus
    spread = jnp.sqrt(jnp.sum(X**2, axis=0) / weights.sum())
    is_free = (spread > 0) & (offset > EXCLUDED)
    shares = jax.nn.softmax(offset.clip(-LARGEST_OFFSET, LARGEST_OFFSET), where=is_free)
    lead = path.effect_inclusion.argmax(axis=-1)
    chance, mean, sd = (
        jnp.take_along_axis(field, lead[..., None], -1)[..., 0]
        for field in (path.effect_inclusion, path.effect_mean, path.effect_sd)
    )
    occam = sd * spread[lead] / jnp.sqrt(path.prior_variance) * shares[lead] / chance
    evidence = jnp.where(path.prior_variance > 0, jnp.log(occam) + (mean / sd) ** 2 / 2, -jnp.inf)
    return LocusFit(path, evidence, path.prior_variance.min() * weights.sum() > 4 * path.noise_variance[0])
