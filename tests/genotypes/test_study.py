"""Dosages, quality control and score files, against PLINK 2 where it is installed."""

import pickle
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import gammaln

import sparsejax as sj
from sparsejax.genetics.quality import hardy_weinberg
from tests.genotypes.files import write_plink
from tests.support import retune

pgenlib = pytest.importorskip("pgenlib")
RNG = np.random.default_rng(0)
POPULATION = np.arange(90) % 3
CALLS = RNG.binomial(2, RNG.uniform(0.1, 0.9, (3, 60))[POPULATION]).astype(np.int8)
DOSAGES = np.where(RNG.random(CALLS.shape) < 0.02, -9, (CALLS + RNG.normal(0, 0.1, CALLS.shape)).clip(0, 2))
TRAIT = CALLS[:, [5, 40]] @ [2, -2] + RNG.normal(size=90)


def write_pgen(prefix, values=DOSAGES, first=0):
    with pgenlib.PgenWriter(f"{prefix}.pgen".encode(), *values.shape, False, dosage_present=True) as writer:
        writer.append_dosages_batch(np.ascontiguousarray(values.T, np.float64))
    lines = [f"1\t{100 + j}\trs{j}\tG\tA\t." for j in range(first, first + values.shape[1])]
    prefix.with_suffix(".pvar").write_text(
        "\n".join(["##source=simulated", "#CHROM\tPOS\tID\tREF\tALT\tINFO", *lines]) + "\n"
    )
    people = [f"s{i}\t{('1', '2', 'NA')[i % 3]}\t{TRAIT[i] if i else -9}" for i in range(len(values))]
    prefix.with_suffix(".psam").write_text("\n".join(["#IID\tSEX\theight", *people]) + "\n")
    return prefix


@pytest.fixture
def study(tmp_path):
    return write_pgen(tmp_path / "study")


@pytest.fixture
def plink2(tmp_path):
    if not shutil.which("plink2"):
        pytest.skip("plink2 is not installed")

    def run(*arguments):
        subprocess.run(
            ["plink2", *map(str, arguments), "--out", tmp_path / "out"], check=True, capture_output=True
        )
        return lambda suffix: pd.read_csv(tmp_path / f"out.{suffix}", sep="\t")

    return run


def test_dosages_take_a_byte_and_calls_two_bits(study, tmp_path):
    G = pickle.loads(pickle.dumps(sj.read_plink(study)))
    assert_allclose(G, np.where(DOSAGES < 0, np.nan, DOSAGES), atol=1 / 254 + 2**-15)
    assert G._calls.size == DOSAGES.size and G.variants.iloc[0].tolist() == ["rs0", "1", 100, "A", "G"]
    assert_allclose(G.samples[["sex", "phenotype"]][:3], [[1, np.nan], [2, TRAIT[1]], [np.nan, TRAIT[2]]])
    calls = sj.read_plink(write_pgen(tmp_path / "calls", CALLS))
    assert_array_equal(calls, CALLS)
    assert calls._calls.size == 60 * 23


def test_a_fit_on_dosages_is_the_fit_on_their_values(study):
    G = sj.read_plink(study)
    dense = np.where(np.isnan(G), np.nanmean(G, axis=0), G)
    packed, plain = (sj.GreedySubset(size=3).fit(X, TRAIT) for X in (G, dense))
    assert_allclose(packed.coef_, plain.coef_, atol=1e-4)
    assert_allclose(packed.predict(G[::2, ::-1]), plain.predict(dense[::2]), atol=1e-4)


@given(
    st.lists(st.integers(0, 89), min_size=1, max_size=9), st.lists(st.integers(0, 59), min_size=1, max_size=9)
)
def test_choosing_while_reading_is_choosing_afterwards(tmp_path_factory, rows, columns):
    folder = tmp_path_factory.mktemp("chromosomes")
    prefixes = [write_pgen(folder / "one", CALLS[:, :25]), write_pgen(folder / "two", DOSAGES[:, 25:], 25)]
    whole, part = (
        sj.read_plink(prefixes),
        sj.read_plink(prefixes, [f"s{i}" for i in rows], [f"rs{j}" for j in columns]),
    )
    assert_array_equal(np.asarray(whole)[:, :25], CALLS[:, :25])
    assert_array_equal(part, np.asarray(whole)[np.ix_(rows, columns)])
    pd.testing.assert_frame_equal(part.samples, whole[rows].samples)


