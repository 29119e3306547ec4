"""One pass over X, y and all else that has rows: match the labels, read the codes, check the values."""

from typing import Any, NamedTuple

import jax
import numpy as np

from sparsejax.data import codes, outcomes, values
from sparsejax.data.columns import in_target_order
from sparsejax.data.levels import Encoding, Levels, category_candidates, is_category, reference_of
from sparsejax.data.rows import People, match_rows
from sparsejax.data.summary import Summary
from sparsejax.data.tables import (
    Checked,
    as_array,
    as_pandas,
    as_sparse,
    column_labels,
    is_frame,
    is_traced,
    unsharded,
)


class Dataset(NamedTuple):
    """Arrays whose rows are in the order of those of X."""

    X: Any
    y: Any  # (N,) or (N, T). Where the weight is 0 it may hold anything.
    weights: Any  # (N,), or in the shape of y. None is all ones.
    offset: Any = None
    event: Any = None
    groups: Any = None
    families: Any = None  # (N,) labels, if X knows of relatives and no groups were given.
    names: Any = None  # The labels of the columns of X, once encoded, if it has any,
    target_names: Any = None  # and of y.

    @property
    def counted(self) -> np.ndarray:
        """(N,) the rows that have a weight for some target."""
        return _any_by_row(self.weights)


def read_dataset(
    X: Any,
    y: Any,
    sample_weight: Any,
    outcome: outcomes.Outcome,
    *,
    groups: Any = None,
    offset: Any = None,
    intercept: bool = True,
    shares: bool = True,
) -> tuple[Dataset, dict[str, Any]]:
    """An estimator's data, and the fitted attributes that describe them.

    With `shares`, weights that sum to 1 are scaled to count the rows.
    """
    if isinstance(X, Summary):
        if outcome is not outcomes.NUMBERS or groups is not None:
            raise ValueError(
                "Summary statistics serve only the squared loss, and have no rows to group. Pass X and y."
            )
        return _summarised(X, y, sample_weight), {"_target_names": None, "n_samples_": round(X._samples)}
    given = observe(X, y, sample_weight, outcome.joint, groups=groups, offset=offset)
    table = as_pandas(X)
    matrix = None if category_candidates(table) else values.check_matrix(table)
    target, weights, fitted = outcome.read(
        given.y, (table if matrix is None else matrix).shape[0], given.weights
    )
    counted = _any_by_row(weights)
    if matrix is None:
        table, described = _encode(table, counted, intercept)
        matrix, fitted = values.check_matrix(table), fitted | described
    if isinstance(X, People) and set(fitted.get("classes_", np.zeros(0)).tolist()) == {0, 1, 2}:
        raise ValueError(
            "y holds 0, 1 and 2, and beside PLINK's 1 for a control and 2 for a case, 0 means missing. "
            "Replace 0 by NaN if it does, or give three classes names."
        )
    dataset = given._replace(
        X=matrix,
        y=target,
        weights=codes.as_counts(weights) if shares else weights,
        offset=values.check_offset(given.offset, counted),
        groups=values.check_groups(given.groups, counted),
        families=_families(X) if groups is None else None,
        names=column_labels(table),
    )
    return dataset, fitted | {
        "n_samples_": np.count_nonzero(weights, axis=0),
        "_has_offset": offset is not None,
    }


def read_scored(
    X: Any, y: Any, sample_weight: Any, outcome: outcomes.Outcome, offset: Any
) -> tuple[Dataset, dict[str, Any]]:
    """The same for a score. X is left for `predict` to read, less anyone who lacks a covariate and y too."""
    given = observe(X, y, sample_weight, outcome.joint, offset=offset)
    target, weights, described = outcome.read(given.y, np.shape(y if X is None else X)[0], given.weights)
    counted = _any_by_row(weights)
    offset = values.check_offset(given.offset, counted)
    offset = None if offset is None else np.where(counted, offset, 0)
    dataset = Dataset(X, target, weights, offset)
    if isinstance(X, People) and X._gaps:
        dataset = Dataset(*(None if field is None else field[counted] for field in dataset))
    return dataset, described


def read_arrays(
    X: Any, y: Any, sample_weight: Any, loss: str, offset: Any, event: Any, *, shares: bool, check: bool
) -> Dataset:
    """A path function's data, any of which may be traced. Bad values are refused only if asked to `check`.

    The values of X are not read here, since the fit is about to read them anyway.
    """
    if isinstance(X, Summary):
        if loss != "squared" or offset is not None:
            raise ValueError("Summary statistics serve only the squared loss, with no offset. Pass X and y.")
        return _summarised(X, y, sample_weight)
    given = observe(X, y, sample_weight, loss == "multinomial", offset=offset, event=event)
    X, y, weights = as_pandas(X), given.y, given.weights
    for position in category_candidates(X):
        if is_category(column := X.iloc[:, position]):
            raise TypeError(
                f"The column {column.name!r} of X holds categories, and a path function takes numbers. "
                "Encode it with pandas.get_dummies, or use an estimator."
            )
    X = as_sparse(X)
    X = as_array("X", X) if is_frame(X) or isinstance(X, list) else X
    codes.refuse_bare_calls(X)
    y = as_array("y", outcomes.as_times("y", y)[0] if loss == "cox" and not is_traced(y) else y)
    if weights is not None:
        weights = as_array("sample_weight", weights)
        weights = weights if is_traced(weights) else np.asarray(weights)
        weights = (
            codes.as_counts(weights) if shares and weights.ndim and weights.dtype.kind == "f" else weights
        )
    dataset = given._replace(X=X, y=y, weights=weights)
    if is_traced((y, weights, given.event)) or not _shapes_agree(dataset):
        return dataset
    dataset = _recoded(dataset, loss)
    if check:
        _check_arrays(dataset, loss)
    return dataset


