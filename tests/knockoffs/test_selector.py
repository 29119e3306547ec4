"""`SelectSupport` in pipelines, and stability selection of a classifier."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.metrics import get_scorer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import sparsejax as sj
from tests.knockoffs.test_estimator import COEF, FRAME, N, X, y

SITE = np.random.default_rng(2).choice(["a", "b", "c"], N, p=[0.5, 0.25, 0.25])
TABLE = FRAME.iloc[:, :28].assign(site=SITE).set_axis(np.arange(N) + 100)
TARGET = y + 4 * (SITE == "c")


def test_a_pipeline_gets_the_selected_columns_and_indicators():
    pipeline = make_pipeline(sj.SelectSupport(sj.Lasso(0.3)), LinearRegression()).fit(TABLE, TARGET)
    selector = pickle.loads(pickle.dumps(pipeline[0]))
    expected = TABLE.iloc[:, :28:5].assign(**{"site=c": (SITE == "c").astype(np.int8)})
    pd.testing.assert_frame_equal(selector.transform(TABLE), expected)
    assert list(selector.get_feature_names_out()) == list(expected)
    assert (selector.get_support() == sj.Lasso(0.3).fit(TABLE, TARGET).support_).all()
    np.testing.assert_allclose(pipeline[1].coef_, LinearRegression().fit(expected, TARGET).coef_)
    with pytest.raises(ValueError, match="same order"):
        selector.transform(TABLE.iloc[:, ::-1])
    assert not hasattr(selector.fit(X, y), "feature_names_in_")


@pytest.mark.parametrize("selector", [sj.SelectSupport, sj.StabilitySelection, sj.Knockoffs])
@pytest.mark.parametrize("frame", [FRAME, TABLE], ids=["numbers", "text"])
def test_an_array_of_records_is_selected_from_as_its_frame_is(selector, frame):
    records = frame.to_records(index=False)
    found, expected = (selector(sj.Lasso(0.3)).fit(table, y) for table in (records, frame))
    assert list(found.get_feature_names_out()) == list(expected.get_feature_names_out()) != []
    np.testing.assert_array_equal(found.transform(records), expected.transform(frame))


def test_a_frozen_estimator_is_not_fitted_again():
    model = sj.Lasso(0.3).fit(X, y)
    np.testing.assert_array_equal(sj.SelectSupport(FrozenEstimator(model)).fit_transform(X, 0 * y), X[:, ::5])
    with pytest.raises(TypeError, match="SelectFromModel"):
        sj.SelectSupport(LinearRegression()).fit(X, y)


@pytest.mark.thorough
def test_small_coefficients_outside_the_support_are_dropped():
    selector = sj.SelectSupport(sj.VariationalGarrote(-6.0)).fit(X, y)
    assert selector.estimator_.coef_[COEF == 0].any()
    np.testing.assert_array_equal(selector.transform(X), X[:, ::5])


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore:No features were selected")
@parametrize_with_checks([sj.SelectSupport(sj.Lasso(0.01))])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_stability_selection_is_a_classifier_if_its_estimator_is():
    around_classes, around_numbers = map(sj.StabilitySelection, (sj.LogisticLasso(), sj.Lasso()))
    assert is_classifier(around_classes) and hasattr(around_classes, "predict_proba")
    assert not is_classifier(around_numbers) and not hasattr(around_numbers, "predict_proba")


@pytest.mark.thorough
def test_stability_selection_gives_probabilities():
    labels = np.where(y > 0, "yes", "no")
    model = sj.StabilitySelection(sj.LogisticLasso(), 6, pairs=5).fit(X, labels)
    chance = expit(X @ model.coef_ + model.intercept_)
    np.testing.assert_allclose(model.predict_proba(X), np.c_[1 - chance, chance], atol=1e-5)
    assert get_scorer("roc_auc")(model, X, labels) > 0.85
