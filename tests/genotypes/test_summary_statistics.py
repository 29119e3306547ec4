"""Summary statistics give the standardised answers of their data, or say why they cannot."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import sparsejax as sj


def summarise(X, y):
    marginal = np.corrcoef(X.T, y)[-1, :-1]
    return marginal * np.sqrt((len(y) - 2) / (1 - marginal**2)), np.corrcoef(X.T), len(y)


def study(rows, seed=0):
    X, y, _ = sj.datasets.make_regression(rows, 30, effects=3, correlation=0.8, seed=seed)
    X[:, 1] = X[:, 0]
    return (X - X.mean(axis=0)) / X.std(axis=0), (y - y.mean()) / y.std()


@pytest.mark.parametrize(
    "model",
    [
        sj.Lasso(0.05, standardize=True, tol=1e-10),
        sj.VariationalGarrote(-6.0, tol=1e-7),
        sj.SuSiE(tol=1e-7),
        sj.GreedySubset(),
    ],
    ids=repr,
)
@settings(max_examples=6)
@given(st.sampled_from([25, 200]), st.integers(0, 50))
def test_the_answers_are_those_of_the_standardised_data(model, rows, seed):
    X, y = study(rows, seed)
    expected = model.fit(X, y).predict(X)
    assert_allclose(model.fit(sj.SummaryStatistics(*summarise(X, y))).predict(X), expected, atol=1e-3)


def test_a_path_function_takes_them():
    X, y = study(200)
    path = sj.lasso_path(sj.SummaryStatistics(*summarise(X, y)), None)
    assert_allclose(path.predict(X), sj.lasso_path(X, y).predict(X), atol=0.02)


@pytest.mark.parametrize("model", [sj.Lasso(), sj.VariationalGarrote()], ids=repr)
def test_ebic_stands_in_for_cross_validation(model):
    X, y = study(200)
    model.fit(sj.SummaryStatistics(*summarise(X, y), [f"rs{j}" for j in range(30)]))
    assert model.select_ == "ebic" and model.summary().index[0].startswith("rs")
    if isinstance(model, sj.VariationalGarrote):
        assert_array_equal(model.support_, sj.GreedySubset().fit(X, y).support_)


def test_a_small_panel_rounded_to_three_places_works():
    X, y, coef = sj.datasets.make_regression(5000, 30, effects=2, correlation=0.5, noise=6)
    z, _, samples = summarise(X[:4975], y[:4975])
    S = sj.SummaryStatistics(z, np.corrcoef(X[4975:].T).round(3), samples)
    assert S.shrinkage > 0 and sj.SuSiE().fit(S).support_[coef != 0].all()


def test_a_swapped_allele_is_named_and_labels_are_matched():
    X, y, coef = sj.datasets.make_regression(2000, 40, effects=1, correlation=0.9, noise=3)
    (z, R, samples), names = summarise(X, y), np.array([f"rs{j}" for j in range(40)])
    frame, swapped = pd.DataFrame(R, names, names), abs(coef.argmax() - 1)
    shuffled = sj.SummaryStatistics(pd.Series(z, names), frame.iloc[::-1, ::-1], samples)
    assert_allclose(
        shuffled._table.T @ shuffled._table,
        (plain := sj.SummaryStatistics(z, R, samples)._table).T @ plain,
        atol=1e-9,
    )
    z[swapped] *= -1
    with pytest.raises(ValueError, match=f"other sign: 'rs{swapped}'"):
        sj.SummaryStatistics(z, frame, samples)


@pytest.mark.parametrize(
    ("z", "R", "samples", "message"),
    [
        ([1, np.nan], np.eye(2), 99, "z is not finite at the variant 'x1'"),
        ([1, 2], 2 * np.eye(2), 99, "1 on its diagonal"),
        ([1, 2], [[1, 0.5], [0, 1]], 99, "not symmetric"),
        ([1, 2], np.eye(3), 99, "z has shape"),
        ([1, 2], np.eye(2), 2, "n_samples is 2"),
    ],
)
def test_bad_statistics(z, R, samples, message):
    with pytest.raises(ValueError, match=message):
        sj.SummaryStatistics(z, R, samples)


@pytest.mark.parametrize(
    "model", [sj.LogisticLasso(), sj.PoissonLasso(), sj.StabilitySelection(sj.Lasso())], ids=repr
)
def test_methods_that_need_rows_refuse_them(model):
    with pytest.raises(ValueError, match="Summary statistics"):
        model.fit(sj.SummaryStatistics([1, 2], np.eye(2), 99), None)


def test_the_tiny_eigenvalues_of_tight_linkage_are_kept():
    X, y, _ = sj.datasets.make_regression(400, 300, effects=3, correlation=0.995, noise=1.5, seed=2)
    r = np.corrcoef(X.T, y)[-1, :-1]
    S = sj.SummaryStatistics(r * np.sqrt(398 / (1 - r**2)), np.corrcoef(X.T), 400)
    np.testing.assert_allclose(sj.SuSiE().fit(S).inclusion_, sj.SuSiE().fit(X, y).inclusion_, atol=1e-5)
