"""The one driver: a solver on many problems, be they targets, folds or half-samples, a chunk at a time."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.arguments import cast
from sparsejax.core.batch import Batch, Data
from sparsejax.core.designs.base import Design
from sparsejax.core.designs.stream import streaming
from sparsejax.core.device.buckets import pad_to, padded_points, round_up
from sparsejax.core.device.compiling import end_rehearsal, kernel, rehearse, tracing, wait
from sparsejax.core.device.hardware import beside, hardware
from sparsejax.core.device.memory import chunk_entries
from sparsejax.core.lanes import chunks, progress_span, take
from sparsejax.core.moments import shortened
from sparsejax.core.passes import in_step
from sparsejax.core.plan import plan_for
from sparsejax.core.solver import Solver
from sparsejax.core.status import Status, mark_imprecise
from sparsejax.core.tracing import fit_traced, with_origins

LARGE_RESULT = 2**24  # Entries. Padding one, or taking it through the host, costs more than compiling.
FEWEST_POINTS = 20  # A solver's state takes about as much memory as this many points.


class Job(NamedTuple):
    """Targets that one solver fits."""

    solver: Solver
    targets: np.ndarray


def jobs_of(solvers: Sequence[Solver]) -> list[Job]:
    """From a solver for each target. Targets that have the very same one are fitted together."""
    targets: dict[int, list[int]] = {}
    for target, solver in enumerate(solvers):
        targets.setdefault(id(solver), []).append(target)
    return [Job(solvers[own[0]], np.array(own)) for own in targets.values()]


@dataclasses.dataclass
class Run:
    """One chunk of problems. It may be solved at several grids in turn."""

    solver: Solver
    batch: Batch
    chunk: np.ndarray  # (P,) each problem's place among all. The last is repeated to fill the chunk.
    wanted: int  # How many are not repeats.
    total: int
    state: Any = None  # What the solver left for its next stage.

    def solve(self, grid: Any = None, pad: bool = True, part: tuple[float, float] = (0, 1)) -> Any:
        """The result at `grid` (P, L), by default the solver's. It is on the device, and may be padded.

        For the progress bar, this is that `part` of the chunk's work.
        """
        batch, grid = self.batch, self.solver.grid(self.batch) if grid is None else grid
        batch.require_room(points := grid.shape[1])
        if pad and self.solver.pads_grid and grid.size * batch.design.shape[1] <= LARGE_RESULT:
            # Pad with −inf, which solvers skip; or repeat the last subset size, which costs nothing.
            filling: Any = {"constant_values": -np.inf} if grid.dtype.kind == "f" else {"mode": "edge"}
            grid = np.pad(np.asarray(grid), ((0, 0), (0, padded_points(points) - points)), **filling)
        with (
            progress_span(self.chunk[0] / self.total, (self.chunk[-1] + 1) / self.total),
            progress_span(*part),
        ):
            path, state = self.solver.resume(batch, grid, self.state)
            path, self.state = wait(path), state if batch.staged else None
        status = mark_imprecise(np.asarray(path.status), np.asarray(batch.problems.precise))
        return dataclasses.replace(path, status=status)

    @property
    def returned(self) -> np.ndarray:
        """The positions in this chunk of the fits on all rows, which the user gets."""
        return np.flatnonzero(self.batch.returned[: self.wanted])


def fetch(batch: Batch, path: Any, index: Any, points: int) -> Any:
    """The problems at `index`, in NumPy and the caller's units. The others never leave the device."""
    data, targets = batch.data, batch.targets[index]
    if not hardware().shares_memory and isinstance(index, np.ndarray) and len(index) < len(path.coef):
        path, index = _take(path, pad_to(index, (round_up(len(index), 1),))), slice(len(index))
    path = take(jax.device_get(path), index)
    # In float64, since the origins of a float32 fit may be far larger than its intercept's precision.
    # Unlike `@`, einsum converts the coefficients a few at a time.
    shift = np.einsum("...d,d->...", path.coef, np.asarray(data.origin, np.float64))
    intercept = path.intercept + data.y_origin[targets, None] - shift
    intercept[(path.status == Status.INVALID_INPUT) | (not data.loss.has_intercept)] = 0
    return _trim(dataclasses.replace(path, intercept=intercept), (len(targets), points, data.shape[1]))


def runs(
    solver: Solver,
    data: Data,
    targets: np.ndarray,
    room: int,
    rehearsal: Callable[[Run], object],
    rows: Any = None,
    returned: np.ndarray | None = None,
    staged: bool = False,
) -> Iterator[Run]:
    """A problem for each of `targets` (P,), at most `room` in a chunk.

    `rows(chunk)` multiplies their weights. `returned` (P,) marks the fits that an estimator may return, and a
    `staged` one carries its state from grid to grid. `rehearsal` first runs on zeros, to compile ahead.
    """

    def start(chunk: np.ndarray, wanted: int) -> Run:
        batch = dataclasses.replace(
            data.batch(targets[chunk], 1 if rows is None else rows(chunk)),
            returned=False if returned is None else returned[chunk],
            staged=staged,
        )
        return Run(solver, batch, chunk, wanted, len(targets))

    solver.require_columns(data)
    parts = list(chunks(len(targets), room))
    words = (option for option in jax.tree.leaves(vars(solver)) if isinstance(option, str))
    key = type(solver), *words, *data.signature, len(targets), returned is None, staged
    rehearse(key, lambda: rehearsal(start(*parts[0])))
    return (start(*part) for part in parts)


