"""VariationalGarrote, and through it what all estimators share."""

import itertools
import pickle
import sys

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import sparsejax as sj
from tests.support import H, Y, a, b, c, compilations, retune, stack

pl = pytest.importorskip("polars")


X, y, coef = sj.datasets.make_regression(100, 20, effects=3, correlation=0.3)
frame = pd.DataFrame(X, columns=[f"gene{j}" for j in range(20)])


def fit(X, y, gamma=-2, **options):
    return sj.VariationalGarrote(gamma, **options).fit(X, y)


@pytest.mark.parametrize(
    ("X", "y", "options", "coef", "intercept"),
    [
        (H, Y, {}, [3, 1, 0], 10),
        (H.tolist(), Y.tolist(), {}, [3, 1, 0], 10),
        (H.astype(np.float32), Y, {}, [3, 1, 0], 10),
        (H.astype(np.int8), Y, {"dtype": "float64"}, [3, 1, 0], 10),
        (np.c_[a, 0 * a, b], Y, {}, [3, 0, 1], 10),
        (np.c_[a, 0 * a + 0.1, b], Y, {}, [3, 0, 1], 10),
        (H, 0 * Y + 7, {}, [0, 0, 0], 7),
        ([[0], [2], [4], [6]], [1, 5, 9, 13], {}, [2], 1),
        (H > 0, Y, {}, [6, 2, 0], 6),
        (scipy.sparse.csr_matrix(H + 1), Y, {}, [3, 1, 0], 6),
        (scipy.sparse.csc_array(H + 1), Y, {}, [3, 1, 0], 6),
        (stack(H), stack(Y + 100 * c), {"keep": [2]}, [3, 1, 100], 10),
        (stack(H), stack(10 + 2 * a), {}, [2, 0, 0], 10),
        (stack(H), stack(10 + 2 * a), {"gamma": None}, [2, 0, 0], 10),
        (stack(H), stack(Y - 10), {"fit_intercept": False}, [3, 1, 0], 0),
    ],
)
@pytest.mark.thorough
def test_noise_free_answers(X, y, options, coef, intercept):
    model = fit(X, y, **options)
    assert_allclose(model.coef_, coef, atol=1e-4)
    assert_allclose(model.intercept_, intercept, atol=1e-4)
    assert_array_equal(model.support_, np.array(coef) != 0)


def test_duplicates_share_one_effect():
    first, second, third = fit(stack(np.c_[a, a, b]), stack(Y)).coef_
    assert_allclose([first + second, third], [3, 1], atol=1e-6)


def test_scores_are_those_of_separate_fits():
    model = sj.VariationalGarrote(tol=1e-8).fit(X, y)
    errors = []
    for train, test in KFold(5, shuffle=True, random_state=0).split(X):
        fold = sj.VariationalGarrote(model.path_.gammas[30], tol=1e-8).fit(X[train], y[train])
        errors.append(np.mean((fold.predict(X[test]) - y[test]) ** 2))
    assert_allclose(model.scores_[30], np.mean(errors), rtol=1e-6)
    assert_allclose(model.scores_se_[30], np.std(errors, ddof=1) / np.sqrt(5), rtol=1e-5)
    assert_allclose(model.coef_, fit(X, y, model.gamma_, tol=1e-8).coef_, atol=1e-6)

    sparser = sj.VariationalGarrote(select="cv_1se").fit(X, y)
    assert sparser.gamma_ < model.gamma_
    assert_array_equal(sparser.support_, coef != 0)


def test_groups_stay_together():
    groups = np.array(list("abcdefghij") * 10)
    splits = list(GroupKFold(5, shuffle=True, random_state=0).split(X, y, groups))
    assert_allclose(
        sj.VariationalGarrote().fit(X, y, groups=groups).scores_, fit(X, y, None, cv=splits).scores_
    )


