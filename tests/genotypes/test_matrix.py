"""`Genotypes` as a container: packing, subsets, covariates and the order of samples."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparsejax as sj
from tests.designs.kinds import random_calls, sharding

CALLS = random_calls(7, 5, missing=0.2)
VALUES = np.where(CALLS < 0, np.nan, CALLS)
PEOPLE = list("abcdefg")
G = sj.Genotypes(CALLS, [f"rs{j}" for j in range(5)], PEOPLE)
AGES = pd.Series(np.arange(7.0), PEOPLE, name="age")


@given(st.lists(st.integers(-7, 6), min_size=1), st.lists(st.integers(0, 4), min_size=1))
def test_a_subset_is_numpys(rows, columns):
    subset = G.with_covariates(AGES)[rows, columns]
    np.testing.assert_array_equal(subset, np.column_stack([VALUES[rows][:, columns], AGES.iloc[rows]]))
    assert subset.samples["iid"].tolist() == [PEOPLE[row] for row in rows]
    assert subset.variants["id"].tolist() == [f"rs{j}" for j in columns]


def test_subsets_by_mask_slice_and_id():
    np.testing.assert_array_equal(G[AGES > 4, ["rs3", "rs0"]], VALUES[5:, [3, 0]])
    np.testing.assert_array_equal(G[pd.Index(["c", "a"]), G.variants["position"] < 2], VALUES[[2, 0], :2])
    np.testing.assert_array_equal(G[(AGES > 4)[::-1]], VALUES[5:])
    np.testing.assert_array_equal(G[::-2], VALUES[::-2])


@pytest.mark.parametrize(
    "key",
    [
        pd.Index([1, 2, 3], name="IID"),
        pd.Series([1, 2, 3], name="#IID"),
        pd.Series([1.0, 2, 3], name="sample_id"),
        pd.MultiIndex.from_arrays([[1, 1, 1], [1, 2, 3]]),
    ],
)
def test_numbers_that_are_named_as_ids_are_ids(key):
    numbered = sj.Genotypes(CALLS, samples={"fid": [1] * 7, "iid": [f"0{7 - row}" for row in range(7)]})
    np.testing.assert_array_equal(numbered[key], VALUES[[6, 5, 4]])
    np.testing.assert_array_equal(numbered[pd.Index([1, 2, 3])], VALUES[1:4])


def test_repeated_ids_need_more():
    twins = sj.Genotypes(CALLS[:2, :2], [".", "."], {"fid": ["x", "y"], "iid": [1, 1]})
    np.testing.assert_array_equal(twins[[("y", "1")]], VALUES[1:2, :2])
    with pytest.raises(KeyError, match=r"2 samples have the id '1'.* \(fid, iid\) pairs"):
        twins["1"]
    with pytest.raises(ValueError, match=r"keep names '\.', but 2 columns"):
        sj.Lasso(0.1, keep=["."]).fit(twins, [0, 1])
    trait = pd.Series([0, 1], pd.MultiIndex.from_frame(twins.samples[::-1]))
    np.testing.assert_array_equal(np.asarray(twins.with_covariates({"trait": trait}))[:, -1], [1, 0])
    with pytest.raises(ValueError, match=r"Several samples have the id '1'.*MultiIndex"):
        sj.Lasso(0.1).fit(twins, pd.Series([0], ["1"]))


def test_any_negative_call_or_nan_is_missing_and_four_calls_take_a_byte():
    packed = sj.Genotypes([[-9, 2.0], [np.nan, -128], [0, 1], [1, -0.5]])
    np.testing.assert_array_equal(packed, [[np.nan, 2], [np.nan, np.nan], [0, 1], [1, np.nan]])
    assert packed._calls.nbytes == 2


def test_pickling_and_sharding_keep_everything():
    copy = pickle.loads(pickle.dumps(G.with_covariates(AGES).shard(sharding("both"))))
    np.testing.assert_array_equal(copy, np.column_stack([VALUES, AGES]))
    pd.testing.assert_frame_equal(copy.variants, G.variants)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: sj.Genotypes([[0, 3]]), ValueError, "holds 3 at row 0, column 1"),
        (lambda: sj.Genotypes([[2.4]]), ValueError, "dosages from 0 to 2"),
        (lambda: sj.Genotypes([0, 1]), ValueError, r"shape \(2,\)"),
        (lambda: sj.Genotypes(CALLS, ["rs0"]), ValueError, "calls has 5 variants"),
        (lambda: sj.Genotypes(CALLS, samples={"name": PEOPLE}), ValueError, "no 'iid'"),
        (lambda: G[:, "rs9"], KeyError, "No variant has the id 'rs9'"),
        (lambda: G[[True, False]], IndexError, "2 entries, but there are 7 samples"),
        (lambda: G[AGES < 0], IndexError, "leaves 0 samples"),
        (lambda: G.with_covariates(np.ones((7, 1))), TypeError, "no named columns"),
        (lambda: G.with_covariates({"rs1": AGES}), ValueError, "already a column named 'rs1'"),
        (lambda: G.with_covariates({"age": [1, 2]}), ValueError, "7 samples"),
        (lambda: G.shard("x"), TypeError, "NamedSharding"),
    ],
)
def test_bad_input(action, error, message):
    with pytest.raises(error, match=message):
        action()


def test_dosages_come_from_an_array_and_centred_ones_are_refused():
    dosages = np.random.default_rng(0).uniform(0, 2, (9, 5))
    dosages[0, 0], dosages[1, 1] = np.nan, -9
    expected = np.where(dosages < 0, np.nan, dosages)
    np.testing.assert_allclose(np.asarray(sj.Genotypes(dosages)), expected, atol=1 / 254)
    with pytest.raises(ValueError, match="Fit centred or scaled genotypes as an ordinary array"):
        sj.Genotypes(expected - 1)
