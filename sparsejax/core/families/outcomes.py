"""From the arguments that describe an outcome to `Data` for its loss."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sparsejax.core.arguments import as_array, cast, check_choice, on_host, shaped, unsharded
from sparsejax.core.batch import Data
from sparsejax.core.designs.base import Source
from sparsejax.core.designs.summary import Summary
from sparsejax.core.device.buckets import pad_to
from sparsejax.core.device.compiling import is_traced
from sparsejax.core.families import FAMILIES
from sparsejax.core.preparing import column_labels, in_target_order, prepare


def prepare_outcome(
    X: Any,
    y: Any,
    sample_weight: Any,
    keep: Any,
    fit_intercept: bool,
    dtype: Any = None,
    *,
    loss: str,
    offset: Any = None,
    event: Any = None,
) -> Data:
    """`prepare`, for any loss."""
    check_choice("loss", loss, FAMILIES)
    check_choice("fit_intercept", fit_intercept, (True, False))
    family = FAMILIES[loss]
    if family.has_events != (event is not None):
        raise ValueError(
            f"loss is {loss!r}, and event is {'missing' if event is None else 'given'}. "
            "Pass event, true where a time is not censored, with loss='cox' and with no other."
        )
    if family.quadratic and offset is None:
        return prepare(X, y, sample_weight, keep, fit_intercept, dtype)
    if isinstance(X, Summary):
        raise ValueError("Summary statistics serve only the squared loss, with no offset. Pass X and y.")
    if isinstance(X, Source):
        for name, value in {"y": y, "sample_weight": sample_weight, "offset": offset, "event": event}.items():
            X._check_rows(name, value)
    labels, sample_weight = column_labels(y), in_target_order(sample_weight, y)
    y, shares = on_host(unsharded(as_array("y", y))), None
    if offset is not None:
        offset = _by_row("offset", offset, y.shape if family.has_classes else y.shape[:1])
    if family.quadratic:
        y, offset = (y.T - offset).T, None
    elif family.has_classes:
        y, shares, sample_weight = _class_shares(y, sample_weight)
    elif family.has_events:
        # Fitting the intercept, which the loss ignores, centres the columns.
        y, event, fit_intercept = _ranks(y), _by_row("event", event, y.shape[:1]), True
    data = dataclasses.replace(prepare(X, y, sample_weight, keep, fit_intercept, dtype), target_names=labels)
    if family.quadratic:
        return data

    def placed(rows: Any) -> Any:
        return pad_to(cast(rows.T, data.design.dtype), data.design.shape[:1])

    more = jax.tree.map(
        placed, {"y": y.reshape(len(y), -1), "shares": shares, "offset": offset, "event": event}
    )
    return dataclasses.replace(data, family=family, y_origin=0 * data.y_origin, **more)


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
