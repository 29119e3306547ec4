"""Fitting genotypes, and predicting for another cohort."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparsejax as sj
from tests.designs.kinds import impute, random_calls
from tests.genotypes.files import write_plink
from tests.support import DENSEST

pytestmark = pytest.mark.filterwarnings(DENSEST)  # These grids are short.
CALLS, AGE = random_calls(30, 6, missing=0.2), np.linspace(20, 70, 30)
VARIANTS = pd.DataFrame(
    {
        "id": ["rs0", ".", ".", "rs3", "rs3", "rs5"],
        "chromosome": list("1122XX"),
        "position": [10, 20, 20, 30, 30, 40],
        "counted_allele": list("ACAGGT"),
        "other_allele": list("GTCTAC"),
    }
)
G = sj.Genotypes(CALLS, VARIANTS).with_covariates({"age": AGE})
TRAITS = pd.DataFrame(
    impute(CALLS)[:, :2] * [3, 0] + 0.1 * AGE[:, None] + np.random.default_rng(0).normal(size=(30, 2)),
    columns=["height", "weight"],
).mask(np.arange(60).reshape(30, 2) % 7 == 0)
ALPHAS = [0.5, 10, 300]
FOLDS = [(np.arange(10, 30), np.arange(10)), (np.arange(20), np.arange(20, 30))]


@pytest.fixture(scope="module")
def model():
    return sj.Ridge(alphas=ALPHAS, cv=FOLDS).fit(G, TRAITS, sample_weight=TRAITS.notna())


def ridge(y, rows, alpha):
    """Predictions for everyone, with means and coefficients from the `rows` that have a y."""
    train = np.isin(np.arange(30), rows) & ~np.isnan(y)
    X = np.column_stack([impute(CALLS, train), AGE, AGE**0])
    penalty = alpha * np.diag([1] * 6 + [0, 0])
    return X @ np.linalg.solve(X[train].T @ X[train] + penalty, X[train].T @ y[train])


def test_each_trait_and_fold_has_its_own_rows_means_and_penalty(model):
    for target, y in enumerate(TRAITS.to_numpy().T):
        scores = [np.nanmean([(y - ridge(y, train, a))[test] ** 2 for train, test in FOLDS]) for a in ALPHAS]
        np.testing.assert_allclose(model.scores_[target], scores, rtol=1e-4)
        best = np.argmin(scores)
        expected = ridge(y, np.arange(30), ALPHAS[best])
        np.testing.assert_allclose(model.predict(G)[:, target], expected, atol=1e-4)
        np.testing.assert_allclose(model.path_.predict(G)[target, best], expected, atol=1e-4)
    assert model.alpha_[0] < model.alpha_[1]


def test_missing_phenotypes_need_no_weights(model):
    plain = sj.Ridge(alphas=ALPHAS, cv=FOLDS).fit(G, TRAITS)
    np.testing.assert_array_equal(plain.coef_, model.coef_)
    assert plain.n_samples_.tolist() == TRAITS.count().tolist()


def test_the_summary_describes_each_variant(model):
    table = model.summary().query("target == 'height'")
    assert table.loc["rs0", ["chromosome", "position", "counted_allele"]].tolist() == ["1", 10, "A"]
    assert table.loc["rs0", "coef"] == model.coef_[0, 0]
    assert table.loc["age", ["chromosome", "position"]].isna().all()
    assert model.variants_["id"].tolist() == [*VARIANTS["id"], "age"]


def test_a_pickle_holds_no_genotypes_and_predicts(model):
    stored = pickle.dumps(model)
    assert [name for name in (b"core.genotypes", b"core.labels", b"jax._src") if name in stored] == []
    np.testing.assert_array_equal(pickle.loads(stored).predict(G), model.predict(G))


def cohort(variants, calls=CALLS):
    return sj.Genotypes(calls, variants).with_covariates({"sex": AGE > 40, "age": AGE})


@given(st.permutations(range(7)), st.lists(st.booleans(), min_size=6, max_size=6))
def test_order_counted_alleles_and_other_variants_do_not_matter(model, order, swapped):
    variants, alleles = VARIANTS.copy(), ["counted_allele", "other_allele"]
    variants.loc[swapped, alleles] = VARIANTS.loc[swapped, alleles[::-1]].to_numpy()
    variants.loc[6] = ["new", "3", 1, "A", "C"]
    calls = np.column_stack([np.where(swapped & (CALLS >= 0), 2 - CALLS, CALLS), CALLS[:, 0]])
    np.testing.assert_allclose(model.predict(cohort(variants, calls)[:, order]), model.predict(G), atol=1e-9)


def without_the_first(name="rs9"):
    return cohort(VARIANTS.replace({"id": {"rs0": name}, "position": {10: 11}}))


@pytest.mark.parametrize("name", ["rs9", "."])
def test_a_selected_variant_must_be_there(model, name):
    with pytest.raises(ValueError, match="lacks 1 of the selected variants: 'rs0' at 1:10"):
        model.predict(without_the_first(name))


def test_other_alleles_and_absent_covariates_are_refused(model):
    with pytest.raises(ValueError, match="'rs0' at 1:10 was fitted as A/G and is now T/G"):
        model.predict(cohort(VARIANTS.assign(counted_allele=list("TCAGGT"))))
    with pytest.raises(ValueError, match=r"lacks the covariates \['age'\]"):
        model.predict(sj.Genotypes(CALLS, VARIANTS))


def test_an_absent_variant_that_matters_little_counts_as_missing(model):
    model = copy.deepcopy(model)
    model.coef_[:, 0] = 0.05 * np.abs(model.coef_[:, 1:6]).max(axis=1)
    uncalled = cohort(VARIANTS, np.where(np.arange(6) == 0, -1, CALLS))
    np.testing.assert_allclose(model.predict(without_the_first()), model.predict(uncalled))


def test_a_missing_call_is_the_training_mean():
    fitted = sj.Ridge(0).fit(sj.Genotypes([[0], [-1], [2], [1]]), [5, 7, 9, 7])
    np.testing.assert_allclose([*fitted.coef_, fitted.intercept_], [2, 5], atol=1e-5)
    np.testing.assert_allclose(fitted.predict(sj.Genotypes([[2], [-1], [2], [2]])), [9, 7, 9, 9], atol=1e-5)


def test_plink_files_that_count_either_allele(tmp_path):
    counts, y = np.array([[0], [1], [2], [1]]), [5, 7, 9, 7]
    fitted = sj.Ridge(0).fit(sj.read_plink(write_plink(tmp_path / "a", counts, "1 rs1 0 1 A G")), y)
    np.testing.assert_allclose([*fitted.coef_, fitted.intercept_], [2, 5], atol=1e-5)
    assert fitted.summary().loc["rs1", "counted_allele"] == "A"
    other = sj.read_plink(write_plink(tmp_path / "b", 2 - counts, "1 rs1 0 1 G A"))
    np.testing.assert_allclose(fitted.predict(other), y, atol=1e-5)
    # PLINK writes 0 for an allele that nobody in the cohort carries.
    uniform = sj.read_plink(write_plink(tmp_path / "c", 0 * counts, "1 rs1 0 1 0 A"))
    np.testing.assert_allclose(fitted.predict(uniform), [9] * 4, atol=1e-5)


@pytest.mark.thorough
def test_all_traits_of_the_mice_in_one_call(optimized, data_folder):
    with np.load(data_folder / "mice.npz") as mice:
        variants = {"id": mice["feature_names"], "chromosome": mice["chromosome"]}
        cohort = sj.Genotypes(mice["X"], variants).with_covariates({"male": mice["male"]})
        traits = pd.DataFrame(mice["Y"], columns=mice["trait_names"]).assign(albino=mice["albino"] * 1.0)
        fitted = sj.VariationalGarrote(gammas=[-40, -20, -12], cv=2, progress=False)
        fitted.fit(cohort, traits, sample_weight=traits.notna(), groups=mice["cage"])
    assert fitted.path_.converged.all()
    assert np.isfinite(fitted.scores_).all()
    assert fitted.support_[:, -1].tolist() == [True] * 9
    assert fitted.summary().query("target == 'albino'")["chromosome"].iloc[0] == "7"


TWINS = {"id": ["rs1"] * 2, "position": [5, 5], "counted_allele": ["A", "AT"], "other_allele": ["AT", "A"]}
PAIRS = np.array([(0, 0), (1, 0), (2, 1), (1, 2), (0, 1)])


def test_variants_that_only_their_order_tells_apart():
    twins, y = sj.Genotypes(PAIRS, TWINS), 5 + 2 * PAIRS[:, 0]
    fitted = sj.GreedySubset(size=1).fit(twins, y)
    np.testing.assert_allclose(fitted.predict(twins[::-1]), y[::-1], atol=1e-4)
    for other in (twins[:, [1, 0]], twins[:, [1]]):
        with pytest.raises(ValueError, match=r"cannot be told from others .* 'rs1' at 0:5"):
            fitted.predict(other)


def test_unnamed_variants_must_be_as_many():
    fitted = sj.GreedySubset(size=1).fit(sj.Genotypes(PAIRS), PAIRS[:, 0])
    for columns in ([0, 1, 1], [0]):
        with pytest.raises(ValueError, match=f"X has {len(columns)} variants and the model has 2"):
            fitted.predict(sj.Genotypes(PAIRS[:, columns]))


def test_a_frame_of_calls_names_its_variants():
    frame = pd.DataFrame(PAIRS, list("vwxyz"), ["rs1", "rs2"])
    fitted = sj.GreedySubset(size=1).fit(sj.Genotypes(frame), frame["rs1"])
    np.testing.assert_allclose(fitted.predict(sj.Genotypes(frame[["rs2", "rs1"]])), PAIRS[:, 0], atol=1e-4)
    with pytest.raises(ValueError, match="rows of calls are the ids in another order"):
        sj.Genotypes(frame, samples=list("zyxwv"))


def test_the_same_id_on_another_chromosome_is_another_variant(model):
    with pytest.raises(ValueError, match="another chromosome in X: 'rs0' at 1:10 is now 'rs0' at 7:10"):
        model.predict(cohort(VARIANTS.assign(chromosome=list("7122XX"))))


def test_a_genetic_score_needs_no_covariates_and_the_summary_lists_them_apart():
    generator = np.random.default_rng(0)
    calls, age, ids = (
        generator.integers(0, 3, (60, 8)),
        generator.normal(50, 9, 60),
        [f"s{i}" for i in range(60)],
    )
    G = sj.Genotypes(calls, samples=ids)
    y = calls[:, 2] + age + generator.normal(0, 0.1, 60)
    model = sj.GreedySubset(size=1).fit(G.with_covariates({"age": age}), y)
    score = model.genetic_score(G[::-1, ::-1])
    assert score.index.tolist() == ids[::-1]
    np.testing.assert_allclose(score[ids], calls @ model.coef_[:8], atol=1e-5)
    assert model.summary()["kind"].to_dict() == {"x2": "variant", "age": "covariate"}
    assert model.summary().index.tolist() == ["x2", "age"]

    both = sj.GreedySubset(size=1).fit(G, pd.DataFrame({"a": y - age, "b": age - y}, ids))
    np.testing.assert_allclose(both.genetic_score(G)[["a", "b"]], calls @ both.coef_.T, atol=1e-5)
