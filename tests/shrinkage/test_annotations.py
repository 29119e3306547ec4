"""Learning which kinds of feature have effects."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import sparsejax as sj
from sparsejax.data.annotations import read_annotations
from sparsejax.engines.shrinkage.annotations import Annotations, Enrichment, draw_enrichment

NAMES = np.array(["a", "b", "site=x", "site=y"], object)


def test_rows_are_matched_by_an_index_or_a_column_and_text_becomes_indicators():
    table = pd.DataFrame({"gene": ["site", "other", "a"], "size": [1, 5, 2], "kind": ["u", "u", "v"]})
    expected = [[2, 0, 1], [np.nan, 0, 0], [1, 1, 0], [1, 1, 0]]
    numbers, names = read_annotations(table.set_index("gene"), NAMES, 4)
    assert_array_equal(numbers, expected)
    assert names.tolist() == ["size", "kind=u", "kind=v"]
    assert_array_equal(
        read_annotations(pd.DataFrame({"id": ["b", "a"], "x": [1, 2]}), NAMES[:2], 2)[0], [[2], [1]]
    )
    assert_array_equal(read_annotations([0, 1, 1, 0], NAMES, 4)[0], [[0], [1], [1], [0]])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (np.ones((3, 2)), "a row for each of the 4 features"),
        (pd.Series([1, 2], ["c", "a"]), "no row for 3 of the 4"),
        (pd.Series([1, 2, 3], ["a", "b", "a"]), "different rows for 'a'"),
        ([0, np.inf, 0, 0], "infinite in row 1"),
    ],
)
def test_a_table_that_does_not_describe_the_features_is_refused(table, message):
    with pytest.raises(ValueError, match=message):
        read_annotations(table, NAMES, 4)


def test_the_draws_have_the_posterior_of_a_poisson_regression():
    table = Annotations.of(
        (np.arange(400) < 40)[:, None] * 1.0, np.zeros(400, np.float32), np.ones(400, bool)
    )
    rows, count = table.table[:, 0].astype(float), 32
    totals, levels = np.full((count, 1), rows[30:50].sum(), np.float32), np.full((count, 400), -3, np.float32)

    def step(state, key):
        state = draw_enrichment(key, jax.device_put(table), state, totals, levels, jax.numpy.exp)
        return state, state.effects

    draws = jax.lax.scan(step, Enrichment.start(count, table), jax.random.split(jax.random.key(0), 150))[1][
        50:
    ]
    generator = np.random.default_rng(0)
    prior = (np.abs(generator.normal(0, 0.1, 200_000)) * generator.standard_cauchy(200_000)).clip(-5, 5)
    weights = softmax(
        totals[0] * prior - prior**2 / 2 - np.exp(-3 + np.outer(prior, rows[[0, -1]])) @ [40, 360]
    )
    mean = weights @ prior
    assert_allclose([draws.mean(), draws.std()], [mean, np.sqrt(weights @ (prior - mean) ** 2)], atol=0.02)


def kinds(seed, count):
    """Ten annotations that each mark a tenth of the features. The first marks the causes."""
    table = np.random.default_rng(seed).random((count, 10)) < 0.1
    return table, np.random.default_rng(seed).choice([-1, 1], count) * table[:, 0]


@pytest.mark.thorough
def test_an_annotation_that_matters_is_learnt_and_improves_predictions():
    (table, coef), generator = kinds(0, 500), np.random.default_rng(1)
    X = generator.normal(size=(150, 500))
    y = X @ coef + generator.normal(0, 3, 150)
    plain, informed = (sj.AdaptiveShrinkage(annotations=given).fit(X, y) for given in (None, table))
    assert informed.annotation_effects_[0] > 2 > np.abs(informed.annotation_effects_[1:]).max() * 2
    assert np.sum((informed.coef_ - coef) ** 2) < 0.5 * np.sum((plain.coef_ - coef) ** 2)


@pytest.mark.thorough
def test_so_it_is_from_summary_statistics_by_variant_id():
    (table, coef), ids = kinds(0, 2000), [f"rs{j}" for j in range(2000)]
    variants = pd.DataFrame(
        {"id": ids, "position": 1 + np.arange(2000), "counted_allele": "A", "other_allele": "G"}
    )
    panel = sj.Genotypes(sj.datasets.make_snps(2000, 2000, linkage=0)[0], variants)
    frame = variants.assign(z=3 * coef + np.random.default_rng(1).normal(size=2000), n=50_000)
    S = sj.read_summary_statistics(frame[100:], panel)
    plain, informed = (
        sj.AdaptiveShrinkage(annotations=x).fit(S) for x in (None, pd.DataFrame(table, ids)[::-1])
    )
    errors = [np.sum((x.coef_ * x._spread[0] * 50_000**0.5 - 3 * coef[100:]) ** 2) for x in (plain, informed)]
    assert informed.annotation_effects_.argmax() == 0 and errors[1] < 0.6 * errors[0]
