"""Honouring the labels on what is given for each feature, each target or each row."""

import collections
from collections.abc import Mapping
from typing import Any

import numpy as np


def index_of(value: Any) -> Any:
    """The index of a pandas object, or None."""
    return value.index if hasattr(value, "iloc") else None


def is_default(labels: Any) -> bool:
    """Whether the labels are only 0, 1, 2 and so on."""
    return list(labels) == list(range(len(labels)))


def labels_unused(value: Any, names: Any) -> bool:
    """Whether a pandas object has labels of its own, yet goes by position because none is among `names`."""
    index = index_of(value)
    if index is None or is_default(index):
        return False
    if names is None or (is_default(names) and set(index) != set(names)):
        return True
    return set(index).isdisjoint(names)


def by_name(name: str, value: Any, names: Any, count: int, owner: str = "X") -> Any:
    """The entries of a dictionary or a series in the order of the `count` columns of `owner`.

    `names` are the columns' labels, or None. Anything with no labels to go by is returned as it is.

    >>> by_name("penalty_factor", {"b": 0, "a": 1}, ["a", "b"], 2)
    [1, 0]
    """
    mapping, index = isinstance(value, Mapping), index_of(value)
    if not mapping and (index is None or is_default(index) or labels_unused(value, names)):
        return value
    labels = list(value if mapping else index)
    by_position = names is None or (set(labels) == set(range(count)) and set(labels).isdisjoint(names))
    wanted = list(range(count) if by_position else names)
    order = list(range(count)) if labels == wanted else _order(name, labels, wanted, owner, names is None)
    return [value[labels[position]] for position in order] if mapping else value.iloc[order]


def _order(name: str, labels: list[Any], wanted: list[Any], owner: str, unnamed: bool) -> list[int]:
    known, positions = set(wanted), {label: position for position, label in enumerate(labels)}
    if unknown := [label for label in labels if label not in known]:
        remedy = f"Pass {owner} as a frame, or {name} as a list" if unnamed else "Correct or drop them"
        raise ValueError(f"{name} names {_few(unknown)}, but {owner} has no such columns. {remedy}.")
    if absent := [label for label in wanted if label not in positions]:
        raise ValueError(f"{name} lacks the columns {_few(absent)} of {owner}. Give a value for each.")
    if repeated := [label for label, times in collections.Counter(labels).items() if times > 1]:
        raise ValueError(f"{name} repeats the labels {_few(repeated)}. Pass it in the order of the columns.")
    return [positions[label] for label in wanted]


def _few(labels: list[Any]) -> str:
    return str(labels[:5]) + f" and {len(labels) - 5} more" * (len(labels) > 5)


def first_disagreement(index: Any, reference: Any) -> int | None:
    """The first row that two pandas indexes label differently.

    A default index only numbers the rows, so it disagrees with nothing but the same numbers in another order.
    """
    if len(index) != len(reference) or index.equals(reference):
        return None
    given, wanted = (np.array([str(label) for label in labels]) for labels in (index, reference))
    if (is_default(index) or is_default(reference)) and set(given) != set(wanted):
        return None
    return min(np.flatnonzero(given != wanted).tolist(), default=None)
