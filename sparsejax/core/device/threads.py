"""Jobs that each use one core, on all the host's cores."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
from threadpoolctl import ThreadpoolController

Result = TypeVar("Result")
BATCHES = 256  # Handing a job to a thread can cost more than doing it, so many go together.


_libraries = functools.cache(ThreadpoolController)


def one_thread() -> contextlib.AbstractContextManager[Any]:
    """Small decompositions gain little from more BLAS threads, and on a busy machine wait long for them."""
    return _libraries().limit(limits=1)


def in_threads(function: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
    """`map`, with one BLAS thread for each job."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    jobs = list(items)
    step, device, x64 = 1 + len(jobs) // BATCHES, jax.default_device.value, jax.enable_x64.value

    def run(first: int) -> list[Result]:
        with jax.default_device(device), jax.enable_x64(x64):  # Each thread has its own settings.
            return list(map(function, jobs[first : first + step]))

    with one_thread(), ThreadPoolExecutor(cores) as pool:
        return [result for batch in pool.map(run, range(0, len(jobs), step)) for result in batch]
