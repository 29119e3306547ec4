"""The garrote beside the published algorithm, its own equations, and its invariances."""

import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit, xlogy

import sparsejax as sj
from benchmarks import workloads
from benchmarks.garrote_accuracy import compare_on_example, compare_with_lasso
from benchmarks.published_garrote import PublishedGarrote
from tests.support import compilations, quick

GAMMAS = np.array([-6.0, -30, -4, -10])


def small(seed=0):
    X, y, coef = sj.datasets.make_regression(60, 80, effects=3, correlation=0.3, noise=0.5, seed=seed)
    return X + 3, y - 1, coef


def assert_fixed_points(X, y, path, tol, offset=0, noise_variance=None):
    """Check each converged point against the equations, in float64."""
    path = jax.tree.map(lambda field: np.asarray(field, float), path)
    centred, variance = X - X.mean(axis=0), X.var(axis=0)
    for point in np.flatnonzero(path.converged):
        v, m, gamma = path.coef[point], path.inclusion[point], path.gammas[point] + offset
        residual = y - X @ v - path.intercept[point]
        w = centred.T @ residual / (len(y) * variance) + v
        error = np.mean(residual**2) + np.sum(variance * m * (1 - m) * w**2)
        noise = noise_variance or error
        assert_allclose(m, expit(gamma + len(y) * w**2 * variance / (2 * noise)), atol=tol)
        assert_allclose((v - m * w) * np.sqrt(len(y) * variance / noise), 0, atol=tol)
        assert_allclose(path.noise_variance[point], noise, rtol=tol)
        entropy = -np.sum(xlogy(m, m) + xlogy(1 - m, 1 - m))
        energy = len(y) / 2 * (error / noise + np.log(2 * np.pi * noise)) - np.sum(gamma * m) - entropy
        assert_allclose(path.free_energy[point], energy, rtol=1e-4, atol=20 * tol)
        assert abs(residual.mean()) < 1e-4 * y.std()


@pytest.mark.thorough
def test_agrees_with_the_published_algorithm(dtype):
    X, y, coef = small()
    path = sj.garrote_path(X.astype(dtype), y.astype(dtype), GAMMAS, tol=1e-5)
    assert path.converged.all()
    assert path.coef.dtype == dtype
    assert_array_equal(path.gammas, GAMMAS)
    assert_array_equal(path.support[3], coef != 0)
    order = np.argsort(GAMMAS)
    published = PublishedGarrote(X, y).path(GAMMAS[order], tol=1e-8)
    for field in ("coef", "intercept", "inclusion", "free_energy"):
        assert_allclose(np.asarray(getattr(path, field))[order], getattr(published, field), atol=1e-3)


@given(st.integers(0, 10**6), st.sampled_from([None, 0.3]))
def test_converged_points_are_fixed_points(seed, noise_variance):
    X, y, _ = small(seed)
    offset = np.random.default_rng(seed).uniform(-2, 1, 80)
    path = sj.garrote_path(X, y, GAMMAS, gamma_offset=offset, noise_variance=noise_variance)
    assert path.converged.all()
    assert_fixed_points(X, y, path, 2e-3, offset, noise_variance)


@given(st.integers(0, 10**6), st.sampled_from([1e-15, 1e-3, 1e15]))
def test_invariances(seed, unit):
    X, y, _ = small(seed)
    generator = np.random.default_rng(seed)
    rows, columns, scales = (
        generator.permutation(60),
        generator.permutation(80),
        10 ** generator.uniform(-20, 20, 80),
    )
    repeated, weights = np.r_[0, 0, 2:60], np.r_[2, 0, np.ones(58)]

    def coef(X, y, **options):
        return np.asarray(sj.garrote_path(X, y, GAMMAS, tol=1e-5, **options).coef)[[0, 1, 3]]

    base = coef(X, y)
    assert base.max() > 0.5
    assert_allclose(coef(X[rows][:, columns], y[rows]), base[:, columns], atol=1e-3)
    assert_allclose(coef(X * scales, y) * scales, base, atol=1e-3)
    assert_allclose(coef(X + 1e9, unit * (y + 1e6)) / unit, base, atol=1e-3)
    assert_allclose(
        coef(X, np.where(weights, y, np.nan), sample_weight=weights),
        coef(X[repeated], y[repeated]),
        atol=1e-3,
    )


