"""One pass over X, y and all else that has rows: match the labels, read the codes, check the values."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from sparsejax.data import codes, follow_up, gaps, outcomes, tables, values
from sparsejax.data.columns import in_target_order
from sparsejax.data.levels import categories, describe_levels, encode
from sparsejax.data.rows import People, match_rows
from sparsejax.data.summary import Summary
from sparsejax.data.tables import as_array, as_pandas, column_labels, is_frame, is_traced, unsharded


class Dataset(NamedTuple):
    """Arrays whose rows are in the order of those of X."""

    X: Any
    y: Any  # (N,) or (N, T). Where the weight is 0 it may hold anything.
    weights: Any  # (N,), or in the shape of y. None is all ones.
    offset: Any = None
    event: Any = None
    strata: Any = None
    entry: Any = None
    groups: Any = None
    families: Any = None  # (N,) labels, if X knows of relatives and no groups were given.
    names: Any = None  # The labels of the columns of X, once encoded, if it has any,
    target_names: Any = None  # and of y.
    has_rows: bool = True  # False if the rows only stand in for summary statistics.
    repeats: Any = None  # In the shape of y, how many observations each row stands for. None is one.

    @property
    def counted(self) -> np.ndarray:
        """(N,) the rows that have a weight for some target."""
        return _any_by_row(self.weights)


def read_dataset(
    X: Any,
    y: Any,
    sample_weight: Any,
    outcome: outcomes.Reader,
    by_row: dict[str, Any],
    intercept: bool,
    penalized: Callable[[Any], np.ndarray],
) -> tuple[Dataset, dict[str, Any]]:
    """An estimator's data, and the fitted attributes that describe them.

    `by_row` are any further fields of a `Dataset`. `penalized` gives a mask of the columns from their labels.
    """
    if isinstance(X, Summary):
        dataset = _summarised(X, y, outcome is outcomes.NUMBERS, sample_weight, *by_row.values())
        return dataset, {"_target_names": None, "n_samples_": round(X._samples)}
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    given, X = observe(X, y, sample_weight, outcome.joint, **by_row), as_pandas(X)
    matrix = X if (has_levels := bool(categories(X))) else values.check_matrix(X)
    dataset, fitted = _read_rows(given, outcome, matrix.shape[0])
    if has_levels:
        fitted |= describe_levels(X, dataset.counted, intercept, penalized(given.names))
        matrix, dataset = encode(X, fitted), dataset._replace(names=fitted["_encoded_names"])
    else:
        _refuse_categories(X, "only a frame's become indicators")
        codes.refuse_bare_calls(matrix)
    if outcome is not outcomes.SURVIVAL:
        codes.refuse_missing_code(given.y, dataset.weights)
    if isinstance(X, People) and set(fitted.get("classes_", np.zeros(0)).tolist()) == {0, 1, 2}:
        raise ValueError(
            "y holds 0, 1 and 2, and beside PLINK's 1 for a control and 2 for a case, 0 means missing. "
            "Replace 0 by NaN if it does, or give three classes names."
        )
    groups = values.check_groups(given.groups, dataset.counted)
    dataset = dataset._replace(X=matrix, groups=groups, families=_families(X) if groups is None else None)
    samples = np.count_nonzero(dataset.weights, axis=0)
    return dataset, fitted | {"n_samples_": samples, "_has_offset": given.offset is not None}


def read_scored(
    X: Any, y: Any, sample_weight: Any, outcome: outcomes.Reader, offset: Any, **by_row: Any
) -> tuple[Dataset, dict[str, Any]]:
    """The same for a score. X is left for `predict` to read, less anyone who lacks a covariate."""
    given = observe(X, y, sample_weight, outcome.joint, offset=offset, **by_row)
    dataset, described = _read_rows(given, outcome, np.shape(y if X is None else X)[0])
    counted = dataset.counted
    dataset = dataset._replace(offset=None if offset is None else np.where(counted, dataset.offset.T, 0).T)
    if isinstance(X, People) and X._gaps:
        by_row = {name: getattr(dataset, name) for name in ("X", "y", "weights", "offset", "strata", "entry")}
        dataset = dataset._replace(**{name: x[counted] for name, x in by_row.items() if x is not None})
    return dataset, described


def read_offset(X: Any, offset: Any, rows: int, exposures: bool) -> np.ndarray | None:
    """The offset of a prediction."""
    return values.check_offset(for_every_row(X, "offset", offset), np.ones(rows, bool), exposures)


def for_every_row(X: Any, name: str, value: Any) -> Any:
    """An argument of a prediction, in the order of X."""
    if value is None:
        return None
    matched, lacking = match_rows(X, **{name: value})
    if lacking:
        raise ValueError(f"{name} has no row for {X._who(lacking[name])}. Add them, or leave them out of X.")
    return matched[name]


def read_arrays(
    X: Any, y: Any, sample_weight: Any, loss: Any, observed: dict[str, Any], *, shares: bool, check: bool
) -> Dataset:
    """A path function's data, any of which may be traced. Bad values are refused only if asked to `check`.

    The `loss` says what y holds. The values of X are not read here, since the fit will read them.
    """
    kind, joint = loss.observes, loss.has_outputs
    if isinstance(X, Summary):
        return _summarised(X, y, kind == "numbers" and not joint, sample_weight, *observed.values())
    given = observe(X, y, sample_weight, joint and not loss.takes_gaps, **observed)
    X, y, weights = as_pandas(X), given.y, given.weights
    _refuse_categories(X, "a path function takes numbers")
    X = tables.as_sparse(X)
    X = as_array("X", X) if is_frame(X) or isinstance(X, list) else X
    codes.refuse_bare_calls(X)
    y, in_days = outcomes.as_times("y", y) if kind == "times" and not is_traced(y) else (y, False)
    y = as_array("y", y)
    if weights is not None:
        weights = as_array("sample_weight", weights)
        weights = weights if is_traced(weights) else np.asarray(weights)
        if shares and weights.ndim and weights.dtype.kind == "f":
            weights = codes.as_counts(weights)
    dataset = given._replace(X=X, y=y, weights=weights)
    if loss.takes_gaps:
        return _with_gaps(dataset, check)
    if given.strata is not None or given.entry is not None:
        dataset = _with_follow_up_arrays(dataset, kind, in_days, check)
    if is_traced((y, weights, given.event)) or not _shapes_agree(dataset):
        return dataset
    dataset = _recoded(dataset, kind)
    if check:
        _check_arrays(dataset, kind)
    return dataset


def observe(X: Any, y: Any, sample_weight: Any, joint: bool, **more: Any) -> Dataset:
    """The arguments in the order of X. People who lack a trait or a covariate get a weight of 0."""
    given = {"y": y, "sample_weight": sample_weight, **more}
    given, absent = match_rows(X, **{name: unsharded(value) for name, value in given.items()})
    y = given.pop("y")
    weights = in_target_order(given.pop("sample_weight"), y)
    dataset = Dataset(X, y, weights, **given, names=column_labels(X), target_names=column_labels(y))
    if not isinstance(X, People) or y is None or not (is_traced(y) or np.shape(y)[:1] == X.shape[:1]):
        return dataset
    missing = np.zeros(X.shape[0], bool) if is_traced(y) else codes.unobserved("y", y)
    missing = (_any_by_row(missing) if joint else missing).T | absent.pop("y", False)
    if given.get("event") is not None and not is_traced(given["event"]):
        missing = missing | codes.unobserved("event", given["event"]) | absent.pop("event", False)
    if missing.all(axis=-1).any():
        raise ValueError(
            "No sample of the genotypes has a value for some trait of y. Drop it, or check the ids."
        )
    used = np.atleast_2d(~missing)
    if weights is not None and not is_traced(weights) and np.shape(weights)[:1] == X.shape[:1]:
        weighted = _any_by_row(np.asarray(as_array("sample_weight", weights)))
        used &= weighted | absent.get("sample_weight", False)
    left_out = X._left_out(used)
    for name, lacking in absent.items():
        if (lacking := lacking & used.any(axis=0) & ~left_out).any():
            raise ValueError(f"{name} has no row for {X._who(lacking)}. Add them, or drop them from y.")
    missing = (missing | left_out).T
    return dataset._replace(weights=_without(missing, weights)) if missing.any() else dataset


def _read_rows(given: Dataset, outcome: outcomes.Reader, rows: int) -> tuple[Dataset, dict[str, Any]]:
    """Any strata become places in `strata_`, and any entry the number of `_times` that it is not before."""
    y, weights, fitted = outcome.read(given.y, rows, given.weights)
    offset = values.check_offset(given.offset, _any_by_row(weights), outcome.exposures)
    dataset = given._replace(y=y, weights=weights, offset=offset)
    if dataset.strata is not None:
        strata, labels = follow_up.read_strata(dataset.strata, len(dataset.y), dataset.counted)
        dataset, fitted = dataset._replace(strata=strata), fitted | {"strata_": labels}
    if dataset.entry is not None:
        entry = follow_up.read_entry(dataset.entry, len(dataset.y), fitted["_in_days"])
        exits = fitted["_times"][abs(dataset.y).astype(int) - 1]
        follow_up.require_entry_first(entry, exits, dataset.counted)
        dataset = dataset._replace(entry=np.searchsorted(fitted["_times"], entry, "right"))
    return dataset, fitted


def _with_gaps(dataset: Dataset, check: bool) -> Dataset:
    y, weights = dataset.y, dataset.weights
    if check and not is_traced((y, weights)) and _shapes_agree(dataset):
        weights = gaps.read_cells(np.asarray(y), len(y), weights)[1]
        codes.refuse_missing_code(y, weights)
    y, weights = gaps.as_gaps(y, weights)
    return dataset._replace(y=y, weights=weights)


def _with_follow_up_arrays(dataset: Dataset, kind: str, in_days: bool, check: bool) -> Dataset:
    if kind != "times":
        raise ValueError("strata and entry belong to survival times. Drop them, or pass loss='cox'.")
    if not _shapes_agree(dataset):
        return dataset
    rows, strata, entry = len(dataset.y), dataset.strata, dataset.entry
    check = check and not is_traced((dataset.y, dataset.weights, entry))
    if strata is not None:
        strata = follow_up.read_strata(strata, rows, _any_by_row(_counted(dataset)) if check else None)[0]
    if entry is not None:
        entry = follow_up.read_entry(entry, rows, in_days)
        if check:
            follow_up.require_entry_first(entry, np.asarray(dataset.y), _counted(dataset))
    return dataset._replace(strata=strata, entry=entry)


def _any_by_row(array: np.ndarray) -> Any:
    return array.reshape(len(array), -1).any(axis=1)


def _without(missing: np.ndarray, weights: Any) -> Any:
    if weights is None:
        return (~missing).astype(np.float32)
    weights = as_array("sample_weight", weights)
    if weights.shape not in ((), missing.shape, missing.shape[:1]):
        return weights  # Its shape is refused later.
    return (jax.numpy if is_traced(weights) else np).where(missing.T, 0, weights.T).T


def _summarised(X: Summary, y: Any, numbers: bool, *by_row: Any) -> Dataset:
    if not numbers:
        raise ValueError("Summary statistics serve only the squared loss. Pass X and y.")
    if y is not None or any(value is not None for value in by_row):
        raise ValueError(
            "Summary statistics already hold y, and have no rows to weigh, group or offset. Pass them alone."
        )
    return Dataset(*X._as_data(), names=X._names, has_rows=False)


def _refuse_categories(X: Any, reason: str) -> None:
    """In a frame, or in an array of objects, whose text would otherwise be read as numbers."""
    if isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 2:
        import pandas as pd

        X = pd.DataFrame(X)
    for column in categories(X).values():
        raise TypeError(
            f"The column {column.name!r} of X holds categories, and {reason}. Pass a frame to an estimator, "
            "or convert it with pandas.get_dummies or pandas.to_numeric."
        )


def _families(X: Any) -> np.ndarray | None:
    """PLINK's family 0 is none."""
    if not isinstance(X, People) or X._ids is None:
        return None
    names, families = np.unique(X._ids["fid"], return_inverse=True)
    families = np.where(X._ids["fid"] == "0", len(names) + np.arange(len(families)), families)
    return families if len(set(families)) < len(families) else None


