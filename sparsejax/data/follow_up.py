"""What says who is at risk together, beside the times: strata, and late entry."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sparsejax.data import outcomes
from sparsejax.data.tables import as_array, as_pandas, is_traced
from sparsejax.data.values import one_for_each_row, require


def read_strata(strata: Any, rows: int, counted: np.ndarray | None) -> tuple[Any, Any]:
    """A number for each row's stratum, or NaN, and the labels that those index, unless they are traced.

    The `counted` rows must have a label, and only theirs are listed. If that is None, none is refused.
    """
    if is_traced(strata):
        strata = one_for_each_row("strata", as_array("strata", strata), rows)
        return jnp.where(strata == strata, jnp.searchsorted(jnp.sort(strata), strata), jnp.nan), None
    import pandas as pd

    if not hasattr(strata, "__len__") or np.isscalar(strata):
        raise ValueError(f"strata is {strata!r}. Pass a label for each row, such as a column of a frame.")
    table = pd.DataFrame(np.asarray(strata) if isinstance(strata, jax.Array) else as_pandas(strata))
    missing = one_for_each_row("strata", table.isna().any(axis=1).to_numpy(), rows)
    if counted is not None and len(bad := np.flatnonzero(missing & counted)):
        raise ValueError(
            f"strata is missing at position {bad[0]}. Drop that row, or give such rows a label of their own."
        )
    used = ~missing if counted is None else counted
    column = table.iloc[:, 0] if table.shape[1] == 1 else pd.MultiIndex.from_frame(table).to_flat_index()
    codes, distinct = pd.factorize(column[used], sort=True)
    numbers = np.full(rows, np.nan if counted is None else 0.0)
    numbers[used] = codes
    return numbers, np.fromiter(map(_plain, distinct), object)


def find_strata(strata: Any, rows: int, known: np.ndarray) -> np.ndarray:
    """Each row's place among the `known` labels. One label may stand for all rows."""
    places = {label: place for place, label in enumerate(known)}
    combination = isinstance(strata, tuple) and isinstance(known[0], tuple) and np.ndim(strata) == 1
    if combination or np.isscalar(strata) or not hasattr(strata, "__len__"):
        strata = [strata] * rows
    numbers, labels = read_strata(strata, rows, np.ones(rows, bool))
    if unseen := [label for label in labels if label not in places]:
        listed = ", ".join(map(repr, known[:5])) + ", ..." * (len(known) > 5)
        raise ValueError(
            f"strata holds {unseen[0]!r}, which the fit did not see, so it has no baseline hazard. Pass "
            f"labels from strata_ ({listed}), or fit again with rows of that stratum."
        )
    return np.array([places[label] for label in labels])[numbers.astype(int)]


def read_entry(entry: Any, rows: int, in_days: bool) -> Any:
    """(N,) numbers. `in_days` says whether the times were durations."""
    if not is_traced(entry):
        entry = np.asarray(as_array("entry", outcomes.as_times_like("entry", entry, in_days)), np.float64)
    return one_for_each_row("entry", as_array("entry", entry), rows)


def require_entry_first(entry: np.ndarray, time: np.ndarray, counted: np.ndarray) -> None:
    """`time` and `counted` are (N,) or (N, T)."""
    remedy = "Pass 0 for a row that was at risk from the start, or drop that row."
    used = counted.reshape(len(entry), -1).any(axis=1)
    require("entry", entry, lambda entry: ~np.isnan(entry) | ~used, remedy)
    if len(bad := np.argwhere((entry >= time.T).T & counted)):
        row = bad[0, 0]
        raise ValueError(
            f"entry is {entry[row]:g} at position {row}, and the time is {time[tuple(bad[0])]:g}, so that "
            f"row is never at risk ({len(bad)} in all). Measure both from the same origin, and drop such "
            "rows or move their entry earlier."
        )


def ranked(time: Any, entry: Any, strata: Any) -> tuple[Any, Any]:
    """Times and entries as ranks, since only their order matters, and rounding them could make ties.

    A row with no stratum, or that does not enter before its time, gets a time of NaN, and so later a status.
    """
    where = jnp.where if is_traced((time, entry, strata)) else np.where
    if not is_traced((time, entry)):
        distinct, dtype = np.unique(time), np.promote_types(time.dtype, np.float32)
        if entry is not None:
            entry = np.where(np.isnan(entry), np.nan, np.searchsorted(distinct, entry, "right") - 1)
        time = np.where(np.isfinite(time), np.searchsorted(distinct, time), np.nan).astype(dtype)
    if entry is not None:
        time = where(entry < time.T, time.T, np.nan).T
    if strata is not None:
        time = where(strata == strata, time.T, np.nan).T
    return time, entry


def _plain(label: Any) -> Any:
    """A label that pickles without pandas: a date or an interval becomes its text."""
    if isinstance(label, tuple):
        return tuple(map(_plain, label))
    label = label.item() if isinstance(label, np.generic) else label
    return label if type(label) in (str, bytes, bool, int, float) else str(label)
