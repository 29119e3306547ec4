"""A probability can be believed under unequal noise, on rare columns and with few cases."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar
from scipy.special import expit, logsumexp

import sparsejax as sj
from sparsejax.inference.robust import Histogram, tail_exponent
from tests.support import normal, quick

NUMBERS = [sj.VariationalGarrote, sj.SuSiE, sj.AdaptiveShrinkage, sj.SpikeSlab]
CLASSES = [sj.LogisticGarrote, sj.AdaptiveShrinkageClassifier]


def assert_one_story(model):
    summary = model.summary()
    assert model.support_[model.inclusion_ > 0.6].all() and len(summary) == model.support_.sum()
    assert (summary.get("effect_probability", 1 + summary["coef"] ** 2) > 0.5).all()


@pytest.mark.parametrize("method", quick(NUMBERS, sj.SuSiE))
@pytest.mark.parametrize("features", quick([30, 12], 30))
def test_noise_that_grows_with_a_column_is_no_effect(method, features):
    X, generator = normal(250, features)
    X = np.exp(X)
    model = method().fit(X, X[:, np.arange(16) % features] * generator.normal(size=(250, 16)))
    assert np.mean(model.inclusion_.max(axis=1) > 0.9) <= 0.1


@pytest.mark.parametrize("method", quick(NUMBERS, sj.VariationalGarrote))
def test_a_real_effect_survives_such_noise_and_keeps_its_estimate(method):
    X, generator = normal(250, 30)
    y = X[:, 0] + np.exp(X[:, 0] / 2) * generator.normal(size=250)
    model = method().fit(X, y)
    assert model.inclusion_[0] > 0.99 and model.coef_[0] == pytest.approx(1, abs=0.25)
    assert_one_story(model)


def test_one_carrier_is_no_evidence_and_hides_nothing_else():
    X, generator = normal(250, 30)
    X[:, 0], X[:, 1] = np.arange(250) == 7, np.arange(250) < 6
    model = sj.VariationalGarrote().fit(X, X[:, :3] @ [50, 8, 0.5] + generator.normal(size=250))
    assert np.flatnonzero(model.support_).tolist() == [1, 2] and model.inclusion_[0] < 0.1
    assert model.coef_[0] == pytest.approx(50, abs=3)


@pytest.mark.thorough
@pytest.mark.parametrize("method", [*CLASSES, sj.SuSiE])
def test_rare_variants_among_few_cases_are_not_discoveries(method):
    calls = np.random.default_rng(0).binomial(2, 0.004, (1000, 200)).astype(np.int8)
    model = method().fit(calls, 1 * (np.arange(1000) < 8))
    assert model.inclusion_.max() < 0.9
    assert_one_story(model)


@pytest.mark.parametrize("method", quick(CLASSES, sj.LogisticGarrote))
@pytest.mark.parametrize("wild", [1, 3])
def test_wild_values_that_agree_with_an_effect_do_not_hide_it(method, wild):
    X, generator = normal(250, 30)
    y = generator.random(250) < expit(2 * X[:, 0])
    X[np.flatnonzero(y)[:wild], 0] = 999
    model = method().fit(X, y)
    assert np.flatnonzero(model.support_).tolist() == [0]
    assert_one_story(model)


@pytest.mark.thorough
def test_balancing_rare_classes_adds_no_evidence():
    X, generator = normal(250, 30)
    for _ in range(4):
        model = sj.LogisticGarrote(class_weight="balanced").fit(X, generator.permutation(250) < 12)
        assert model.inclusion_.max() < 0.9


def test_whole_weights_give_the_evidence_of_repeated_rows():
    X, generator = normal(120, 8)
    y, weights = 0.3 * X[:, 0] + np.abs(X[:, 0]) * generator.normal(size=120), 1 + np.arange(120) % 2
    weighted = sj.SuSiE(tol=1e-8).fit(X, y, weights)
    repeated = sj.SuSiE(tol=1e-8).fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_allclose(weighted.inclusion_, repeated.inclusion_, atol=1e-5)
    assert_array_equal(weighted.support_, repeated.support_)


@given(st.integers(0, 1000), st.floats(2, 8))
def test_the_tail_of_a_weighted_sum_is_chernoffs_bound(seed, z):
    generator = np.random.default_rng(seed)
    weights, errors = generator.lognormal(0, 1.5, 200), generator.gamma(generator.uniform(0.2, 5), size=200)
    weights, errors = (each - each.mean() for each in (weights, errors))
    weights, errors = weights / np.linalg.norm(weights), errors / errors.std()

    def bound(tilt):
        return logsumexp(tilt * np.outer(weights, errors), axis=1, b=1 / 200).sum() - tilt * z

    expected = -minimize_scalar(bound, bounds=(0, z)).fun
    found = tail_exponent(Histogram.of(weights, np.ones(200)), Histogram.of(errors, np.ones(200)), z)
    assert found == pytest.approx(expected, rel=0.05)
