"""The Gamma, Tweedie and negative binomial losses, against statsmodels and their optimality conditions."""

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar
from sklearn.metrics import d2_tweedie_score

import sparsejax as sj
from tests.outcomes.reference import OFFSET, SIGNAL, X
from tests.support import normal

LOG = sm.families.links.Log()
LOSSES = {
    "gamma": (sj.Tweedie(2), sm.families.Gamma(LOG)),
    "tweedie": (sj.Tweedie(1.3), sm.families.Tweedie(LOG, 1.3)),
    "negative binomial": (sj.NegativeBinomial(0.5), sm.families.NegativeBinomial(LOG, 0.5)),
}


def draw(name, linear, seed=0, dispersion=0.5):
    generator, mean = np.random.default_rng(seed), np.exp(linear)
    if name == "tweedie":
        return generator.gamma(generator.poisson(mean**0.5), mean**0.5)
    amounts = generator.gamma(1 / dispersion, mean * dispersion)
    return amounts if name == "gamma" else generator.poisson(amounts).astype(float)


def half_deviance(name, y, linear):
    return LOSSES[name][1].deviance(y, np.exp(linear)) / (2 * len(y))


@pytest.mark.parametrize("name", LOSSES)
def test_the_unpenalised_fit_is_that_of_statsmodels(name):
    (loss, family), y, weights = LOSSES[name], draw(name, SIGNAL / 2 + OFFSET), np.arange(120) % 3
    model = sj.Lasso(0, loss=loss, tol=1e-12).fit(X, np.where(weights, y, np.nan), weights, offset=OFFSET)
    peer = sm.GLM(y, sm.add_constant(X), family, offset=OFFSET, freq_weights=weights).fit(tol=1e-12)
    assert_allclose(np.r_[model.intercept_, model.coef_], peer.params, atol=1e-5)
    assert_allclose(model.predict(X, offset=OFFSET), peer.mu, rtol=1e-4)
    explained = d2_tweedie_score(y, peer.mu, power=getattr(loss, "power", 1))
    assert model.score(X, y, offset=OFFSET) == pytest.approx(explained, abs=1e-4)
    ratios = model.summary()["rate_ratio" if name == "negative binomial" else "mean_ratio"]
    assert_allclose(ratios.sort_index(), np.exp(peer.params[1:]), rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        *((name, (120, 10)) for name in LOSSES),
        pytest.param("gamma", (4000, 12), marks=pytest.mark.thorough),
        pytest.param("negative binomial", (4000, 12), marks=pytest.mark.thorough),
        pytest.param("tweedie", (60, 700), marks=pytest.mark.thorough),
    ],
    ids=str,
)
def test_a_path_is_optimal_and_its_gap_is_a_bound(x64, name, shape):
    X, _ = normal(*shape)
    (loss, family), y = LOSSES[name], draw(name, X[:, :3] @ [1, -0.5, 0.5])
    rough = jax.device_get(sj.lasso_path(X, y, loss=loss, tol=1e-2))
    exact = jax.device_get(sj.lasso_path(X, y, loss=loss, tol=1e-11))
    assert exact.converged.all() and abs(exact.coef[0]).max() < 1e-9 and exact.support[1].any()
    mean = np.exp(exact.predict(X))
    score = (y - mean) * mean / family.variance(mean)
    slopes = score @ X / len(y) / exact.alphas[:, None]
    assert abs(score.mean(axis=1)).max() < 1e-6 and abs(slopes).max() < 1 + 1e-4
    assert_allclose(slopes[exact.support], np.sign(exact.coef[exact.support]), atol=1e-3)

    def objective(path):
        return [half_deviance(name, y, fit) for fit in path.predict(X)] + path.alphas * abs(path.coef).sum(1)

    assert np.all(objective(rough) - objective(exact) <= rough.gap * objective(exact)[0] + 1e-12)


@given(st.sampled_from([1, 1.01, 1.5, 1.99, 2, None]), st.floats(-3, 3), st.floats(-4, 4), st.floats(0.01, 1))
def test_a_rows_gap_bounds_what_a_tilt_could_gain(power, size, linear, scale):
    loss = sj.NegativeBinomial(0.7) if power is None else sj.Tweedie(power)
    y = np.exp(size) * (size > -2 or power == 2)
    with jax.enable_x64(True):
        residual = -loss.gradient(y, linear)
        gap = float(loss.dual(y, linear, residual, scale))

    def tilted(at):
        return loss.error(np.array(y), np.array(at)) + scale * float(residual) * at

    gain = tilted(linear) - minimize_scalar(tilted, bounds=(-30, 30), method="bounded").fun
    assert gain <= gap + 1e-9
    assert power not in (1, 2, None) or gap == pytest.approx(gain, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "select"), [("tweedie", "cv"), pytest.param("gamma", "bic", marks=pytest.mark.thorough)]
)
@given(st.integers(-15, 15))
def test_the_unit_of_y_moves_only_the_intercept(name, select, exponent):
    y, unit = draw(name, SIGNAL / 2), 10.0**exponent
    plain, scaled = (
        sj.Lasso(loss=LOSSES[name][0], select=select).fit(X.astype(np.float32), each)
        for each in (y, unit * y)
    )
    assert plain.support_[:2].all() and scaled.path_.converged.all()
    assert_allclose(scaled.coef_, plain.coef_, atol=0.01)
    assert scaled.intercept_ == pytest.approx(plain.intercept_ + np.log(unit), abs=0.01)


