"""Knockoffs: the false discovery rate and power on simulated and real columns, and time, beside knockpy."""

import functools
import subprocess
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np

import sparsejax as sj
from benchmarks import workloads
from benchmarks.lasso_peers import WORKERS
from benchmarks.measure import Settings, in_turns, table
from benchmarks.workloads import standardize

KNOCKPY = Path(__file__).parent.parent / ".peers/knockpy/bin/python"
FDR = 0.1
SIMULATIONS = 40  # For each repeat, so 200 by default.
ROWS, FEATURES = 500, 200
HEADER = ["false discovery rate", "power", "groups", "refused"]

Draw = tuple[np.ndarray, np.ndarray, np.ndarray]  # X, y, and a mask of the effects.


def run(settings: Settings) -> None:
    settings.run(gaussian=_gaussian, real=_real, curves=_curves, speed=_speed)


def _gaussian(settings: Settings) -> None:
    count, rows = SIMULATIONS * settings.repeats, list[Any]()
    for effects in (5, 20):
        draws = [_plant(_columns(ROWS, FEATURES, seed), effects, 5, seed) for seed in range(count)]
        rows += [[effects, f"sparsejax, copies={copies}", *_ours(draws, copies)] for copies in (5, 1)]
        if peer := _knockpy(draws):
            shares = [_shares(found, draw[2]) for found, draw in zip(peer["selected"], draws, strict=True)]
            rows.append([effects, "knockpy", *_means(shares), FEATURES, 0])
    title = f"{count} draws of {ROWS} x {FEATURES}, correlation 0.5, effects of 5 standard errors"
    table(title, ["effects", "tool", *HEADER], rows)


def _real(settings: Settings) -> None:
    if settings.data is None:
        print("\nKnockoffs on real columns need --data.")
        return
    count, rows = SIMULATIONS * settings.repeats, []
    for label, file, step in [
        ("eyedata", "eyedata", 1),
        ("HapMap, adjacent SNPs", "hapmap3_chr2", 1),
        ("mice, every 50th SNP", "mice", 50),
        ("mice, adjacent SNPs", "mice", 1),
    ]:
        stored = workloads.stored(file, settings.data)
        X = stored["X"][:, ::step][:, :FEATURES]
        X = X[np.random.default_rng(0).permutation(len(X))[:ROWS]]
        X = standardize(X if file == "eyedata" else np.where(X < 0, np.nan, X))
        rows.append([label, len(X), *_ours([_plant(X, 10, 10, seed) for seed in range(count)], 5)])
    title = f"{count} outcomes on {FEATURES} real columns, with 10 effects of 10 standard errors"
    table(title, ["X", "rows", *HEADER], rows)


def _curves(settings: Settings) -> None:
    count = SIMULATIONS * settings.repeats
    draws = [
        _with_curves(*_plant(_columns(ROWS, FEATURES, seed), 10, 5, seed), seed) for seed in range(count)
    ]
    title = (
        f"{count} draws of {ROWS} x {FEATURES}, with 10 effects; y and 8 more columns are waves in a ninth"
    )
    table(title, HEADER, [_ours(draws, 5)])


def _with_curves(X: np.ndarray, y: np.ndarray, effects: np.ndarray, seed: int) -> Draw:
    generator = np.random.default_rng([3, seed])
    age, *others = generator.choice(np.flatnonzero(~effects), 9, replace=False)
    waves = standardize(np.sin(np.outer(X[:, age], generator.uniform(2, 3, 9)) + generator.uniform(0, 2, 9)))
    X[:, others], effects[age] = (
        standardize(waves[:, 1:] + 0.7 * generator.standard_normal((len(X), 8))),
        True,
    )
    return X, y + waves[:, 0], effects


def _speed(settings: Settings) -> None:
    X, y, effects = draw = _plant(_columns(1000, 1000, 0), 30, 5, 0)
    variants: dict[str, dict[str, Any]] = {
        "defaults": {},
        "copies=1, check=False": {"copies": 1, "check": False},
    }
    jobs = {
        name: functools.partial(sj.Knockoffs(sj.Lasso(progress=False), FDR, **options).fit, X, y)
        for name, options in variants.items()
    }
    rows = [
        [f"sparsejax, {name}", timing.seconds, *_shares(timing.result.support_, effects)]
        for name, timing in in_turns(dict(jobs), settings.repeats).items()
    ]
    if peer := _knockpy([draw] * settings.repeats):
        rows.append(["knockpy", float(np.median(peer["seconds"])), *_shares(peer["selected"][0], effects)])
    table("Knockoffs of 1000 x 1000, with 30 effects", ["tool", "time (s)", "false share", "power"], rows)


def _columns(rows: int, features: int, seed: int) -> np.ndarray:
    return sj.datasets.make_regression(rows, features, correlation=0.5, seed=seed)[0]


def _plant(X: np.ndarray, effects: int, size: float, seed: int) -> Draw:
    generator = np.random.default_rng([2, seed])
    coef = generator.permutation(np.arange(X.shape[1]) < effects) * generator.choice([-1, 1], X.shape[1])
    return X, X @ coef * size / np.sqrt(len(X)) + generator.standard_normal(len(X)), coef != 0


def _ours(draws: list[Draw], copies: int) -> list[Any]:
    """A group is true if it holds an effect. A refused fit discovers nothing."""
    shares, groups = [], []
    for seed, (X, y, effects) in enumerate(draws):
        model = sj.Knockoffs(sj.Lasso(progress=False), FDR, seed, copies=copies)
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Nothing was selected")
                labels = model.fit(X.astype(np.float32), y).feature_groups_
        except ValueError as error:
            if "planted-effects" not in str(error):
                raise
            shares.append((0.0, 0.0))
            continue
        each = np.arange(labels.max() + 1)
        shares.append(_shares(np.isin(each, labels[model.support_]), np.isin(each, labels[effects])))
        groups.append(len(each))
    return [*_means(shares), round(np.mean(groups or [0])), len(draws) - len(groups)]


def _shares(selected: np.ndarray, effects: np.ndarray) -> tuple[float, float]:
    return np.sum(selected & ~effects) / max(selected.sum(), 1), selected[effects].mean()


def _means(shares: list[tuple[float, float]]) -> list[str]:
    return [
        f"{column.mean():.3f} ± {column.std() / len(column) ** 0.5:.3f}" for column in np.transpose(shares)
    ]


def _knockpy(draws: list[Draw]) -> dict[str, np.ndarray]:
    if not KNOCKPY.exists():
        print("\nNot installed, so not compared: knockpy. `make peers` installs it.")
        return {}
    with tempfile.TemporaryDirectory() as folder:
        for position, name in enumerate("Xy"):
            np.save(Path(folder, name), [draw[position] for draw in draws])
        subprocess.run([KNOCKPY, WORKERS / "run_knockpy.py", folder, str(FDR)], check=True)
        with np.load(Path(folder, "result.npz")) as result:
            return dict(result)