def test_kept_columns_are_projected_out():
    X, y, _ = small()
    y = y + 100 * X[:, 7]
    path = sj.garrote_path(X, y, GAMMAS, keep=[7], tol=1e-4)
    basis = np.c_[np.ones(60), X[:, 7]]
    X_left, y_left = (part - basis @ np.linalg.lstsq(basis, part)[0] for part in (X, y))
    X_left[:, 7] = 0
    expected = np.array(sj.garrote_path(X_left, y_left, GAMMAS, tol=1e-4).coef)
    intercept, expected[:, 7] = np.linalg.lstsq(basis, y[:, None] - X @ expected.T)[0]
    assert_allclose(path.coef, expected, atol=2e-3)
    assert_allclose(path.intercept, intercept, atol=2e-2)
    assert (path.inclusion[:, 7] == 1).all()


@pytest.mark.thorough
def test_jit_vmap_and_many_targets_match_a_loop():
    X, y, _ = small()
    targets = np.stack([y, np.full(60, 7.0), y * np.nan, y + 2 * X[:, 0]])
    together = jax.jit(sj.garrote_path)(X, targets.T)
    mapped = jax.jit(jax.vmap(sj.garrote_path, (None, 0)))(X, targets)
    for paths in (together, mapped):
        assert all(
            np.isfinite(field).all()
            for field in (paths.coef, paths.intercept, paths.gammas, paths.free_energy)
        )
        assert paths.converged[1].all()
        assert not paths.coef[1].any()
        assert (paths.intercept[1] == 7).all()
        assert (paths.status[2] == sj.Status.INVALID_INPUT).all()
        for target in (0, 3):
            alone = sj.garrote_path(X, targets[target])
            assert_allclose(paths.gammas[target], alone.gammas, rtol=1e-4)
            assert_allclose(paths.predict(X)[target, :40], alone.predict(X)[:40], atol=1e-2)
    sj.garrote_path(X, np.nan_to_num(targets.T))
    with compilations() as seen:
        sj.garrote_path(X[::-1], 2 * np.nan_to_num(targets.T), tol=1e-2, max_steps=50)
    assert not seen


def test_outcomes_are_statuses():
    X, y, _ = small()
    path = sj.garrote_path(X, y, [-10, np.nan, 3, -4])
    assert_array_equal(path.status, [0, sj.Status.INVALID_INPUT, sj.Status.TOO_DENSE, 0])
    assert np.isfinite(path.coef).all()
    assert sj.garrote_path(X, y, GAMMAS, max_steps=2).status[2] == sj.Status.MAX_STEPS
    assert (sj.garrote_path(X, y, GAMMAS, noise_variance=-1.0).status == sj.Status.INVALID_INPUT).all()
    X[5, 5] = np.inf
    with pytest.raises(ValueError, match="in column 5"):
        sj.garrote_path(X, y, GAMMAS)


def test_max_size_and_init():
    X, y, _ = small()
    free, capped = (sj.garrote_path(X, y, GAMMAS, max_size=size) for size in (None, 2))
    assert_array_equal(capped.status == sj.Status.MAX_SIZE, free.support.sum(axis=1) > 2)
    assert capped.support.sum(axis=1).max() == 2
    again = sj.garrote_path(X, y, GAMMAS, init=free)
    assert again.steps.sum() < free.steps.sum() / 2
    assert_allclose(again.coef, free.coef, atol=1e-3)


def test_repeated_rows_do_not_hide_interpolation():
    X, y, _ = small()
    rows = np.arange(60) % 20
    path = sj.garrote_path(X[rows], y[rows])
    assert path.converged.any()
    assert (path.inclusion.sum(axis=1)[path.converged] <= 10).all()


def test_the_one_feature_curve():
    x, noise = np.tile([[1.0, 1, -1, -1], [1, -1, 1, -1]], 25)
    rho = np.linspace(0.01, 0.9, 30)
    y = np.outer(x, np.sqrt(rho)) + np.outer(noise, np.sqrt(1 - rho))
    path = sj.garrote_path(x[:, None], y, -10.0, tol=1e-5)
    m, shrinkage = np.ravel(path.inclusion), np.ravel(path.coef) / np.sqrt(rho)
    assert_allclose(m, expit(-10 + 50 * rho / (1 - rho * m)), atol=1e-4)
    assert_allclose(shrinkage, m, atol=1e-4)
    assert (shrinkage[rho < 0.1] < 0.01).all()
    assert (shrinkage[rho > 0.25] > 0.99).all()


@pytest.mark.parametrize("example", quick([1, 2], 2))
@pytest.mark.thorough
def test_no_worse_than_the_published_algorithm(optimized, example):
    ours, published = compare_on_example(example, draws=100)
    excess = (ours - published)[:, [0, 2]]
    assert (excess.mean(axis=0) <= 2 * excess.std(axis=0) / np.sqrt(100)).all()


