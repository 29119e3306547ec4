"""Simulated regressions whose true coefficients are known."""

import numpy as np
from numpy.typing import ArrayLike

from sparsejax.core.arguments import check_count, shaped

Simulation = tuple[np.ndarray, np.ndarray, np.ndarray]


def make_regression(
    samples: int,
    features: int,
    *,
    effects: int | ArrayLike = 5,
    correlation: float = 0.0,
    noise: float = 1.0,
    seed: int = 0,
) -> Simulation:
    """Gaussian columns of unit variance, and y = X @ coef + noise.

    Args:
        samples: rows of X.
        features: columns of X.
        effects: how many coefficients are 1, at random places; or all the coefficients.
        correlation: columns i and j have this to the power |i − j|.
        noise: the standard deviation of the noise.
        seed: the same seed gives the same data.

    Returns:
        X (float64), y and coef.

    >>> X, y, coef = make_regression(50, 200, effects=4)
    >>> X.shape, int(coef.sum())
    ((50, 200), 4)
    """
    generator = np.random.default_rng(seed)
    X = _chain(generator, samples, features, "correlation", correlation, np.float64)
    return _respond(generator, X, effects, noise)


def make_snps(
    samples: int,
    features: int,
    *,
    effects: int | ArrayLike = 5,
    linkage: float = 0.9,
    noise: float = 1.0,
    seed: int = 0,
) -> Simulation:
    """Allele counts (0, 1, 2) of SNPs in linkage, and y = X @ coef + noise.

    Each of a person's two haplotypes is a Gaussian chain along the chromosome, cut to give allele
    frequencies between 0.1 and 0.5. `linkage` is the chain's correlation between neighbours; at 0.9,
    neighbouring SNPs have an r² near 0.4. The other arguments are those of `make_regression`.

    Returns:
        X (int8), y and coef.

    >>> X, y, coef = make_snps(50, 200)
    >>> X.dtype.name, int(X.max())
    ('int8', 2)
    """
    check_count("features", features, 1)
    generator = np.random.default_rng(seed)
    cuts = generator.uniform(0, 1.28, features)  # 1.28 is the normal distribution's ninth decile.
    first, second = (
        _chain(generator, samples, features, "linkage", linkage, np.float32) > cuts for _ in range(2)
    )
    return _respond(generator, first.astype(np.int8) + second, effects, noise)


def _chain(
    generator: np.random.Generator, samples: int, features: int, name: str, correlation: float, dtype: type
) -> np.ndarray:
    check_count("samples", samples, 1)
    check_count("features", features, 1)
    if not -1 <= correlation <= 1:
        raise ValueError(f"{name} is {correlation}. Pass a number from -1 to 1.")
    columns: np.ndarray = generator.standard_normal((features, samples), dtype)
    for j in range(1, features):
        columns[j] = correlation * columns[j - 1] + (1 - correlation**2) ** 0.5 * columns[j]
    return columns.T


def _respond(
    generator: np.random.Generator, X: np.ndarray, effects: int | ArrayLike, noise: float
) -> Simulation:
    samples, features = X.shape
    if not noise >= 0:
        raise ValueError(f"noise is {noise}. Pass a standard deviation of at least 0.")
    if isinstance(effects, int | np.integer):
        if not 0 <= effects <= features:
            raise ValueError(
                f"effects is {effects}, but there are {features} features. Pass 0 to {features}."
            )
        coef = np.zeros(features)
        coef[generator.choice(features, int(effects), replace=False)] = 1
    else:
        coef = np.array(shaped("effects", effects, np.float64, (features,)))
    active = np.flatnonzero(coef)
    return X, X[:, active] @ coef[active] + noise * generator.standard_normal(samples), coef
