"""Stability selection: its speed beside a loop over each peer, and its false selections beside its bound."""

import functools
import time

import numpy as np
from sklearn.linear_model import lars_path

import sparsejax as sj
from benchmarks import lasso_peers, workloads
from benchmarks.lasso_peers import Task
from benchmarks.measure import Settings, Timing, in_turns, table
from sparsejax.inference.stability import POINTS, half_samples

TRIAL = 4  # Peers are ranked on this many half-samples, and the fastest then runs them all.
DRAWS = 30


def run(settings: Settings) -> None:
    settings.run(speed=_speed, false=_false_selections)


def _speed(settings: Settings) -> None:
    label, X, y, _ = workloads.load("wide", settings.data)
    methods = {"lasso": sj.Lasso(progress=False), "forward": sj.GreedySubset("forward", progress=False)}
    single = X.astype(np.float32)
    jobs = {
        name: functools.partial(sj.StabilitySelection(method).fit, single, y)
        for name, method in methods.items()
    }
    ours = in_turns(dict(jobs), settings.repeats)
    size = ours["lasso"].result.max_size_
    halves = half_samples(np.ones(len(y), bool), None, 50, np.random.RandomState(0))

    # The peers get a grid as coarse as ours, and are told where a typical half reaches q features.
    path = sj.lasso_path(single, y, sample_weight=halves[0], max_size=size)
    grid = np.geomspace(float(path.alphas[0]), float(path.alphas[-1]), POINTS)
    alphas = grid[: 1 + np.sum(grid > np.asarray(path.alphas)[np.asarray(path.converged)].min())]
    peers = lasso_peers.installed() | {"scikit-learn's LARS": lambda task, _: _lars(task, size)}
    trials = {
        name: peer(Task(X, y, alphas, subsets=halves[:TRIAL]), None).seconds for name, peer in peers.items()
    }
    fastest = min(trials, key=trials.__getitem__)
    seconds = peers[fastest](Task(X, y, alphas, subsets=halves), None).seconds

    rows = [
        [f"sparsejax, {name}", timing.seconds, f"{seconds / timing.seconds:.1f}x"]
        for name, timing in ours.items()
    ]
    rows.append([fastest, seconds, "1x"])
    rows += [
        [f"{name}, scaled from {TRIAL}", trials[name] * len(halves) / TRIAL, ""]
        for name in trials
        if name != fastest
    ]
    table(f"100 half-samples of {label}, q = {size}", ["tool", "time (s)", "speed"], rows)


def _lars(task: Task, size: int) -> Timing:
    single = task.X.astype(np.float32, order="C")
    start = time.perf_counter()
    for rows in task.masks:
        X, y = single[rows], task.y[rows].astype(np.float32)
        X -= X.mean(axis=0)
        lars_path(X, y - y.mean(), method="lasso", max_iter=size, copy_X=False, return_path=False)
    return Timing(time.perf_counter() - start, None)


def _false_selections(settings: Settings) -> None:
    rows = []
    for method in (sj.Lasso(), sj.VariationalGarrote(), sj.GreedySubset()):
        counts = []
        for seed in range(DRAWS):
            X, y, coef = sj.datasets.make_regression(100, 200, correlation=0.5, seed=seed)
            model = sj.StabilitySelection(method.set_params(progress=False), pairs=25).fit(
                X.astype(np.float32), y
            )
            counts.append([model.support_[coef == 0].sum(), model.support_[coef != 0].sum()])
        rows.append([type(method).__name__, float(model.false_selection_bound_), *np.mean(counts, axis=0)])
    title = f"Means over {DRAWS} draws of 100 x 200 with 5 effects, correlation 0.5, 50 half-samples"
    table(title, ["method", "bound", "false selections", "true selections"], rows)
