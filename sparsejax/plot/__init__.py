"""Figures of a fitted estimator or of a path function's result. They need the `plot` extra."""

from sparsejax.plot._figures import inclusion, path, scores

__all__ = ["inclusion", "path", "scores"]
