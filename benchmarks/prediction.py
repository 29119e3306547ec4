"""The prediction suite: held-out R² of the plain call, on ten real and half-simulated data sets."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import sparsejax as sj
from benchmarks import workloads
from benchmarks.measure import Settings, table

MODELS: dict[str, Callable[[], Any]] = {
    "shrinkage": lambda: sj.AdaptiveShrinkage(progress=False),
    "garrote": lambda: sj.VariationalGarrote(progress=False),
    "lasso": lambda: sj.Lasso(progress=False),
    "ridge": lambda: sj.Ridge(progress=False),
}


def run(settings: Settings) -> None:
    if settings.data is None:
        print("\nThe prediction suite needs --data, so it is skipped.")
        return
    methods, names, scores = settings.parts(MODELS), [], []
    for name, X, y, splits in data_sets(settings.data):
        names.append(f"{name}, {len(X)} × {X.shape[1]}")
        scores.append([held_out(MODELS[method], X, y, splits) for method in methods])
    rows = zip([*names, "mean"], [*scores, np.mean(scores, axis=0)], strict=True)
    table("Held-out R²", ["data", *methods], [[name, *(f"{r:.3f}" for r in row)] for name, row in rows])


def data_sets(folder: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray, int]]:
    """Each one's name, X, y, and how many times it is split."""
    for name in ("hitters", "diabetes64", "eyedata", "riboflavin"):
        stored = workloads.stored(name, folder)
        yield name, stored["X"], stored["y"], 6
    stored = workloads.stored("wheat", folder)
    yield "wheat", stored["X"], stored["Y"][:, 0], 3
    stored = workloads.stored("hapmap3_chr2", folder)
    calls = stored["X"][:, :2400]
    standard = workloads.standardize(np.where(calls < 0, np.nan, calls))
    filled = np.where(calls < 0, np.nanmean(np.where(calls < 0, np.nan, calls), axis=0), calls)
    for effects in (10, 100, 2400):
        generator, coef = np.random.default_rng(effects), np.zeros(2400)
        coef[generator.choice(2400, effects, replace=False)] = generator.standard_normal(effects)
        signal = standard @ coef
        yield (
            f"hapmap with {effects} effects",
            filled,
            signal / signal.std() + generator.standard_normal(len(signal)),
            3,
        )
    stored = workloads.stored("mice", folder)
    for trait in (1, 4):
        known = np.isfinite(y := stored["Y"][:, trait])
        yield f"mice, trait {trait}", stored["X"][known, ::4], y[known], 2


def held_out(make: Callable[[], Any], X: np.ndarray, y: np.ndarray, splits: int) -> float:
    """The errors on random fifths are pooled, against those of each training mean."""
    errors = np.zeros(2)
    for seed in range(splits):
        test, train = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) // 5])
        predictions = make().fit(X[train].astype(np.float32), y[train]).predict(X[test].astype(np.float32))
        errors += [np.sum((y[test] - guess) ** 2) for guess in (predictions, y[train].mean())]
    return float(1 - errors[0] / errors[1])