@pytest.mark.thorough
def test_a_single_hold_out_split():
    split = np.arange(70), np.arange(70, 100)
    model = fit(X, y, None, cv=[split], tol=1e-8)
    losses = (fit(X[:70], y[:70], model.gamma_, tol=1e-8).predict(X[70:]) - y[70:]) ** 2
    best = np.flatnonzero(model.path_.gammas == model.gamma_)
    assert_allclose(model.scores_[best], losses.mean(), rtol=1e-6)
    assert_allclose(model.scores_se_[best], losses.std(ddof=1) / np.sqrt(30), rtol=1e-6)
    assert_array_equal(fit(X, y, None, cv=split, tol=1e-8).scores_, model.scores_)


@pytest.mark.parametrize("keep", [None, [2]])
@pytest.mark.thorough
def test_a_column_that_is_constant_in_one_fold(keep):
    rare = X.copy()
    rare[:, 2] = 0.1 + (np.arange(100) == 4)
    model = fit(rare, y, None, keep=keep)
    assert np.isfinite(model.scores_).all()
    assert model.support_[coef != 0].all()


@pytest.mark.thorough
def test_many_targets_are_tuned_apart_in_chunks(monkeypatch):
    retune(monkeypatch, chunk_entries=6 * 100 * (256 + 32))
    targets = pd.DataFrame({"height": y, "flat": 7.0, "weight": np.where(np.arange(100) < 10, np.nan, -y)})
    model = sj.VariationalGarrote().fit(frame, targets, sample_weight=targets.notna())
    assert_allclose(model.coef_[0], sj.VariationalGarrote().fit(X, y).coef_, atol=1e-8)
    assert not model.coef_[1].any()
    assert model.intercept_[1] == 7
    assert model.predict(frame).shape == (100, 3)
    assert model.scores_.shape == (3, 50)
    assert set(model.summary()["target"]) == {"height", "weight"}


@pytest.mark.parametrize("table", [frame, pl.DataFrame(frame.to_dict("list"))], ids=["pandas", "polars"])
def test_frames_keep_their_names(table):
    model = fit(table, y, -8, keep=["gene2"])
    summary = model.summary()
    assert set(summary.index) == {"gene2", *frame.columns[coef != 0]}
    assert summary["standardized_coef"].abs().is_monotonic_decreasing
    assert_allclose(summary["standardized_coef"], summary["coef"] * frame[summary.index].std(ddof=0))
    with pytest.raises(
        ValueError, match=r"X has \['gene1', 'gene0'\] where the model has \['gene0', 'gene1'\]"
    ):
        model.predict(table[["gene1", "gene0", *frame.columns[2:]]])


def test_inputs_are_left_alone_and_state_is_plain(tmp_path):
    np.save(tmp_path / "X.npy", X)
    target = y.copy()
    model = fit(np.load(tmp_path / "X.npy", mmap_mode="r"), target)
    assert_array_equal(target, y)
    assert model.coef_.dtype == np.float64
    assert not jax.config.jax_enable_x64
    assert not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(vars(model)))
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    assert_allclose(model.path_.predict(X)[0], model.predict(X), rtol=1e-12)


def test_jax_arrays():
    model = fit(jax.numpy.asarray(X), jax.numpy.asarray(y))
    assert_allclose(model.predict(jax.numpy.asarray(X)), fit(X, y).predict(X), atol=1e-2)


def test_pipeline_and_grid_search():
    pipeline = make_pipeline(StandardScaler(), sj.VariationalGarrote())
    search = GridSearchCV(pipeline, {"variationalgarrote__gamma": [-500, -6]}, cv=3).fit(X, y)
    assert_array_equal(search.best_estimator_[-1].support_, coef != 0)


def test_new_estimators_of_one_shape_do_not_compile():
    fit(X, y)
    with compilations() as seen:
        for seed in range(20):
            fit(X, y + seed * X[:, 0], -3 - seed / 2)
    assert not seen


