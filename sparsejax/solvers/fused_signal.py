"""The fused lasso with one coefficient for each sample. It is solved exactly, with no matrix."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.batch import Batch
from sparsejax.core.compiling import kernel
from sparsejax.core.design import Design
from sparsejax.core.lanes import drive, put
from sparsejax.core.linalg import divide, root
from sparsejax.core.problem import Problem
from sparsejax.solvers.fused_chain import Chain, Points, begin, dual_norm, make_chain
from sparsejax.solvers.total_variation import accumulate, denoise, jumps, previous, refit, shrink


@functools.partial(jax.tree_util.register_dataclass, data_fields=[], meta_fields=["size", "precision"])
@dataclasses.dataclass(frozen=True)
class Identity(Design):
    """The identity matrix."""

    size: int
    precision: Any

    @property
    def shape(self) -> tuple[int, int]:
        return self.size, self.size

    @property
    def dtype(self) -> Any:
        return self.precision

    def multiply(self, coef: Array, mean: Array) -> Array:
        return coef

    def correlate(self, vectors: Array, mean: Array) -> Array:
        return vectors

    def columns(self, index: Array, mean: Array) -> Array:
        return jax.nn.one_hot(index, self.size, dtype=self.dtype)

    def moments(self, weights: Array) -> tuple[Array, Array]:
        return weights, root(weights)


class Signal(NamedTuple):
    """The samples of positive weight, in the order of the chain."""

    chain: Chain
    y: Array  # (N,) as given.
    values: Array  # (N,) (y − centre) / unit.
    weights: Array  # (N,), at most 1.
    samples: Array
    centre: Array
    unit: Array
    null: Array  # Twice the objective of the empty model, in the units of `values` and `weights`.
    emptying: Array  # The least alpha that gives the empty model.


def pose(batch: Batch, l1_weight: Any) -> Signal:
    """Each problem's signal. y is read as given, since the problem's own copy is rounded by scaling."""
    return _pose(batch.problems, batch.data.y[batch.targets], l1_weight)


def solve(signals: Signal, alphas: Any, valid: Array) -> tuple[Points, Array]:
    """Every point, with `coef` in the caller's order and units, and the intercepts."""
    points = drive(functools.partial(_advance, signals, alphas), _begin(signals, alphas, valid))
    return points, jnp.zeros_like(points.gap)


@kernel()
@jax.vmap
def _pose(problem: Problem, y: Array, l1_weight: Array) -> Signal:
    chain = make_chain(problem, l1_weight)
    y = jnp.where(chain.present, y[chain.order], 0)
    weights = chain.present * (problem.root_weight[chain.order] / problem.root_weight.max()) ** 2
    shares = divide(weights, weights.sum())
    centre = y[0] + jnp.sum(shares * (y - y[0]))  # Exact for a constant signal.
    unit = jnp.max(chain.present * jnp.abs(y - centre))
    unit = jnp.where(unit > 0, unit, 1)
    values = chain.present * (y - centre) / unit
    residual = jnp.where(chain.l1_weight > 0, y / unit, values)
    emptying = unit * dual_norm(chain, shares * residual)
    null = jnp.sum(weights * residual**2)
    return Signal(chain, y, values, weights, problem.samples, centre, unit, null, emptying)


@kernel()
@jax.vmap
def _begin(signal: Signal, alphas: Array, valid: Array) -> Points:
    points = begin(signal.chain, alphas, valid, signal.emptying)
    empty = jnp.where(signal.chain.l1_weight > 0, 0, signal.centre)
    exact = jnp.where(alphas[:, None] == 0, signal.y[signal.chain.place], empty)
    return points._replace(coef=exact)


@kernel(donate=("points",))
def _advance(signals: Signal, alphas: Array, points: Points) -> Points:
    """Solve one more point of each problem."""

    def one(signal: Signal, alphas: Array, points: Points) -> Points:
        point = jnp.argmin(points.finished)
        solved = Points(*_fit(signal, alphas[point]), jnp.int32(1), jnp.bool_(True))
        return put(points, jnp.where(points.finished[point], len(alphas), point), solved)

    return jax.vmap(one)(signals, alphas, points)


def _fit(signal: Signal, alpha: Array) -> tuple[Array, Array]:
    values, weights, chain = signal.values, signal.weights, signal.chain
    penalty = alpha / signal.unit * weights.sum()
    x = denoise(values, weights, penalty)
    duals = penalty * jnp.sign(jumps(x))
    ends = (jumps(x) != 0).at[-1].set(True)
    x = refit(x, values, weights, duals, ends)  # Removes the rounding that a long run gathers.

    # Within each run, integrate the residuals from the dual at its start. What has to be cut off to make
    # that feasible is the mismatch between the residuals and the dual point.
    terms = jnp.stack([weights * (x - values), previous(duals)], axis=1)
    integral, incoming = accumulate(terms, previous(ends)).T
    fixed = ends | (jnp.arange(len(x)) >= chain.length - 1)
    allowed = jnp.clip(integral, -penalty - incoming, penalty - incoming)
    excess = integral - jnp.where(fixed, duals - incoming, allowed)
    mismatch = excess - previous(jnp.where(ends, 0, excess))
    slack = penalty * jnp.abs(jumps(x)) - duals * jumps(x)
    gap = divide(jnp.sum(divide(mismatch**2, weights) + 2 * slack), signal.null)

    # A sample's L1 term has its weight, as a repeated row's would, so thresholding is exact and adds no gap.
    threshold = alpha * chain.l1_weight * signal.samples
    return shrink(signal.centre + signal.unit * x, threshold)[chain.place], gap
