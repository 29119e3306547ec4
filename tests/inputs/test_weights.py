"""Weights as repeated rows, as a survey's, and by class."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import LeaveOneOut
from sklearn.pipeline import make_pipeline

import sparsejax as sj
from sparsejax.losses import LOSSES
from tests.contract.methods import CLASSIFIERS, ESTIMATORS, outcome
from tests.support import quick

RNG = np.random.default_rng(0)
X = RNG.normal(size=(250, 30))
Y = X[:, 0] + RNG.normal(size=250)
SURVEY, PRECISIONS = RNG.integers(500, 3000, 250), RNG.uniform(5, 40, 250)


def read(model, X, y, weights):
    """The weights that a fit would use, and its `weights_`."""
    _, dataset, described = model._draft(X, y, weights)
    return dataset.weights, described["weights_"]


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("weights", [SURVEY, SURVEY + 0.5, PRECISIONS, PRECISIONS / 1e4], ids=range(4))
def test_every_estimator_scales_other_weights_to_count_the_rows(name, weights):
    model, y = clone(ESTIMATORS[name]), outcome(name, Y)
    model = sj.Ridge() if name == "ridge" else model
    used, reading = read(model, X[:, :6], y, weights)
    assert reading == "relative"
    assert_allclose(used.reshape(250, -1)[:, 0], weights / weights.mean())
    used, reading = read(model.set_params(weights="counts"), X[:, :6], y, weights)
    assert reading == "counts"
    assert_array_equal(used.reshape(250, -1)[:, 0], weights)


SELECTORS = {
    "greedy": sj.GreedySubset(),
    "susie": sj.SuSiE(),
    "garrote": sj.VariationalGarrote(),
    "logistic garrote": sj.LogisticGarrote(),
}


@pytest.mark.parametrize("name", quick(SELECTORS, "greedy"))
def test_a_survey_and_precisions_give_the_answer_for_the_weights_over_their_mean(name):
    for weights in (SURVEY, PRECISIONS):
        model = SELECTORS[name].fit(X, outcome(name, Y), weights)
        scaled = clone(model).set_params(weights="counts").fit(X, outcome(name, Y), weights / weights.mean())
        assert_allclose(model.coef_, scaled.coef_, atol=1e-6)
        assert model.support_[0] and model.support_.sum() <= 3 and model.weights_ == "relative"


def test_small_whole_numbers_are_repeats_unless_told_otherwise():
    weights = np.resize([0, 1, 2, 9], 250)
    assert_array_equal(read(sj.SuSiE(), X, Y, weights)[0], weights)
    used, reading = read(sj.SuSiE(weights="relative"), X, np.c_[Y, Y], np.c_[weights, 1 + weights])
    assert reading == "relative" and used.sum(axis=0) == pytest.approx([187, 250])
    assert [read(sj.SuSiE(), X, Y, np.resize([5, top], 250))[1] for top in (5, 6)] == ["counts", "relative"]
    with pytest.raises(ValueError, match="weights is 'survey'"):
        sj.SuSiE(weights="survey").fit(X, Y)


def test_ridge_weighs_a_given_penalty_against_the_weights_as_they_are():
    model = sj.Ridge(900.0).fit(X, Y, PRECISIONS)
    assert model.weights_ == "counts"
    assert_allclose(model.coef_, Ridge(900).fit(X, Y, PRECISIONS).coef_, atol=1e-8)


@pytest.mark.parametrize("convert", [np.array, scipy.sparse.csr_array, sj.Genotypes])
def test_a_two_by_two_table_is_counts(convert):
    exposed, counts = convert([[1], [1], [0], [0]]), [30, 10**5, 300, 10**7]
    assert read(sj.LogisticLasso(0), exposed, [1, 0, 1, 0], counts)[1] == "counts"


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.integers(2, 7), st.sampled_from([2, 3, 5]))
def test_a_table_of_people_is_counts_and_a_survey_of_them_is_not(seed, columns, levels):
    generator = np.random.default_rng(seed)
    answers = generator.random((20_000, columns)) < generator.uniform(0.2, 0.8, columns)
    people = pd.DataFrame(np.c_[answers, generator.binomial(levels - 1, expit(answers[:, 0] - 1))])
    table = people.value_counts().reset_index().to_numpy()
    assert read(sj.SuSiE(), table[:, :-2], table[:, -2], table[:, -1])[1] == "counts"
    for y in (people[columns][:250], Y, Y.round(2)):
        assert read(sj.SuSiE(), answers[:250], y, SURVEY)[1] == "relative"


def test_a_table_may_have_had_more_columns():
    cells = np.indices((3, 2, 2, 2)).reshape(4, -1).T
    assert read(sj.LogisticLasso(), cells[:, :2], cells[:, 3], SURVEY[:24])[1] == "counts"


def case_table(sites):
    generator = np.random.default_rng(0)
    people = pd.DataFrame(generator.integers(2, size=(20_000, 5)), columns=list("abcde"))
    people["y"] = generator.random(20_000) < expit(0.3 * people["a"] + 0.3 * people["b"] - 1)
    people["site"] = generator.choice(len(sites), 20_000, p=sites)
    return people, people.value_counts().reset_index()


def test_a_table_may_have_empty_cells():
    table = case_table([0.5, 0.497, 0.003])[1]
    assert len(table) < 180
    assert read(sj.LogisticLasso(), table[list("abcde")], table["y"], table["count"])[1] == "counts"


@pytest.mark.parametrize("method", quick([sj.LogisticLasso, sj.LogisticGarrote], sj.LogisticLasso))
def test_a_table_is_tuned_as_its_people_are(method):
    (people, table), columns = case_table([1]), list("abcde")
    expected = LogisticRegression().fit(people[columns], people["y"]).coef_[0]
    assert_allclose(method().fit(table[columns], table["y"], table["count"]).coef_, expected, atol=0.06)


def test_rates_may_be_rounded():
    years = PRECISIONS * 100
    rates = np.random.default_rng(1).poisson(years / 100) / years
    readings = [
        read(sj.PoissonLasso(), X, y, years)[1] for y in (rates.round(5), rates.round(2), 1000 * rates)
    ]
    assert readings == ["counts", "relative", "relative"]


def test_trials_and_exposures_are_counts_for_a_likelihood_and_precisions_for_least_squares():
    trials = SURVEY // 15
    shares = np.random.default_rng(1).binomial(trials, expit(0.3 * X[:, 0])) / trials
    assert read(sj.Lasso(loss=LOSSES["logistic"]), X, shares, trials)[1] == "counts"
    assert read(sj.PoissonLasso(), X, trials / PRECISIONS, PRECISIONS)[1] == "counts"
    assert np.flatnonzero(sj.GreedySubset().fit(X, shares, trials).support_).tolist() == [0]


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_class_weights_come_after_the_reading_and_keep_the_sum(name):
    y = outcome(name, Y - 1)
    model = clone(ESTIMATORS[name]).set_params(class_weight="balanced")
    for weights, total in [(SURVEY, 250), (np.resize([1, 2], 250), 375)]:
        by_class = pd.Series(read(model, X, y, weights)[0]).groupby(y).sum()
        assert_allclose(by_class, total / len(by_class))


@pytest.mark.parametrize("class_weight", ["balanced", {"case": 4}, {"case": 4, "control": 2, "other": 1}])
def test_class_weights_are_scikit_learns(class_weight):
    y = np.where(Y > 1, "case", "control")
    model = sj.LogisticLasso(0, class_weight=class_weight, tol=1e-10).fit(X[:, :3], y)
    peer = LogisticRegression(C=1e12, class_weight=class_weight, solver="newton-cholesky", tol=1e-10)
    peer.fit(X[:, :3], y)
    assert_allclose(model.predict_proba(X[:, :3]), peer.predict_proba(X[:, :3]), atol=1e-4)


@pytest.mark.parametrize(
    ("class_weight", "message"),
    [("even", "Pass 'balanced'"), ({"yes": 2}, r"classes \[False, True\]"), ({True: -1}, "positive")],
)
def test_class_weights_that_make_no_sense_are_refused(class_weight, message):
    with pytest.raises(ValueError, match=message):
        sj.LogisticLasso(class_weight=class_weight).fit(X, Y > 0)


@pytest.mark.parametrize("groups", [None, np.arange(40)])
def test_as_many_folds_as_rows_is_leave_one_out(groups):
    model, dataset, _ = sj.LogisticLasso(cv=40)._draft(X[:40], Y[:40] > 0, None, groups=groups)
    held_out = [np.flatnonzero(rows).tolist() for rows in model._folds(dataset).test]
    assert sorted(held_out) == [rows.tolist() for _, rows in LeaveOneOut().split(X[:40])]


@pytest.mark.parametrize("asker", ["estimator", "selector"])
def test_a_pipeline_routes_groups_and_weights_to_a_selectors_estimator(asker):
    by_row = {"groups": np.arange(250) // 10, "sample_weight": PRECISIONS}
    with sklearn.config_context(enable_metadata_routing=True):
        selector = sj.SelectSupport(sj.Ridge())
        (selector.estimator if asker == "estimator" else selector).set_fit_request(
            groups=True, sample_weight=True
        )
        last = LinearRegression().set_fit_request(sample_weight=False)
        fitted = clone(make_pipeline(selector, last)).fit(X, Y, **by_row)[0]
    assert_array_equal(fitted.estimator_.scores_, sj.Ridge().fit(X, Y, **by_row).scores_)
    assert fitted.weights_ == "relative"
