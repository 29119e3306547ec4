"""A working set: the few features that an engine iterates on between passes over all of X.

Shapes are static, so it grows through a ladder of capacities, each compiled when it is first needed.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from jax import Array

from sparsejax.core.device.compiling import fallbacks
from sparsejax.core.lanes import drive
from sparsejax.data.tables import is_traced

State = TypeVar("State", bound="Growing")


class Growing(Protocol):
    @property
    def finished(self) -> Array:
        """A flag for each lane."""

    @property
    def demand(self) -> Array:
        """The most features that any problem needs room for; −1 once all have finished."""


def largest_support(rows: int) -> int:
    """A lasso's support is at most N. Neighbouring points together use somewhat more."""
    return 5 * rows // 4


def ladder(first: int, last: int) -> list[int]:
    """Capacities from `first` to `last`. Finer steps would cost more to compile than they save.

    >>> ladder(512, 8192), ladder(16, 100), ladder(512, 700)
    ([512, 1280, 2560, 5120, 8192], [16, 40, 100], [700])
    """
    # Grow by 2.5, then 2, then 1.5 times, since unused slots cost more in a larger working set.
    halves = 5 if first <= 1024 else 4 if first <= 4096 else 3
    return [last] if 1.5 * first > last else [first, *ladder(first * halves // 2, last)]


def grow(
    advance: Callable[[int, State], State],
    state: State,
    capacities: Sequence[int],
    spare: Callable[[int], int],
    widen: Callable[[int, State], State] = lambda _, state: state,
    progress: Callable[[State], Any] | None = None,
) -> State:
    """`drive` at each capacity in turn, until fewer than `spare(capacity)` of its slots would be left.

    Each capacity has its own loop, since under `vmap` a `lax.switch` would run them all at every step.
    """

    def demand(state: State) -> Any:
        return state.demand if is_traced(state) else np.asarray(state.demand)

    def fits(room: float, state: State) -> Any:
        return (demand(state) >= 0) & (demand(state) <= room)

    for capacity in fallbacks(capacities):
        room = np.inf if capacity == capacities[-1] else capacity - spare(capacity)
        if is_traced(state) or fits(room, state):
            state = widen(capacity, state)
            state = drive(
                functools.partial(advance, capacity), state, functools.partial(fits, room), progress
            )
    return state
