"""Many small NumPy jobs on all the host's cores."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

Result = TypeVar("Result")


def in_threads(function: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
    """`map`, with one BLAS thread for each job, since small decompositions gain little from more."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with threadpool_limits(1), ThreadPoolExecutor(cores) as pool:
        return list(pool.map(function, items))