@pytest.mark.parametrize("suffix", [".pgen", ".pvar", ".psam"])
def test_a_truncated_file_is_named(study, suffix):
    file = study.with_suffix(suffix)
    content = file.read_bytes()
    file.write_bytes(
        content[: content.rindex(b"\n", 0, len(content) // 2) + 1] if suffix != ".pgen" else content[:-500]
    )
    with pytest.raises(ValueError, match=f"study{suffix}"):
        sj.read_plink(study)


def test_further_fields_and_a_compressed_pvar_are_read_as_by_plink(study, tmp_path, plink2):
    for file in (study.with_suffix(".pvar"), study.with_suffix(".psam")):
        file.write_text(
            file.read_text().replace("\n", "\tnote to self\n", 4).replace("\tnote to self", "", 2)
        )
    plink2("--pfile", study, "--make-pgen", "vzs")
    ours = sj.read_plink(study)
    for theirs in (sj.read_plink(tmp_path / "out"), sj.read_plink(tmp_path / "out.pvar.zst")):
        pd.testing.assert_frame_equal(ours.variants, theirs.variants)
        pd.testing.assert_frame_equal(ours.samples, theirs.samples, atol=1e-4)
        assert_allclose(ours, theirs)


def test_files_of_other_samples_are_refused(study, tmp_path):
    with pytest.raises(ValueError, match="do not list the same samples"):
        sj.read_plink([study, write_pgen(tmp_path / "fewer", DOSAGES[1:])])


@given(st.integers(0, 400), st.integers(0, 400), st.integers(0, 400))
def test_hardy_weinberg_sums_the_tables_that_are_no_likelier(none, one, two):
    mixed = np.arange(one % 2, one + 2 * min(none, two) + 1, 2)
    scores = (
        mixed * np.log(2)
        - gammaln(mixed + 1)
        - sum(gammaln(pure + (one - mixed) / 2 + 1) for pure in (none, two))
    )
    chances = np.exp(scores - scores.max())
    expected = chances[chances <= chances[one // 2] * (1 + 1e-7)].sum() / chances.sum()
    assert_allclose(hardy_weinberg(*np.array([[none], [one], [two]], float)), expected, rtol=1e-6)


@pytest.mark.parametrize("kind", ["dosages", "real calls"])
def test_statistics_and_components_are_plinks(request, study, plink2, kind):
    prefix = own = study
    if kind == "real calls":  # This .bed's padding is not zeros, which some builds of plink2 miscount.
        prefix, own = request.getfixturevalue("data_folder") / "plink/lct", study.with_name("copy")
        plink2("--bfile", prefix, "--make-pgen")
        for file in study.parent.glob("out.p*"):
            file.rename(own.with_suffix(file.suffix))
    options = [
        "--nonfounders",
        "--freq",
        "--hardy",
        "--missing",
        "vcols=nmissdosage,nobs",
        "--pca",
        2,
        "meanimpute",
    ]
    read, G = plink2("--pfile", own, *options), sj.read_plink(prefix)
    found, components = G.statistics(), G.principal_components(2, prune=False)
    assert_allclose(found["frequency"], read("afreq")["ALT_FREQS"], atol=1e-3 if kind == "dosages" else 1e-6)
    assert_allclose(found["missing"] * len(G), read("vmiss")["MISSING_DOSAGE_CT"])
    close = np.isclose(found["hardy_weinberg_p"], read("hardy")["P"], rtol=1e-4)
    assert close.mean() > 0.5 if kind == "dosages" else close.all()  # A dosage may round across 0.1.
    assert_allclose(
        np.abs(np.sum(components.to_numpy() * read("eigenvec")[["PC1", "PC2"]].to_numpy(), axis=0)),
        1,
        atol=1e-3,
    )
    assert G.with_covariates(components).shape[1] == G.shape[1] + 2


def test_plink_scores_our_file_as_we_predict(tmp_path, plink2):
    prefix = write_pgen(tmp_path / "full", np.where(DOSAGES < 0, 1, np.round(DOSAGES * 127) / 127))
    G = sj.read_plink(prefix)
    model = sj.Ridge(3.0).fit(G, TRAIT)
    model.write_scores(tmp_path / "weights.tsv")
    scores = plink2(
        "--pfile", prefix, "--score", tmp_path / "weights.tsv", 1, 2, "header-read", "cols=+scoresums"
    )("sscore")
    assert_allclose(scores["coef_SUM"] + model.intercept_, model.predict(G), atol=1e-3)


def test_strands_and_absent_variants(tmp_path):
    table = {"id": list("abcde"), "counted_allele": list("AACAA"), "other_allele": list("GGGCG")}
    G = sj.Genotypes(CALLS[:, :5], table)
    model = sj.Ridge(1.0).fit(G, TRAIT)
    # a is on the other strand, b is too and counts the other allele, so c is too, and d has another allele.
    table = {"id": list("abcd"), "counted_allele": list("TCGA"), "other_allele": list("CTCT")}
    other = sj.Genotypes(np.c_[CALLS[:, 0], 2 - CALLS[:, 1], CALLS[:, 2:4]], table)
    assert model.match(other)["match"].tolist() == [
        "flipped",
        "flipped and swapped",
        "flipped",
        "other alleles",
        "absent",
    ]
    with pytest.raises(ValueError, match="absent='mean'"):
        model.predict(other)
    filled = np.c_[CALLS[:, :3], np.tile(CALLS[:, 3:5].mean(axis=0), (90, 1))]
    assert_allclose(model.predict(other, absent="mean"), filled @ model.coef_ + model.intercept_, atol=1e-4)
    with pytest.raises(ValueError, match="no counted allele"):
        sj.Ridge(1.0).fit(sj.Genotypes(CALLS[:, :5]), TRAIT).write_scores(tmp_path / "weights.tsv")


def sex_chromosomes(prefix):
    """200 males and 200 females. A male is written as homozygous, and a female has no call on Y."""
    generator, male = np.random.default_rng(1), np.arange(400) % 2 == 0
    names = np.repeat(["1", "X", "Y", "MT"], 12)
    first, second = generator.random((2, 400, 48)) < generator.uniform(0.1, 0.6, 48)
    calls = np.where(
        np.isin(names, ["Y", "MT"]) | (male[:, None] & (names == "X")), 2 * first, 1 * first + second
    )
    bim = "".join(f"{name} rs{j} 0 {5_000_000 + j} A G\n" for j, name in enumerate(names))
    fam = "".join(f"f{i} s{i} 0 0 {2 - male[i]} -9\n" for i in range(400))
    gaps = ~male[:, None] & (names == "Y")
    return lambda missing: write_plink(
        prefix, np.where(gaps | (generator.random(calls.shape) < missing), -1, calls), bim, fam
    )


def test_statistics_on_x_y_and_mt_are_plinks_and_pass_the_usual_filter(tmp_path, plink2):
    prefix = sex_chromosomes(tmp_path / "a")(0.01)
    read, found = (
        plink2("--bfile", prefix, "--freq", "--hardy", "--missing"),
        sj.read_plink(prefix).statistics(),
    )
    assert_allclose(found["frequency"], read("afreq")["ALT_FREQS"], atol=1e-6)
    assert_allclose(found["missing"], read("vmiss")["F_MISS"], atol=1e-6)
    assert_allclose(found["hardy_weinberg_p"][:24], [*read("hardy")["P"], *read("hardy.x")["P"]], rtol=1e-4)
    assert (found["hardy_weinberg_p"] > 1e-6).all() and (found["missing"] < 0.05).all()


def test_plink_scores_several_traits_on_x_y_and_mt_as_we_predict(tmp_path, plink2):
    prefix, file = sex_chromosomes(tmp_path / "a")(0), tmp_path / "weights.tsv"
    males = sj.read_plink(prefix)[::2]
    traits = pd.DataFrame(
        np.asarray(males) @ np.random.default_rng(2).normal(size=(48, 2)), columns=["a b", "c"]
    )
    model = sj.Ridge(3.0).fit(males, traits)
    model.write_scores(file)
    options = "header-read", "cols=+scoresums", "--score-col-nums", "3-4"
    scores = plink2("--bfile", prefix, "--score", file, 1, 2, *options)("sscore")
    assert_allclose(scores[["a_b_SUM", "c_SUM"]][::2] + model.intercept_, model.predict(males), atol=1e-3)


def test_ids_and_names_in_a_score_file_stay_one_field_of_text(tmp_path):
    table = {"id": ["a b", "=1+1", 'c\t"d\ne', '"f'], "counted_allele": ["A", "-", "@", "C"]}
    model = sj.Ridge(1.0).fit(sj.Genotypes(CALLS[:, :4], table), pd.DataFrame({"-x": TRAIT, "y\nz": TRAIT}))
    model.write_scores(tmp_path / "weights.tsv")
    rows = [line.split() for line in (tmp_path / "weights.tsv").read_text().splitlines()]
    assert rows[0] == ["id", "counted_allele", "'-x", "y_z"] and {len(row) for row in rows} == {4}
    assert [row[:2] for row in rows[1:]] == [["a_b", "A"], ["'=1+1", "-"], ['c_"d_e', "'@"], ["'\"f", "C"]]


def test_pruning_leaves_nothing_for_plink_to_prune_and_keeps_about_as_many(tmp_path, plink2):
    calls = sj.datasets.make_snps(300, 900, linkage=0.9)[0]
    calls[:, 5] = 0
    G = sj.read_plink(write_plink(tmp_path / "a", calls))
    kept = G.prune(0.2, 50)

    def plinks(prefix):
        plink2("--bfile", prefix, "--indep-pairwise", 50, 1, 0.2)
        return (tmp_path / "out.prune.in").read_text().split()

    assert not kept[5] and kept.sum() == pytest.approx(len(plinks(tmp_path / "a")), rel=0.1)
    linked = np.argwhere(np.triu(np.corrcoef(calls[:, kept].T) ** 2 > 0.2, 1))
    assert (np.diff(np.flatnonzero(kept)[linked]) >= 50).all()
    assert len(plinks(write_plink(tmp_path / "b", calls[:, kept]))) == kept.sum()


def test_each_alt_allele_has_a_column_and_a_sample_keeps_its_sid(tmp_path, plink2):
    header = "##fileformat=VCFv4.2\n#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT p q r\n"
    records = "1 5 rs1 G A,T . . . GT 0/1 2/2 1/2\n1 9 rs2 C T . . . GT 0/0 ./. 1/1\n"
    (tmp_path / "a.vcf").write_text((header + records).replace(" ", "\t"))
    plink2("--vcf", tmp_path / "a.vcf", "--make-pgen")
    (tmp_path / "out.psam").write_text("#IID\tSID\tSEX\np\t1\t1\np\t2\t1\nr\t1\t2\n")
    G = sj.read_plink(tmp_path / "out")
    assert_array_equal(G, [[1, 0, 0], [0, 2, np.nan], [1, 1, 2]])
    assert G.variants["counted_allele"].tolist() == list("ATT") and G.samples["sid"].tolist() == list("121")
    assert_array_equal(sj.read_plink(tmp_path / "out", variants=["rs1"]), np.asarray(G)[:, :2])
    visits = pd.DataFrame({"IID": list("rpp"), "SID": [1, 2, 1], "age": [30, 20, 10]})
    assert_array_equal(np.asarray(G.with_covariates(visits))[:, -1], [10, 20, 30])


def test_without_the_extra_the_error_says_what_to_install(study, monkeypatch):
    monkeypatch.setitem(sys.modules, "pgenlib", None)
    with pytest.raises(ImportError, match=r"sparsejax\[plink\]"):
        sj.read_plink(study)


def test_files_of_calls_and_of_dosages_stay_on_disk_as_one_x(tmp_path, monkeypatch):
    prefixes = [
        write_pgen(tmp_path / "one", CALLS[:, :25]),
        write_pgen(tmp_path / "two", DOSAGES[:, 25:], 25),
    ]
    resident = sj.read_plink(prefixes)
    y = np.nan_to_num(np.asarray(resident)[:, [3, 30]]).sum(axis=1)
    expected = sj.omp_path(resident, y, 2).coef
    retune(monkeypatch, share_for_x=0.0, streamed_bytes=2000)
    G = sj.read_plink(prefixes)
    assert G.statistics().equals(resident.statistics())
    np.testing.assert_allclose(sj.omp_path(G, y, 2).coef, expected, atol=1e-4)
