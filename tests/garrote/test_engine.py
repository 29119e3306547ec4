"""Short cuts on large problems: working sets for slow lanes, and narrow blocks for stragglers."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sparsejax as sj
from sparsejax.core.lanes import take
from sparsejax.engines.mean_field.grid import STEPS_PER_BLOCK
from sparsejax.engines.mean_field.model import Variances, evaluate
from sparsejax.engines.mean_field.options import SlabOption, make_model
from sparsejax.engines.mean_field.restricted import descend_on_working_set
from sparsejax.engines.mean_field.starts import find_starts
from sparsejax.engines.preparing import prepare
from tests.designs.kinds import convert, random_calls
from tests.garrote.test_path import assert_fixed_points
from tests.support import quick, retune

X, Y, _ = sj.datasets.make_regression(80, 8200, effects=4)


@pytest.mark.thorough
def test_slow_lanes_on_a_wide_x_end_at_fixed_points():
    path = sj.garrote_path(X, Y, np.linspace(-8.7, -7.2, 4), tol=1e-4)
    assert np.sum(path.converged & (path.steps > STEPS_PER_BLOCK)) >= 2
    assert_fixed_points(X, Y, path, 5e-4)


@pytest.mark.parametrize("width", quick([None, 20.0], 20.0))
def test_a_working_set_lowers_the_whole_free_energy_and_converges_on_its_members(x64, width):
    batch = prepare(X, Y, None, [7], True).batch()
    slab = width and SlabOption(np.float64(1), np.False_)

    @jax.jit
    def before_and_after(design, problem):
        model = make_model(
            problem, np.full(design.shape[1], -7.0), None if slab else 0.8 * problem.target_scale**2, slab
        )
        variances = Variances(0.8, slab and model.slab.known_width)
        before = evaluate(design, model, problem.correlate(design, problem.target) / 2, variances)
        return before, evaluate(
            design, model, *descend_on_working_set(design, model, before, np.inf, 1e-6, 512)
        )

    before, after = jax.device_get(before_and_after(batch.design, take(batch.problems, 0)))
    moved = after.effect != before.effect
    assert moved.sum() == 512
    assert after.free_energy < before.free_energy - 1
    # The other features' inclusion follows the noise, which is all that the working set does not see.
    # From this start the garrote's would fall fivefold, so it is given.
    assert np.abs(after.update[moved]).max() < 0.05 * np.abs(before.update[moved]).max()


def test_working_sets_are_well_typed_on_a_mesh():
    G = convert("packed by both", random_calls(80, 8200), Y)
    assert jax.eval_shape(sj.spike_slab_path, G, Y).coef.shape[1] == 8201


@pytest.mark.thorough
def test_the_stragglers_of_a_large_batch_end_as_they_would_alone(monkeypatch):
    retune(monkeypatch, cached_entries=0)
    generator, columns, gammas = np.random.default_rng(0), X[:, :60], [-12.0, -6.0]
    coef = (np.arange(60)[:, None] < np.array([2] * 14 + [20, 25])) * 0.85 ** np.arange(60)[:, None]
    targets = columns @ coef + 0.005 * generator.normal(size=(80, 16))
    together = sj.garrote_path(columns, targets, gammas)
    assert (together.support[:, 0] == (coef.T > 0)).all()
    for target in (0, 14, 15):
        alone = sj.garrote_path(columns, targets[:, target], gammas)
        assert_allclose(together.coef[target], alone.coef, atol=1e-4)


def test_starts_are_least_squares_fits_and_planning_changes_none(x64, monkeypatch):
    X, y, _ = sj.datasets.make_regression(80, 200, effects=15, correlation=0.9, seed=1)
    batch, offset = prepare(X, y, None, None, True).batch(), np.where(np.arange(224) % 7, 0.0, -1000)
    models = jax.vmap(lambda problem: make_model(problem, offset, None, None))(batch.problems)

    def starts():
        return take(
            jax.device_get(
                find_starts(
                    batch.design, models, np.array([-4.0]), np.array([30.0]), [min(batch.design.shape)]
                )
            ),
            0,
        )

    plain = starts()
    # So small a pool makes most plans go wrong part of the way.
    retune(monkeypatch, cached_entries=0, lookahead_moves=7, lookahead_pool=12)
    planned = starts()
    np.testing.assert_array_equal(planned.log.members, plain.log.members)
    assert_allclose(planned.energy, plain.energy)

    subsets = [set(row[row < 200]) for row in plain.log.members[plain.log.size > 0]]
    assert len(subsets) > 15 and not all(map(set.issubset, subsets, subsets[1:]))
    for size, subset in enumerate(subsets, 1):
        assert len(subset) == size and all(column % 7 for column in subset)
        rss = np.linalg.lstsq(np.c_[np.ones(80), X[:, list(subset)]], y)[1]
        assert_allclose(planned.log.rss[size], rss / 80 / y.var())
