"""A background of small effects, against the mixed model written out in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sparsejax as sj
from sparsejax.engines.posterior import background
from tests.support import DENSEST

pytestmark = pytest.mark.filterwarnings(DENSEST)
RNG = np.random.default_rng(0)
CALLS = RNG.binomial(2, RNG.uniform(0.1, 0.9, (30, 300))[np.arange(360) % 30]).astype(float)  # In families.
STANDARD = (CALLS - CALLS.mean(axis=0)) / CALLS.std(axis=0)
TRAIT = 5 + STANDARD[:, [7, 150]] @ [1, -1] + STANDARD @ RNG.normal(0, 0.08, 300) + 0.7 * RNG.normal(size=360)
X, y = CALLS[:240], TRAIT[:240]


def mixed_model(large):
    """Predictions for all rows, by restricted likelihood on the same ladder, with `large` fixed effects."""
    Z = (CALLS - X.mean(axis=0)) / X.std(axis=0)
    kinship, fixed, fits = Z @ Z[:240].T / 300, np.c_[np.ones(360), Z[:, large]], []
    for ratio in background.RATIOS:
        inverse = np.linalg.inv(np.eye(240) + ratio * kinship[:240])
        information = fixed[:240].T @ inverse @ fixed[:240]
        coef = np.linalg.solve(information, fixed[:240].T @ inverse @ y)
        residual = y - fixed[:240] @ coef
        score = (
            (239 - len(large)) * np.log(residual @ inverse @ residual)
            + np.linalg.slogdet(information)[1]
            - np.linalg.slogdet(inverse)[1]
        )
        fits.append((score, fixed @ coef + ratio * kinship @ inverse @ residual))
    return min(fits, key=lambda fit: fit[0])[1]


def test_greedy_search_gives_the_mixed_model():
    model = sj.GreedySubset(polygenic=True).fit(X, y)
    assert np.flatnonzero(model.support_).tolist() == [7, 150] and len(model.summary()) == 2
    assert_allclose(model.predict(CALLS), mixed_model([7, 150]), atol=1e-6)
    assert 0.3 < model.background_share_ < 0.6


@pytest.mark.thorough
@pytest.mark.parametrize(
    "model",
    [sj.SuSiE(polygenic=True), sj.VariationalGarrote(gammas=[-30, -9], cv=2, polygenic=True)],
    ids=["susie", "garrote"],
)
def test_the_others_agree_on_packed_calls(model):
    model.fit(sj.Genotypes(X), y)
    assert sorted(model.credible_sets()["position"]) == [7, 150]
    assert_allclose(model.predict(sj.Genotypes(CALLS)), mixed_model([7, 150]), atol=0.15)


@pytest.mark.thorough
def test_many_samples_take_a_low_rank_covariance(monkeypatch):
    monkeypatch.setattr(background, "EXACT_ROWS", 100)
    monkeypatch.setattr(background, "RANK", 64)
    model = sj.GreedySubset(polygenic=True).fit(X, y)
    large = np.flatnonzero(model.support_)  # The search may take for large what lies beyond that rank.
    assert {7, 150} <= set(large) and len(large) <= 3
    assert np.corrcoef(model.predict(CALLS[240:]), mixed_model(large)[240:])[0, 1] > 0.998
