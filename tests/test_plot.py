"""Figures are checked by what they draw. Most results are written by hand, which compiles nothing."""

import dataclasses
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

import sparsejax as sj
from sparsejax.solvers.fused_lasso import FusedLassoPath
from sparsejax.solvers.garrote import GarrotePath
from sparsejax.solvers.greedy import GreedyPath
from sparsejax.solvers.lasso import LassoPath
from sparsejax.solvers.spike_slab import SpikeSlabPath

pyplot = pytest.importorskip("matplotlib.pyplot")

NAMES = ["age", "_dose", "cost in $ or $k", "noise"]
COEF = np.array([[1.0, -2, 0], [0, 0, 0], [0, -1, 0]])


def by_hand(kind, coef, **given):
    fields = {field.name: np.zeros(len(coef), int) for field in dataclasses.fields(kind) if not field.kw_only}
    return kind(**fields | {"coef": coef, "support": given.get("inclusion", coef != 0) > 0.5} | given)


LASSO = by_hand(LassoPath, COEF, alphas=np.array([0.1, 10, 1]))
GARROTE = by_hand(GarrotePath, COEF, gammas=np.array([-1.0, -50, -5]), inclusion=np.abs(COEF).clip(0.1, 0.9))


def curves(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def marks(ax, marker):
    return np.concatenate([line.get_xydata() for line in ax.lines if line.get_marker() == marker])


def chosen(ax):
    return [line.get_xdata()[0] for line in ax.lines if line.get_linestyle() == "--"]


def texts(artists):
    return [artist.get_text() for artist in artists]


@pytest.fixture(autouse=True)
def _no_windows():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def table():
    X, y, _ = sj.datasets.make_regression(60, 4, effects=[1, -3, 2, 0])
    return pd.DataFrame(X, columns=NAMES), pd.DataFrame({"height": y, "weight": y - 5 * X[:, 3]})


@pytest.fixture(scope="module")
def ridge(table):
    with pytest.warns(UserWarning, match="chose the densest"):
        return sj.Ridge(alphas=[10, 100, 1000], progress=False).fit(*table)


def test_a_path_runs_from_sparse_to_dense_and_leaves_out_what_never_enters():
    ax = sj.plot.path(LASSO, features=["a", "b", "c"])
    assert texts(ax.get_legend().texts) == ["b", "a"]
    np.testing.assert_array_equal(curves(ax)["b"], [[0.1, -2], [1, -1], [10, 0]])
    assert ax.xaxis_inverted()
    assert ax.get_xscale() == "log"
    assert not sj.plot.path(GARROTE).xaxis_inverted()


def test_a_penalty_of_zero_stays_on_the_axis():
    ax = sj.plot.path(dataclasses.replace(LASSO, alphas=np.array([0, 10, 1.0])))
    assert min(ax.get_xlim()) <= 0


def test_points_that_are_no_solution_are_left_out():
    status = np.array([sj.Status.MAX_SIZE, sj.Status.CONVERGED, sj.Status.MAX_STEPS])
    drawn = curves(sj.plot.path(dataclasses.replace(LASSO, status=status)))
    assert list(drawn) == ["x1"]
    np.testing.assert_array_equal(drawn["x1"][:, 0], [1, 10])


def test_a_dense_path_names_the_largest_and_draws_a_bounded_number():
    ax = sj.plot.path(by_hand(LassoPath, np.outer([1, 2], np.arange(5000.0)), alphas=np.array([2.0, 1])))
    assert texts(ax.get_legend().texts) == [f"x{j}" for j in range(4999, 4989, -1)]
    assert len(ax.lines) == 300


def test_the_fused_lasso_is_drawn_along_the_columns():
    drawn = curves(sj.plot.path(by_hand(FusedLassoPath, COEF, alphas=LASSO.alphas)))
    np.testing.assert_array_equal(drawn["α = 0.1"], [[0, 1], [1, -2], [2, 0]])


def test_an_estimator_brings_its_names_and_its_choice(ridge):
    _, ax = pyplot.subplots()
    assert sj.plot.path(ridge, ax) is ax
    assert texts(ax.get_legend().texts) == ["_dose", r"cost in \$ or \$k", "age", "noise"]
    spread = ridge.summary().query("feature == 'age'").eval("standardized_coef / coef").iloc[0]
    np.testing.assert_allclose(curves(ax)["age"][:, 1], spread * ridge.path_.coef[0, :, 0])
    assert (ax.get_title(), chosen(ax)) == ("height", [10])
    ax.figure.canvas.draw()


def test_scores_of_results():
    result = by_hand(GreedyPath, COEF, size=np.array([2, 0, 1]), rss=np.array([3.0, 9, 5]))
    np.testing.assert_array_equal(marks(sj.plot.scores(result), "."), [[0, 9], [1, 5], [2, 3]])
    result = by_hand(SpikeSlabPath, COEF, gammas=GARROTE.gammas, elbo=np.array([-7.0, -9, -4]))
    np.testing.assert_array_equal(marks(sj.plot.scores(result), "."), [[-50, 9], [-5, 4], [-1, 7]])


def test_held_out_scores_of_one_target_among_many(ridge):
    for target in ("weight", 1, -1):
        ax = sj.plot.scores(ridge, target=target)
        assert (ax.get_title(), chosen(ax)) == ("weight", [ridge.alpha_[1]])
        np.testing.assert_array_equal(marks(ax, ".")[:, 1], ridge.scores_[1])
    assert ax.get_ylabel() == "held-out squared error"
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx(np.max(ridge.scores_[1] + ridge.scores_se_[1]))
    with pytest.raises(ValueError, match=r"target is 'girth'.* 0 to 1, or one of \['height', 'weight'\]"):
        sj.plot.path(ridge, target="girth")


def test_inclusion_along_a_path_and_at_a_point():
    np.testing.assert_array_equal(curves(sj.plot.inclusion(GARROTE))["x0"][:, 1], [0.1, 0.1, 0.9])
    ax = sj.plot.inclusion(GARROTE, point=2, features=["a", "b", "c"])
    np.testing.assert_array_equal(marks(ax, "."), [[0, 0.1], [1, 0.9], [2, 0.1]])
    assert texts(ax.texts) == ["b"]


def test_inclusion_runs_along_the_genome_without_the_covariates():
    calls, y, _ = sj.datasets.make_snps(100, 6, effects=[0, 0, 0, 0, 3, 0], linkage=0)
    variants = {
        "id": list("abcdef"),
        "chromosome": ["2", "2", "10", "10", "X", "X"],
        "position": np.array([9, 1, 1, 5, 1, 3]) * 10**6,
    }
    G = sj.Genotypes(calls, variants).with_covariates(pd.DataFrame({"sex": np.arange(100) % 2}))
    start = by_hand(GarrotePath, np.zeros((1, 7)), inclusion=np.ones((1, 7)))  # Saves compiling a search.
    model = sj.VariationalGarrote(-10.0, init=start, progress=False).fit(G, y)
    for ax, inclusion in [
        (sj.plot.inclusion(model), model.inclusion_),
        (sj.plot.inclusion(model.path_, features=G), model.path_.inclusion[0]),
    ]:
        assert texts(ax.get_xticklabels()) == ["2", "10", "X"]
        assert texts(ax.texts) == ["e"]
        places, values = np.array(sorted(map(tuple, marks(ax, ".")))).T
        np.testing.assert_allclose(np.diff(places)[::2], [8, 4, 2])
        np.testing.assert_array_equal(values, inclusion[[1, 0, 2, 3, 4, 5]])
    with pytest.raises(ValueError, match="Leave gamma None"):
        sj.plot.scores(model)


def test_a_large_genome_draws_few_markers_and_loses_no_peak():
    count, peaks = 500_000, [7, 250_000, 499_999]
    values = np.random.default_rng(0).random(count) / 100
    values[peaks] = 0.7, 0.8, 0.9
    variants = {"id": np.arange(count), "chromosome": np.full(count, "7")}
    G = sj.Genotypes(np.zeros((1, count), np.int8), variants)
    ax = sj.plot.inclusion(by_hand(GarrotePath, values[None], inclusion=values[None]), features=G)
    assert len(marks(ax, ".")) < 12_000
    np.testing.assert_array_equal(marks(ax, "o"), np.column_stack([np.divide(peaks, 1e6), values[peaks]]))
    assert ax.get_xlabel() == "position on chromosome 7 (Mb)"


@pytest.mark.parametrize(
    ("draw", "fit", "options", "error", "message"),
    [
        ("path", sj.Lasso(), {}, NotFittedError, "Call 'fit'"),
        ("path", COEF, {}, TypeError, "Cannot plot this ndarray"),
        ("path", LASSO, {"ax": np.zeros(2)}, TypeError, "Pass one matplotlib Axes"),
        ("path", LASSO, {"target": 1}, ValueError, "the fit has one target"),
        ("path", LASSO, {"features": ["a"]}, ValueError, "Pass 3 names"),
        ("path", by_hand(LassoPath, COEF[:1]), {}, ValueError, "The path has one point"),
        ("path", dataclasses.replace(LASSO, status=np.full(3, 2)), {}, ValueError, "is INVALID_INPUT"),
        ("scores", LASSO, {}, ValueError, "Fit the estimator"),
        ("inclusion", LASSO, {}, ValueError, "LassoPath has no inclusion"),
        ("inclusion", GARROTE, {"point": 3}, ValueError, "from 0 to 2"),
        ("inclusion", dataclasses.replace(GARROTE, status=np.full(3, 3)), {"point": 0}, ValueError, "DENSE"),
    ],
)
def test_bad_input_is_explained_and_leaves_no_figure(draw, fit, options, error, message):
    with pytest.raises(error, match=message):
        getattr(sj.plot, draw)(fit, **options)
    assert pyplot.get_fignums() == []


def test_without_matplotlib_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"sparsejax\[plot\]"):
        sj.plot.path(LASSO)


