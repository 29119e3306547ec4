"""What a method must offer to be run on a batch of problems."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import numpy as np

from sparsejax.core.arguments import check_stopping
from sparsejax.core.batch import Batch, Data
from sparsejax.core.derivatives import Optimum
from sparsejax.core.device.memory import as_size, device_bytes
from sparsejax.core.lanes import progress_span
from sparsejax.core.plan import Plan
from sparsejax.core.stages import Stages, whole

USUAL_POINTS = 100  # Of a grid.


class Solver(abc.ABC):
    """A method with its options set, as a frozen dataclass. Path functions and estimators both run this."""

    takes_turns: ClassVar[bool] = False  # Whether a CPU does better to loop over a stack of X than to `vmap`.
    sweeps: ClassVar[bool] = False  # Whether it makes hundreds of passes over X, each with few vectors.
    streams: ClassVar[bool] = False  # Whether it makes few enough passes for an X that is not on the device.
    # Whether its passes are `shared`, and all come before it takes much memory.
    shares_passes: ClassVar[bool] = False
    denser: ClassVar[int] = -1  # 1 if larger values on its grid give denser models.
    matrix_free: ClassVar[bool] = False  # Whether it reads few columns of X, and so serves a large operator.

    @abc.abstractmethod
    def solve(self, batch: Batch, grid: Any) -> Any:
        """Fit every problem at every value of `grid` (P, L). The result is a `Path` with those axes first."""

    def resume(self, batch: Batch, grid: Any, state: Any) -> tuple[Any, Any]:
        """`solve`, as one stage of a walk along a grid, and what the next stage can start from.

        `state` is what the stage before returned, or None.
        """
        return self.solve(batch, grid), None

    def resume_each(
        self, batch_at: Callable[[int], Batch], grid: np.ndarray, state: Any
    ) -> tuple[list[Any], Any]:
        """`resume`, for problems that each have a design of their own. The results are in NumPy."""
        results = []
        for at in range(len(grid)):
            with progress_span(at / len(grid), (at + 1) / len(grid)):
                results.append(self.resume(batch_at(at), grid[at, None], state and state[at]))
        return [jax.device_get(path) for path, _ in results], [own for _, own in results]

    def grid(self, batch: Batch) -> Any:
        """The tuning values (P, L): the caller's, or each problem's default. Some methods have none."""
        return np.zeros((len(batch.targets), 1), batch.design.dtype)

    def grid_ends(self, batch: Batch) -> np.ndarray:
        """(P, 2) what a grid that is asked for by its length runs between."""
        return np.asarray(self.grid(batch), float)[:, [0, -1]]

    def stages(self, grid: np.ndarray, batch: Batch) -> Stages:
        """How an estimator walks the default `grid`."""
        return whole(grid)

    def points_held(self, plan: Plan) -> int:
        """How many points' coefficients a staged fit has in memory at once."""
        return USUAL_POINTS

    def adapt(self, data: Data) -> Data:
        """The data as `solve` needs them, once the options have been checked against them."""
        return data

    def require_columns(self, data: Data) -> None:
        if not self.streams:
            require_resident(data)
        if not (self.matrix_free or data.design.has_columns):
            raise ValueError(
                "This method reads the columns of X, and the operator is too large to write out. Use the "
                "lasso family, greedy search or the garrote."
            )

    def optimum(self, batch: Batch, grid: Any) -> Optimum:
        """What its answers minimise, for derivatives. Each array has a leading axis P."""
        raise TypeError(
            "A sampler has no derivatives. Pass its inputs through jax.lax.stop_gradient, or use sj.susie."
        )

    def degrees(self, batch: Batch, path: Any) -> Any:
        """(P, L) degrees of freedom, for the criteria. With None, they score a refit of each support."""
        return None

    @property
    def pads_grid(self) -> bool:
        """Whether its grid may be lengthened with invalid values, so that more grids share a program."""
        return True

    @property
    def variants(self) -> int:
        """How many models it has at each tuning value. They are neighbours on its grid."""
        return 1


def require_resident(data: Data) -> None:
    if data.design.is_streamed:
        raise MemoryError(
            f"This method needs X on the device, and {data.shape[0]:,} × {data.shape[1]:,} values do not fit "
            f"in its {as_size(device_bytes())}. Pass fewer columns, or shard X over more devices. The lasso "
            "family, greedy search, SuSiE, the garrotes and adaptive shrinkage can stream X."
        )


class Resumable(Solver):
    """A solver whose stages gain from each other."""

    @abc.abstractmethod
    def resume(self, batch: Batch, grid: Any, state: Any) -> tuple[Any, Any]:
        """As for any solver."""

    def solve(self, batch: Batch, grid: Any) -> Any:
        return self.resume(batch, grid, None)[0]


@dataclasses.dataclass(frozen=True)
class Iterative(Solver):
    """The options that every iterative solver has, which come first."""

    given_grid: Any  # None for the default.
    max_size: int | None
    init: Any
    tol: float
    max_steps: int

    # A `vmap` would stream every matrix from memory at each step, and wait for the slowest.
    takes_turns = True

    def __post_init__(self) -> None:
        check_stopping(self.max_size, self.tol, self.max_steps)

    @property
    def pads_grid(self) -> bool:
        return self.init is None


@dataclasses.dataclass(frozen=True)
class MonteCarlo(Solver):
    """The options that every sampler has, which come first."""

    disagreement: ClassVar[float]  # Chains whose measure is above this are no solution.
    sweeps = True

    key: Any  # From `key_words`.
    chains: int
    draws: Any


@dataclasses.dataclass(frozen=True)
class Wrapper(Solver):
    """A solver that runs another, on the same grid."""

    inner: Any

    @property
    def denser(self) -> int:  # type: ignore[override]
        return self.inner.denser

    @property
    def matrix_free(self) -> bool:  # type: ignore[override]
        return self.inner.matrix_free

    @property
    def streams(self) -> bool:  # type: ignore[override]
        return self.inner.streams

    @property
    def pads_grid(self) -> bool:
        return self.inner.pads_grid

    def grid(self, batch: Batch) -> Any:
        return self.inner.grid(batch)

    def stages(self, grid: np.ndarray, batch: Batch) -> Stages:
        return self.inner.stages(grid, batch)

    def adapt(self, data: Data) -> Data:
        return self.inner.adapt(data)

    def degrees(self, batch: Batch, path: Any, *more: Any) -> Any:
        return self.inner.degrees(batch, path, *more)
