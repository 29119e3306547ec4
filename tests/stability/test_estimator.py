import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, lars_path, orthogonal_mp
from sklearn.utils.estimator_checks import parametrize_with_checks

import sparsejax as sj
from sparsejax.inference import stability
from tests.support import H, Y, retune

METHODS = {"lasso": sj.Lasso(), "garrote": sj.VariationalGarrote(), "greedy": sj.GreedySubset("omp")}
X, y, coef = sj.datasets.make_regression(120, 32, effects=2)
HALVES = stability.half_samples(np.ones(120, bool), None, 5, np.random.RandomState(0))


def select(method="greedy", max_size=4, **options):
    return sj.StabilitySelection(METHODS.get(method, method), max_size, pairs=5, **options)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.thorough
def test_false_selections_stay_within_the_bound(method):
    false, found = [], []
    for seed in range(20):
        X, y, coef = sj.datasets.make_regression(120, 32, effects=2, seed=seed)
        model = select(method, threshold=0.8).fit(X, y)
        assert model.inclusion_.sum() <= 4 + 1e-9
        false.append(model.support_[coef == 0].sum())
        found.append(model.support_[coef != 0].sum())
    assert model.false_selection_bound_ == pytest.approx(16 / (0.6 * 32))
    assert np.mean(false) <= model.false_selection_bound_ and np.mean(found) > 1.9


@pytest.mark.parametrize("method", METHODS)
def test_a_near_tie_shares_one_place(method):
    twins = X.copy()
    twins[:, 1] = X[:, 0] + 1e-3 * X[:, 1]
    inclusion = select(method, max_size=1).fit(twins, 3 * X[:, 0] + X[:, 2]).inclusion_
    assert inclusion.sum() == pytest.approx(1) and inclusion[:2].sum() == pytest.approx(1)


def centred(rows):
    return X[rows] - X[rows].mean(axis=0), y[rows] - y[rows].mean()


def test_frequencies_are_those_of_a_loop_over_scikit_learn():
    pursuits = [
        orthogonal_mp(A / np.linalg.norm(A, axis=0), b, n_nonzero_coefs=4) for A, b in map(centred, HALVES)
    ]
    np.testing.assert_allclose(select().fit(X, y).inclusion_, np.mean(np.array(pursuits) != 0, axis=0))
    # Two features that enter between the same two points of the grid may swap places.
    lassos = [lars_path(*centred(rows), method="lasso", max_iter=4)[2][:, -1] for rows in HALVES]
    difference = select("lasso").fit(X, y).inclusion_ - np.mean(np.array(lassos) != 0, axis=0)
    assert np.abs(difference).sum() <= 0.6


@pytest.mark.thorough
def test_chunks_and_targets_do_not_change_the_answer(monkeypatch):
    targets = np.column_stack([y, np.full(120, 7), X[:, 5] + 0.1 * y])
    retune(monkeypatch, chunk_entries=10 * 100 * (256 + 32))
    model = select().fit(X, targets)
    for target in (0, 2):
        np.testing.assert_array_equal(
            model.inclusion_[target], select().fit(X, targets[:, target]).inclusion_
        )
    assert not model.inclusion_[1].any() and model.intercept_[1] == 7
    retune(monkeypatch, chunk_entries=4 * 100 * (256 + 32))
    np.testing.assert_array_equal(select().fit(X, y).inclusion_, model.inclusion_[0])


@pytest.mark.thorough
def test_the_stable_set_is_refitted_and_reported_by_name():
    frame = pd.DataFrame(X + 100).add_prefix("gene").assign(gene0=1.0)
    weights = np.tile([1, 2, 0, 1], 30)
    estimator = sj.GreedySubset("omp", keep=["gene1"])
    model = select(estimator, None, threshold=0.9).fit(frame, np.where(weights, y, np.nan), weights)
    model = pickle.loads(pickle.dumps(model))
    names = [f"gene{j}" for j in sorted({1, *np.flatnonzero(coef)})]
    assert estimator.max_size is None and model.max_size_ == 4 and model.inclusion_[0] == 0
    assert model.false_selection_bound_ == pytest.approx(16 / (0.8 * 30))
    assert (
        model.get_feature_names_out().tolist() == names
        and (model.summary().loc[names, "inclusion"] == 1).all()
    )
    expected = LinearRegression().fit(frame[names], y, weights).predict(frame[names])
    np.testing.assert_allclose(model.predict(frame), expected)
    np.testing.assert_array_equal(model.transform(frame), frame[names])


def test_a_given_size_is_used_and_the_seed_matters():
    assert select(sj.GreedySubset("omp", size=3)).fit(X, y).inclusion_.sum() == pytest.approx(3)
    assert (select(random_state=1).fit(X, y).inclusion_ != select().fit(X, y).inclusion_).any()


def test_a_given_grid_may_be_in_any_order():
    alphas = np.geomspace(2, 0.02, 7)
    down, up = (select(sj.Lasso(alphas=grid)).fit(X, y).inclusion_ for grid in (alphas, alphas[::-1]))
    assert down.sum() == pytest.approx(4) and (down == up).all()


@pytest.mark.thorough
def test_excluded_features_do_not_count_towards_the_bound():
    model = select(sj.Lasso(penalty_factor=np.repeat([1, np.inf], 16))).fit(X, y)
    assert model.false_selection_bound_ == pytest.approx(5) and not model.inclusion_[16:].any()


def test_unfinished_fits_warn():
    with pytest.warns(ConvergenceWarning, match="of 10 half-samples .* max_steps"):
        select(sj.VariationalGarrote(max_steps=1)).fit(X, y)


@pytest.mark.parametrize(
    ("options", "arguments", "error", "message"),
    [
        ({"estimator": LinearRegression()}, {}, TypeError, "Pass sj.Lasso"),
        ({"estimator": sj.Lasso(init=object())}, {}, ValueError, "both halves"),
        ({"threshold": 0.5}, {}, ValueError, "above 0.5"),
        ({"max_size": 0}, {}, ValueError, "max_size is 0"),
        ({"pairs": 2.5}, {}, ValueError, "pairs is 2.5"),
        ({}, {"groups": [0, 0, 1, 1]}, ValueError, "from 2 groups"),
        ({}, {"groups": [0, 1]}, ValueError, "groups has shape"),
        ({}, {"sample_weight": [1, 1, 1, 0]}, ValueError, "from 3 samples"),
    ],
)
def test_bad_input(options, arguments, error, message):
    with pytest.raises(error, match=message):
        clone(select()).set_params(**options).fit(H, Y, **arguments)


SPLIT = "A row goes into a half with its whole weight, but repeated rows are split at random."


@pytest.mark.filterwarnings("ignore:No features were selected")
@parametrize_with_checks(
    [select()],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": SPLIT for kind in ("dense", "sparse")
    },
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
