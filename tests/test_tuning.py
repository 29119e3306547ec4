import itertools
import math

import numpy as np
import pytest

import sparsejax as sj
from sparsejax.losses import LOSSES
from sparsejax.tuning.criteria import criterion
from sparsejax.tuning.selection import choose


def test_the_choice_ignores_the_order_of_the_grid():
    for order in map(list, itertools.permutations(range(4))):
        alphas, scores = np.array([4, 2, 1, 0.5])[order], np.array([9, 5.4, 5.0, 5.2])[order]
        assert alphas[choose(scores, np.full(4, 0.5), -alphas, False)] == 1
        assert alphas[choose(scores, np.full(4, 0.5), -alphas, True)] == 2


def score(name, loss, k, family=LOSSES["squared"], features=1000):
    options = {"count": np.array(100.0), "features": np.array(features), "unpenalized": 1, "rounding": 1e-16}
    return criterion(name, family, np.array(loss), np.array(k), null_loss=4.0, **options)


def test_criteria_by_their_formulas():
    fit, subsets, noise = 100 * math.log(2), math.log(math.comb(1000, 3)), 200 / 97
    assert score("aic", 2, 3) == pytest.approx(fit + 8)
    assert score("bic", 2, 3) == pytest.approx(fit + 4 * math.log(100))
    assert score("ebic", 2, 3) == pytest.approx(fit + 4 * math.log(100) + 2 * subsets)
    assert score("mdl", 2, 3) == pytest.approx(
        50 * math.log(noise) + 1.5 * math.log(200 / 3 / noise) + math.log(100) + subsets
    )
    assert score("mdl", 3.99, 3) == pytest.approx(50 * math.log(4) + math.log(10) + subsets)
    assert score("aic", 0.3, 3, LOSSES["logistic"]) == pytest.approx(60 + 8)


@pytest.mark.parametrize("name", ["aic", "bic", "ebic", "mdl"])
def test_wide_data_limit_the_eligible_size(name):
    assert np.isfinite(score(name, [0, 0], [21, 22])).tolist() == [True, False]
    assert np.isfinite(score(name, 1, 40, features=50))


@pytest.mark.thorough
def test_a_default_grid_stops_once_the_loss_has_turned_and_chooses_as_the_whole_would():
    X, y, _ = sj.datasets.make_regression(100, 200, effects=3, noise=2)
    model = sj.Lasso(standardize=False, tol=1e-8).fit(X, y)
    whole = sj.Lasso(alphas=np.asarray(sj.lasso_path(X, y).alphas, float), tol=1e-8).fit(X, y)
    assert len(model.scores_) < len(whole.scores_) == 100
    np.testing.assert_allclose(model.scores_, whole.scores_[: len(model.scores_)], rtol=1e-3)
    np.testing.assert_allclose(model.coef_, whole.coef_, atol=1e-3)


@pytest.mark.parametrize("method", [sj.Lasso, sj.GroupLasso, sj.VariationalGarrote])
@pytest.mark.thorough
def test_a_default_grid_goes_on_while_the_loss_falls(method):
    X, y, _ = sj.datasets.make_regression(400, 256, effects=[100, 1, 1, 1, 1] + [0] * 251, noise=0.5)
    options = {"feature_groups": np.arange(256)} if method is sj.GroupLasso else {}
    model = method(**options).fit(X[:200], y[:200])
    assert np.mean((model.predict(X[200:]) - y[200:]) ** 2) < 0.35


@pytest.mark.thorough
def test_targets_that_stop_at_different_points_are_tuned_as_they_would_be_alone():
    X, y, _ = sj.datasets.make_regression(100, 200, effects=3, noise=2)
    Y = np.c_[y, 100 * X[:, 0] + y]
    model = sj.Lasso(tol=1e-8).fit(X, Y)
    alone = [sj.Lasso(tol=1e-8).fit(X, y) for y in Y.T]
    assert len(alone[0].scores_) < len(alone[1].scores_) == model.scores_.shape[1]
    np.testing.assert_allclose(model.alpha_, [fit.alpha_ for fit in alone])
    np.testing.assert_allclose(model.coef_, [fit.coef_ for fit in alone], atol=1e-3)
