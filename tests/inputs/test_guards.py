"""The guesses about codes for a missing value pass ordinary numbers, and are made only at a fit."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import sparsejax as sj

SEEDS, ROWS = st.integers(0, 10**6), st.sampled_from([5, 30, 250, 2000])


def enter(X, y):
    """Read the data as a fit does."""
    sj.Lasso()._draft(X, y, None)


def ordinary(kind, generator, shape):
    normal = generator.normal(generator.uniform(-1, 1.5, shape[1:]), generator.uniform(0.7, 1.5), shape)
    return {
        "binary": normal > 0,
        "rare": normal > 3,
        "signs": np.sign(normal),
        "four answers": normal.round().clip(-1, 2),
        "five answers": normal.round().clip(-2, 2),
        "counts": generator.poisson(np.exp(normal / 2 - 1)),
        "changes": (15 * normal + 30).round(),
        "steps of nine": 9 * normal.round().clip(-1, 1),
    }[kind].astype(int)


KINDS = st.sampled_from(
    ["binary", "rare", "signs", "four answers", "five answers", "counts", "changes", "steps of nine"]
)


@settings(max_examples=200)
@given(SEEDS, ROWS, st.lists(KINDS, min_size=1, max_size=3), st.integers(1, 30), KINDS)
def test_ordinary_whole_numbers_pass(seed, rows, kinds, columns, outcome):
    generator = np.random.default_rng(seed)
    X = np.hstack([ordinary(kind, generator, (rows, columns)) for kind in kinds])
    enter(X, ordinary(outcome, generator, (rows,)))


@given(SEEDS, st.sampled_from([-1, -9]), st.sampled_from([(30, 0.01), (500, 0.05)]))
def test_calls_with_a_code_do_not(seed, code, case):
    generator, (variants, missing) = np.random.default_rng(seed), case
    calls = generator.binomial(2, generator.uniform(0.05, 0.5, variants), (250, variants))
    with pytest.raises(ValueError, match=r"Pass sj\.Genotypes"):
        enter(np.where(generator.random(calls.shape) < missing, code, calls), generator.normal(size=250))


@pytest.mark.parametrize("y", [np.r_[-9, 150:199], np.r_[[-9] * 3, 0:47], np.r_[-9, [1, 2] * 24, 1]])
def test_nor_does_a_minus_nine_that_stands_apart(y):
    with pytest.raises(ValueError, match="may be PLINK's code"):
        enter(np.eye(50), y)


def test_predict_and_score_guess_nothing():
    generator = np.random.default_rng(0)
    X, coef = generator.integers(-2, 3, (250, 4)), np.arange(4)
    model = sj.Ridge(0).fit(X, X @ coef)
    assert_allclose(model.predict([[2, -1, 0, 1]]), [2])
    calls = np.r_[[[-9] * 4], generator.binomial(2, 0.4, (249, 4))]
    assert_allclose(model.predict(calls), calls @ coef, atol=1e-6)
    assert model.score(calls, np.r_[-9, calls[1:] @ coef]) < 1


def test_real_tables_of_whole_numbers_pass_and_real_calls_do_not(data_folder):
    for name in ("hitters", "birthwt", "insurance", "pbc", "wheat", "mice"):
        with np.load(data_folder / f"{name}.npz") as stored:
            X = stored["X"].round().astype(int)
        enter(X, X[:, 0])
        enter(X - 1, X[:, 0])
    for name in ("susie_n3", "plink/lct_expected"):
        with (
            np.load(data_folder / f"{name}.npz") as stored,
            pytest.raises(ValueError, match="genotype calls"),
        ):
            enter(stored["X"], np.arange(len(stored["X"])))