def problems_per_chunk(data: Data, points: int) -> int:
    """If a solver is given this many points at a time."""
    entries = max(FEWEST_POINTS, points) * sum(data.design.shape) * math.prod(data.outputs)
    return chunk_entries(data.design) // entries


def fit_path(solver: Solver, data: Data, at_once: int | None = None) -> Any:
    """Run a solver on every target, by default all at once: the body of each path function."""
    with beside(data.design), streaming():
        if tracing():
            return fit_traced(solver, data)
        data, count, parts = shortened(solver.adapt(data), None, solver.sweeps)[0], len(data.y), []
        # On a small X, allow padding the number of problems, so that programs are reused.
        room = count * (2 if data.design.entries < hardware().cached_entries else 1)
        for run in runs(
            solver, data, np.arange(count), room if at_once is None else min(room, at_once), Run.solve
        ):
            _refuse_invalid(run.batch)
            grid = solver.grid(run.batch)
            path, shape = run.solve(grid), (count, grid.shape[1], data.shape[1])
            if run.wanted == count and path.coef.size > LARGE_RESULT:
                path = jax.device_put(with_origins(run.batch, path))
                if path.coef.shape != shape or not data.target_shape:
                    path = _trim_on_device(path, shape, not data.target_shape)
                return run.batch.with_columns(wait(path))
            # In NumPy, since a program that knew the caller's shape would have to be compiled for it.
            parts.append(fetch(run.batch, path, slice(run.wanted), grid.shape[1]))
        path = concatenate(parts)
        path = dataclasses.replace(path, intercept=cast(path.intercept, data.design.dtype))
        return run.batch.with_columns(wait(jax.device_put(path if data.target_shape else take(path, 0))))


def for_each_target(function: Callable[[int], Any], data: Data) -> list[Any]:
    """For work that is done target by target. They share their passes over a streamed X."""
    return in_step(function, range(len(data.y)), plan_for(data.design).jobs_at_once)


def one_at_a_time(solve: Callable[[int], Any], count: int, at_once: int = 1) -> Any:
    """For a method whose shapes depend on the data: the results of `solve(problem)`, joined."""
    end_rehearsal()
    return concatenate(in_step(lambda problem: jax.device_get(solve(problem)), range(count), at_once))


def concatenate(parts: list[Any]) -> Any:
    """Join pytrees along their first axis. Results may differ in how many effects or states they hold."""

    def join(*fields: np.ndarray) -> np.ndarray:
        shape = tuple(map(max, zip(*(field.shape[1:] for field in fields), strict=True)))
        return np.concatenate([pad_to(field, shape) if shape else field for field in fields])

    return parts[0] if len(parts) == 1 else jax.tree.map(join, *parts)


def _trim(path: Any, shape: tuple[int, int, int], single: bool = False) -> Any:
    """Cut a result down to `shape`, which is (P, L, D). If it is `single`, the first axis goes."""
    problems, points, features = shape

    def cut(name: str) -> Any:
        field = getattr(path, name)
        last = (..., slice(features)) if field.ndim > 2 and name not in path._not_by_feature else ()
        return field[(0 if single else slice(problems), slice(points), *last)]

    names = [field.name for field in dataclasses.fields(path) if getattr(path, field.name) is not None]
    return dataclasses.replace(path, **{name: cut(name) for name in names})


def _refuse_invalid(batch: Batch) -> None:
    """Only a traced call needs a status for bad data. y and the weights were checked on the way in."""
    if np.asarray(wait(batch.problems.valid)).all():
        return
    design, names = batch.data.design, batch.data.names
    if (finite := np.asarray(_finite_columns(design))).all():
        raise ValueError(
            f"y or sample_weight is out of range for {design.dtype}. Rescale it, or use float64."
        )
    column = finite.argmin() if names is None else repr(names[finite.argmin()])
    raise ValueError(
        f"X holds NaN, an infinity or a value too large for {design.dtype} in column {column}. Drop or "
        "impute it."
    )


@kernel()
def _finite_columns(design: Design) -> Array:
    moments = design.moments(jnp.full(design.shape[0], 1 / design.shape[0], design.dtype))
    return jnp.isfinite(jnp.stack(moments)).all(axis=0)


_take = kernel()(take)
_trim_on_device = kernel(static=("shape", "single"))(_trim)
