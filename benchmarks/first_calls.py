"""What a user waits for who runs a script once: new processes, default settings, data as they are held."""

import contextlib
import functools
import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar
from unittest import mock

import numpy as np
from sklearn.model_selection import KFold

import sparsejax as sj
from benchmarks import workloads
from benchmarks.lasso_peers import RSCRIPT, WORKERS, Task, installed, worst_gap
from benchmarks.measure import Settings, clock, in_turns, own_cache, table

SHAPES = {"hitters": (263, 19), "riboflavin": (71, 4088), "wheat": (599, 1279), "mice": (1814, 10346)}
PATIENCE = 120  # Seconds, after which a peer is stopped.
GLMNET_TOLERANCES = {"riboflavin": 1e-10, "wheat": 1e-10}  # For a worst gap of about 1e-4.
ESTIMATORS = (
    "Lasso()",
    "LogisticLasso()",
    "VariationalGarrote()",
    "GreedySubset()",
    "SpikeSlab()",
    "SuSiE()",
    "Horseshoe()",
    "Ridge()",
    "GroupLasso(np.arange(X.shape[1]) // 4)",
    "FusedLasso()",
    "StabilitySelection(sj.Lasso())",
)


def run(settings: Settings) -> None:
    settings.run(
        peers=_beside_peers,
        genotypes=_genotypes,
        estimators=_estimators,
        warm=_warm,
        shapes=_shapes,
        export=_export,
        progress=_progress,
    )


def _load(name: str, data: Path | None) -> tuple[np.ndarray, np.ndarray]:
    if data is None:
        return sj.datasets.make_regression(*SHAPES[name], effects=10, correlation=0.7)[:2]
    stored = workloads.stored(name, data)
    return stored["X"], stored["y"].reshape(len(stored["X"]), -1)[:, 0]


def _label(data: Path | None) -> str:
    return "" if data else " (simulated stand-ins)"


