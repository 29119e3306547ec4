"""The garrote's speed: beside the published algorithm, under cross-validation, and as the problem grows."""

import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np

import sparsejax as sj
from benchmarks import workloads
from benchmarks.measure import Job, Settings, first_call, in_turns, table
from benchmarks.published_garrote import PublishedGarrote

SIZES = {"base": (928, 2399), "10x the samples": (9280, 2399), "10x the features": (928, 23990)}


def run(settings: Settings) -> None:
    settings.run(published=_beside_published, cv=_cross_validation, tuned=_tuned, scaling=_scaling)


def _beside_published(settings: Settings) -> None:
    label, X, y, coef = workloads.load("poster", settings.data)
    single = X.astype(np.float32)
    gammas = PublishedGarrote(X, y).gammas()
    jobs: dict[str, Job] = {
        "ours": functools.partial(sj.garrote_path, single, y, gammas),
        "published": functools.partial(_published_path, X, y, gammas),
    }
    (seconds, ours), (baseline, theirs) = in_turns(jobs, settings.repeats).values()
    no_worse = np.sum(ours.converged & (ours.free_energy <= theirs.free_energy + 0.1))
    errors = " / ".join(f"{np.abs(path.coef - coef).sum(axis=1).min():.2f}" for path in (ours, theirs))
    ratio = f"{baseline / seconds:.0f}x"
    rows = [[seconds, baseline, theirs.solves.sum(), ratio, ours.converged.sum(), no_worse, errors]]
    header = ["ours (s)", "published (s)", "its solves", "ratio", "converged", "F no higher"]
    table(
        f"The published 50 values of γ on {label}, both to 1e-3 in m",
        [*header, "least error, ours / its"],
        rows,
    )


def _cross_validation(settings: Settings) -> None:
    kinds = {
        "path": "garrote_path",
        "jit": "the same under jit",
        "cv": "VariationalGarrote, 5 folds and all rows",
    }
    times = in_turns({kind: _poster_job(kind, settings.data) for kind in kinds}, 3 * settings.repeats)
    rows = [
        [
            name,
            times[kind].seconds,
            times[kind].seconds / times["path"].seconds,
            *first_call(_poster_job, kind, settings.data),
        ]
        for kind, name in kinds.items()
    ]
    header = ["call", "warm (s)", "in paths", "first call adds (s)", "peak (MB)"]
    table(f"Default settings on {workloads.load('poster', settings.data).label}", header, rows)


def _tuned(settings: Settings) -> None:
    """The plain call on packed calls, beside a lasso that is given its whole default grid."""
    calls, y, _ = sj.datasets.make_snps(2000, 20_000, effects=20)
    problems = {"make_snps(2000, 20000, effects=20)": (sj.Genotypes(calls), y)}
    if settings.data is not None:
        stored = workloads.stored("mice", settings.data)
        problems["mice, body mass index"] = sj.Genotypes(stored["X"]), stored["y"]
    rows = []
    for name, (G, y) in problems.items():
        alphas = np.asarray(sj.lasso_path(G, y).alphas)
        models = {"garrote": sj.VariationalGarrote(), "lasso": sj.Lasso(alphas=alphas)}
        jobs = {
            key: functools.partial(model.set_params(progress=False).fit, G, y)
            for key, model in models.items()
        }
        jobs["garrote"]()  # Or a long first call would be taken for the only one.
        garrote, lasso = in_turns(dict(jobs), settings.repeats).values()
        found = garrote.result.support_.sum(), float(garrote.result.background_share_)
        rows.append([name, garrote.seconds, lasso.seconds, garrote.seconds / lasso.seconds, *found])
    header = ["data", "garrote (s)", "lasso (s)", "in lassos", "selected", "background's share"]
    table("Tuned on 5 folds, warm", header, rows)


def _scaling(settings: Settings) -> None:
    times = in_turns({name: _simulated_job(*size) for name, size in SIZES.items()}, settings.repeats)
    memory = {name: first_call(_simulated_job, *size).megabytes for name, size in SIZES.items()}
    rows = [
        [
            name,
            *size,
            times[name].seconds,
            times[name].seconds / times["base"].seconds,
            round(memory[name], 1),
            memory[name] / memory["base"],
        ]
        for name, size in SIZES.items()
    ]
    table(
        "The default path on simulated SNPs",
        ["size", "N", "D", "warm (s)", "ratio", "peak (MB)", "ratio"],
        rows,
    )


def _published_path(X: np.ndarray, y: np.ndarray, gammas: np.ndarray) -> object:
    return PublishedGarrote(X, y).path(gammas)


def _poster_job(kind: str, data: Path | None) -> Job:
    _, X, y, _ = workloads.load("poster", data)
    fit: dict[str, Any] = {
        "path": sj.garrote_path,
        "jit": jax.jit(sj.garrote_path),
        "cv": sj.VariationalGarrote(progress=False).fit,
    }
    return functools.partial(fit[kind], X.astype(np.float32), y)


def _simulated_job(samples: int, features: int) -> Job:
    X = workloads.standardize(sj.datasets.make_snps(samples, features, linkage=0.7)[0])
    return functools.partial(sj.garrote_path, X.astype(np.float32), workloads.random_effects(X, 0)[0])
