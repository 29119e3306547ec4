"""Clocks, memory gauges and tables."""

import contextlib
import ctypes
import multiprocessing
import os
import platform
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax

Job = Callable[[], Any]

LONG_RUN = 20.0  # Seconds. A job this slow is timed once, with no warm-up.
LONG_PEER_RUN = 4.0  # The same for a peer that times itself, since that has nothing to compile.


class Settings(NamedTuple):
    data: Path | None
    repeats: int
    only: str = ""  # One part of the suite, if it has parts.
    seeds: range = range(500)  # Of the random problems.

    def parts(self, names: Collection[str]) -> list[str]:
        if self.only and self.only not in names:
            raise SystemExit(f"The suite has no part {self.only!r}. Choose from {', '.join(names)}.")
        return [self.only] if self.only else list(names)

    def run(self, **parts: Callable[["Settings"], None]) -> None:
        for name in self.parts(parts):
            parts[name](self)


class Timing(NamedTuple):
    seconds: float
    result: Any


class FirstCall(NamedTuple):
    extra_seconds: float  # Over a warm call.
    megabytes: float  # The peak during a warm call, beyond its inputs.


def hardware() -> str:
    cpu = re.search(r"model name\s*: (.*)", _proc("cpuinfo"))
    return (
        f"{cpu[1] if cpu else platform.processor()}, {os.cpu_count()} cores; "
        f"JAX {jax.__version__} on {jax.devices()[0].device_kind}; Python {platform.python_version()}"
    )


def clock(job: Job) -> Timing:
    """Time a job. A peer may time itself, and return a `Timing`."""
    return _clock(job)[0]


def _clock(job: Job) -> tuple[Timing, bool]:
    """Also says whether the run was too long to repeat."""
    start = time.perf_counter()
    result = jax.block_until_ready(job())
    if isinstance(result, Timing):
        return result, result.seconds > LONG_PEER_RUN
    seconds = time.perf_counter() - start
    return Timing(seconds, result), seconds > LONG_RUN


def in_turns(jobs: dict[str, Job], repeats: int) -> dict[str, Timing]:
    """The median warm time of each job. They take turns, so that a drift in the machine hits all alike."""
    first: dict[str, Timing] = {}
    times: dict[str, list[float]] = {}
    for name, job in jobs.items():
        first[name], long = _clock(job)
        if not long:
            times[name] = []
    for _ in range(repeats):
        for name, seconds in times.items():
            time.sleep(0.2)  # Lets the last job's BLAS threads stop spinning.
            seconds.append(clock(jobs[name]).seconds)
    return first | {name: first[name]._replace(seconds=statistics.median(t)) for name, t in times.items()}


@contextlib.contextmanager
def own_cache() -> Iterator[None]:
    """Give the processes started inside a cache of their own, which is empty at first."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, SPARSEJAX_CACHE=folder):
        yield


def first_call(make_job: Callable[..., Job], *arguments: Any) -> FirstCall:
    """Time and memory of `make_job(*arguments)()`, in a new process with an empty cache."""
    with own_cache():
        return in_new_process(_first_call, make_job, arguments)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_megabytes(reset: bool = False) -> float:
    """The most host memory that this process has held, or with `reset`, what it holds now."""
    if reset and _proc("self/status"):
        ctypes.CDLL(None).malloc_trim(0)  # Or the next call would reuse freed memory unseen.
        Path("/proc/self/clear_refs").write_text("5")
    return _resident("VmHWM")


def table(title: str, header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Print a Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    cells = [[f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    print(f"\n### {title}\n")
    for line in cells:
        print("| " + " | ".join(map(str.ljust, line, widths)) + " |", flush=True)


def _first_call(make_job: Callable[..., Job], arguments: tuple[Any, ...]) -> FirstCall:
    job, device = make_job(*arguments), jax.devices()[0]
    cold = clock(job).seconds
    before = peak_megabytes(reset=True)
    warm = clock(job).seconds
    on_device = device.memory_stats()
    return FirstCall(
        cold - warm, on_device["peak_bytes_in_use"] / 1e6 if on_device else _resident("VmHWM") - before
    )


def _resident(field: str) -> float:
    """Megabytes, or NaN where there is no /proc."""
    match = re.search(rf"{field}:\s*(\d+) kB", _proc("self/status"))
    return int(match[1]) * 1024 / 1e6 if match else float("nan")


def _proc(name: str) -> str:
    path = Path("/proc", name)
    return path.read_text() if path.exists() else ""
