"""SuSiE on every block of a genome. Each is a small problem of its own."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import expit, softmax

from sparsejax.core.batch import Batch
from sparsejax.core.designs.base import Design
from sparsejax.core.designs.blocks import Marginals, factor_of, members_of
from sparsejax.core.device.compiling import end_rehearsal, kernel, wait
from sparsejax.core.lanes import progress_span, report, take
from sparsejax.core.problem import EXCLUDED, LARGEST_OFFSET, Problem
from sparsejax.core.solver import Wrapper
from sparsejax.engines.posterior.credible_sets import Ranking, rank_by
from sparsejax.engines.posterior.masking import SubsetSearch
from sparsejax.engines.preparing import prepare
from sparsejax.inference.searched_susie import SearchedSusie
from sparsejax.solvers.loci import LociPath, Locus, LocusFit, fit_locus, with_evidence
from sparsejax.solvers.susie import Susie

CLEAR = 2.0  # A log Bayes factor. Each effect fits its own prior variance, so even noise gets one above 0.
FAINT = 3.5  # A block with no larger z score has no effect that could be found.
LINKED = 0.5  # A correlation with an effect's lead.
SURE = 0.9  # An effect that is this probable is held fixed while the others are placed.
UNEVEN = 2.0  # In log-odds: z scores whose own errors are worth more than this place no effect.


@dataclasses.dataclass(frozen=True)
class Loci(Wrapper):
    """`inner` is a `Susie`. It needs concrete arrays, and leaves each effect's `Ranking` in `rankings`."""

    searches: bool = True  # Whether a block with several effects also starts from a subset search.
    rankings: list[Ranking] = dataclasses.field(default_factory=list)

    def solve(self, batch: Batch, grid: Any) -> LociPath:
        end_rehearsal()
        design: Any = jax.device_get(batch.design)
        offset = batch.data.per_feature("gamma_offset", self.inner.gamma_offset, 0)
        members = members_of(design)
        weights = np.exp(offset.clip(-LARGEST_OFFSET, LARGEST_OFFSET), dtype=float) * (offset > EXCLUDED)
        # Each block's prior number of effects, over that of the average block.
        exposures = np.array([weights[own].sum() for own in members])
        exposures /= exposures.mean() or 1
        z = np.abs(_z_scores(batch.design, batch.problems)) * (weights > 0)
        blocks = [at for at, own in enumerate(members) if z[own].max() > FAINT]
        fits = dict(self._fits(batch, design, offset, blocks, self.inner.effects))
        factors = {block: fit.log_bayes_factor + np.log(exposures[block]) for block, fit in fits.items()}
        rate = _log_rate(np.concatenate([[], *factors.values()]), len(members))
        (coef, inclusion), worst = np.zeros((2, design.shape[1]), design.dtype), np.zeros(3)
        self.rankings.clear()
        for block, (fit, *_) in sorted(fits.items()):
            own = members[block]
            present, count = expit(factors[block] + rate), own.stop - own.start
            places, means = fit.effect_inclusion[:, :count], fit.effect_mean[:, :count]
            if (present > 0.5).any():
                columns = factor_of(design, own)
                columns /= np.linalg.norm(columns, axis=1, keepdims=True).clip(1e-30)
                places = _placed_again(
                    design.marginals, block, own, columns, weights[own], places, means, present
                )
                self.rankings.extend(_rankings(columns, own, (present[:, None] * places)[present > 0.5]))
            chances = present[:, None] * places
            coef[own] = np.sum(chances * means, axis=0) / design.spread[own]
            inclusion[own] = 1 - np.prod(1 - chances, axis=0)
            worst = np.maximum(worst, [fit.status, fit.change, fit.steps])
        status, change, steps = np.int32(worst[0]), worst[1].astype(coef.dtype), np.int32(worst[2])
        fields: Any = coef, 0 * coef[0], inclusion > 0.5, status, inclusion, change, steps
        return LociPath(*(jnp.asarray(field)[None, None] for field in fields))

    def _fits(
        self, batch: Batch, design: Any, offset: np.ndarray, blocks: list[int], effects: int
    ) -> Iterator[tuple[int, Any]]:
        """Blocks that use all their effects are fitted again with more, if that is allowed."""
        members, rank, crowded = members_of(design), design.gains.shape[1], []
        targets, solver = batch.data.y.reshape(-1, rank), dataclasses.replace(self.inner, effects=effects)
        for done, block in enumerate(blocks):
            rows = design.gains[block, :, None] * factor_of(design, members[block]).T
            own = Locus.of(rows, targets[block], design.gains[block] > 0, offset[members[block]])
            found = jax.device_get(wait(fit_locus(own, solver.tol, solver.max_steps, effects)))
            if self.searches and np.count_nonzero(found.log_bayes_factor > CLEAR) > 1 and not found.is_full:
                found = _searched(own, solver)
            report((done + 1) / len(blocks))
            if found.is_full and solver.grows and 4 * effects <= rank:
                crowded.append(block)
            else:
                yield block, take(found._replace(is_full=None), 0)
        if crowded:
            yield from self._fits(batch, design, offset, crowded, 2 * effects)


