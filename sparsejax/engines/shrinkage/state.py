"""What C chains hold of one problem, and how their effects are laid out in blocks."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.plan import plan_for
from sparsejax.core.problem import Problem
from sparsejax.engines.shrinkage.annotations import Annotations, Enrichment
from sparsejax.engines.shrinkage.prior import Parameters
from sparsejax.kernels.gibbs import Draw, Mixture

COLLAPSED_BLOCK = 64  # Its Gram matrix is found anew for each chain and sweep.


class Model(NamedTuple):
    """What does not change from sweep to sweep."""

    problem: Problem
    offset: Array | None  # (D,) of each feature's log-odds of being in a slab; (C, D) with what is learnt.
    cases: Array | None  # (N,) true or false, for two classes.
    annotations: Annotations | None
    running: Any = None  # If it is false the draws are discarded, so a block need not iterate.
    may_move: Any = (
        None  # Whether large effects also jump between columns, which doubles the cost of a sweep.
    )


class Chain(NamedTuple):
    """C chains. The first three fields are (blocks, C, B), as a `Layout` has them."""

    coef: Array
    small: Array  # The part of that which is from the spike.
    component: Array  # The slab that the rest is from, counting from 1; or 0 if there is no rest.
    target: Array  # (C, N) y, or the liabilities.
    residual: Array  # (C, N)
    background: Array  # (C, N) X times `small`.
    intercepts: Array  # (C, 1 + kept) the target in `problem.basis`.
    parameters: Parameters
    enrichment: Enrichment | None


class Expected(NamedTuple):
    """Each effect's expectations given all the others, which vary far less than its draws: (blocks, C, B)."""

    coef: Array
    large: Array  # The part of that which is in the visible slabs,
    inclusion: Array  # and the probability of those.

    @classmethod
    def of(cls, new: Draw, mixture: Mixture, visible: Array, free: Array) -> "Expected":
        weights = mixture.weights(new.estimate)
        weights *= free / weights.sum(axis=0)
        means = weights * mixture.shrinkage * new.estimate
        return cls(means.sum(axis=0), jnp.sum(means * visible, axis=0), jnp.sum(weights * visible, axis=0))


class Layout(NamedTuple):
    """A block's features are far apart, and so seldom correlated."""

    blocks: int
    size: int
    collapsed: bool  # Whether the sweeps are, which takes a decomposition of X.

    @classmethod
    def of(cls, design: Design, collapsed: bool) -> "Layout":
        features, plan = design.shape[1], plan_for(design).shrinkage
        size, groups = min(COLLAPSED_BLOCK if collapsed else plan.block, features), plan.groups or 1
        return cls(-(-features // (size * groups)) * groups, size, collapsed)

    def to_blocks(self, values: Array, filling: float = 0) -> Array:
        """From (..., D) to (blocks, ..., B)."""
        widths = [(0, 0)] * (values.ndim - 1) + [(0, self.blocks * self.size - values.shape[-1])]
        values = jnp.pad(values, widths, constant_values=filling)
        return jnp.moveaxis(values.reshape(*values.shape[:-1], self.size, self.blocks), -1, 0)

    def members(self, design: Design) -> Array:
        """(blocks, B) the features of each block, with D for padding."""
        return self.to_blocks(jnp.arange(design.shape[1], dtype=jnp.int32), design.shape[1])


def from_blocks(values: Array, design: Design) -> Array:
    """From (blocks, ..., B) to (..., D)."""
    values = lax.collapse(jnp.moveaxis(values, 0, -1), values.ndim - 2)
    return values[..., : design.shape[1]]
