"""What each optional route of the plan is worth, on data that it is meant for."""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np

import sparsejax as sj
from benchmarks import workloads
from benchmarks.fused_lasso import regression_job
from benchmarks.measure import Job, Settings, clock, in_new_process, in_turns, own_cache, table

Switch = Callable[[], contextlib.AbstractContextManager[Any]]  # It turns a route off.


def run(settings: Settings) -> None:
    settings.run(warm=_warm_calls, rehearsal=_rehearsal)


def _tuning(setting: str) -> Switch:
    return lambda: mock.patch.dict(os.environ, SPARSEJAX_TUNING=setting)


def _without(switch: Switch, job: Job) -> Any:
    with switch():
        return job()


def _warm_calls(settings: Settings) -> None:
    def on(name: str, method: Callable[..., Any], *more: Any) -> Job:
        _, X, y, _ = workloads.load(name, settings.data)
        return functools.partial(method, X.astype(np.float32), y, *more)

    no_homotopy = functools.partial(mock.patch, "sparsejax.core.plan.HOMOTOPY_ROWS", 0)
    no_working_set, no_look_ahead = _tuning("working_set_saving=1e30"), _tuning("lookahead_moves=1")
    cases: list[tuple[str, str, Switch, Job]] = [
        ("homotopy", "fused lasso, spectra", no_homotopy, regression_job("spectra")),
        ("look-ahead", "100 steps of OMP, wide", no_look_ahead, on("wide", sj.omp_path, 100)),
    ]
    cases += [
        ("working set", f"garrote, {name}", no_working_set, on(name, sj.garrote_path))
        for name in ("wide", "hapmap", "mice")
    ]
    rows = []
    for route, name, switch, job in cases:
        times = in_turns({"on": job, "off": functools.partial(_without, switch, job)}, settings.repeats)
        rows.append([route, name, times["on"].seconds, times["off"].seconds])
    table("Warm calls", ["route", "job", "with it (s)", "without (s)"], rows)


def _rehearsal(settings: Settings) -> None:
    rows = []
    for name in ("Lasso", "Ridge", "VariationalGarrote", "SpikeSlab", "GreedySubset", "SuSiE"):
        times = np.zeros((settings.repeats, 2))
        for repeat, is_off in np.ndindex(times.shape):
            with own_cache():
                times[repeat, is_off] = in_new_process(_first_fit, name, bool(is_off))
        rows.append([name, *np.median(times, axis=0).tolist()])
    table("A first fit on 200 x 600, with an empty cache", ["estimator", "rehearsed (s)", "not (s)"], rows)


def _first_fit(name: str, is_off: bool) -> float:
    model, (X, y, _) = getattr(sj, name)(progress=False), sj.datasets.make_regression(200, 600, effects=10)
    with mock.patch("sparsejax.core.driver.rehearse") if is_off else contextlib.nullcontext():
        return clock(lambda: model.fit(X, y)).seconds
