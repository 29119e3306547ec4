"""The copies and the filter, against closed forms and plain loops."""

import numpy as np
import pytest
from scipy import linalg, optimize
from sklearn.covariance import ledoit_wolf

from sparsejax.inference.knockoffs import copies as knockoffs
from sparsejax.inference.knockoffs.covariance import estimate_covariance


def chain(features, correlation):
    return correlation ** np.abs(np.subtract.outer(np.arange(features), np.arange(features)))


def gaussian(covariance, rows, generator):
    return generator.standard_normal((rows, len(covariance))) @ np.linalg.cholesky(covariance).T


@pytest.mark.parametrize("copies", [1, 5])
def test_maximum_entropy_for_equal_correlations_is_a_scalar_optimum(copies):
    features, bound = 120, 1 + 1 / copies
    values = bound * np.append(np.full(features - 1, 0.4), 0.4 + 0.6 * features)
    best = optimize.minimize_scalar(
        lambda s: -copies * features * np.log(s) - np.log(values - s).sum(), bounds=(1e-6, values[0] - 1e-6)
    )
    S = knockoffs.maximum_entropy(0.6 + 0.4 * np.eye(features), np.arange(features), copies)
    np.testing.assert_allclose(S, best.x * np.eye(features), rtol=0.02)


def test_maximum_entropy_is_stationary_on_scattered_groups():
    covariance, groups = chain(130, 0.7), np.random.default_rng(0).permutation(np.arange(130) // 3)
    S, same = knockoffs.maximum_entropy(covariance, groups, 3), groups[:, None] == groups
    assert not S[~same].any() and np.linalg.eigvalsh(4 / 3 * covariance - S).min() > 0
    slack = np.linalg.inv(4 / 3 * covariance - S) * same
    np.testing.assert_allclose(S @ slack / 3, np.eye(130), atol=0.05)


def test_x_and_its_copies_are_exchangeable():
    generator, covariance = np.random.default_rng(0), chain(5, 0.6)
    S = knockoffs.maximum_entropy(covariance, np.array([0, 0, 1, 2, 2]), 3)
    versions = knockoffs.with_copies(gaussian(covariance, 100_000, generator), covariance, S, 3, generator)
    expected = np.kron(np.ones((4, 4)), covariance - S) + np.kron(np.eye(4), S)
    assert np.diag(S).min() > 0.2
    np.testing.assert_allclose(np.cov(np.hstack(versions).T), expected, atol=0.02)


def test_an_outlying_row_gets_outlying_copies():
    generator = np.random.default_rng(0)
    X = generator.standard_normal((100, 200)) * np.where(np.arange(100) < 10, 2.5, 0.65)[:, None]
    versions = knockoffs.with_copies(X, np.eye(200), np.eye(200), 1, generator)
    np.testing.assert_allclose(versions[1].std(axis=1), X.std(axis=1), rtol=0.2)


@pytest.mark.parametrize("truth", [chain(150, 0.8), 0.5 + 0.5 * chain(150, 0.5)], ids=["chain", "factor"])
def test_the_covariance_is_closer_than_plain_shrinkage(truth):
    def divergence(estimate):
        ratios = np.linalg.eigvals(np.linalg.solve(estimate, truth)).real
        return np.sum(ratios - np.log(ratios) - 1)

    generator = np.random.default_rng(0)
    X = gaussian(truth, 120, generator)
    assert divergence(estimate_covariance(X, generator)) < divergence(ledoit_wolf(X)[0]) / 2


@pytest.mark.parametrize("correlation", [0, 0.1, 0.5])
def test_a_designed_experiment_with_tied_eigenvalues_gets_its_own_covariance(correlation):
    truth = correlation + (1 - correlation) * np.eye(40)
    X = linalg.hadamard(64)[:, 1:41] @ np.linalg.cholesky(truth).T
    np.testing.assert_allclose(estimate_covariance(X, np.random.default_rng(0)), truth, atol=2e-3)


@pytest.mark.parametrize("copies", [1, 4])
def test_thresholds_match_a_loop(copies):
    statistics = np.random.default_rng(0).normal(np.linspace(-1, 2, 30)[:, None], size=(30, 40)).round(1)
    found = knockoffs.thresholds(statistics, copies, 0.1)
    assert 0 < np.isfinite(found).sum() < 30
    for row, threshold in zip(statistics, found, strict=True):
        passing = [t for t in row[row > 0] if (1 + sum(row <= -t)) / (copies * sum(row >= t)) <= 0.1]
        assert threshold == min(passing, default=np.inf)


def test_the_filter_holds_its_rate_on_exchangeable_importances():
    importance = np.random.default_rng(0).exponential(size=(3000, 6, 50))
    importance[:, 0, :8] += 6
    statistics = knockoffs.margins(importance)
    selected = statistics >= knockoffs.thresholds(statistics, 5, 0.1)[:, None]
    shares = selected[:, 8:].sum(axis=1) / np.maximum(selected.sum(axis=1), 1)
    assert 0.05 < shares.mean() < 0.1 + 2 * shares.std() / np.sqrt(3000)
