"""Time a lasso path on adelie's SNP matrix, in its own environment. `benchmarks.genotypes` runs this."""

import os
import sys
import time
from pathlib import Path

import adelie
import numpy as np


def main(file: Path, tol: float) -> None:
    job, threads = np.load(file), os.cpu_count()
    store = adelie.io.snp_unphased(str(file.with_suffix(".snpdat")), read_mode="mmap")
    if not file.with_suffix(".snpdat").exists():
        store.write(np.asfortranarray(job["calls"]), impute_method="mean", n_threads=threads)
    store.read()
    X, family = adelie.matrix.snp_unphased(store, n_threads=threads), adelie.glm.gaussian(job["y"])

    start = time.perf_counter()
    state = adelie.grpnet(
        X, family, lmda_path=job["alphas"], tol=tol, early_exit=False, progress_bar=False, n_threads=threads
    )
    seconds = time.perf_counter() - start
    np.savez(
        file.with_name("result"), seconds=seconds, coef=state.betas.toarray(), intercept=state.intercepts
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]))
