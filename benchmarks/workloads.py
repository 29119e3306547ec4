"""The benchmark's problems. Columns are standardised, and X is float64 in column-major order."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

import sparsejax as sj

# Samples, features, and the correlation of neighbours.
GAUSSIAN = {"wide": (1000, 20000, 0.3), "tall": (50000, 500, 0.7), "large": (10000, 100000, 0.3)}
# The file, samples, features, and the linkage of the stand-in.
GENOTYPES = {
    "poster": ("hapmap3_chr2", 928, 2399, 0.7),
    "hapmap": ("hapmap3_chr2", 1011, 20000, 0.7),
    "mice": ("mice", 1814, 10346, 0.99),
}


class Workload(NamedTuple):
    label: str  # Says so if the data are a stand-in.
    X: np.ndarray
    y: np.ndarray
    coef: np.ndarray | None  # None where y is real.


def load(name: str, data: Path | None, seed: int = 0) -> Workload:
    label = name
    if name in GAUSSIAN:
        samples, features, correlation = GAUSSIAN[name]
        X = sj.datasets.make_regression(samples, features, correlation=correlation)[0]
    else:
        file, samples, features, linkage = GENOTYPES[name]
        if data is None:
            label, X = (
                f"{name} (simulated stand-in)",
                sj.datasets.make_snps(samples, features, linkage=linkage)[0],
            )
        else:
            with np.load(data / f"{file}.npz") as stored:
                calls = stored["X"][:samples, :features]
                X = np.where(calls < 0, np.nan, calls)
                if name == "mice":
                    return Workload(label, standardize(X), stored["y"], None)
    X = standardize(X)
    return Workload(label, X, *(random_effects if name == "poster" else even_effects)(X, seed))


def stored(name: str, data: Path | None) -> dict[str, np.ndarray]:
    """The arrays of a real data set."""
    assert data is not None
    with np.load(data / f"{name}.npz") as arrays:
        return dict(arrays)


def standardize(X: np.ndarray) -> np.ndarray:
    """Centre and scale the columns; a NaN becomes its column's mean."""
    X = np.array(X, np.float64, order="F")
    X -= np.nanmean(X, axis=0)
    np.nan_to_num(X, copy=False)
    spread = X.std(axis=0)
    X /= np.where(spread > 0, spread, 1)
    return X


def random_effects(X: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """y and its coefficients: 20 effects of 1 at random places, and noise of sd 2."""
    generator = np.random.default_rng([1, seed])
    coef = np.zeros(X.shape[1])
    coef[generator.choice(len(coef), 20, replace=False)] = 1
    return X @ coef + 2 * generator.standard_normal(len(X)), coef


def even_effects(X: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """y and its coefficients: 50 evenly spaced effects of 1, at a signal-to-noise ratio of 5."""
    coef = np.zeros(X.shape[1])
    coef[np.linspace(0, len(coef) - 1, 50).round().astype(int)] = 1
    signal = X @ coef
    return signal + np.sqrt(signal.var() / 5) * np.random.default_rng([1, seed]).standard_normal(len(X)), coef
