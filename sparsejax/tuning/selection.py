"""Picking one point of a scored path, and telling whether the path has gone far enough."""

import numpy as np

TIE = 1e-6
FLAT = 0.01  # Of a standard error.


def choose(scores: np.ndarray, errors: np.ndarray, density: np.ndarray, one_standard_error: bool) -> int:
    """The sparsest point that ties with the best score, or is within one standard error of it.

    All arrays are (L,), in any order. An infinite score marks a point that cannot be chosen.

    >>> scores, errors, alphas = np.array([9, 5.4, 5.0, 5.2]), np.full(4, 0.5), np.array([4, 2, 1, 0.5])
    >>> choose(scores, errors, -alphas, False), choose(scores, errors, -alphas, True)
    (2, 1)
    """
    best = np.argmin(scores)
    bar = scores[best] + (errors[best] if one_standard_error else TIE * abs(scores[best]))
    return int(np.argmin(np.where(scores <= bar, density, np.inf)))


def is_densest(choice: int, scores: np.ndarray, density: np.ndarray) -> bool:
    """Whether the choice is at the dense end of what could be chosen, so that a better one may lie beyond."""
    candidates = density[np.isfinite(scores)]
    return bool(candidates.min() < density[choice] == candidates.max())


def has_turned(scores: np.ndarray, margins: np.ndarray, count: int) -> np.ndarray:
    """(T,) whether the last `count` of `scores` (T, L) are all clearly worse than the best.

    Where the best has no margin, only a point that cannot be chosen is clearly worse.
    """
    best = np.arange(len(scores)), scores.argmin(axis=1)
    bar = np.where(margins[best] > 0, scores[best] + margins[best], np.finfo(float).max)
    return np.isfinite(scores[best]) & (scores[:, -count:].min(axis=1) > bar)


def has_climbed(scores: np.ndarray, margins: np.ndarray, count: int) -> np.ndarray:
    """(T,) whether each of the last `count` of `scores` (T, L) is worse than the one before it.

    Along a smooth path that is a turn, well before the whole rise reaches a standard error.
    """
    best, last = (np.arange(len(scores)), scores.argmin(axis=1)), scores[:, -count:]
    risen = (margins[best] > 0) & (scores[:, -1] > scores[best] + margins[best] / 4)
    return risen & (last[:, 1:] > last[:, :-1]).all(axis=1)


def is_falling(scores: np.ndarray, margins: np.ndarray, count: int) -> np.ndarray:
    """(T,) whether the last `count` of `scores` (T, L) improve on the `count` before them."""
    last, before = scores[:, -count:].min(axis=1), scores[:, -2 * count : -count].min(axis=1, initial=np.inf)
    noticed = np.maximum(FLAT * margins[:, -count:].min(axis=1), TIE * np.abs(np.nan_to_num(last)))
    return last < before - noticed