def _shapes_agree(dataset: Dataset) -> bool:
    """If they do not, placing the data says so."""
    shape, weights = dataset.y.shape, dataset.weights
    rows = shape[:1] == np.shape(dataset.X)[:1] and len(shape) in (1, 2) and 0 not in shape
    return rows and (weights is None or weights.shape in (shape, shape[:1]))


def _counted(dataset: Dataset) -> np.ndarray:
    """In the shape of y."""
    counted = np.ones(len(dataset.y), bool) if dataset.weights is None else dataset.weights != 0
    return np.broadcast_to(counted.T, dataset.y.shape[::-1]).T


def _recoded(dataset: Dataset, kind: str) -> Dataset:
    if kind == "proportions" and isinstance(dataset.X, People):
        return dataset._replace(y=codes.from_ones_and_twos(np.asarray(dataset.y), _counted(dataset)))
    if np.shape(dataset.event) != dataset.y.shape[:1]:
        return dataset
    rows, event = _any_by_row(_counted(dataset)), as_array("event", dataset.event)
    return dataset._replace(event=np.where(rows, codes.from_ones_and_twos(np.asarray(event), rows), 0))


def _check_arrays(dataset: Dataset, kind: str) -> None:
    y, weights = values.check_target(np.asarray(dataset.y, float), len(dataset.y), dataset.weights)
    rows = _any_by_row(weights)
    if kind == "numbers":
        codes.refuse_missing_code(y, weights)
    elif kind == "proportions":
        remedy = "The logistic loss takes 0, 1 or a proportion."
        values.require("y", y, lambda y: ((y >= 0) & (y <= 1)) | (weights == 0), remedy)
    elif kind == "classes":
        outcomes.COUNTS.read(y, len(y), weights)
    elif kind in outcomes.NOT_NEGATIVE:
        outcomes.NOT_NEGATIVE[kind].read(y, len(y), weights)
        values.check_offset(dataset.offset, rows, exposures=True)
    if np.shape(dataset.event) == rows.shape:
        outcomes.require_events("event", dataset.event, rows)
