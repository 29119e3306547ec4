"""What a user waits for who runs a script once: new processes, default settings, data as they are held."""

import functools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.model_selection import KFold

import sparsejax as sj
from benchmarks.lasso_peers import RSCRIPT, WORKERS, Task, installed, worst_gap
from benchmarks.measure import Settings, in_turns, own_cache, table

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
    settings.run(peers=_beside_peers, estimators=_estimators, warm=_warm, shapes=_shapes)


def _load(name: str, data: Path | None) -> tuple[np.ndarray, np.ndarray]:
    if data is None:
        return sj.datasets.make_regression(*SHAPES[name], effects=10, correlation=0.7)[:2]
    with np.load(data / f"{name}.npz") as stored:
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
