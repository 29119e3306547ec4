"""Credible sets: for one effect, the features that it may be at, most probable first.

A `Ranking` holds enough to cut the set at any coverage, and to judge its purity, without X.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from jax import Array

from sparsejax.core.designs.base import Design
from sparsejax.core.device.buckets import pad_to
from sparsejax.core.device.compiling import kernel
from sparsejax.core.linalg import inner
from sparsejax.core.problem import Problem
from sparsejax.engines.posterior.stepwise import columns_per_call

MOST_MEMBERS = 10_000
BATCH = 128  # Members past these first ones are compared with them alone.
NEGLIGIBLE, UNRELATED = 1e-6, 0.02  # A probability, and a correlation.
MOST_SEEDS = 200

# "members", their "probability", and the "purity", the least absolute correlation among those so far.
Ranking = dict[str, np.ndarray]


def rank(design: Design, problem: Problem, probability: np.ndarray) -> Ranking:
    """The ranking of an effect whose position has this `probability` (D,)."""

    def correlations(index: np.ndarray, others: np.ndarray) -> Array:
        size = next((size for size in (columns_per_call(design), BATCH) if size >= len(others)), BATCH)
        return _correlations(design, problem, pad_to(index, (size,)), pad_to(others, (size,)))

    return rank_by(correlations, probability)


def rank_by(correlations: Callable[[np.ndarray, np.ndarray], Any], probability: np.ndarray) -> Ranking:
    """The same, given a function from two sets of features to their correlations."""
    likely = np.flatnonzero(probability > NEGLIGIBLE / len(probability))
    if len(likely) > MOST_MEMBERS:
        likely = likely[
            probability[likely] >= np.partition(probability[likely], -MOST_MEMBERS)[-MOST_MEMBERS]
        ]
    members = likely[np.argsort(-probability[likely], kind="stable")[:MOST_MEMBERS]]
    covered = np.cumsum(probability[members], dtype=float)
    members = members[: 1 + np.count_nonzero(covered < probability.sum(dtype=float) - NEGLIGIBLE)]
    purity, first = np.ones(len(members), np.float32), members[:BATCH]
    for start in range(0, len(members) * (len(members) > 1), BATCH):
        batch = members[start : start + BATCH]
        correlation = np.abs(correlations(batch, first))[: len(batch), : len(first)]
        earlier = np.arange(len(first)) < start + np.arange(len(batch))[:, None]
        purity[start : start + BATCH] = correlation.min(axis=1, where=earlier, initial=1)
        if purity.min() < UNRELATED:
            break
    purity = np.minimum.accumulate(purity)
    return {"members": members.astype(np.int32), "probability": probability[members], "purity": purity}


def size_at(ranking: Ranking, coverage: float) -> int:
    """How many members reach the coverage, or one more than there are if they fall short."""
    covered = np.cumsum(ranking["probability"], dtype=float)
    return 1 + int(np.sum(covered < min(coverage, 1 - 10 * NEGLIGIBLE)))


def pure_sets(
    rankings: list[Ranking], coverage: float, min_correlation: float
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The members and probabilities of each distinct set that reaches the coverage and is pure enough."""
    found: dict[frozenset[int], tuple[np.ndarray, np.ndarray]] = {}
    for ranking in rankings:
        size = size_at(ranking, coverage)
        members = ranking["members"][:size]
        if len(members) == size and ranking["purity"][size - 1] >= min_correlation - 1e-5:
            found.setdefault(frozenset(members), (members, ranking["probability"][:size]))
    return list(found.values())


def leads(rankings: list[Ranking], inclusion: np.ndarray, most: int | None = None) -> np.ndarray:
    """(D,) a mask of the best feature of each effect that has a credible set, or is probably there."""
    found = {members[0] for members, _ in pure_sets(rankings, 0.95, 0.5)}
    found |= {
        ranking["members"][0] for ranking in rankings if (inclusion[ranking["members"][:1]] > 0.5).any()
    }
    return np.isin(np.arange(len(inclusion)), sorted(found, key=lambda feature: -inclusion[feature])[:most])


def exclusive_probabilities(members: np.ndarray, weights: np.ndarray, features: int) -> list[np.ndarray]:
    """Effects (D,) read from sampled supports: `members` (states, K), where −1 is an empty slot.

    Starting from the most probable feature, each gathers those that are seldom in a support with it. A
    member's probability is that of being in when no earlier one is, so they sum to that of at least one being
    in.
    """
    rows, slots = np.nonzero(members >= 0)
    seen, columns = np.unique(members[rows, slots], return_inverse=True)
    inside = scipy.sparse.csr_array((np.ones(len(rows)), (columns, rows)), (len(seen), len(members)))
    weights = weights / weights.sum(dtype=float)
    inclusion, unused, effects = inside @ weights, np.ones(len(seen), bool), []
    for seed in np.argsort(-inclusion, kind="stable")[:MOST_SEEDS]:
        if not unused[seed] or inclusion[seed] < 0.005:
            continue
        probability, uncovered, gains, chosen = np.zeros(len(seen)), weights.copy(), inclusion, seed
        while gains[chosen] > 0:
            probability[chosen] = gains[chosen]
            uncovered[inside.indices[inside.indptr[chosen] : inside.indptr[chosen + 1]]] = 0
            gains = inside @ uncovered
            # An unrelated feature would meet the set about as often as the set is there at all.
            gains *= unused & (inclusion - gains < probability.sum() / 2 * inclusion)
            chosen = gains.argmax()
        if probability.sum() > 0.5:
            unused &= probability < inclusion / 2
            effects.append(np.bincount(seen, probability, features))
    return effects


@kernel()
def _correlations(design: Design, problem: Problem, index: Array, others: Array) -> Array:
    return inner(problem.columns(design, index), problem.columns(design, others))
