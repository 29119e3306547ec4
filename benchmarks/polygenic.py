"""Whether a background of small effects is told from large ones, among relatives."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import sparsejax as sj
from benchmarks import workloads
from benchmarks.measure import Settings, clock, table

TRAITS = 8
LOSSES, CHILDREN, VARIANTS = 1500, 4, 8000
LINKED = 0.7  # A selection that correlates this much with a large effect has found it.

NUMBERS: dict[str, Callable[..., Any]] = {"garrote": sj.VariationalGarrote, "SuSiE": sj.SuSiE}
CLASSES: dict[str, Callable[..., Any]] = {"logistic garrote, 30% cases": sj.LogisticGarrote}


def run(settings: Settings) -> None:
    if settings.data is None:
        print("\nThe polygenic suite needs --data, so it is skipped.")
        return
    stored = workloads.stored("mice", settings.data)
    mice = stored["X"]
    settings.run(
        small=lambda _: _compare("mice", mice, 0, TRAITS),
        mixed=lambda _: _compare("mice", mice, 10, TRAITS // 2),
        families=lambda _: _compare(f"{LOSSES} families of {CHILDREN}", _siblings(), 5, 2),
    )


def _siblings() -> np.ndarray:
    """Unlinked calls. Each child has one of each parent's two alleles."""
    generator = np.random.default_rng(0)
    frequency = generator.uniform(0.1, 0.5, VARIANTS)
    calls = np.zeros((LOSSES, CHILDREN, VARIANTS), np.int8)
    for _parent in range(2):
        alleles = generator.random((2, LOSSES, 1, VARIANTS), np.float32) < frequency
        calls += np.where(generator.integers(0, 2, calls.shape, bool), *alleles)
    return calls.reshape(-1, VARIANTS)


def _trait(X: np.ndarray, effects: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Small effects at every variant explain half of what the large ones leave. These explain 3% each."""
    generator = np.random.default_rng([effects, seed])
    causal = generator.choice(X.shape[1], effects, replace=False)
    small = X @ generator.standard_normal(X.shape[1], np.float32)
    rest = (small / small.std() + generator.standard_normal(len(X))) / np.sqrt(2)
    return np.sqrt(0.03) * X[:, causal].sum(axis=1) + np.sqrt(1 - 0.03 * effects) * rest, causal


def _compare(name: str, calls: np.ndarray, effects: int, traits: int) -> None:
    X, G, rows = workloads.standardize(calls).astype(np.float32), sj.Genotypes(calls), []
    for method, make in (NUMBERS | CLASSES).items():
        counts = []
        for seed in range(traits):
            y, causal = _trait(X, effects, seed)
            y = y > np.quantile(y, 0.7) if method in CLASSES else y
            seconds, model = clock(functools.partial(make(progress=False).fit, G, y))
            linked = np.abs(X[:, causal].T @ X) > LINKED * len(X)
            sets = model.credible_sets().groupby("set")["feature"]
            true_sets = [linked[:, G.variants["id"].isin(members)].any() for _, members in sets]
            found, false = linked[:, model.support_].any(axis=1), model.support_ & ~linked.any(axis=0)
            counts.append(
                [found.sum(), false.sum(), true_sets.count(False), model.background_share_, seconds]
            )
        rows.append([method, *map(float, np.mean(counts, axis=0))])
    header = ["method", "effects found", "false loci", "false sets", "background's share", "s"]
    table(f"The mean of {traits} traits with {effects} large effects, on {name}", header, rows)
