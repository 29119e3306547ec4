"""The knockoff filter's steps: model X, draw its copies, lay them beside it, and compare their effects."""

import numpy as np
from scipy import linalg

from sparsejax.core.lanes import report
from sparsejax.inference.knockoffs import copies as knockoffs
from sparsejax.inference.knockoffs.covariance import covariance_given
from sparsejax.inference.knockoffs.curve_terms import standardised
from sparsejax.inference.knockoffs.curves import Curves

FEWEST_ROWS = 20


class Filter:
    """Of the `rows` of X that count. `together` holds labels (D,) of columns that must share a group."""

    def __init__(
        self,
        X: np.ndarray,
        rows: np.ndarray,
        kept: np.ndarray,
        curves: Curves,
        together: list[np.ndarray],
        correlation: float | None,
        generator: np.random.Generator,
    ) -> None:
        self.X, self.rows, self.kept, self.curves, self.generator = X, rows, kept, curves, generator
        self.basis = _basis(X[rows][:, kept], curves.terms)
        self.tested, self.residuals, self.spread = _adjusted(X[rows], self.basis)
        freedom = len(self.basis) - 1 - self.basis.shape[1]
        covariance = covariance_given(self.residuals, np.isin(self.tested, curves.parents), generator)
        together = [labels[self.tested] for labels in together + curves.together]
        self.labels, self.correlation = knockoffs.group_columns(
            self.residuals, covariance, correlation, together, freedom
        )
        self.covariance = covariance * (
            len(self.residuals) / freedom
        )  # Projecting takes as much from copies.

    def draw(self, copies: int) -> np.ndarray:
        """(1 + copies, rows, tested) the versions of the columns, of which the first is the original."""
        report(0.25)
        S = knockoffs.maximum_entropy(self.covariance, self.labels, copies)
        report(0.35)
        return knockoffs.with_copies(self.residuals, self.covariance, S, copies, self.generator)

    def widen(self, versions: np.ndarray, dtype: type) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The matrix to fit, the column of X that each of its own stands for, and the block of each.

        There is a block of tested columns for each version. The last has the curves' terms and kept columns.
        """
        X, rows, curves, count = self.X, self.rows, self.curves, len(self.tested)
        # An estimator may favour earlier columns, so each group's versions go in a random order.
        in_order = np.tile(np.arange(len(versions))[:, None], self.labels.max() + 1)
        self.order = self.generator.permuted(in_order, axis=0)
        source, copied = (
            np.r_[np.tile(self.tested, len(versions)), curves.parents, self.kept],
            len(versions) * count,
        )
        wide: np.ndarray = X.astype(dtype)[:, source]
        # The terms are fitted but not tested. In their columns' units, a penalty treats them like those.
        wide[rows, copied : copied + len(curves.parents)] = curves.terms * X[:, curves.parents][rows].std(
            axis=0
        )
        for block, version in enumerate(self.order):
            change = np.take_along_axis(versions, version[None, None, self.labels], 0)[0] - self.residuals
            change -= self.basis @ (self.basis.T @ change)
            wide[rows, block * count : (block + 1) * count] += change * self.spread
        return wide, source, np.arange(len(source)).clip(max=copied) // count

    def margins(self, effects: np.ndarray) -> np.ndarray:
        """(T, groups) each group's lead over its best copy, from absolute effects on the widened matrix."""
        effects = effects[..., : len(self.order) * len(self.tested)].reshape(-1, len(self.tested))
        importance = (effects @ knockoffs.indicators(self.labels)).reshape(-1, *self.order.shape)
        return knockoffs.margins(np.take_along_axis(importance, self.order.argsort(axis=0)[None], 1))


def _basis(kept: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """An orthonormal one of the centred columns that copies share with their originals."""
    columns = np.hstack([standardised(kept), terms])
    basis = linalg.orth(columns) if columns.size else columns
    if len(basis) - basis.shape[1] < FEWEST_ROWS:
        curves = f", and the curves of y take {terms.shape[1]} more" * bool(terms.size)
        raise ValueError(
            f"X has {len(basis)} samples and {kept.shape[1]} kept columns{curves}. Modelling it takes at "
            f"least {FEWEST_ROWS} more samples than such columns."
        )
    return basis


def _adjusted(X: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The columns that vary outside the basis, their standardised residuals, and the scales of those."""
    X = X - X[0]  # A constant column becomes exactly 0.
    X -= X.mean(axis=0)
    total = X.std(axis=0)
    X -= basis @ (basis.T @ X)
    spread = X.std(axis=0)
    tested = np.flatnonzero(spread > 1e-6 * total)
    if not len(tested):
        raise ValueError("Every column of X is kept or constant, so there is nothing to test.")
    return tested, X[:, tested] / spread[tested], spread[tested]
