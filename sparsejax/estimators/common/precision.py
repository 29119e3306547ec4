"""Which dtype an estimator fits in, and which its attributes have."""

from typing import Any

import jax
import numpy as np

from sparsejax.core.designs.operator import Operator
from sparsejax.core.device.hardware import hardware


def holds_exactly(X: Any) -> bool:
    """Whether float32 does."""
    return bool(X.dtype.itemsize <= (4 if X.dtype.kind == "f" else 2))


def suffices_beside_noise(X: Any, override: Any, columns: np.ndarray, spread: np.ndarray, kept: Any) -> bool:
    """Whether float32, which is twice as fast, will do for `columns` of X that get noise of this `spread`."""
    if override is not None:
        return dtypes_to_try(X, override) == [np.float32]
    moderate = (np.abs(columns).max(axis=0) < 1000 * spread) & (np.abs(np.log10(spread)) < 15)
    return holds_exactly(X) or bool(moderate.all() and not len(kept))


def widen(fitted: Any, X: Any, override: Any) -> Any:
    """Fitted arrays in the dtype that X calls for, whichever they were found in."""
    if override is not None or holds_exactly(X):
        return fitted
    return jax.tree.map(
        lambda x: x.astype(np.float64) if getattr(x, "dtype", None) == np.float32 else x, fitted
    )


def dtypes_to_try(X: Any, override: Any, tight: bool = False) -> list[np.dtype]:
    """float32 where it may do, and then float64 in case that has too few digits for the fit.

    It may do for what it holds exactly. Where float64 is slow it may for anything, unless `tol` is `tight`.
    """
    if override is None and isinstance(X, Operator) and not X._is_small:
        return [X.dtype]
    if override is None:
        single = holds_exactly(X) or not (hardware().fast_float64 or tight)
        return [np.dtype(np.float32)] * single + [np.dtype(np.float64)]
    if not any(override == dtype for dtype in (np.dtype(np.float32), np.dtype(np.float64))):
        raise ValueError(f"dtype is {override!r}. Pass 'float32', 'float64' or None.")
    return [np.dtype(override)]
