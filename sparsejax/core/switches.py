"""Switches that several effects share: those of a group's columns, of a column's targets, or both.

With T targets the effects are (D, T). The targets come last so that whatever each has one of, such as its N
or its noise variance, broadcasts against them. Each has a plain problem of its own, and so its own rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.batch import Batch
from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.groups import Bases, Groups, orthonormal_bases
from sparsejax.core.linalg import divide
from sparsejax.core.problem import Problem, make_problems

RARE = 16.0  # The gain in log-likelihood that one useless effect reaches about once in 10⁸.


class Switches(NamedTuple):
    """One lane's. With groups, effects are coefficients on each group's orthonormal basis."""

    groups: Groups | None
    bases: Bases | None  # With targets, each field has a leading axis T.
    free: Array  # (D,) or (D, 1): whether any target may select the column.
    share: Array  # Likewise: its part in its switch, so that Σ share × m counts each switch once.
    novel: Array  # Likewise: whether it adds to its group, so that Σ novel × m is the size of a model.
    price: Array  # (D,) what its switch's log-odds lose, for the effects beyond the first.

    @property
    def has_targets(self) -> bool:
        return self.free.ndim > self.price.ndim

    def within(self, values: Array) -> Array:
        """From a value for each effect to each switch's sum for each target: (G,) or (G, T)."""
        return values if self.groups is None else self.groups.total(values)

    def total(self, values: Array) -> Array:
        """From a value for each effect to each switch's sum: (G,)."""
        return self.within(values.reshape(len(values), -1).sum(axis=1))

    def spread(self, values: Array) -> Array:
        """From a value for each switch (G,) to its columns, in the shape of `free`."""
        return (values if self.groups is None else values[self.groups.group]).reshape(self.free.shape)

    def pooled(self, values: Array) -> Array:
        """For each effect, the sum of `values` over those that share its switch."""
        return self.spread(self.total(values))

    def to_columns(self, effect: Array) -> Array:
        """From effects to coefficients on the plain problem's columns."""
        return self._times("mixing", effect, transposed=True)

    def from_columns(self, coef: Array) -> Array:
        """The inverse of `to_columns`."""
        return self._times("unmixing", coef)

    def on_bases(self, correlation: Array) -> Array:
        """From a vector's products with the columns to those with the bases."""
        return self._times("mixing", correlation)

    def each_target(self, function: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Any:
        return jax.vmap(function, in_axes, out_axes) if self.has_targets else function

    def _times(self, name: str, values: Array, transposed: bool = False) -> Array:
        if (groups := self.groups) is None:
            return values
        times = self.each_target(lambda blocks, own: groups.times(blocks, own, transposed), (0, 1), 1)
        return times(getattr(self.bases, name), values)


class Sharing(NamedTuple):
    """For the P problems of a batch."""

    problems: Problem  # (P,), or (P, T) for T targets.
    switches: Switches


def price_of(effects: Array, columns: Array, problem: Problem) -> Array:
    """What a switch on so many `effects` (D,), of so many `columns` (D,), pays beyond a switch on one.

    By chance alone, k effects gain half a χ² of k degrees in log-likelihood, which passes k/2 + √(kx) + x
    less often than e⁻ˣ (Laurent and Massart, 2000). The price is how far that level, at x = `RARE`, is above
    one effect's. So a useless switch of any size turns on no more often than a useless column does.
    """
    samples = problem.samples.reshape(-1, 1)
    degrees = samples - jnp.count_nonzero(jnp.diagonal(problem.mixing, 0, -2, -1), axis=-1).reshape(-1, 1)

    def level(effects: Any, columns: Any) -> Array:
        # On few rows, a fit that learns its noise gains more than the χ² says. Bartlett's correction has 0.5
        # here; by the F distribution, 0.6 also covers a group that is half as wide as X is long.
        inflation = jnp.mean(samples / jnp.maximum(degrees - 1 - 0.6 * columns, samples / 4), axis=0)
        return inflation * (RARE + (effects - 1) / 2 + RARE**0.5 * (effects**0.5 - 1))

    return level(jnp.maximum(effects, 1), jnp.maximum(columns, 1)) - level(1, 1)


def sharing_of(batch: Batch, labels: np.ndarray | None) -> Sharing | None:
    """For groups with these `labels` (D,), and for a y whose outputs are targets. None if it has neither."""
    data, design, problems = batch.data, batch.design, batch.problems
    if labels is None and not data.outputs:
        return None
    if data.outputs:
        weights = (data.weights[batch.targets] * batch.row_weights).astype(design.dtype)
        problems = _by_target(data.design, problems, data.y[batch.targets], weights, data.fit_intercept)
    groups = None if labels is None else Groups.of(labels, design.shape[1])
    return Sharing(problems, _make_switches(data.design, problems, groups))


@kernel(static=("fit_intercept",))
def _by_target(design: Design, problems: Problem, y: Array, weights: Array, fit_intercept: bool) -> Problem:
    """(P, T) problems, from y (P, T, N). A target does without the rows at which it is NaN."""
    cells = jnp.where(jnp.isnan(y), 0, weights[:, None])
    flat = (x.reshape(-1, y.shape[-1]) for x in (y, cells))
    each = make_problems(design, *flat, problems.kept[0], fit_intercept)
    each = jax.tree.map(lambda field: field.reshape(*y.shape[:2], *field.shape[1:]), each)
    # A fold may hold none of a target's rows. That problem is then empty, and has no say in the switches.
    is_elsewhere = ~cells.any(axis=2) & ~jnp.isnan(y).all(axis=2)
    valid = problems.valid & (each.valid | is_elsewhere).all(axis=1)
    return each._replace(valid=jnp.broadcast_to(valid[:, None], each.valid.shape))


@kernel()
def _make_switches(design: Design, problems: Problem, groups: Groups | None) -> Switches:
    def one(problem: Problem) -> Switches:
        has_targets, features, bases = problem.samples.ndim > 0, design.shape[1], None
        if groups is not None:
            each = jax.vmap(orthonormal_bases, (None, 0, None)) if has_targets else orthonormal_bases
            bases = each(design, problem, groups)
        novel = (problem.free if bases is None else bases.novel).reshape(-1, features).astype(design.dtype)
        shape = (features, 1) if has_targets else (features,)
        free, size = problem.free.reshape(-1, features).any(axis=0), novel.max(axis=0)
        counted = Switches(groups, bases, free.reshape(shape), size, size.reshape(shape), size)
        # A constant target gains nothing by chance.
        effects = counted.pooled((novel * (problem.target_scale > 0).reshape(-1, 1)).T).ravel()
        share = divide(free.astype(design.dtype), counted.pooled(free.astype(design.dtype)).ravel())
        price = price_of(effects, counted.pooled(size).ravel(), problem)
        return counted._replace(share=share.reshape(shape), price=price)

    return jax.vmap(one)(problems)
