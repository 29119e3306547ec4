"""Honouring the labels on what is given for each feature or each target."""

import collections
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from sparsejax.data.rows import is_default, is_numbering
from sparsejax.data.tables import column_labels, index_of


def _goes_by_position(index: Any, names: Any) -> bool:
    """Whether a pandas object has no labels to go by: the columns have none, or its own are row numbers."""
    if index is None or is_default(index) or names is None:
        return True
    if is_default(names):
        return set(index) != set(names)
    return is_numbering(index) and set(index).isdisjoint(names)


def by_name(name: str, value: Any, names: Any, count: int, owner: str = "X") -> Any:
    """The entries of a dictionary or a series in the order of the `count` columns of `owner`.

    `names` are the columns' labels, or None. Anything with no labels to go by is returned as it is.

    >>> by_name("penalty_factor", {"b": 0, "a": 1}, ["a", "b"], 2)
    [1, 0]
    """
    mapping, index = isinstance(value, Mapping), index_of(value)
    if not mapping and _goes_by_position(index, names):
        return value
    labels = list(value if mapping else index)
    by_position = names is None or (set(labels) == set(range(count)) and set(labels).isdisjoint(names))
    wanted = list(range(count) if by_position else names)
    order = list(range(count)) if labels == wanted else order_of(name, labels, wanted, owner, names is None)
    return [value[labels[position]] for position in order] if mapping else value.iloc[order]


def order_of(name: str, labels: list[Any], wanted: list[Any], owner: str, unnamed: bool = False) -> list[int]:
    """The place of each of the `wanted` among the `labels`, which must be the same ones."""
    known, positions = set(wanted), {label: position for position, label in enumerate(labels)}
    if unknown := [label for label in labels if label not in known]:
        remedy = f"Pass {owner} as a frame, or" if unnamed else "Correct them, or pass"
        remedy += f" {name} as a list"
        raise ValueError(f"{name} names {_few(unknown)}, but {owner} has no such columns. {remedy}.")
    if absent := [label for label in wanted if label not in positions]:
        raise ValueError(f"{name} lacks the columns {_few(absent)} of {owner}. Give a value for each.")
    if repeated := [label for label, times in collections.Counter(labels).items() if times > 1]:
        raise ValueError(f"{name} repeats the labels {_few(repeated)}. Pass it in the order of the columns.")
    return [positions[label] for label in wanted]


def _few(labels: list[Any]) -> str:
    return str(labels[:5]) + f" and {len(labels) - 5} more" * (len(labels) > 5)


def in_target_order(weights: Any, y: Any) -> Any:
    """A frame of weights for the same targets as the frame y, with its columns in their order."""
    names, wanted = column_labels(weights), column_labels(y)
    if names is None or wanted is None or len(names) != len(set(names)) or set(names) != set(wanted):
        return weights
    return weights[list(wanted)]


def column_indices(keep: Any, names: np.ndarray | None) -> Any:
    """`keep`, with any column names replaced by their positions."""
    if keep is None:
        return None
    entries = [keep] if np.isscalar(keep) else list(keep)
    positions = {name: position for position, name in enumerate([] if names is None else names)}
    unknown = [entry for entry in entries if isinstance(entry, str) and entry not in positions]
    if unknown:
        remedy = "Pass X as a frame, or keep as positions." if names is None else "Check the spelling."
        raise ValueError(f"keep names {unknown}, but X has no such columns. {remedy}")
    for entry in entries:
        if isinstance(entry, str) and (count := np.count_nonzero(names == entry)) > 1:
            raise ValueError(f"keep names {entry!r}, but {count} columns have that name. Pass a position.")
    return [positions[entry] if isinstance(entry, str) else entry for entry in entries]


def check_columns(names: np.ndarray | None, fitted: np.ndarray | None) -> None:
    """Name the first column that is out of order. scikit-learn's own check names missing and new ones."""
    if names is None or fitted is None or sorted(names) != sorted(fitted):
        return
    if len(moved := np.flatnonzero(names != fitted)[:5]):
        raise ValueError(
            "The feature names should match those that were passed during fit.\n"
            "Feature names must be in the same order as they were in fit.\n"
            f"X has {list(names[moved])} where the model has {list(fitted[moved])}. "
            "Reorder them with X[model.feature_names_in_]."
        )


def fingerprint(labels: Any) -> int:
    """A number for labels in their order, which a result can carry through `jit`. It is 0 for none."""
    return 0 if labels is None or is_default(labels) else zlib.crc32("\n".join(map(str, labels)).encode()) | 1
