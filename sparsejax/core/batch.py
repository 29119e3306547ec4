"""A batch of problems on one design."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any, TypeVar

import jax
import numpy as np

from sparsejax.core.arguments import cast, shaped
from sparsejax.core.designs.base import Design
from sparsejax.core.device.buckets import pad_to
from sparsejax.core.device.compiling import rehearsing, tracing
from sparsejax.core.device.memory import held_bytes, require_memory
from sparsejax.core.loss import Loss, Outcome
from sparsejax.core.problem import Problem, make_problems
from sparsejax.core.result import Path
from sparsejax.data.columns import by_name
from sparsejax.data.tables import as_array, is_frame, is_traced

P = TypeVar("P", bound=Path)


@dataclasses.dataclass(frozen=True)
class Data:
    """The arguments that all methods share, with their shapes checked.

    The origins have been subtracted from the design and from y. For NumPy input they are float64.
    The arrays may be padded with rows of weight 0 and columns of zeros: `shape` is the caller's (N, D).
    """

    shape: tuple[int, int]
    design: Design
    y: Any  # (T, *outputs, N)
    weights: Any  # (T, N)
    kept: Any  # (K,)
    fit_intercept: bool
    origin: Any  # (D,)
    y_origin: Any  # (T, *outputs)
    target_shape: tuple[int, ...]  # (T,), or () for a vector y.
    names: Any  # The labels of the columns of X, if it has any,
    target_names: Any  # and of y.
    loss: Loss
    observed: Outcome  # The outcome's other fields; its y is unset.
    fingerprints: Any = None  # Of the columns' labels, for the result.
    has_rows: bool = True  # False if the rows only stand in for summary statistics.
    repeats: Any = None  # As a `Dataset` has them.
    full: "Data | None" = None  # If these rows are only the moments of a long X, the real ones.

    @property
    def outputs(self) -> tuple[int, ...]:
        """(K,), or () if there is one linear predictor."""
        return self.y.shape[1:-1]

    @property
    def signature(self) -> tuple[Any, ...]:
        """Data that agree in this are likely to share their programs."""
        return type(self.loss), type(self.design), self.design.shape, self.design.dtype

    def observations(self, target: int) -> np.ndarray:
        """(N,) the number of observations that each row represents."""
        own = np.ones(1) if self.repeats is None else self.repeats.reshape(self.shape[0], -1)[:, target]
        return pad_to(np.maximum(own, 1), self.design.shape[:1], 1)

    def outcome(self, targets: Any) -> Outcome:
        """The outcome of these targets. Only y has an axis for them."""
        return self.observed._replace(y=self.y[targets])

    def batch(self, targets: np.ndarray | None = None, row_weights: Any = 1) -> "Batch":
        """One problem for each entry of `targets` (P,), its weights multiplied by `row_weights` (P, N)."""
        targets = np.arange(len(self.y)) if targets is None else targets
        if not self.design.is_streamed or np.ndim(row_weights) or tracing() or rehearsing():
            return self._batch(targets, row_weights)
        if (key := (*targets.tolist(), row_weights)) not in self._batches:
            self._batches[key] = self._batch(targets, row_weights)
        return self._batches[key]

    @functools.cached_property
    def _batches(self) -> dict[tuple[Any, ...], "Batch"]:
        """Those on all rows of a streamed X, where making one again would take two passes."""
        return {}

    def _batch(self, targets: np.ndarray, row_weights: Any) -> "Batch":
        weights = cast(self.weights[targets] * row_weights, self.design.dtype)
        same_rows = len(weights) == 1 or (not is_traced(weights) and bool((weights == weights[0]).all()))
        # Compute the columns' statistics once. With 16 problems or fewer, that does not repay compiling.
        if same_rows and len(weights) > 16:
            weights = weights[0]
        data = dataclasses.replace(self, design=self.design.laid_out())
        y = np.zeros((len(targets), self.y.shape[-1]), self.design.dtype) if self.outputs else self.y[targets]
        problems = make_problems(data.design, y, weights, self.kept, fit_intercept=self.fit_intercept)
        return Batch(data, problems, targets, row_weights, same_rows=same_rows)

    def by_feature(self, name: str, value: Any) -> Any:
        """An option for each feature, in the order of the columns if it has labels."""
        return by_name(name, value, self.names, self.shape[1])

    def per_feature(self, name: str, value: Any, default: float) -> Any:
        """`by_feature`, padded to the design's (D,), with `default` for None and for padding."""
        shape, dtype = self.shape[1:], self.design.dtype
        value = np.full(shape, default, dtype) if value is None else self.by_feature(name, value)
        return pad_to(shaped(name, value, dtype, shape), self.design.shape[1:], default)

    def by_target(self, name: str, value: Any) -> Any:
        """An option for each target, in the order of y's columns if it has labels."""
        return by_name(name, value, self.target_names, len(self.y), "y") if self.target_shape else value