def with_entry(array, index, value):
    array = np.array(array, object if isinstance(value, str) else float)
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, {"X": with_entry(H, (2, 1), np.nan)}, "X holds NaN at row 2, column 1. Drop or impute"),
        (
            {},
            {"X": pd.DataFrame({"a": a, "b": with_entry(b, 3, np.inf)})},
            "X holds inf at row 3, column 'b'",
        ),
        ({}, {"X": pd.DataFrame({"a": a, "age": ["1", "2", "n/a", "4"]})}, "'n/a' at row 2, column 'age'"),
        ({}, {"X": pl.DataFrame({"a": a, "age": ["1", "2", "n/a", "4"]})}, "'n/a' at row 2, column 'age'"),
        ({}, {"y": with_entry(Y, 1, np.nan)}, "y holds NaN at position 1. Drop that row"),
        ({}, {"y": with_entry(Y, 1, "n/a")}, "y holds 'n/a' at position 1"),
        ({}, {"y": Y[:3]}, r"X has 4 rows but y has shape \(3,\)"),
        ({}, {"X": H[:0], "y": Y[:0]}, "X has no rows"),
        ({}, {"sample_weight": [1, 1, -2, 1]}, "sample_weight holds -2.0 at position 2. Use finite weights"),
        ({}, {"groups": [1, 2]}, r"X has 4 rows but groups has shape \(2,\)"),
        ({"gamma": None, "cv": 10}, {}, "cv=10 folds cannot be made from 4 samples"),
        ({"gamma": None, "cv": 3}, {"groups": [1, 1, 2, 2]}, "cv=3 folds cannot be made from 2 groups"),
        ({"gamma": None, "cv": [([0, 9], [1])]}, {}, "does not index the 4 rows"),
        ({"gamma": None, "select": "bic"}, {}, "select is 'bic'. Pass one of 'cv', 'cv_1se'"),
        ({"gamma": [-1, -2]}, {}, r"gamma has shape \(2,\)"),
        ({"gamma": np.nan}, {}, "gamma holds NaN"),
        ({"noise_variance": 0}, {}, "noise_variance holds 0"),
        ({"keep": ["age"]}, {}, r"keep names \['age'\]"),
        ({"dtype": "int8"}, {}, "dtype is 'int8'"),
    ],
)
def test_bad_input_names_the_cause_and_keeps_the_last_fit(options, arguments, message):
    model = fit(X, y)
    before = model.predict(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(**{"X": H, "y": Y} | arguments)
    assert_array_equal(model.predict(X), before)


def test_warnings():
    with pytest.warns(ConvergenceWarning, match="stopped at max_steps=2. Raise max_steps"):
        fit(X, y, max_steps=2)
    with pytest.warns(ConvergenceWarning, match="interpolate"):
        fit(X[:15], y[:15], 2)
    with pytest.warns(UserWarning, match="densest eligible point"):
        fit(X, y, None, gammas=np.r_[np.linspace(-900, -500, 49), -8])


def test_a_long_fit_shows_progress_and_can_be_interrupted(monkeypatch, capsys):
    monkeypatch.setattr("tqdm.std.time", itertools.count(0, 10).__next__)  # A clock that makes any fit long.
    fit(X, y, None)
    assert capsys.readouterr().err == ""  # It is not a terminal.
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    model = fit(X, y, None)
    assert "VariationalGarrote: 100%" in capsys.readouterr().err

    def interrupt(bar, amount):
        if amount > 0:
            raise KeyboardInterrupt

    before = model.predict(X)
    monkeypatch.setattr("tqdm.tqdm.update", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[:, :5], -y)
    assert_array_equal(model.predict(X), before)


@parametrize_with_checks([sj.VariationalGarrote()])
@pytest.mark.thorough
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_scikit_learn_column_names():
    check_dataframe_column_names_consistency("VariationalGarrote", sj.VariationalGarrote(-4))
