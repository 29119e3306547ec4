"""The large workloads, for an accelerator: dense 10,000 × 100,000, and the packed study."""

import functools
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

import sparsejax as sj
from benchmarks import genotypes, lasso_peers, workloads
from benchmarks.measure import Settings, clock, in_turns, table

HEADER = ["path", "first call s", "X on the device: s", "X on the host: s", "converged"]


def run(settings: Settings) -> None:
    if jax.default_backend() == "cpu":
        print("\nJAX finds no GPU or TPU, so the gpu suite is skipped. Install a cuda extra to run it.")
        return
    parts: dict[str, Any] = {"large": large, "packed": packed}
    for part in settings.parts(parts):
        parts[part](settings.repeats)


def large(repeats: int, name: str = "large") -> None:
    _, X, y, _ = workloads.load(name, None)
    alphas = np.abs(y @ X).max() / len(y) * np.geomspace(1, 0.05, 100)
    paths = {"lasso": functools.partial(sj.lasso_path, alphas=alphas), "garrote": sj.garrote_path}
    rows = [_time(method, path, X.astype(np.float32), y, repeats) for method, path in paths.items()]
    table(f"`{name}`, dense", HEADER, rows)

    # A peer takes minutes here, so each runs once. At their defaults they are less accurate than we are.
    task, ours, peers = lasso_peers.Task(X, y, alphas), rows[0][2], []
    for tool, peer in lasso_peers.installed().items():
        seconds, result = peer(task, None)
        peers.append([tool, seconds, seconds / ours, lasso_peers.worst_gap(task, *result)])
    table(
        "The lasso on this host's CPU, at default tolerances", ["tool", "s", "over ours", "worst gap"], peers
    )


def packed(repeats: int, shape: tuple[int, int] = genotypes.STUDY) -> None:
    with tempfile.TemporaryDirectory() as folder:
        G, y = genotypes.simulate(Path(folder, "cohort"), *shape)
    table(str(G), HEADER, [_time(name, path, G, y, repeats) for name, path in genotypes.PATHS.items()])


def _time(name: str, path: Any, X: Any, y: np.ndarray, repeats: int) -> list[Any]:
    jobs: Any = {"device": functools.partial(path, jax.device_put(X), y), "host": lambda: path(X, y)}
    first = clock(jobs["device"])
    warm = [timing.seconds for timing in in_turns(jobs, repeats).values()]
    return [name, first.seconds, *warm, f"{first.result.converged.sum()} of {first.result.status.size}"]