def test_scores_mark_the_best_point_and_the_sparsest_near_it_under_the_models_size():
    X, y, _ = sj.datasets.make_regression(60, 12, effects=3)
    best, near = (sj.Lasso(select=rule).fit(X, y) for rule in ("cv", "cv_1se"))
    ax = sj.plot.scores(best)
    marks = {line.get_label(): line.get_xdata()[0] for line in ax.lines}
    assert (marks["best"], marks["within one standard error"]) == (best.alpha_, near.alpha_)
    sizes = [int(label.get_text()) for label in ax.get_xticklabels(minor=True)]
    assert (sizes[0], sizes[-1]) == tuple(best.path_.support.sum(axis=1)[[-1, 0]])


@pytest.mark.thorough
def test_groups_share_a_colour_and_a_class_is_a_target():
    X, y, _ = sj.datasets.make_regression(60, 6, effects=3)
    labels = np.array(["low", "mid", "top"])[np.digitize(y, [-1, 1])]
    model = sj.LogisticLasso(feature_groups=list("aabbcc"), alphas=[0.2, 0.01, 2e-3], cv=2).fit(5 * X, labels)
    ax = sj.plot.path(model, target="top")
    lines = [line for line in ax.lines if line.get_label() == "a"]
    assert len(lines) == 2 and lines[0].get_color() == lines[1].get_color() and ax.get_title() == "top"
    expected = model.path_.coef[-1, 2, :2] * 5 * X.std(axis=0)[:2]
    np.testing.assert_allclose(sorted(line.get_ydata()[0] for line in lines), sorted(expected), rtol=1e-6)


