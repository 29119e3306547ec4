"""The fused lasso's speed: signals beside Condat's C code, and a general X beside LARS."""

import functools
import importlib.util

import numpy as np
from scipy.interpolate import make_interp_spline
from sklearn.linear_model import lars_path

import sparsejax as sj
from benchmarks.lasso_peers import Task, worst_gap
from benchmarks.measure import Job, Settings, first_call, in_turns, table

LENGTH, MANY = 10**6, 100
ALPHA = 1e-3
SIGNALS = ("20 steps in noise", "a sine wave, no noise")
REGRESSIONS = {"spectra": (100, 1000, 0.99), "markers": (1000, 2000, 0.3)}  # N, D, neighbours' correlation.


def run(settings: Settings) -> None:
    settings.run(signal=_signals, many=_many_signals, regression=_regressions)


def as_lasso(X: np.ndarray, y: np.ndarray, alphas: np.ndarray) -> Task:
    """The lasso whose coefficients are the jumps, with the intercept and the level projected out."""
    tails = np.cumsum(X[:, ::-1], axis=1)[:, ::-1]
    basis = np.linalg.qr(np.column_stack([np.ones(len(y)), tails[:, 0]]))[0]
    steps, target = (part - basis @ (basis.T @ part) for part in (tails[:, 1:], y))
    return Task(np.asfortranarray(steps), target, np.asarray(alphas, np.float64))


def _signals(settings: Settings) -> None:
    compared = importlib.util.find_spec("condat_tv") is not None
    if not compared:
        print("\nNot installed, so not compared: condat-tv.")
    rows = []
    for name in SIGNALS:
        jobs = {"ours": _signal_job(name)}
        if compared:
            from condat_tv import tv_denoise

            jobs["peer"] = functools.partial(tv_denoise, _signal(name), LENGTH * ALPHA)
        ours, *peer = in_turns(jobs, settings.repeats).values()
        versus = [peer[0].seconds, float(np.abs(ours.result.coef - peer[0].result).max())] if peer else "--"
        rows.append([name, ours.seconds, float(ours.result.gap.max()), *versus])
    header = ["signal", "ours (s)", "gap", "condat-tv (s)", "largest difference"]
    table("One alpha on a million points", header, rows)
    extra = first_call(_signal_job, SIGNALS[0])
    print(f"\nThe first call adds {extra.extra_seconds:.1f} s, and the peak is {extra.megabytes:.0f} MB.")


def _many_signals(settings: Settings) -> None:
    signals = np.stack([_signal(SIGNALS[0], seed) for seed in range(MANY)])
    single = signals.T.astype(np.float32)
    jobs: dict[str, Job] = {"sparsejax": lambda: sj.fused_lasso_path(None, single, ALPHA).coef[:, 0]}
    if importlib.util.find_spec("condat_tv"):
        from condat_tv import tv_denoise

        jobs["condat-tv"] = lambda: [tv_denoise(signal, LENGTH * ALPHA) for signal in signals]
    times = in_turns(jobs, settings.repeats)
    rows = [
        [name, seconds, float(np.abs(np.subtract(fits, times["sparsejax"].result)).max())]
        for name, (seconds, fits) in times.items()
    ]
    table(f"One alpha on each of {MANY} such signals", ["tool", "time (s)", "largest difference"], rows)


def _regressions(settings: Settings) -> None:
    """Coordinate descent crawls on the columns of `as_lasso`, so the peer is the exact homotopy."""
    rows = []
    for name in REGRESSIONS:
        job = regression_job(name)
        task = as_lasso(*_regression(name), job().alphas)
        ours, peer = in_turns({"ours": job, "peer": functools.partial(lars, task)}, settings.repeats).values()
        jumps = np.diff(np.asarray(ours.result.coef, np.float64)), peer.result
        gaps = [worst_gap(task, coef, np.zeros(len(coef))) for coef in jumps]
        rows.append([name, ours.seconds, gaps[0], peer.seconds, gaps[1]])
    header = ["X", "ours (s)", "worst gap", "scikit-learn's LARS (s)", "worst gap"]
    table("50 alphas; the peer fits a lasso on the jumps", header, rows)
    extra = first_call(regression_job, "markers")
    print(f"\nThe first call adds {extra.extra_seconds:.1f} s, and the peak is {extra.megabytes:.0f} MB.")


def lars(task: Task) -> np.ndarray:
    alphas, _, coef = lars_path(task.X, task.y, method="lasso", alpha_min=task.alphas[-1], max_iter=10**5)
    alphas, first = np.unique(alphas, return_index=True)
    return make_interp_spline(alphas, coef.T[first], k=1)(task.alphas)


def _signal(name: str, seed: int = 0) -> np.ndarray:
    if "sine" in name:
        return np.sin(np.linspace(0, 10, LENGTH))
    generator = np.random.default_rng(seed)
    return np.repeat(generator.standard_normal(20), LENGTH // 20) + generator.standard_normal(LENGTH)


def _signal_job(name: str) -> Job:
    return functools.partial(sj.fused_lasso_path, None, _signal(name).astype(np.float32), ALPHA)


def _regression(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Three runs of effects among zeros, at a signal-to-noise ratio of 5."""
    samples, features, correlation = REGRESSIONS[name]
    X = sj.datasets.make_regression(samples, features, correlation=correlation)[0]
    signal = X @ np.repeat([0, 1, 0, 0, 0, -1.5, 0, 0.5, 0.5, 0], features // 10)
    return X, signal + np.sqrt(signal.var() / 5) * np.random.default_rng(1).standard_normal(samples)


def regression_job(name: str) -> Job:
    X, y = _regression(name)
    return functools.partial(sj.fused_lasso_path, X.astype(np.float32), y)
