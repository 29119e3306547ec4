"""Adaptive shrinkage is right whatever the signal, with nothing set."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import log_ndtr, ndtr
from sklearn.linear_model import RidgeCV
from sklearn.metrics import log_loss

import sparsejax as sj
from tests.support import normal

pytestmark = pytest.mark.usefixtures("optimized")  # These spend their time on thousands of sweeps.


@pytest.mark.thorough
def test_far_more_rows_than_features_is_least_squares():
    X, generator = normal(20_000, 8)
    y = 5 + X @ np.arange(1, 9) + 3 * generator.normal(size=20_000)
    model = sj.AdaptiveShrinkage().fit(X + 100, y)
    assert_allclose(model.coef_, np.linalg.lstsq(np.c_[X, y**0], y)[0][:8], atol=0.005)
    assert (
        model.support_.all()
        and model.explained_interval_[0] < 204 / 213 < model.explained_interval_[1] + 0.002
    )
    assert_allclose(model.predict(X[:5] + 100, return_std=True)[1], 3, rtol=0.03)


@pytest.mark.thorough
def test_tiny_noise():
    X, y, coef = sj.datasets.make_regression(100, 500, effects=5, noise=1e-4)
    model = sj.AdaptiveShrinkage().fit(X, y)
    assert_allclose(model.coef_, coef, atol=1e-4)
    assert_array_equal(model.support_, coef != 0)
    assert 0.2e-8 < model.noise_variance_ < 2e-8


@pytest.mark.thorough
def test_pure_noise_and_a_constant():
    X, generator = normal(2100, 500)
    y = np.c_[generator.normal(size=2100), np.full(2100, 7.0)]
    model = sj.AdaptiveShrinkage().fit(X[:100], y[:100])
    assert not model.support_.any() and model.score(X[100:], y[100:]) > (1 - 0.08) / 2
    assert not model.coef_[1].any() and model.intercept_[1] == 7 and model.explained_[1] == 0


@pytest.mark.thorough
@pytest.mark.parametrize("shared", [0, 10])
def test_a_dense_signal_is_predicted_as_by_ridge_however_alike_the_columns(shared):
    X, generator = normal(2100, 500)
    X = X + shared * generator.normal(size=(2100, 1))
    y = X @ generator.normal(size=500) / 22 + 0.5 * generator.normal(size=2100)
    ridge = RidgeCV(np.geomspace(10, 1e4, 30)).fit(X[:100], y[:100])
    model = sj.AdaptiveShrinkage().fit(X[:100], y[:100])
    mean, sd = model.predict(X[100:], return_std=True)
    assert np.mean((mean - y[100:]) ** 2) < 1.1 * np.mean((ridge.predict(X[100:]) - y[100:]) ** 2)
    assert 0.8 < np.mean(np.abs(mean - y[100:]) < 1.645 * sd) < 0.97


@pytest.mark.thorough
def test_duplicates_share_a_set_and_prior_knowledge_counts():
    X, y, _ = sj.datasets.make_regression(100, 500, effects=np.eye(500)[7])
    X[:, 300] = X[:, 7]
    model = sj.AdaptiveShrinkage().fit(X, y)
    assert sorted(model.credible_sets()["feature"]) == [7, 300] and model.support_.sum() == 1
    assert_allclose(model.inclusion_[[7, 300]], 0.5, atol=0.02)
    told = sj.AdaptiveShrinkage(gamma_offset=-1000 * np.eye(500)[7]).fit(X, y)
    assert told.coef_[7] == 0 and told.inclusion_[300] > 0.99


@pytest.mark.thorough
def test_genotypes_in_another_order_have_the_same_spread():
    calls, y, _ = sj.datasets.make_snps(100, 500, effects=3)
    G = sj.Genotypes(calls, [f"rs{j}" for j in range(500)])
    model = pickle.loads(pickle.dumps(sj.AdaptiveShrinkage().fit(G, y)))
    expected = model.predict(G, return_std=True)
    assert_allclose(model.predict(G[:, ::-1], return_std=True), expected, atol=1e-4)
    assert (expected[1] > model.noise_variance_**0.5).all() and (
        expected[1] < 1.5 * model.noise_variance_**0.5
    ).all()


@pytest.mark.thorough
@pytest.mark.parametrize("weighted", [False, True])
def test_many_cases_give_the_probit_maximum_likelihood(weighted):
    X, generator = normal(3000, 4)
    y, weights = (
        X @ [0.8, -0.5, 0.3, 0.6] + generator.normal(size=3000) > 1,
        1 + weighted * (np.arange(3000) % 3),
    )
    best = minimize(lambda z: -weights @ log_ndtr((2 * y - 1) * (X @ z[1:] + z[0])) / 3000, np.zeros(5)).x
    model = sj.AdaptiveShrinkageClassifier(keep=[3]).fit(X, np.where(y, "ill", "healthy"), weights)
    assert_allclose(np.append(model.intercept_, model.coef_), best, atol=0.02)
    assert_allclose(model.predict_proba(X)[:, 1], ndtr(X @ best[1:] + best[0]), atol=0.02)
    assert model.summary().loc["x1", "favours"] == "healthy"


@pytest.mark.thorough
def test_leukemia(data_folder):
    with np.load(data_folder / "leukemia72.npz") as stored:
        X, y, test = stored["X"], stored["y"], np.arange(72) % 3 == 0
    model = sj.AdaptiveShrinkageClassifier().fit(X[~test], y[~test])
    assert log_loss(y[test], model.predict_proba(X[test])) < 0.3