def test_inclusion_rings_the_sets_and_keeps_long_names_inside_the_frame():
    X, y, _ = sj.datasets.make_regression(100, 12, effects=[1, 0, 0, 1] + [0] * 8)
    X[:, 1] = X[:, 0]
    ax = sj.plot.inclusion(sj.SuSiE().fit(pd.DataFrame(X).add_prefix("chr2:136608646:G:A_"), y))
    assert sorted(text.get_text()[-3:] for text in ax.get_legend().get_texts()) == ["(1)", "(2)"]
    ax.figure.canvas.draw()
    assert ax.texts and all(text.get_window_extent().y1 < ax.bbox.y1 for text in ax.texts)


def test_inclusion_names_a_selected_feature_that_shares_its_effect():
    X, y, _ = sj.datasets.make_regression(100, 12, effects=[1, 0, 0, 1] + [0] * 8)
    X[:, 1] = X[:, 2] = X[:, 0]
    model = sj.SuSiE().fit(X, y)
    assert model.support_.sum() == 2 and model.inclusion_[model.support_].min() < 0.4
    assert texts(sj.plot.inclusion(model).texts) == [f"x{j}" for j in np.flatnonzero(model.support_)]


@pytest.mark.parametrize("alphas", [[100, 1, 0.5], [100, 1, 0]], ids=["log", "symlog"])
def test_each_size_stands_above_its_own_point(alphas):
    ax = sj.plot.path(by_hand(LassoPath, COEF, alphas=np.array(alphas, float)))
    ax.figure.canvas.draw()
    labels = ax.get_xticklabels(minor=True)
    middles = [label.get_window_extent().intervalx.mean() for label in labels]
    np.testing.assert_allclose(
        middles, ax.transData.transform(np.c_[sorted(alphas), np.zeros(3)])[:, 0], atol=1
    )
    assert all(label.get_window_extent().y0 > ax.bbox.y1 for label in labels)


@pytest.mark.parametrize("layout", [None, "constrained"])
def test_a_legend_covers_no_neighbour(layout):
    X, y, _ = sj.datasets.make_regression(40, 6, effects=2)
    figure, axes = pyplot.subplots(1, 2, layout=layout)
    sj.plot.path(sj.lasso_path(X, y), axes[0])
    figure.canvas.draw()
    assert not axes[0].get_legend().get_window_extent().overlaps(axes[1].bbox)
