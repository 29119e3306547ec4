"""The path functions beside scikit-learn, closed forms and their own optimality conditions."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model

import sparsejax as sj
from tests.lasso.oracle import recomputed_gap, worst_violation
from tests.support import compilations

SOLVERS = ["cd", "proximal"]
ALPHAS = np.array([0.3, 1.0, 0.02, 0.1])
TIGHT = 1e-12


def small(seed=0):
    return sj.datasets.make_regression(40, 60, correlation=0.6, seed=seed)[:2]


def wide():
    X, y, _ = sj.datasets.make_snps(150, 1200, effects=10)
    X[:, 1] = X[:, 0]
    return X, y


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("l1_ratio", "positive"), [(1, False), (0.4, False), (1, True)])
def test_matches_scikit_learn(x64, solver, l1_ratio, positive):
    X, y = small()
    path = sj.lasso_path(X, y, ALPHAS, l1_ratio=l1_ratio, positive=positive, solver=solver, tol=TIGHT)
    assert path.converged.all()
    for point, alpha in enumerate(ALPHAS):
        peer = linear_model.ElasticNet(alpha, l1_ratio=l1_ratio, positive=positive, tol=1e-13, max_iter=10**6)
        assert peer.fit(X, y).coef_.any()
        assert_allclose(path.coef[point], peer.coef_, atol=1e-7)
        assert_allclose(path.intercept[point], peer.intercept_, atol=1e-7)
        assert_array_equal(path.support[point], peer.coef_ != 0)


@given(st.integers(0, 10**6), st.sampled_from([1, 0.5, 0.005, 0]), st.booleans(), st.sampled_from(SOLVERS))
def test_optimality_conditions(seed, l1_ratio, positive, solver):
    X, y = small(seed)
    factor = np.random.default_rng(seed).uniform(0.2, 3, 60)
    factor[:2] = np.inf, 0 if positive else 1
    with jax.enable_x64(True):
        options = {"l1_ratio": l1_ratio, "penalty_factor": factor, "positive": positive, "solver": solver}
        path = jax.device_get(sj.lasso_path(X, y, ALPHAS, **options, tol=TIGHT))
    assert path.converged.all()
    assert not path.coef[:, 0].any()
    for alpha, coef, intercept in zip(ALPHAS, path.coef[:, 1:], path.intercept, strict=True):
        weights = alpha * factor[1:] * np.array([[l1_ratio], [1 - l1_ratio]])
        assert worst_violation(X[:, 1:], y, coef, intercept, *weights, positive) < 1e-5
        assert not positive or coef.min() >= 0


@given(st.integers(0, 10**6), st.sampled_from([1e-9, 1e-2, 1e12]))
def test_invariances(seed, unit):
    X, y = small(seed)
    generator = np.random.default_rng(seed)
    rows, scales = generator.permutation(40), 10 ** generator.uniform(-6, 6, 60)
    repeated, weights = np.r_[0, 0, 2:40], np.r_[2, 0, np.ones(38)]
    with jax.enable_x64(True):

        def coef(X, y, alphas=ALPHAS, **options):
            return np.asarray(sj.lasso_path(X, y, alphas, standardize=True, tol=TIGHT, **options).coef)

        base = coef(X, y)
        assert base.any()
        assert_allclose(coef(X[rows], y[rows]), base, atol=1e-6)
        assert_allclose(coef(X * scales, y) * scales, base, atol=1e-6)
        assert_allclose(coef(X, unit * y, unit * ALPHAS) / unit, base, atol=1e-6)
        weighted = coef(X, np.where(weights, y, np.nan), sample_weight=weights)
        assert_allclose(weighted, coef(X[repeated], y[repeated]), atol=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_working_set_certifies_all_features_in_float32(solver):
    X, y = wide()
    path = sj.lasso_path(X, y, solver=solver)
    assert path.converged.all()
    assert not path.support[0].any()
    assert path.support[1].any()
    assert path.support[-1].sum() > 100
    assert recomputed_gap(X, y, path) <= 1e-4
    assert_allclose(recomputed_gap(X, y, path), path.gap.max(), atol=1e-5)


def test_a_support_may_outgrow_the_largest_working_set():
    X, y = wide()
    path = sj.lasso_path(X, y, np.geomspace(10, 2, 100), l1_ratio=0.002, tol=1e-6)
    assert path.converged.all()
    assert path.support[-1].sum() > 700
    peer = linear_model.ElasticNet(2, l1_ratio=0.002, tol=1e-10).fit(X.astype(float), y)
    assert_allclose(path.coef[-1], peer.coef_, atol=1e-3)


@pytest.mark.thorough
def test_nearly_identical_columns(dtype):
    X, y = wide()
    X, y = (X[:, 5:6] + 0.03 * X).astype(dtype), y.astype(dtype)
    alphas = np.geomspace(0.1, 0.001, 100)
    # Even the exact solution, rounded to float32, has a gap above tol at some points. An estimator goes on.
    exact = sj.Lasso(alphas=alphas, select="bic").fit(X, y).path_
    assert exact.converged.all()
    assert exact.support[-1].sum() > 20
    assert recomputed_gap(X, y, exact) <= 1e-4

    def objective(path):
        residuals = y - np.float64(path.coef) @ X.T - np.float64(path.intercept)[:, None]
        return np.mean(residuals**2, axis=1) / 2 + alphas * np.abs(np.float64(path.coef)).sum(axis=1)

    path = jax.device_get(sj.lasso_path(X, y, alphas))
    assert (objective(path) - objective(exact) <= 1e-4 * y.var() / 2).all()
    assert (path.converged | ((path.status == sj.Status.ILL_CONDITIONED) & (dtype is np.float32))).all()
    assert recomputed_gap(X, y, jax.tree.map(lambda field: field[path.converged], path)) <= 1e-4


@pytest.mark.thorough
def test_jit_gives_the_same_path_and_new_values_compile_nothing():
    X, y = wide()
    fit = jax.jit(sj.lasso_path)
    eager = sj.lasso_path(X, y)
    assert_allclose(fit(X, y).predict(X), eager.predict(X), atol=0.02)
    with compilations() as seen:
        fit(X[::-1], 2 * y)
        sj.lasso_path(X[::-1], 2 * y, l1_ratio=0.9, tol=1e-3)
    assert not seen


@pytest.mark.thorough
def test_vmap_with_traced_options_and_a_failed_lane():
    X, y = small()
    ys, factors = np.stack([y, y * np.nan, -y]), np.ones((3, 60))
    factors[2, :20] = 0
    alphas = np.array([0.3, 0.0, -1, 0.1])
    paths = jax.vmap(lambda y, f: sj.lasso_path(X, y, alphas, penalty_factor=f, tol=1e-5))(ys, factors)
    assert (paths.status[1] == sj.Status.INVALID_INPUT).all()
    assert all(np.isfinite(field).all() for field in (paths.coef, paths.intercept))
    for lane in (0, 2):
        assert_array_equal(paths.status[lane], [0, 0, sj.Status.INVALID_INPUT, 0])
        assert_allclose(paths.predict(X)[lane, 1], ys[lane], atol=1e-3)
        for point in (0, 3):
            coef, intercept = (
                np.asarray(field[lane, point], float) for field in (paths.coef, paths.intercept)
            )
            assert worst_violation(X, ys[lane], coef, intercept, alphas[point] * factors[lane], 0) < 2e-3


def test_init_limits_and_statuses(x64):
    X, y = small()
    path = sj.lasso_path(X, y, ALPHAS, tol=TIGHT)
    again = sj.lasso_path(X, y, ALPHAS, init=path)
    assert not again.steps.any()
    assert_allclose(again.coef, path.coef, atol=1e-12)

    stopped = sj.lasso_path(X, y, ALPHAS, tol=TIGHT, max_steps=1)
    assert stopped.status[2] == sj.Status.MAX_STEPS
    assert stopped.gap[2] > TIGHT

    capped = sj.lasso_path(X, y, ALPHAS, tol=TIGHT, max_size=12)
    assert_array_equal(capped.status == sj.Status.MAX_SIZE, path.support.sum(axis=1) > 12)
    assert 0 < capped.converged.sum() < 4
    assert capped.support.sum(axis=1).max() <= 12


@pytest.mark.parametrize("solver", SOLVERS)
def test_logistic_certificate_on_separable_classes(solver):
    X, y = wide()
    labels = y > np.median(y)
    path = sj.lasso_path(X, labels, loss="logistic", solver=solver)
    assert path.converged.all()
    assert not path.support[0].any()
    assert_array_equal(path.predict(X)[-1] > 0, labels)
    assert recomputed_gap(X, labels, path, logistic=True) <= 1e-4


def test_logistic_labels_out_of_range_are_refused():
    with pytest.raises(ValueError, match="takes 0, 1 or a proportion"):
        sj.lasso_path(*wide(), loss="logistic")


@pytest.mark.parametrize("features", [20, 60])
def test_ridge_matches_the_closed_form(dtype, features):
    X, y = small()
    X = X[:, :features] * np.geomspace(0.1, 100, features)
    X[:, 1] = X[:, 0]
    alphas = [30, 0, 0.1]
    path = sj.ridge_path(X.astype(dtype), y.astype(dtype), alphas)
    left, values, right = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    for point, alpha in enumerate(alphas):
        gains = np.where(values > 1e-9, values / (values**2 + alpha), 0)
        expected = right.T @ (gains * (left.T @ y))
        assert_allclose(path.coef[point], expected, atol=1e4 * np.finfo(dtype).eps * np.abs(expected).max())
        assert_allclose(path.degrees_of_freedom[point], gains @ values, rtol=1e-4)
    assert_allclose(path.predict(X)[0], linear_model.Ridge(30).fit(X, y).predict(X), atol=1e-3)


def test_the_constrained_form_retraces_the_lasso(x64):
    X, y = small()
    lasso = sj.lasso_path(X, y, ALPHAS, tol=TIGHT)
    path = sj.constrained_lasso_path(X, y, np.r_[np.abs(lasso.coef).sum(axis=1), 0, np.inf], tol=TIGHT)
    assert path.converged.all()
    assert_allclose(path.coef[:4], lasso.coef, atol=1e-6)
    assert_array_equal(path.support[:4], lasso.support)
    assert not path.coef[4].any()
    assert_allclose(path.predict(X)[5], y, atol=1e-6)


def test_the_constrained_form_on_a_working_set():
    X, y = wide()
    lasso = sj.lasso_path(X, y)
    bounds = np.abs(lasso.coef).sum(axis=1)
    path = sj.constrained_lasso_path(X, y, bounds)
    assert path.converged.all()
    assert (np.abs(path.coef).sum(axis=1) <= bounds * (1 + 1e-5)).all()
    assert_allclose(
        *(np.mean((fit.predict(X) - y) ** 2, axis=1) for fit in (path, lasso)), atol=2e-4 * y.var()
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "lars"}, "solver is 'lars'. Pass one of"),
        ({"loss": "hinge"}, "loss is 'hinge'"),
        ({"l1_ratio": 1.5}, "l1_ratio is 1.5"),
        ({"penalty_factor": [1, 2]}, r"penalty_factor has shape \(2,\). Pass shape \(60,\)"),
        ({"tol": 0}, "tol is 0"),
    ],
)
def test_wrong_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        sj.lasso_path(*small(), **options)


def test_vmap_over_x_certifies_easy_and_hard_problems_alike():
    X, y, _ = sj.datasets.make_regression(30, 40, effects=5)
    stacked, alphas = np.stack([X, X[:, :1] + 0.2 * X]), np.array([0.3, 0.0005])
    paths = jax.device_get(jax.vmap(sj.lasso_path, (0, None, 0))(stacked, y, alphas))
    assert paths.converged.all()
    assert paths.steps[0, 0] < paths.steps[1, 0]
    for lane, one in enumerate(stacked):
        assert recomputed_gap(one, y, jax.tree.map(lambda field, lane=lane: field[lane], paths)) <= 1e-4


@pytest.mark.thorough
def test_vmap_over_y_within_one_over_x():
    X, y = map(np.stack, zip(*(small(seed) for seed in range(3)), strict=True))
    paths = jax.device_get(jax.vmap(lambda X: jax.vmap(lambda y: sj.lasso_path(X, y, 0.1))(y[:2]))(X))
    for lane in np.ndindex(3, 2):
        path = jax.tree.map(lambda field, lane=lane: field[lane], paths)
        assert path.support.any() and recomputed_gap(X[lane[0]], y[lane[1]], path) <= 1e-4


@pytest.mark.thorough
def test_many_traits_with_rows_and_missing_calls_of_their_own_outgrow_a_small_working_set():
    X, _, _ = sj.datasets.make_snps(500, 700, linkage=0)
    generator = np.random.default_rng(0)
    calls = np.where(generator.random(X.shape) < 0.05, np.nan, X)
    Y, present = generator.normal(size=(500, 16)), generator.random((500, 16)) > 0.2
    paths = jax.device_get(
        sj.lasso_path(sj.Genotypes(calls), Y, np.geomspace(0.1, 0.003, 10), sample_weight=present)
    )
    assert paths.converged.all() and paths.support.sum(axis=-1).max() > 256
    for trait, rows in enumerate(present.T):
        filled = np.where(np.isnan(calls[rows]), np.nanmean(calls[rows], axis=0), calls[rows])
        path = jax.tree.map(lambda field, trait=trait: field[trait], paths)
        assert recomputed_gap(filled, Y[rows, trait], path) <= 1e-4


def test_a_loose_tol_saves_steps():
    X, y = wide()
    loose, tight = (sj.lasso_path(X, y, tol=tol) for tol in (1e-2, 1e-4))
    assert loose.converged.all() and loose.gap.max() > 1e-4
    assert loose.steps.sum() < tight.steps.sum()
