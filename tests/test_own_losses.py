"""A loss that has only a `value` is fitted rightly under any link, and at any scale of y."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit, ndtr
from sklearn.linear_model import GammaRegressor

import sparsejax as sj
from tests.support import quick

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 8))
COEF = np.r_[0.6, -0.4, 0.3, np.zeros(5)]
POSITIVE = np.exp(X @ COEF) * RNG.gamma(4, 1 / 4, 200)
CLAIMS = RNG.gamma(RNG.poisson(np.exp(X @ COEF)))  # A third of them are 0.
NUMBERS = 3 + 2 * X @ COEF + RNG.standard_t(5, 200)
SCALES = (1e-6, 1e-3, 1, 1e3, 1e6)


class Gamma(sj.Loss):
    def value(self, y, linear):
        return y * jnp.exp(-linear) + linear - jnp.log(y) - 1


class InverseGamma(sj.Loss):
    """It has no value for an η below 0."""

    def value(self, y, linear):
        return y * linear - jnp.log(y * linear) - 1


class Tweedie(sj.Loss):
    """Of power 1.5, and without the term in y alone."""

    def value(self, y, linear):
        return 2 * jnp.exp(linear / 2) + 2 * y * jnp.exp(-linear / 2)


class Expectile(sj.Loss):
    def value(self, y, linear):
        return jnp.where(y > linear, 0.9, 0.1) * (y - linear) ** 2


class LogCosh(sj.Loss):
    def value(self, y, linear):
        return jnp.logaddexp(y - linear, linear - y) - np.log(2)


def of_log(y):
    return np.log(y.mean()), 1


def of_identity(y):
    return y.mean(), y.std()


# The loss, its y, its gradient by hand, and where the reference starts and in what unit it moves.
CASES = {
    "gamma": (Gamma(), POSITIVE, lambda y, linear: 1 - y * np.exp(-linear), of_log),
    "inverse gamma": (
        InverseGamma(),
        POSITIVE**0.2,
        lambda y, linear: y - 1 / linear,
        lambda y: (1 / y.mean(), 0.01 / y.mean()),
    ),
    "tweedie": (Tweedie(), CLAIMS, lambda y, linear: (np.exp(linear) - y) * np.exp(-linear / 2), of_log),
    "expectile": (
        Expectile(),
        NUMBERS,
        lambda y, linear: np.where(y > linear, 1.8, 0.2) * (linear - y),
        of_identity,
    ),
    "log-cosh": (LogCosh(), NUMBERS, lambda y, linear: np.tanh(linear - y), of_identity),
}


def reference(name, y, alpha):
    """The linear predictor, by L-BFGS on the positive and negative parts of the coefficients."""
    loss, _, gradient, start = CASES[name]
    centre, unit = start(y)
    size = unit * np.abs(gradient(y, centre)).mean()

    def linear(z):
        return centre + unit * (z[0] + X @ (z[1:9] - z[9:]))

    def objective(z):
        with jax.enable_x64(True):
            value = np.asarray(loss.value(y, linear(z))).mean() + alpha * unit * z[1:].sum()
        slope = gradient(y, linear(z)) / len(y)
        return value / size, np.r_[slope.sum(), alpha + slope @ X, alpha - slope @ X] * unit / size

    bounds, options = [(None, None)] + [(0, None)] * 16, {"ftol": 0, "gtol": 1e-10}
    return linear(minimize(objective, np.zeros(17), jac=True, bounds=bounds, options=options).x)


def assert_is_the_minimum(name, y, path, within):
    path = jax.device_get(path)
    assert path.converged.all() and not path.support[1].all() and path.support[5].any()
    for point in (30, 99):
        expected = reference(name, y, float(path.alphas[point]))
        assert_allclose(path.predict(X)[point], expected, atol=within * expected.std())


@pytest.mark.parametrize("name", quick(CASES, "gamma"))
def test_the_path_is_the_minimum_at_any_scale(x64, name):
    # Log-cosh has too few digits at the least scale, and is the absolute value at the greatest.
    for scale in SCALES[1:-1] if name == "log-cosh" else SCALES:
        y = scale * CASES[name][1]
        assert_is_the_minimum(name, y, sj.lasso_path(X, y, loss=CASES[name][0], tol=1e-7), 1e-3)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["tweedie", "expectile"])
def test_and_in_float32_under_jit(name):
    fit = jax.jit(lambda y: sj.lasso_path(X, y, loss=CASES[name][0]))
    for scale in SCALES:
        assert_is_the_minimum(name, scale * CASES[name][1], fit(scale * CASES[name][1]), 0.02)


def test_a_ridge_fit_is_scikit_learns_and_a_row_of_weight_zero_is_gone(x64):
    y, weights = 1000 * POSITIVE, np.arange(200) % 3.0
    expected = GammaRegressor(alpha=0.1, tol=1e-10).fit(X, y, weights)
    for absent in (np.nan, 0, -1):
        given = np.where(weights > 0, y, absent)
        path = sj.lasso_path(
            X, given, [0.1] * 100, l1_ratio=0, loss=Gamma(), sample_weight=weights, tol=1e-10
        )
        assert path.converged.all()
        assert_allclose(path.coef[0], expected.coef_, atol=1e-4)
        assert_allclose(path.intercept[0], expected.intercept_, atol=1e-4)


def test_a_y_outside_the_domain_is_named(x64):
    with pytest.raises(ValueError, match=r"Gamma has no finite value at row 7, where y is 0\.0"):
        sj.lasso_path(X, POSITIVE * (np.arange(200) != 7), loss=Gamma())


@pytest.mark.thorough
def test_a_point_that_is_cut_short_has_a_gap_that_bounds_its_error(x64):
    y = 1000 * NUMBERS
    path = jax.device_get(sj.lasso_path(X, y, loss=LogCosh(), max_steps=1))
    best = jax.device_get(sj.lasso_path(X, y, loss=LogCosh(), tol=1e-7))

    def objective(fit):
        return np.asarray(LogCosh().value(y, fit.predict(X))).mean(1) + fit.alphas * abs(fit.coef).sum(1)

    error = (objective(path) - objective(best)) / objective(best)[0]
    assert error.max() > 1e-4 and (error <= path.gap + 1e-9).all()
    assert (error[np.asarray(path.converged)] < 1e-4).all()


@pytest.mark.thorough
def test_gross_outliers_do_not_loosen_the_tolerance(x64):
    near, far = (
        sj.lasso_path(X, NUMBERS + size * (np.arange(200) < 6), loss=LogCosh()) for size in (100, 1e12)
    )
    assert far.converged.all()
    assert_allclose(far.coef, near.coef, atol=2e-3)


@pytest.mark.thorough
def test_derivatives_reach_y_and_the_offset_and_a_bad_y_gets_a_status(x64):
    def fit(y, offset):
        weights = np.arange(200) % 3.0
        return sj.lasso_path(X, y, 0.05, loss=Gamma(), offset=offset, sample_weight=weights, tol=1e-11)

    def total(change):
        path = fit(1000 * POSITIVE ** (1 + change[0]), change[1] * X[:, 0] ** 2)
        return path.coef.sum() + path.intercept.sum(), path

    compiled, at = jax.jit(jax.value_and_grad(total, has_aux=True)), np.array([0.1, 0.2])
    expected = [(compiled(at + step)[0][0] - compiled(at - step)[0][0]) / 2e-4 for step in 1e-4 * np.eye(2)]
    assert_allclose(compiled(at)[1], expected, rtol=1e-4)
    assert compiled(np.array([-1e4, 0]))[0][1].status[0] == sj.Status.INVALID_INPUT


@pytest.mark.thorough
@pytest.mark.parametrize("options", [{}, {"select": "cv_1se"}, {"select": "bic"}], ids=str)
def test_an_estimator_tunes_and_predicts_alike_at_any_scale(options):
    for loss, y, mean in [(Tweedie(), CLAIMS, np.exp), (Expectile(), NUMBERS, np.array)]:
        small, large = (sj.Lasso(loss=loss, **options).fit(X, scale * y) for scale in (1e-6, 1e6))
        assert small.support_[:2].all() and not small.support_.all()
        assert_allclose(large.predict(X), 1e12 * small.predict(X), rtol=1e-3)
        assert_allclose(large.predict(X), mean(X @ large.coef_ + large.intercept_), rtol=1e-10)


@pytest.mark.thorough
def test_a_constant_y_is_fitted_by_the_intercept():
    model = sj.Lasso(loss=Tweedie()).fit(X, np.full(200, 1000.0))
    assert not model.support_.any() and model.intercept_ == pytest.approx(np.log(1000))


@pytest.mark.thorough
def test_a_model_stored_by_an_earlier_release_still_predicts_its_linear_predictor():
    model = sj.Lasso(0.1, loss=Gamma()).fit(X, POSITIVE)
    linear = X @ model.coef_ + model.intercept_
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(X), np.exp(linear))
    del model._predicts_y
    assert_allclose(model.predict(X), linear)


class Probit(sj.Loss):
    def value(self, y, linear):
        return -y * jax.scipy.special.log_ndtr(linear) - (1 - y) * jax.scipy.special.log_ndtr(-linear)


class LogLoss(sj.Loss):
    def value(self, y, linear):
        return jnp.logaddexp(0, linear) - y * linear


class Margin(sj.Loss):
    def value(self, y, linear):
        return (1 - y * linear) ** 2


class SmoothQuantile(sj.Loss):
    def value(self, y, linear):
        return 0.9 * (y - linear) + jax.nn.softplus(linear - y)


@pytest.mark.parametrize(
    ("loss", "inverse"),
    [
        (Gamma(), np.exp),
        (LogLoss(), expit),
        (Margin(), np.array),
        (SmoothQuantile(), np.array),
        pytest.param(InverseGamma(), np.reciprocal, marks=pytest.mark.thorough),
        pytest.param(Probit(), ndtr, marks=pytest.mark.thorough),
    ],
    ids=lambda each: type(each).__name__,
)
def test_the_prediction_is_the_y_that_is_fitted_perfectly(loss, inverse):
    linear = np.array([[-14, -2, -1e-3], [0.5, 3, 14]])
    assert_allclose(loss.mean(linear), inverse(linear), rtol=1e-8)


def test_no_loss_is_taken_for_another_by_jaxs_caches():
    losses = Gamma(), Tweedie(), LogCosh()
    structures = [jax.tree.structure(loss) for loss in losses]
    assert [structures.count(each) for each in structures] == [1, 1, 1]
