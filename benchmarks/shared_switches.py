"""The garrote with a switch for each group, or for all targets, beside the lassos that do the same job.

Each row of a table has `--repeats` × 4 draws, which start at the first seed.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import sparsejax as sj
from benchmarks.measure import Settings, in_turns, table

BINS = (0, 0.01, 0.1, 0.5, 0.9, 0.99, 1.001)
SIZES = (1, 2, 5, 10, 20)
TARGETS, T_STATISTIC = 20, 2.5


class Draw(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    coef: np.ndarray  # (D,) or (T, D).
    labels: np.ndarray  # (D,) each column's switch.

    def by_switch(self, values: np.ndarray) -> np.ndarray:
        return np.atleast_2d(values).max(axis=0)[np.unique(self.labels, return_index=True)[1]]

    @property
    def truth(self) -> np.ndarray:
        return self.by_switch(self.coef != 0)

    def counts(self, support: np.ndarray) -> tuple[int, int]:
        """The true and the false switches that a support has."""
        found = np.bincount(self.labels, np.atleast_2d(support).any(axis=0)) > 0
        return int(np.sum(found & self.truth)), int(np.sum(found & ~self.truth))


def run(settings: Settings) -> None:
    settings.run(groups=groups, nulls=nulls, speed=speed, targets=targets, calibration=calibration)


def columns(generator: np.random.Generator, rows: int, features: int, correlation: float) -> np.ndarray:
    X = generator.normal(size=(features, rows))
    for at in range(1, features):
        X[at] = correlation * X[at - 1] + (1 - correlation**2) ** 0.5 * X[at]
    return X.T.astype(np.float32)


def grouped(seed: int, rows: int, count: int, sizes: tuple[int, ...], correlation: float) -> Draw:
    """Eight groups have effects, which add from 15 to 120 to their χ², so that some cannot be found."""
    generator = np.random.default_rng(seed)
    labels = np.repeat(np.arange(count), np.resize(sizes, count))
    X, coef = columns(generator, rows, len(labels), correlation), np.zeros(len(labels))
    for group, gain in zip(generator.choice(count, 8, replace=False), np.geomspace(15, 120, 8), strict=True):
        own = generator.normal(size=np.sum(labels == group))
        coef[labels == group] = own * gain**0.5 / np.linalg.norm(X[:, labels == group] @ own)
    return Draw(X, X @ coef + generator.normal(size=rows), coef, labels)


def shared(
    seed: int, rows: int, features: int, correlation: float = 0, missing: float = 0, common: float = 0,
    count: int = TARGETS, t: Any = T_STATISTIC,
) -> Draw:  # fmt: skip
    """Ten features have the same `t` in every target. Their noises have the correlation `common`."""
    generator = np.random.default_rng(seed)
    X, coef = columns(generator, rows, features, correlation), np.zeros((count, features))
    effects = generator.choice([-1, 1], (count, 10)) * t / (rows * (1 - missing)) ** 0.5
    coef[:, generator.choice(features, 10, replace=False)] = effects
    noise = (1 - common) ** 0.5 * generator.normal(size=(rows, count))
    y = X @ coef.T + noise + common**0.5 * generator.normal(size=(rows, 1))
    return Draw(X, np.where(generator.random(y.shape) < missing, np.nan, y), coef, np.arange(features))


def oracle(draw: Draw) -> np.ndarray:
    """Least squares on the true features."""
    coef, X = np.zeros_like(draw.coef), np.c_[draw.X[:, draw.truth], np.ones(len(draw.X))]
    for own, y in zip(coef, draw.y.T, strict=True):
        own[draw.truth] = np.linalg.lstsq(X[~np.isnan(y)], y[~np.isnan(y)])[0][:-1]
    return coef


def seeds(settings: Settings) -> range:
    return range(settings.seeds[0], settings.seeds[0] + 4 * settings.repeats)


def groups(settings: Settings) -> None:
    """The group lasso is read where it is tuned, and at its first penalty with as many true groups."""
    rows = []
    for shape in [(250, 250, (4,), 0.0), (500, 240, (1, 3, 8), 0.7)]:
        results = []
        for draw in (grouped(seed, *shape) for seed in seeds(settings)):
            own = draw.counts(sj.VariationalGarrote(feature_groups=draw.labels).fit(*draw[:2]).support_)
            lasso = sj.GroupLasso(draw.labels).fit(*draw[:2])
            along = [draw.counts(support) for support in lasso.path_.support]
            matched = next((counts for counts in along if counts[0] >= own[0]), along[-1])
            results.append([*own, *matched, *draw.counts(lasso.support_)])
        rows.append([*shape, *np.mean(results, axis=0)])
    fits = (
        f"{fit}: {kind}"
        for fit in ("garrote", "lasso, same power", "lasso, tuned")
        for kind in ("true", "false")
    )
    table("Groups found, of 8", ["N", "groups", "sizes", "correlation", *fits], rows)


def nulls(settings: Settings) -> None:
    rows, labels, gammas = [], np.repeat(np.arange(10 * len(SIZES)), np.repeat(SIZES, 10)), [-5.0, -4.0, -3.0]
    for samples in (100, 1000):
        entered = np.zeros((len(gammas), len(SIZES)))
        for generator in map(np.random.default_rng, seeds(settings)):
            X, y = columns(generator, samples, len(labels), 0.5), generator.normal(size=(samples, 50))
            path = sj.garrote_path(X, y, np.array(gammas), feature_groups=labels)
            on = np.asarray(path.support)[..., np.unique(labels, return_index=True)[1]]
            entered += on.reshape(50, len(gammas), len(SIZES), -1).mean(axis=(0, 3)) / len(seeds(settings))
        rows += [[samples, gamma, *(1000 * rates)] for gamma, rates in zip(gammas, entered, strict=True)]
    table("Null groups that enter, in 1,000", ["N", "γ", *(f"of {size}" for size in SIZES)], rows)


def speed(settings: Settings) -> None:
    rows = []
    for shape in [
        (250, 250, (4,), 0.0),
        (500, 240, (1, 3, 8), 0.7),
        (1000, 2000, (5,), 0.5),
        (20_000, 40, (5,), 0.5),
    ]:
        seconds = np.zeros(2)
        for draw in (grouped(seed, *shape) for seed in seeds(settings)[: settings.repeats]):
            models = {
                "plain": sj.VariationalGarrote(),
                "groups": sj.VariationalGarrote(feature_groups=draw.labels),
            }
            jobs: dict[str, Any] = {
                name: functools.partial(own.fit, *draw[:2]) for name, own in models.items()
            }
            seconds += [timing.seconds / settings.repeats for timing in in_turns(jobs, 1).values()]
        rows.append([*shape, *seconds, seconds[1] / seconds[0]])
    table(
        "A warm, tuned fit", ["N", "groups", "sizes", "correlation", "plain, s", "groups, s", "ratio"], rows
    )


def targets(settings: Settings) -> None:
    """The multi-task lasso takes no missing cell, so it is given each target's mean there."""
    rows = []
    for shape in [(250, 2000, 0.0, 0.0), (120, 500, 0.7, 0.0), (120, 500, 0.0, 0.3)]:
        results: list[Any] = []
        for draw in (shared(seed, *shape) for seed in seeds(settings)):
            X, y, present = draw.X, draw.y, ~np.isnan(draw.y)
            joint, lasso = sj.MultiTaskGarrote().fit(X, y), sj.MultiTaskLasso()
            lasso.fit(X, np.where(present, y, np.nanmean(y, axis=0)))
            apart = sj.VariationalGarrote(polygenic=False).fit(X, y[:, :4], sample_weight=present[:, :4])
            errors = [np.abs(coef - draw.coef).sum() for coef in (joint.coef_, oracle(draw), lasso.coef_)]
            alone = np.mean([draw.counts(support)[0] for support in apart.support_])
            results.append([*draw.counts(joint.support_), *draw.counts(lasso.support_), alone, *errors])
        *counts, own, least, theirs = np.mean(results, axis=0)
        rows.append([*shape, *counts, own / theirs, least / theirs])
    found = ["garrote: true", "false", "lasso: true", "false", "one target's fit: true"]
    header = ["N", "D", "correlation", "missing", *found, "error over the lasso's", "the oracle's"]
    table(f"10 features with t = {T_STATISTIC} in each of {TARGETS} targets", header, rows)


