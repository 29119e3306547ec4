"""The shapes of data that people have. Each seed draws other sizes, which span a factor of three."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.special import expit
from sklearn import datasets

Generator = np.random.Generator


class Sample(NamedTuple):
    X: Any
    signal: np.ndarray  # Standardised.
    noise: float = 0.6
    labels: np.ndarray | None = None  # Real ones.

    def outcome(self, kind: str) -> Any:
        generator, signal = np.random.default_rng(0), self.signal
        if kind == "classes":
            return generator.binomial(1, expit(2.5 * signal)) if self.labels is None else self.labels
        if kind == "two classes":
            return self.outcome("classes") % 2
        if kind == "counts":
            return generator.poisson(np.exp(signal.clip(-3, 3)))
        if kind == "survival":
            times, events = generator.exponential(np.exp(-signal)), generator.random(len(signal)) < 0.8
            return pd.DataFrame({"event": events, "time": times})
        targets = signal[:, None] + self.noise * generator.standard_normal((len(signal), 3))
        return targets if kind == "targets" else targets[:, 0]


def _gaussian(generator: Generator, rows: int, features: int, effects: int = 10) -> Sample:
    """Neighbouring columns correlate by 0.4."""
    parts = generator.standard_normal((rows, features + 1))
    X = parts[:, 1:] + parts[:, :-1] / 2
    return Sample(X, X[:, generator.permutation(features)[:effects]].sum(axis=1))


def _text(generator: Generator, rows: int, features: int) -> Sample:
    """Tf-idf of 80 words a document, by Zipf's law. 200 of the commonest 3,000 words matter."""
    frequencies = 1 / (10 + np.arange(features))
    words = generator.choice(features, (rows, 80), p=frequencies / frequencies.sum())
    counts = scipy.sparse.coo_array(
        (np.ones(words.size), (np.indices(words.shape)[0].ravel(), words.ravel())), (rows, features)
    ).tocsr()
    X = counts * np.log(rows / (1 + (counts > 0).sum(axis=0)))
    X = (X / np.sqrt(X.power(2).sum(axis=1))[:, None]).tocsr()
    return Sample(X, X[:, generator.permutation(3000)[:200]] @ generator.standard_normal(200))


def _spectra(generator: Generator, rows: int, features: int) -> Sample:
    """25 overlapping peaks on a sloping baseline, with very little noise. The signal is one's height."""
    wavelengths, heights = np.linspace(0, 1, features), generator.lognormal(0, 0.3, (rows, 25))
    centres, widths = generator.uniform([0, 0.01], [1, 0.08], (25, 2)).T[..., None]
    baselines = generator.normal(0, [0.3, 0.2], (rows, 2)) @ wavelengths ** np.array([[0], [1]])
    X = heights @ np.exp(-(((wavelengths - centres) / widths) ** 2)) + baselines
    return Sample(X + generator.normal(0, 0.002, X.shape), heights[:, 0], 0.05)


def _real(load: Callable[..., Any]) -> Callable[[Generator, int, int], Sample]:
    def part(generator: Generator, rows: int, _: int) -> Sample:
        X, labels = load(return_X_y=True)
        chosen = generator.permutation(len(X))[:rows]
        return Sample(X[chosen], labels[chosen] * 1.0, labels=labels[chosen])

    return part


SHAPES: dict[str, tuple[Callable[[Generator, int, int], Sample], int, int]] = {
    "tiny": (_gaussian, 80, 20),
    "small": (_gaussian, 160, 600),
    "cancer": (_real(datasets.load_breast_cancer), 455, 30),
    "digits": (_real(datasets.load_digits), 1437, 64),
    "spectra": (_spectra, 160, 700),
    "block": (functools.partial(_gaussian, effects=50), 16_000, 1000),
    "long": (_gaussian, 240_000, 50),
    "text": (_text, 8000, 50_000),
}


def draw(name: str, seed: int) -> Sample:
    generator, (make, *typical) = np.random.default_rng([seed, *name.encode()]), SHAPES[name]
    rows, features = (typical * 3 ** generator.uniform(-0.5, 0.5, 2)).astype(int)
    sample = make(generator, rows, features)
    return sample._replace(signal=(sample.signal - sample.signal.mean()) / sample.signal.std())
