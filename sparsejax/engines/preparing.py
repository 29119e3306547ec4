"""From a caller's arguments to `Data` on the device."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sparsejax.core.arguments import cast, check_choice, kept_indices, on_host, shaped
from sparsejax.core.batch import Data
from sparsejax.core.designs.base import Source
from sparsejax.core.designs.blocks import BlockDiagonal
from sparsejax.core.designs.placing import as_matrix, place
from sparsejax.core.designs.stream import streaming
from sparsejax.core.device.buckets import pad_to
from sparsejax.core.device.compiling import tracing
from sparsejax.core.loss import Loss, Outcome
from sparsejax.core.plan import is_long
from sparsejax.core.result import fingerprints
from sparsejax.data.dataset import Dataset, read_arrays
from sparsejax.data.follow_up import ranked
from sparsejax.data.tables import as_array, is_traced
from sparsejax.losses import LOSSES, as_loss

LARGE_JOB = 2**20  # Targets × features. Trimming padding off such a result costs more than compiling.


def prepare(
    X: Any,
    y: Any,
    sample_weight: Any,
    keep: Any,
    fit_intercept: bool,
    dtype: Any = None,
    *,
    loss: Any = "squared",
    shares: bool = True,
    **observed: Any,
) -> Data:
    """Read a path function's shared arguments, and put them on the device. `observed` are an `Outcome`'s."""
    given, loss = loss, as_loss(loss)
    if (loss.observes == "times") != (has_event := observed.get("event") is not None):
        raise ValueError(
            f"loss is {given!r}, and event is {'given' if has_event else 'missing'}. "
            "Pass event, true where a time is not censored, with loss='cox' and with no other."
        )
    dataset = read_arrays(X, y, sample_weight, loss, observed, shares=shares, check=not tracing())
    data = to_device(dataset, keep, fit_intercept, dtype, loss)
    return dataclasses.replace(data, fingerprints=fingerprints(X))


def to_device(
    dataset: Dataset, keep: Any, fit_intercept: bool, dtype: Any, loss: Loss = LOSSES["squared"]
) -> Data:
    """Check the shapes, and place X in `dtype`, or if that is None in JAX's dtype for the input."""
    check_choice("fit_intercept", fit_intercept, (True, False))
    if not (dataset.has_rows or loss.quadratic):
        raise ValueError("Summary statistics serve only the squared loss. Pass X and y.")
    X, y, weights = as_matrix(dataset.X), on_host(dataset.y), dataset.weights
    # Fitting an intercept that the loss ignores centres the columns.
    fit_intercept = (fit_intercept or not loss.has_intercept) and not isinstance(X, BlockDiagonal)
    if len(X.shape) != 2 or 0 in X.shape:
        raise ValueError(f"X has shape {X.shape}. Pass (samples, features), with at least one of each.")
    rows, features = X.shape
    if y.ndim not in (1, 2) or len(y) != rows or y.size == 0:
        raise ValueError(
            f"X has {rows} rows but y has shape {y.shape}. Pass y as ({rows},) or ({rows}, targets)."
        )
    dtype = dtype or jnp.result_type(*map(jax.dtypes.canonicalize_dtype, (X.dtype, y.dtype)), jnp.float32)
    offset = _by_row("offset", dataset.offset, y.shape if loss.has_outputs else (rows,))
    observed = Outcome(None, offset, _by_row("event", dataset.event, (rows,)))
    if loss.additive and observed.offset is not None:
        y, observed = (y.T - observed.offset.T).T, observed._replace(offset=None)
    if loss.observes == "classes":
        y, weights = _class_shares(y, weights)
    elif loss.observes == "times":
        y, entry = ranked(y, dataset.entry, dataset.strata)
        observed = observed._replace(strata=dataset.strata, entry=entry)

    target_shape, outputs = ((), y.shape[1:]) if loss.has_outputs else (y.shape[1:], ())
    weights = np.ones(rows) if weights is None else weights
    weights = shaped("sample_weight", weights, dtype, (rows,), (rows, *target_shape)).reshape(rows, -1).T
    weights = weights[np.arange(math.prod(target_shape)) % len(weights)]
    kept = kept_indices(keep, features)
    kept = np.union1d(kept, X._kept) if isinstance(X, Source) else kept
    uses = (weights > 0).sum(axis=0) if fit_intercept else None
    pad = len(weights) == 1 or len(weights) * features <= LARGE_JOB
    with streaming():
        design, origin = place(X, dtype, uses, pad, long=loss.reads_moments and is_long(rows, features))
    y, weights = (pad_to(x, design.shape[:1]) for x in (y.T.reshape(len(weights), *outputs, rows), weights))
    y_origin = np.zeros(y.shape[:-1])
    if fit_intercept and loss.additive and isinstance(y, np.ndarray) and isinstance(weights, np.ndarray):
        y_origin = _medians(y, weights)  # As for X, a large offset must go before y is rounded.
        y = y - y_origin[..., None]
    return Data(
        shape=(rows, features),
        design=design,
        y=cast(y, dtype),
        weights=weights,
        kept=kept,
        fit_intercept=bool(fit_intercept),
        origin=on_host(origin),
        y_origin=y_origin,
        target_shape=target_shape,
        names=dataset.names,
        target_names=dataset.target_names,
        loss=loss,
        observed=jax.tree.map(lambda field: pad_to(cast(field.T, dtype), design.shape[:1]), observed),
        has_rows=dataset.has_rows,
        repeats=dataset.repeats,
    )


def _medians(y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Over the last axis, of the finite values that have weight."""
    counted = np.sort(np.where((weights > 0) & np.isfinite(y), y, np.inf))
    middle = (np.isfinite(counted).sum(axis=-1, keepdims=True) - 1) // 2
    medians = np.take_along_axis(counted, middle, axis=-1)[..., 0]
    return np.where(np.isfinite(medians), medians, 0).astype(float)


def _by_row(name: str, value: Any, shape: tuple[int, ...]) -> Any:
    if value is None:
        return None
    value = as_array(name, value)
    return shaped(name, value, value.dtype if value.dtype.kind == "f" else np.float32, shape)


def _class_shares(counts: Any, sample_weight: Any) -> tuple[Any, Any]:
    """The shares (N, K) of the classes, and weights that count each row's total."""
    if counts.ndim != 2 or counts.shape[1] < 2:
        raise ValueError(
            f"y has shape {counts.shape}. For loss='multinomial' pass indicators or counts (samples, "
            "classes), such as jax.nn.one_hot(labels, classes)."
        )
    weights = 1 if sample_weight is None else _by_row("sample_weight", sample_weight, counts.shape[:1])
    where = jnp.where if is_traced((counts, weights)) else np.where
    with np.errstate(invalid="ignore"):  # Values that are not finite become a status.
        totals = where(weights != 0, abs(counts).sum(axis=1), 0)
        shares = counts / where(totals > 0, totals, 1)[:, None]
    return shares, weights * totals
