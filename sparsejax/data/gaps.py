"""Targets that are fitted as one, though some of their cells are missing.

A user marks such a cell by NaN or by a weight of 0. A fit is given NaN there, and one weight for each row.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from sparsejax.data import values
from sparsejax.data.tables import column_names, is_traced


def read_cells(y: Any, rows: int, sample_weight: Any) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    """y (N, T) in float64, its weights in the same shape with 0 at missing cells, and what describes it."""
    names, y = column_names(y), np.asarray(values.read_numbers("y", y), np.float64)
    _require_targets(y)
    weights = values.check_weights(sample_weight, values.one_for_each_row("y", y, rows, 2)) * ~np.isnan(y)
    values.require("y", y, lambda y: ~np.isinf(y) | (weights == 0), "Pass NaN if it is missing.", names)
    if len(empty := np.flatnonzero(~weights.any(axis=0))):
        target = empty[0] if names is None else repr(names[empty[0]])
        raise ValueError(f"Target {target} of y has no value in any row that has a weight. Drop it.")
    if len(uneven := np.flatnonzero(_is_uneven(weights))):
        raise ValueError(
            f"sample_weight differs among the targets at row {uneven[0]}, but they are fitted as one. Pass "
            "one weight for each row, and NaN in y for a missing cell."
        )
    return y, weights, {"_target_names": names}


def as_gaps(y: Any, weights: Any) -> tuple[Any, Any]:
    """y with NaN wherever a cell has no weight, and the rows' weights (N,). Either may be traced.

    A row whose cells have unequal weights gets a weight of NaN, which makes a traced fit invalid.
    """
    _require_targets(y)
    if weights is None or weights.shape != y.shape:
        return y, weights
    xp = jnp if is_traced((y, weights)) else np
    weights = xp.where(xp.isnan(y), 0, weights)
    return xp.where(weights == 0, np.nan, y), xp.where(_is_uneven(weights), np.nan, weights.max(axis=1))


def _is_uneven(weights: Any) -> Any:
    return ((weights != 0) & (weights != weights.max(axis=1, keepdims=True))).any(axis=1)


def _require_targets(y: Any) -> None:
    if y.ndim != 2:
        raise ValueError(f"y has shape {y.shape}. Pass (samples, targets), or for one use the plain garrote.")