def observe(X: Any, y: Any, sample_weight: Any, joint: bool, **more: Any) -> Dataset:
    """The arguments in the order of X. People who have no value for a trait get a weight of 0 in it."""
    given = {
        name: unsharded(value) for name, value in {"y": y, "sample_weight": sample_weight, **more}.items()
    }
    given, absent = match_rows(X, **given)
    y = given.pop("y")
    weights = in_target_order(given.pop("sample_weight"), y)
    dataset = Dataset(X, y, weights, **given, names=column_labels(X), target_names=column_labels(y))
    if not isinstance(X, People) or y is None or is_traced(y) or np.shape(y)[:1] != X.shape[:1]:
        return dataset
    missing = codes.unobserved("y", y)
    missing = (_any_by_row(missing) if joint else missing).T | absent.pop("y", False)
    if given.get("event") is not None and not is_traced(given["event"]):
        missing = missing | codes.unobserved("event", given["event"]) | absent.pop("event", False)
    if missing.all(axis=-1).any():
        raise ValueError(
            "No sample of the genotypes has a value for some trait of y. Drop it, or check the ids."
        )
    if missing.any():
        dataset = dataset._replace(weights=_without(missing.T, weights))
    used = _any_by_row(~missing.T)
    if weights is not None and not is_traced(weights) and np.shape(weights)[:1] == used.shape:
        weighted = _any_by_row(np.asarray(as_array("sample_weight", weights)))
        used &= weighted | absent.get("sample_weight", False)
    for name, lacking in absent.items():
        if (lacking & used).any():
            raise ValueError(
                f"{name} has no row for {X._who(lacking & used)}. Add them, or drop them from y."
            )
    X._require_covariates(used)
    return dataset


def _any_by_row(array: np.ndarray) -> Any:
    return array.reshape(len(array), -1).any(axis=1)


def _without(missing: np.ndarray, weights: Any) -> Any:
    if weights is None:
        return (~missing).astype(np.float32)
    weights = as_array("sample_weight", weights)
    if weights.shape not in ((), missing.shape, missing.shape[:1]):
        return weights  # Its shape is refused later.
    return (jax.numpy if is_traced(weights) else np).where(missing.T, 0, weights.T).T


def _summarised(X: Summary, y: Any, sample_weight: Any) -> Dataset:
    return Dataset(X, *X._as_data(y, sample_weight)[1:], names=X._names)


def _encode(X: Any, counted: np.ndarray, intercept: bool) -> tuple[Any, dict[str, Any]]:
    encoding = Encoding.of(X, counted, intercept)
    if not encoding.indicated:
        return X, {}
    table, compared = encoding.apply(X), dict[str, str]()
    for position, indicated in encoding.indicated.items():
        compared |= reference_of(str(X.columns[position]), Levels(indicated, encoding.references[position]))
    return table, {
        "_levels": encoding.indicated,
        "_references": encoding.references,
        "_encoded_names": column_labels(table),
        "_compared_with": compared,
    }


def _families(X: Checked) -> np.ndarray | None:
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


def _recoded(dataset: Dataset, loss: str) -> Dataset:
    if loss == "logistic" and isinstance(dataset.X, People):
        return dataset._replace(y=codes.from_ones_and_twos(np.asarray(dataset.y), _counted(dataset)))
    if np.shape(dataset.event) != dataset.y.shape[:1]:
        return dataset
    rows, event = _any_by_row(_counted(dataset)), as_array("event", dataset.event)
    return dataset._replace(event=np.where(rows, codes.from_ones_and_twos(np.asarray(event), rows), 0))


def _check_arrays(dataset: Dataset, loss: str) -> None:
    y, weights = values.check_target(np.asarray(dataset.y, float), len(dataset.y), dataset.weights)
    rows = _any_by_row(weights)
    if loss == "squared":
        codes.refuse_missing_code(y, weights)
    elif loss == "logistic":
        remedy = "The logistic loss takes 0, 1 or a proportion."
        values.require("y", y, lambda y: ((y >= 0) & (y <= 1)) | (weights == 0), remedy)
    elif loss in ("poisson", "multinomial"):
        outcomes.COUNTS.read(y, len(y), weights)
    if loss == "poisson":
        values.check_offset(dataset.offset, rows)
    if np.shape(dataset.event) == rows.shape:
        outcomes.require_events("event", dataset.event, rows)
