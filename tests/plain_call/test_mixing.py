"""Adaptive shrinkage mixes on collinear columns and with rare classes, and knows when it has not."""

import jax
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_ndtr, ndtri

import sparsejax as sj
from benchmarks.shapes import draw
from tests.support import normal, retune

pytestmark = pytest.mark.usefixtures("optimized")


def cubic(rows):
    generator = np.random.default_rng(0)
    age = generator.uniform(20, 70, rows)
    X, y = np.c_[age, age**2, age**3], np.sin(age / 8) + 0.3 * generator.normal(size=rows)
    return X, y, np.polynomial.Polynomial.fit(age, y, 3)(age)


@pytest.mark.thorough
@pytest.mark.parametrize(("rows", "kind"), [(250, np.float64), (10_000, np.float32)])
def test_powers_of_age_are_fitted_as_by_least_squares(rows, kind):
    X, y, best = cubic(rows)
    assert np.std(sj.AdaptiveShrinkage().fit(X.astype(kind), y).predict(X) - best) < 1 / rows**0.5


@pytest.mark.thorough
def test_chains_that_crawl_are_collapsed_or_say_that_they_have_not_mixed(monkeypatch, x64):
    X, y, best = cubic(10_000)
    retune(monkeypatch, collapsed_at_once=0)
    path = sj.sample_shrinkage(jax.random.key(0), X, y)
    assert path.converged.all() and np.std(path.predict(X)[0] - best) < 0.01
    retune(monkeypatch, collapsed_at_once=0, collapsed_entries=0)
    path = sj.sample_shrinkage(jax.random.key(0), X, y, draws=2000)
    assert path.status[0] == sj.Status.MAX_STEPS and np.std(path.predict(X)[0] - best) > 0.03


@pytest.mark.thorough
def test_rare_cases_give_the_probit_maximum_likelihood():
    X, generator = normal(10_000, 3)
    y = 3 * X[:, 0] + generator.normal(size=10_000) > 8
    best = minimize(lambda z: -log_ndtr((2 * y - 1) * (z[0] + z[1] * X[:, 0])).sum(), [-3, 1]).x
    model = sj.AdaptiveShrinkageClassifier().fit(X, y)
    assert [model.intercept_, model.coef_[0]] == pytest.approx(best, rel=0.08)
    assert np.flatnonzero(model.support_).tolist() == [0]


@pytest.mark.thorough
def test_probabilities_of_rare_cases_rank_as_well_as_the_posterior_mean():
    X, generator = normal(12_000, 256)
    liability = X @ generator.normal(size=256) / 16 + generator.normal(size=12_000)
    y = liability > np.quantile(liability, 0.98)
    model = sj.AdaptiveShrinkageClassifier().fit(X[:2000], y[:2000])
    chance = model.predict_proba(X[2000:])[:, 1]
    assert np.corrcoef(ndtri(chance), X[2000:] @ model.coef_)[0, 1] > 0.98
    assert chance.mean() == pytest.approx(y[:2000].mean(), rel=0.15)


@pytest.mark.thorough
def test_a_table_of_large_counts_gives_its_relative_risk():
    model = sj.AdaptiveShrinkageClassifier().fit(
        [[1], [1], [0], [0]], [1, 0, 1, 0], [30, 1e5 - 30, 300, 1e7 - 300]
    )
    assert model.predict_proba([[1], [0]])[:, 1] == pytest.approx([3e-4, 3e-5], rel=0.1)


@pytest.mark.thorough
def test_chains_on_spectra_agree_closely():
    sample = draw("spectra", 3)
    assert sj.AdaptiveShrinkage().fit(sample.X, sample.outcome("numbers")).disagreement_ <= 1e-3
