"""The debiased lasso: how often its intervals cover, and its time beside hidimstat's.

`--seeds FIRST COUNT` chooses the simulations of the coverage, at most 200.
"""

import functools
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import sparsejax as sj
from benchmarks import workloads
from benchmarks.lasso_peers import ADELIE, WORKERS
from benchmarks.measure import Settings, clock, table

HIDIMSTAT = ADELIE.parents[2] / "hidimstat/bin/python"
PATIENCE = 330  # Seconds, after which the peer is stopped.
MOST_SIMULATIONS = 200
ROWS, FEATURES = 240, 400
EFFECTS = np.array([1, -1, 0.6, -0.6, 0.3])  # For a standard deviation of a column, beside noise of 1.


class Coverage(NamedTuple):
    zeros: float  # The share of 95% intervals that cover, among the finite ones of features with no effect,
    effects: float  # and among those of the effects.
    infinite: float  # The share of all intervals.
    false: float  # The false discovery rate of `support_`,
    found: float  # and the share of the effects that it has.


def run(settings: Settings) -> None:
    settings.run(
        squared=functools.partial(_coverages, "squared"),
        logistic=functools.partial(_coverages, "logistic"),
        peer=_beside_hidimstat,
        large=_large,
    )


def coverage(X: np.ndarray, loss: str, seeds: Iterable[int]) -> Coverage:
    """Each seed puts the effects on new columns, and draws a new y."""
    X = X[:, X.std(axis=0) > 0]
    X, counts = ((X - X.mean(axis=0)) / X.std(axis=0)).astype(np.float32), []
    for seed in seeds:
        generator, coef = np.random.default_rng(seed), np.zeros(X.shape[1])
        coef[generator.choice(len(coef), len(EFFECTS), replace=False)] = EFFECTS
        noise = generator.normal(size=len(X)) if loss == "squared" else generator.logistic(size=len(X))
        y = X @ coef + noise
        model = sj.DebiasedLasso(loss, progress=False).fit(X, y if loss == "squared" else y > 0)
        lower, upper = model.intervals().to_numpy().T
        covers, finite, found = (lower <= coef) & (coef <= upper), np.isfinite(lower), model.support_
        masks = finite & (coef == 0), finite & (coef != 0)
        shares = np.mean(~finite), np.sum(found[coef == 0]) / max(found.sum(), 1), found[coef != 0].mean()
        counts.append([*(covers[mask].sum() for mask in masks), *(mask.sum() for mask in masks), *shares])
    means = np.mean(counts, axis=0)
    return Coverage(*(means[:2] / means[2:4]), *means[4:])


def _coverages(loss: str, settings: Settings) -> None:
    seeds, generator = settings.seeds[:MOST_SIMULATIONS], np.random.default_rng(settings.seeds[0])
    designs = {
        "independent": generator.normal(size=(ROWS, FEATURES)),
        "chained": sj.datasets.make_regression(ROWS, FEATURES, correlation=0.8, seed=seeds[0])[0],
    }
    for name in ("hapmap3_chr2", "wheat", "eyedata") if settings.data else ():
        X = workloads.stored(name, settings.data)["X"]
        first = generator.integers(max(X.shape[1] - FEATURES, 0) + 1)
        X = generator.permutation(X[:, first : first + FEATURES])[:ROWS]
        designs[name] = X if name == "eyedata" else workloads.standardize(np.where(X < 0, np.nan, X))
    rows = [[name, "{} × {}".format(*X.shape), *coverage(X, loss, seeds)] for name, X in designs.items()]
    header = ["columns", "shape", "zeros covered", "effects covered", "infinite", "FDR", "effects found"]
    table(f"95% intervals under the {loss} loss, over {len(seeds)} simulations", header, rows)


def _beside_hidimstat(settings: Settings) -> None:
    X, y, coef = sj.datasets.make_regression(500, 2000, effects=10, correlation=0.5, seed=settings.seeds[0])

    def row(name: str, seconds: float, estimates: np.ndarray, p_values: np.ndarray) -> list[Any]:
        error = np.sqrt(np.mean((estimates - coef) ** 2))
        return [name, float(seconds), error, np.mean(p_values[coef == 0] < 0.05), p_values[coef != 0].max()]

    timings = {name: clock(lambda: sj.DebiasedLasso().fit(X, y)) for name in ("ours, first call", "ours")}
    rows = [row(name, seconds, model.coef_, model.p_values_) for name, (seconds, model) in timings.items()]
    if HIDIMSTAT.exists():
        with tempfile.TemporaryDirectory() as folder:
            np.save(Path(folder, "X"), X)
            np.save(Path(folder, "y"), y)
            try:
                subprocess.run(
                    [HIDIMSTAT, WORKERS / "run_hidimstat.py", folder], check=True, timeout=PATIENCE
                )
                rows.append(row("hidimstat", *np.load(Path(folder, "result.npz")).values()))
            except subprocess.TimeoutExpired:
                rows.append(["hidimstat", f"over {PATIENCE}", "", "", ""])
    header = ["tool", "s", "RMS error", "zeros with p < 0.05", "largest p of an effect"]
    table("500 × 2,000, with ten effects", header, rows)


def _large(settings: Settings) -> None:
    draws: dict[str, Any] = {
        "chained": functools.partial(sj.datasets.make_regression, correlation=0.5),
        "genotypes": sj.datasets.make_snps,
    }
    rows = []
    for name, draw in draws.items():
        X, y, coef = draw(1000, 10_000, effects=10, seed=settings.seeds[0])
        seconds, model = clock(functools.partial(sj.DebiasedLasso(progress=False).fit, X, y))
        rows.append([name, seconds, np.mean(model.p_values_[coef == 0] < 0.05)])
    table("One call on 1,000 × 10,000", ["columns", "s", "zeros with p < 0.05"], rows)
