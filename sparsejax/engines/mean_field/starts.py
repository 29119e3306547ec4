"""Good subsets of every size, as starting points for mean-field lanes.

With each switch fully on or off, the free energy is that of least squares plus a penalty on each feature.
Mean-field updates cannot swap a feature for a correlated, better one, because each is judged with the
others held still. A floating search can: it adds the best feature, and removes one whenever that leaves the
best subset yet seen of its size.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.batch import Batch
from sparsejax.core.designs.base import Design
from sparsejax.core.device.buckets import pad_to
from sparsejax.core.lanes import progress_span, select, take
from sparsejax.core.linalg import epsilon
from sparsejax.core.problem import Problem
from sparsejax.engines.mean_field.model import Model
from sparsejax.engines.posterior.masking import SubsetSearch
from sparsejax.engines.posterior.stepwise import InclusionOdds, stepwise
from sparsejax.engines.subsets.search import Log, Search, search_subsets
from sparsejax.kernels.greedy import best_candidate, rss_decrease, rss_increase
from sparsejax.kernels.subset import Choice, Subset

LOOK_AHEAD = 8  # The search stops this many features past 1.5 times the best size so far.
LEAST_GAIN = 3.0  # In the log posterior, for a subset with masked effects to replace a start.


class Starts(NamedTuple):
    """The best subset found of each size from 0 to K."""

    energy: Array  # (K + 1,) the free energy at γ = 0; infinite for sizes not reached.
    log: Log
    searched: Any = None  # Whether `with_masked_effects` replaced a subset, which voids `change_bound`.

    def best_size(self, gamma: Array) -> Array:
        """The size of the best subset at prior log-odds `gamma`."""
        return jnp.argmin(self.energy - gamma * jnp.arange(len(self.energy)))

    def change_bound(self, model: Model, size: Array, gamma: Array) -> Array:
        """A bound on the change that the garrote's equations ask of that subset's least-squares fit.

        Flipping one switch cannot give a lower free energy than the best subset of the next size, up or down.
        That bounds each m's distance from 0 or 1, and the change in w is at most the sum over all D of them.
        """
        more, fewer = self.energy.at[size + 1].get(mode="fill", fill_value=jnp.inf), self.energy[size - 1]
        here, free = self.energy[size], model.problem.free
        on = jnp.where(jnp.isfinite(more), here - more, jnp.where(size == free.sum(), -jnp.inf, jnp.inf))
        on = gamma + jnp.maximum(on, jnp.max(model.prior))  # The search never tries a member's duplicate.
        off = jnp.where(size > 0, here - fewer - gamma, -jnp.inf)
        precision = jnp.sqrt(model.problem.samples / model.noise_for(self.log.rss[size]))
        bound = precision * (len(free) * jnp.exp(jnp.maximum(on, off)) + 16 * epsilon(here))
        return bound if self.searched is None else jnp.where(self.searched, jnp.inf, bound)

    def effects(self, size: Array, features: int) -> Array:
        """(D,) the least-squares coefficients of the subset of that size."""
        return jnp.zeros(features, self.energy.dtype).at[self.log.members[size]].set(self.log.coef[size])


def find_starts(
    design: Design, models: Model, gamma: Array, size_limit: Array, capacities: Sequence[int]
) -> Starts:
    """Search each of P models, whose `prior` is the offset alone, for the best subsets at `gamma` (P,)."""
    rules = Floating(models, gamma, size_limit)
    for capacity in capacities:
        with progress_span(0, 0):
            searches = search_subsets(design, rules, capacity, capacity + 1, 4 * capacity)
        # A search that has a move left to make ran out of slots.
        if capacity == capacities[-1] or not np.asarray(searches.choice.sign).any():
            break
    return Starts(searches.memory, searches.log)


def with_masked_effects(
    batch: Batch, models: Model, gamma: Any, starts: Starts, search: SubsetSearch
) -> Starts:
    """The starts with any far better subsets that `search` finds. It needs concrete arrays.

    A target's fit on all rows comes before its folds, which are searched only if that fit was improved.
    """
    design, found, masked = batch.design, jax.tree.map(np.array, starts), np.zeros(len(gamma), bool)
    models, gamma = jax.device_get((models, gamma))
    for at, target in enumerate(batch.targets):
        (model, own), first = take((models, found), at), np.argmax(batch.targets == target)
        if not model.problem.valid or (at > first and not masked[first]):
            continue
        size = int(np.argmin(own.energy - gamma[at] * np.arange(len(own.energy))))
        members = own.log.members[size][own.log.members[size] < design.shape[1]]
        evidence = InclusionOdds.of(model.problem, model.prior, noise=float(model.known_noise))
        known = stepwise(design, model.problem, evidence, members)
        best = search.best(design, model.problem, evidence, known.members, prune=True)
        gain, size = evidence.log_posterior(best) - evidence.log_posterior(known), len(best.members)
        masked[at] = gain > LEAST_GAIN and size < len(own.energy)
        if masked[at]:
            noise = max(model.known_noise or best.rss, evidence.least_rss)
            misfit = evidence.samples / 2 * (best.rss / noise + np.log(2 * np.pi * noise))
            own.energy[size], own.log.rss[size] = misfit - model.prior[best.members].sum(), best.rss
            own.log.members[size] = pad_to(best.members, own.log.members.shape[1:], design.shape[1])
            own.log.coef[size] = pad_to(best.coef, own.log.coef.shape[1:])
    return found._replace(searched=masked) if masked.any() else starts


class Floating(NamedTuple):
    """Floating search as a `subsets.search.Rule`. It remembers the energy of each size's best subset."""

    model: Model
    gamma: Array
    size_limit: Array
    ridge: None = None

    @property
    def problem(self) -> Problem:
        return self.model.problem

    def begin(self, rows: int) -> Array:
        return jnp.full(rows, jnp.inf, self.gamma.dtype)

    def scores(self, subset: Subset, candidates: Array) -> Array:
        fall = self._misfit(subset.rss) - self._misfit(subset.rss - rss_decrease(subset))
        return jnp.where(subset.addable, fall + self.model.prior[candidates], -jnp.inf)

    def choose(self, search: Search, made: Array, candidates: Array) -> tuple[Choice, Array, Array]:
        subset, size = search.subset, search.subset.size
        offsets = jnp.where(subset.filled, self.model.prior[subset.members], 0)
        here = self._misfit(subset.rss) - offsets.sum()
        row = jnp.where(here < search.memory[size], size, len(search.memory))
        energy = search.memory.at[row].set(here)

        removals = self._misfit(subset.rss + rss_increase(subset)) + offsets - offsets.sum()
        removals = jnp.where(subset.filled, removals, jnp.inf)
        remove = jnp.min(removals) < energy[size - 1] - 0.01
        # Features often help only together, so look well past the best size so far.
        best_size = Starts(energy, search.log).best_size(self.gamma)
        room = size + 1 <= jnp.minimum(self.size_limit, best_size + best_size // 2 + LOOK_AHEAD)
        feature = best_candidate(self.scores(subset, candidates), candidates)[1]
        addition = Choice(room & subset.addable.any(), subset.vacancy, feature)
        return select(remove, Choice(jnp.int32(-1), jnp.argmin(removals), feature), addition), row, energy

    def _misfit(self, rss: Array) -> Array:
        rss = jnp.maximum(rss, 0)
        return self.model.misfit(rss, self.model.noise_for(rss))
