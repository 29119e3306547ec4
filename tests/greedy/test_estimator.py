"""GreedySubset. Estimators pad small problems to one shape, so these share a few programs."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold
from sklearn.utils.estimator_checks import parametrize_with_checks

import sparsejax as sj
from tests.greedy import reference
from tests.greedy.reference import correlated, with_decoy
from tests.support import DENSEST, H, Y, a, b, c, compilations, stack

CRITERIA = ["aic", "bic", "ebic", "mdl"]
ZERO = np.zeros(4)


@pytest.mark.parametrize("method", ["sbr", "forward", "omp"])
@pytest.mark.parametrize(
    ("X", "y", "size", "coef", "intercept"),
    [
        (H, Y, 1, [3, 0, 0], 10),
        (H, Y, 3, [3, 1, 0], 10),
        (np.column_stack([a, ZERO, b]), Y, 3, [3, 0, 1], 10),
        (np.column_stack([a, ZERO + 5, b]), Y, 3, [3, 0, 1], 10),
        (np.column_stack([a, a, b]), Y, 3, [3, 0, 1], 10),
        (np.column_stack([a, a + 0.01 * b]), Y, 2, [-97, 100], 10),
        (H, ZERO + 7, 2, [0, 0, 0], 7),
        ([[0], [2], [4], [6]], [1, 5, 9, 13], 1, [2], 1),
        (scipy.sparse.csr_matrix(H + 1), Y, 2, [3, 1, 0], 6),
    ],
    ids=["one", "exact", "zero", "constant", "duplicate", "collinear", "constant y", "integers", "sparse"],
)
def test_known_answers(method, X, y, size, coef, intercept):
    model = sj.GreedySubset(method, size).fit(X, y)
    assert_allclose(model.coef_, coef, atol=1e-8)
    assert_allclose(model.intercept_, intercept)
    assert_array_equal(model.support_, np.array(coef) != 0)
    assert model.size_ == np.count_nonzero(coef) and model.scores_ is None


@pytest.mark.parametrize(("X", "coef"), [(H.astype(np.float32), [3, 1, 0]), (H > 0, [6, 2, 0])])
def test_narrow_types_are_fitted_in_float32(X, coef):
    model = sj.GreedySubset(size=2).fit(X, Y)
    assert model.coef_.dtype == np.float32
    assert_allclose(model.coef_, coef, atol=1e-4)


def test_a_strong_kept_column_hides_nothing():
    frame = pd.DataFrame(H, columns=["a", "b", "c"])
    model = sj.GreedySubset(size=2, keep=["c"]).fit(frame, Y + 100 * c)
    assert_allclose(model.coef_, [3, 1, 100])
    assert model.size_ == 2 and model.summary().index.tolist() == ["c", "a", "b"]
    with pytest.raises(ValueError, match=r"\['b', 'a'\]"):
        model.predict(frame[["b", "a", "c"]])


@pytest.mark.parametrize("method", ["sbr", "forward", "omp"])
@pytest.mark.parametrize("select", CRITERIA)
def test_every_criterion_finds_a_noise_free_model(method, select):
    model = sj.GreedySubset(method, select=select).fit(stack(H), stack(10 + 2 * a))
    assert model.support_.tolist() == [True, False, False]


def test_bic_is_its_formula():
    X, y = correlated()
    model = sj.GreedySubset("forward", select="bic").fit(X, y)
    chosen = reference.forward(X, y, 12)
    expected = [40 * np.log(reference.rss(X, y, chosen[:k]) / 40) + (k + 1) * np.log(40) for k in range(13)]
    assert_allclose(model.scores_, expected)
    assert model.size_ == np.argmin(expected)


@pytest.mark.parametrize("weight", [1, 100])
@pytest.mark.parametrize("select", CRITERIA)
def test_a_criterion_never_interpolates(select, weight):
    X, y, _ = sj.datasets.make_regression(13, 32, effects=2)
    model = sj.GreedySubset(select=select).fit(X, y, np.full(13, weight))
    assert model.path_.rss.min() < 1e-4 * model.path_.rss[0]
    assert model.size_ <= 6 and np.isinf(model.scores_[7:]).all()


def test_sbr_finds_a_size_on_the_way_back():
    X, y = with_decoy()
    assert np.flatnonzero(sj.GreedySubset(size=2).fit(X, y).support_).tolist() == [0, 1]
    assert np.flatnonzero(sj.GreedySubset().fit(X, y).support_).tolist() == [0, 1]
    assert sj.GreedySubset("forward", 2).fit(X, y).support_[2]


def test_cross_validation_matches_a_loop_over_folds():
    X, y = correlated()
    X[:, 11] = np.arange(40) == 0  # Constant in the first fold's training rows.
    model = sj.GreedySubset("forward", select="cv", cv=KFold(5), max_size=6).fit(X, y)
    errors = np.zeros(7)
    for train, test in KFold(5).split(X):
        chosen = reference.forward(X[train], y[train], 6)
        for size in range(7):
            (intercept, *coef), _ = reference.least_squares(X[train], y[train], chosen[:size])
            errors[size] += np.sum((y[test] - intercept - X[test][:, chosen[:size]] @ coef) ** 2) / 40
    assert_allclose(model.scores_, errors)
    assert model.size_ == np.argmin(errors)


def test_penalties_that_hit_the_cap_cannot_be_chosen():
    X, y = with_decoy()
    model = sj.GreedySubset(alphas=[0, 0.01, 10, 0.002], max_size=4).fit(X, y)
    assert model.path_.status[0] == sj.Status.MAX_SIZE and np.isinf(model.scores_[0])
    assert (model.alpha_, model.size_) == (0.01, 2)


def test_max_rss_sets_the_size_and_warns_if_it_is_missed():
    assert sj.GreedySubset("omp", max_rss=4.5).fit(H, Y).size_ == 1
    with pytest.warns(ConvergenceWarning, match="Raise max_size"):
        assert sj.GreedySubset("omp", max_rss=1, max_size=1).fit(H, Y).size_ == 1


def test_new_estimators_of_one_shape_compile_nothing():
    sj.GreedySubset(size=1).fit(*correlated())
    with compilations() as seen:
        models = [sj.GreedySubset(size=1 + seed % 10).fit(*correlated(seed)) for seed in range(20)]
    assert not seen and [model.size_ for model in models] == [*range(1, 11)] * 2
    assert_array_equal(pickle.loads(pickle.dumps(models[3])).path_.coef, models[3].path_.coef)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "backward"}, "method is 'backward'. Pass one of"),
        ({"size": -1}, "size holds -1"),
        ({"size": 1.5}, "size holds 1.5. Pass a whole number"),
        ({"size": [1, 2]}, "size has shape"),
        ({"size": 3, "max_size": 2}, "size is 3, but max_size is 2"),
        ({"size": 1, "max_rss": 2}, "size and max_rss each"),
        ({"max_rss": -2}, "max_rss holds -2"),
        ({"alphas": [1, -1]}, "alphas holds -1 at position 1"),
        ({"alphas": [1], "method": "omp"}, "has no penalty"),
        ({"select": "cv", "cv": 10}, "cv=10 folds cannot be made from 4"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        sj.GreedySubset(**options).fit(H, Y)


@pytest.mark.filterwarnings(DENSEST)
@parametrize_with_checks([sj.GreedySubset()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_choosing_every_feature_does_not_warn_of_denser_models():
    X, y, _ = sj.datasets.make_regression(60, 3, effects=[1, -3, 2])
    assert sj.GreedySubset("forward").fit(X, y).size_ == 3


def test_a_refit_keeps_nothing_of_the_last_fit():
    model = sj.GreedySubset(alphas=[0.1], select="bic").fit(stack(H), stack(Y))
    assert model.alpha_ == 0.1
    assert not hasattr(model.set_params(alphas=None, size=1).fit(stack(H), stack(Y)), "alpha_")
