"""A frame's text columns as indicators, one for each level, named `column=level`."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from sparsejax.core.alignment import by_name
from sparsejax.core.arguments import kept_indices
from sparsejax.core.preparing import column_labels
from sparsejax.estimators.common import labels, reporting


def encode(X: Any) -> tuple[Any, dict[str, Any]]:
    """The table to fit, which is X if it has no text, and the fitted attributes that can encode another."""
    names = column_labels(X)
    if names is None or not hasattr(X, "dtypes"):
        return X, {}
    levels = {}
    for position in np.flatnonzero([not _is_numeric(dtype) for dtype in X.dtypes]).tolist():
        if (found := _levels(str(names[position]), _column(X, position))) is not None:
            levels[position] = found
    if not levels:
        return X, {}
    table = apply_levels(X, levels)
    return table, {"_levels": levels, "_encoded_names": column_labels(table)}


def apply_levels(X: Any, levels: dict[int, np.ndarray]) -> pd.DataFrame:
    """`levels` has the levels of each text column, by its position."""
    from sklearn.preprocessing import OneHotEncoder

    names, parts = column_labels(X), []
    if names is None:
        raise ValueError(
            "The model was fitted on a frame with text columns. Pass X as a frame with the same columns."
        )
    for position, name in enumerate(map(str, names)):
        column = _column(X, position)
        if position not in levels:
            parts.append(column.rename(name))
            continue
        text, known = _text(name, column), levels[position]
        if len(unseen := np.flatnonzero(~pd.Index(text).isin(known))):
            raise ValueError(
                f"X holds {text[unseen[0]]!r} at row {unseen[0]}, column {name!r}, a level that the fit "
                f"never saw. Map it to one of {known[:8].tolist()}{' and so on' * (len(known) > 8)}, or "
                "drop that row."
            )
        indicators = OneHotEncoder(categories=[known], sparse_output=False, dtype=np.int8).fit_transform(
            text[:, None]
        )
        parts.append(pd.DataFrame(indicators, column.index, [f"{name}={level}" for level in known]))
    return pd.concat(parts, axis=1)


def spread_options(estimator: Any, X: Any, fitted: dict[str, Any]) -> Any:
    """A copy in which what was said of a text column is said of each of its indicators."""
    method, names = copy.copy(estimator), column_labels(X)
    if "_levels" not in fitted or names is None:
        return method
    counts = [len(fitted["_levels"].get(position, "1")) for position in range(len(names))]
    source = np.repeat(np.arange(len(names)), counts)
    if getattr(method, "_groups_by_default", False) and method.feature_groups is None:
        method.feature_groups = names
    for option in labels.PER_FEATURE:
        value: Any = getattr(method, option, None)
        if (
            hasattr(value, "__len__")
            and np.ndim(value) + isinstance(value, Mapping)
            and len(value) == len(names)
        ):
            values = list(by_name(option, value, names, len(names)))
            setattr(method, option, [values[position] for position in source])
    if method.keep is not None:
        kept, positions = list[Any](), dict(zip(names, range(len(names)), strict=True))
        for entry in [method.keep] if np.isscalar(method.keep) else method.keep:
            position = positions.get(entry) if isinstance(entry, str) else kept_indices(entry, len(names))[0]
            kept += [entry] if position is None else np.flatnonzero(source == position).tolist()
        method.keep = kept
    return method


def _is_numeric(dtype: Any) -> bool:
    return dtype.is_numeric() if hasattr(dtype, "is_numeric") else dtype.kind in "biufc"


def _column(X: Any, position: int) -> pd.Series:
    return X.iloc[:, position] if hasattr(X, "iloc") else pd.Series(X[:, position].to_numpy())


def _levels(name: str, column: pd.Series) -> np.ndarray | None:
    """None if the column is not text. Numbers with a stray word among them are left to be refused."""
    categorical, distinct = (
        isinstance(column.dtype, pd.CategoricalDtype),
        np.asarray(column.dropna().unique(), object),
    )
    if not any(isinstance(value, str) for value in distinct):
        numeric = 1.0
    else:
        numeric = pd.to_numeric(pd.Series(distinct), errors="coerce").notna().mean()
    if numeric == 1 and categorical and not column.cat.ordered and len(distinct) > 2:
        reporting.warn(
            f"The column {name!r} is an unordered categorical whose levels are numbers, and is fitted as "
            f"one slope. For an effect of each level, pass X[{name!r}].cat.rename_categories('level "
            f"{{}}'.format); for the slope, astype(float)."
        )
    if numeric == 1 or (numeric >= 0.5 and not categorical):
        return None
    if len(distinct) > max(20, len(column) / 2):
        raise ValueError(
            f"The column {name!r} holds text with {len(distinct)} levels in {len(column)} rows, as an id "
            "would. Make it the index, drop it, or merge its rare levels."
        )
    return np.unique(_text(name, column))


def _text(name: str, column: pd.Series) -> np.ndarray:
    if len(missing := np.flatnonzero(column.isna())):
        raise ValueError(
            f"X is missing at row {missing[0]}, column {name!r}. Fill it with a level such as 'unknown'."
        )
    return np.array([str(value) for value in column], object)
