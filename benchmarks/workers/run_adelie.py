"""Fit and time lasso paths with adelie, in its own environment. `benchmarks.lasso_peers` runs this."""

import json
import os
import sys
import time
from pathlib import Path

import adelie
import numpy as np


def main(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text())
    X = np.fromfile(folder / "X").reshape(job["features"], job["rows"]).T
    y, alphas = np.fromfile(folder / "y"), np.fromfile(folder / "alphas")
    subsets = np.fromfile(folder / "subsets").reshape(-1, len(y)) > 0
    family = adelie.glm.binomial if job["logistic"] else adelie.glm.gaussian
    options = {"lmda_path": alphas, "early_exit": False, "progress_bar": False, "n_threads": os.cpu_count()}
    if job["tol"]:
        options |= {"tol": job["tol"], "irls_tol": job["tol"]}
    if job["group_size"] > 1:
        options["groups"] = np.arange(0, X.shape[1], job["group_size"])

    start = time.perf_counter()
    for rows in subsets:
        state = adelie.grpnet(X, family(y, weights=rows / rows.sum()), **options)
    seconds = time.perf_counter() - start
    np.r_[seconds, np.c_[state.intercepts, state.betas.toarray()].ravel()].tofile(folder / "result")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
