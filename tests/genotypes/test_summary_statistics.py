"""Summary statistics give the standardised answers of their data, or say why they cannot."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import sparsejax as sj
from tests.designs.kinds import impute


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


@pytest.mark.parametrize("names", [np.array([f"rs{j}" for j in range(30)]), 1000 + np.arange(30)])
def test_either_axis_of_the_correlations_may_carry_the_ids(names):
    z, R, samples = summarise(*study(200))
    plain, (one, other) = sj.SummaryStatistics(z, R, samples)._table, np.argsort([z, np.abs(z)])
    for frame in [
        pd.DataFrame(R[one][:, one], index=names[one]),
        pd.DataFrame(R[one][:, one], columns=names[one]),
        pd.DataFrame(R[one][:, one], names[one], [f"V{j}" for j in range(30)]),
        pd.DataFrame(R[one][:, other], names[one], names[other]),
    ]:
        table = sj.SummaryStatistics(pd.Series(z, names), frame, samples)._table
        assert_allclose(table.T @ table, plain.T @ plain, atol=1e-9)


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


def locus(top, seed, samples=200_000):
    """z for one cause at variant 20 of 60, the true correlations, and those of 500 other people."""
    generator = np.random.default_rng(seed)
    signs = generator.choice([-1, 1], 60)
    R = 0.9 ** np.abs(np.subtract.outer(np.arange(60), np.arange(60))) * np.outer(signs, signs)
    noise = generator.normal(size=(501, 60)) @ np.linalg.cholesky(R).T
    return top * R[20] + noise[0], R, np.corrcoef(noise[1:].T)


@pytest.mark.parametrize("size", [None, 500])
@pytest.mark.parametrize("model", [sj.SuSiE(), sj.VariationalGarrote(), sj.GreedySubset()], ids=repr)
def test_a_panel_adds_no_effects_beside_a_strong_one(model, size):
    found = []
    for seed in range(10):
        z, _, panel = locus(45, seed)
        found.append(
            np.flatnonzero(model.fit(sj.SummaryStatistics(z, panel, 200_000, reference_size=size)).support_)
        )
    assert all(20 in each for each in found) and sum(map(len, found)) <= 11


@pytest.mark.parametrize("swapped", [[21], [21, 22, 23, 24], [17, 25]])
@pytest.mark.parametrize("top", [10, 45])
def test_contrary_signs_are_refused_alone_or_in_runs(swapped, top):
    for seed in range(10):
        z, R, panel = locus(top, seed)
        sj.SummaryStatistics(z, panel, 200_000)
        z[swapped] *= -1
        for correlation in (R, panel):
            with pytest.raises(ValueError, match=f"other sign: .*'x{swapped[0]}'"):
                sj.SummaryStatistics(z, correlation, 200_000)


@pytest.mark.parametrize("same_signs", [False, True])
def test_squared_correlations_are_refused(same_signs):
    for seed in range(10):
        z, R, panel = locus(45, seed)
        with pytest.raises(ValueError, match="not r²"):
            sj.SummaryStatistics(z * np.sign(R[20]) ** same_signs, panel**2, 200_000)


def test_a_variant_that_explains_nearly_all_raises_no_alarm():
    X, _, _ = sj.datasets.make_regression(2000, 60, correlation=0.9)
    y = X[:, 20] + 0.1 * np.random.default_rng(5).normal(size=2000)
    S = sj.SummaryStatistics(*summarise(X, y))
    assert S.shrinkage == 0 and np.flatnonzero(sj.SuSiE().fit(S).support_).tolist() == [20]


@pytest.mark.thorough
@pytest.mark.parametrize("size", [None, 500])
def test_real_variants_with_no_effect_give_no_score(size, data_folder, optimized):
    with np.load(data_folder / "hapmap3_chr2.npz") as stored:
        X = impute(stored["X"][:, :500])
    generator = np.random.default_rng(0)
    order = generator.permutation(len(X))
    study, panel = X[order[500:]][generator.integers(0, len(X) - 500, 20_000)], X[order[:500]]
    z = summarise(study, generator.normal(size=20_000))[0]
    S = sj.SummaryStatistics(z, np.corrcoef(panel.T), 20_000, reference_size=size)
    assert sj.Lasso().fit(S).support_.sum() <= 1
    for model in (sj.Ridge(), sj.AdaptiveShrinkage()):
        assert model.fit(S).predict(study / study.std(axis=0)).var() < 0.002
