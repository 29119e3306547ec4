"""Jobs that share their passes over a streamed X, although each is written as if it were alone.

Only one job runs at a time. When it comes to a `shared` kernel it waits, and the next job runs. Once all are
waiting, those that want the same kernel become the lanes of one call, and so X is read once for them all.
"""

import contextlib
import contextvars
import functools
import queue
import statistics
from collections.abc import Callable, Generator, Hashable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel, rehearsing, tracing, wait
from sparsejax.core.lanes import progress_span, report, reporting_to, take

Result = TypeVar("Result")


class Request(NamedTuple):
    """A call that a job is waiting for."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    static: tuple[tuple[str, Any], ...]

    @property
    def kind(self) -> Hashable:
        leaves, structure = jax.tree.flatten(self.arguments)
        return self.function, self.static, structure, tuple(map(jax.typeof, leaves))


_ask = contextvars.ContextVar[Callable[[Request], Any] | None]("ask", default=None)


def shared(function: Callable[..., Result]) -> Callable[..., Result]:
    """Mark a kernel that passes over the design in its first argument. Name any static arguments."""

    @functools.wraps(function)
    def call(*arguments: Any, **static: Any) -> Any:
        ask, parts = _ask.get(), jax.tree.leaves(arguments[0], lambda node: isinstance(node, Design))
        if ask is None or tracing() or rehearsing() or not any(_is_streamed(part) for part in parts):
            return function(*arguments, **static)
        return ask(Request(function, arguments, tuple(static.items())))

    return call


def in_step(
    function: Callable[[Any], Result], items: Sequence[Any], at_once: int, sizes: Any = None
) -> list[Result]:
    """`map`, where each `at_once` items in turn share their passes. Progress goes by their `sizes`."""
    results, ends = list[Result](), np.cumsum([0, *(sizes or [1] * len(items))])
    for first in range(0, len(items), at_once):
        jobs = [functools.partial(function, item) for item in items[first : first + at_once]]
        with progress_span(*ends[[first, first + len(jobs)]] / ends[-1]):
            results += _run_together(jobs) if len(jobs) > 1 else [jobs[0]()]
            report(1)
    return results


def _is_streamed(part: Any) -> bool:
    return isinstance(part, Design) and part.is_streamed


def _run_together(jobs: Sequence[Callable[[], Result]]) -> list[Result]:
    done, outer = np.zeros(len(jobs)), contextvars.copy_context()

    def listen(position: int, share: float) -> None:
        done[position] = share
        outer.copy().run(report, done)

    threads = [_in_thread(job, functools.partial(listen, at)) for at, job in enumerate(jobs)]
    answers: dict[int, Any] = dict.fromkeys(range(len(jobs)))
    waiting, results = dict[int, Request](), dict[int, Result]()
    kind: Hashable = None
    with contextlib.ExitStack() as stack:
        for thread in threads:
            stack.callback(thread.close)
        while True:
            for at, answer in answers.items():
                try:
                    waiting[at] = threads[at].send(answer)
                except StopIteration as end:
                    results[at] = end.value
            if not waiting:
                return [results[at] for at in range(len(jobs))]
            # Jobs that need more passes of the last kind go first, and so catch up with the others.
            kinds = {at: request.kind for at, request in waiting.items()}
            kind = kind if kind in kinds.values() else statistics.mode(kinds.values())
            alike = [at for at, own in kinds.items() if own == kind]
            answers = dict(zip(alike, _answer([waiting.pop(at) for at in alike]), strict=True))


def _in_thread(
    job: Callable[[], Result], listener: Callable[[float], None]
) -> Generator[Request, Any, Result]:
    """The job as a generator of its requests. Once that is closed, the job ends at its next report."""
    requests, answers = queue.SimpleQueue[Request | None](), queue.SimpleQueue[Any]()
    device, x64, is_closed = jax.default_device.value, jax.enable_x64.value, False

    def unless_closed(value: Any) -> Any:
        if is_closed:
            raise CancelledError
        return value

    def ask(request: Request) -> Any:
        requests.put(request)
        return unless_closed(answers.get())

    def run() -> Result:
        _ask.set(ask)
        progress = reporting_to(lambda share: listener(unless_closed(share)))
        with jax.default_device(device), jax.enable_x64(x64), progress:  # Each thread has its own settings.
            return job()

    pool = ThreadPoolExecutor(1, "sparsejax-job")
    future = pool.submit(contextvars.copy_context().run, run)
    future.add_done_callback(lambda _: requests.put(None))
    try:
        while (request := requests.get()) is not None:
            answers.put((yield request))
        return future.result()
    finally:
        is_closed = True
        answers.put(None)
        pool.shutdown(wait=False)


def _answer(requests: list[Request]) -> list[Any]:
    """The results of calls of one kind. An argument that they have in common, as X is, gets no lanes."""
    function, arguments, static = requests[0]

    def in_common(first: Any, *others: Any) -> Any:
        return first if all(other is first or np.array_equal(other, first) for other in others) else None

    def as_lanes(*values: Any) -> Any:
        return np.stack(values) if in_common(*values) is None else None

    same, own = (jax.tree.map(part, *(each.arguments for each in requests)) for part in (in_common, as_lanes))
    if not jax.tree.leaves(own):
        return [wait(shared(function)(*arguments, **dict(static)))] * len(requests)
    results = jax.device_get(wait(_in_lanes(same, own, function=function, static=static)))
    return [take(results, at) for at in range(len(requests))]


@shared
@kernel(static=("function", "static"))
def _in_lanes(same: Any, own: Any, function: Callable[..., Any], static: Any) -> Any:
    def lane(own: Any) -> Any:
        arguments = jax.tree.map(lambda a, b: b if a is None else a, same, own, is_leaf=lambda a: a is None)
        return function(*arguments, **dict(static))

    return jax.vmap(lane)(own)
