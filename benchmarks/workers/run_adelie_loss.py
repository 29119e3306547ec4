"""Fit and time one path of another loss with adelie. `benchmarks.outcomes` runs this."""

import os
import sys
import time
from pathlib import Path
from typing import Any

import adelie
import numpy as np


def main(folder: Path, loss: str, tol: float) -> None:
    rows, alphas = int(np.fromfile(folder / "rows")[0]), np.fromfile(folder / "alphas")
    X, y = (np.fromfile(folder / name).reshape(-1, rows).T for name in "Xy")
    classes = y.shape[1] if loss == "multinomial" else 1  # It divides that loss by their number.
    if loss == "cox":
        family = adelie.glm.cox(np.zeros(rows), y[:, 0], y[:, 1], tie_method="breslow")
    else:
        family = getattr(adelie.glm, loss)(np.ascontiguousarray(y.squeeze()))
    options: dict[str, Any] = {
        "early_exit": False,
        "progress_bar": False,
        "n_threads": os.cpu_count(),
        "max_iters": 10**8,
    }
    options |= {"penalty": np.ones(X.shape[1]), "tol": tol, "irls_tol": tol, "intercept": loss != "cox"}
    if (folder / "offset").exists():
        options |= {"offsets": np.fromfile(folder / "offset"), "penalty": np.fromfile(folder / "factors")}
        options["groups"] = np.arange(0, X.shape[1], X.shape[1] // len(options["penalty"]))
    if (folder / "upper").exists():
        bounds = np.fromfile(folder / "upper")[:, None]
        options["constraints"] = [adelie.constraint.box(-bound, bound) for bound in bounds]

    start = time.perf_counter()
    state = adelie.grpnet(X, family, lmda_path=alphas / classes, **options)
    seconds = time.perf_counter() - start
    path = np.c_[state.intercepts, state.betas.toarray()].reshape(len(state.lmdas), -1, classes)
    np.r_[seconds, np.moveaxis(path, -1, 0).ravel()].tofile(folder / "result")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]))
