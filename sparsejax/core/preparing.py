"""From a caller's arguments to `Data` on the device."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sparsejax.core.arguments import as_array, cast, check_choice, kept_indices, on_host, shaped, unsharded
from sparsejax.core.batch import Data
from sparsejax.core.designs.base import Design, Source
from sparsejax.core.designs.placing import as_matrix, place
from sparsejax.core.designs.summary import Summary
from sparsejax.core.device.buckets import pad_to

LARGE_JOB = 2**20  # Targets × features. Trimming padding off such a result costs more than compiling.


def prepare(X: Any, y: Any, sample_weight: Any, keep: Any, fit_intercept: bool, dtype: Any = None) -> Data:
    """Check the shared arguments and put X on the device, in JAX's dtype for the input unless given."""
    check_choice("fit_intercept", fit_intercept, (True, False))
    if isinstance(X, Source):
        X._check_rows("y", y)
        X._check_rows("sample_weight", sample_weight)
    names, target_names = column_labels(X), column_labels(y)
    if isinstance(X, Summary):
        X, y, sample_weight = X._as_data(y, sample_weight)
    sample_weight = in_target_order(sample_weight, y)
    X, y = as_matrix(X), on_host(unsharded(as_array("y", y)))
    if len(X.shape) != 2 or 0 in X.shape:
        raise ValueError(f"X has shape {X.shape}. Pass (samples, features), with at least one of each.")
    rows, features = X.shape
    if y.ndim not in (1, 2) or len(y) != rows or y.size == 0:
        raise ValueError(
            f"X has {rows} rows but y has shape {y.shape}. Pass y as ({rows},) or ({rows}, targets)."
        )
    dtype = dtype or jnp.result_type(*map(jax.dtypes.canonicalize_dtype, (X.dtype, y.dtype)), jnp.float32)
    weights = np.ones(rows) if sample_weight is None else sample_weight
    weights = shaped("sample_weight", weights, dtype, (rows,), y.shape).reshape(rows, -1).T
    weights = weights[np.arange(y.size // rows) % len(weights)]
    kept = kept_indices(keep, features)
    if isinstance(X, Source):
        kept = np.union1d(kept, X._kept)

    targets = y.reshape(rows, -1).T
    uses = (weights > 0).sum(axis=0) if fit_intercept else None
    design, origin = place(X, dtype, uses, pad=len(targets) == 1 or len(targets) * features <= LARGE_JOB)
    targets, weights = pad_to(targets, design.shape[:1]), pad_to(weights, design.shape[:1])
    y_origin = np.zeros(len(targets))
    if fit_intercept and isinstance(targets, np.ndarray) and isinstance(weights, np.ndarray):
        # As for X, a large offset must go before y is rounded.
        counted = np.sort(np.where((weights > 0) & np.isfinite(targets), targets, np.inf))
        medians = counted[np.arange(len(counted)), (np.isfinite(counted).sum(axis=1) - 1) // 2]
        y_origin = np.where(np.isfinite(medians), medians, 0).astype(float)
        targets = targets - y_origin[:, None]
    targets = cast(targets, dtype)
    arrays = (design, targets, weights, kept, bool(fit_intercept), on_host(origin), y_origin)
    return Data((rows, features), *arrays, y.shape[1:], names, target_names)


def column_labels(table: Any) -> np.ndarray | None:
    """The labels of the columns of a frame or of genotypes."""
    if isinstance(table, Source | Summary):
        return table._names
    labelled = hasattr(table, "columns") and not isinstance(table, Design)
    return np.fromiter(table.columns, object) if labelled else None


def in_target_order(weights: Any, y: Any) -> Any:
    """A frame of weights for the same targets as the frame y, with its columns in their order."""
    names, wanted = column_labels(weights), column_labels(y)
    if names is None or wanted is None or len(names) != len(set(names)) or set(names) != set(wanted):
        return weights
    return weights[list(wanted)]
