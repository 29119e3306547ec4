"""Rows with labels, and numbers that are codes."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold, cross_val_score

import sparsejax as sj
from tests.support import DENSEST, H, Y

BASE, PQRS = [2.5, 0.5, 0], list("pqrs")
CALLS = np.random.default_rng(0).binomial(2, 0.4, (200, 6))
TRAIT = 0.8 * CALLS[:, 0] + np.random.default_rng(1).normal(0, 0.3, 200)
IDS = [f"s{row}" for row in range(200)]
G = sj.Genotypes(CALLS, samples=IDS)


def by_estimator(X, y, **rows):
    return sj.Lasso(0.5 if len(X) == 4 else 0.01, tol=1e-7).fit(X, y, **rows).coef_


def by_path(X, y, **rows):
    return sj.lasso_path(X, y, 0.5 if len(X) == 4 else 0.01, tol=1e-6, **rows).coef[0]


both = pytest.mark.parametrize("fit", [by_estimator, by_path])
INDEXES = [
    PQRS,
    pd.date_range("2020", periods=4),
    [7, 3, 2, 9],
    pd.MultiIndex.from_product([[1, 2], ["a", "b"]]),
]


@both
@given(st.sampled_from(INDEXES), st.permutations(range(4)), st.permutations(range(4)))
def test_labelled_rows_are_matched(fit, index, order, other_order):
    X, y, weights = pd.DataFrame(H, index), pd.Series(Y, index), pd.Series([1.0, 2, 1, 3], index)
    assert_allclose(fit(X, y.iloc[order]), BASE, atol=1e-3)
    expected = fit(H, Y, sample_weight=weights.to_numpy())
    assert_allclose(fit(X, y.iloc[order], sample_weight=weights.iloc[other_order]), expected, atol=1e-3)
    assert_allclose(fit(H, y, sample_weight=weights.iloc[other_order]), expected, atol=1e-3)


@pytest.mark.thorough
def test_so_are_groups_offsets_events_and_the_rows_of_a_score():
    X = pd.DataFrame(CALLS * 1.0, IDS)
    y, offset, groups = (
        pd.Series(values, IDS) for values in (CALLS[:, 0] * 3, TRAIT / 9, np.arange(200) // 9)
    )
    plain = sj.PoissonLasso(alphas=[1, 0.1, 0.01], cv=2, select="cv_1se")
    expected = plain.fit(X, y, groups=groups, offset=offset).scores_, plain.score(X, y, offset=offset)
    assert_allclose(plain.fit(X, y[::-1], groups=groups[::-1], offset=offset[::-1]).scores_, expected[0])
    assert plain.score(X, y[::-1], offset=offset[::-1]) == pytest.approx(expected[1])
    assert_allclose(plain.predict(X, offset=offset[::-1]), plain.predict(X, offset=offset.to_numpy()))
    paths = [sj.lasso_path(X, groups + 1, 0.01, loss="cox", event=(y > 0)[::step]) for step in (1, -1)]
    assert_array_equal(paths[0].coef, paths[1].coef)


@both
@pytest.mark.parametrize(
    ("of_X", "of_y"),
    [
        (list("ppqq"), list("ppqq")),
        (None, PQRS),
        (None, [9, 2, 0, 7]),
        ([9, 2, 0, 7], None),
        (PQRS, [5, 1, 2, 3]),
    ],
)
def test_rows_with_nothing_to_match_go_by_position(fit, of_X, of_y):
    assert_allclose(fit(pd.DataFrame(H, of_X), pd.Series(Y, of_y)), BASE, atol=1e-3)


@both
@pytest.mark.parametrize(
    ("of_X", "of_y", "message"),
    [
        (PQRS, list("pqrz"), "X has a row labelled 's', and y has none"),
        (None, [3, 2, 1, 0], "by label or by position"),
        ([3, 2, 1, 0], None, "by label or by position"),
        (list("ppqq"), list("qqpp"), "2 rows labelled 'p'"),
    ],
)
def test_labels_that_cannot_be_matched_are_refused(fit, of_X, of_y, message):
    with pytest.raises(ValueError, match=message):
        fit(pd.DataFrame(H, of_X), pd.Series(Y, of_y))


def test_folds_of_a_filtered_frame_go_by_position_with_a_renumbered_y():
    X, folds = (
        pd.DataFrame(CALLS, np.delete(np.arange(203), [5, 60, 61])),
        KFold(4, shuffle=True, random_state=0),
    )
    assert_array_equal(*(cross_val_score(sj.Ridge(1.0), X, y, cv=folds) for y in (TRAIT, pd.Series(TRAIT))))


def test_a_splitters_row_numbers_are_not_ids():
    numbered, folds = sj.Genotypes(CALLS, samples=np.arange(1, 201)), KFold(2, shuffle=True, random_state=0)
    scores = [cross_val_score(sj.Ridge(1.0), numbered, y, cv=folds) for y in (TRAIT, pd.Series(TRAIT))]
    assert_array_equal(*scores)


@both
def test_people_are_matched_by_id_and_left_out_where_they_have_no_value(fit):
    trait = pd.Series([*TRAIT, 99], [*IDS, "stranger"]).drop(IDS[:10]).sample(frac=1, random_state=0)
    trait[IDS[10:15]], trait[IDS[15:20]] = np.nan, -9
    assert_allclose(fit(G, trait), fit(G[20:], TRAIT[20:]), atol=1e-3)
    assert_allclose(fit(G, trait.rename_axis("IID").reset_index()), fit(G[20:], TRAIT[20:, None]), atol=1e-3)
    with pytest.raises(ValueError, match="share no sample id"):
        fit(G, trait.add_prefix("x"))
    with pytest.raises(ValueError, match="sample_weight has no row for sample 's199'"):
        fit(G, trait, sample_weight=pd.Series(1, IDS[:-1]))


def test_people_who_lack_a_covariate_are_left_out_and_counted():
    age, site = pd.Series(TRAIT[::-1], IDS, name="age"), np.resize(["a", "b"], 200).astype(object)
    site[2] = "NONE"
    X, trait = G.with_covariates(age[2:]).with_covariates({"site": site}), pd.Series(TRAIT, IDS)
    model, expected = sj.Ridge(1.0).fit(X, trait[1:]), sj.Ridge(1.0).fit(np.asarray(X[3:]), TRAIT[3:])
    assert model.n_samples_ == 197 and model.score(X, trait) == pytest.approx(model.score(X[3:], TRAIT[3:]))
    assert_allclose(model.coef_[:6], expected.coef_[:6], atol=0.01)
    for path in (sj.ridge_path, jax.jit(sj.ridge_path)):
        assert_allclose(path(X, TRAIT, 1.0).coef[0], model.coef_, atol=1e-4)
    with pytest.raises(ValueError, match="'age' is missing for sample 's1'"):
        model.predict(X[1:])


@both
def test_no_more_than_a_fifth_are_left_out_for_a_covariate(fit):
    age = pd.Series(TRAIT[::-1], IDS, name="age")
    assert_allclose(
        fit(G.with_covariates(age[40:]), TRAIT), fit(G[40:].with_covariates(age), TRAIT[40:]), atol=1e-3
    )
    with pytest.raises(ValueError, match=r"'age' is missing for sample 's0' and 40 more\. Over a fifth"):
        fit(G.with_covariates(age[41:]), TRAIT)


@both
@pytest.mark.parametrize(
    "X",
    [pd.DataFrame(CALLS * 1.0, 1000 + np.arange(200)), sj.Genotypes(CALLS, samples=1000 + np.arange(200))],
)
def test_unnamed_ids_that_nearly_all_agree_do_not_go_by_position(fit, X):
    y = pd.Series(TRAIT, 1000 + np.arange(200))
    for order in (np.arange(200), np.random.default_rng(0).permutation(200)):
        with pytest.raises(ValueError, match="a row labelled '1007', and y has none"):
            fit(X, y.rename({1007: 5000}).iloc[order])
    assert_allclose(fit(X, pd.concat([y, pd.Series({7: 99.0})])[::-1]), fit(X, TRAIT))


@pytest.mark.parametrize("index", [1000007 + np.arange(200), pd.Index(np.arange(1, 201), name="IID")])
def test_a_frames_integer_ids_are_ids(index):
    calls = sj.Genotypes(pd.DataFrame(CALLS, index))
    assert calls.samples["iid"].tolist() == list(map(str, index))
    assert_allclose(by_path(calls, pd.Series(TRAIT, index)[::-1]), by_path(G, TRAIT), atol=1e-4)
    padded = sj.Genotypes(CALLS, samples=[f"{number:09}" for number in index])
    assert_allclose(by_path(padded, pd.Series(TRAIT, index)[::-1]), by_path(G, TRAIT), atol=1e-4)


def test_families_stay_in_one_fold():
    generator, families = np.random.default_rng(0), np.arange(200) // 5
    calls, trait = generator.binomial(2, 0.5, (40, 30))[families], generator.normal(size=40)[families]
    related = sj.Genotypes(calls, samples={"fid": families + 1, "iid": IDS})
    assert_array_equal(
        sj.Ridge().fit(related, trait).scores_,
        sj.Ridge().fit(sj.Genotypes(calls), trait, groups=(families + 1).astype(str)).scores_,
    )
    two = sj.Genotypes(calls, samples={"fid": 1 + families // 20, "iid": IDS})
    assert_array_equal(sj.Ridge().fit(two, trait).scores_, sj.Ridge().fit(sj.Genotypes(calls), trait).scores_)


@both
@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (G, np.r_[-9, -8.5, TRAIT[2:]], "also other values from -10 to -8"),
        (CALLS, np.r_[-9, 5 + TRAIT[1:]], "may be PLINK's code"),
        (np.r_[[[-1] * 6], CALLS[1:]], TRAIT, "Pass sj.Genotypes"),
        (pd.DataFrame(np.r_[[[-9] * 6], CALLS[1:]]), TRAIT, "Pass sj.Genotypes"),
        (CALLS, np.r_[np.nan, TRAIT[1:]], "y holds NaN at position 0"),
        (np.c_[CALLS, np.r_[np.nan, TRAIT[1:]]], TRAIT, "X holds NaN.*column 6"),
    ],
)
def test_what_may_be_a_missing_value_is_refused(fit, X, y, message):
    with pytest.raises(ValueError, match=message):
        fit(X, y)


def test_a_traced_call_has_a_status_instead():
    path = jax.jit(sj.lasso_path)(H, np.r_[np.nan, Y[1:]], 0.5)
    assert path.status.tolist() == [sj.Status.INVALID_INPUT]


@pytest.mark.thorough
def test_a_status_of_1_and_2_is_read_and_one_with_0_too_is_refused():
    cases = TRAIT > 0.6
    expected = sj.LogisticLasso(0.02).fit(G, cases).coef_
    assert_allclose(sj.LogisticLasso(0.02).fit(G, cases + 1).coef_, expected)
    assert_allclose(sj.lasso_path(G, cases + 1, 0.02, loss="logistic").coef[0], expected, atol=0.02)
    with pytest.raises(ValueError, match="0 means missing"):
        sj.LogisticLasso(0.02).fit(G, np.r_[0, 0, cases[2:] + 1])


def test_calls_coded_around_0_are_refused():
    with pytest.raises(ValueError, match=r"Pass calls \+ 1"):
        sj.Genotypes(CALLS - 1)
    assert_allclose(by_estimator(CALLS - 1, TRAIT), by_estimator(CALLS, TRAIT), atol=1e-6)


@pytest.mark.parametrize("model", [sj.VariationalGarrote(-6.0), sj.GreedySubset(), sj.SuSiE()], ids=repr)
def test_weights_that_sum_to_1_are_shares(model):
    expected = model.fit(CALLS, TRAIT).coef_
    assert expected[0] > 0.7
    for total in (1, 2):
        assert_allclose(model.fit(CALLS, TRAIT, np.full(200, total / 200)).coef_, expected, atol=1e-6)


@pytest.mark.thorough
def test_so_they_are_in_a_path_function_traced_or_not():
    for path in (sj.susie, jax.jit(sj.susie)):
        assert path(CALLS, TRAIT, sample_weight=np.full(200, 1 / 200)).coef[0, 0] == pytest.approx(
            0.8, abs=0.1
        )


@pytest.mark.parametrize(
    "model",
    [sj.Lasso(alphas=50), sj.Ridge(alphas=50), sj.GreedySubset(alphas=50), sj.VariationalGarrote(gammas=50)],
    ids=repr,
)
@pytest.mark.filterwarnings(DENSEST)
@pytest.mark.thorough
def test_a_whole_number_for_a_grid_is_its_length(model):
    assert len(model.fit(CALLS, TRAIT).scores_) == 50 and model.coef_[0] == pytest.approx(0.8, abs=0.1)


@pytest.mark.thorough
def test_a_tuned_lasso_does_not_depend_on_a_columns_units():
    plain, small = (sj.Lasso(tol=1e-7).fit(CALLS * [unit, 1, 1, 1, 1, 1], TRAIT) for unit in (1, 1e-3))
    assert small.standardize_ and not sj.Lasso(0.1).fit(CALLS, TRAIT).standardize_
    assert_allclose(small.coef_ * [1e-3, 1, 1, 1, 1, 1], plain.coef_, atol=1e-4)


def test_z_scores_and_correlations_with_other_labels_are_refused():
    names = ["rs7_A_G", "rs8_C_T"]
    with pytest.raises(ValueError, match="rs7_A_G"):
        sj.SummaryStatistics(pd.Series([1.0, 2], ["rs7", "rs8"]), pd.DataFrame(np.eye(2), names, names), 100)
