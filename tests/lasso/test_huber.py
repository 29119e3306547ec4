"""Huber's loss: a fixed threshold against other minimisers, and an estimated one against what it promises."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import huber
from sklearn.linear_model import LinearRegression

import sparsejax as sj

RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(100, 12)), RNG.normal(size=100)
COEF = np.r_[3, -2, 1, np.zeros(9)]
Y, OUTLIERS = 5 + X @ COEF + NOISE, np.r_[1, 1, 1, -1, np.zeros(96)]


def reference(y, alpha, threshold):
    """L-BFGS on the positive and negative parts of the coefficients."""

    def objective(z):
        residual = y - z[0] - X @ (z[1:13] - z[13:])
        pull = residual.clip(-threshold, threshold) / 100
        gradient = np.r_[-pull.sum(), alpha - pull @ X, alpha + pull @ X]
        return huber(threshold, residual).mean() + alpha * z[1:].sum(), gradient

    bounds, options = [(None, None)] + [(0, None)] * 24, {"ftol": 0, "gtol": 1e-11}
    z = minimize(objective, np.zeros(25), jac=True, bounds=bounds, options=options).x
    return z[1:13] - z[13:], z[0]


@pytest.mark.thorough
def test_a_fixed_threshold_gives_the_minimum(x64):
    for threshold in (0.1, 1.0, 100.0):
        y, alphas = Y + 30 * OUTLIERS, min(threshold, 1) * np.array([0.3, 0.05])
        path = sj.lasso_path(X, y, alphas, loss=sj.Huber(threshold), tol=1e-11)
        assert path.converged.all() and path.support.any(axis=1).all()
        for point, alpha in enumerate(alphas):
            coef, intercept = reference(y, alpha, threshold)
            assert_allclose(path.coef[point], coef, atol=1e-4)
            assert_allclose(path.intercept[point], intercept, atol=1e-4)


@pytest.mark.thorough
def test_it_agrees_with_skglm(x64):
    skglm, y = pytest.importorskip("skglm"), Y + 30 * OUTLIERS
    parts = skglm.datafits.Huber(1.0), skglm.penalties.L1(0.05), skglm.solvers.AndersonCD(tol=1e-10)
    path = sj.lasso_path(X, y, [0.3, 0.05], loss=sj.Huber(1.0), tol=1e-11)
    assert_allclose(path.coef[1], skglm.GeneralizedLinearEstimator(*parts).fit(X, y).coef_, atol=1e-5)


@pytest.mark.thorough
@pytest.mark.parametrize("select", ["cv", "cv_1se", "bic"])
def test_gross_outliers_barely_move_a_tuned_fit_even_in_float32(select):
    def fit(y):
        return sj.Lasso(loss="huber", select=select, dtype="float32").fit(X, y)

    clean, near, far = fit(Y), fit(Y + 100 * OUTLIERS), fit(Y + 1e9 * OUTLIERS)
    assert_allclose(near.coef_, clean.coef_, atol=0.2)  # Two standard errors.
    assert_allclose(far.coef_, near.coef_, atol=0.01)
    assert far.threshold_ == pytest.approx(1.345 * NOISE.std(), rel=0.25)


@pytest.mark.thorough
def test_each_target_has_its_own_threshold_in_its_own_units():
    y, units = Y + 100 * OUTLIERS, np.array([1, 1e-5, -1e5])
    model = sj.Lasso(loss="huber").fit(X, np.outer(y, units))
    assert_allclose(model.threshold_, np.abs(units) * model.threshold_[0], rtol=1e-3)
    assert_allclose(model.coef_ / units[:, None], np.tile(model.coef_[0], (3, 1)), atol=1e-3)
    assert_allclose(model.coef_[0], COEF, atol=0.35)


@pytest.mark.thorough
@pytest.mark.parametrize("scale", [30, 0])
def test_the_threshold_follows_the_noise_and_not_the_signal(scale):
    noise = NOISE / scale if scale else 0 * NOISE
    model = sj.Lasso(loss="huber").fit(X, X @ COEF + noise + OUTLIERS)
    assert model.threshold_ == pytest.approx(1.345 * noise.std(), rel=0.25, abs=0.01)
    assert_allclose(model.coef_, COEF, atol=0.015)


@pytest.mark.parametrize("threshold", [0, -1, np.inf, [1, 2]])
def test_a_bad_threshold_is_refused(threshold):
    with pytest.raises(ValueError, match="threshold"):
        sj.lasso_path(X, Y, 0.1, loss=sj.Huber(threshold))


def test_summary_statistics_have_no_residuals_to_judge():
    with pytest.raises(ValueError, match="only the squared loss"):
        sj.Lasso(loss="huber").fit(sj.SummaryStatistics(np.array([5.0, 1]), np.eye(2), 100))


@pytest.mark.thorough
def test_the_threshold_ignores_the_effect_of_a_kept_column():
    def fit(effect):
        return sj.Lasso(0.1, loss="huber", keep=[11]).fit(X, Y + 1e4 * OUTLIERS + effect * X[:, 11])

    plain, moved = fit(0), fit(1e5)
    assert plain.threshold_ == pytest.approx(1.345 * NOISE.std(), rel=0.25)
    assert moved.threshold_ == pytest.approx(plain.threshold_, rel=1e-3)
    assert_allclose(moved.coef_[:11], plain.coef_[:11], atol=1e-3)


TIED = {
    "zeros below": lambda z, cut: np.maximum(z - cut, 0),
    "a cap": lambda z, cut: 5e4 - 1e3 * np.maximum(z, cut),
    "a hurdle": lambda z, cut: (z > cut) * (5 + np.sin(50 * z)),
    "counts": lambda z, cut: np.ceil(np.maximum(z - cut, 0)),
    "two values": lambda z, cut: (z > cut) * 1.0,
}


@pytest.mark.thorough
@pytest.mark.parametrize("kind", TIED)
@pytest.mark.parametrize("share", [0.3, 0.48, 0.52, 0.78, 0.9])
def test_a_y_that_is_mostly_one_value_is_fitted_and_its_outliers_are_not(kind, share):
    generator = np.random.default_rng(1)
    columns = generator.normal(size=(5000, 12))
    latent = columns @ COEF + generator.normal(size=5000)
    y = TIED[kind](latent, np.quantile(latent, share))
    spoilt = y[:250] + 1000 * y.std() * (np.arange(250) < 2)
    model = sj.Lasso(loss="huber").fit(columns[:250], spoilt)
    least_squares = LinearRegression().fit(columns[:250], y[:250])
    assert model.score(columns[250:], y[250:]) > 0.6 * least_squares.score(columns[250:], y[250:]) > 0.1


@pytest.mark.thorough
def test_tied_rows_count_alike_as_repeats_and_as_weights():
    y, counts = np.maximum(Y - 7, 0), 1 + np.arange(100) % 2
    weighted = sj.Lasso(0.1, loss="huber", keep=[11]).fit(X, y, counts)
    repeated = sj.Lasso(0.1, loss="huber", keep=[11]).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert weighted.threshold_ == pytest.approx(repeated.threshold_, rel=1e-3)
    assert weighted.threshold_ > 0.5 * y[y > 0].std()
