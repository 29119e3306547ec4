"""The group lasso (Yuan and Lin, JRSS B 68, 2006)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from sparsejax.core.arguments import Matrix
from sparsejax.core.fitting import fit_path
from sparsejax.core.preparing import prepare
from sparsejax.data.tables import is_traced
from sparsejax.solvers.lasso import LassoPath, LassoSolver


def group_lasso_path(
    X: Matrix,
    y: ArrayLike,
    feature_groups: Any,
    alphas: ArrayLike | None = None,
    *,
    standardize: bool = False,
    sample_weight: ArrayLike | None = None,
    keep: Sequence[int] | None = None,
    fit_intercept: bool = True,
    max_size: int | None = None,
    init: LassoPath | None = None,
    tol: float = 1e-4,
    max_steps: int = 10_000,
    loss: str = "squared",
    l1_share: ArrayLike = 0.0,
    offset: ArrayLike | None = None,
    event: ArrayLike | None = None,
) -> LassoPath:
    """Select whole groups of columns: minimise RSS / 2N + α Σ_g √|g| ‖β_g‖ at every α.

    Args:
        feature_groups: (D,) each column's group. Any labels will do, in any order; under `jit` they are
            static. A kept column leaves its group, and does not count in |g|.
        max_size: a cap on the number of features, not of groups.
        l1_share: from 0 to 1. The penalty is this share of Σ |β_j|, and the rest of the groups'. Above 0 it
            is the sparse group lasso, which also selects within a group.

    The other arguments and the result are those of `lasso_path`.

    >>> import sparsejax as sj
    >>> X = [[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]
    >>> path = sj.group_lasso_path(X, [7, -1, 1, -7], ["ab", "ab", "c"], 0.5**0.5, tol=1e-6)
    >>> [round(float(slope), 2) for slope in path.coef[0]]
    [2.4, 3.2, 0.0]
    """
    data = prepare(X, y, sample_weight, keep, fit_intercept, loss=loss, offset=offset, event=event)
    leaders = group_leaders(data.by_feature("feature_groups", feature_groups))
    limits = max_size, init, tol, max_steps
    solver = LassoSolver(alphas, *limits, standardize=standardize, leaders=leaders, l1_share=l1_share)
    return fit_path(solver, solver.adapt(data))


def group_leaders(feature_groups: Any) -> np.ndarray:
    """For each column, the first one that has the same label."""
    if is_traced(feature_groups):
        raise TypeError("feature_groups is traced. Close over it, or pass it as a tuple in static_argnames.")
    first: dict[Any, int] = {}
    try:
        labels = list(np.asarray(feature_groups) if isinstance(feature_groups, Array) else feature_groups)
        labels = [None if label is np.ma.masked else label for label in labels]
        leaders = [first.setdefault(label, column) for column, label in enumerate(labels)]
    except TypeError:
        raise TypeError(
            "feature_groups must be one label for each column, such as [0, 0, 1] or ['a', 'a', 'b'], "
            "and not lists of columns."
        ) from None
    for label, column in first.items():
        if label is None or not isinstance(label == label, bool | np.bool_) or label != label:
            raise ValueError(f"feature_groups is missing at column {column}. Give it a label of its own.")
    return np.array(leaders, np.int32)