def _searched(locus: Locus, solver: Susie) -> LocusFit:
    """Where effects are several, SuSiE alone may put one on a variant that stands between two."""
    batch = prepare(locus.X, locus.y, locus.weights, None, False).batch()
    solver = dataclasses.replace(solver, gamma_offset=locus.offset, grows=False, max_size=None)
    with progress_span(0, 0):
        path = SearchedSusie(solver, SubsetSearch()).solve(batch, None)
    return jax.device_get(with_evidence(locus, take(path, 0)))


@kernel()
def _z_scores(design: Design, problems: Problem) -> Array:
    problem = take(problems, 0)
    return problem.correlate(design, problem.target) * problem.target_scale * jnp.sqrt(problem.samples)


def _log_rate(log_bayes_factors: np.ndarray, blocks: int) -> float:
    """The log of the number of effects in a block, by EM. Judged alone, many would show one by chance."""
    rate, clear = 0.0, log_bayes_factors[log_bayes_factors > CLEAR]
    for _ in range(100):
        rate = np.log((0.5 + expit(clear + rate).sum()) / blocks)
    return rate


def _placed_again(
    marginals: Marginals,
    block: int,
    members: slice,
    columns: np.ndarray,
    prior: np.ndarray,
    places: np.ndarray,
    means: np.ndarray,
    present: np.ndarray,
) -> np.ndarray:
    """The probabilities (effects, M) of each effect's place, shared out anew among its lead's correlates.

    Which of those has an effect depends on their own z scores, and on the panel only through the other
    effects. A block's leading directions miss a little of each variant, which counts beside a strong effect.
    """
    z, own_noise, places = marginals.z[members], marginals.own_noise[members], places.astype(float)
    fitted = (places * means * (present > SURE)[:, None]) @ columns * marginals.samples[block] ** 0.5
    for effect in np.flatnonzero(present > 0.5):
        lead, others = places[effect].argmax(), fitted.sum(axis=0) - fitted[effect]
        near = np.flatnonzero((np.abs(columns @ columns[lead]) > LINKED) & (prior > 0))
        left, uneven = z[near] - columns[near] @ others, own_noise[near]
        # An error of its own in a z score moves z²/2 by |z| times as much. The block's fit averages it out.
        if not len(near) or np.isinf(uneven).any() or np.abs(left).max() * np.sqrt(uneven.mean()) > UNEVEN:
            continue
        noise = 1 + others @ others / marginals.people + marginals.shared_noise[block]
        noise += np.abs(left).max() * np.sqrt(uneven.mean())
        places[effect, near] = places[effect, near].sum() * softmax(
            np.log(prior[near]) + left**2 / (2 * noise)
        )
    return places


def _rankings(columns: np.ndarray, members: slice, effects: np.ndarray) -> list[Ranking]:
    """For the probabilities (effects, M) of each position in a block, whose `columns` have unit length."""
    found = [rank_by(lambda index, others: columns[index] @ columns[others].T, effect) for effect in effects]
    return [ranking | {"members": ranking["members"] + members.start} for ranking in found]
