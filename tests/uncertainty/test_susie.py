"""SuSiE against susieR, and the credible sets of point estimates."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.utils.estimator_checks import parametrize_with_checks

import sparsejax as sj
from tests.support import H, a, quick, stack

X, y, COEF = sj.datasets.make_regression(200, 12, effects=[1, 0, 0, 0, 0.6] + [0] * 7, seed=1)
X[:, 1], X[:, 5] = X[:, 0], X[:, 4] + 0.1 * X[:, 5]


def members(table):
    return sorted(sorted(rows) for _, rows in table.groupby("set")["feature"])


@parametrize_with_checks([sj.SuSiE(3, tol=1e-9)])
@pytest.mark.thorough
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_prior_log_odds_are_as_repeats_of_a_column_and_can_exclude_one():
    offset, twice = np.log([2] + [1] * 11), np.c_[X[:, :1], X]
    found, expected = sj.susie(X, y, 2, gamma_offset=offset), sj.susie(twice, y, 2)
    assert_allclose(
        found.coef[0], np.add.reduceat(np.asarray(expected.coef[0]), [0, *range(2, 13)]), atol=1e-3
    )
    assert_allclose(found.elbo, expected.elbo, atol=0.01)
    model = sj.SuSiE(gamma_offset=[-1000] + [0] * 11).fit(X, y)
    assert model.coef_[0] == model.inclusion_[0] == 0 and model.inclusion_[1] > 0.99


@pytest.mark.parametrize("kind", quick(["estimated", "fixed"], "estimated"))
def test_susier(data_folder, kind):
    answer = json.loads((data_folder / "reference/susier_susie_n3.json").read_text())[kind]
    data = np.load(data_folder / "susie_n3.npz")
    fixed = {"effects": 3, "noise_variance": 6.3, "prior_variance": answer["prior_variance"][0] * 573 / 574}
    model = sj.SuSiE(**fixed if kind == "fixed" else {}).fit(sj.Genotypes(data["X"]), data["y"])
    assert_allclose(model.inclusion_, answer["pip"], atol=0.01)
    assert_allclose(model.coef_, answer["posterior_mean"], atol=0.01)
    assert model.path_.elbo[0] == pytest.approx(answer["elbo"], abs=0.01)
    table = model.credible_sets()
    assert members(table.assign(feature=table["position"])) == sorted(answer["credible_sets"])


@given(st.integers(0, 1000), st.floats(0.01, 10))
def test_one_effect_is_the_exact_posterior(seed, prior):
    X, y, _ = sj.datasets.make_regression(50, 6, effects=1, noise=3, correlation=0.8, seed=seed)
    model = sj.SuSiE(1, noise_variance=9.0, prior_variance=prior).fit(X, y)
    Z, centred = (X - X.mean(axis=0)) / X.std(axis=0), y - y.mean()
    misfits = [centred @ np.linalg.solve(9 * np.eye(50) + prior * np.outer(z, z), centred) for z in Z.T]
    assert_allclose(model.inclusion_, softmax(-np.array(misfits) / 2), atol=1e-9)


@pytest.mark.parametrize(
    "model", [sj.SuSiE(), sj.VariationalGarrote(-8.0), sj.SpikeSlab("mean_field", -5.0)], ids=repr
)
def test_look_alikes_share_a_set(model):
    model = pickle.loads(pickle.dumps(model.fit(X, y)))
    table = model.credible_sets(0.99)
    assert members(table) == [[0, 1], [4, 5]]
    assert_allclose(table.set_index("feature")["probability"][[0, 1]], 0.5, atol=1e-3)
    assert members(model.credible_sets(0.99, min_correlation=0.999)) == [[0, 1]]
    assert (model.summary()["set_size"] == 2).all()


def test_a_conditional_set_is_the_evidence_of_each_replacement():
    model = sj.VariationalGarrote(-8.0).fit(X, y)
    assert model.support_.sum() == 2
    held, table = model.support_.argmax(), model.credible_sets(0.999).set_index("feature")
    evidence = np.asarray(sj.log_evidence(X, y, [[held, 4], [held, 5]], g=1e9))
    assert_allclose(table["probability"][[4, 5]], softmax(evidence), atol=1e-3)


def test_intervals_are_least_squares_for_sure_effects_and_kept_columns():
    X, y, _ = sj.datasets.make_regression(200, 12, effects=[2, 1] + [0] * 10, correlation=0.7)
    table = sj.SuSiE(keep=[1]).fit(pd.DataFrame(X, columns=list("abcdefghijkl")), y).intervals()
    design = np.c_[X[:, :2], np.ones(200)]
    coef, rss = np.linalg.lstsq(design, y)[:2]
    half = 1.96 * np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * rss / 200)
    assert_allclose(table.loc[["a", "b"]], np.c_[coef - half, coef + half][:2], atol=0.02)
    assert not table.iloc[2:].to_numpy().any()


def test_no_signal_and_no_noise():
    model = sj.SuSiE().fit(stack(H), np.c_[10 + 2 * stack(a), np.full(8, 7)])
    assert_allclose(model.coef_, [[2, 0, 0], [0, 0, 0]], atol=1e-4)
    assert model.credible_sets()[["target", "feature"]].to_numpy().tolist() == [[0, 0]]
    assert sj.SuSiE().fit(stack(H), np.full(8, 7)).credible_sets().empty


@pytest.mark.parametrize("arguments", [{"coverage": 95}, {"coverage": 0}, {"min_correlation": -1}])
def test_a_share_is_between_0_and_1(arguments):
    with pytest.raises(ValueError, match="Pass a number"):
        sj.SuSiE().fit(X, y).credible_sets(**arguments)
