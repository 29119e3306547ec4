"""Fit and time one path with glum. `benchmarks.amounts` runs this."""

import sys
import time
from pathlib import Path

import glum
import numpy as np

FAMILIES = {
    "gamma": glum.GammaDistribution,
    "tweedie": glum.TweedieDistribution,
    "negative_binomial": glum.NegativeBinomialDistribution,
}


def main(folder: Path, loss: str, tol: float) -> None:
    rows, alphas = int(np.fromfile(folder / "rows")[0]), np.fromfile(folder / "alphas")
    X, y = np.fromfile(folder / "X").reshape(-1, rows).T, np.fromfile(folder / "y")
    family = FAMILIES[loss](*np.fromfile(folder / "parameters").tolist())
    model = glum.GeneralizedLinearRegressor(
        family=family, link="log", l1_ratio=1, alpha_search=True, alpha=list(alphas), gradient_tol=tol
    )
    start = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - start
    np.r_[seconds, np.c_[model.intercept_path_, model.coef_path_].ravel()].tofile(folder / "result")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]))
