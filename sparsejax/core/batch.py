"""A batch of problems on one design, and what a solver of it must offer."""

import dataclasses
import functools
import math
from typing import Any, ClassVar, Protocol, TypeVar

import jax
import numpy as np

from sparsejax.core.arguments import cast, check_limits, shaped
from sparsejax.core.designs.base import Design
from sparsejax.core.device.buckets import pad_to, padded_points
from sparsejax.core.device.compiling import tracing
from sparsejax.core.device.memory import held_bytes, require_memory
from sparsejax.core.families import FAMILIES
from sparsejax.core.families.base import Family, Outcome
from sparsejax.core.problem import Problem, make_problems
from sparsejax.core.result import Path
from sparsejax.core.status import Status
from sparsejax.data.columns import by_name
from sparsejax.data.tables import as_array, is_frame, is_traced

LARGE_RESULT = 2**24  # Entries. Padding one, or taking it through the host, costs more than compiling.

P = TypeVar("P", bound=Path)
P_co = TypeVar("P_co", bound=Path, covariant=True)


@dataclasses.dataclass(frozen=True)
class Data:
    """The arguments that all methods share, with their shapes checked.

    The origins have been subtracted from the design and from y. For NumPy input they are float64.
    The arrays may be padded with rows of weight 0 and columns of zeros: `shape` is the caller's (N, D).
    """

    shape: tuple[int, int]
    design: Design
    y: Any  # (T, N)
    weights: Any  # (T, N)
    kept: Any  # (K,)
    fit_intercept: bool
    origin: Any  # (D,)
    y_origin: Any  # (T,)
    target_shape: tuple[int, ...]  # (T,), or () for a vector y.
    names: Any  # The labels of the columns of X, if it has any,
    target_names: Any  # and of y.
    family: Family = FAMILIES["squared"]
    shares: Any = None  # (K, N) of each class, if the family has them. y then only stands in for them.
    offset: Any = None  # (N,), or (K, N).
    event: Any = None  # (N,)
    fingerprints: Any = None  # Of the columns' labels, for the result.

    @property
    def classes(self) -> tuple[int, ...]:
        """(K,), or () if there is one linear predictor."""
        return () if self.shares is None else self.shares.shape[:1]

    def outcome(self, targets: Any) -> Outcome:
        """Only its y has an axis for the targets, if they are several."""
        return Outcome(
            (self.y if self.shares is None else self.shares[None])[targets], self.offset, self.event
        )

    def batch(self, targets: np.ndarray | None = None, row_weights: Any = 1) -> "Batch":
        """One problem for each entry of `targets` (P,), its weights multiplied by `row_weights` (P, N)."""
        targets = np.arange(len(self.y)) if targets is None else targets
        weights = cast(self.weights[targets] * row_weights, self.design.dtype)
        same_rows = len(weights) == 1 or (not is_traced(weights) and bool((weights == weights[0]).all()))
        if same_rows and len(weights) > 16:  # For fewer, sharing the columns' side is not worth a program.
            weights = weights[0]
        data = dataclasses.replace(self, design=self.design.laid_out())
        problems = make_problems(data.design, self.y[targets], weights, self.kept, self.fit_intercept)
        return Batch(data, problems, targets, row_weights, same_rows=same_rows)

    def by_feature(self, name: str, value: Any) -> Any:
        """An option for each feature, in the order of the columns if it has labels."""
        return by_name(name, value, self.names, self.shape[1])

    def per_feature(self, name: str, value: Any, default: float) -> Any:
        """The same as an array (D,) like the design's, with a `default` for None and for padding."""
        shape, dtype = self.shape[1:], self.design.dtype
        value = np.full(shape, default, dtype) if value is None else self.by_feature(name, value)
        return pad_to(shaped(name, value, dtype, shape), self.design.shape[1:], default)

    def by_target(self, name: str, value: Any) -> Any:
        """Likewise for each target."""
        return by_name(name, value, self.target_names, len(self.y), "y") if self.target_shape else value


