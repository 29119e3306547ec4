"""The estimators of counts, times and classes, scorers, and text columns."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import log_loss, mean_poisson_deviance, roc_auc_score
from sklearn.model_selection import KFold, PredefinedSplit
from sklearn.utils.estimator_checks import parametrize_with_checks

import sparsejax as sj
from tests.outcomes.reference import COUNTS, EVENT, LABELS, OFFSET, SIGNAL, TIME, X, partial_likelihood
from tests.support import DENSEST

pl = pytest.importorskip("polars")

SURVIVAL = pd.DataFrame({"event": EVENT, "time": TIME})
NAMES = np.array(["lung", "colon", "skin"])[LABELS]
pytestmark = pytest.mark.filterwarnings(DENSEST)  # These grids are short.
FOLDS = list(KFold(3).split(X))
TUNED = {"alphas": [0.1, 0.02], "cv": FOLDS, "tol": 1e-9}


def by_hand(model, y, loss, **more):
    """Each α's held-out loss, from separate fits."""
    scores = np.zeros(2)
    for point, alpha in enumerate(TUNED["alphas"]):
        for train, test in FOLDS:
            fit = model(alpha, tol=1e-9).fit(X, y, np.isin(np.arange(120), train), **more)
            scores[point] += loss(fit, train, test) / 3
    return scores


@parametrize_with_checks(
    [sj.PoissonLasso(0.01, standardize=True), sj.LogisticGarrote(-4.0)],
    expected_failed_checks=lambda model: (
        {"check_regressor_multioutput": "Its y is negative."} if isinstance(model, sj.PoissonLasso) else {}
    ),
)
@pytest.mark.thorough
def test_scikit_learn_conventions(estimator, check):
    if "equivalence" in check.func.__name__:  # It compares two fits to seven digits.
        estimator = clone(estimator).set_params(tol=1e-12 if hasattr(estimator, "alpha") else 1e-9)
    check(estimator)


def test_counts_are_tuned_by_deviance():
    model = sj.PoissonLasso(**TUNED).fit(X, COUNTS, offset=OFFSET)

    def deviance(fit, train, test):
        return mean_poisson_deviance(COUNTS[test], fit.predict(X[test], offset=OFFSET[test])) / 2

    assert_allclose(model.scores_, by_hand(sj.PoissonLasso, COUNTS, deviance, offset=OFFSET), rtol=1e-4)
    assert_allclose(model.predict(X, offset=OFFSET).sum(), COUNTS.sum())
    assert_allclose(model.summary()["rate_ratio"], np.exp(model.summary()["coef"]))
    assert model.score(X, COUNTS, offset=OFFSET) > 0.4
    assert_allclose(model.predict(X, offset=0) * np.exp(OFFSET), model.predict(X, offset=OFFSET))


def test_times_are_tuned_by_the_partial_deviance_of_all_rows_less_the_training_rows():
    def deviance(risk, rows):
        ties = np.unique(TIME[rows][EVENT[rows] > 0], return_counts=True)[1]
        return -ties @ np.log(ties) - partial_likelihood(TIME[rows], EVENT[rows], risk[rows])

    def loss(fit, train, test):
        risk = fit.predict(X)
        return (deviance(risk, slice(None)) - deviance(risk, train)) / 40

    model = sj.CoxLasso(**TUNED).fit(X, SURVIVAL[["time", "event"]])
    assert_allclose(model.scores_, by_hand(sj.CoxLasso, SURVIVAL, loss), rtol=1e-4)
    assert model.intercept_ == 0 and "hazard_ratio" in model.summary()
    concordances = by_hand(
        sj.CoxLasso, SURVIVAL, lambda fit, _, test: fit.score(X[test], SURVIVAL.iloc[test])
    )
    assert_allclose(
        model.set_params(scoring="concordance").fit(X, SURVIVAL).scores_, -concordances, atol=2e-3
    )


def test_weighted_times_with_ties_have_the_scores_and_errors_of_glmnet():
    weights, folds = 1 + np.arange(120) % 3 / 2, PredefinedSplit(np.arange(120) % 5)
    model = sj.CoxLasso(alphas=[0.3, 0.15, 0.05, 0.01], cv=folds, tol=1e-9).fit(X, SURVIVAL, weights)
    # cv.glmnet 5.0's cvm and cvsd, with standardize = FALSE and cox.ties = "breslow".
    assert_allclose(2 * model.scores_, [3.76228, 3.55046, 3.31696, 3.38051], rtol=1e-3)
    assert_allclose(2 * model.scores_se_, [0.15312, 0.12384, 0.12932, 0.1436], rtol=1e-2)


def test_cox_predictions_are_scikit_survivals():
    peer = pytest.importorskip("sksurv.linear_model").CoxPHSurvivalAnalysis(alpha=12)
    records = SURVIVAL.to_records(index=False)
    model = pickle.loads(pickle.dumps(sj.CoxLasso(0.1, l1_ratio=0, tol=1e-13).fit(X + 3, records)))
    peer.fit(X + 3, records)
    assert_allclose(model.predict(X), peer.predict(X), atol=1e-4)
    assert model.score(X, records) == pytest.approx(peer.score(X, records))
    times = [1, 2.5, 30]
    assert_allclose(
        model.predict_survival(X[:5] + 3, times),
        [curve(times) for curve in peer.predict_survival_function(X[:5] + 3)],
        atol=1e-4,
    )
    assert (model.predict_survival(X[:5], [0]) == 1).all()


