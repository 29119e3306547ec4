import json
import types

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import sparsejax as sj
from tests.spike_slab.reference import mean_field_update, posterior, small_problem
from tests.support import compilations

X, y = small_problem()
GAMMAS = np.array([-1.0, -4.0, 0.0])


def fit(X=X, y=y, gammas=GAMMAS, **options):
    with jax.enable_x64(True):
        return jax.device_get(sj.spike_slab_path(X, y, gammas, tol=1e-8, **options))


@given(seed=st.integers(0, 1000), slab_variance=st.none() | st.floats(1e-4, 1e4))
def test_points_are_fixed_points_whose_elbo_is_below_the_evidence(seed, slab_variance):
    X, y = small_problem(seed)
    offset = np.linspace(-1, 1, 8)
    path = fit(X, y, slab_variance=slab_variance, gamma_offset=offset)
    assert path.converged.all()
    narrowest = 4 / np.exp(np.log(40 * X.var(axis=0)).mean())
    for row in range(3):
        update = mean_field_update(X, y, path, row, offset)
        update["slab_variance"] = slab_variance or max(update["slab_variance"], narrowest)
        for name, value in update.items():
            assert_allclose(getattr(path, name)[row], value, rtol=1e-5, atol=1e-7, err_msg=name)
    variances = {"slab_variance": path.slab_variance[0], "noise_variance": path.noise_variance[0]}
    assert path.elbo[0] <= posterior(X, y, GAMMAS[0] + offset, **variances)[3] + 1e-9


def test_orthogonal_columns_make_mean_field_exact():
    orthogonal = np.linalg.qr(X - X.mean(axis=0))[0] * np.arange(2, 10)
    variances = {"slab_variance": 0.7, "noise_variance": 3.0}
    path = fit(orthogonal, **variances)
    for row, gamma in enumerate(GAMMAS):
        inclusion, coef, _, evidence = posterior(orthogonal, y, gamma, **variances)
        assert_allclose(path.inclusion[row], inclusion, atol=1e-7)
        assert_allclose(path.coef[row], coef, atol=1e-7)
        assert_allclose(path.elbo[row], evidence)


def test_weights_repeat_rows_units_do_not_matter_and_nothing_recompiles():
    weights = np.arange(40) % 2 * 2
    expected = fit(np.repeat(X, weights, axis=0), np.repeat(y, weights))
    with compilations() as seen:
        path = fit(X * 1e5, np.where(weights, y * 1e-7, np.nan), sample_weight=weights)
    assert not seen
    assert_allclose(path.inclusion, expected.inclusion, atol=1e-6)
    assert_allclose(path.coef * 1e12, expected.coef, atol=1e-6)
    assert_allclose(path.slab_variance * 1e10, expected.slab_variance, rtol=1e-5)


def test_numerical_outcomes_are_statuses():
    assert_array_equal(fit(gammas=[-1, np.nan, 0]).status, [0, sj.Status.INVALID_INPUT, 0])
    for options in ({"slab_variance": 0.0}, {"slab_variance": np.nan}):
        path = fit(**options)
        assert (path.status == sj.Status.INVALID_INPUT).all()
        assert not (path.coef.any() or path.elbo.any() or path.slab_variance.any())
    assert (fit(max_steps=2).status == sj.Status.MAX_STEPS).all()
    capped = fit(max_size=0)
    assert capped.status[0] == sj.Status.MAX_SIZE and not capped.support.any()


@pytest.mark.thorough
def test_float32_with_the_default_grid_under_jit_and_vmap():
    X, y, coef = sj.datasets.make_regression(100, 400, effects=5, correlation=0.5)
    X[:, np.flatnonzero(coef == 0)[0]] = 4
    targets = np.stack([y, X @ coef, np.full(100, 7.0), y * np.nan])
    path = jax.device_get(jax.jit(jax.vmap(sj.spike_slab_path, (None, 0)))(X, targets))
    assert path.coef.dtype == np.float32 and path.coef.shape == (4, 20, 400)
    assert (path.status[1] == sj.Status.ILL_CONDITIONED).all()  # It has no noise, which float32 cannot tell.
    assert path.converged[[0, 2]].all() and (path.status[3] == sj.Status.INVALID_INPUT).all()
    assert all(np.isfinite(field[:3]).all() for field in jax.tree.leaves(path))
    # One useless feature raises this draw's exact evidence too, and the best ELBO gives it even odds.
    assert_array_equal(path.inclusion[0, path.elbo[0].argmax()] > 0.9, coef != 0)
    assert_allclose(path.coef[1], np.tile(coef, (20, 1)), atol=1e-4)
    assert not path.coef[2].any() and (path.intercept[2] == 7).all()


def test_varbvs_answer_is_a_fixed_point(data_folder):
    answer = json.loads((data_folder / "reference/varbvs_susie_n3.json").read_text())["fixed"]
    data = np.load(data_folder / "susie_n3.npz")
    X = np.where(data["X"] < 0, np.nan, data["X"])
    X = np.nan_to_num(X - np.nanmean(X, axis=0))
    inclusion, coef = np.array([answer["alpha"]]), np.multiply([answer["alpha"]], answer["mu"])
    variances = {"noise_variance": answer["sigma"], "slab_variance": answer["sa"]}
    start = types.SimpleNamespace(coef=coef, inclusion=inclusion, **{k: [v] for k, v in variances.items()})
    path = fit(X, data["y"], answer["logodds"] * np.log(10), init=start, **variances)
    assert path.converged.all()
    assert_allclose(path.inclusion, inclusion, atol=1e-7)
    assert_allclose(path.coef, coef, atol=1e-7)
    # Its bound also counts −½ ln N for the intercept.
    assert_allclose(path.elbo - np.log(len(X)) / 2, answer["logw"], atol=1e-6)
