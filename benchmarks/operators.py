"""A sparse signal of a million samples from a quarter of its cosine transform, beside PyLops's FISTA."""

import functools
import importlib.util
from typing import Any

import jax
import numpy as np
import scipy.fft

import sparsejax as sj
from benchmarks.measure import Settings, clock, in_new_process, in_turns, peak_megabytes, table

LENGTH, SPIKES, NOISE = 2**20, 20_000, 0.01
RATIO, GAP = 0.01, 1e-4  # The first is α over the largest useful one.


class Recovery:
    def __init__(self) -> None:
        generator = np.random.default_rng(0)
        self.rows = np.sort(generator.choice(LENGTH, LENGTH // 4, replace=False))
        signal = generator.standard_normal(LENGTH) * (generator.random(LENGTH) < SPIKES / LENGTH)
        self.y = (self.forward(signal) + NOISE * generator.standard_normal(LENGTH // 4)).astype(np.float32)
        self.penalty = RATIO * np.abs(self.backward(self.y)).max()  # Beside RSS / 2.
        self.X = sj.Operator(
            lambda x: jax.scipy.fft.dct(x, norm="ortho")[self.rows], (LENGTH // 4, LENGTH), 0.5
        )

    def forward(self, signal: np.ndarray) -> np.ndarray:
        return scipy.fft.dct(signal, norm="ortho")[self.rows]

    def backward(self, values: np.ndarray) -> np.ndarray:
        return scipy.fft.idct(np.bincount(self.rows, values, LENGTH), norm="ortho")

    def gap(self, coef: Any) -> float:
        coef = np.asarray(coef, float).ravel()
        residual = self.y - self.forward(coef)
        gradient = self.backward(residual)
        scale = min(1, self.penalty / np.abs(gradient).max())
        gap = (
            (1 - scale) ** 2 * residual @ residual / 2
            + self.penalty * np.abs(coef).sum()
            - scale * coef @ gradient
        )
        return float(gap / (self.y @ self.y / 2))

    def ours(self) -> Any:
        return sj.lasso_path(self.X, self.y, self.penalty / len(self.y), fit_intercept=False, tol=GAP).coef

    def pylops(self, steps: int, callback: Any = None) -> Any:
        """It is told the best step length, which it would otherwise estimate."""
        pylops = importlib.import_module("pylops")
        X = pylops.Restriction(LENGTH, self.rows, dtype="float32") @ pylops.signalprocessing.DCT(
            LENGTH, dtype="float32", workers=-1
        )
        options = {"eps": 2 * self.penalty, "alpha": 1.0, "tol": 0, "callback": callback}
        return pylops.optimization.sparsity.fista(X, self.y, niter=steps, **options)[0]


def run(settings: Settings) -> None:
    """PyLops is also told the fewest steps that reach the usual gap, and that reach ours."""
    first, megabytes = in_new_process(_alone)
    task = Recovery()
    jobs: dict[str, Any] = {"sparsejax": task.ours}
    if importlib.util.find_spec("pylops"):
        gaps, reached = list[float](), task.gap(task.ours())
        task.pylops(400, lambda coef: gaps.append(task.gap(coef) if min(gaps, default=1) > reached else 0))
        for wanted in (GAP, reached):
            steps = 1 + next(step for step, gap in enumerate(gaps) if gap <= wanted)
            jobs[f"PyLops, {steps} steps"] = functools.partial(task.pylops, steps)
    rows = [
        [name, seconds, task.gap(coef)] for name, (seconds, coef) in in_turns(jobs, settings.repeats).items()
    ]
    table(
        f"{LENGTH:,} samples; our first call takes {first:.1f} s, in a process of {megabytes:.0f} MB",
        ["tool", "s", "gap"],
        rows,
    )


def _alone() -> tuple[float, float]:
    return clock(Recovery().ours).seconds, peak_megabytes()