@dataclasses.dataclass(frozen=True)
class Batch:
    """P problems on one design: targets, folds, resamples, or all of these."""

    data: Data
    problems: Problem  # Each field has a leading axis P.
    targets: np.ndarray  # (P,), the target that each problem fits.
    row_weights: Any = 1  # (P, N) what its target's weights were multiplied by.
    sharp: bool = False  # Whether the answer will be differentiated, so that its support must be right.
    same_rows: bool = False  # Whether all problems are known to have the same weights.
    stacked: bool = False  # Whether X is one of many that take turns.
    # If the grid is fitted in stages, from sparse to dense: what the solver keeps from one for the next.
    carried: dict[str, Any] | None = None

    @property
    def design(self) -> Design:
        return self.data.design.with_common_mean(self.problems.mean) if self.same_rows else self.data.design

    @functools.cached_property
    def first(self) -> Problem:
        """The first problem, in NumPy."""
        return jax.tree.map(lambda field: np.asarray(field)[0], self.problems)

    def column_means(self) -> np.ndarray:
        """(P, D) each problem's means, in the caller's units."""
        means = np.asarray(self.problems.mean) + np.asarray(self.data.origin, np.float64)
        return means[:, : self.data.shape[1]]

    def require_room(self, points: int) -> None:
        """Refuse paths that cannot fit beside X. Every solver holds its coefficients in two sets of units."""
        problems, features = len(self.targets), self.data.shape[1]
        points *= math.prod(self.data.classes)
        require_memory(
            2 * problems * points * features + held_bytes(self.design) / self.design.dtype.itemsize,
            self.design.dtype,
            f"Holding X and {problems:,} × {points:,} models (problems × points) over {features:,} features",
            "Pass a shorter grid or fewer targets at a time; an estimator takes targets in turns. Or make X "
            "smaller: float32, sj.Genotypes, a sparse matrix, or shards on more devices.",
        )

    def checked(self, status: Any) -> Any:
        """Statuses (P, L) in NumPy, with no point called a solution if its problem has lost its digits."""
        return mark_imprecise(np.asarray(status), np.asarray(self.problems.precise))

    def with_columns(self, path: P) -> P:
        """Give a finished result what it needs of X to predict: its labels, and the means of its calls."""
        if (labels := self.data.fingerprints) is not None:
            labels = np.broadcast_to(np.array(labels, np.uint32), (*self.data.target_shape, len(labels)))
            path = dataclasses.replace(path, _fingerprints=labels)
        if not self.design.fills:
            return path
        fill = _constant(self.problems.mean) + cast(self.data.origin, self.design.dtype)
        fill = _constant(fill)[: len(self.data.y), : self.data.shape[1]]
        fill = jax.device_put(fill if self.data.target_shape else fill[0])
        return dataclasses.replace(path, _fill=fill)

    def per_feature(self, name: str, value: Any, default: float) -> Any:
        """An option with a value for each feature: (D,)."""
        return self.data.per_feature(name, value, default)

    def per_target(self, name: str, value: Any) -> Any:
        """An option that is a scalar or has a value for each target: (P,)."""
        value = shaped(name, self.data.by_target(name, value), self.design.dtype, (), self.data.target_shape)
        return value.reshape(-1)[self.targets % value.size]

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
        """A field of an earlier result, as (P, L, *inner, D) or (P, L), with no gradient."""
        if not hasattr(init, field):
            raise TypeError(f"init has no {field}. Pass an earlier result of the same path function.")
        shape = (points, *inner, self.data.shape[1]) if per_feature else (points,)
        value = shaped(
            f"init.{field}", getattr(init, field), self.design.dtype, self.data.target_shape + shape
        )
        value = _constant(value).reshape(-1, *shape)[self.targets]
        return pad_to(value, self.design.shape[1:]) if per_feature else value


class Solver(Protocol[P_co]):
    """A method with its options set. Path functions, cross-validation and estimators all run this."""

    def grid(self, batch: Batch) -> Any:
        """The tuning values (P, L): the caller's, or each problem's default."""

    def solve(self, batch: Batch, grid: Any) -> P_co:
        """Fit every problem at every value. Each field of the result has leading axes (P, L)."""


@dataclasses.dataclass(frozen=True)
class Iterative:
    """The options that every iterative solver has, which come first."""

    given_grid: Any  # None for the default.
    max_size: int | None
    init: Any
    tol: float
    max_steps: int
    # On a CPU, a `vmap` over X would stream every matrix from memory at each step, and wait for the slowest.
    takes_turns: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_limits(self.max_size, self.tol, self.max_steps)

    @property
    def pads_grid(self) -> bool:
        return self.init is None


class OnePoint:
    """A solver that has no tuning value."""

    def grid(self, batch: Batch) -> Any:
        return np.zeros((len(batch.targets), 1), batch.design.dtype)


@dataclasses.dataclass(frozen=True)
class MonteCarlo(OnePoint):
    """The options that every sampler has, which come first."""

    key: Any  # From `key_words`.
    chains: int
    draws: Any

    def optimum(self, batch: Batch, grid: Any) -> Any:
        raise TypeError(
            "A sampler has no derivatives. Pass its inputs through jax.lax.stop_gradient, or use sj.susie."
        )


def solve_padded(solver: Solver[P], batch: Batch, grid: Any = None, pad: bool = True) -> tuple[P, int]:
    """The result on a grid (P, L), by default the solver's, and L. With `pad` it may have more points."""
    grid = solver.grid(batch) if grid is None else grid
    points = grid.shape[1]
    batch.require_room(points)
    if (
        pad
        and not tracing()
        and getattr(solver, "pads_grid", True)
        and grid.size * batch.design.shape[1] <= LARGE_RESULT
    ):
        # A solver skips the invalid points, and a repeated size is free.
        filling: Any = {"constant_values": -np.inf} if grid.dtype.kind == "f" else {"mode": "edge"}
        grid = np.pad(np.asarray(grid), ((0, 0), (0, padded_points(points) - points)), **filling)
    return solver.solve(batch, grid), points


def trim(path: P, shape: tuple[int, int, int], single: bool = False) -> P:
    """Cut a result down to `shape`, which is (P, L, D). If it is `single`, the first axis goes."""
    problems, points, features = shape

    def cut(name: str) -> Any:
        field = getattr(path, name)
        last = (..., slice(features)) if field.ndim > 2 and name not in path._not_by_feature else ()
        return field[(0 if single else slice(problems), slice(points), *last)]

    names = [field.name for field in dataclasses.fields(path) if getattr(path, field.name) is not None]
    return dataclasses.replace(path, **{name: cut(name) for name in names})


def _constant(value: Any) -> Any:
    return jax.lax.stop_gradient(value) if is_traced(value) else np.asarray(value)


def mark_imprecise(status: Any, precise: Any) -> Any:
    """`status` (P, L) in NumPy or JAX, where `precise` (P,) is the problems' flag."""
    imprecise = ~precise[:, None] & (status <= Status.MAX_STEPS.value)
    return status + imprecise * (Status.ILL_CONDITIONED.value - status)


def rehearsal_key(solver: Solver[Any], data: Data, problems: int) -> tuple[Any, ...]:
    """Most of what decides a fit's kernels."""
    words = (option for option in jax.tree.leaves(vars(solver)) if isinstance(option, str))
    return (
        type(solver),
        *words,
        data.family,
        type(data.design),
        data.design.shape,
        data.design.dtype,
        problems,
    )
