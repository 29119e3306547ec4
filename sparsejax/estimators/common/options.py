"""An estimator's numeric options: checked, and put in the order of the data's columns."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sparsejax.core.arguments import kept_indices
from sparsejax.core.designs.base import Source
from sparsejax.data.columns import by_name, column_indices
from sparsejax.data.dataset import Dataset
from sparsejax.data.levels import source_columns
from sparsejax.data.tables import index_of, is_frame
from sparsejax.data.values import require

PER_FEATURE = ("penalty_factor", "gamma_offset", "feature_groups", "lower", "upper")
PER_TARGET = (
    "alpha",
    "gamma",
    "size",
    "max_rss",
    "l1_weight",
    "g",
    "noise_variance",
    "slab_variance",
    "prior_variance",
)
GRIDS = ("alphas", "gammas")  # As frames, these have a row for each target.

PENALTY = (lambda value: np.isfinite(value) & (value >= 0), "Pass finite values of 0 or more.")
VARIANCE = (lambda value: np.isfinite(value) & (value > 0), "Pass a positive number.")
# What every entry of an option must pass, in whichever estimator has it, and the remedy.
RANGES: dict[str, tuple[Callable[[np.ndarray], Any], str]] = {
    **dict.fromkeys(("alpha", "alphas", "l1_weight"), PENALTY),
    **dict.fromkeys(("slab_variance", "g", "noise_variance", "prior_variance"), VARIANCE),
    "l1_ratio": (lambda ratio: (ratio >= 0) & (ratio <= 1), "Pass numbers from 0 (ridge) to 1 (lasso)."),
    "gammas": (np.isfinite, "Pass finite log-odds."),
    "gamma_offset": (np.isfinite, "Pass finite log-odds; -1000 excludes a feature."),
    "penalty_factor": (lambda factor: factor >= 0, "Pass factors from 0 to inf."),
    "lower": (lambda bound: bound <= 0, "Pass bounds of at most 0."),
    "upper": (lambda bound: bound >= 0, "Pass bounds of at least 0."),
    "size": (lambda size: (size >= 0) & (size % 1 == 0), "Pass a whole number of 0 or more."),
    "max_rss": (lambda rss: rss >= 0, "Pass a sum of squares of 0 or more."),
}


def with_options_matched(estimator: Any, dataset: Dataset, names: Any, levels: dict[int, np.ndarray]) -> Any:
    """A copy whose options go by position. `names` are those of the columns before `levels` encoded them."""
    method = copy.copy(estimator)
    for name in vars(method).pop("_fitted", ()):
        vars(method).pop(name, None)
    if levels:
        _spread_over_indicators(method, names, source_columns(levels, dataset.X.shape[1]))
    _drop_spare_variants(method, dataset)
    axes: list[tuple[Any, ...]] = [(PER_FEATURE, dataset.names, dataset.X.shape[1], "X")]
    if dataset.y.ndim == 2:
        grids = [name for name in GRIDS if is_frame(getattr(method, name, None))]
        axes.append(((*PER_TARGET, *grids), dataset.target_names, dataset.y.shape[1], "y"))
    for options, labels, count, owner in axes:
        for name in options:
            if (value := getattr(method, name, None)) is not None:
                setattr(method, name, by_name(name, value, labels, count, owner))
    for name, (test, remedy) in RANGES.items():
        require(name, getattr(method, name, None), test, remedy)
    method.keep = column_indices(method.keep, dataset.names)
    return method


def _drop_spare_variants(method: Any, dataset: Dataset) -> None:
    """One series of prior odds serves studies that have only some of its variants."""
    offset = getattr(method, "gamma_offset", None)
    of_variants = (isinstance(dataset.X, Source) or not dataset.has_rows) and dataset.names is not None
    if (
        of_variants
        and (labels := index_of(offset)) is not None
        and (is_wanted := labels.isin(dataset.names)).any()
    ):
        method.gamma_offset = method.gamma_offset[is_wanted]


def penalized_columns(estimator: Any, names: np.ndarray) -> np.ndarray:
    """A mask of the columns of a frame that the estimator shrinks or selects among."""
    alpha, factors = getattr(estimator, "alpha", None), _by_column(estimator, "penalty_factor", names)
    unpenalized = np.all(np.asarray(list(alpha.values()) if isinstance(alpha, Mapping) else alpha) == 0)
    penalized = np.full(len(names), not (unpenalized or estimator._needs_references))
    penalized[[entry for entry in _kept_columns(estimator.keep, names) if not isinstance(entry, str)]] = False
    return penalized if factors is None else penalized & (np.asarray(factors) != 0)


def _spread_over_indicators(method: Any, names: np.ndarray, source: np.ndarray) -> None:
    """What was said of a column of categories is said of each of its indicators."""
    if getattr(method, "_groups_by_default", False) and method.feature_groups is None:
        method.feature_groups = names
    for option in PER_FEATURE:
        if (values := _by_column(method, option, names)) is not None:
            setattr(method, option, [values[position] for position in source])
    if method.keep is not None:
        entries, method.keep = _kept_columns(method.keep, names), []
        for entry in entries:
            method.keep += [entry] if isinstance(entry, str) else np.flatnonzero(source == entry).tolist()


def _by_column(estimator: Any, option: str, names: np.ndarray) -> list[Any] | None:
    """An option's value for each column of a frame, unless it is one number or goes by the indicators."""
    value: Any = getattr(estimator, option, None)
    labels = list(value) if isinstance(value, Mapping) else index_of(value)
    of_indicators = labels is not None and any("=" in str(x) and x not in names for x in labels)
    if (np.ndim(value) or labels is not None) and len(value) == len(names) and not of_indicators:
        return list(by_name(option, value, names, len(names)))
    return None


def _kept_columns(keep: Any, names: np.ndarray) -> list[Any]:
    """Positions in a frame. A name that is no column's stays, since it may be an indicator's."""
    positions = dict(zip(names, range(len(names)), strict=True))
    entries = [] if keep is None else [keep] if np.isscalar(keep) else keep
    return [positions.get(x, x) if isinstance(x, str) else kept_indices(x, len(names))[0] for x in entries]
