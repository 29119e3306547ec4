"""The columns that might have a large effect, whitened once so that steps on them are cheap.

Under mean field a feature that is hardly associated with y keeps a faint inclusion. Together such features
act as a second background, and cost most of the steps. Beside a real background they can be left out.
"""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.batch import Batch
from sparsejax.core.designs.base import Design
from sparsejax.core.designs.dense import Dense
from sparsejax.core.device.buckets import round_up
from sparsejax.core.device.compiling import kernel
from sparsejax.core.lanes import take
from sparsejax.core.linalg import norm
from sparsejax.core.problem import Problem
from sparsejax.engines.posterior.stepwise import correlations, least_squares

FEWEST, PER_EFFECT = 1024, 8


def choose_candidates(white: Batch, large: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """The kept columns, the `large` effects, and those most associated with y or with what these leave."""
    design, problem = white.design, white.first
    count = max(FEWEST, round_up(PER_EFFECT * len(large) + len(problem.kept), 2))
    if design.shape[1] <= count:
        return np.arange(design.shape[1], dtype=np.int32)
    residual = least_squares(design, problem, large).residual
    products = correlations(design, problem, np.array([problem.target, residual / np.linalg.norm(residual)]))
    odds = np.where(problem.free, offset + problem.samples / 2 * products**2, -np.inf)
    ranks = np.argsort(np.argsort(-odds, kind="stable")).min(axis=0)
    ranks[large], ranks[problem.kept] = -1, -1
    return np.sort(np.argsort(ranks, kind="stable")[:count]).astype(np.int32)


def on_candidates(white: Batch, candidates: np.ndarray) -> Batch:
    """The batch of those columns alone."""
    kept = np.searchsorted(candidates, white.first.kept)
    design, problems = _restrict(white.design, white.first, candidates, kept)
    shape = white.data.shape[0], len(candidates)
    data = dataclasses.replace(white.data, shape=shape, design=design, kept=kept, names=None)
    return Batch(data, problems, white.targets, carried=None if white.carried is None else {})


@kernel()
def _restrict(design: Design, problem: Problem, members: Array, kept: Array) -> tuple[Dense, Problem]:
    columns = design.columns(members, problem.mean)
    narrow = problem._replace(
        mean=jnp.zeros(len(members), design.dtype),
        spread=problem.spread[members],
        scale=norm(problem.root_weight * columns) * problem.free[members],
        kept=kept,
        loadings=problem.loadings[:, members],
    )
    return Dense(columns), take(narrow, None)