def _probabilities(seed: int) -> Iterator[tuple[str, Draw, Any]]:
    draw = grouped(seed, 350, 120, (1, 2, 7), 0.7)
    yield "groups", draw, sj.VariationalGarrote(feature_groups=draw.labels)
    cases = 2 * draw.X @ draw.coef + np.random.default_rng([seed, 1]).logistic(size=350) > 0
    yield "groups, two classes", draw._replace(y=cases), sj.LogisticGarrote(feature_groups=draw.labels)
    t = np.geomspace(1, 3, 10)
    yield "targets, 20% missing", shared(seed, 150, 250, 0.7, 0.2, count=10, t=t), sj.MultiTaskGarrote()
    yield "targets, noise correlated 0.5", shared(seed, 150, 250, 0.7, 0, 0.5, 10, t), sj.MultiTaskGarrote()


def calibration(settings: Settings) -> None:
    pairs: dict[str, list[np.ndarray]] = {}
    for seed in seeds(settings):
        for name, draw, model in _probabilities(seed):
            said = draw.by_switch(model.fit(draw.X, draw.y).inclusion_)
            pairs.setdefault(name, []).append(np.array([said, draw.truth]))
    rows = []
    for name, own in pairs.items():
        said, truth = np.hstack(own)
        bins = (np.digitize(said, BINS) == at for at in range(1, len(BINS)))
        rows.append(
            [
                name,
                *(
                    f"{said[b].mean():.3f}, {truth[b].mean():.3f} ({b.sum()})" if b.any() else ""
                    for b in bins
                ),
            ]
        )
    header = ["switches", *(f"from {low}" for low in BINS[:-1])]
    table("The mean inclusion_, and the share that are true (of so many)", header, rows)
