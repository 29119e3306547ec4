"""Fitting every target's path, as far along its default grid as the data ask for."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from sparsejax.core.batch import Data, Solver
from sparsejax.core.lanes import chunks, stage, take
from sparsejax.core.stages import Stages, whole
from sparsejax.tuning.cross_validation import (
    POINTS,
    Fits,
    Group,
    Judge,
    Splits,
    concatenate,
    problems_per_chunk,
    require_room_for_results,
    splits_of,
)
from sparsejax.tuning.folds import Folds
from sparsejax.tuning.selection import has_climbed, has_turned, is_falling

CLIMB = 12  # Points.

# From fits to each point's score (T, L), and by how much a score must exceed it to be clearly worse.
Scores = Callable[[Fits], tuple[np.ndarray, np.ndarray]]


class Job(NamedTuple):
    """Targets that one solver fits."""

    solver: Solver
    targets: np.ndarray


class Tuner(NamedTuple):
    """What is asked of every fit."""

    folds: Folds | None
    judge: Judge
    degrees: bool = False  # Whether to keep each point's, from the solver's `degrees(batch, path)`.
    single: bool = False  # Whether the grid is one point, so that more problems fit in a chunk.
    scores: Scores | None = None  # With these, the solver's `stages(grid, data)` are walked.
    strict: bool = False  # Whether to give up as soon as the dtype proves to have too few digits.


def fit_targets(jobs: Sequence[Job], data: Data, tuner: Tuner) -> Fits | None:
    """Fit each target on all rows and on each fold. The result is None only if a strict tuner gave up.

    A target whose path ends before another's repeats its last point.
    """
    splits, parts, done = splits_of(data, tuner.folds), [], 0
    for solver, targets in jobs:
        points = getattr(solver, "points_held", POINTS) if tuner.scores else POINTS
        room = problems_per_chunk(data, 1 if tuner.single else points)
        for chunk, wanted in chunks(len(targets), room // len(splits.train)):
            with stage(done / len(data.y), (done + wanted) / len(data.y)):
                fits = _walk(solver, data, targets[chunk], splits, room, tuner)
            if fits is None:
                return None
            parts.append(take(fits, np.s_[:wanted]))
            done += wanted
    if len(parts) == 1:
        return parts[0]
    points = np.arange(max(part.grid.shape[1] for part in parts))
    parts = [part.at_points(np.minimum(points, part.grid.shape[1] - 1)[None]) for part in parts]
    if any(part.path._background is not None for part in parts):
        parts = list(map(_with_background_share, parts))
    fits = jax.tree.map(concatenate, *parts)
    return fits if (np.diff(fits.targets) > 0).all() else take(fits, np.argsort(fits.targets))


def _walk(
    solver: Any, data: Data, targets: np.ndarray, splits: Splits, room: int, tuner: Tuner
) -> Fits | None:
    stages_of = whole if tuner.scores is None else functools.partial(solver.stages, data=data)
    group = Group(solver, data, targets, splits, room, stages_of, staged=tuner.scores is not None)
    if tuner.strict and not group.precise:
        return None
    stages, parts, scored = stages_of(group.grid()), list[Fits](), list[tuple[np.ndarray, np.ndarray]]()
    require_room_for_results(data, stages.planned)
    lengths, going, start = np.zeros(len(targets), int), np.ones(len(targets), bool), 0
    for end in stages.ends:
        # A target that has stopped keeps its place in the batch, at the value that costs least.
        grid = np.where(going[:, None], stages.values[:, start:end], stages.values[:, :1])
        with stage(min(start / stages.planned, 1), min(end / stages.planned, 1)):
            fits = group.fit(grid, tuner.judge, tuner.degrees, tuner.strict)
        if fits is None:
            return None
        parts.append(fits)
        lengths[going], start = end, end
        if tuner.scores is not None and end < stages.ends[-1]:
            scored.append(tuner.scores(fits))
            going &= _goes_on(stages, *map(np.hstack, zip(*scored, strict=True)))
            if not going.any():
                break
    fits = Fits.joined(parts)
    return fits.at_points(np.minimum(np.arange(start), lengths[:, None] - 1))


def _goes_on(stages: Stages, scores: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """(T,) whether each target needs another stage, given the scores of its points so far."""
    points = scores.shape[1]
    turned = has_turned(scores, margins, max(2, stages.planned // 25))
    turned = (turned | (has_climbed(scores, margins, CLIMB) & (points >= CLIMB))) & (points >= stages.fewest)
    return ~turned & ((points < stages.planned) | is_falling(scores, margins, max(2, stages.planned // 10)))


def _with_background_share(fits: Fits) -> Fits:
    if fits.path._background is not None:
        return fits
    return fits._replace(
        path=dataclasses.replace(fits.path, _background=np.zeros_like(fits.path.coef[..., 0]))
    )