@pytest.mark.thorough
def test_several_classes():
    model = sj.LogisticLasso(**TUNED).fit(X, NAMES)
    expected = by_hand(
        sj.LogisticLasso, NAMES, lambda fit, _, test: log_loss(NAMES[test], fit.predict_proba(X[test]))
    )
    assert_allclose(model.scores_, expected, rtol=1e-4)
    assert model.coef_.shape == (3, 10) and model.support_.shape == (10,) and model.intercept_.shape == (3,)
    assert_allclose(
        model.predict_proba(X).mean(axis=0), [np.mean(name == NAMES) for name in model.classes_], atol=1e-6
    )
    assert_array_equal(model.predict(X), model.classes_[model.predict_proba(X).argmax(axis=1)])
    assert model.summary()["class"].value_counts().tolist() == [model.support_.sum()] * 3
    assert model.fit(X, LABELS > 0).coef_.shape == (10,)


def test_scoring():
    y = NAMES == "lung"
    expected = by_hand(
        sj.LogisticLasso, y, lambda fit, _, test: roc_auc_score(y[test], fit.decision_function(X[test]))
    )
    assert_allclose(sj.LogisticLasso(scoring="roc_auc", **TUNED).fit(X, y).scores_, -expected)
    plain, named = (
        sj.Lasso(scoring=name, **TUNED).fit(X, SIGNAL) for name in (None, "neg_mean_squared_error")
    )
    assert_allclose(named.scores_, plain.scores_)
    with pytest.raises(ValueError, match="scoring needs held-out rows"):
        sj.GreedySubset(scoring="r2").fit(X, SIGNAL)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (sj.PoissonLasso(), COUNTS - 1, "A count cannot be negative"),
        (sj.PoissonLasso(), 0 * COUNTS, "Every count or amount of y is 0"),
        (sj.CoxLasso(), SURVIVAL.assign(event=False), "no events"),
        (sj.CoxLasso(), SURVIVAL.assign(event=LABELS), r"y\['event'\] holds 2"),
        (sj.CoxLasso(), TIME, "an event and a time"),
        (sj.LogisticLasso(), np.append(NAMES[1:], "bone"), "one row of the class 'bone'"),
        (
            sj.LogisticLasso(cv=3 * [(np.flatnonzero(LABELS), np.arange(9))]),
            NAMES,
            "no row of the class 'lung'",
        ),
        (sj.LogisticGarrote(), NAMES, "Only binary"),
        (sj.Lasso(lower=0.1), COUNTS, "bounds of at most 0"),
    ],
)
def test_bad_input_names_its_cause(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


@pytest.mark.parametrize(
    "model", [sj.LogisticLasso(0.01), sj.LogisticGarrote(-4.0)], ids=["lasso", "garrote"]
)
def test_separable_classes(model):
    labels = np.digitize(X[:, 0], [0] if hasattr(model, "gamma") else [-0.5, 0.5])
    model.fit(X, labels)
    assert model.path_.converged.all() and np.isfinite(model.coef_).all()
    assert model.score(X, labels) > 0.95 and model.support_[0]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (sj.PoissonLasso(), COUNTS),
        (sj.CoxLasso(), SURVIVAL),
        (sj.LogisticLasso(), NAMES),
        (sj.LogisticGarrote(), NAMES == "lung"),
    ],
    ids=["poisson", "cox", "classes", "garrote"],
)
def test_stability_selection_takes_any_loss(model, y):
    selector = sj.StabilitySelection(model, 4, pairs=4, progress=False).fit(X, y)
    assert selector.support_[:2].all() and selector.support_.sum() <= 4
    assert not selector.coef_[..., ~selector.support_].any()
    assert selector.score(X, y) > 0.25 and len(selector.summary()) == np.count_nonzero(selector.coef_)


FRAME = pd.DataFrame(
    {"age": X[:, 0], "site": NAMES, "arm": pd.Categorical(np.where(EVENT, "drug", "placebo"))}
)
TRAIT = X[:, 0] + 2 * (NAMES == "skin") + X[:, 9] / 10


@pytest.mark.parametrize("table", [FRAME, pl.DataFrame(FRAME.to_dict("list"))], ids=["pandas", "polars"])
def test_text_columns_become_indicators(table):
    model = sj.Lasso(0.05, penalty_factor={"site": 1, "age": 0, "arm": 2}, tol=1e-9).fit(table, TRAIT)
    dummies = pd.get_dummies(FRAME, prefix_sep="=").drop(columns="arm=placebo")
    expected = sj.Lasso(0.05, penalty_factor=[0, 1, 1, 1, 2], tol=1e-9).fit(dummies, TRAIT)
    pd.testing.assert_frame_equal(model.summary().drop(columns="reference"), expected.summary())
    assert model.feature_names_in_.tolist() == list(FRAME)
    assert_allclose(model.predict(table[:1]), expected.predict(dummies[:1]))
    with pytest.raises(ValueError, match="'bone' at row 0, column 'site', a level that the fit never saw"):
        model.predict(FRAME.assign(site="bone"))


def test_a_text_column_is_one_group_and_can_be_kept():
    table = sj.GroupLasso(alpha=0.1).fit(FRAME, TRAIT).summary()
    assert sorted(table["group"]) == ["age", "site", "site", "site"]
    assert "arm=drug" in sj.Lasso(9, keep="arm").fit(FRAME, TRAIT).summary().index


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([None, *NAMES[1:]], "missing at row 0"),
        ([f"p{row}" for row in range(120)], "as an id would"),
        (["n/a", *map(str, X[1:, 1])], "'n/a'"),
    ],
)
def test_text_that_is_no_category_is_refused(column, message):
    with pytest.raises(ValueError, match=message):
        sj.Lasso(0.1).fit(FRAME.assign(site=column), TRAIT)
