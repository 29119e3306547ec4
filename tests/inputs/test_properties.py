"""Each way of being silently wrong, tried on every estimator."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import sparsejax as sj
from tests.contract.methods import ESTIMATORS, OTHER_LOSSES, SAMPLERS, outcome
from tests.designs.kinds import random_calls
from tests.support import DENSEST, quick

pl = pytest.importorskip("polars")

ROWS, NAMES = 40, list("abcdef")
RNG = np.random.default_rng(0)
X = np.float32(RNG.normal(size=(ROWS, 6)) * 64).round() / 64  # A shift of up to 2¹⁷ is exact.
Y = np.float32(X[:, :3] @ [2, -1.5, 1] + RNG.normal(size=ROWS))
FRAME = pd.DataFrame(X, columns=NAMES)

# Those whose answers have no Monte Carlo error. `tests.contract.test_invariance` has the samplers too.
EXACT = [name for name in ESTIMATORS if name not in SAMPLERS]
METHODS = quick(EXACT, "lasso", "garrote", "greedy", "ridge")
few = settings(max_examples=6)


def fit(method, X, y=Y, weights=None, **options):
    model = clone(ESTIMATORS[method]).set_params(**options)
    return model.fit(X, outcome(method, y), weights)


def linear(model, X):
    return getattr(model, "decision_function", model.predict)(X)


OPTIONS = {
    "lasso": ("penalty_factor", [9, 0, 1, np.inf, 0.1, 1]),
    "logistic": ("penalty_factor", [9, 0, 1, np.inf, 0.1, 1]),
    "garrote": ("gamma_offset", [-1000, 0, 1, 2, 9, 0]),
    "mean field": ("gamma_offset", [-1000, 0, 1, 2, 9, 0]),
    "exact": ("gamma_offset", [-1000, 0, 1, 2, 9, 0]),
    "group": ("feature_groups", list("xyzzxy")),
}


@pytest.mark.parametrize("method", quick(OPTIONS, "lasso", "garrote"))
@few
@given(st.permutations(NAMES), st.sampled_from([dict, pd.Series]))
def test_the_order_of_labelled_options_does_not_matter(method, order, convert):
    name, values = OPTIONS[method]
    labelled = convert({column: values[NAMES.index(column)] for column in order})
    assert_allclose(fit(method, FRAME, **{name: labelled}).coef_, fit(method, X, **{name: values}).coef_)


def spell(values, missing, how):
    if how == "masked":
        return np.ma.array(np.where(missing, -999, values), mask=missing)
    cells = np.where(missing, {"NaT": pd.NaT, "NA": pd.NA}.get(how), values.astype(object))
    if how == "polars":
        return pl.Series(cells.tolist()) if cells.ndim == 1 else pl.DataFrame(cells.T.tolist())
    table = pd.Series(cells) if cells.ndim == 1 else pd.DataFrame(cells)
    return table.astype("Float64") if how == "nullable" else table


# The multi-task garrote fits a y with missing cells, and `tests.garrote` spells those in each way.
@pytest.mark.parametrize("method", [name for name in ESTIMATORS if name not in ("cox", "multitask garrote")])
@given(st.sampled_from(["masked", "NaT", "NA", "None", "nullable", "polars"]), st.integers(0, ROWS - 1))
def test_a_missing_value_is_seen_however_it_is_spelled(method, how, row):
    given = {"X": X, "y": 1.0 * (Y > 0), "sample_weight": np.ones(ROWS)}
    for name, values in given.items():
        missing = np.zeros(values.shape, bool)
        missing[row] = True
        with pytest.raises(ValueError, match=rf"{name} holds (NaN|None) at \w+ {row}\b"):
            clone(ESTIMATORS[method]).fit(**given | {name: spell(values, missing, how)})


@pytest.mark.parametrize("method", METHODS)
@few
@given(st.sets(st.integers(0, ROWS - 1), min_size=1, max_size=25), st.sampled_from([9.96921e36, -3e38, 1e12]))
def test_rows_of_weight_0_have_no_effect(method, rows, filler):
    weights = ~np.isin(np.arange(ROWS), list(rows))
    spoilt = np.where(weights[:, None], X / 1024, np.float32(filler))
    expected = fit(method, X[weights] / 1024, Y[weights])
    model = fit(method, spoilt, np.where(weights, Y, np.float32(filler)), weights)
    assert_allclose(linear(model, X / 1024), linear(expected, X / 1024), atol=0.03)


@pytest.mark.parametrize("method", quick([name for name in EXACT if name not in OTHER_LOSSES], "ridge"))
@few
@given(st.sets(st.integers(0, ROWS - 1), min_size=1, max_size=25), st.sampled_from([1e15, 1e9]))
def test_rows_that_count_only_for_another_target_have_no_effect(method, rows, filler):
    weights = ~np.isin(np.arange(ROWS), list(rows))
    spoilt = np.where(weights[:, None], X, np.float32(filler) * X[::-1])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Of the other target.
        model = fit(method, spoilt, np.c_[Y, Y], np.c_[weights, weights | True])
    assert_allclose(model.predict(X)[:, 0], fit(method, X[weights], Y[weights]).predict(X), atol=0.03)


@pytest.mark.filterwarnings(DENSEST)
@few
@given(st.integers(0, 29))
def test_a_row_outside_a_fold_has_no_effect_on_its_score(row):
    train, test = np.setdiff1d(np.arange(30), row), np.arange(30, ROWS)
    spoilt = np.where((np.arange(ROWS) == row)[:, None], np.float32(1e18), np.c_[X, Y])
    options = {"alpha": None, "alphas": [1.0, 100.0], "cv": (train, test)}
    scores = fit("ridge", spoilt[:, :-1], spoilt[:, -1], **options).scores_
    assert_allclose(scores, fit("ridge", X, **options).scores_, rtol=1e-4)


@pytest.mark.parametrize("method", METHODS)
@few
@given(st.integers(0, 17), st.booleans())
@example(9, False)  # Near the most that float32 is trusted with.
def test_an_offset_behind_kept_columns_costs_no_digits(method, power, split):
    # The kept columns are a constant and nothing, or two indicators that sum to a constant.
    first = np.arange(ROWS) % 2 if split else np.ones(ROWS)
    plain, shifted = (np.float32(np.c_[first, 1 - first, X[:, :4] + offset]) for offset in (0, 2**power))
    expected, model = (fit(method, X, keep=[0, 1], fit_intercept=False) for X in (plain, shifted))
    assert_allclose(model.coef_[..., 2:], expected.coef_[..., 2:], atol=0.01)


@pytest.mark.parametrize("method", [m for m in METHODS if m.values[0] != "fused"])
@few
@given(st.lists(st.integers(-12, 12), min_size=6, max_size=6))
def test_the_scales_of_columns_cost_no_digits(method, powers):
    scaled = X * np.float32(10.0) ** np.float32(powers)
    assert_allclose(linear(fit(method, scaled), scaled), linear(fit(method, X), X), atol=0.03)


@pytest.mark.parametrize("method", METHODS)
@few
@given(st.lists(st.sampled_from(["bool", "boolean", "int8", "Int8", "float32"]), min_size=6, max_size=6))
def test_the_types_of_a_frames_columns_do_not_matter(method, types):
    table = (FRAME > 0).astype(dict(zip(NAMES, types, strict=True)))
    model = fit(method, table)
    assert_allclose(linear(model, table), linear(fit(method, X > 0), X > 0), atol=1e-5)
    assert model.feature_names_in_.tolist() == NAMES


@pytest.mark.parametrize(
    "method", quick(["lasso", "garrote", "logistic", "group", "fused", "mean field"], "lasso", "garrote")
)
@few
@given(st.integers(1, 3))
def test_running_out_of_steps_warns_of_a_measure_above_tol(method, steps):
    with pytest.warns(ConvergenceWarning, match=r"worst (duality gap|change) .*, tol 1e-12") as caught:
        model = fit(method, X + 3 * X[:, :1], max_steps=steps, tol=1e-12)
    assert (
        float(str(caught[0].message).split("worst ")[1].removeprefix("duality ").split()[1].strip(","))
        > 1e-12
    )
    assert not model.path_.converged.any()


VARIANTS = pd.DataFrame(
    {
        "id": ["rs1", "1:20:A:C", ".", "rs4", "rs4", "rs6"],
        "chromosome": ["1", "1", "X", "X", "X", "MT"],
        "position": [10, 20, 30, 40, 40, 50],
        "counted_allele": ["A", "A", "C", "G", "G", "T"],
        "other_allele": ["G", "C", "T", "T", "A", "TA"],
    }
)
CALLS = random_calls(ROWS, 6)


@pytest.fixture(scope="module", params=quick(ESTIMATORS, "ridge"))
def fitted(request):
    return fit(request.param, sj.Genotypes(CALLS, VARIANTS), CALLS.clip(0) @ [1, -2, 3, -1, 2, -3] + Y / 9)


@given(
    st.permutations(range(6)),
    st.lists(st.booleans(), min_size=6, max_size=6),
    st.sampled_from(["chr", "code"]),
)
def test_spelling_order_and_counted_allele_do_not_change_a_prediction(fitted, order, swapped, style):
    variants, alleles = VARIANTS.copy(), ["counted_allele", "other_allele"]
    variants.loc[swapped, alleles] = VARIANTS.loc[swapped, alleles[::-1]].to_numpy()
    variants.loc[[0, 5], "position"] += 1000  # Another build.
    if style == "chr":
        variants["chromosome"] = "chr" + variants["chromosome"].replace("MT", "M")
        variants.loc[1, "id"] = "chr1:20:a:c"
    else:
        variants["chromosome"] = [1, 1, 23, 23, 23, 26]
        variants[alleles] = variants[alleles].map(str.lower)
    cohort = sj.Genotypes(np.where(swapped & (CALLS >= 0), 2 - CALLS, CALLS), variants)[:, order]
    assert_allclose(linear(fitted, cohort), linear(fitted, sj.Genotypes(CALLS, VARIANTS)), atol=1e-9)
    assert fitted.variants_["chromosome"].tolist() == VARIANTS["chromosome"].tolist()
