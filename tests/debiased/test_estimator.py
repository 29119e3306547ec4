"""The debiased lasso, against statsmodels where rows are many, and by its error rates where they are few."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.stats.multitest import multipletests

import sparsejax as sj
from benchmarks.debiased import coverage
from benchmarks.random import columns
from tests.designs.kinds import convert, random_calls
from tests.support import normal

X, Y, COEF = sj.datasets.make_regression(60, 90, effects=[2, 0, 0, -2] + [0] * 86, correlation=0.6)


def fit(X=X, y=Y, weights=None, **options):
    return sj.DebiasedLasso(alpha=0.2, **options).fit(X, y, weights)


def test_with_many_rows_it_is_least_squares():
    X, y, _ = sj.datasets.make_regression(250, 12, effects=2, correlation=0.6)
    model, peer = fit(X, y, keep=[1]), sm.OLS(y, sm.add_constant(X)).fit()
    assert_allclose(np.r_[model.intercept_, model.coef_], peer.params, atol=1e-10)
    # The checks of the noise may only widen an interval, and on normal noise they seldom do.
    ratios = model.standard_errors_ / peer.bse[1:]
    assert np.median(ratios) == pytest.approx(1) and ratios.min() > 1 - 1e-9 and ratios.max() < 1.1
    assert_allclose(model.intervals(0.9), peer.conf_int(0.1)[1:], atol=0.02)
    assert_allclose(model.p_values_, peer.pvalues[1:], atol=0.03)


@pytest.mark.thorough
def test_with_many_rows_two_classes_get_maximum_likelihood():
    X, generator = normal(2000, 8)
    offset = generator.normal(size=2000)
    cases = X[:, 0] - X[:, 1] / 2 + offset - 1 > generator.logistic(size=2000)
    model = sj.DebiasedLasso("logistic").fit(X, np.where(cases, "ill", "well"), offset=-offset)
    peer = sm.Logit(~cases, sm.add_constant(X), offset=-offset).fit(disp=False)
    assert_allclose(np.r_[model.intercept_, model.coef_], peer.params, atol=peer.bse.min() / 10)
    assert_allclose(model.standard_errors_, peer.bse[1:], rtol=0.05)
    assert set(model.summary()["log_odds_of"]) == {"well"}


def test_the_results_agree_with_each_other():
    model = fit(fdr=0.1)
    lower, upper = model.intervals(0.8).to_numpy().T
    assert_array_equal((lower > 0) | (upper < 0), model.p_values_ < 0.2)
    assert_array_equal(model.support_, multipletests(model.p_values_, 0.1, "fdr_bh")[0])
    table = model.summary().loc[["x0", "x3"]]
    assert_allclose(table[["lower", "upper"]], model.intervals().iloc[[0, 3]])
    assert_allclose(table["p_value"], model.p_values_[[0, 3]])
    assert_array_equal(model.predict(X), sj.Lasso(0.2, standardize=True).fit(X, Y).predict(X))


@settings(max_examples=5)
@given(st.integers(0, 10**6))
def test_no_p_value_depends_on_units_or_order(seed):
    generator, plain = np.random.default_rng(seed), fit()
    units, unit, order = (
        10 ** generator.uniform(-4, 4, 90),
        10 ** generator.uniform(-6, 6),
        generator.permutation(90),
    )
    moved = sj.DebiasedLasso(alpha=0.2 * unit).fit(((X + 5) * units)[:, order], unit * (Y - 3))
    assert_allclose(moved.p_values_, plain.p_values_[order], atol=5e-3)
    assert_allclose(moved.standard_errors_ * units[order] / unit, plain.standard_errors_[order], rtol=5e-3)


@pytest.mark.parametrize("features", [12, 90])
def test_a_weight_is_a_count_of_rows(features):
    counts = np.resize([0, 1, 2, 1], 60)
    weighted = fit(X[:, :features], np.where(counts, Y, np.nan), counts)
    repeated = fit(X[:, :features].repeat(counts, axis=0), Y.repeat(counts))
    assert_allclose(weighted.intervals(), repeated.intervals(), atol=2e-3)


@pytest.mark.parametrize("features", [12, 90])
def test_a_twin_has_a_wide_interval_and_a_duplicate_an_infinite_one(features):
    twins = X[:, :features].copy()
    twins[:, 5], twins[:, 7], twins[:, 9] = X[:, 0] + 1e-3 * X[:, 5], -2 * X[:, 3], 4
    model = fit(twins)
    assert model.standard_errors_[[0, 5]].min() > 50 and not model.support_[[0, 5]].any()
    assert np.flatnonzero(np.isinf(model.standard_errors_)).tolist() == [3, 7, 9]
    assert (model.p_values_[[3, 7, 9]] == 1).all() and np.isfinite(model.coef_).all()


def test_kept_levels_are_compared_with_their_reference():
    site = np.resize(list("abcdef"), 60)
    frame = pd.DataFrame(X).add_prefix("x").assign(site=site)
    model = fit(frame, Y + 3 * (site == "c"), keep=["site"])
    levels = model.summary().filter(like="site", axis=0)
    assert len(levels) == 5 and set(levels["reference"]) == {"a"}
    assert levels.index[levels["p_value"] < 0.01].tolist() == ["site=c"]
    assert levels["standard_error"].min() > (2 / 10) ** 0.5 * 0.9  # That of a difference of two means.


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["sparse", "packed"])
def test_other_kinds_of_x_and_several_targets(kind):
    calls, age = random_calls(60, 89), X[:, 0]
    dense = convert("dense", calls, age)
    y = np.c_[3 * dense[:, 4], -3 * dense[:, 9]] + X[:, 50:52]
    model = fit(convert(kind, calls, age), y, keep=[89])
    for target in range(2):
        alone = fit(dense, y[:, target], keep=[89])
        assert alone.support_[[4, 9][target]]
        assert_allclose(model.p_values_[target], alone.p_values_, atol=5e-3)


@pytest.mark.thorough
@pytest.mark.parametrize("features", [40, 300])
def test_no_p_value_is_small_by_accident(features):
    """No column has an effect on the mean. Each case fools the usual standard errors."""
    small = {"unequal noise": [], "rare cases": [], "relatives": []}
    for seed in range(8):
        X, generator = normal(240, features, seed)
        noise, family = generator.normal(size=240), np.arange(240) // 8
        model = sj.DebiasedLasso(alpha=1.0).fit(np.exp(X), np.exp(X[:, 0]) * noise)
        small["unequal noise"].append(model.p_values_[0] < 0.01)
        model = sj.DebiasedLasso("logistic", alpha=0.05).fit(1.0 * (X > 2.4), np.arange(240) < 5)
        small["rare cases"].append(model.support_.any())
        model = sj.DebiasedLasso(alpha=0.5).fit(X[family] + X / 3, noise[family], groups=family)
        small["relatives"].append(model.support_.any())
    assert {case: sum(found) for case, found in small.items() if sum(found) > 1} == {}


@pytest.mark.thorough
@pytest.mark.usefixtures("optimized")
@pytest.mark.parametrize(("kind", "loss"), [("chained", "logistic"), ("real", "squared")])
def test_intervals_cover(kind, loss, request):
    """`python -m benchmarks debiased` has more simulations, and more kinds of column."""
    if kind == "real":
        X = columns.real(np.random.default_rng(0), "genotypes", request.getfixturevalue("data_folder"), 200)
    else:
        X = sj.datasets.make_regression(160, 200, correlation=0.7)[0]
    found = coverage(X[:160], loss, range(25))
    assert 0.93 <= found.zeros <= 0.97 and found.effects >= 0.88 and found.false <= 0.1


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (sj.DebiasedLasso("poisson"), Y, "loss is 'poisson'"),
        (sj.DebiasedLasso(fdr=5), Y, "fdr is 5. Pass a number between 0 and 1"),
        (sj.DebiasedLasso("logistic"), np.arange(60) % 3, "y has 3 classes"),
    ],
)
def test_refusals(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
