"""Good subsets of every size, as starting points for mean-field lanes.

With each switch fully on or off, the free energy is that of least squares plus a price for each feature.
Mean-field updates cannot swap a feature for a correlated, better one, because each is judged with the
others held still. A floating search can: it adds the best feature, and removes one whenever that leaves the
best subset yet seen of its size.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.designs.base import Design
from sparsejax.core.lanes import progress_span, select
from sparsejax.core.linalg import epsilon
from sparsejax.core.problem import Problem
from sparsejax.core.working_set import ladder
from sparsejax.data.tables import is_traced
from sparsejax.engines.mean_field.model import Model
from sparsejax.engines.subsets.search import Log, Search, search_subsets
from sparsejax.kernels.greedy import best_candidate, rss_decrease, rss_increase
from sparsejax.kernels.subset import Choice, Subset

FEWEST_SLOTS, MOST_SLOTS = 128, 800  # Larger models grow from the largest start.
PATIENCE = 8


class Starts(NamedTuple):
    """The best subset found of each size from 0 to K."""

    energy: Array  # (K + 1,) the free energy at γ = 0; infinite for sizes not reached.
    log: Log

    def best_size(self, gamma: Array) -> Array:
        """The size of the best subset at prior log-odds `gamma`."""
        return jnp.argmin(self.energy - gamma * jnp.arange(len(self.energy)))

    def change_bound(self, model: Model, size: Array, gamma: Array) -> Array:
        """A bound on the change that the garrote's equations ask of that subset's least-squares fit.

        No one switch lowers the free energy further than the best subset of the next size, up or down,
        would. That bounds each m's distance from 0 or 1, and D of them together may move w.
        """
        more, fewer = self.energy.at[size + 1].get(mode="fill", fill_value=jnp.inf), self.energy[size - 1]
        here, free = self.energy[size], model.problem.free
        on = jnp.where(jnp.isfinite(more), here - more, jnp.where(size == free.sum(), -jnp.inf, jnp.inf))
        on = gamma + jnp.maximum(on, jnp.max(model.prior))  # The search never tries a member's duplicate.
        off = jnp.where(size > 0, here - fewer - gamma, -jnp.inf)
        precision = jnp.sqrt(model.problem.samples / model.noise_for(self.log.rss[size]))
        return precision * (len(free) * jnp.exp(jnp.maximum(on, off)) + 16 * epsilon(here))

    def effects(self, size: Array, features: int) -> Array:
        """(D,) the least-squares coefficients of the subset of that size."""
        return jnp.zeros(features, self.energy.dtype).at[self.log.members[size]].set(self.log.coef[size])


def find_starts(design: Design, models: Model, gamma: Array, size_limit: Array) -> Starts:
    """Search each of P models, whose `prior` is the offset alone, for subsets that pay at `gamma` (P,)."""
    rules, most = Floating(models, gamma, size_limit), min(MOST_SLOTS, *design.shape)
    for capacity in ladder(FEWEST_SLOTS, most):
        with progress_span(0, 0):
            searches = search_subsets(design, rules, capacity, capacity + 1, 4 * capacity)
        # A trace cannot tell whether a search ran out of slots, and would always hold room for the most.
        if is_traced(searches) or not np.asarray(searches.choice.sign).any():
            break
    return Starts(searches.memory, searches.log)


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
        # Features often pay only together, so look well past the best size so far.
        best_size = Starts(energy, search.log).best_size(self.gamma)
        room = size + 1 <= jnp.minimum(self.size_limit, best_size + best_size // 2 + PATIENCE)
        feature = best_candidate(self.scores(subset, candidates), candidates)[1]
        addition = Choice(room & subset.addable.any(), subset.vacancy, feature)
        return select(remove, Choice(jnp.int32(-1), jnp.argmin(removals), feature), addition), row, energy

    def _misfit(self, rss: Array) -> Array:
        rss = jnp.maximum(rss, 0)
        return self.model.misfit(rss, self.model.noise_for(rss))
