"""The lasso as other tools fit it, and a float64 duality gap to hold them all to.

`make peers` installs them. adelie and glmnet live in environments of their own, under `.peers`.
"""

import importlib.util
import json
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit, xlogy
from sklearn.linear_model import lasso_path

from benchmarks.measure import Timing

WORKERS = Path(__file__).parent / "workers"
ADELIE = Path(__file__).parent.parent / ".peers/adelie/bin/python"
RSCRIPT = Path(__file__).parent.parent / ".peers/r/bin/Rscript"


class Task(NamedTuple):
    """A path to fit, with an intercept, on each subset of rows in turn."""

    X: np.ndarray
    y: np.ndarray
    alphas: np.ndarray
    logistic: bool = False
    subsets: np.ndarray | None = None  # (S, N) masks. By default, one of all rows.
    group_size: int = 1  # Of neighbouring columns. adelie alone fits groups.

    @property
    def masks(self) -> np.ndarray:
        return np.ones((1, len(self.y)), bool) if self.subsets is None else self.subsets


# From a task and a tolerance (None for the tool's default) to the time, and the last (coef, intercept).
Peer = Callable[[Task, float | None], Timing]


def installed() -> dict[str, Peer]:
    peers = {
        "adelie": (_adelie, ADELIE.exists()),
        "glmnet": (_glmnet, RSCRIPT.exists()),
        "celer": (_celer, importlib.util.find_spec("celer") is not None),
        "scikit-learn": (_scikit_learn, True),
    }
    if missing := [name for name, (_, present) in peers.items() if not present]:
        print(f"\nNot installed, so not compared: {', '.join(missing)}. `make peers` installs them.")
    return {name: peer for name, (peer, present) in peers.items() if present}


def worst_gap(task: Task, coef: np.ndarray, intercept: np.ndarray) -> float:
    """The largest duality gap on a path fitted to all rows, over the objective of the empty model."""
    X, y, alphas = task.X.astype(np.float64, copy=False), task.y, task.alphas
    coef = np.asarray(coef, np.float64)
    if len(coef) < len(alphas):
        return np.inf
    linear = coef @ X.T + np.asarray(intercept, np.float64)[:, None]
    residual = y - (expit(linear) if task.logistic else linear)
    slope = expit(linear) * expit(-linear) if task.logistic else np.ones_like(linear)
    residual -= slope * (residual.sum(axis=1) / slope.sum(axis=1))[:, None]  # Dual points sum to zero.

    def lengths(rows: np.ndarray) -> np.ndarray:
        return np.linalg.norm(rows.reshape(len(rows), -1, task.group_size), axis=2)

    prices = alphas * np.sqrt(task.group_size)
    dual_point = residual / np.maximum(1, lengths(residual @ X).max(axis=1) / len(y) / prices)[:, None]
    if task.logistic:
        loss, dual = np.logaddexp(0, linear) - y * linear, _entropy(np.clip(y - dual_point, 0, 1))
        empty = _entropy(y.mean())
    else:
        loss, dual, empty = (y - linear) ** 2 / 2, dual_point * y - dual_point**2 / 2, y.var() / 2
    return float(np.max((loss - dual).mean(axis=1) + prices * lengths(coef).sum(axis=1)) / empty)


def _entropy(p: np.ndarray) -> np.ndarray:
    return -xlogy(p, p) - xlogy(1 - p, 1 - p)


def _elsewhere(task: Task, tol: float | None, program: Path, worker: str, *arguments: str) -> Timing:
    rows, features = task.X.shape
    job = {
        "rows": rows,
        "features": features,
        "tol": tol,
        "logistic": task.logistic,
        "group_size": task.group_size,
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.json").write_text(json.dumps(job))
        for name, array in {"X": task.X.T, "y": task.y, "alphas": task.alphas, "subsets": task.masks}.items():
            np.ascontiguousarray(array, np.float64).tofile(Path(folder, name))
        subprocess.run([program, WORKERS / worker, folder, *arguments], check=True)
        output = np.fromfile(Path(folder, "result"))
    path = output[1:].reshape(-1, 1 + features)
    return Timing(float(output[0]), (path[:, 1:], path[:, 0]))


def _adelie(task: Task, tol: float | None) -> Timing:
    return _elsewhere(task, tol, ADELIE, "run_adelie.py")


def _glmnet(task: Task, tol: float | None) -> Timing:
    family = "binomial" if task.logistic else "gaussian"
    return _elsewhere(task, tol, RSCRIPT, "run_glmnet.R", str(tol or 0), family)


def _here(task: Task, fit: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Timing:
    """Time a tool whose path function fits no intercept. The workloads' columns are centred already."""
    start = time.perf_counter()
    for rows in task.masks:
        X, y = task.X, task.y[rows]
        if not rows.all():
            X = np.asfortranarray(X[rows] - X[rows].mean(axis=0))
        with warnings.catch_warnings(action="ignore"):  # The gap is checked afterwards.
            coef = fit(X, y - y.mean()).T
    seconds = time.perf_counter() - start
    return Timing(seconds, (coef, y.mean() - coef @ task.X[rows].mean(axis=0)))


def _celer(task: Task, tol: float | None) -> Timing:
    from celer import celer_path

    return _here(
        task, lambda X, y: celer_path(X, y, "lasso", alphas=task.alphas, tol=tol or 1e-6, prune=1)[1]
    )


def _scikit_learn(task: Task, tol: float | None) -> Timing:
    return _here(
        task, lambda X, y: lasso_path(X, y, alphas=task.alphas, tol=tol or 1e-4, max_iter=100_000)[1]
    )
