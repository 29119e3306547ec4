"""A one-minute tour that needs no download: `python -m sparsejax.demo`."""

import time

import jax
import numpy as np
from sklearn.datasets import load_diabetes

import sparsejax as sj


def main() -> None:
    start = time.perf_counter()
    print(f"sparsejax {sj.__version__}, JAX {jax.__version__}, device: {jax.devices()[0].device_kind}")
    _diabetes()
    _snps()
    print(f"\nTotal: {time.perf_counter() - start:.1f} s")


def _diabetes() -> None:
    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    print(f"\nDiabetes progression (Efron et al., 2004): {len(X)} patients, {X.shape[1]} measurements")
    model = sj.VariationalGarrote(progress=False).fit(X, y)
    print(f"Cross-validation chose gamma = {model.gamma_:.1f}, and these features:\n")
    print(model.summary().round(3).to_string())


def _snps() -> None:
    X, y, coef = sj.datasets.make_snps(1000, 5000, effects=10)
    print(f"\nSimulated SNPs in linkage: {len(X)} people, {X.shape[1]} SNPs, 10 true effects of 1\n")
    model = sj.VariationalGarrote(progress=False).fit(X, y)
    table = model.summary()
    print(table.assign(true_coef=coef[[int(name[1:]) for name in table.index]]).round(3))
    found, false = np.sum(model.support_ & (coef != 0)), np.sum(model.support_ & (coef == 0))
    print(f"\nFound {found} of the 10 effects, and {false} false ones.")

    for call in ("first call, which compiles", "second call"):
        start = time.perf_counter()
        path = jax.block_until_ready(sj.garrote_path(X, y))
        print(f"A path of {len(path.gammas)} values of gamma, {call}: {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main()
