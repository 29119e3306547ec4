"""Running a fit on the CPU with an accelerator's settings, and counting how often each part of it runs."""

import collections
import contextlib
import dataclasses
import functools
import os
import traceback
import zlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
from jax import lax

from sparsejax.core import lanes
from sparsejax.core.designs.dense import Dense, RowMajor
from sparsejax.core.device import compiling, programs
from sparsejax.engines.convex import quadratic
from sparsejax.engines.mean_field import grid

Mark = Callable[[str], None]


@dataclasses.dataclass
class Kernel:
    """One compiled program, with the turns that each of its loops and branches took over all its calls."""

    name: str
    jitted: Callable[[list[Any]], Any]
    arguments: list[Any]
    calls: int = 0
    turns: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def compile(self, device: Any) -> Any:
        """The program for a device, with its loops and branches named as they are in `turns`."""
        sharding = jax.sharding.make_single_device_sharding(device)
        shapes = [
            jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding, weak_type=x.weak_type)
            for x in self.arguments
        ]
        with accelerator_settings(), _named_control_flow(lambda _: None):
            return self.jitted([]).lower(*shapes).compile()


@dataclasses.dataclass
class Run:
    kernels: dict[Any, Kernel] = dataclasses.field(default_factory=dict)
    waits: int = 1  # Python's, for the device: between blocks, and for the result.
    useful_steps: int = 0  # Summed over lanes.

    def total(self, event: str) -> int:
        return sum(kernel.turns[event] for kernel in self.kernels.values())

    @property
    def idle_share(self) -> float | None:
        """Of the steps of all lanes, those that went to a lane which had finished."""
        return 1 - self.useful_steps / self.total("lane step") if self.total("lane step") else None


def count(fit: Callable[[], Any], entries: int) -> Run:
    """Run `fit`. A product with a matrix of at least this many `entries` is a "pass"."""
    run, current = Run(), list[Kernel]()
    launch, wait = compiling._run, lanes.wait

    def mark(event: str, *per_lane: Any, times: int = 1) -> None:
        jax.debug.callback(lambda *_: current[-1].turns.update({event: times}), *per_lane)

    def counted_launch(call: tuple[Any, ...], jitted: Any, leaves: list[Any]) -> Any:
        types = list(map(jax.typeof, leaves))
        current.append(run.kernels.setdefault((call, *types), Kernel(call[0], jitted, types)))
        current[-1].calls += 1
        result = jax.block_until_ready(launch(call, jitted, leaves))
        jax.effects_barrier()
        if isinstance(result, grid._Pool):  # It has the restarts too, which a path leaves out.
            run.useful_steps = int(result.running.steps.sum())
        return result

    def counted_wait(tree: Any) -> Any:
        run.waits += 1
        return wait(tree)

    def passing(design: Any, *_: Any) -> None:
        if design.entries >= entries:
            mark("pass")

    def stepping(*arguments: Any) -> None:
        mark("lane step", times=len(arguments[2]) * arguments[-1])

    hooks: list[tuple[Any, str, Callable[..., None]]] = [
        *(
            (kind, name, passing)
            for kind in (Dense, RowMajor)
            for name in ("multiply", "correlate", "moments")
        ),
        *((quadratic, name, stepping) for name in ("admm_steps", "parallel_sweeps")),
        (grid, "descend", lambda design, model, descent: mark("lane step", descent.gain)),
    ]
    with contextlib.ExitStack() as stack:
        stack.enter_context(accelerator_settings())
        stack.enter_context(_named_control_flow(mark))
        stack.enter_context(mock.patch.object(compiling, "_run", counted_launch))
        stack.enter_context(mock.patch.object(lanes, "wait", counted_wait))
        stack.enter_context(mock.patch("sparsejax.core.driver.rehearse"))
        for owner, name, hook in hooks:
            stack.enter_context(mock.patch.object(owner, name, _after(hook, getattr(owner, name))))
        path = fit()
    run.useful_steps = run.useful_steps or int(getattr(path, "steps", path.status).sum())
    return run


@contextlib.contextmanager
def accelerator_settings() -> Iterator[None]:
    """No program from outside is used inside, or the reverse."""
    with mock.patch.dict(os.environ, SPARSEJAX_TUNING="gpu", SPARSEJAX_CACHE="off"):
        programs.forget()
        jax.clear_caches()
        try:
            yield
        finally:
            programs.forget()
            jax.clear_caches()


def _after(hook: Callable[..., None], function: Callable[..., Any]) -> Callable[..., Any]:
    def both(*arguments: Any) -> Any:
        hook(*arguments)
        return function(*arguments)

    return both


@contextlib.contextmanager
def _named_control_flow(mark: Mark) -> Iterator[None]:
    """Name each loop and branch after the lines that led to it, and `mark` each turn that it takes."""
    while_loop, fori_loop, cond = lax.while_loop, lax.fori_loop, lax.cond

    def named(original: Callable[..., Any], position: int, *arguments: Any) -> Any:
        if original is fori_loop and not compiling.is_traced(arguments[:2]):
            return original(*arguments)  # The compiled program knows its length.
        lines = []
        for frame, line in traceback.walk_stack(None):
            if frame.f_code.co_filename == compiling.__file__:
                break
            if frame.f_globals.get("__name__", "").startswith("sparsejax"):
                lines.append(line)
        name = f"flow{zlib.crc32(str(lines).encode())}"
        body = _after(lambda *_: mark(name), arguments[position])
        with jax.named_scope(name):
            return original(*arguments[:position], body, *arguments[position + 1 :])

    with mock.patch.multiple(
        lax,
        while_loop=functools.partial(named, while_loop, 1),
        fori_loop=functools.partial(named, fori_loop, 2),
        cond=functools.partial(named, cond, 1),
    ):
        yield
