"""A tuned lasso on candidate columns of a huge X is the lasso on all of X."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import sparsejax as sj
from sparsejax.engines.convex import candidates
from tests.designs.kinds import random_calls
from tests.lasso.oracle import recomputed_gap
from tests.support import normal, quick, retune


@pytest.fixture
def widths(monkeypatch):
    """Count every X as huge, and collect the number of columns that each stage is solved on."""
    seen, restrict = [], candidates._restrict
    retune(monkeypatch, wide_block_entries=1, fewest_candidates=128)
    monkeypatch.setattr(
        candidates, "_restrict", lambda *given: seen.append(len(given[-1])) or restrict(*given)
    )
    return seen


@given(st.integers(0, 1000))
def test_anchors_bound_every_product(seed):
    X, rng = normal(30, 50, seed)
    X, known = X / np.linalg.norm(X, axis=0), rng.normal(size=(2, 3, 30))
    known[:, 2] = known[:, 1]
    residuals = rng.normal(size=(2, 4, 3)) @ known + 0.01 * rng.normal(size=(2, 4, 30))
    sizes, errors = candidates.Anchors(known, known @ X).bounds(residuals)
    assert (np.abs(np.abs(residuals @ X) - sizes) <= errors).all() and errors.max() < 0.1


def test_a_column_that_matters_only_beside_another_is_found(widths):
    X, rng = normal(300, 2048)
    X[:, 1] = X[:, 0] + X[:, 1]
    y = 2 * X[:, 1] - 2 * X[:, 0] + X[:, 2] + 0.5 * rng.normal(size=300)
    model = sj.Lasso(standardize=False).fit(X, y)
    assert min(widths) == 128 and model.support_[:3].all()
    assert recomputed_gap(X, y, model.path_) < 3e-4


@pytest.mark.parametrize("case", quick(["packed", "logistic", "options", "weights"], "packed"))
def test_the_scores_are_those_of_all_columns(widths, monkeypatch, case):
    calls, rng = random_calls(256, 2048), np.random.default_rng(0)
    X = sj.Genotypes(calls) if case == "packed" else calls.clip(0).astype(float)
    y = calls[:, [5, 900, 2000]].clip(0) @ [1, -1, 1] + 0.7 * rng.normal(size=256)
    factors = np.where(np.arange(2048) < 3, 0, rng.uniform(0.5, 2, 2048))
    options = {"l1_ratio": 0.7, "penalty_factor": factors, "positive": True, "keep": [9]}
    model = sj.LogisticLasso() if case == "logistic" else sj.Lasso(**options if case == "options" else {})
    y, weights = (
        y > np.median(y) if case == "logistic" else y,
        np.arange(256) % 3 if case == "weights" else None,
    )
    found = model.fit(X, y, sample_weight=weights).scores_, model.coef_
    assert min(widths) == 128
    retune(monkeypatch, wide_block_entries=1)
    assert_allclose(found[0], model.fit(X, y, sample_weight=weights).scores_, rtol=5e-3)
    assert_allclose(found[1], model.coef_, atol=0.01)
