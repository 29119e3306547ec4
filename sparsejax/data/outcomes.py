"""Each kind of y, as numbers with their weights and the fitted attributes that describe it."""

import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sparsejax.data import codes, values
from sparsejax.data.tables import as_numbers, as_pandas, column_names, is_frame, is_missing

# Names that say 1 is no event. CNSR is CDISC's. A "license" or a "census" says nothing.
NO_EVENT = re.compile(r"(?<!li)cens(?!e|us|ion)|cnsr|alive|living|survived|(?<![a-z])no.?event|event.?free")
DAY = np.timedelta64(1, "D")

Target = tuple[np.ndarray, np.ndarray, dict[str, Any]]


class Reader(NamedTuple):
    """How to read a y, given it, the number of rows and the weights."""

    read: Callable[[Any, int, Any], Target]
    loss: str  # The name of the one that goes with it.
    joint: bool  # Whether its columns are one observation, and not separate targets.
    decode: Callable[[Any], Any] = lambda dataset: dataset  # To the y, and any event, that a loss takes.
    exposures: bool = False  # Whether η is the logarithm of a mean, and an offset that of an exposure.


def _numbers(y: Any, rows: int, sample_weight: Any) -> Target:
    target, weights = values.check_target(y, rows, sample_weight)
    return target, weights, {"_target_names": column_names(y)}


def _not_negative(what: str, y: Any, rows: int, sample_weight: Any) -> Target:
    target, weights, fitted = _numbers(y, rows, sample_weight)
    remedy = f"{what} cannot be negative. Correct or drop that row."
    values.require("y", target, lambda y: (y >= 0) | (weights == 0), remedy, fitted["_target_names"])
    return target, weights, fitted


def _positive(y: Any, rows: int, sample_weight: Any) -> Target:
    target, weights, fitted = _not_negative("An amount", y, rows, sample_weight)
    remedy = "The Gamma loss needs a y above 0. Pass loss=sj.Tweedie(1.5), which allows 0, or drop that row."
    values.require("y", target, lambda y: (y > 0) | (weights == 0), remedy, fitted["_target_names"])
    return target, weights, fitted


def _classes(y: Any, rows: int, sample_weight: Any) -> Target:
    """y becomes each row's position in `classes_`."""
    from sklearn.utils.validation import column_or_1d

    missing, labels = is_missing(y).ravel(), column_or_1d(y, warn=True)
    weights = values.check_weights(sample_weight, values.one_for_each_row("y", labels, rows))
    counted = weights > 0
    if len(bad := np.flatnonzero((missing | (labels.dtype.kind == "f" and np.isinf(labels))) & counted)):
        entry = "NaN" if missing[bad[0]] and labels[bad[0]] is not None else labels[bad[0]]
        raise ValueError(
            f"y holds {entry} at position {bad[0]}, and NaN or infinity is not a label. Drop that row, or "
            "give it a sample_weight of 0."
        )
    target = np.zeros(rows)
    classes, target[counted] = np.unique(labels[counted], return_inverse=True)
    return target, weights, {"classes_": classes}


def _survival(y: Any, rows: int, sample_weight: Any) -> Target:
    """y becomes the time's place in `_times`, counted from 1, and negative if it is censored."""
    y = as_pandas(y)
    if not is_frame(y) or y.shape[1] != 2:
        raise ValueError("y must hold an event and a time for each row. Pass a frame with those two columns.")
    (name, event), (time_name, time) = sorted(y.items(), key=_likeness_to_event, reverse=True)
    if NO_EVENT.search(str(name).lower()):
        raise ValueError(
            f"y[{name!r}] is named as if it marked the censored times, though some data sets mark events so. "
            f"Pass a column named 'event' that is true where the event happened, such as y[{name!r}] == 0."
        )
    time, in_days = as_times(f"y[{time_name!r}]", time)
    time, weights = values.check_target(time, rows, sample_weight)
    counted = weights > 0
    values.require(f"y[{time_name!r}]", time, lambda t: (t >= 0) | ~counted, "A time cannot be negative.")
    event = codes.from_ones_and_twos(values.check_target(event, rows, sample_weight)[0], counted)
    require_events(f"y[{name!r}]", event, counted)
    times, places = np.unique(np.where(counted, time, time[weights.argmax()]), return_inverse=True)
    signed = np.where((event == 1) & counted, 1.0, -1) * (places + 1)
    return signed, weights, {"_times": times, "_in_days": in_days}


def _indicators(dataset: Any) -> Any:
    count = int(dataset.y.max()) + 1
    return dataset._replace(y=np.eye(count)[dataset.y.astype(int)]) if count > 2 else dataset


NUMBERS = Reader(_numbers, "squared", joint=False)
COUNTS = Reader(functools.partial(_not_negative, "A count"), "poisson", joint=False, exposures=True)
# By what a loss with a logarithmic link `observes`.
NOT_NEGATIVE = {
    "counts": COUNTS,
    "amounts": COUNTS._replace(read=functools.partial(_not_negative, "An amount")),
    "positive amounts": COUNTS._replace(read=_positive),
}
CLASSES = Reader(_classes, "logistic", True, _indicators)
SURVIVAL = Reader(
    _survival, "cox", True, lambda dataset: dataset._replace(y=np.abs(dataset.y), event=dataset.y > 0)
)


def require_events(name: str, event: np.ndarray, counted: np.ndarray) -> None:
    remedy = "Pass true or 1 for an event and false or 0 for a censored time, or else 2 and 1 as R does."
    values.require(name, event, lambda event: np.isin(event, (0, 1)) | ~counted, remedy)


def as_times(name: str, times: Any) -> tuple[Any, bool]:
    """Durations become days, and the flag says that they did. Numbers stay as they are."""
    array = np.asarray(times)
    if array.dtype == object:
        import pandas as pd

        array = pd.Series(array.ravel()).infer_objects().to_numpy()
    if array.dtype.kind == "M":
        raise ValueError(f"{name} holds dates. Subtract each row's date of origin, to get durations.")
    return (array / DAY, True) if array.dtype.kind == "m" else (times, False)


def as_times_like(name: str, times: Any, in_days: bool) -> Any:
    """The same for further times, which must be durations if y's were, as `in_days` says."""
    times, durations = as_times(name, times)
    if durations != in_days:
        own, other = ("durations", "numbers") if durations else ("numbers", "durations")
        raise ValueError(f"{name} holds {own}, and y holds {other}. Pass the same kind.")
    return times


def _likeness_to_event(item: tuple[Any, Any]) -> tuple[bool, ...]:
    """Its values count for more than its name, since `days_to_event` is a time."""
    name, numbers = str(item[0]).lower(), as_numbers(item[1])
    numeric = numbers.dtype.kind in "biuf"
    return (
        numbers.dtype == bool,
        numbers.dtype.kind not in "mM",
        not numeric or bool((np.isin(numbers, (0, 1, 2, codes.PLINK_MISSING)) | np.isnan(numbers)).all()),
        not re.search("time|day|week|month|year|duration", name),
        bool(re.search("event|status|dea[dt]", name)),
        numeric and bool(np.isin(numbers, (0, 1)).all()),
    )
