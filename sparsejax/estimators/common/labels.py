"""What an estimator does with the labels on its options and on its rows."""

import copy
from typing import Any, TypeVar

import pandas as pd

from sparsejax.core.alignment import by_name, first_disagreement, index_of, labels_unused
from sparsejax.core.preparing import column_labels
from sparsejax.estimators.common import reporting
from sparsejax.genetics.genotypes import Genotypes
from sparsejax.genetics.labels import check_order, comparable

PER_FEATURE = ("penalty_factor", "gamma_offset", "feature_groups", "lower", "upper")
PER_TARGET = (
    "alpha",
    "gamma",
    "size",
    "max_rss",
    "l1_weight",
    "noise_variance",
    "slab_variance",
    "g",
    "prior_variance",
)
GRIDS = ("alphas", "gammas")  # As frames, these have a row for each target.

Estimator = TypeVar("Estimator")


def with_options_matched(
    estimator: Estimator, X: Any, features: int, y: Any, shape: tuple[int, ...]
) -> Estimator:
    """A copy whose labelled options are in the order of the columns of X, or of y, whose shape is given."""
    matched = copy.copy(estimator)
    axes: list[tuple[Any, ...]] = [(PER_FEATURE, X, features, "X")]
    if len(shape) == 2:
        grids = [name for name in GRIDS if isinstance(getattr(estimator, name, None), pd.DataFrame)]
        axes.append(((*PER_TARGET, *grids), y, shape[1], "y"))
    for options, table, count, owner in axes:
        for name in options:
            if (value := getattr(estimator, name, None)) is None:
                continue
            names = column_labels(table)
            if labels_unused(value, names):
                reporting.warn(
                    f"The labels of {name} are not the columns of {owner}, so it goes by position. Pass "
                    f"{owner} as a frame with those columns, or {name}.to_numpy() if the order is right."
                )
            setattr(matched, name, by_name(name, value, names, count, owner))
    return matched


def check_rows(X: Any, **given: Any) -> None:
    """Compare the labels of everything that has an entry for each row. Rows always go by position."""
    indexes = {name: index_of(value) for name, value in ({"X": X} | given).items()}
    indexes = {name: index for name, index in indexes.items() if index is not None}
    if isinstance(X, Genotypes) and X._labels.samples_named:
        for name, index in indexes.items():
            check_order(name, given[name], X._labels)
            # Other people's ids, or ids of which only some are the genotypes'. Row numbers are neither.
            found, ids = comparable(index.get_level_values(-1), X._labels.samples["iid"])
            numbered = index.dtype.kind in "iu" and (
                index.is_monotonic_increasing or set(found).isdisjoint(ids)
            )
            if index.nlevels == 1 and not numbered:
                _compare(name, pd.Index(found), "X", pd.Index(ids))
    names = list(indexes)
    for position, name in enumerate(names):
        for earlier in names[:position]:
            if _compare(name, indexes[name], earlier, indexes[earlier]):
                break


def _compare(name: str, index: pd.Index, other: str, reference: pd.Index) -> bool:
    row = first_disagreement(index, reference)
    if row is not None:
        reporting.warn(
            f"The row labels of {name} and {other} disagree: row {row} is {index[row]} in one and "
            f"{reference[row]} in the other. Rows go by position. Align them with reindex, or pass "
            f"{name}.to_numpy() if the order is right."
        )
    return row is not None
