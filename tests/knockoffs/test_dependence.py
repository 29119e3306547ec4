"""Rows and columns that depend on each other in ways that a covariance does not show."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sparsejax as sj
from sparsejax.inference.knockoffs import copies as knockoffs
from sparsejax.inference.knockoffs.covariance import estimate_covariance
from sparsejax.inference.knockoffs.curve_terms import standardised
from sparsejax.inference.knockoffs.curves import find_curves

pytestmark = pytest.mark.filterwarnings("ignore:Nothing was selected")
N, D = 240, 30
CURVES = {
    "waves": lambda age, generator: np.sin(generator.uniform(3, 4) * age + generator.uniform(0, 2)),
    "bowls": lambda age, generator: (age - generator.uniform(-0.5, 0.5)) ** 2,
    "steps": lambda age, generator: (np.abs(age - generator.uniform(-0.2, 0.2)) > 0.7) * 1.0,
    "growth": lambda age, generator: np.exp(generator.uniform(0.8, 1.2) * age),
}


def select(estimator=None, **options):
    return sj.Knockoffs(sj.Lasso(0.1) if estimator is None else estimator, **options)


def curved(kind, seed, rows=N):
    """y and columns 1 to 8 are curves in column 0, and y has effects of the last five."""
    generator = np.random.default_rng(seed)
    X = generator.standard_normal((rows, D))
    curves = standardised(np.column_stack([CURVES[kind](X[:, 0], generator) for _ in range(9)]))
    X[:, 1:9] = curves[:, 1:] + 0.8 * X[:, 1:9]
    y = curves[:, 0] + 0.5 * X[:, -5:].sum(axis=1) + generator.standard_normal(rows)
    return X.astype(np.float32), y


def curves_of(X, y):
    return find_curves(X.astype(float), y[:, None], np.ones((len(y), 1), bool), np.zeros(0, int))


@pytest.mark.parametrize("kind", CURVES)
def test_the_column_that_y_is_curved_in_is_found(kind):
    assert all(0 in curves_of(*curved(kind, seed, 1000)).parents for seed in range(3))


def test_neither_outliers_nor_unequal_noise_nor_ties_pass_for_curves():
    generator, found = np.random.default_rng(0), 0
    for _ in range(40):
        X = np.hstack([generator.standard_t(3, (N, 10)), generator.binomial(2, 0.2, (N, 10))])
        y = X[:, 1] + X[:, 11] + X[:, 0] * generator.standard_t(3, N)
        found += len(curves_of(X, y).parents) > 0
    assert found <= 4


def test_columns_that_share_a_curve_with_y_beat_their_copies_only_by_chance():
    models = [select(random_state=seed, check=False).fit(*curved("bowls", seed)) for seed in range(10)]
    leads = np.array([model.statistics_[1:9] for model in models])
    assert stats.binomtest(np.sum(leads > 0), np.sum(leads != 0), 1 / 6, "greater").pvalue > 0.01
    assert np.mean([model.support_[-5:] for model in models]) > 0.9


def test_so_do_those_that_share_a_product_of_two_columns():
    leads = []
    for seed in range(10):
        X = (generator := np.random.default_rng(seed)).standard_normal((N, D))
        X[:, 2:10] += 0.7 * (X[:, 0] * X[:, 1])[:, None]
        y = X[:, 0] * X[:, 1] + 0.5 * X[:, -5:].sum(axis=1) + generator.standard_normal(N)
        leads += select(random_state=seed, check=False).fit(np.float32(X), y).statistics_[2:10].tolist()
    assert (
        stats.binomtest(np.sum(np.greater(leads, 0)), np.count_nonzero(leads), 1 / 6, "greater").pvalue > 0.01
    )


@pytest.mark.thorough
@pytest.mark.parametrize("case", [*CURVES, "kept", "classes"])
def test_the_rate_holds_among_curves(case):
    shares, power = [], []
    estimator = {"kept": sj.Lasso(0.1, keep=0), "classes": sj.LogisticLasso(0.03)}.get(case)
    for seed in range(40):
        X, y = curved(case if case in CURVES else "bowls", seed)
        model = select(estimator, random_state=seed, check=False).fit(X, y > 0 if case == "classes" else y)
        found = set(model.feature_groups_[model.statistics_ >= model.threshold_])
        shares.append(len(found - set(model.feature_groups_[[0, *range(-5, 0)]])) / max(len(found), 1))
        power.append(model.support_[-5:].mean())
    assert np.mean(shares) < 0.1 + 2 * np.std(shares) / np.sqrt(40) and np.mean(power) > 0.7


@pytest.mark.parametrize("function", [np.square, lambda age: age > 0.5], ids=["square", "step"])
def test_a_function_of_a_column_is_still_found(function):
    generator = np.random.default_rng(0)
    X = generator.standard_normal((N, D)).astype(np.float32)
    X[:, 1] = standardised(function(X[:, 0]) * 1.0)
    assert select().fit(X, X[:, 1:4].sum(axis=1) + generator.standard_normal(N)).support_[1:4].all()


def indicators(generator, rows, levels):
    return pd.get_dummies(generator.permutation(np.arange(rows) % levels)).to_numpy(float)


def total_and_parts(generator, rows):
    parts = 50 + generator.standard_normal((rows, 4))
    return np.column_stack([parts.sum(axis=1), parts]).astype(np.float32)


def regions_and_sites(generator, rows):
    sites = indicators(generator, rows, 8)
    return np.hstack([sites[:, :4] + sites[:, 4:], sites])


DEPENDENT = {
    "three levels": lambda generator, rows: indicators(generator, rows, 3),
    "twelve levels": lambda generator, rows: indicators(generator, rows, 12),
    "a total": total_and_parts,
    "nested": regions_and_sites,
    "rounded percentages": lambda generator, rows: (100 * generator.dirichlet(np.ones(6), rows)).round(1),
}


@pytest.mark.parametrize("kind", DEPENDENT)
def test_a_column_that_others_determine_is_found_with_them(kind):
    generator = np.random.default_rng(0)
    block = DEPENDENT[kind](generator, N)
    X, size = np.hstack([block, generator.standard_normal((N, D))])[:, :D], block.shape[1]
    y = standardised(X)[:, [0, -1, -2]] @ [1, 0.6, 0.6] + generator.standard_normal(N)
    model = select(sj.Lasso(0.1, standardize=True)).fit(X.astype(np.float32), y)
    assert model.support_[:size].all() and model.support_[-2:].all()
    assert model.feature_groups_.max() == D - size


def test_categories_are_found_among_more_columns_than_rows_and_nothing_else_is_joined():
    generator = np.random.default_rng(0)
    X = np.hstack(
        [*(indicators(generator, 100, 5) for _ in range(12)), generator.standard_normal((100, 100))]
    )
    source, order = np.r_[np.arange(60) // 5, 12:112], generator.permutation(160)
    X, source = standardised(X[:, order]), source[order]
    groups, level = knockoffs.group_columns(X, estimate_covariance(X, generator), None, [], 99)
    assert level == 0.8 and (np.equal.outer(groups, groups) == np.equal.outer(source, source)).all()


def test_genotypes_in_families_are_refused():
    generator = np.random.default_rng(0)
    calls, ids = generator.binomial(2, 0.4, (N, D)), [f"p{i}" for i in range(N)]
    y = calls[:, :3].sum(axis=1) + generator.standard_normal(N)

    def fit(families, weights=None):
        return select(check=False).fit(sj.Genotypes(calls, samples={"fid": families, "iid": ids}), y, weights)

    with pytest.raises(ValueError, match=r"240 samples are in families.* one sample of each family"):
        fit(1 + np.arange(N) // 2)
    assert fit(1 + np.arange(N) // 2, np.arange(N) % 2).support_[:3].all()
    assert fit(["cohort"] * N).support_[:3].all()
