"""The study's problems. Every seed is a draw's or a batch's number, counted from 0."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import entropy

import sparsejax as sj
from benchmarks import workloads
from benchmarks.garrote_accuracy import EXAMPLES
from benchmarks.workloads import standardize

BATCH = 20  # Draws that are fitted together.
POOL = 500  # Rows and columns of the X that a batch of the sample-size experiment draws from.


class Draws(NamedTuple):
    """T problems, each with its own true coefficients, noise and split of the rows."""

    X: np.ndarray  # (T, rows, D), or (rows, D) if they share it.
    y: np.ndarray  # (T, rows)
    coef: np.ndarray  # (T, D)
    place: np.ndarray  # (T, rows), or (rows,) if they share it: where each row comes in the split.
    training: int  # The first rows train, the next validate, and the rest test.
    validating: int

    def rows(self, start: int, stop: float) -> np.ndarray:
        """(T, rows), true for the rows in that range of places."""
        return np.broadcast_to((start <= self.place) & (self.place < stop), self.y.shape)


def example(number: int, count: int) -> Iterator[Draws]:
    active, correlation = EXAMPLES[number]
    effects = np.isin(np.arange(100), active)
    for first in range(0, count, BATCH):
        problems = [
            sj.datasets.make_regression(500, 100, effects=effects, correlation=correlation, seed=seed)
            for seed in range(first, first + BATCH)
        ]
        X, y, coef = map(np.stack, zip(*problems, strict=True))
        yield Draws(X, y, coef, np.arange(500), 50, 50)


def inconsistent(effects: tuple[int, ...], count: int) -> Iterator[Draws]:
    """The third input is a mix of the first two, and has no effect of its own."""
    for batch in range(count // BATCH):
        first, second, own, noise = np.random.default_rng(batch).standard_normal((4, BATCH, 3000))
        X = np.stack([first, second, (2 * first + 2 * second + own) / 3], axis=-1)
        yield Draws(X, X @ effects + noise, np.tile(effects, (BATCH, 1)), np.arange(3000), 1000, 1000)


def among_features(features: int, count: int) -> Iterator[Draws]:
    """Five effects of 1 among independent inputs. A batch shares X, and each draw has its own five."""
    for batch in range(count // BATCH):
        generator = np.random.default_rng([features, batch])
        X = generator.standard_normal((600, features))
        coef = generator.permuted(np.tile(np.arange(features) < 5, (BATCH, 1)), axis=1).astype(float)
        y = coef @ X.T + generator.normal(0, np.sqrt(0.5), (BATCH, 600))
        yield Draws(X, y, coef, np.arange(600), 100, 100)


def from_pool(X: np.ndarray | None, active: int, samples: int) -> Draws:
    """Effects of 1 to `active`, on rows of X drawn at random. With no X the inputs are Gaussian."""
    generator = np.random.default_rng([active, samples])
    X = generator.standard_normal((POOL, POOL)) if X is None else generator.permutation(X)[:POOL]
    clash = np.abs(np.corrcoef(X.T)) > 0.9
    coef = np.zeros((BATCH, POOL))
    for effects in coef:
        chosen: list[int] = []
        for feature in generator.permutation(POOL):
            if len(chosen) < active and not clash[feature, chosen].any():
                chosen.append(feature)
        if len(chosen) < active:
            raise SystemExit(f"Fewer than {active} SNPs are correlated at most 0.9. Pass less linked ones.")
        effects[chosen] = np.arange(1, active + 1)
    y = coef @ X.T + generator.standard_normal((BATCH, POOL))
    place = generator.permuted(np.tile(np.arange(POOL), (BATCH, 1)), axis=1)
    return Draws(X, y, coef, place, samples, samples // 10)


def snps(data: Path | None) -> tuple[str, np.ndarray]:
    """A label, and the first 500 SNPs whose genotypes have an entropy of 0.9 nats or more, standardised."""
    if data is None:
        label, calls = "SNPs (simulated stand-in)", sj.datasets.make_snps(1011, 5000, linkage=0.7)[0]
    else:
        stored = workloads.stored("hapmap3_chr2", data)
        label, calls = "HapMap SNPs", stored["X"]
    varied = entropy([np.sum(calls == call, axis=0) for call in range(3)]) >= 0.9
    calls = calls[:, varied][:, :POOL]
    return label, standardize(np.where(calls < 0, np.nan, calls))
