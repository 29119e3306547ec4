"""The quantile loss, against scikit-learn's linear program and the share of new y below a prediction."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import QuantileRegressor
from sklearn.metrics import d2_pinball_score, mean_pinball_loss

import sparsejax as sj
from benchmarks.random import columns
from tests.outcomes.reference import OFFSET, SIGNAL, X
from tests.support import normal

Y = SIGNAL + np.random.default_rng(1).standard_t(3, 120)


def excesses(X, y, quantile, path, weights=None):
    """How far each point's objective is above the linear program's, over that of the empty model."""

    def objective(alpha, coef, intercept):
        loss = mean_pinball_loss(y, X @ coef + intercept, alpha=quantile, sample_weight=weights)
        return loss + alpha * abs(coef).sum()

    def least(alpha):
        peer = QuantileRegressor(quantile=quantile, alpha=alpha).fit(X, y, weights)
        return objective(alpha, peer.coef_, peer.intercept_)

    points = zip(
        *(np.asarray(field, float) for field in (path.alphas, path.coef, path.intercept)), strict=True
    )
    return np.array([objective(*point) - least(point[0]) for point in points]) / least(1e6)


@settings(max_examples=12)
@given(st.sampled_from(["independent", "chained", "skewed", "rare", "spectral"]), st.integers(0, 10**6))
def test_the_gap_bounds_the_excess_over_the_linear_program(kind, seed):
    generator = np.random.default_rng(seed)
    X, quantile = columns.SIMULATED[kind](generator, 120, 10), generator.uniform(0.05, 0.95)
    y, weights = X[:, :3].sum(axis=1) + generator.normal(size=120), generator.integers(3, size=120)
    y = (y.round() if seed % 2 else y) * 10 ** generator.uniform(-2, 6)  # With ties, and in any unit.
    with jax.enable_x64(True):
        path = sj.lasso_path(X, y, [0.05, 0.005, 0], loss=sj.Quantile(quantile), sample_weight=weights)
    assert path.converged.all() and path.support.any()
    assert np.all(excesses(X, y, quantile, path, weights) <= np.asarray(path.gap) + 1e-7)


def test_a_default_path_on_wide_data_in_float32():
    X, generator = normal(80, 600)
    y = 2 * X[:, 0] - X[:, 1] + generator.normal(size=80)
    path = jax.device_get(sj.lasso_path(X, y, loss=sj.Quantile(0.75)))
    assert path.converged.all() and abs(path.coef[0]).max() < 0.01 and path.support[3].any()
    assert excesses(X, y, 0.75, jax.tree.map(lambda field: field[::33], path)).max() < 1e-4


@pytest.mark.thorough
@pytest.mark.usefixtures("optimized")
def test_a_tuned_fit_has_its_share_of_new_y_below_it():
    """The second column changes only the spread of y, so it moves every quantile but the median."""
    X, generator = normal(6000, 8)
    X[:, 1] = generator.uniform(0, 2, 6000)
    y = X[:, 0] + (0.5 + X[:, 1]) * generator.normal(size=6000)
    for quantile, slope in [(0.5, 0), (0.9, 1.28)]:
        model = sj.Lasso(loss=sj.Quantile(quantile)).fit(X[:1000], y[:1000])
        predictions = model.predict(X[1000:])
        assert np.mean(y[1000:] < predictions) == pytest.approx(quantile, abs=0.04)
        assert_allclose(model.coef_[:2], [1, slope], atol=0.35)
        explained = d2_pinball_score(y[1000:], predictions, alpha=quantile)
        assert model.score(X[1000:], y[1000:]) == pytest.approx(explained)


def test_moving_an_outlier_further_out_changes_nothing():
    def fit(outlier):
        y = np.where(np.arange(120) < 3, outlier, Y)
        return sj.Lasso(0.02, loss=sj.Quantile(0.7)).fit(X, y, offset=OFFSET)

    near, far = fit(100), fit(1e12)
    assert near.support_[:2].all()
    assert_allclose(far.coef_, near.coef_, atol=0.01)


def test_groups_bounds_and_a_ridge_term_reach_their_minima(x64):
    """No small move within the bounds lowers the objective."""
    loss, groups = sj.Quantile(0.3), np.arange(10) // 2
    cases = [
        (
            sj.group_lasso_path(X, Y, groups, 0.05, loss=loss, tol=1e-9),
            lambda coef: 2**0.5 * np.linalg.norm(coef.reshape(5, 2), axis=1).sum(),
        ),
        (
            sj.lasso_path(X, Y, 0.05, l1_ratio=0.5, upper=0.3, loss=loss, tol=1e-9),
            lambda coef: np.sum(abs(coef) / 2 + coef**2 / 4) if coef.max() <= 0.3 else np.inf,
        ),
    ]
    moves = (
        1e-3
        * np.random.default_rng(0).normal(size=(300, 10))
        * (np.random.default_rng(1).random((300, 10)) < 0.2)
    )
    for path, penalty in cases:
        coef, intercept = np.asarray(path.coef[0]), float(path.intercept[0])
        values = [
            mean_pinball_loss(Y, X @ each + intercept, alpha=0.3) + 0.05 * penalty(each)
            for each in (coef, *(coef + moves))
        ]
        assert path.converged.all() and coef[:2].all() and min(values) > values[0] - 1e-8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": sj.Quantile(90)}, "quantile is 90. Pass a number between 0 and 1"),
        ({"loss": sj.Quantile([0.1, 0.9])}, "quantile has shape"),
        ({"penalty": "mcp"}, "Drop penalty"),
        ({"solver": "cd"}, "Drop solver"),
        ({"relax": True}, "Drop them"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        sj.Lasso(0.02, **{"loss": sj.Quantile(0.7)} | options).fit(X, Y)


@pytest.mark.thorough
def test_quantiles_may_be_mapped_but_not_differentiated():
    def fit(quantile):
        return sj.lasso_path(X, Y, 0.02, loss=sj.Quantile(quantile))

    paths = jax.jit(jax.vmap(fit))(np.array([0.25, 2]))
    assert paths.status[:, 0].tolist() == [sj.Status.CONVERGED, sj.Status.INVALID_INPUT]
    assert excesses(X, Y, 0.25, jax.tree.map(lambda field: field[0], paths)).max() < 1e-4
    with pytest.raises(TypeError, match="has no derivatives"):
        jax.eval_shape(jax.grad(lambda quantile: fit(quantile).coef.sum()), 0.5)
