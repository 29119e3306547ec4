"""MCP, SCAD and Huber's loss beside skglm, and the multi-task lasso beside scikit-learn.

Each tool follows one path with warm starts. A peer is timed at each of `TOLERANCES` until its objective is as
low as ours.
"""

import functools
import importlib.util
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import huber
from sklearn import linear_model

import sparsejax as sj
from benchmarks import workloads
from benchmarks.measure import Settings, in_turns, table

POINTS, DEPTH = 100, 0.05  # The last α over the first. Further on, these fits all but interpolate.
TARGETS, OUTLIERS = 20, 0.04
TOLERANCES = (1e-2, 1e-3, 1e-4, 1e-6)
AS_LOW = 1e-5  # Of the empty model's objective, on average along the path.

Fit = tuple[np.ndarray, np.ndarray]  # Coefficients (L, *targets, D), and intercepts.


def run(settings: Settings) -> None:
    settings.run(
        mcp=functools.partial(_concave, "mcp", 3.0),
        scad=functools.partial(_concave, "scad", 3.7),
        huber=_huber,
        multitask=_multitask,
    )


def _concave(penalty: str, concavity: float, settings: Settings) -> None:
    """Tools may reach different stationary points, so no tolerance need make their objectives agree."""
    _, X, y, _ = workloads.load("wide", None)
    alphas = _grid(X, y - y.mean())

    def objective(alpha: float, coef: np.ndarray, intercept: np.ndarray) -> float:
        size = np.minimum(np.abs(coef), concavity * alpha)
        lost = size**2 / concavity if penalty == "mcp" else (size - alpha).clip(0) ** 2 / (concavity - 1)
        return np.mean((y - X @ coef - intercept) ** 2) / 2 + np.sum(alpha * size - lost / 2)

    ours = functools.partial(sj.lasso_path, X.astype(np.float32), y, alphas, penalty=penalty)
    peer = _skglm(X, y, alphas, ("Quadratic",), ("MCPenalty" if penalty == "mcp" else "SCAD", concavity))
    _compare(penalty.upper(), {"ours": ours}, "skglm", peer, alphas, objective, settings)


def _huber(settings: Settings) -> None:
    _, X, y, coef = workloads.load("wide", None)
    threshold = 1.345 * np.std(y - X @ coef)
    y[: int(OUTLIERS * len(y))] += 10 * y.std()
    alphas = _grid(X, (y - np.median(y)).clip(-threshold, threshold))

    def objective(alpha: float, coef: np.ndarray, intercept: np.ndarray) -> float:
        return huber(threshold, y - X @ coef - intercept).mean() + alpha * np.abs(coef).sum()

    ours = functools.partial(sj.lasso_path, X.astype(np.float32), y, alphas)
    jobs: dict[str, Callable[[], Any]] = {
        "ours": functools.partial(ours, loss=sj.Huber(threshold)),
        "ours, at its own threshold": functools.partial(ours, loss="huber"),
    }
    peer = _skglm(X, y, alphas, ("Huber", threshold), ("L1",))
    _compare("Huber's lasso", jobs, "skglm", peer, alphas, objective, settings)


def _multitask(settings: Settings) -> None:
    _, X, _, coef = workloads.load("wide", None)
    assert coef is not None
    generator = np.random.default_rng(0)
    signal = X @ (coef[:, None] * generator.standard_normal((len(coef), TARGETS)))
    Y = signal + np.sqrt(signal.var() / 5) * generator.standard_normal(signal.shape)
    Y -= Y.mean(axis=0)
    alphas = _grid(X, Y)

    def objective(alpha: float, coef: np.ndarray, intercept: np.ndarray) -> float:
        return (
            np.sum((Y - X @ coef.T - intercept) ** 2) / (2 * len(Y))
            + alpha * np.linalg.norm(coef, axis=0).sum()
        )

    def peer(tol: float) -> Fit:
        coef = linear_model.lasso_path(X, Y, alphas=alphas, tol=tol, max_iter=10**5)[1]
        return np.moveaxis(coef, -1, 0), np.zeros((POINTS, TARGETS))

    ours = functools.partial(sj.lasso_path, X.astype(np.float32), Y, alphas, loss="multitask")
    _compare(
        f"the lasso of {TARGETS} tasks", {"ours": ours}, "scikit-learn", peer, alphas, objective, settings
    )


def _grid(X: np.ndarray, residual: np.ndarray) -> np.ndarray:
    gradient = X.T @ residual.reshape(len(X), -1) / len(X)
    return np.linalg.norm(gradient, axis=1).max() * np.geomspace(1, DEPTH, POINTS)


def _skglm(
    X: np.ndarray, y: np.ndarray, alphas: np.ndarray, loss: tuple[Any, ...], penalty: tuple[Any, ...]
) -> Callable[[float], Fit] | None:
    """`loss` and `penalty` are the names of its classes, each followed by its parameters other than α."""
    if importlib.util.find_spec("skglm") is None:
        print("\nskglm is not installed, so it is not compared.")
        return None
    skglm = importlib.import_module("skglm")

    def path(tol: float, alphas: np.ndarray = alphas) -> Fit:
        datafit, shape = getattr(skglm.datafits, loss[0])(*loss[1:]), getattr(skglm.penalties, penalty[0])
        solver, fitted, fits = skglm.solvers.AndersonCD(tol=tol), np.zeros(len(y)), [np.zeros(X.shape[1] + 1)]
        for alpha in alphas:
            fits.append(solver.solve(X, y, datafit, shape(alpha, *penalty[1:]), fits[-1].copy(), fitted)[0])
        return np.array(fits)[1:, :-1], np.array(fits)[1:, -1]

    path(1e-2, alphas[:5])  # It compiles.
    return path


def _compare(
    title: str,
    ours: dict[str, Callable[[], Any]],
    name: str,
    peer: Callable[[float], Fit] | None,
    alphas: np.ndarray,
    objective: Callable[..., float],
    settings: Settings,
) -> None:
    def objectives(coef: Any, intercept: Any) -> np.ndarray:
        return np.array(list(map(objective, alphas, np.asarray(coef, float), np.asarray(intercept, float))))

    timings = in_turns(ours, settings.repeats)
    seconds, path = timings["ours"]
    own = objectives(path.coef, path.intercept)
    rows = [
        [label, s, s / seconds, f"{np.sum(fit.converged)} converged", "", ""]
        for label, (s, fit) in timings.items()
    ]
    for tol in TOLERANCES if peer else ():
        assert peer is not None
        with warnings.catch_warnings(action="ignore"):
            s, fit = in_turns({"": functools.partial(peer, tol)}, settings.repeats)[""]
        excess = (objectives(*fit) - own) / own[0]
        rows.append([f"{name}, tol {tol:g}", s, s / seconds, excess.mean(), excess.min(), excess.max()])
        if excess.mean() <= AS_LOW:
            break
    header = ["tool", "s", "over ours", "objective less ours, over the empty model's: mean", "least", "most"]
    table(f"{POINTS} α of {title} on wide", header, rows)
