"""A model in another cohort: absent variants, strands, ids that only count, and principal components."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import sparsejax as sj
from tests.genotypes.files import write_plink

RNG = np.random.default_rng(0)
POPULATION = np.arange(300) % 2
FREQUENCY = (RNG.uniform(0.15, 0.3, 100) + RNG.normal(0, 0.08, (2, 100))).clip(0.05)
CALLS = RNG.binomial(2, FREQUENCY[POPULATION])
TRAIT = CALLS @ RNG.normal(0, 0.1, 100) + 2 * POPULATION
VARIANTS = pd.DataFrame(
    {"id": [f"snp{j}" for j in range(100)], "chromosome": "1", "position": 100 * np.arange(100)}
)
VARIANTS = VARIANTS.assign(counted_allele="A", other_allele=["T"] * 20 + ["G"] * 80)
G = sj.Genotypes(CALLS, VARIANTS)


@pytest.fixture(scope="module")
def model():
    return sj.Ridge(10.0).fit(G, TRAIT)


def on_other_strand(rows):
    alleles, variants = ["counted_allele", "other_allele"], VARIANTS.copy()
    variants.loc[rows, alleles] = VARIANTS.loc[rows, alleles].map(dict(zip("ACGT", "TGCA", strict=True)).get)
    return variants


def test_absence_is_judged_by_the_share_of_the_prediction_that_is_lost(model):
    order = np.argsort(np.abs(model.coef_))
    assert np.corrcoef(model.predict(G[:, order[20:]]), model.predict(G))[0, 1] > 0.98
    with pytest.raises(ValueError, match=r"X lacks 20 .* is \d\d% of the prediction"):
        model.predict(G[:, order[:-20]])
    for absent in ("error", "mean"):
        with pytest.raises(ValueError, match="is 100% of the prediction"):
            other = VARIANTS.assign(id="rs" + VARIANTS["id"], position=VARIANTS["position"] + 7)
            model.predict(sj.Genotypes(CALLS, other), absent=absent)


@pytest.mark.parametrize("rows", [np.arange(100), np.arange(0, 100, 2)], ids=["all", "mixed"])
def test_the_strand_of_an_a_t_variant_is_inferred(model, rows):
    assert_allclose(model.predict(sj.Genotypes(CALLS, on_other_strand(rows))), model.predict(G), atol=1e-9)


def test_a_strand_that_frequencies_cannot_tell_is_refused():
    calls = np.c_[np.resize([0, 1, 2, 1], 300), CALLS[:, 1:]]
    model = sj.Ridge(10.0).fit(sj.Genotypes(calls, VARIANTS), calls[:, 0])
    with pytest.raises(ValueError, match=r"both strands.*'snp0'"):
        model.predict(sj.Genotypes(calls, on_other_strand(np.arange(0, 100, 2))))


def test_ids_that_only_number_the_variants_give_way_to_positions(model):
    rest = np.delete(np.arange(100), np.abs(model.coef_[:50]).argmin())
    renumbered = VARIANTS.iloc[rest].assign(id=VARIANTS["id"][:99].to_numpy())
    assert_allclose(model.predict(sj.Genotypes(CALLS[:, rest], renumbered)), model.predict(G[:, rest]))
    with pytest.raises(ValueError, match="their ids only number them"):
        model.predict(sj.Genotypes(CALLS[:, rest], renumbered.assign(position=renumbered["position"] + 7)))


def test_cattle_have_autosomes_23_and_25():
    variants = {"id": ["23:100", "25:100"], "chromosome": ["23", "25"], "position": [100, 100]}
    cattle = sj.Genotypes(CALLS[:, :2], variants)
    model = sj.Ridge(1.0).fit(cattle, TRAIT)
    assert_allclose(model.predict(cattle[:, ::-1]), model.predict(cattle))


ALLELES = np.array([list(pair) for pair in ("AG", "CT", "AC", "GA", "TG")])[RNG.integers(0, 5, 100)]
NAMED = VARIANTS.assign(
    id=[f"rs{7 * j}" for j in range(100)], counted_allele=ALLELES[:, 0], other_allele=ALLELES[:, 1]
)


@given(st.sets(st.integers(0, 99), min_size=1), st.sampled_from(["site", "none", "shuffled"]), st.booleans())
def test_the_same_position_and_alleles_are_the_same_variant(rows, ids, others_too):
    model, rows = sj.Ridge(10.0).fit(sj.Genotypes(CALLS, NAMED), TRAIT), sorted(rows)
    other = NAMED.assign(chromosome="chr1", counted_allele=ALLELES[:, 1], other_allele=ALLELES[:, 0])
    rows = list(range(100)) if others_too else rows
    other.loc[rows, "id"] = {
        "site": [f"chr1:{100 * j}:{ALLELES[j, 0]}:{ALLELES[j, 1]}" for j in rows],
        "none": ".",
        "shuffled": np.roll(NAMED["id"][rows], 1),
    }[ids]
    expected = CALLS @ model.coef_ + model.intercept_
    assert_allclose(model.predict(sj.Genotypes(2 - CALLS, other)[:, ::-1]), expected, atol=1e-4)


def test_positions_that_two_builds_share_by_chance_match_nothing():
    model = sj.Ridge(10.0).fit(sj.Genotypes(CALLS, NAMED), TRAIT)
    lifted = NAMED.assign(position=NAMED["position"] + 300)
    assert model.match(sj.Genotypes(CALLS, lifted))["column"].tolist() == list(range(100))
    assert set(model.match(sj.Genotypes(CALLS, lifted.assign(id="x" + NAMED["id"])))["match"]) == {"absent"}


def test_summary_statistics_are_matched_by_position_and_alleles_too():
    study = NAMED.assign(id=[f"1:{100 * j}" for j in range(100)], z=[0.1, -0.1] * 50, n=5000)
    report = sj.read_summary_statistics(study, sj.Genotypes(CALLS, NAMED)).report
    assert set(report["status"]) == {"used"}


def herd(prefix, calls, chromosomes, sex, **options):
    bim = "".join(f"{name} rs{j} 0 {1 + j} A G\n" for j, name in enumerate(chromosomes))
    fam = "".join(f"0 s{i} 0 0 {sex} -9\n" for i in range(len(calls)))
    return sj.read_plink(write_plink(prefix, calls, bim, fam), **options)


def score_file(model):
    model.write_scores(file := io.StringIO())
    return pd.read_csv(io.StringIO(file.getvalue()), sep="\t")["coef"]


@pytest.mark.parametrize(
    ("last", "sex", "inbred"), [(26, 2, False), (26, 0, False), (24, 2, False), (23, 1, False), (26, 0, True)]
)
def test_chromosomes_whose_calls_are_like_the_others_are_autosomes(tmp_path, last, sex, inbred):
    calls, chromosomes = 2 * (CALLS > 0) if inbred else CALLS, np.resize(np.arange(1, last + 1), 100)
    G = herd(tmp_path / "a", calls, chromosomes, sex)
    pd.testing.assert_frame_equal(G.statistics(), herd(tmp_path / "b", calls, [1] * 100, sex).statistics())
    for part in (G, pickle.loads(pickle.dumps(G))[:, chromosomes == last]):
        model = sj.Ridge(10.0).fit(part, TRAIT)
        assert_allclose(score_file(model), model.coef_, rtol=1e-6)


def test_haploid_calls_are_plinks_codes_and_autosomes_says_where_those_begin(tmp_path):
    chromosomes = np.resize(np.arange(1, 27), 100)
    haploid = np.isin(chromosomes, (24, 26))
    calls = np.where(haploid | (chromosomes == 23), 2 * (CALLS > 0), CALLS)
    for more, options, doubled in [(0, {}, 1), (0, {"autosomes": 26}, 0), (4, {"autosomes": 26}, 1)]:
        model = sj.Ridge(10.0).fit(herd(tmp_path / "a", calls, chromosomes + more, 1, **options), TRAIT)
        assert_allclose(score_file(model), model.coef_ * (1 + doubled * haploid), rtol=1e-6)
    named = [{27: "X", 28: "Y", 29: "XY", 30: "MT"}.get(number, number) for number in chromosomes + 4]
    assert set(model.match(herd(tmp_path / "a", calls, named, 1))["match"]) == {"same"}


@pytest.mark.parametrize(("autosomes", "codes"), [(29, (1, 2, 4)), (26, (1,)), (18, (1, 2)), (38, (1, 4))])
def test_the_calls_show_where_another_species_codes_begin(tmp_path, autosomes, codes):
    chromosomes = np.resize([*range(1, autosomes + 1), *(autosomes + code for code in codes)], 100)
    calls = np.where(chromosomes > autosomes, 2 * (CALLS > 0), CALLS)
    told = herd(tmp_path / "b", calls, chromosomes, 1, autosomes=autosomes)
    pd.testing.assert_frame_equal(herd(tmp_path / "a", calls, chromosomes, 1).statistics(), told.statistics())


def test_a_set_on_two_chromosomes_has_no_span():
    calls = np.c_[CALLS[:, :2], CALLS[:, :2]]
    variants = {"id": list("abcd"), "chromosome": list("1112"), "position": [10, 20, 40, 80]}
    y = CALLS[:, :2] @ [2, 1] + np.random.default_rng(1).normal(0, 0.3, 300)
    table = sj.SuSiE(polygenic=False).fit(sj.Genotypes(calls, variants), y).summary()
    assert_allclose(table[["set_size", "set_span"]], [[2, 30], [2, np.nan]])


def test_a_path_refuses_other_columns(model):
    frame = pd.DataFrame(CALLS, columns=VARIANTS["id"])
    for path in (model.path_, sj.ridge_path(G, TRAIT, 10.0), sj.ridge_path(frame, TRAIT, 10.0)):
        assert_allclose(path.predict(G)[0], model.predict(G), atol=1e-3)
        for other in (G[:, ::-1], frame.iloc[:, ::-1]):
            with pytest.raises(ValueError, match="not those that the path was fitted on"):
                path.predict(other)


@pytest.mark.thorough
def test_a_model_projects_any_cohort_onto_its_own_components():
    study, cohort = G[:200].with_components(2), G[200:]
    assert_allclose(np.asarray(study)[:, -2:], G[:200].principal_components(2), atol=1e-3)
    model = pickle.loads(pickle.dumps(sj.Lasso(0.2).fit(study, TRAIT[:200])))
    assert_allclose(model.predict(G[:200, ::-1]), model.predict(study), atol=1e-6)
    assert_allclose(model.predict(cohort.with_components(2)), model.predict(cohort))
    assert model.score(cohort, TRAIT[200:]) > 0.3 and not model.coef_[:100].all()


def test_a_cohorts_own_components_are_refused():
    study, cohort = (part.with_covariates(part.principal_components(2)) for part in (G[:200], G[200:]))
    model = sj.Ridge(10.0).fit(study, TRAIT[:200])
    assert_allclose(model.predict(study[::-2]), model.predict(study)[::-2])
    with pytest.raises(ValueError, match="with_components"):
        model.predict(cohort)


@pytest.mark.parametrize("chromosome", ["MT", "2"])
def test_a_block_of_linkage_is_not_a_component(chromosome):
    block = np.repeat(2 * (np.random.default_rng(1).random((300, 1)) < 0.5), 20, axis=1)
    linked = sj.Genotypes(
        np.c_[CALLS, block], {"id": range(120), "chromosome": ["1"] * 100 + [chromosome] * 20}
    )
    assert abs(np.corrcoef(linked.principal_components(1)["PC1"], POPULATION)[0, 1]) > 0.8
