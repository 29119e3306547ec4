"""Fit and time hidimstat's desparsified lasso, with its defaults. `benchmarks.debiased` runs this."""

import sys
import time
from pathlib import Path

import numpy as np
from hidimstat import DesparsifiedLasso


def main(folder: Path) -> None:
    X, y = np.load(folder / "X.npy"), np.load(folder / "y.npy")
    start, model = time.perf_counter(), DesparsifiedLasso(random_state=0)
    model.fit_importance(X, y)
    seconds = time.perf_counter() - start
    np.savez(folder / "result.npz", seconds=seconds, coef=model.importances_, p_values=model.pvalues_)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
