"""Fit and time hidimstat's desparsified lasso, with its defaults. `benchmarks.debiased` runs this."""

import resource
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from hidimstat import DesparsifiedLasso
from sklearn.linear_model import Lasso

MOST_BYTES = 8 * 2**30
FIT = Lasso.fit


def _fit_and_release(self: Any, *data: Any) -> Any:
    """hidimstat 0.4 keeps a Gram matrix for each column's lasso, which for 2,000 columns is 64 GB."""
    return FIT(self, *data).set_params(precompute=False)


def main(folder: Path) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    Lasso.fit = _fit_and_release
    X, y = np.load(folder / "X.npy"), np.load(folder / "y.npy")
    start, model = time.perf_counter(), DesparsifiedLasso(random_state=0)
    model.fit_importance(X, y)
    seconds = time.perf_counter() - start
    np.savez(folder / "result.npz", seconds=seconds, coef=model.importances_, p_values=model.pvalues_)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
