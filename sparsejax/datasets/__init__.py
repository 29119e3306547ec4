"""Seeded simulators with known coefficients. Each returns NumPy arrays `X, y, coef`."""

from sparsejax.datasets.simulate import make_regression, make_snps

__all__ = ["make_regression", "make_snps"]
