"""The large workloads, for an accelerator: dense 10,000 × 100,000, and the packed study."""

import functools
import os
import tempfile
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np

import sparsejax as sj
from benchmarks import genotypes, lasso_peers, workloads
from benchmarks.measure import Settings, Timing, clock, in_new_process, in_turns, table

IN_GRAPHS = "--xla_gpu_enable_command_buffer=+WHILE,+CONDITIONAL"


class Row(NamedTuple):
    name: str
    first: float
    device: float
    host: float
    peak: float
    path: Any


def run(settings: Settings) -> None:
    if jax.default_backend() == "cpu":
        print("\nJAX finds no GPU or TPU, so the gpu suite is skipped. Install a cuda extra to run it.")
        return
    settings.run(large=large, packed=packed, graphs=graphs)


def large(settings: Settings, name: str = "large") -> None:
    _, X, y, _ = workloads.load(name, None)
    alphas = np.abs(y @ X).max() / len(y) * np.geomspace(1, 0.05, 100)
    paths = {"lasso": functools.partial(sj.lasso_path, alphas=alphas), "garrote": sj.garrote_path}
    single = X.astype(np.float32, order="C")  # As users hold it.
    rows = [_time(method, path, single, y, settings.repeats) for method, path in paths.items()]
    _report(f"`{name}`, dense", rows)

    # The others would take many minutes. At their defaults these two are less accurate than we are.
    peers = {tool: peer for tool, peer in lasso_peers.installed().items() if tool in ("adelie", "glmnet")}
    task, ours = lasso_peers.Task(X, y, alphas), rows[0]
    timings = {"sparsejax": Timing(ours.device, (ours.path.coef, ours.path.intercept))}
    timings |= {tool: peer(task, None) for tool, peer in peers.items()}
    table(
        "The lasso beside this host's CPU, at default tolerances",
        ["tool", "s", "over ours", "worst gap"],
        [[tool, s, s / ours.device, lasso_peers.worst_gap(task, *fit)] for tool, (s, fit) in timings.items()],
    )


def packed(settings: Settings, shape: tuple[int, int] = genotypes.STUDY) -> None:
    with tempfile.TemporaryDirectory() as folder:
        G, y = genotypes.simulate(Path(folder, "cohort"), *shape)
    _report(str(G), [_time(name, path, G, y, settings.repeats) for name, path in genotypes.PATHS.items()])


def graphs(settings: Settings, shape: tuple[int, int] = (2000, 20_000)) -> None:
    """By default XLA leaves loops and branches out of its CUDA graphs, so each turn waits for the host."""
    rows = []
    for label, flags in {"the host": "", "a graph": IN_GRAPHS}.items():
        with mock.patch.dict(os.environ, XLA_FLAGS=f"{os.environ.get('XLA_FLAGS', '')} {flags}".strip()):
            try:
                rows += [[label, *row] for row in in_new_process(_warm_paths, shape, settings.repeats)]
            except BrokenProcessPool:
                rows.append([label, "the process crashed", np.nan, 0])
    table(f"Warm paths on {shape[0]:,} × {shape[1]:,}", ["loops are run by", "path", "s", "converged"], rows)


def _warm_paths(shape: tuple[int, int], repeats: int) -> list[list[Any]]:
    X, y, _ = sj.datasets.make_regression(*shape, effects=20)
    placed, paths = jax.device_put(X.astype(np.float32)), (sj.lasso_path, sj.garrote_path)
    timings = in_turns({path.__name__: functools.partial(path, placed, y) for path in paths}, repeats)
    return [[name, seconds, int(path.converged.sum())] for name, (seconds, path) in timings.items()]


def _time(name: str, path: Any, X: Any, y: np.ndarray, repeats: int) -> Row:
    jobs: Any = {"device": functools.partial(path, jax.device_put(X), y), "host": lambda: path(X, y)}
    first = clock(jobs["device"])
    device, host = (timing.seconds for timing in in_turns(jobs, repeats).values())
    peak = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", np.nan) / 1e9
    return Row(name, first.seconds, device, host, peak, first.result)


def _report(title: str, rows: list[Row]) -> None:
    header = ["path", "first call s", "X on the device: s", "X on the host: s", "peak so far GB", "converged"]
    table(
        title, header, [[*row[:-1], f"{row.path.converged.sum()} of {row.path.status.size}"] for row in rows]
    )
