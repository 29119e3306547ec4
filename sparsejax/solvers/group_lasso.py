"""The group lasso (Yuan and Lin, JRSS B 68, 2006)."""

from collections.abc import Sequence
from typing import Any

import jax
from jax.typing import ArrayLike

from sparsejax.core.arguments import Matrix
from sparsejax.core.batch import Data
from sparsejax.core.driver import fit_path
from sparsejax.core.loss import Loss
from sparsejax.engines.preparing import prepare
from sparsejax.penalties.options import PenaltyOptions, group_leaders
from sparsejax.penalties.overlap import Copies, lists_columns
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
    loss: str | Loss = "squared",
    l1_share: ArrayLike = 0.0,
    offset: ArrayLike | None = None,
    event: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    positive: bool = False,
    strata: Any = None,
    entry: ArrayLike | None = None,
) -> LassoPath:
    """Select whole groups of columns: minimise RSS / 2N + α Σ_g √|g| ‖β_g‖ at every α.

    Args:
        feature_groups: (D,) each column's group. Any labels will do, in any order; under `jit` they are
            static. A kept column leaves its group, and does not count in |g|. Or a list of lists of
            columns, which may overlap: each group then has its own copy of a shared column, whose
            coefficient is the sum over the copies. A column in no list is a group by itself.
        penalty_factor: (D,), the same for the columns of a group, whose penalty it multiplies. A column with
            0 or inf leaves its group, to be unpenalised or excluded. None is all ones.
        max_size: a cap on the number of features, not of groups. Every copy counts.
        l1_share: from 0 to 1. The penalty is this share of Σ |β_j|, and the rest of the groups'. Above 0 it
            is the sparse group lasso, which also selects within a group.

    The other arguments and the result are those of `lasso_path`.

    >>> import sparsejax as sj
    >>> X = [[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]
    >>> path = sj.group_lasso_path(X, [7, -1, 1, -7], ["ab", "ab", "c"], 0.5**0.5, tol=1e-6)
    >>> [round(float(slope), 2) for slope in path.coef[0]]
    [2.4, 3.2, 0.0]
    """
    observed: dict[str, Any] = {"offset": offset, "event": event, "strata": strata, "entry": entry}
    data = prepare(X, y, sample_weight, keep, fit_intercept, loss=loss, **observed)

    def fit(data: Data, labels: Any, factor: Any, init: LassoPath | None) -> LassoPath:
        options = PenaltyOptions(
            penalty_factor=factor,
            standardize=standardize,
            positive=positive,
            leaders=group_leaders(labels),
            l1_share=l1_share,
        )
        return fit_path(LassoSolver(alphas, max_size, init, tol, max_steps, options), data)

    if not lists_columns(feature_groups):
        return fit(data, data.by_feature("feature_groups", feature_groups), penalty_factor, init)
    copies = Copies.of(feature_groups, data.names, data.shape[1])
    factor = None if penalty_factor is None else data.by_feature("penalty_factor", penalty_factor)
    path = fit(copies.data(data), copies.labels, copies.option("penalty_factor", factor), copies.start(init))
    return jax.device_put(copies.result(path))
