"""Fit many shapes in one process, as a loop over loci does. Prints what compiled, and what is held."""

import json
import time
from pathlib import Path

import jax
import numpy as np

import sparsejax as sj

FITS, REPORTS = 500, 5

events: list[str] = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
X, y, _ = sj.datasets.make_regression(2000, 5000, effects=np.append(np.ones(5), np.zeros(4995)))


def compiles(rows: int, features: int) -> bool:
    events.clear()
    sj.Lasso(0.5, progress=False).fit(X[:rows, :features], y[:rows])
    return any("backend_compile" in event for event in events)


compiling = sum(compiles(500 - 2 * step, 2000 - 3 * step) for step in range(20))
shapes = np.exp(np.random.default_rng(0).uniform(np.log([50, 20]), np.log([2000, 5000]), (FITS, 2)))
start, report = time.perf_counter(), []
for count, shape in enumerate(shapes.astype(int), 1):
    compiles(*shape)
    if count % (FITS // REPORTS) == 0:
        pages, maps = (Path("/proc/self", name).read_text() for name in ("statm", "maps"))
        report.append(
            [count, round(time.perf_counter() - start), int(pages.split()[1]) // 244, maps.count("\n")]
        )
print(json.dumps([compiling, report]))
