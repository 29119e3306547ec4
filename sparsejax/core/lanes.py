"""Running a batch of independent fits, its lanes, until all have finished. Every engine uses this.

`drive` repeats a kernel, which takes a `block` of steps on the `next_lanes`. `block_width` says on how many.
Problems that are too many to hold at once are first split into `chunks`.
"""

import contextlib
import contextvars
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.device.buckets import padded_problems
from sparsejax.core.device.compiling import rehearsing, wait
from sparsejax.core.device.hardware import hardware
from sparsejax.core.linalg import strongest
from sparsejax.data.tables import is_traced


class LaneState(Protocol):
    @property
    def finished(self) -> Array:
        """A flag for each lane."""


State = TypeVar("State", bound=LaneState)
Tree = TypeVar("Tree")
Listener = Callable[[float], object]

_listener: contextvars.ContextVar[Listener] = contextvars.ContextVar("listener", default=lambda _: None)


@contextlib.contextmanager
def reporting_to(listener: Listener, start: float = 0, end: float = 1) -> Iterator[None]:
    """Have `drive` tell `listener`, between blocks, how far it has come on a scale from `start` to `end`."""
    token = _listener.set(lambda fraction: listener(start + fraction * (end - start)))
    try:
        yield
    finally:
        _listener.reset(token)


def progress_span(start: float, end: float) -> contextlib.AbstractContextManager[None]:
    """Count the work inside as `start` to `end` of the enclosing span. An empty span reports nothing."""
    return reporting_to(_listener.get() if end > start else lambda _: None, start, end)


def report(fraction: Any) -> None:
    """Say how much of the present `progress_span` is done: a share, or one for each lane."""
    if not is_traced(fraction) and not rehearsing():
        _listener.get()(float(np.mean(np.asarray(fraction))))


def drive(
    advance: Callable[[State], State],
    state: State,
    proceed: Callable[[State], Any] | None = None,
    progress: Callable[[State], Any] | None = None,
) -> State:
    """Apply `advance`, a jitted and bounded block of steps, until every lane has finished.

    Under a trace this is one `while_loop`. On concrete arrays it is a Python loop over the same blocks,
    which can report progress and be interrupted. `proceed(state)`, if given, replaces the test for
    unfinished lanes, and `progress(state)` the share of them that have finished.
    """
    if is_traced(state):
        return lax.while_loop(proceed or (lambda state: ~state.finished.all()), advance, state)
    if rehearsing():
        return advance(state)
    while True:
        finished = np.asarray(wait(state.finished))
        report(progress(state) if progress else finished)
        if not (proceed(state) if proceed else not finished.all()):
            return state
        state = advance(state)


def block(step: Callable[[Tree], Tree], state: Tree, length: Any, proceed: Callable[[Tree], Array]) -> Tree:
    """Take at most `length` steps, for as long as `proceed(state)`."""
    return lax.while_loop(
        lambda carry: (carry[0] < length) & proceed(carry[1]),
        lambda carry: (carry[0] + 1, step(carry[1])),
        (0, state),
    )[1]


