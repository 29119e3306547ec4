"""The lasso's speed beside adelie, glmnet, celer and scikit-learn, at equal duality gap."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from sklearn.model_selection import KFold

import sparsejax as sj
from benchmarks import workloads
from benchmarks.lasso_peers import Task, installed, worst_gap
from benchmarks.measure import Job, Settings, first_call, in_turns, table

# Each job's workload, and the ratio of its last α to its first.
JOBS = {
    "wide": ("wide", 0.01),
    "hapmap": ("hapmap", 0.01),
    "mice": ("mice", 0.05),
    "tall": ("tall", 0.001),
    "logistic": ("hapmap", 0.01),
    "cv": ("wide", 0.01),
    "groups": ("wide", 0.01),
}
# Tolerances that bring each peer's worst gap to about 1e-4, or a little above it in the peer's favour.
# The tables show the gaps reached. A peer that is not listed for a job is far slower there, or cannot do it.
TOLERANCES = {
    "wide": {"adelie": 5e-11, "glmnet": 5e-11, "celer": 5e-5, "scikit-learn": 5e-5},
    "hapmap": {"adelie": 2e-11, "glmnet": 2e-11, "celer": 5e-5},
    "mice": {"adelie": 3e-11, "glmnet": 3e-11},
    "tall": {"scikit-learn": 5e-5},
    "logistic": {"adelie": 2e-11, "glmnet": 2e-11},
    "cv": {"adelie": 5e-11, "glmnet": 5e-11},
    "groups": {"adelie": 2e-11},
}
VARIANTS = {"mice": ["proximal", "cd"], "logistic": ["auto"], "cv": ["auto"], "groups": ["auto"]}
GROUP_SIZE = 10


def run(settings: Settings) -> None:
    for name in settings.parts(JOBS):
        _compare(name, settings)


def _compare(name: str, settings: Settings) -> None:
    label, task = _task(name, settings.data)
    variants = VARIANTS.get(name, ["proximal", "proximal, jit", "cd", "cd, jit"])
    jobs = {f"sparsejax {variant}": _our_job(task, variant) for variant in variants} | dict(
        _peer_jobs(name, task)
    )
    times = in_turns(jobs, settings.repeats)
    ours = next(iter(times.values())).seconds
    rows = [
        [tool, seconds, seconds / ours, f"{worst_gap(task, *fit):.1e}"]
        for tool, (seconds, fit) in times.items()
    ]
    table(f"Lasso, {name}: 100 penalties on {label}", ["tool", "warm (s)", "over ours", "worst gap"], rows)
    extra, megabytes = first_call(_fresh_job, name, settings.data, variants[0])
    print(
        f"\nOur first call adds {extra:.1f} s. A warm call's peak is {megabytes:.0f} MB, which includes the"
    )
    print(f"device's X ({task.X.size * 4 / 1e6:.0f} MB) and the result.", flush=True)


def _task(name: str, data: Path | None) -> tuple[str, Task]:
    workload, ratio = JOBS[name]
    label, X, y, _ = workloads.load(workload, data)
    if name == "logistic":
        y = (y > np.median(y)).astype(float)
    size = GROUP_SIZE if name == "groups" else 1
    gradient = (X.T @ (y - y.mean())).reshape(-1, size) / len(y)
    alphas = np.sqrt(np.mean(gradient**2, axis=1)).max() * np.geomspace(1, ratio, 100)
    subsets = None
    if name == "cv":
        rows = np.arange(len(y))
        training = [train for train, _ in KFold(10, shuffle=True, random_state=0).split(rows)]
        subsets = np.array([np.isin(rows, train) for train in [*training, rows]])
    return label, Task(X, y, alphas, name == "logistic", subsets, size)


def _peer_jobs(name: str, task: Task) -> Iterator[tuple[str, Job]]:
    for peer, fit in installed().items():
        if peer in TOLERANCES[name]:
            yield peer, functools.partial(fit, task, TOLERANCES[name][peer])
            if peer in ("adelie", "glmnet"):
                yield f"{peer}, its default", functools.partial(fit, task, None)


def _our_job(task: Task, variant: str) -> Job:
    X = task.X.astype(np.float32)
    if task.subsets is not None:
        model = sj.Lasso(alphas=task.alphas, cv=10, progress=False)
        return lambda: _coefficients(model.fit(X, task.y).path_)
    if task.group_size > 1:
        groups = np.arange(X.shape[1]) // task.group_size
        return lambda: _coefficients(sj.group_lasso_path(X, task.y, groups, task.alphas))
    loss = "logistic" if task.logistic else "squared"
    fit: Any = functools.partial(sj.lasso_path, alphas=task.alphas, loss=loss, solver=variant.split(",")[0])
    if variant.endswith("jit"):
        fit, X = jax.jit(fit), np.ascontiguousarray(X)
    return lambda: _coefficients(fit(X, task.y))


def _coefficients(path: Any) -> tuple[Any, Any]:
    return path.coef, path.intercept


def _fresh_job(name: str, data: Path | None, variant: str) -> Job:
    return _our_job(_task(name, data)[1], variant)
