"""From a caller's arguments to `Data` on the device."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sparsejax.core.arguments import cast, check_choice, kept_indices, on_host, shaped
from sparsejax.core.batch import Data
from sparsejax.core.designs.base import Source
from sparsejax.core.designs.placing import as_matrix, place
from sparsejax.core.device.buckets import pad_to
from sparsejax.core.device.compiling import tracing
from sparsejax.core.families import FAMILIES
from sparsejax.core.result import fingerprints
from sparsejax.data.dataset import Dataset, read_arrays
from sparsejax.data.summary import Summary
from sparsejax.data.tables import as_array, is_traced

LARGE_JOB = 2**20  # Targets × features. Trimming padding off such a result costs more than compiling.


def prepare(
    X: Any,
    y: Any,
    sample_weight: Any,
    keep: Any,
    fit_intercept: bool,
    dtype: Any = None,
    *,
    loss: str = "squared",
    offset: Any = None,
    event: Any = None,
    shares: bool = True,
) -> Data:
    """Read a path function's shared arguments, and put them on the device."""
    check_choice("loss", loss, FAMILIES)
    if FAMILIES[loss].has_events != (event is not None):
        raise ValueError(
            f"loss is {loss!r}, and event is {'missing' if event is None else 'given'}. "
            "Pass event, true where a time is not censored, with loss='cox' and with no other."
        )
    dataset = read_arrays(X, y, sample_weight, loss, offset, event, shares=shares, check=not tracing())
    data = to_device(dataset, keep, fit_intercept, dtype, loss)
    return dataclasses.replace(data, fingerprints=fingerprints(X))


def to_device(dataset: Dataset, keep: Any, fit_intercept: bool, dtype: Any, loss: str = "squared") -> Data:
    """Check the shapes, and place X in `dtype`, or if that is None in JAX's dtype for the input."""
    check_choice("fit_intercept", fit_intercept, (True, False))
    family, y, weights, shares = FAMILIES[loss], on_host(dataset.y), dataset.weights, None
    offset, event = dataset.offset, dataset.event
    if offset is not None:
        offset = _by_row("offset", offset, y.shape if family.has_classes else y.shape[:1])
    if family.quadratic and offset is not None:
        y = (y.T - offset).T
    elif family.has_classes:
        y, shares, weights = _class_shares(y, weights)
    elif family.has_events:
        # Fitting the intercept, which the loss ignores, centres the columns.
        y, event, fit_intercept = _ranks(y), _by_row("event", event, y.shape[:1]), True
    data = _least_squares(dataset._replace(y=y, weights=weights), keep, fit_intercept, dtype)
    if family.quadratic:
        return data

    def placed(rows: Any) -> Any:
        return pad_to(cast(rows.T, data.design.dtype), data.design.shape[:1])

    more = jax.tree.map(
        placed, {"y": y.reshape(len(y), -1), "shares": shares, "offset": offset, "event": event}
    )
    return dataclasses.replace(data, family=family, y_origin=0 * data.y_origin, **more)


def _least_squares(dataset: Dataset, keep: Any, fit_intercept: bool, dtype: Any) -> Data:
    X, y, sample_weight = dataset[:3]
    X = X._table[:, :-1] if isinstance(X, Summary) else as_matrix(X)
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
    return Data((rows, features), *arrays, y.shape[1:], dataset.names, dataset.target_names)


def _by_row(name: str, value: Any, shape: tuple[int, ...]) -> Any:
    value = as_array(name, value)
    return shaped(name, value, value.dtype if value.dtype.kind == "f" else np.float32, shape)


def _class_shares(counts: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
    """A y to stand in for the classes, their shares (N, K), and weights that count each row's total."""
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
    return shares[:, 0], shares, weights * totals


def _ranks(time: Any) -> Any:
    """Only the order of times matters, and rounding them could make ties."""
    if is_traced(time):
        return time
    ranks = np.searchsorted(np.unique(time), time)
    return np.where(np.isfinite(time), ranks, np.nan).astype(np.promote_types(time.dtype, np.float32))
