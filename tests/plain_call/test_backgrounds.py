"""A background may change the predictions, and never hides a clear effect."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, RidgeCV

import sparsejax as sj
from tests.support import least_squares_t, normal, quick

LISTS = [sj.VariationalGarrote, sj.SuSiE, sj.AdaptiveShrinkage]


@pytest.mark.parametrize("method", quick(LISTS, sj.VariationalGarrote, sj.SuSiE))
@pytest.mark.parametrize(("rows", "features", "size"), [(250, 30, 0.33), (80, 20, 1)])
def test_many_effects_of_one_size_are_listed(method, rows, features, size):
    for seed in range(3):
        X, generator = normal(rows, features, seed)
        y = X[:, :10] @ generator.choice([-size, size], 10) + generator.normal(size=rows)
        model, clear = method().fit(X, y), np.abs(least_squares_t(X, y)) > 5
        assert clear.any() and model.support_[clear].all() and model.support_[10:].sum() <= 1


@pytest.mark.thorough
def test_so_are_those_on_two_classes():
    X, generator = normal(250, 16)
    y = X[:, :8].sum(axis=1) + generator.logistic(size=250) > 0
    model = sj.LogisticGarrote(polygenic=True).fit(X, y)
    assert np.flatnonzero(model.support_).tolist() == list(range(8))
    assert np.median(np.abs(model.coef_[8:])) > 0.03  # The background is in the predictions.


@pytest.mark.thorough
@pytest.mark.parametrize("method", [sj.LogisticGarrote, sj.AdaptiveShrinkageClassifier])
def test_clear_effects_on_two_classes_are_listed_among_many_lesser_ones(method):
    for seed in (2, 6, 10):
        X = (generator := np.random.default_rng(seed)).normal(size=(400, 40))
        y = generator.random(400) < expit(X @ generator.normal(0, 0.5, 40))
        fit = LogisticRegression(C=1e6).fit(X, y)
        ones, chance = np.c_[X, np.ones(400)], fit.predict_proba(X)[:, 1]
        errors = np.sqrt(np.diag(np.linalg.inv(ones.T * chance * (1 - chance) @ ones)))[:40]
        clear = np.abs(fit.coef_[0]) > 5 * errors
        assert clear.any() and method().fit(X, y).support_[clear].all()


@pytest.mark.thorough
@pytest.mark.parametrize("method", [sj.VariationalGarrote, sj.AdaptiveShrinkage])
def test_a_peak_among_overlapping_ones_is_predicted_as_by_ridge(method):
    generator = np.random.default_rng(7)
    peaks = np.exp(-(((np.arange(250) - np.linspace(0, 250, 15)[:, None]) / 25) ** 2) / 2)
    amounts = generator.normal(size=(1200, 15))
    X, y = (
        amounts @ peaks + generator.normal(0, 1e-3, (1200, 250)),
        10 * amounts[:, 7] + generator.normal(size=1200),
    )
    models = method(), RidgeCV(np.geomspace(1e-8, 1, 30))
    ours, ridge = (np.mean((model.fit(X[:200], y[:200]).predict(X[200:]) - y[200:]) ** 2) for model in models)
    assert ours < 1.3 * ridge


@pytest.mark.parametrize("method", quick([sj.VariationalGarrote, sj.SuSiE], sj.VariationalGarrote))
def test_effects_that_are_clear_only_together_are_listed(method):
    for seed in range(3):
        X, generator = normal(80, 20, seed)
        X += generator.normal(size=(80, 3)) @ generator.normal(size=(3, 20))
        y = X @ np.r_[100, generator.choice([-1, 1], 19)] + generator.normal(size=80)
        clear = np.abs(least_squares_t(X, y)) > 5
        assert clear.sum() > 10 and method().fit(X, y).support_[clear].all()


def test_a_given_gamma_sets_how_long_the_list_is():
    X, generator = normal(250, 30)
    y = X[:, :4] @ [3, 1, 0.5, 0.3] + generator.normal(size=250)
    fits = [sj.VariationalGarrote(gamma, polygenic=False).fit(X, y) for gamma in (-4, -20, -60, -1000)]
    assert [np.flatnonzero(fit.support_).tolist() for fit in fits] == [[0, 1, 2, 3], [0, 1, 2], [0, 1], []]


@pytest.mark.thorough
@pytest.mark.parametrize("method", LISTS)
@pytest.mark.parametrize(("name", "expected"), [("hitters", {"Hits", "CRBI"}), ("birthwt", {"ui"})])
def test_real_tables_have_a_list(data_folder, method, name, expected):
    with np.load(data_folder / f"{name}.npz") as stored:
        X, y = pd.DataFrame(stored["X"], columns=stored["feature_names"]), stored["y"]
    assert expected <= set(method().fit(X, y).summary().index)


@pytest.mark.thorough
def test_a_real_locus_has_the_sets_of_the_published_method(data_folder):
    with np.load(data_folder / "susie_n3.npz") as stored:
        calls, real = stored["X"], stored["Y"]
    X, generator = np.where(calls < 0, calls.clip(0).mean(axis=0), calls), np.random.default_rng(0)
    causes = (X / X.std(axis=0))[:, generator.choice(1001, (6, 3))]
    Y = np.c_[real, 0.3 * causes.sum(axis=2) + generator.normal(size=(574, 6))]
    model, published = sj.SuSiE().fit(X, Y), np.asarray(sj.susie(X, Y).effect_inclusion)[:, 0]
    found = model.credible_sets().groupby(["target", "set"])["feature"]
    assert {target for target, _ in found.groups} == set(range(8))
    for (target, _), members in found:
        assert published[target][:, members].sum(axis=1).max() > 0.9
    assert_allclose(model.inclusion_[:2], sj.susie(X, real).inclusion[:, 0], atol=0.02)


@pytest.mark.thorough
def test_one_strong_locus_of_summary_statistics_is_no_background(data_folder):
    panel = sj.read_plink(data_folder / "plink/eas")[:, :2000]
    X = np.asarray(panel, float)
    X = (X - X.mean(axis=0)) / X.std(axis=0) / len(X) ** 0.5
    alleles = panel.variants.rename(columns={"id": "ID", "counted_allele": "A1", "other_allele": "A2"})
    for seed in range(3):
        generator = np.random.default_rng(seed)
        linkage = X[:, generator.integers(2000)] @ X
        study = alleles[["ID", "A1", "A2"]].assign(Z=10 * linkage + generator.normal(size=len(X)) @ X)
        model = sj.VariationalGarrote().fit(sj.read_summary_statistics(study, panel, n_samples=100_000))
        assert np.abs(linkage[model.support_]).max() > 0.9 and model.background_share_ < 0.02


@pytest.mark.parametrize(
    "estimator", ["VariationalGarrote", pytest.param("LogisticGarrote", marks=pytest.mark.thorough)]
)
def test_folds_beside_a_background_score_the_same_as_lanes_and_in_turn(monkeypatch, estimator):
    effects = np.r_[[1.5] * 3, np.random.default_rng(0).normal(0, 0.05, 1297)]
    X, y, _ = sj.datasets.make_regression(200, 1300, effects=effects)
    y, models = y > 0 if estimator == "LogisticGarrote" else y, []
    for turns in ("true", "false"):
        monkeypatch.setenv("SPARSEJAX_TUNING", f"problems_in_turns={turns},dense_block=2e6")
        models.append(getattr(sj, estimator)(polygenic=True, cv=3, keep=[700]).fit(X, y))
    assert models[0].support_[:3].all() and models[0].path_._background.all()
    # Denser points fit noise, and which local minimum they reach depends on how lanes are scheduled.
    sparse = slice(max(models[0].scores_.argmin() + 2, 15))
    np.testing.assert_allclose(models[1].scores_[sparse], models[0].scores_[sparse], rtol=1e-4)
    np.testing.assert_allclose(models[1].coef_, models[0].coef_, atol=2e-3)
