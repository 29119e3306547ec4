"""Paths of the Gamma, Tweedie and negative binomial lassos beside glum's. The first seed draws the sizes."""

import functools
from typing import Any

import numpy as np
from scipy.special import xlogy
from sklearn.metrics import mean_tweedie_deviance

import sparsejax as sj
from benchmarks.lasso_peers import ADELIE
from benchmarks.measure import Settings, Timing, in_turns, table
from benchmarks.outcomes import run_peer

GLUM = ADELIE.parents[2] / "glum/bin/python"
GLUM_TOL = 1e-4  # Its default.
# Rows, columns, and the last α over the first.
SHAPES = {"long": (100_000, 50, 1e-3), "wide": (500, 3000, 0.05)}
POWER, DISPERSION = 1.5, 0.5
# Our loss, and the parameters of glum's.
LOSSES: dict[str, tuple[Any, list[float]]] = {
    "gamma": (sj.Tweedie(2), []),
    "tweedie": (sj.Tweedie(POWER), [POWER]),
    "negative_binomial": (sj.NegativeBinomial(DISPERSION), [DISPERSION]),
}
HEADER = ["loss", "tool", "s", "glum's time over it", "worst objective over the lowest, less 1"]


def run(settings: Settings) -> None:
    settings.run(**{shape: functools.partial(_beside_glum, shape) for shape in SHAPES})


def _beside_glum(shape: str, settings: Settings) -> None:
    generator, (*sizes, depth) = np.random.default_rng(settings.seeds[0]), SHAPES[shape]
    rows, features = (np.array(sizes) * generator.uniform(0.7, 1.4, 2)).astype(int)
    X, signal, _ = sj.datasets.make_regression(
        rows, features, effects=20, correlation=0.5, noise=0, seed=settings.seeds[0]
    )
    mean, lines = np.exp(1 + 0.8 * signal / signal.std()), []
    outcomes = {
        "gamma": generator.gamma(2, mean / 2),
        "tweedie": generator.gamma(generator.poisson(mean**0.5), mean**0.5),
        "negative_binomial": generator.poisson(generator.gamma(1 / DISPERSION, mean * DISPERSION)) * 1.0,
    }
    for name, y in outcomes.items():
        lines += _compare(name, X, y, depth, settings.repeats)
    table(f"100 α on {rows:,} × {features:,}", HEADER, lines)


def _compare(name: str, X: np.ndarray, y: np.ndarray, depth: float, repeats: int) -> list[list[Any]]:
    loss, parameters = LOSSES[name]
    fit = functools.partial(sj.lasso_path, X.astype(np.float32), y, loss=loss)
    alphas = float(fit(max_size=1).alphas[0]) * np.geomspace(1, depth, 100)

    def ours(**options: Any) -> tuple[np.ndarray, np.ndarray]:
        path = fit(alphas, **options)
        return np.asarray(path.coef, float), np.asarray(path.intercept, float)

    def theirs() -> Any:
        seconds, found = run_peer(GLUM, "run_glum.py", X, y, alphas, name, GLUM_TOL, parameters=parameters)
        return Timing(seconds, found and (found[0][:, 0], found[1][:, 0]))

    jobs: dict[str, Any] = {"ours": ours, "ours, tol=1e-6": functools.partial(ours, tol=1e-6)}
    for job in jobs.values():
        job()  # With compiling, it might count as too long to repeat.
    timings = in_turns(jobs | ({"glum": theirs} if GLUM.exists() else {}), repeats)
    objectives = {
        tool: [
            _loss(name, y, np.exp(X @ b + b0)) + a * abs(b).sum()
            for a, b, b0 in zip(alphas, *found, strict=True)
        ]
        for tool, (_, found) in timings.items()
        if found
    }
    lowest, peer = (
        np.min(list(objectives.values()), axis=0),
        timings.get("glum", Timing(np.nan, None)).seconds,
    )
    return [
        [name, tool, seconds, peer / seconds, np.max(objectives[tool] / lowest) - 1 if found else "stopped"]
        for tool, (seconds, found) in timings.items()
    ]


def _loss(name: str, y: np.ndarray, mean: np.ndarray) -> float:
    """Half the mean deviance."""
    if name != "negative_binomial":
        return mean_tweedie_deviance(y, mean, power=LOSSES[name][0].power) / 2
    size = 1 / DISPERSION
    return np.mean(xlogy(y, y / mean) - (y + size) * np.log((y + size) / (mean + size)))