def lane_block(
    step: Callable[[Tree], Tree], state: Tree, length: Any, proceed: Callable[[Tree], Array]
) -> Tree:
    """A `block` whose step leaves finished lanes as they are, and so may run a few times between tests."""
    count = hardware().steps_per_test
    steps = step if count == 1 else lambda state: lax.fori_loop(0, count, lambda _, state: step(state), state)
    return block(steps, state, length // count, proceed)


def next_lanes(finished: Array, width: int, priority: Array | float = 0.0) -> tuple[Array, ...]:
    """An index of the `width` unfinished lanes of highest priority. Ties go to the first.

    If too few are left, finished ones make up the number, and a step must leave those as they are.
    """
    chosen = strongest(jnp.where(finished, -jnp.inf, priority).ravel(), width)
    return jnp.unravel_index(chosen, finished.shape) if finished.ndim > 1 else (chosen,)


def block_width(finished: Any, width: int) -> int:
    """`width`, narrowed for as long as the unfinished lanes would still fit.

    A trace cannot count the unfinished lanes, and keeps the full width.
    """
    if is_traced(finished) or rehearsing():
        return width
    unfinished = np.count_nonzero(~np.asarray(finished))
    while width > 1 and unfinished <= -(-width // hardware().narrowing):
        width = -(-width // hardware().narrowing)
    return width


def narrowing_threshold(width: int) -> int:
    """The number of unfinished lanes at which a block of this `width` is replaced by a narrower one."""
    return width // hardware().narrowing


def chunk_size(count: int, most: int) -> int:
    """The size of the fewest equal chunks that hold `count` lanes, with no more than `most` in each."""
    most = max(1, most)
    return min(most, padded_problems(math.ceil(count / math.ceil(count / most))))


def chunks(count: int, most: int) -> Iterator[tuple[np.ndarray, int]]:
    """The lanes of each chunk, and how many of them are not padding.

    The last chunk is padded with repeats of its last lane, so that all chunks share one compiled program.
    """
    size = chunk_size(count, most)
    for start in range(0, count, size):
        wanted = min(size, count - start)
        yield np.arange(start, start + size).clip(max=count - 1), wanted


def once(needed: Array, function: Callable[[], Tree], otherwise: Tree) -> Tree:
    """`function()` if it is `needed`. Unlike `lax.cond`, it is skipped under `vmap` if no lane needs it."""
    # A `while_loop` of at most one step would not do: XLA hoists the work out of it, so that it always runs.
    return select(needed, lax.cond(in_any_lane(needed), function, lambda: otherwise), otherwise)


@jax.custom_batching.custom_vmap
def in_any_lane(flag: Array) -> Array:
    """`flag`; or under `vmap`, whether any lane has it set. A loop or branch on that needs no masks."""
    return flag


@in_any_lane.def_vmap
def _merge_lanes(size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return in_any_lane(flags.any(axis=0)), False


def map_in_turns(function: Callable[[bool, list[Array]], Tree], large: list[bool]) -> Callable[..., Tree]:
    """`function(False, arrays)`. A `vmap` over any `large` array becomes a loop over `function(True, …)`."""
    wrapped = jax.custom_batching.custom_vmap(lambda arrays: function(False, arrays))

    @wrapped.def_vmap
    def rule(size: int, batched: list[list[bool]], arrays: list[Array]) -> tuple[Tree, Any]:
        def one(lane: Array) -> Tree:
            own = jax.tree.map(lambda b, x: jnp.asarray(x)[lane] if b else x, batched[0], arrays)
            return function(True, own)

        if np.logical_and(batched[0], large).any():
            results = lax.map(one, jnp.arange(size))
        else:
            axes = [0 if is_batched else None for is_batched in batched[0]]
            results = map_in_turns(
                lambda looped, arrays: jax.vmap(functools.partial(function, looped), (axes,))(arrays), large
            )(arrays)
        return results, jax.tree.map(lambda _: True, results)

    return wrapped


def over_problems(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.vmap` over every argument. A batch of one is called directly, which compiles to less."""

    def mapped(*arguments: Any) -> Any:
        if len(jax.tree.leaves(arguments)[0]) > 1:
            return jax.vmap(function)(*arguments)
        return take(function(*take(arguments, 0)), None)

    return mapped


def take(lanes: Tree, index: Any) -> Tree:
    """Index the leading axes of every array in a pytree."""
    return jax.tree.map(lambda leaf: leaf[index], lanes)


def put(lanes: Tree, index: Any, values: Tree) -> Tree:
    """The inverse of `take`."""
    return jax.tree.map(lambda leaf, value: leaf.at[index].set(value), lanes, values)


def select(mask: Array, chosen: Tree, otherwise: Tree) -> Tree:
    """`jnp.where` over pytrees, with the mask on the leading axes."""

    def pick(a: Array, b: Array) -> Array:
        return jnp.where(jnp.expand_dims(mask, range(mask.ndim, jnp.ndim(a))), a, b)

    return jax.tree.map(pick, chosen, otherwise)