def _process(command: list[Any], X: np.ndarray, y: np.ndarray) -> list[float]:
    """The seconds that a whole process takes, and then what it prints. Infinity if it is too slow."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "data"), X=X, y=y)
        np.append([len(y)], np.c_[y, X].T).tofile(Path(folder, "table"))
        start = time.perf_counter()
        try:
            done = subprocess.run([*command, folder], stdout=subprocess.PIPE, check=True, timeout=PATIENCE)
        except subprocess.TimeoutExpired:
            return [np.inf, np.inf]
        return [time.perf_counter() - start, *json.loads(done.stdout)]


def _python(model: str, X: np.ndarray, y: np.ndarray, fits: int = 1) -> list[float]:
    return _process([sys.executable, WORKERS / "run_estimator.py", model, str(fits)], X, y)


def _beside_peers(settings: Settings) -> None:
    rows = []
    for name in SHAPES:
        X, y = _load(name, settings.data)
        with own_cache():
            _python("sj.Lasso()", X[:-2, :-1], y[:-2])
            ours = _python("sj.Lasso()", X, y)
        glmnet = _process([RSCRIPT, WORKERS / "run_cv_glmnet.R"], X, y) if RSCRIPT.exists() else ["-"] * 2
        rows.append([name, *ours, *_python("LassoCV()", X, y), *glmnet])
    header = [
        f"{tool}, {part} (s)" for tool in ("ours", "LassoCV", "cv.glmnet") for part in ("process", "fit")
    ]
    title = f"A first 5-fold lasso, the cache filled by a nearby shape{_label(settings.data)}"
    table(f"{title}; inf is over {PATIENCE} s", ["data", *header], rows)
    jobs = {
        modules: functools.partial(subprocess.check_call, [sys.executable, "-c", f"import {modules}"])
        for modules in ("jax, sklearn.linear_model", "sparsejax.estimators.lasso")
    }
    seconds = [[name, timing.seconds] for name, timing in in_turns(dict(jobs), settings.repeats).items()]
    table("A process that only imports", ["modules", "s"], seconds)


def _genotypes(settings: Settings) -> None:
    """The second process has other people and variants, and another trait."""
    X, rows = workloads.load("hapmap", settings.data).X, []
    parts = X[:378, :3000], X[400:775, 5000:7990]
    for model in ("Lasso", "VariationalGarrote"):
        with own_cache():
            runs = [_python(f"sj.{model}()", X, workloads.random_effects(X, len(X))[0], 2) for X in parts]
        rows.append([model, runs[1][2], *(first - warm for _, first, warm in runs)])
    header = ["estimator", "warm (s)", "378 x 3000 adds, empty cache (s)", "375 x 2990 then adds (s)"]
    table(f"A first fit on genotypes{_label(settings.data)}", header, rows)


def _estimators(settings: Settings) -> None:
    X, y, _ = sj.datasets.make_regression(200, 600, effects=5)
    rows = []
    for model in ESTIMATORS:
        with own_cache():
            runs = [_python(f"sj.{model}", X, y > 0 if "Logistic" in model else y, 2) for _ in range(2)]
        rows.append([model.partition("(")[0], runs[1][2], *(first - warm for _, first, warm in runs)])
    header = ["estimator", "warm (s)", "first adds, empty cache (s)", "first adds, cache filled (s)"]
    table("Default settings on 200 x 600 in float64", header, rows)


def _warm(settings: Settings) -> None:
    glmnet, rows = installed().get("glmnet"), []
    for name, tolerance in GLMNET_TOLERANCES.items():
        X, y = _load(name, settings.data)
        model, everyone = sj.Lasso(standardize=False, progress=False), np.arange(len(y))
        training = [train for train, _ in KFold(5, shuffle=True, random_state=0).split(X)]
        masks = np.array([np.isin(everyone, train) for train in [*training, everyone]])
        task = Task(np.asarray(X, float), y, model.fit(X, y).path_.alphas.astype(float), subsets=masks)
        jobs: dict[str, Any] = {"ours": functools.partial(model.fit, X, y)}
        if glmnet:
            jobs["glmnet"] = functools.partial(glmnet, task, tolerance)
        ours, *peer = in_turns(jobs, settings.repeats).values()
        theirs = [peer[0].seconds, worst_gap(task, *peer[0].result)] if peer else "--"
        rows.append([name, ours.seconds, worst_gap(task, model.path_.coef, model.path_.intercept), *theirs])
    header = ["data", "ours (s)", "worst gap", "glmnet, a fold on each core (s)", "worst gap"]
    table(f"Warm 5-fold lasso on the same folds and grid{_label(settings.data)}", header, rows)


def _shapes(settings: Settings) -> None:
    with own_cache():
        done = subprocess.run([sys.executable, WORKERS / "run_shapes.py"], stdout=subprocess.PIPE, check=True)
    compiling, rows = json.loads(done.stdout)
    print(f"\nOf 20 fits that each drop a few more rows and columns of 500 x 2000, {compiling} compiled.")
    header = ["fits", "seconds", "memory (MB)", "memory maps"]
    table(
        "Lasso fits of shapes from 50 x 20 to 2000 x 5000 in one process, from an empty cache", header, rows
    )


def _export(settings: Settings) -> None:
    """The first process of each kind fills the cache."""
    rows: dict[str, list[Any]] = {name: [name] for name in ("Lasso", "VariationalGarrote")}
    for name, way in itertools.product(rows, ("ours", "exported")):
        with tempfile.TemporaryDirectory() as folder:
            command: list[Any] = [sys.executable, WORKERS / "run_exported.py", way, folder, name]
            seconds = [float(subprocess.check_output(command)) for _ in range(1 + settings.repeats)]
        rows[name] += [seconds[0], float(np.median(seconds[1:]))]
    header = ["estimator", "our cache, empty", "filled", "jax.export and JAX's cache, empty", "filled"]
    table("What a first tuned fit adds, in seconds", header, list(rows.values()))


def _progress(settings: Settings) -> None:
    """Where each bar stands at each quarter of a warm fit's time."""
    mice, rows = _load("mice", settings.data), []
    small, linked = sj.datasets.make_regression(500, 600, effects=20)[:2], (mice[0][:, :1000], mice[1])
    cases: list[tuple[Any, Any]] = [
        (sj.Lasso(), mice),
        (sj.VariationalGarrote(), mice),
        (sj.AdaptiveShrinkage(), mice),
        (sj.SpikeSlab("sample"), linked),
        (sj.Horseshoe(), (small[0][:200], small[1][:200])),
        (sj.StabilitySelection(sj.Lasso()), linked),
        (sj.Knockoffs(sj.Lasso()), small),
    ]
    for model, data in cases:
        model.fit(*data)
        seconds, shares = watched(functools.partial(model.fit, *data))
        rows.append([type(model).__name__, seconds, *shares])
    table("Progress bars", ["estimator", "s", "at a quarter", "half", "three quarters"], rows)


def watched(fit: Callable[[], Any]) -> tuple[float, list[str]]:
    """Its seconds, and where its bar stood after each of the first three quarters of them."""
    with mock.patch("sparsejax.estimators.common.reporting.tqdm", _Bar):
        seconds = clock(fit).seconds
    times, shares = np.transpose(_Bar.history)
    at = np.searchsorted(times, times[-1] - seconds * np.array([0.75, 0.5, 0.25])) - 1
    return seconds, [f"{share:.0%}" for share in shares[at.clip(0)]]


class _Bar(contextlib.nullcontext[Any]):
    history: ClassVar[list[tuple[float, float]]] = []

    def __init__(self, **options: Any) -> None:
        super().__init__(self)
        self.n, self.history[:] = 0.0, [(time.perf_counter(), 0)]

    @property
    def format_dict(self) -> dict[str, float]:
        return {"elapsed": time.perf_counter() - self.history[0][0]}

    def update(self, amount: float) -> None:
        self.n += amount
        self.history.append((time.perf_counter(), self.n))
