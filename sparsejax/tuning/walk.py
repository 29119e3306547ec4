"""Fitting every target's path, as far along its default grid as the data ask for."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from sparsejax.core.batch import Data
from sparsejax.core.device.memory import require_memory
from sparsejax.core.driver import Job, Run, concatenate, problems_per_chunk, runs
from sparsejax.core.lanes import chunks, progress_span, take
from sparsejax.core.passes import in_step
from sparsejax.core.plan import plan_for
from sparsejax.core.solver import USUAL_POINTS
from sparsejax.core.stages import Stages, whole
from sparsejax.engines.posterior.masking import SubsetSearch
from sparsejax.tuning.cross_validation import Fits, Splits, fit_and_score, predict, splits_of
from sparsejax.tuning.leftover import leaves_signal
from sparsejax.tuning.selection import CROWD, Selection, goes_on

STREAMED_FOLDS = 11  # Ten folds and all rows go together whatever the memory, if each pass reads the disk.


def fit_targets(jobs: Sequence[Job], data: Data, selection: Selection, strict: bool) -> Fits | None:
    """Fit each target on all rows and on each fold. If `strict`, give up once the dtype lacks digits.

    A target whose path ends before another's repeats its last point.
    """
    splits, walks = splits_of(data, selection.folds), list[tuple[Job, int, int]]()
    # A `scoring` reads single rows, and so does the standard error of a single split.
    if data.full and selection.full_folds and (selection.scorer or len(splits.train) == 2):
        splits = splits._replace(full=splits_of(data.full, selection.full_folds))
    for solver, targets in jobs:
        plan = plan_for(data.design, problems=len(splits.train), staged=selection.staged)
        points = solver.points_held(plan) if selection.staged else USUAL_POINTS if selection.rule else 1
        room = problems_per_chunk(data.full if data.full and splits.full else data, points)
        # One target's folds should share each pass.
        if selection.staged and len(splits.train) <= max(2 * room, STREAMED_FOLDS * plan.streamed):
            room = max(room, len(splits.train))
        for chunk, wanted in chunks(len(targets), room // len(splits.train)):
            walks.append((Job(solver, targets[chunk]), wanted, room))
    has_digits = True

    def walk(own: tuple[Job, int, int]) -> Fits | None:
        nonlocal has_digits
        job, wanted, room = own
        fits = _walk(job, data, splits, room, selection, strict) if has_digits else None
        has_digits &= fits is not None
        return fits and take(fits, np.s_[:wanted])

    parts, done = list[Any](), 0
    for shares, at_once in (True, plan_for(data.design).jobs_at_once), (False, 1):
        alike = [own for own in walks if own[0].solver.shares_passes == shares]
        sizes = [wanted for _, wanted, _ in alike]
        with progress_span(done / len(data.y), (done := done + sum(sizes)) / len(data.y)):
            parts += in_step(walk, alike, at_once, sizes)
    if not has_digits:
        return None
    longest = np.arange(max(part.grid.shape[1] for part in parts))
    parts = [part.at_points(np.minimum(longest, part.grid.shape[1] - 1)[None]) for part in parts]
    if any(part.path._background is not None for part in parts):
        parts = list(map(_with_background_share, parts))
    fits = concatenate(parts)
    return fits if (np.diff(fits.targets) > 0).all() else take(fits, np.argsort(fits.targets))


def _walk(job: Job, data: Data, splits: Splits, room: int, selection: Selection, strict: bool) -> Fits | None:
    """Folds share the grid, the loss and the size of any background with the fit on all rows."""
    solver, targets = job
    owner, fold = np.divmod(np.arange(len(targets) * len(splits.train)), len(splits.train))

    def stages_of(grid: np.ndarray, run: Run) -> Stages:
        return solver.stages(grid, run.batch) if selection.staged else whole(grid)

    def rehearsal(run: Run) -> None:
        stages = stages_of(np.asarray(solver.grid(run.batch)), run)
        path = run.solve(stages.values[:, : stages.ends[0]])
        if selection.rule:
            predict(run.batch, path)

    def rows(chunk: np.ndarray) -> np.ndarray:
        return splits.train[fold[chunk]]

    started = list(runs(solver, data, targets[owner], room, rehearsal, rows, fold == 0, selection.staged))
    if strict and not all(np.asarray(run.batch.problems.precise).all() for run in started):
        return None
    grids = [np.asarray(solver.grid(run.batch))[run.returned] for run in started if len(run.returned)]
    stages = stages_of(np.concatenate(grids), started[0])
    parts, sizes = list[Fits](), list[np.ndarray]()
    scored = list[tuple[np.ndarray, np.ndarray]]()
    require_memory(
        2 * len(data.y) * stages.planned * data.shape[1],  # The chunks, and their concatenation.
        data.design.dtype,
        f"Keeping {len(data.y):,} × {stages.planned:,} models (targets × points) over {data.shape[1]:,} "
        "features",
        "Pass a shorter grid, or fewer targets at a time.",
        host=True,
    )

    lengths, going, start = np.zeros(len(targets), int), np.ones(len(targets), bool), 0
    done, past_best, search = 0.0, False, SubsetSearch()
    # Where every product is costly, a crowd of features after the best point costs more than all before it.
    # So go a point at a time once one has begun to enter.
    is_wary = stages.are_penalties and plan_for(data.design, problems=len(splits.train)).keeps_packed
    while start < stages.ends[-1]:
        goes_singly = past_best and is_wary and sizes[-1].max() >= CROWD
        end = start + 1 if goes_singly else next(end for end in stages.ends if end > start)
        # A target that has stopped keeps its place in the batch, at the value that costs least.
        grid = np.where(going[:, None], stages.values[:, start:end], stages.values[:, :1])
        with progress_span(done, done := done + (1 - done) * stages.next_share(end - start, past_best)):
            fits = fit_and_score(started, grid, splits, selection.scorer, selection.rule, strict)
        if fits is None:
            return None
        parts.append(fits)
        lengths[going], start = end, end
        if end < stages.ends[-1]:
            scored.append(selection.scores_and_margins(fits, data))
            scores, margins = map(np.hstack, zip(*scored, strict=True))
            fitted = np.hstack([part.loss[:, 0] for part in parts])
            sizes.append(np.count_nonzero(fits.path.support, axis=-1))
            wanted, may_help = goes_on(
                stages, data.loss, scores, margins, fitted, np.hstack(sizes), fits.weight[:, 0]
            )
            for at in np.flatnonzero(going & ~wanted & may_help):
                wanted[at] = leaves_signal(data, targets[at], take(fits.path, (at, -1)), search)
            going &= wanted
            past_best = bool((scores[going].argmin(axis=1) < end - 1).all())
            if not going.any():
                break
    return Fits.joined(parts).at_points(np.minimum(np.arange(start), lengths[:, None] - 1))


def _with_background_share(fits: Fits) -> Fits:
    if fits.path._background is not None:
        return fits
    none = np.zeros_like(fits.path.coef[..., 0])
    return fits._replace(path=dataclasses.replace(fits.path, _background=none))
