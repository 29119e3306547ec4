"""Every plain call on every shape of data, beside the fastest peer, the worst first.

`grid:peers` has the cells that have a peer, and `grid:long` all the cells of one shape. Each runs in a new
process with an empty cache. A cell with no peer is set beside ten times our own tuned lasso.
"""

import functools
import multiprocessing
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import scipy.sparse
from sklearn import linear_model

import sparsejax as sj
from benchmarks.lasso_peers import RSCRIPT, WORKERS
from benchmarks.measure import Job, Settings, clock, own_cache, peak_megabytes, table
from benchmarks.shapes import SHAPES, draw

PATIENCE = 90  # Seconds for a cell, after which its time is given as infinite.

# The estimator for D columns, and its outcome.
ESTIMATORS: dict[str, tuple[Callable[[int], Any], str]] = {
    name: (functools.partial(lambda name, _: getattr(sj, name)(), name), outcome)
    for outcome, names in {
        "numbers": "Lasso Ridge VariationalGarrote AdaptiveShrinkage GreedySubset SuSiE SpikeSlab "
        "FusedLasso Horseshoe DebiasedLasso",
        "classes": "LogisticLasso",
        "two classes": "LogisticGarrote AdaptiveShrinkageClassifier",
        "counts": "PoissonLasso",
        "survival": "CoxLasso",
        "targets": "MultiTaskLasso",
    }.items()
    for name in names.split()
} | {
    "GroupLasso": (lambda features: sj.GroupLasso(np.arange(features) // 5), "numbers"),
    "Garrote, groups": (lambda d: sj.VariationalGarrote(feature_groups=np.arange(d) // 5), "numbers"),
    "MultiTaskGarrote": (lambda _: sj.MultiTaskGarrote(), "targets"),
    "Lasso, negative binomial": (lambda _: sj.Lasso(loss="negative_binomial"), "counts"),
    "Lasso, Tweedie": (lambda _: sj.Lasso(loss=sj.Tweedie(1.5)), "counts"),
    "Lasso, quantile": (lambda _: sj.Lasso(loss=sj.Quantile(0.9)), "numbers"),
    "SpikeSlab, sampled": (lambda _: sj.SpikeSlab("sample"), "numbers"),
    "StabilitySelection": (lambda _: sj.StabilitySelection(sj.Lasso()), "numbers"),
    "Knockoffs": (lambda _: sj.Knockoffs(sj.Lasso()), "numbers"),
}
# These have no target.
MANY_FITS = ("Horseshoe", "SpikeSlab, sampled", "StabilitySelection", "Knockoffs", "DebiasedLasso")

PATHS: dict[str, Callable[..., Any]] = {
    name: getattr(sj, name)
    for name in (
        "lasso_path",
        "ridge_path",
        "garrote_path",
        "omp_path",
        "susie",
        "spike_slab_path",
        "fused_lasso_path",
    )
} | {"group_lasso_path": lambda X, y: sj.group_lasso_path(X, y, np.arange(X.shape[1]) // 5)}
CALLS = [*ESTIMATORS, *PATHS, *(f"{name}, jit" for name in PATHS)]

# The peer of a shape and a call, and the most that our time may be over its own.
TARGETS = {
    ("long", "Lasso"): ("LassoCV", 0.2),
    ("long", "Ridge"): ("RidgeCV", 0.2),
    ("long", "VariationalGarrote"): ("LassoCV", 0.5),
    ("long", "AdaptiveShrinkage"): ("LassoCV", 0.5),
    ("long", "GreedySubset"): ("LassoCV", 0.5),
    ("long", "LogisticLasso"): ("glmnet, classes", 0.5),
    ("block", "Lasso"): ("LassoCV", 0.5),
    ("text", "Lasso"): ("glmnet", 1),
    ("text", "LogisticLasso"): ("glmnet, classes", 1),
    ("text", "VariationalGarrote"): ("glmnet", 5),
    ("text", "AdaptiveShrinkage"): ("glmnet", 5),
    ("spectra", "Lasso"): ("LassoLarsCV", 1),
    ("spectra", "AdaptiveShrinkage"): ("LassoLarsCV", 5),
    ("digits", "LogisticLasso"): ("glmnet, classes", 1),
    ("small", "Lasso"): ("glmnet", 2),
    ("small", "LogisticLasso"): ("glmnet, classes", 2),
    ("cancer", "LogisticLasso"): ("glmnet, classes", 1),
    ("tiny", "Lasso"): ("glmnet", 1),
}


def run(settings: Settings) -> None:
    parts, seed = settings.parts([*SHAPES, "peers"]), settings.seeds[0]
    cells = (
        list(TARGETS)
        if parts == ["peers"]
        else [(shape, call) for shape in parts if shape in SHAPES for call in CALLS]
    )
    measured, rows = functools.cache(functools.partial(_measure, seed)), list[list[Any]]()
    for shape, call in cells:
        first, warm, megabytes = measured(shape, call)
        peer, allowed = TARGETS.get((shape, call), ("Lasso", np.nan if call in MANY_FITS else 10))
        theirs, size = measured(shape, peer)[1], "{:,} × {:,}".format(*draw(shape, seed).X.shape)
        rows.append(
            [f"{shape}, {size}", call, first, warm, f"{megabytes:.0f}", peer, theirs, warm / theirs / allowed]
        )
    header = [
        "data",
        "call",
        "first (s)",
        "warm (s)",
        "peak beside X (MB)",
        "peer",
        "its time (s)",
        "over the target",
    ]
    table(f"The grid, from seed {seed}", header, sorted(rows, key=lambda row: -np.nan_to_num(row[-1])))


def _measure(seed: int, shape: str, call: str) -> tuple[float, float, float]:
    """The first and the warm time, and the memory. They are NaN for a call that refuses these data."""
    if call.startswith("glmnet"):
        return np.nan, _glmnet(seed, shape, "classes" in call), np.nan
    with own_cache(), multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            return pool.apply_async(_time, (seed, shape, call)).get(PATIENCE)
        except multiprocessing.TimeoutError:
            return np.inf, np.inf, np.nan
        except (ValueError, MemoryError):
            return np.nan, np.nan, np.nan


def _time(seed: int, shape: str, call: str) -> tuple[float, float, float]:
    warnings.simplefilter("ignore")
    job, before = _job(seed, shape, call), peak_megabytes(reset=True)
    first, warm = clock(job).seconds, list[float]()
    megabytes = peak_megabytes() - before
    while len(warm) < 5 and sum(warm) < 2:
        warm.append(clock(job).seconds)
    return first, float(np.median(warm)), megabytes


def _job(seed: int, shape: str, call: str) -> Job:
    sample = draw(shape, seed)
    X, y = sample.X, sample.outcome("numbers")
    if call in ESTIMATORS:
        make, outcome = ESTIMATORS[call]
        model = make(X.shape[1])
        model.set_params(**{name: False for name in model.get_params() if name.endswith("progress")})
        return functools.partial(model.fit, X, sample.outcome(outcome))
    if call in PATHS:
        return functools.partial(PATHS[call], X, y)
    if (path := PATHS.get(call.removesuffix(", jit"))) is None:
        return functools.partial(getattr(linear_model, call)().fit, X, y)
    if scipy.sparse.issparse(X):
        return functools.partial(jax.jit(functools.partial(path, X)), y)
    return functools.partial(jax.jit(path), jax.device_put(X), y)


def _glmnet(seed: int, shape: str, classes: bool) -> float:
    if not RSCRIPT.exists():
        return np.nan
    sample = draw(shape, seed)
    X, y = sample.X, sample.outcome("classes" if classes else "numbers")
    family = "gaussian" if not classes else "binomial" if y.max() == 1 else "multinomial"
    arrays = {"data": X.T}
    if scipy.sparse.issparse(X):
        arrays = {name: getattr(X.tocsc(), name) for name in ("data", "indices", "indptr")}
    with tempfile.TemporaryDirectory() as folder:
        for name, array in (arrays | {"y": y}).items():
            np.ascontiguousarray(array, float).tofile(Path(folder, name))
        return float(subprocess.check_output([RSCRIPT, WORKERS / "run_grid_glmnet.R", folder, family]))
