"""How far each method's inclusion values can be read as probabilities, on data drawn from the prior."""

from typing import Any

import numpy as np
from scipy.special import logit

import sparsejax as sj
from benchmarks.measure import Settings, table

SAMPLES, FEATURES, RATE, SLAB_VARIANCE = 60, 12, 0.25, 0.5
DESIGNS, TARGETS = 12, 25
BINS = 10


def run(settings: Settings) -> None:
    for correlation in (0.0, 0.9):
        draws = [_draw(correlation, seed) for seed in range(DESIGNS)]
        truth = np.ravel([active for _, _, active in draws])
        found = {
            name: np.ravel([model.set_params(progress=False).fit(X, y).inclusion_ for X, y, _ in draws])
            for name, model in _models().items()
        }
        exact = found["exact, true prior"]
        table(
            f"{DESIGNS * TARGETS} problems of {SAMPLES} x {FEATURES}, neighbours correlated {correlation}",
            ["method", "calibration error", "Brier", "from exact", "false above 0.9", "true below 0.1"],
            [[name, *_measures(inclusion, truth, exact)] for name, inclusion in found.items()],
        )


def _models() -> dict[str, Any]:
    gamma = logit(RATE)
    return {
        "exact, true prior": sj.SpikeSlab("exact", gamma, SLAB_VARIANCE),
        "mean field, true prior": sj.SpikeSlab("mean_field", gamma, SLAB_VARIANCE),
        "EM, true prior": sj.SpikeSlab("em", gamma, SLAB_VARIANCE),
        "exact, by CV": sj.SpikeSlab("exact", select="cv"),
        "exact, by evidence": sj.SpikeSlab("exact", select="evidence"),
        "mean field, by CV": sj.SpikeSlab("mean_field", select="cv"),
        "mean field, by evidence": sj.SpikeSlab("mean_field", select="evidence"),
        "garrote, by CV": sj.VariationalGarrote(),
    }


def _draw(correlation: float, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """X, targets (N, T) with noise of variance 1, and which effects (T, D) are not zero."""
    X = sj.datasets.make_regression(SAMPLES, FEATURES, correlation=correlation, seed=seed)[0]
    generator = np.random.default_rng([1, seed])
    active = generator.random((TARGETS, FEATURES)) < RATE
    coef = active * generator.normal(0, np.sqrt(SLAB_VARIANCE), active.shape)
    return X, X @ coef.T + generator.standard_normal((SAMPLES, TARGETS)), active


def _measures(inclusion: np.ndarray, truth: np.ndarray, exact: np.ndarray) -> list[str]:
    """The calibration error is the mean gap between inclusion and the share of true features, over bins."""
    bins = np.minimum(inclusion * BINS, BINS - 1).astype(int)
    calibration = np.abs(np.bincount(bins, inclusion - truth)).sum() / len(truth)
    errors = [calibration, np.mean((inclusion - truth) ** 2), np.abs(inclusion - exact).mean()]
    mistakes = [1 - truth[inclusion > 0.9].mean(), truth[inclusion < 0.1].mean()]
    return [f"{error:.3f}" for error in errors] + [f"{share:.1%}" for share in mistakes]
