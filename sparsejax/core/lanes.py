"""Running a batch of independent fits, its lanes, until all have finished."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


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


def stage(start: float, end: float) -> contextlib.AbstractContextManager[None]:
    """Report the work inside as that part of the work outside."""
    return reporting_to(_listener.get(), start, end)


def is_traced(tree: Any) -> bool:
    """Whether any array in a pytree is abstract, as it is under `jit` or `vmap`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def wait(tree: Tree) -> Tree:
    """Wait for the device in a way that Ctrl-C interrupts, which converting to NumPy is not."""
    return tree if is_traced(tree) else jax.block_until_ready(tree)


def drive(
    advance: Callable[[State], State], state: State, proceed: Callable[[State], Any] | None = None
) -> State:
    """Apply `advance`, a jitted and bounded block of steps, until every lane has finished.

    Under a trace this is one `while_loop`. On concrete arrays it is a Python loop over the same blocks,
    which can report progress and be interrupted. `proceed(state)`, if given, replaces the test for
    unfinished lanes.
    """
    if is_traced(state):
        return lax.while_loop(proceed or (lambda state: ~state.finished.all()), advance, state)
    while True:
        finished = np.asarray(wait(state.finished))
        _listener.get()(float(finished.mean()))
        if not (proceed(state) if proceed else not finished.all()):
            return state
        state = advance(state)


def crew_size(finished: Array, sizes: Sequence[int]) -> int:
    """How many lanes a block should run: the first of the falling `sizes` that would be over a third full.

    Each size is compiled when it is first needed, so under a trace it is always the largest.
    """
    if is_traced(finished):
        return sizes[0]
    waiting = np.count_nonzero(~np.asarray(finished))
    return next((size for size in sizes if 3 * waiting > size), sizes[-1])


def once(needed: Array, function: Callable[[], Tree], otherwise: Tree) -> Tree:
    """`function()` if it is `needed`. Unlike `lax.cond`, it is skipped under `vmap` if no lane needs it."""
    # A loop of one turn would not do: XLA moves the work out of it, and then always does it.
    return select(needed, lax.cond(_in_any_lane(needed), function, lambda: otherwise), otherwise)


@jax.custom_batching.custom_vmap
def _in_any_lane(flag: Array) -> Array:
    return flag


@_in_any_lane.def_vmap
def _merge_lanes(size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return _in_any_lane(flags.any()), False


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
