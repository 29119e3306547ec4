"""Fit an estimator some times in a new process, and print the seconds of each fit."""

import sys
import time
import warnings
from pathlib import Path

import numpy as np

expression, fits, folder = sys.argv[1:]
with np.load(Path(folder, "data.npz")) as stored:
    X, y = stored["X"], stored["y"]
if expression.startswith("sj."):
    import sparsejax as sj

    model = eval(expression, {"sj": sj, "np": np, "X": X})
else:
    from sklearn import linear_model

    model = eval(expression, vars(linear_model))

warnings.simplefilter("ignore")
seconds = []
for _ in range(int(fits)):
    start = time.perf_counter()
    model.fit(X, y)
    seconds.append(time.perf_counter() - start)
print(seconds)
