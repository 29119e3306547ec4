"""Select with knockpy's defaults, in its own environment. `benchmarks.knockoffs` runs this."""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
from knockpy import KnockoffFilter


def main(folder: Path, fdr: float) -> None:
    warnings.simplefilter("ignore")
    np.random.seed(0)
    selected, seconds = [], []
    for X, y in zip(np.load(folder / "X.npy"), np.load(folder / "y.npy"), strict=True):
        start = time.perf_counter()
        selected.append(KnockoffFilter(ksampler="gaussian", fstat="lasso").forward(X=X, y=y, fdr=fdr))
        seconds.append(time.perf_counter() - start)
    np.savez(folder / "result.npz", selected=np.array(selected) > 0, seconds=seconds)


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]))
