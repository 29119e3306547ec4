"""Folds as vectors of row weights, never as copies of X."""

import numbers
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold, check_cv
from sklearn.utils import check_random_state

from sparsejax.data.dataset import Dataset
from sparsejax.tuning.weights import counts_of_table


class Folds(NamedTuple):
    """How many times each row, or what share of it, is in each fold's training and held-out sets: (F, N)."""

    train: np.ndarray
    test: np.ndarray


def make_folds(cv: Any, dataset: Dataset, random_state: Any, stratify: bool) -> Folds:
    """Folds from anything that scikit-learn takes as `cv`, or from one pair (train rows, test rows).

    An integer deals out only the rows that count, so that a weight of 0 is the row gone. Of a table of
    counts, it deals out the people.
    """
    y, groups, present, rows = dataset.y, dataset.groups, dataset.counted, np.arange(len(dataset.y))
    cv = 5 if cv is None else cv
    if isinstance(cv, numbers.Integral):
        groups = relatives(dataset, int(cv))
        if groups is None and int(cv) >= 2 and (people := counts_of_table(dataset)) is not None:
            # Holding out a whole cell would leave the other cells of its row of X with the opposite outcome.
            generator = np.random.default_rng(check_random_state(random_state).randint(2**31))
            held_out = generator.multinomial(people, np.full(int(cv), 1 / int(cv))).T / people.clip(1)
            return Folds(*np.array([1 - held_out, held_out], np.float32))
        rows, y, groups = rows[present], y[present], None if groups is None else groups[present]
        # With more folds than any class has rows, as in leave-one-out, there is nothing to balance.
        stratify = stratify and np.unique(y, return_counts=True)[1].max() >= int(cv)
        splitter = _shuffled(int(cv), len(rows), groups, random_state, stratify)
        test = np.zeros((int(cv), len(present)), np.float32)
        for own, (_, held_out) in zip(test, splitter.split(rows[:, None], y, groups), strict=True):
            own[rows[held_out]] = 1
        return Folds(present - test, test)

    single = isinstance(cv, tuple | list) and len(cv) == 2 and np.isscalar(next(iter(cv[0]), 0))
    counts = []
    for split in check_cv([cv] if single else cv).split(rows[:, None], y, groups):
        try:
            counts.append([np.bincount(rows[np.asarray(part)], minlength=len(present)) for part in split])
        except IndexError as error:
            raise ValueError(
                f"Split {len(counts)} of cv does not index the {len(rows)} rows of X ({error}). "
                "Pass non-empty arrays of row positions."
            ) from None
    if not counts:
        raise ValueError("cv gave no splits. If it is a generator it is used up: pass list(cv).")
    return Folds(*np.swapaxes(counts, 0, 1).astype(np.float32))


def relatives(dataset: Dataset, parts: int) -> np.ndarray | None:
    """The groups that were given; or else the families, if there are enough to make so many even parts."""
    if dataset.families is None:
        return dataset.groups
    sizes = np.unique(dataset.families[dataset.counted], return_counts=True)[1]
    enough = len(sizes) >= max(3 * parts, 10) and sizes.max() <= sizes.sum() / parts
    return dataset.families if enough else None


def _shuffled(folds: int, rows: int, groups: np.ndarray | None, random_state: Any, stratify: bool) -> Any:
    units, name = (rows, "sample") if groups is None else (len(set(groups)), "group")
    if not 2 <= folds <= units:
        raise ValueError(
            f"cv={folds} folds cannot be made from {units} {name}{'s' * (units != 1)}. "
            f"Pass a cv from 2 to the number of {name}s, or give the tuning value yourself."
        )
    plain, grouped = (StratifiedKFold, StratifiedGroupKFold) if stratify else (KFold, GroupKFold)
    return (plain if groups is None else grouped)(folds, shuffle=True, random_state=random_state)
