"""A default grid as an estimator walks it: from sparse to dense in stages, and on past its end."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

FURTHER = 3  # A penalty may fall through this many more grids' worth of values.
LEAST_RISE = 0.25  # Of γ, from one point to the next, past the end of its grid.


class Stages(NamedTuple):
    """The tuning values of T targets."""

    values: np.ndarray  # (T, M) the default grid, and then what lies beyond it.
    ends: Sequence[int]  # Where each stage ends.
    planned: int  # The length of the default grid.
    fewest: Any = 0  # (T,) how many points must be fitted before a rise in the loss is believed.
    are_penalties: bool = False  # Whether a feature enters once the value falls to its correlation.

    def next_share(self, points: int, past_best: bool) -> float:
        """A guess at the share of a walk's remaining time that a stage of so many `points` will take.

        Most walks end half way along the grid, and nearly all end soon after their best point.
        """
        return 1 if len(self.ends) == 1 else 0.85 if past_best else 1 - np.exp(-2 * points / self.planned)

    def repeated(self, times: int) -> "Stages":
        """With each value standing for this many points in a row."""
        ends = [end * times for end in self.ends]
        values = np.repeat(self.values, times, axis=1)
        return Stages(values, ends, self.planned * times, self.fewest * times, self.are_penalties)


def whole(grid: np.ndarray) -> Stages:
    """One stage, with nothing beyond it."""
    return Stages(grid, [grid.shape[1]], grid.shape[1])


def falling(grid: np.ndarray, size: int) -> Stages:
    """Penalties (T, L) that go on falling at the same rate, `size` of them in a stage.

    >>> falling(np.array([[8.0, 4.0]]), 2).values
    array([[8.    , 4.    , 2.    , 1.    , 0.5   , 0.25  , 0.125 , 0.0625]])
    """
    last = grid[:, -1:].astype(float)
    with np.errstate(invalid="ignore"):  # A grid that is out of the dtype's range becomes a status.
        beyond = last * (last / grid[:, -2:-1]) ** np.arange(1, FURTHER * grid.shape[1] + 1)
    return _in_stages(grid, np.maximum(beyond, np.finfo(grid.dtype).tiny), size)._replace(are_penalties=True)


def rising(grid: np.ndarray, size: int, highest: float) -> Stages:
    """Prior log-odds (T, L) that go on rising in even steps, up to `highest`."""
    last = grid[:, -1:].astype(float)
    step = np.maximum(last - grid[:, -2:-1], LEAST_RISE)
    count = size * int(np.ceil(np.clip((highest - last) / step, 0, grid.shape[1]).max() / size))
    beyond = np.minimum(last + step * np.arange(1, count + 1), np.maximum(last, highest))
    return _in_stages(grid, beyond, size)


def _in_stages(grid: np.ndarray, beyond: np.ndarray, size: int) -> Stages:
    values = np.hstack([grid, beyond.astype(grid.dtype)])
    return Stages(values, range(size, values.shape[1] + 1, size), grid.shape[1])
