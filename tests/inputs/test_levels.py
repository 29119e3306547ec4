"""Which columns are categories, and which of those have a reference level."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.linear_model
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import sparsejax as sj
from tests.contract.methods import outcome
from tests.support import quick

pl = pytest.importorskip("polars")

RNG = np.random.default_rng(0)
X, NOISE = pd.DataFrame(RNG.normal(size=(250, 3)), columns=list("abc")), RNG.normal(size=250)
CODES = np.resize(["02139", "10001", "60614", "10001"], 250)
BY_CODE = 3.0 * (CODES == "10001") + X["a"].to_numpy()
SITE = np.where(np.arange(250) < 60, "s00", np.resize([f"s{k:02}" for k in range(1, 20)], 250))


def encoded(model, table):
    """The names of the coefficients that a fit would have, and its matrix."""
    dataset = model._draft(table, np.resize(NOISE, len(table)), None)[1]
    return dataset.names.tolist(), dataset.X


@pytest.mark.parametrize(
    "table",
    [
        X.assign(zip=CODES),
        X.assign(zip=CODES.astype(object)),
        X.assign(zip=pd.Categorical(CODES, ordered=True)),
        X.assign(zip=CODES.astype(float).astype(str)),
        pl.DataFrame(X.assign(zip=CODES).to_dict("list")),
    ],
)
def test_text_that_spells_whole_numbers_is_levels(table):
    assert_allclose(sj.Ridge(0).fit(table, BY_CODE).predict(table), BY_CODE, atol=1e-6)
    with pytest.raises(TypeError, match="'zip' of X holds categories"):
        sj.lasso_path(table, BY_CODE)


def test_codes_in_an_array_are_refused_and_fractions_stay_numbers():
    for fit in (sj.Ridge(0).fit, sj.lasso_path):
        with pytest.raises(TypeError, match="column 3 of X holds categories"):
            fit(X.assign(zip=CODES).to_numpy(), BY_CODE)
    assert encoded(sj.Lasso(), X.astype(str).assign(zip=CODES))[0][:4] == ["a", "b", "c", "zip=02139"]
    with pytest.raises(ValueError, match=r"as an id would.*pandas\.to_numeric"):
        encoded(sj.Lasso(), X.assign(income=np.arange(250).astype(str)))


@pytest.mark.parametrize("form", ["{},5", "{}%"])
def test_numbers_with_marks_get_no_level_for_each_value(form):
    frame = pd.DataFrame({"share": [form.format(row % 9) for row in range(40)]})
    with pytest.raises(ValueError, match=r"not a number.*category"):
        sj.Ridge(1.0).fit(frame, np.arange(40.0))


def test_a_word_among_postcodes_is_a_level_and_intervals_may_have_fractional_ends():
    frame, y = pd.DataFrame({"code": ["02139", "10001", "unknown", "60601"] * 10}), np.arange(40.0)
    model = sj.Ridge(1.0).fit(frame.assign(age=pd.cut(y, [-1, 20, 40])), y)
    ages = [pd.cut(y, edges) for edges in ([-1, 20, 40], [-1.0, 20.0, 40.0])]
    assert len(model.coef_) == 5
    assert_array_equal(*(model.predict(frame.assign(age=age)) for age in ages))


def test_codes_predict_alike_as_text_and_as_numbers():
    G = sj.Genotypes(np.random.default_rng(1).binomial(2, 0.5, (250, 3)))
    for with_zip in (lambda zips: X.assign(zip=zips), lambda zips: G.with_covariates({"zip": zips})):
        text, numbers = with_zip(CODES), with_zip(CODES.astype(int))
        for fitted_on in (text, numbers):
            model = sj.Ridge(1.0).fit(fitted_on, BY_CODE)
            assert_allclose(model.predict(text), model.predict(numbers))


@pytest.mark.parametrize("cut", [pd.cut, pd.qcut])
def test_intervals_are_levels_against_the_lowest(cut):
    band = cut(X["a"], 4)
    model = sj.Ridge(0).fit(band.to_frame(), band.cat.codes**2)
    assert model.summary()["coef"].astype(float).round(4).to_dict() == {
        f"a={band.cat.categories[k]}": k**2 for k in (1, 2, 3)
    }
    assert set(model.summary()["reference"]) == {str(band.cat.categories[0])}


@pytest.mark.parametrize(
    ("model", "column", "levels"),
    [
        (sj.Lasso(), list("ppqr"), "pqr"),
        (sj.Lasso(keep=["a"]), list("ppqr"), "pqr"),
        (sj.SuSiE(), list("ppqq"), "q"),
        (sj.SuSiE(), ["p", "p", "q", "control"], "pq"),
        (sj.SuSiE(), pd.Categorical(list("ppqr"), list("rqp")), "pq"),
        (sj.SuSiE(keep="g"), list("ppqr"), "qr"),
        (sj.SuSiE(keep=[1]), list("ppqr"), "qr"),
        (sj.Lasso(penalty_factor={"g": 0, "a": 1}), list("ppqr"), "qr"),
        (sj.Ridge(0), list("ppqr"), "qr"),
        (sj.FusedLasso(), list("ppqr"), "qr"),
    ],
)
def test_a_penalised_column_has_only_a_reference_that_the_user_chose(model, column, levels):
    names, matrix = encoded(model, pd.DataFrame({"a": NOISE[:4], "g": column}))
    assert names == ["a", *(f"g={level}" for level in levels)]
    assert_array_equal(matrix[:, 1:], np.asarray(column)[:, None] == np.array(list(levels)))


SELECTORS = {
    "garrote": sj.VariationalGarrote(),
    "logistic garrote": sj.LogisticGarrote(),
    "susie": sj.SuSiE(),
    "greedy": sj.GreedySubset(),
    "spike and slab": sj.SpikeSlab(),
    "horseshoe": sj.Horseshoe(),
    "shrinkage": sj.AdaptiveShrinkage(),
    "stability": sj.StabilitySelection(sj.Lasso()),
}


@pytest.mark.parametrize("name", quick(SELECTORS, "garrote", "greedy"))
def test_an_effect_of_the_commonest_level_is_one_feature(name):
    y = outcome(name, 1.5 * (SITE == "s00") + NOISE - 0.5)
    assert SELECTORS[name].fit(X.assign(site=SITE), y).summary().index.tolist() == ["site=s00"]


@pytest.mark.parametrize("name", quick(["horseshoe", "susie", "garrote", "shrinkage", "fused"], "fused"))
def test_levels_that_all_differ_are_found_and_predicted(name):
    level, model = np.arange(250) % 4, (SELECTORS | {"fused": sj.FusedLasso(1e-3)})[name]
    table = X.assign(g=np.array(list("pqrs"))[level])
    assert len(model.fit(table, 2 * level + NOISE).summary().filter(like="g=", axis=0)) >= 3
    assert np.mean((model.predict(table) - 2 * level) ** 2) < 0.1


@given(st.permutations("pqrs"))
def test_the_names_of_the_levels_do_not_change_a_fit(names):
    level = np.arange(250) % 5 % 4
    tables = (X.assign(g=np.array(list(labels))[level]) for labels in ("pqrs", names))
    plain, renamed = (sj.Ridge(30.0).fit(table, level + NOISE).predict(table) for table in tables)
    assert_allclose(renamed, plain)
    dummies = np.c_[X, np.eye(4)[level]]
    assert_allclose(plain, sj.Ridge(30.0).fit(dummies, level + NOISE).predict(dummies))


def test_very_many_levels_are_sparse_unless_they_are_kept_and_so_refused():
    level = np.arange(100_000) % 40_000
    table = pd.DataFrame({"zip": np.char.zfill(level.astype(str), 5), "age": np.linspace(20, 70, 100_000)})
    names, matrix = encoded(sj.Lasso(), table)
    assert scipy.sparse.issparse(matrix) and matrix.nnz == 200_000 and names[-2:] == ["zip=39999", "age"]
    assert_allclose(matrix @ np.arange(40_001), level + 40_000 * table["age"])
    G = sj.Genotypes(np.ones((100_000, 1), np.int8))
    for use in (lambda: encoded(sj.Lasso(keep="zip"), table), lambda: G.with_covariates(table)):
        with pytest.raises(ValueError, match="40000 levels in 100000 rows, too many to leave unpenalised"):
            use()


@pytest.mark.thorough
def test_a_lasso_on_very_sparse_indicators_is_scikit_learns():
    level = np.arange(4000) % 1000
    X, y = scipy.sparse.csc_array(np.eye(1000)[level]), np.resize(NOISE, 4000) + 3 * (level < 9)
    expected = sklearn.linear_model.Lasso(1e-3, tol=1e-10).fit(X, y).coef_
    assert 100 < np.count_nonzero(expected) < 900
    assert_allclose(sj.Lasso(1e-3, tol=1e-10).fit(X, y).coef_, expected, atol=1e-3)
