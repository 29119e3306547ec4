"""A polygenic background beside ridge and the plain garrote, on real traits and on simulated ones."""

import functools
import warnings
from typing import Any

import numpy as np

import sparsejax as sj
from benchmarks import workloads
from benchmarks.measure import Settings, clock, table

GAMMAS = np.linspace(-20, -5, 6)


def run(settings: Settings) -> None:
    if settings.data is None:
        print("\nThe polygenic suite needs --data, so it is skipped.")
        return
    settings.run(
        wheat=functools.partial(_real, "wheat"), mice=functools.partial(_real, "mice"), simulated=_simulated
    )


def _load(name: str, data: Any) -> tuple[np.ndarray, np.ndarray]:
    with np.load(data / f"{name}.npz") as stored:
        return workloads.standardize(stored["X"]).astype(np.float32), stored["Y"]


def _compare(X: np.ndarray, Y: np.ndarray) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Each method's timed fit to four fifths of the rows, tuned on three folds, and R² on the rest."""
    test, known = np.random.default_rng(0).permutation(len(X)) % 5 == 0, np.isfinite(Y)
    models = {
        "ridge": sj.Ridge(),
        "garrote": sj.VariationalGarrote(gammas=GAMMAS),
        "polygenic": sj.VariationalGarrote(gammas=GAMMAS, polygenic=True),
    }
    fits, scores, truth = {}, {}, Y[test]
    for name, model in models.items():
        with warnings.catch_warnings(action="ignore"):
            fits[name] = clock(
                functools.partial(
                    model.set_params(cv=3, progress=False).fit, X[~test], Y[~test], known[~test]
                )
            )
        scores[name] = 1 - np.nanmean((truth - model.predict(X[test])) ** 2, axis=0) / np.nanvar(
            truth, axis=0
        )
    return fits, scores


def _real(name: str, settings: Settings) -> None:
    fits, scores = _compare(*_load(name, settings.data))
    shares = fits["polygenic"].result.background_share_
    rows: list[Any] = [
        [trait, *map(float, row)] for trait, row in enumerate(zip(*scores.values(), shares, strict=True))
    ]
    rows.append(["seconds", *(fit.seconds for fit in fits.values()), ""])
    table(f"Held-out R² on {name}", ["trait", *scores, "background's share"], rows)


def _simulated(settings: Settings) -> None:
    """Ten large effects explain 30% of the variance, and small ones on a quarter of the variants 30%."""
    X, generator = _load("mice", settings.data)[0], np.random.default_rng(1)
    causal = np.stack([generator.choice(X.shape[1], 10, replace=False) for _ in range(3)])
    small = generator.normal(size=(X.shape[1], 3)) * (generator.random((X.shape[1], 3)) < 0.25)
    parts = X[:, causal].sum(axis=2), X @ small, generator.normal(size=(len(X), 3))
    fits, scores = _compare(
        X, np.stack([part / part.std(axis=0) for part in parts], -1) @ np.sqrt([0.3, 0.3, 0.4])
    )

    def false(model: Any) -> int:
        """Selections that correlate less than 0.7 with every large effect."""
        pairs = zip(model.support_, causal, strict=True)
        return sum(
            int(np.sum(np.abs(X[:, found].T @ X[:, true]).max(axis=1) < 0.7 * len(X)))
            for found, true in pairs
        )

    rows = [
        [name, float(scores[name].mean()), "" if name == "ridge" else false(model), seconds]
        for name, (seconds, model) in fits.items()
    ]
    table("Three traits simulated on mice", ["method", "held-out R²", "false selections", "s"], rows)
