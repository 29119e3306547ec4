"""SuSiE on every block of a genome. Each is a small problem of its own, and a lane of one batch."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import expit

from sparsejax.core.batch import Batch
from sparsejax.core.device.compiling import end_rehearsal, kernel, wait
from sparsejax.core.lanes import progress_span, take
from sparsejax.core.result import Path, result
from sparsejax.core.solver import Wrapper
from sparsejax.engines.posterior.credible_sets import Ranking, rank_by
from sparsejax.solvers.susie import SusiePath, susie

LANES = 8
CLEAR = 2.0  # A log Bayes factor. Each effect fits its own prior variance, so even noise gets one above 0.
FAINT = 3.5  # A block with no larger z score has no effect that could be found.
PRIOR_ROWS = 50.0  # Each block learns its noise, as if it had this many more rows with a variance of 1.


class BlockFit(NamedTuple):
    path: SusiePath
    log_bayes_factor: Any  # (effects,) for each effect's being anywhere in the block, given the others.

    def under(self, offset: np.ndarray) -> "BlockFit":
        """Each effect given the others, if the prior at each position is multiplied by e^offset."""
        weights = self.path.effect_inclusion * np.exp(offset.clip(max=30), dtype=float)
        total = weights.sum(axis=1).clip(1e-300)
        path = dataclasses.replace(self.path, effect_inclusion=weights / total[:, None])
        return BlockFit(path, self.log_bayes_factor + np.log(total))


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


@dataclasses.dataclass(frozen=True)
class Loci(Wrapper):
    """`inner` is a `Susie`. It needs concrete arrays, and leaves each effect's `Ranking` in `rankings`."""

    offset: Any = None  # (D,) added to the prior log-odds of an effect at each variant.
    rankings: list[Ranking] = dataclasses.field(default_factory=list)

    def solve(self, batch: Batch, grid: Any) -> LociPath:
        end_rehearsal()
        design: Any = jax.device_get(batch.design)
        fits = dict(self._fits(batch, design, self._with_signal(batch, design), self.inner.effects))
        if self.offset is not None:
            offsets = np.append(self.offset, [-np.inf])[design.member]
            fits = {block: fit.under(offsets[block]) for block, fit in fits.items()}
        factors = np.concatenate([[], *(fit.log_bayes_factor for fit in fits.values())])
        rate = _log_rate(factors, len(design.member))
        (coef, inclusion), worst = np.zeros((2, design.shape[1]), design.dtype), np.zeros(3)
        self.rankings.clear()
        for block, (fit, log_bayes_factor) in fits.items():
            members = design.member[block][design.member[block] < len(coef)]
            chances = expit(log_bayes_factor + rate)[:, None] * fit.effect_inclusion[:, : len(members)]
            coef[members] = np.sum(chances * fit.effect_mean[:, : len(members)], axis=0)
            inclusion[members] = 1 - np.prod(1 - chances, axis=0)
            worst = np.maximum(worst, [fit.status, fit.change, fit.steps])
            for ranking in _rankings(design, block, chances[chances.sum(axis=1) > 0.5]):
                self.rankings.append(ranking | {"members": members[ranking["members"]]})
        status, change, steps = np.int32(worst[0]), worst[1].astype(coef.dtype), np.int32(worst[2])
        fields: Any = coef, 0 * coef[0], inclusion > 0.5, status, inclusion, change, steps
        return LociPath(*(jnp.asarray(field)[None, None] for field in fields))

    def _with_signal(self, batch: Batch, design: Any) -> np.ndarray:
        targets = batch.data.y.reshape(len(design.member), -1, 1)
        lengths = np.sqrt(np.einsum("bmk,bmk->bm", design.transposed, design.transposed))
        return np.flatnonzero((np.abs(design.transposed @ targets)[..., 0] > FAINT * lengths).any(axis=1))

    def _fits(self, batch: Batch, design: Any, blocks: np.ndarray, effects: int) -> Iterator[tuple[int, Any]]:
        """Blocks that use all their effects are fitted again with more, if that is allowed."""
        rows = [field.reshape(len(design.member), -1) for field in (batch.data.y, batch.data.weights)]
        crowded = []
        for first in range(0, len(blocks), LANES):
            chunk = blocks[first : first + LANES]
            lanes = take((design.transposed, *rows), np.resize(chunk, LANES))
            with progress_span(first / len(blocks), (first + len(chunk)) / len(blocks)):
                found = _fit_blocks(*lanes, self.inner.tol, self.inner.max_steps, effects)
                fits, full = jax.device_get(wait(found))
            for lane, block in enumerate(chunk.tolist()):
                if full[lane] and self.inner.grows and 4 * effects <= rows[0].shape[1]:
                    crowded.append(block)
                else:
                    yield block, take(fits, (lane, 0))
        if crowded:
            yield from self._fits(batch, design, np.array(crowded), 2 * effects)


def _log_rate(log_bayes_factors: np.ndarray, blocks: int) -> float:
    """The log of the number of effects in a block, by EM. Judged alone, many would show one by chance."""
    rate, clear = 0.0, log_bayes_factors[log_bayes_factors > CLEAR]
    for _ in range(100):
        rate = np.log((0.5 + expit(clear + rate).sum()) / blocks)
    return rate


def _rankings(design: Any, block: int, effects: np.ndarray) -> list[Ranking]:
    """For the probabilities (effects, M) of each position in a block."""
    if not len(effects):
        return []
    columns = design.transposed[block] * np.sqrt(design.row_shares.reshape(len(design.member), -1)[block])
    columns /= np.linalg.norm(columns, axis=1, keepdims=True).clip(1e-30)
    return [rank_by(lambda index, others: columns[index] @ columns[others].T, effect) for effect in effects]


@kernel(static=("max_steps", "effects"))
def _fit_blocks(
    transposed: Array, y: Array, weights: Array, tol: Any, max_steps: int, effects: int
) -> tuple[BlockFit, Array]:
    def fit(transposed: Array, y: Array, weights: Array) -> tuple[BlockFit, Array]:
        X = jnp.pad(transposed.T, ((0, 1), (0, 0)))
        y = jnp.append(y, 1)
        weights = jnp.append(weights, PRIOR_ROWS)
        path = susie(X, y, effects, sample_weight=weights, fit_intercept=False, tol=tol, max_steps=max_steps)
        # At any position, the Bayes factor is the prior density of 0 over the posterior's (Savage and
        # Dickey).
        spread = jnp.sqrt(jnp.sum(transposed**2, axis=1) / weights.sum())
        lead = path.effect_inclusion.argmax(axis=-1, keepdims=True)
        chance, mean, sd = (
            jnp.take_along_axis(field, lead, -1)[..., 0]
            for field in (path.effect_inclusion, path.effect_mean, path.effect_sd)
        )
        occam = sd * spread[lead[..., 0]] / jnp.sqrt(path.prior_variance) / (chance * jnp.sum(spread > 0))
        evidence = jnp.where(path.prior_variance > 0, jnp.log(occam) + (mean / sd) ** 2 / 2, -jnp.inf)
        uses_all = path.prior_variance.min() * weights.sum() > 4 * path.noise_variance[0]
        return BlockFit(path, evidence), uses_all

    return jax.vmap(fit)(transposed, y, weights)
