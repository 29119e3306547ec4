"""Spike and slab's speed: mean field beside varbvs, the estimator's methods, and enumeration as it grows."""

import functools
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import sparsejax as sj
from benchmarks import workloads
from benchmarks.lasso_peers import RSCRIPT
from benchmarks.measure import Job, Settings, clock, first_call, in_turns, table

# Prints the seconds of each run at varbvs's defaults, or nothing if it is not installed.
VARBVS = """
arguments <- commandArgs(TRUE)
if (requireNamespace("varbvs", quietly = TRUE)) {
  values <- matrix(readBin(arguments[1], "double", file.size(arguments[1]) / 8), as.integer(arguments[2]))
  X <- values[, -1]
  for (run in seq_len(as.integer(arguments[3])))
    cat(system.time(varbvs::varbvs(X, NULL, values[, 1], "gaussian", verbose = FALSE))[["elapsed"]], "")
}
"""
JOBS = {
    "path": "spike_slab_path, on varbvs's grid",
    "mean_field evidence": "SpikeSlab, mean field, by evidence",
    "mean_field cv": "SpikeSlab, mean field, by CV",
    "em evidence": "SpikeSlab, EM, by evidence",
}


def run(settings: Settings) -> None:
    settings.run(poster=_poster, exact=_enumeration)


def _poster(settings: Settings) -> None:
    label, X, y, _ = workloads.load("poster", settings.data)
    times = in_turns({kind: _poster_job(kind, settings.data) for kind in JOBS}, settings.repeats)
    rows = [[name, times[kind].seconds] for kind, name in JOBS.items()]
    table(f"20 values of γ on {label}, both variances learnt", ["call", "warm (s)"], rows)
    extra, megabytes = first_call(_poster_job, "path", settings.data)
    print(f"\nThe path's first call adds {extra:.1f} s, and the peak is {megabytes:.0f} MB.")
    if seconds := _varbvs_seconds(X, y, settings.repeats):
        print(
            f"\nvarbvs takes {seconds:.3g} s: {seconds / times['path'].seconds:.1f}x spike_slab_path's time."
        )
    else:
        print("\nNot installed, so not compared: varbvs. In R, run install.packages('varbvs').")


def _enumeration(settings: Settings) -> None:
    rows = []
    for features in (15, 20, 25):
        job = _exact_job(features)
        seconds = statistics.median(
            clock(job).seconds for _ in range(1 if features > 20 else 1 + settings.repeats)
        )
        extra = first_call(_exact_job, features) if features <= 20 else ("", "")
        rows.append([features, 2**features, seconds, *extra])
    table(
        "Exact, at a given prior",
        ["features", "models", "warm (s)", "first call adds (s)", "peak (MB)"],
        rows,
    )


def _poster_job(kind: str, data: Path | None) -> Job:
    _, X, y, _ = workloads.load("poster", data)
    if kind == "path":
        gammas = np.linspace(-np.log(X.shape[1]), -np.log(10), 20)
        return functools.partial(sj.spike_slab_path, X.astype(np.float32), y, gammas)
    method, select = kind.split()
    return functools.partial(sj.SpikeSlab(method, select=select, progress=False).fit, X.astype(np.float32), y)


def _exact_job(features: int) -> Job:
    X, y, _ = sj.datasets.make_regression(200, features, correlation=0.5)
    return functools.partial(sj.SpikeSlab("exact", -1.0, g=200, progress=False).fit, X, y)


def _varbvs_seconds(X: np.ndarray, y: np.ndarray, repeats: int) -> float | None:
    program = shutil.which(RSCRIPT) or shutil.which("Rscript")
    if program is None:
        return None
    with tempfile.TemporaryDirectory() as folder:
        script, values = Path(folder, "time.R"), Path(folder, "values")
        script.write_text(VARBVS)
        np.vstack([y, X.T]).tofile(values)
        command = [program, str(script), str(values), str(len(y)), str(repeats)]
        seconds = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()
    return statistics.median(map(float, seconds)) if seconds else None
