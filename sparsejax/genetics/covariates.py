"""The covariates of genotypes: from a table to columns, and from another cohort to the columns of a model.

A `Coding` says what some columns stand for, in plain dictionaries, and a fitted model keeps it:

    "levels":     for each category, its `data.levels.Levels` as a tuple
    "axes":       for each centred column of unit length, as a principal component is, two of its moments
    "projection": the `names` of components, and the `variants`, `loadings` and `means` that give them
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sparsejax.data.codes import PLINK_NO_LEVEL, unobserved
from sparsejax.data.levels import Levels, find_levels, indicators, is_category
from sparsejax.data.rows import indexed_by_id, match_rows
from sparsejax.data.tables import Table, as_numbers, as_pandas, index_of, is_frame
from sparsejax.genetics.calls import Calls
from sparsejax.genetics.scoring import Weights, score

Coding = dict[str, Any]


def read_covariates(G: Calls, table: Any) -> tuple[Table, Coding]:
    """Columns in the order of the samples, with NaN where a value is missing."""
    import pandas as pd

    columns, coding = Table(), dict[str, Any](levels={}, axes={})
    for name, given in _named_columns(G, table):
        matched, absent = match_rows(G, table=given)
        column = matched["table"]
        if np.shape(column) != (len(G),):
            raise ValueError(
                f"There are {len(G)} samples, but the covariate {name!r} has shape {np.shape(column)}. Pass "
                "one value for each, or a table that is indexed by their ids."
            )
        gaps = unobserved(f"The covariate {name!r}", column) | absent.get("table", False)
        column = pd.Series(column, name=name).reset_index(drop=True)
        if is_category(present := column.mask(gaps)):
            coding["levels"][name] = tuple(levels := find_levels(present))
            found = _indicators(name, present, levels)
        else:
            found = {name: _numbers(name, present)}
            coding["axes"] |= _axis(name, _numbers(name, pd.Series(given).replace(PLINK_NO_LEVEL, None)))
        for label, values in found.items():
            if label in columns or label in G._labels.covariates or label in G._labels.variants["id"]:
                raise ValueError(f"There is already a column named {label!r}. Rename the covariate.")
            columns[label] = np.where(gaps, np.nan, values)
    return columns, coding


def covariates_for(G: Calls, names: list[str], coding: Coding, tolerant: bool) -> np.ndarray:
    """(N, C) a model's covariates for this cohort, coded as they were in training."""
    own = G._labels.coding
    G._require_covariates(names=[name.partition("=")[0] for name in names])
    columns = dict(zip(G._labels.covariates, np.asarray(G._covariates).T, strict=True))
    # One cohort's table may hold as plain numbers what the other's held as numbered categories.
    for name, (indicated, references) in own.get("levels", {}).items():
        labels = np.full(len(G), references[0], object)
        for level in indicated:
            labels[columns[f"{name}={level}"] == 1] = level
        columns[name] = _numbers(name, labels) if name in names else labels
    for name, levels in coding.get("levels", {}).items():
        columns |= _indicators(name, columns[name], Levels(*levels)) if name in columns else {}
    projection = coding.get("projection")
    if projection and not np.array_equal(projection["loadings"], own.get("projection", {}).get("loadings")):
        columns |= project(G, projection, tolerant)
    if absent := list(dict.fromkeys(name.partition("=")[0] for name in names if name not in columns)):
        raise ValueError(f"X lacks the covariates {absent}. Add them with X.with_covariates(table).")
    for name, moments in coding.get("axes", {}).items():
        if not np.allclose(own.get("axes", {}).get(name, moments), moments, atol=1e-3):
            raise ValueError(
                f"The covariate {name!r} is a principal component of this cohort, and the model was fitted "
                "on another cohort's, which is a different axis. Fit on G.with_components(count): predict "
                "then projects any cohort itself."
            )
    return np.reshape([columns[name] for name in names], (len(names), len(G))).T


def project(G: Calls, projection: dict[str, Any], tolerant: bool) -> Table:
    """Each sample's place on components, which may be those of another cohort."""
    loadings, means = projection["loadings"].astype(float), projection["means"]
    spread = np.sqrt(means * (1 - means / 2))
    weights = Weights(projection["variants"], loadings, means[None], spread)
    return dict(zip(projection["names"], (score(G, weights, tolerant) - loadings @ means).T, strict=True))


def references(coding: Coding) -> dict[str, str]:
    """The level that each indicator is compared with."""
    levels = coding.get("levels", {})
    return {key: first for name in levels for key, first in Levels(*levels[name]).compared_with(name).items()}


def _indicators(name: str, labels: Any, levels: Levels) -> Table:
    import pandas as pd

    columns = indicators(pd.Series(labels, name=name), levels).toarray().T
    return dict(zip(levels.names(name), columns, strict=True))


def _named_columns(G: Calls, table: Any) -> list[tuple[str, Any]]:
    table = as_pandas(table)
    if index_of(table) is not None and not is_frame(table):
        table = table.to_frame()
    if is_frame(table):
        table = indexed_by_id("table", table, G._ids)
    elif not isinstance(table, Mapping):
        table = {}
    if not (columns := [(str(name), as_pandas(column)) for name, column in table.items()]):
        raise TypeError("table has no named columns. Pass a frame, or a dictionary such as {'age': ages}.")
    return columns


def _numbers(name: str, column: Any) -> np.ndarray:
    """Dates and durations become seconds."""
    if column.dtype.kind in "mM":
        column = column.dt.tz_localize(None) - np.datetime64(0, "s") if column.dtype.kind == "M" else column
        return np.asarray(column.dt.total_seconds(), float)
    try:
        values = np.asarray(as_numbers(column), float)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The covariate {name!r} holds both numbers and text ({error}). Correct it; or if it is of "
            "levels, pass it as astype('category')."
        ) from None
    if np.isinf(values).any():
        raise ValueError(f"The covariate {name!r} holds an infinity. Correct it, or make it NaN.")
    return values


def _axis(name: str, values: np.ndarray) -> dict[str, tuple[float, ...]]:
    """These moments tell one cohort's component from another's, in any order of rows."""
    if not np.allclose([values.sum() / np.sqrt(len(values)), values @ values], [0, 1], atol=0.01):
        return {}
    return {name: tuple(float(np.mean((values * np.sqrt(len(values))) ** power)) for power in (3, 4))}
