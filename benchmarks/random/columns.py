"""Kinds of X. Each maker takes a generator, a number of rows and a number of columns."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.random import Generator

from benchmarks import workloads

TABLES = ("birthwt", "diabetes64", "eyedata", "hitters", "pbc", "prostate", "riboflavin", "uscrime")
GENOTYPES = ("hapmap3_chr2", "mice", "susie_n3", "wheat")


def independent(generator: Generator, rows: int, count: int) -> np.ndarray:
    return generator.standard_normal((rows, count))


def chained(generator: Generator, rows: int, count: int) -> np.ndarray:
    """Each column follows the one before it."""
    X, correlation = independent(generator, count, rows), generator.choice([0.5, 0.9, 0.97])
    for j in range(1, count):
        X[j] = correlation * X[j - 1] + np.sqrt(1 - correlation**2) * X[j]
    return X.T.copy()


def factors(generator: Generator, rows: int, count: int) -> np.ndarray:
    """Three hidden causes move all columns, as in gene expression."""
    return independent(generator, rows, count) + independent(generator, rows, 3) @ independent(
        generator, 3, count
    )


def skewed(generator: Generator, rows: int, count: int) -> np.ndarray:
    return np.exp(generator.choice([0.7, 1]) * independent(generator, rows, count))


def rare(generator: Generator, rows: int, count: int) -> np.ndarray:
    """Zeros and ones. A column has from about two ones to as many as it has zeros."""
    frequency = np.exp(generator.uniform(np.log(2 / min(rows, 3000) + 0.001), np.log(0.5), count))
    return 1.0 * (generator.random((rows, count)) < frequency)


def polynomial(generator: Generator, rows: int, count: int) -> np.ndarray:
    """The first three powers of positive measurements, such as age."""
    ages = generator.uniform(20, 70, (rows, -(-count // 3)))
    return np.repeat(ages, 3, axis=1)[:, :count] ** (1 + np.arange(count) % 3)


def spectral(generator: Generator, rows: int, count: int) -> np.ndarray:
    """Mixtures of 25 broad peaks on a moving baseline."""
    centres, widths = generator.random((25, 1)), generator.uniform(0.02, 0.1, (25, 1))
    peaks = np.exp(-(((np.linspace(0, 1, count) - centres) / widths) ** 2))
    baseline = independent(generator, rows, 1)
    return independent(generator, rows, 25) @ peaks + baseline + 0.02 * independent(generator, rows, count)


def categorical(generator: Generator, rows: int, count: int) -> np.ndarray:
    """Indicators for all but the first level of factors whose levels are unevenly common."""
    blocks = list[np.ndarray]()
    while sum(block.shape[1] for block in blocks) < count:
        levels = generator.integers(2, 12)
        drawn = generator.choice(levels, rows, p=generator.dirichlet(np.full(levels, 3)))
        blocks.append(1.0 * (drawn[:, None] == np.arange(1, levels)))
    return np.hstack(blocks)[:, :count]


SIMULATED: dict[str, Callable[[Generator, int, int], np.ndarray]] = {
    maker.__name__: maker
    for maker in (independent, chained, factors, skewed, rare, polynomial, spectral, categorical)
}
REAL = {"table": TABLES, "genotypes": GENOTYPES}


def real(generator: Generator, kind: str, folder: Path, count: int) -> np.ndarray:
    """All the rows of a real X, shuffled, on at most `count` neighbouring columns."""
    X = _stored(str(generator.choice(REAL[kind])), folder)
    first = generator.integers(max(X.shape[1] - count, 0) + 1)
    X = generator.permutation(X[:, first : first + count])
    return X if kind == "table" else workloads.standardize(np.where(X < 0, np.nan, X))


@functools.cache
def _stored(name: str, folder: Path) -> np.ndarray:
    return workloads.stored(name, folder)["X"]