@dataclasses.dataclass(frozen=True)
class Batch:
    """P problems on one design: targets, folds, resamples, or all of these."""

    data: Data
    problems: Problem  # Each field has a leading axis P.
    targets: np.ndarray  # (P,), the target that each problem fits.
    row_weights: Any = 1  # (P, N) what its target's weights were multiplied by.
    same_rows: bool = False  # Whether all problems are known to have the same weights.
    differentiated: bool = False  # Set by `grad`. Supports must be exactly right, so tolerances tighten.
    stacked: bool = False  # Set where a `vmap` over X has become a loop, so that this fit is one of many.
    returned: Any = False  # (P,) set by an estimator on the problems whose points it may return.
    staged: bool = False  # Whether the grid is fitted in stages, from sparse to dense.

    @property
    def design(self) -> Design:
        return self.data.design.with_common_mean(self.problems.mean) if self.same_rows else self.data.design

    @property
    def outcome(self) -> Outcome:
        """Least squares needs none beyond its problem."""
        return Outcome(None) if self.data.loss.quadratic else self.data.outcome(self.targets)

    @functools.cached_property
    def first(self) -> Problem:
        """The first problem, in NumPy."""
        return jax.tree.map(lambda field: np.asarray(field)[0], self.problems)

    def column_means(self) -> np.ndarray:
        """(P, D) each problem's means, in the caller's units."""
        means = np.asarray(self.problems.mean) + np.asarray(self.data.origin, np.float64)
        return means[:, : self.data.shape[1]]

    def require_room(self, points: int, fewer: str | None = None) -> None:
        """Refuse paths that cannot fit beside X. Every solver holds its coefficients in two sets of units.

        If the `points` are not those of a grid, `fewer` names the option that they grow with.
        """
        problems, features = len(self.targets), self.data.shape[1]
        points *= math.prod(self.data.outputs)
        held = f"{problems:,} × {points:,} models (problems × points)" if fewer is None else f"the {fewer}"
        remedy = f"Pass {f'fewer {fewer}' if fewer else 'a shorter grid'}, or fewer targets at a time."
        remedy += (
            " Or pass fewer columns."
            if self.design.is_streamed
            else " Or make X smaller: float32, sj.Genotypes, a sparse matrix, or shards on more devices."
        )
        require_memory(
            2 * problems * points * features + held_bytes(self.design) / self.design.dtype.itemsize,
            self.design.dtype,
            f"Holding {'' if self.design.is_streamed else 'X and '}{held} over {features:,} features",
            remedy,
        )

    def with_columns(self, path: P) -> P:
        """Give a result what it needs of X to predict: its labels, and the means for missing calls."""
        if (labels := self.data.fingerprints) is not None:
            labels = np.broadcast_to(np.array(labels, np.uint32), (*self.data.target_shape, len(labels)))
            path = dataclasses.replace(path, _fingerprints=labels)
        if not self.design.fills:
            return path
        fill = _constant(self.problems.mean) + cast(self.data.origin, self.design.dtype)
        fill = _constant(fill)[: len(self.data.y), : self.data.shape[1]]
        fill = jax.device_put(fill if self.data.target_shape else fill[0])
        return dataclasses.replace(path, _fill=fill)

    def per_target(self, name: str, value: Any) -> Any:
        """An option that is a scalar or has a value for each target: (P,)."""
        value = shaped(name, self.data.by_target(name, value), self.design.dtype, (), self.data.target_shape)
        return value.reshape(-1)[self.targets % value.size]

    def per_output(self, name: str, value: Any) -> Any:
        """An option that is a scalar or has a value for each target that shares the fit: (P, T)."""
        value = by_name(name, value, self.data.target_names, self.data.outputs[0], "y")
        value = shaped(name, value, self.design.dtype, (), self.data.outputs)
        return value * np.ones((len(self.targets), *self.data.outputs), self.design.dtype)

    def per_point(self, name: str, value: Any) -> Any:
        """A grid that is a scalar, (L,) or (T, L): (P, L)."""
        value = as_array(name, self.data.by_target(name, value) if is_frame(value) else value)
        points = max(1, value.shape[-1]) if value.ndim else 1
        value = shaped(name, value, self.design.dtype, (), (points,), (*self.data.target_shape, points))
        rows = value.reshape(-1, points)
        return rows[self.targets % len(rows)]

    def from_init(
        self, init: Any, field: str, points: int, per_feature: bool = True, inner: tuple[int, ...] = ()
    ) -> Any:
        """A field of an earlier result, as (P, L, *inner, D) or (P, L, *inner), with no gradient."""
        if not hasattr(init, field):
            raise TypeError(f"init has no {field}. Pass an earlier result of the same path function.")
        shape = (points, *inner, self.data.shape[1]) if per_feature else (points, *inner)
        whole = self.data.target_shape + shape
        value = shaped(f"init.{field}", getattr(init, field), self.design.dtype, whole)
        value = _constant(value).reshape(-1, *shape)[self.targets]
        return pad_to(value, self.design.shape[1:]) if per_feature else value


def each_problem(data: Data) -> Iterator[tuple[int, Batch, Problem]]:
    """Each target, in a batch of its own, and its problem in NumPy."""
    for target in range(len(data.y)):
        batch = data.batch(np.array([target]))
        yield target, batch, batch.first


def _constant(value: Any) -> Any:
    return jax.lax.stop_gradient(value) if is_traced(value) else np.asarray(value)
