"""A fit does not stay at a poor optimum, and a grid does not end before its best point."""

import numpy as np
import pytest
from sklearn.linear_model import lars_path
from sklearn.metrics import log_loss

import sparsejax as sj
from tests.support import normal, quick

SEARCHES = [sj.SuSiE, sj.VariationalGarrote, sj.SpikeSlab, sj.AdaptiveShrinkage]


def cancelling_pair(correlation, features=30, seed=0):
    """The scaled difference of the first two columns explains 0.8 of y. 250 rows are to be fitted."""
    X, generator = normal(2250, features, seed)
    X[:, 1] = correlation * X[:, 0] + np.sqrt(1 - correlation**2) * X[:, 1]
    return X, 2 * (X[:, 0] - X[:, 1]) / np.sqrt(2 - 2 * correlation) + generator.normal(size=2250)


def test_susie_finds_twenty_effects_that_share_the_signal():
    X, generator = normal(250, 30)
    model = sj.SuSiE().fit(X, X[:, :20].sum(axis=1) + generator.normal(size=250))
    assert np.flatnonzero(model.support_).tolist() == list(range(20))
    assert model.noise_variance_ == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("method", quick(SEARCHES, sj.SuSiE, sj.VariationalGarrote))
@pytest.mark.parametrize("correlation", [0.97, 0.999])
def test_a_pair_that_cancels_is_found_and_fitted(method, correlation):
    X, y = cancelling_pair(correlation)
    model = method().fit(X[:250], y[:250])
    assert np.flatnonzero(model.support_).tolist() == [0, 1] and model.score(X[250:], y[250:]) > 0.76


@pytest.mark.thorough
def test_so_it_is_among_more_columns_than_rows():
    X, y = cancelling_pair(0.99, 500)
    model = sj.SuSiE().fit(X[:250], y[:250])
    assert np.flatnonzero(model.support_).tolist() == [0, 1] and model.score(X[250:], y[250:]) > 0.76
    assert sj.susie(X[:250], y[:250]).elbo[0] < model.path_.elbo[0] - 100


@pytest.mark.thorough
def test_equal_effects_are_found_with_barely_enough_rows():
    found = 0
    for seed in range(5):
        X, generator = normal(100, 500, seed)
        model = sj.SuSiE().fit(X, X[:, :16].sum(axis=1) + 0.2 * generator.normal(size=100))
        found += np.flatnonzero(model.support_).tolist() == list(range(16))
    assert found >= 4


@pytest.mark.parametrize("method", quick([sj.Lasso, sj.Ridge, sj.LogisticLasso], sj.Lasso))
def test_a_grid_goes_past_a_rise_in_the_loss_to_a_pair_that_cancels(method):
    X, y = cancelling_pair(0.999, seed=1)
    y = y > 0 if method is sj.LogisticLasso else y
    assert method().fit(X[:250], y[:250]).score(X[250:], y[250:]) > 0.72


@pytest.mark.parametrize("penalty", quick(["mcp", "scad"], "mcp"))
def test_a_grid_crosses_the_plateau_beside_a_huge_effect(penalty):
    X, generator = normal(2200, 32)
    y = X[:, :5] @ [3000, 1, 1, 1, 1] + 0.5 * generator.normal(size=2200)
    model = sj.Lasso(penalty=penalty).fit(X[:200], y[:200])
    assert model.support_[:5].all() and np.mean((model.predict(X[200:]) - y[200:]) ** 2) < 0.29


@pytest.mark.thorough
@pytest.mark.parametrize("options", [{"penalty": "mcp"}, {"penalty": "scad", "relax": True}], ids=str)
def test_a_concave_penalty_predicts_separable_classes(options):
    X = normal(2250, 30)[0]
    y = X[:, :3].sum(axis=1) > 0
    lasso, model = (sj.LogisticLasso(**each).fit(X[:250], y[:250]) for each in ({}, options))
    losses = [log_loss(y[250:], each.predict_proba(X[250:])) for each in (model, lasso)]
    assert np.flatnonzero(model.support_).tolist() == [0, 1, 2] and losses[0] < 2 * losses[1]


def spectra(rows, features):
    """Mixtures of eight broad peaks, and the amount of one."""
    generator, grid = np.random.default_rng(0), np.linspace(0, 1, features)
    amounts, peaks = (
        generator.normal(size=(rows, 8)),
        np.exp(-(((grid - generator.random((8, 1))) / 0.2) ** 2)),
    )
    X = amounts @ peaks + 1e-3 * generator.normal(size=(rows, features))
    return X - X.mean(axis=0), amounts[:, 0] - amounts[:, 0].mean() + 0.01 * generator.normal(size=rows)


@pytest.mark.parametrize("rows", [20, 100])
def test_a_lasso_on_collinear_columns_is_that_of_lars(x64, rows):
    (X, y), alphas = spectra(rows, 30), np.geomspace(0.1, 1e-6, 20)
    path = sj.lasso_path(X, y, alphas, tol=1e-8)
    knots, _, coefs = lars_path(X, y - y.mean(), method="lasso")
    expected = np.array([np.interp(alphas, knots[::-1], row[::-1]) for row in coefs]).T
    assert path.converged.all() and np.abs(expected[-1]).sum() > 5
    np.testing.assert_allclose(path.coef, expected, atol=1e-3)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "options",
    [{"penalty": "mcp"}, {"l1_ratio": 0.9}, {"lower": -0.5, "upper": 2}, {"positive": True}],
    ids=str,
)
def test_every_separable_penalty_converges_there(options):
    X, y = spectra(100, 30)
    model = sj.Lasso(**options).fit(np.c_[X, X[:, 3]], y)
    assert model.path_.converged.all() and model.support_.any()
