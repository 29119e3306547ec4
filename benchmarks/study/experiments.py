"""The experiments. Each yields frames of raw results, with a row for each method and draw."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd

import sparsejax as sj
from benchmarks.measure import Settings, in_turns
from benchmarks.study import draws, methods

Frames = Iterator[pd.DataFrame]

SAMPLES = {50: (100, 125, 150, 175, 250), 125: (150, 200, 250, 300, 400)}  # By number of effects.
FEATURES = (100, 300, 1000, 5000)


def shrinkage(settings: Settings) -> Frames:
    """One feature, whose least-squares slope is set exactly by making the noise orthogonal to it."""
    x, noise = np.tile([[1.0, 1, -1, -1], [1, -1, 1, -1]], 25)
    slopes = np.linspace(0, 1.2, 121)
    X, Y = x[:, None], np.outer(x, slopes) + noise[:, None]
    paths = {
        "garrote": sj.garrote_path(X, Y, -10.0),
        # The garrote's γ includes the price of the slab, and SBR's α is the garrote's threshold.
        "paired mean field": sj.spike_slab_path(X, Y, -10 + np.log1p(len(x)) / 2, slab_variance=1.0),
        "SBR": sj.sbr_path(X, Y, np.expm1(2 * 10 / len(x)) / 2),
        "lasso": sj.lasso_path(X, Y, 0.45),
        "ridge": sj.ridge_path(X, Y, len(x) / 2),
    }
    estimates = {method: np.ravel(path.coef) for method, path in paths.items()}
    estimates["relaxed lasso"] = (estimates["lasso"] + slopes * (estimates["lasso"] != 0)) / 2
    for method in methods.METHODS:
        yield pd.DataFrame({"method": method, "slope": slopes, "estimate": estimates[method]})


def examples(settings: Settings) -> Frames:
    for number in (1, 2):
        for batch in draws.example(number, 200):
            fits = methods.fit_all(batch)
            fits["published algorithm"] = methods.published_algorithm(batch)
            fits["true support"] = methods.true_support(batch)
            yield methods.measure(fits, batch).assign(case=f"example {number}")


def coefficients(settings: Settings) -> Frames:
    """Every estimate of the garrote and the lasso in example 2."""
    for batch in draws.example(2, 200):
        for method in ("garrote", "lasso"):
            chosen = methods.choose(methods.fit(method, batch), batch)
            columns = {"true": batch.coef, "coef": chosen.coef, "support": chosen.support}
            frame = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
            yield frame.assign(method=method, feature=frame.index % 100 + 1)


def inconsistent(settings: Settings) -> Frames:
    for effects in ((2, 3, 0), (-2, 3, 0)):
        for batch in draws.inconsistent(effects, 100):
            fits = methods.fit_all(batch) | {"true support": methods.true_support(batch)}
            third = [methods.choose(fit, batch).coef[:, 0, 2] for fit in fits.values()]
            yield methods.measure(fits, batch).assign(case=f"w = {effects}", third=np.abs(third).ravel())


def gaussian(settings: Settings) -> Frames:
    return _sample_sizes("Gaussian inputs", None)


def snps(settings: Settings) -> Frames:
    return _sample_sizes(*draws.snps(settings.data))


def features(settings: Settings) -> Frames:
    for count in FEATURES:
        for batch in draws.among_features(count, 100):
            yield methods.measure(methods.fit_all(batch), batch).assign(features=count)


def time(settings: Settings) -> Frames:
    """Warm seconds for one draw's path: its share of a batch, and for the published algorithm one alone."""
    for count in FEATURES:
        batch = next(draws.among_features(count, draws.BATCH))
        jobs = {method: functools.partial(methods.fit, method, batch) for method in methods.PATHS}
        first = batch._replace(y=batch.y[:1])
        jobs["published algorithm"] = functools.partial(methods.published_algorithm, first)
        timings = in_turns(dict(jobs), settings.repeats)
        seconds = [timing.seconds / len(timing.result.coef) for timing in timings.values()]
        yield pd.DataFrame({"method": list(timings), "features": count, "seconds": seconds})


def _sample_sizes(label: str, X: np.ndarray | None) -> Frames:
    for active, sizes in SAMPLES.items():
        # The signal has up to 650,000 times the noise's variance. That takes float64, and the lasso's default
        # grid and tolerance would stop it far short of its best fit. SBR's default cap is below 125.
        signal = np.sum(np.arange(1, active + 1) ** 2)
        options: dict[str, dict[str, Any]] = {
            "lasso": {"alphas": np.geomspace(active, 0.05, 16), "tol": 0.5 / signal, "max_steps": 200_000},
            "SBR": {"max_size": 160},
        }
        for samples in sizes:
            batch = draws.from_pool(X, active, samples)
            with jax.enable_x64(True):
                fits = methods.fit_all(batch, options)
            yield methods.measure(fits, batch).assign(inputs=label, active=active, samples=samples)


EXPERIMENTS: dict[str, Callable[[Settings], Frames]] = {
    experiment.__name__: experiment
    for experiment in (shrinkage, examples, coefficients, inconsistent, gaussian, snps, features, time)
}