@pytest.mark.thorough
@pytest.mark.parametrize(("dispersion", "level"), [(0.5, 1), (5, 2), (0.02, 4), (0.3, 14)])
def test_the_dispersion_is_that_of_maximum_likelihood_on_the_true_features(dispersion, level):
    X, generator = normal(1500, 40)
    offset = generator.normal(0, 0.5, 1500)
    y = draw("negative binomial", level + X[:, :3] @ [1, -0.7, 0.5] + offset, dispersion=dispersion)
    model = sj.Lasso(0.05, loss="negative_binomial").fit(X.astype(np.float32), y, offset=offset)

    def misfit(logarithm):
        family = sm.families.NegativeBinomial(LOG, np.exp(logarithm))
        return -sm.GLM(y, sm.add_constant(X[:, :3]), family, offset=offset).fit().llf

    best = minimize_scalar(misfit, bounds=np.log([dispersion / 3, dispersion * 3]), method="bounded").x
    assert model.dispersion_ == pytest.approx(np.exp(best), rel=0.02)


@pytest.mark.thorough
def test_each_target_learns_its_own_dispersion_on_wide_data_and_holds_it():
    X, generator = normal(400, 600)
    linear = 2 + X[:, :5] @ [1, -1, 0.5, 0.5, -0.5]
    Y = np.c_[draw("negative binomial", linear, 1, 0.2), draw("negative binomial", linear, 2, 1.5)]
    Y = np.c_[Y, generator.binomial(40, 1 / (1 + np.exp(-X[:, 0] / 3)))]  # It varies less than a Poisson's.
    model = sj.Lasso(0.2, loss="negative_binomial", keep=[4]).fit(X, Y)
    assert_allclose(model.dispersion_, [0.2, 1.5, 0], rtol=0.3, atol=1e-4)
    held = sj.Lasso(0.2, loss=sj.NegativeBinomial(model.dispersion_), keep=[4]).fit(X, Y)
    assert_array_equal(held.coef_, model.coef_)
    assert_allclose(model.coef_[2], sj.PoissonLasso(0.2, keep=[4]).fit(X, Y[:, 2]).coef_, atol=1e-3)


@pytest.mark.parametrize(
    ("loss", "value", "message"),
    [
        ("gamma", 0, r"y holds 0.0 at position 7\. .* Pass loss=sj.Tweedie"),
        (sj.Tweedie(), -1, "y holds -1.0 at position 7. An amount cannot be negative"),
        ("negative_binomial", -1, "y holds -1.0 at position 7. A count cannot be negative"),
        (sj.NegativeBinomial(-1), 1, "dispersion is -1. Pass a positive number"),
    ],
)
def test_what_a_loss_cannot_hold_is_refused(loss, value, message):
    y = np.where(np.arange(120) == 7, value, np.exp(SIGNAL))
    for fit in (sj.Lasso(0.1, loss=loss).fit, lambda X, y: sj.lasso_path(X, y, 0.1, loss=loss)):
        with pytest.raises(ValueError, match=message):
            fit(X, y)


def test_other_mistakes_are_refused():
    with pytest.raises(ValueError, match="at row 1, column 'cost'"):
        sj.Lasso(loss="gamma").fit(X[:2], pd.DataFrame({"stay": [1, 2], "cost": [3, 0]}))
    with pytest.raises(ValueError, match="Every count or amount of y is 0"):
        sj.Lasso(loss=sj.Tweedie()).fit(X, 0 * SIGNAL)
    with pytest.raises(ValueError, match=r"numpy\.log\(exposure\)"):
        sj.Lasso(loss="gamma").fit(X, np.exp(SIGNAL), offset=np.arange(120) * 10)
    for power in (0.5, 3, np.nan, "2"):
        with pytest.raises(ValueError, match="Pass a plain number from 1"):
            sj.Tweedie(power)


@pytest.mark.thorough
def test_under_a_trace_a_zero_spoils_only_its_own_gamma_fit():
    y = draw("gamma", SIGNAL / 2)
    path = jax.jit(jax.vmap(lambda y: sj.lasso_path(X, y, 0.1, loss="gamma")))(np.stack([y, y * (y > y[0])]))
    assert path.status[:, 0].tolist() == [sj.Status.CONVERGED, sj.Status.INVALID_INPUT]
    assert_allclose(path.coef[0], sj.lasso_path(X, y, 0.1, loss="gamma").coef, atol=2e-3)
    assert not path.coef[1].any()
