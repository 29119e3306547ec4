"""The study of Kappen and Gómez (Machine Learning 96, 2014), with six methods on the same draws.

Raw results and figures go to build/study, or to the folder that SPARSEJAX_STUDY names. The part `report` fits
nothing: it prints and draws what is in that folder.
"""

import importlib.util
import os
from pathlib import Path

import jax
import pandas as pd

from benchmarks.measure import Settings
from benchmarks.study import tables
from benchmarks.study.experiments import EXPERIMENTS


def run(settings: Settings) -> None:
    parts = settings.parts([*EXPERIMENTS, "report"])
    folder = Path(os.environ.get("SPARSEJAX_STUDY", "build/study"))
    folder.mkdir(parents=True, exist_ok=True)
    for part in parts:
        if part in EXPERIMENTS:
            pd.concat(EXPERIMENTS[part](settings)).to_csv(folder / f"{part}.csv", index=False)
            jax.clear_caches()  # Compiled programs hold memory maps, of which a process has only so many.

    files = {part: folder / f"{part}.csv" for part in EXPERIMENTS}
    results = {part: pd.read_csv(file) for part, file in files.items() if file.exists()}
    if not results:
        raise SystemExit(f"{folder} holds no results to report. Run: python -m benchmarks study")
    for part, show in tables.TABLES.items():
        if part in results and (part in parts or "report" in parts):
            show(results[part])
    if importlib.util.find_spec("matplotlib") is None:
        raise SystemExit('The figures need matplotlib. Install "sparsejax[plot]", then run study:report.')
    from benchmarks.study import figures

    print(f"\nFigures in {folder}: {', '.join(figures.draw(results, folder)) or 'none yet'}")
