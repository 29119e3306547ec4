"""A study of cases and controls, read on the scale of the population that it was drawn from."""

import numpy as np
import pytest
from scipy.stats import norm

import sparsejax as sj
from tests.support import quick

HERITABILITY = 0.4


def population(rows, effects, generator):
    X = generator.standard_normal((rows, len(effects)), np.float32)
    return X, X @ effects + np.sqrt(1 - HERITABILITY) * generator.standard_normal(rows)


CASES = [(0.02, 0.5), (0.2, 0.5), (0.2, 0.2)]


@pytest.mark.parametrize("shares", quick(CASES, CASES[0]))
def test_the_share_and_the_risks_are_the_populations(shares):
    prevalence, sampled = shares
    generator, threshold = np.random.default_rng(0), norm.isf(prevalence)
    effects = generator.normal(size=60)
    effects *= np.sqrt(HERITABILITY) / np.linalg.norm(effects)
    X, liability = population(80_000, effects, generator)
    y = liability > threshold
    rows = np.r_[np.flatnonzero(y)[: int(3000 * sampled)], np.flatnonzero(~y)[: int(3000 * (1 - sampled))]]
    model = sj.AdaptiveShrinkageClassifier(prevalence=prevalence).fit(X[rows], y[rows])
    assert model.explained_ == pytest.approx(HERITABILITY, abs=0.05)
    assert model.explained_interval_[0] < model.explained_ < model.explained_interval_[1]
    if prevalence == sampled:
        assert model.explained_ == pytest.approx(model.path_.explained[0], abs=1e-3)

    X, liability = population(50_000, effects, generator)
    risks, y = model.predict_proba(X)[:, 1], liability > threshold
    for group in (
        risks < np.quantile(risks, 0.9),
        risks > np.quantile(risks, 0.9),
        risks > np.quantile(risks, 0.99),
    ):
        assert risks[group].mean() == pytest.approx(y[group].mean(), rel=0.15)
    np.testing.assert_array_equal(model.predict(X), risks > 0.5)


@pytest.mark.parametrize("prevalence", [0, 2, "2%"])
def test_a_prevalence_must_be_a_share(prevalence):
    with pytest.raises(ValueError, match=r"Pass a share such as 0\.02"):
        sj.AdaptiveShrinkageClassifier(prevalence=prevalence).fit(np.eye(4), [0, 1, 0, 1])