@pytest.mark.thorough
def test_finds_the_support_where_the_lasso_is_inconsistent():
    errors = []
    for seed in range(100):
        first, second, extra, noise = np.random.default_rng(seed).standard_normal((4, 2000))
        X, y = np.c_[first, second, (2 * first + 2 * second + extra) / 3], 2 * first + 3 * second + noise
        path = jax.device_get(sj.garrote_path(X[:1000], y[:1000]))
        best = np.argmin(np.mean((path.predict(X[1000:]) - y[1000:]) ** 2, axis=1))
        errors.append(
            [np.abs(path.coef[best] - [2, 3, 0]).sum(), path.support[best].tolist() == [True, True, False]]
        )
    error, recovered = np.mean(errors, axis=0)
    assert error < 0.08  # The published figures are 0.05 for the garrote and 0.19 for the lasso.
    assert recovered >= 0.95


@pytest.mark.thorough
def test_boston_has_one_solution_from_300_random_starts(x64, data_folder):
    stored = np.load(data_folder / "boston.npz")
    X, y = workloads.standardize(stored["X"]), stored["y"]
    options = {"gammas": np.full(300, logit(0.25)), "noise_variance": 0.1 * y.var(), "tol": 1e-8}
    published = PublishedGarrote(X, y, options["noise_variance"])
    inclusion = np.random.default_rng(0).uniform(size=(300, 13))
    coef = np.array([m * published.effects(m) for m in inclusion])
    init = dataclasses.replace(sj.garrote_path(X, y, **options), inclusion=inclusion, coef=coef)
    path = sj.garrote_path(X, y, **options, init=init)
    assert path.converged.all()
    assert path.steps.min() > 5
    expected = published.converge(logit(0.25), inclusion[0], 1e-10)
    assert_allclose(path.coef, np.tile(expected.coef, (300, 1)), atol=1e-5)


@pytest.mark.thorough
def test_float32_fixed_points_on_snps_with_duplicates(data_folder):
    X = np.load(data_folder / "mice.npz")["X"][:, :2000]
    assert np.unique(X, axis=1).shape[1] < 1900
    y, _ = workloads.random_effects(workloads.standardize(X), 0)
    path = sj.garrote_path(X, y)
    assert path.coef.dtype == np.float32
    assert path.converged[:45].all()
    assert_fixed_points(X.astype(float), y, path, 2e-3)


@pytest.mark.thorough
def test_half_the_error_of_the_lasso_on_real_snps(optimized, data_folder):
    garrote, lasso = compare_with_lasso(workloads.load("poster", data_folder).X, seed=0)
    assert garrote <= lasso / 2


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"X": np.ones(60)}, ValueError, r"X has shape \(60,\)"),
        ({"y": np.ones(59)}, ValueError, r"X has 60 rows but y has shape \(59,\)"),
        ({"y": np.ones(60, complex)}, TypeError, "y has dtype complex"),
        ({"gammas": np.ones((2, 3))}, ValueError, r"gammas has shape \(2, 3\)"),
        ({"gammas": []}, ValueError, r"gammas has shape \(0,\)"),
        ({"sample_weight": np.ones(3)}, ValueError, r"sample_weight has shape \(3,\). Pass shape \(60,\)"),
        ({"gamma_offset": np.ones(3)}, ValueError, r"gamma_offset has shape \(3,\)"),
        ({"keep": [80]}, ValueError, "keep holds 80, but X has 80 columns"),
        ({"keep": np.ones(80, bool)}, TypeError, "flatnonzero"),
        ({"max_size": 2.5}, ValueError, "max_size is 2.5"),
        ({"init": "warm"}, TypeError, "init has no coef"),
    ],
)
def test_wrong_shapes_and_options_raise(change, error, message):
    X, y, _ = small()
    with pytest.raises(error, match=message):
        sj.garrote_path(**{"X": X, "y": y, "gammas": GAMMAS} | change)


@pytest.mark.thorough
def test_finds_a_support_of_over_128_features_where_sbr_does(optimized):
    coef = np.zeros(1000)
    coef[::5] = np.geomspace(1000, 1, 200)
    X, y, _ = sj.datasets.make_regression(700, 1000, effects=coef, correlation=0.9, noise=0.1)
    assert (sj.sbr_path(X, y, 1e-3, max_size=340).support[0] == (coef != 0)).all()
    assert (sj.garrote_path(X, y, -15.0).support[0] == (coef != 0)).all()
