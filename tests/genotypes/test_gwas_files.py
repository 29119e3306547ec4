"""Association results as programs write them: what is read, what is mended and what is refused."""

import functools
import gzip
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import zstandard
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import sparsejax as sj
from sparsejax.data import text
from sparsejax.genetics.gwas_files import read_study
from sparsejax.genetics.gwas_matching import STATUSES, match_study
from sparsejax.genetics.labels import Labels, variant_table
from tests.genotypes.files import write_plink

COUNT, SAMPLES = 400, 4000
needs_plink = pytest.mark.skipif(not shutil.which("plink2"), reason="plink2 is not installed")


@functools.cache
def _truth():
    generator = np.random.default_rng(0)
    alleles = np.array([generator.permutation(list("ACGT"))[:2] for _ in range(COUNT)])
    frequency, z = generator.uniform(0.05, 0.95, COUNT), generator.normal(size=COUNT)
    z[[50, 51, 333]] = 12, -9, 7
    error = (2 * frequency * (1 - frequency) * SAMPLES) ** -0.5
    places = {"id": [f"rs{j}" for j in range(COUNT)], "chr": 1 + np.arange(COUNT) // 200}
    frame = pd.DataFrame(places).assign(pos=1000 + 7 * np.arange(COUNT), ea=alleles[:, 0], oa=alleles[:, 1])
    return frame.assign(eaf=frequency, beta=z * error, se=error, p=2 * stats.norm.sf(abs(z)), n=SAMPLES), z


def results():
    return _truth()[0].copy()


Z = _truth()[1]
SWAPPED = np.arange(COUNT) % 3 == 0  # Where the panel counts the study's other allele.
PANEL_Z = np.where(SWAPPED, -Z, Z)


def match(source, columns=None, panel=None):
    panel = results() if panel is None else panel
    swapped = np.resize(SWAPPED, len(panel))
    variants = {"id": panel["id"], "chromosome": panel["chr"], "position": panel["pos"]}
    variants["counted_allele"] = np.where(swapped, panel["oa"], panel["ea"])
    variants["other_allele"] = np.where(swapped, panel["ea"], panel["oa"])
    labels = Labels(variant_table(variants, len(panel)), {}, (), False)
    frequency = np.where(swapped, 1 - panel["eaf"], panel["eaf"])
    study = read_study(source, columns)
    study = study._replace(samples=np.nan_to_num(study.samples, nan=SAMPLES))
    return match_study(study, labels, frequency, np.ones(len(panel), bool))


def laid_out(layout):
    """A frame from pairs of a heading and what is under it."""
    frame = results()
    values = dict(frame.items()) | {
        "z": Z,
        "chi": Z**2,
        "or": np.exp(frame["beta"]),
        "lp": -np.log10(frame["p"]),
        "-lp": np.log10(frame["p"]),
        "lower_ea": frame["ea"].str.lower(),
        "lower_oa": frame["oa"].str.lower(),
        "cm": frame["pos"] / 1e6,
    }
    pairs = (pair.split("=") for pair in layout.split())
    return pd.DataFrame({heading: values.get(value, value) for heading, value in pairs})


CATALOG = (
    "chromosome=chr base_pair_location=pos effect_allele=ea other_allele=oa beta=beta standard_error=se "
    "effect_allele_frequency=eaf p_value=p rsid=id n=n"
)
REGENIE = (
    "CHROM=chr GENPOS=pos ID=id ALLELE0=oa ALLELE1=ea A1FREQ=eaf N=n TEST=ADD BETA=beta SE=se CHISQ=chi "
    "LOG10P=lp EXTRA=NA"
)
PGC = "#CHROM=chr ID=id POS=pos A1=ea A2=oa FCAS=eaf FCON=eaf BETA=beta SE=se PVAL=p NCAS=1500 "
DANER = "CHR=chr SNP=id BP=pos A1=ea A2=oa FRQ_A_1500=eaf FRQ_U_2500=eaf INFO=1 OR=or SE=se P=p"
MUNGED = "SNP=id CHR=chr BP=pos A1=oa A2=ea FRQ=eaf BETA=beta SE=se P=p N=n"
LAYOUTS = {
    "Catalog": CATALOG,
    "Catalog, z": CATALOG.replace("beta=beta standard_error=se", "z-score=z standard_error=#NA"),
    "Catalog, odds": CATALOG.replace("beta=beta", "beta=#NA odds_ratio=or"),
    "Catalog, p": CATALOG.replace("=se", "=NA"),
    "Catalog, no ids": CATALOG.replace("=id", "=#NA"),
    "Catalog, beside A1": "A1=oa A2=ea " + CATALOG,
    "regenie": REGENIE,
    "regenie, one p for all": REGENIE.replace("CHISQ=chi LOG10P=lp", "LOG10P=1.0"),
    "linear": "CHR=chr SNP=id BP=pos A1=ea TEST=ADD NMISS=n BETA=beta STAT=z P=p",
    "assoc": "CHR=chr SNP=id BP=pos A1=ea F_A=eaf F_U=eaf A2=oa CHISQ=chi P=p OR=or",
    "BOLT": "SNP=id CHR=chr BP=pos GENPOS=cm ALLELE1=ea ALLELE0=oa A1FREQ=eaf BETA=beta SE=se "
    "P_BOLT_LMM_INF=p",
    "SAIGE": "CHR=chr POS=pos MarkerID=id Allele1=oa Allele2=ea AF_Allele2=eaf BETA=beta SE=se Tstat=7 "
    "p.value=p p.value.NA=0.5 N_case=1500 N_ctrl=2500",
    "METAL, errors": "MarkerName=id Allele1=lower_ea Allele2=lower_oa Freq1=eaf Effect=beta StdErr=se "
    "log(P)=-lp",
    "METAL, sizes": "MarkerName=id Allele1=lower_ea Allele2=lower_oa Weight=n Zscore=z P-value=p",
    "FinnGen": "#chrom=chr pos=pos ref=oa alt=ea rsids=id pval=p mlogp=lp beta=beta sebeta=se af_alt=eaf",
    "GEMMA": "chr=chr rs=id ps=pos n_miss=0 allele1=ea allele0=oa af=eaf beta=beta se=se p_wald=p",
    "ma": "SNP=id A1=ea A2=oa freq=eaf b=beta se=se p=p N=n",
    "fastGWA": "CHR=chr SNP=id POS=pos A1=ea A2=oa N=n AF1=eaf BETA=beta SE=se P=p",
    "GIANT 2014": "MarkerName=id Allele1=ea Allele2=oa Freq.Allele1.HapMapCEU=eaf b=beta SE=se p=p N=n",
    "GIANT 2015": "SNP=id A1=ea A2=oa Freq1.Hapmap=eaf b=beta se=se p=p N=n",
    "GIANT 2018": "CHR=chr POS=pos SNP=id Tested_Allele=ea Other_Allele=oa Freq_Tested_Allele_in_HRS=eaf "
    "BETA=beta SE=se P=p N=n",
    "LDpred2": "chr=chr pos=pos a0=oa a1=ea beta=beta beta_se=se n_eff=n",
    "LDSC": "SNP=id A1=ea A2=oa Z=z N=n",
    "LDAK": "Predictor=id A1=ea A2=oa Z=z n=n A1Freq=eaf",
    "PGC, effective": PGC + "NCON=9000 NEFF=n",
    "PGC, half": PGC + "NCON=9000 NEFFDIV2=2000",
    "PGC, counts": PGC + "NCON=2500",
    "daner": DANER,
    "daner, half": DANER.replace("2500", "9000") + " Nca=1500 Nco=9000 Neff_half=2000",
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_programs_layout(name, tmp_path):
    laid_out(layout := LAYOUTS[name]).to_csv(file := tmp_path / "results", sep="\t", index=False)
    study = read_study(file)
    assert_allclose(match(file).z, PANEL_Z, atol=1e-9)
    assert_allclose(study.frequency, results()["eaf"] if "=eaf" in layout else np.nan)
    sizeless = name in ("assoc", "BOLT", "METAL, errors", "FinnGen", "GEMMA")
    assert_array_equal(study.samples, np.nan if sizeless else SAMPLES)
    assert_array_equal(study.variants["position"], results()["pos"] if "=pos" in layout else 0)


def tabbed(frame):
    return frame.to_csv(sep="\t", index=False)


FORMS = {
    "a.tsv.gz": lambda frame: gzip.compress(tabbed(frame).encode()),
    "a.zst": lambda frame: zstandard.compress(frame.to_csv(sep=" ", index=False).encode()),
    "joined.zst": lambda frame: b"".join(
        zstandard.compress(tabbed(x).encode()) for x in (frame[:9], frame[9:])
    ),
    "upper.csv": lambda frame: (
        frame.rename(columns=str.upper)
        .to_csv(index=False, lineterminator="\r\n", quoting=1)
        .encode("utf-8-sig")
    ),
    "title.txt": lambda frame: f"## height\n\n{frame.to_csv(sep=';', index=False)}\n;;;;;;;;;\n".encode(),
    "commas.txt": lambda frame: frame.to_csv(sep=";", decimal=",", index=False).encode(),
    "notes.tsv": lambda frame: ('##about="beta se p n\n' * 73 + tabbed(frame)).encode(),
    "typed.tsv": lambda frame: (
        tabbed(frame.assign(chromosome=frame["chromosome"] * 1.0))
        .replace("\t-", "\t−")
        .replace("_", " ")
        .encode()
    ),
    "repeated.tsv": lambda frame: tabbed(pd.concat([frame, frame[40:60]])).encode(),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_file_gives_the_same_study(name, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "PIECE", 20_000)
    (tmp_path / name).write_bytes(FORMS[name](laid_out(CATALOG)))
    study, frame = read_study(tmp_path / name), results()
    assert_allclose(study.z, Z, atol=1e-9)
    assert_allclose(study.frequency, frame["eaf"])
    assert (study.samples == SAMPLES).all()
    for ours, theirs in zip(study.variants.values(), frame.astype({"chr": str}).columns[:5], strict=True):
        assert_array_equal(ours, frame.astype({"chr": str})[theirs])


def test_gwas_vcf_whose_rows_differ_in_their_fields(tmp_path):
    frame = laid_out(
        "#CHROM=chr POS=pos ID=id REF=oa ALT=ea QUAL=. FILTER=PASS INFO=. FORMAT=ES:SE:LP:AF:SS:ID"
    )
    frame["height"] = laid_out("a=beta b=se c=lp d=eaf e=n f=id").astype(str).agg(":".join, axis=1)
    frame.loc[7, ["FORMAT", "height"]] = "SE:AF:ES", f"2:.:{2 * Z[7]}"
    (file := tmp_path / "a.vcf").write_text("##fileformat=VCFv4.2\n" + tabbed(frame))
    assert_allclose(match(file).z, PANEL_Z)
    assert_allclose(read_study(file).frequency, results()["eaf"].mask(frame.index == 7))
    file.write_text(tabbed(frame.assign(weight=frame["height"])))
    with pytest.raises(ValueError, match="Keep one"):
        read_study(file)


def test_a_file_for_each_chromosome(tmp_path):
    laid_out(REGENIE)[:200].to_csv(tmp_path / "1", sep=" ", index=False)
    laid_out(CATALOG)[200:].to_csv(tmp_path / "2", index=False)
    laid_out(CATALOG)[:0].to_csv(tmp_path / "3", index=False)
    assert_allclose(match(tmp_path.glob("*")).z, PANEL_Z)
    assert_allclose(match([str(tmp_path / "1"), results()[200:].set_index("id")]).z, PANEL_Z)
    with pytest.raises(ValueError, match="list of files is empty"):
        read_study([])
    with pytest.raises(ValueError, match="a header and no variants"):
        read_study(tmp_path / "3")


@pytest.mark.parametrize("name", ["a.tsv.gz", "a.zst", "joined.zst"])
def test_half_a_file_is_refused(name, tmp_path):
    content = FORMS[name](laid_out(CATALOG))
    (tmp_path / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(ValueError, match="Download or save it whole"):
        read_study(tmp_path / name)


@pytest.mark.parametrize(("cell", "message"), [("x", "'x' in row 391"), ("1\t2", "Line 392 of")])
def test_a_bad_row_is_found_in_any_piece(cell, message, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "PIECE", 20_000)
    frame = results().astype({"se": object})
    frame.loc[390, "se"] = "here"
    (tmp_path / "a").write_text(tabbed(frame).replace("here", cell))
    with pytest.raises(ValueError, match=message):
        read_study(tmp_path / "a")


@needs_plink
@pytest.mark.parametrize(
    ("model", "options"),
    [("linear", "zs"), ("linear", "zs log10 cols=+a1freq,-tz"), ("logistic.hybrid", "zs cols=+ax,+a1freq")],
)
def test_plink2_results_with_rows_for_covariates(model, options, tmp_path):
    generator = np.random.default_rng(1)
    X, age = generator.binomial(2, np.tile([0.7, 0.3], 30), (300, 60)), np.arange(300) % 7
    y = X[:, 3] * (2 if model == "linear" else 0.3) + generator.normal(size=300)
    y = y if model == "linear" else 1 + (y > 0)
    rows = "".join(f"f{i} s{i} {y[i]} {age[i]}\n" for i in range(300))
    (tmp_path / "table").write_text("#FID IID y age\n" + rows)
    command = (
        f"plink2 --bfile {write_plink(tmp_path / 'study', X)} --pheno table --pheno-name y --covar table"
    )
    command += f" --covar-name age --threads 1 --glm {options}"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    study = read_study(tmp_path / f"plink2.y.glm.{model}.zst")
    assert study.variants["counted_allele"].tolist() == ["G", "A"] * 30
    assert study.variants["other_allele"].tolist() == ["A", "G"] * 30
    both, known = np.c_[X, y], np.c_[age, age**0]
    r = np.corrcoef((both - known @ np.linalg.lstsq(known, both)[0]).T)[-1, :-1]
    tolerance = 1e-4 if model == "linear" else 0.05
    assert_allclose(study.z, np.tile([-1, 1], 30) * r * np.sqrt(297 / (1 - r**2)), tolerance, tolerance)


def test_a_corrected_test_gives_its_own_z_and_a_failed_one_is_dropped():
    frame = laid_out(REGENIE)
    frame.loc[[50, 333], "SE"] *= 1.2
    frame.loc[51, ["CHISQ", "LOG10P", "EXTRA"]] = np.nan, np.nan, "TEST_FAIL"
    for source in (frame, frame.drop(columns="CHISQ")):
        assert_allclose(read_study(source).z, Z)
        matched = match(source)
        assert matched.reasons[51] == "test failed" and np.flatnonzero(matched.row < 0).tolist() == [51]
    elsewhere = results()
    elsewhere.loc[[50, 333], "se"] *= [1.2, 0.8]
    assert_allclose(read_study(elsewhere).z, Z)


def test_a_p_value_too_small_for_a_float(tmp_path):
    frame = results().drop(columns="se").astype({"p": object})
    frame.loc[[50, 51], "p"] = "2.5E-440", "0"
    frame.loc[333, "beta"] = 0
    frame.to_csv(tmp_path / "a", index=False)
    for source in (frame, tmp_path / "a"):
        z = read_study(source).z
        assert_allclose(np.log(2) + stats.norm.logsf(z[50]), np.log(2.5) - 440 * np.log(10))
        assert z[51] < -38 and np.isclose(z[333], 7)
        assert match(source).reasons[[50, 51, 333]].tolist() == ["same", "p is 0", "no sign"]


def digits(values, count):
    return [float(f"{value:.{count}g}") for value in values]


CLEAN = {
    "rounded effects": (lambda x: x.assign(beta=x["beta"].round(3), se=x["se"].round(3)), 0.06),
    "coarse effects": (lambda x: x.assign(beta=x["beta"].round(2), se=x["se"].round(2)), 0.3),
    "two digits of p": (lambda x: x.assign(p=digits(x["p"], 2)), 1e-9),
    "two decimals of p": (lambda x: x.assign(p=x["p"].round(2)), 1e-9),
    "a least p": (lambda x: x.assign(p=x["p"].clip(2.2e-16)), 1e-9),
    "t": (lambda x: x.assign(p=2 * stats.t.sf(abs(Z), 45), n=50), 1e-9),
    "t, of an unknown size": (lambda x: x.assign(p=2 * stats.t.sf(abs(Z), 150), n=np.nan), 1e-9),
    "genomic control": (lambda x: x.assign(p=stats.chi2.sf(Z**2 / 1.4, 1)), 1e-9),
    "z without signs": (lambda x: x.assign(z=abs(Z)), 1e-9),
    "percentages": (lambda x: x.assign(eaf=100 * x["eaf"]), 1e-9),
    "minor frequencies": (lambda x: x.assign(eaf=np.minimum(x["eaf"], 1 - x["eaf"])), 1e-9),
    "MAF": (lambda x: x.assign(MAF=np.minimum(x["eaf"], 1 - x["eaf"])).drop(columns="eaf"), 1e-9),
    "other ids": (lambda x: x.assign(id="v" + x["id"]), 1e-9),
    "some ids": (lambda x: x.assign(id=x["id"].mask(Z > 0, "#NA")), 1e-9),
    "places in ids": (
        lambda x: x.assign(id="chr" + x["chr"].astype(str) + ":" + x["pos"].astype(str)).drop(
            columns=["chr", "pos"]
        ),
        1e-9,
    ),
    "one allele and ids": (lambda x: x.drop(columns=["oa", "chr", "pos"]), 1e-9),
    "one allele and places": (lambda x: x.drop(columns=["oa", "id"]), 1e-9),
    "one allele of the other strand": (
        lambda x: x.assign(ea=x["ea"].map(dict(zip("ACGT", "TGCA", strict=True)))).drop(
            columns=["oa", "eaf"]
        ),
        1e-9,
    ),
    "the raising allele": (
        lambda x: x.assign(
            ea=x["ea"].where(Z > 0, x["oa"]),
            oa=x["oa"].where(Z > 0, x["ea"]),
            eaf=x["eaf"].where(Z > 0, 1 - x["eaf"]),
            beta=abs(x["beta"]) / abs(x["beta"]).median(),
        ).drop(columns="se"),
        1e-9,
    ),
}


@pytest.mark.parametrize("name", CLEAN)
def test_clean_files_are_used_whole(name):
    change, tolerance = CLEAN[name]
    matched = match(change(results()))
    assert_array_equal(matched.row, np.arange(COUNT))
    assert_allclose(matched.z, PANEL_Z, atol=tolerance)


def test_a_panel_of_another_continent_loses_only_its_distant_variants():
    panel, spread = results(), 1 / 0.15 - 1
    panel["eaf"] = np.random.default_rng(2).beta(spread * panel["eaf"], spread * (1 - panel["eaf"]))
    distant = (abs(panel["eaf"] - results()["eaf"]) > 0.3).to_numpy()
    assert distant.any()
    assert_allclose(match(results(), panel=panel).z, np.where(distant, 0, PANEL_Z))


# Each fault, with the columns that put it right.
FAULTS = {
    "MungeSumstats": (lambda x: laid_out(MUNGED), {"effect_allele": "A2"}),
    "exchanged headings": (
        lambda x: laid_out(REGENIE.replace("ALLELE0=oa ALLELE1=ea", "ALLELE0=ea ALLELE1=oa")),
        {"effect_allele": "ALLELE0", "frequency": "A1FREQ"},
    ),
    "the other allele's": (
        lambda x: x.rename(columns={"ea": "other_allele", "oa": "effect_allele"}),
        {"effect_allele": "other_allele"},
    ),
    "odds as betas": (lambda x: x.assign(beta=np.exp(x["beta"])), {"odds_ratio": "beta"}),
    "odds and no p": (lambda x: x.assign(beta=np.exp(x["beta"])).drop(columns="p"), {"odds_ratio": "beta"}),
    "odds and no error": (
        lambda x: x.assign(beta=np.exp(x["beta"])).drop(columns="se"),
        {"odds_ratio": "beta"},
    ),
    "betas as odds": (lambda x: x.rename(columns={"beta": "OR"}), {"beta": "OR"}),
    "logarithms as p": (lambda x: x.assign(p=-np.log10(x["p"])).drop(columns="se"), {"neg_log10_p": "p"}),
    "p as logarithms": (lambda x: x.rename(columns={"p": "LOG10P"}).drop(columns="se"), {"p": "LOG10P"}),
    "variances as errors": (lambda x: x.assign(se=x["se"] ** 2), {"standard_error": None}),
    "z of the other allele": (lambda x: x.assign(z=-Z), {"z": None}),
    "shuffled frequencies": (lambda x: x.assign(eaf=x["eaf"].to_numpy()[::-1]), {"frequency": None}),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_refused_with_a_remedy_that_works(name):
    change, columns = FAULTS[name]
    with pytest.raises(ValueError) as refusal:
        match(change(results()))
    assert f"columns={columns}" in str(refusal.value)
    assert_allclose(match(change(results()), columns).z, PANEL_Z, atol=1e-9)


def test_one_reversed_chromosome_among_many_is_refused():
    frame = results().assign(chr=1 + np.arange(COUNT) // 100)
    wrong = frame.assign(ea=frame["oa"], oa=frame["ea"])
    with pytest.raises(ValueError, match="contradict the panel's on chromosome 4"):
        match([frame[:300], wrong[300:]], panel=frame)


def test_columns_names_any_other_layout(tmp_path):
    laid_out("name=id plus=ea minus=oa rare=eaf slope=beta spread=se Z=1 N=9 size=n").to_csv(tmp_path / "a")
    columns = {"id": "name", "effect_allele": "PLUS", "other_allele": "minus", "beta": "slope"}
    columns |= {"se": "spread", "n_effective": "size"}
    assert_allclose(match(tmp_path / "a", columns).z, PANEL_Z)
    assert (read_study(tmp_path / "a", columns).samples == SAMPLES).all()
    others = results().assign(eaf=1 - results()["eaf"])
    assert_allclose(match(others, {"other_frequency": "eaf"}).z, PANEL_Z)
    beside = laid_out("ID=id A1=oa A2=ea A1_FREQ=eaf effect_allele=ea Z=z").assign(A1_FREQ=others["eaf"])
    assert_allclose(match(beside).z, PANEL_Z)


@pytest.mark.parametrize(
    ("change", "columns", "message"),
    [
        (lambda x: x.rename(columns={"ea": "ALT", "oa": "REF"}), None, "which allele was tested"),
        (lambda x: x.rename(columns={"ea": "Allele1", "oa": "Allele2"}), None, "which allele was tested"),
        (lambda x: x.drop(columns=["id", "pos"]), None, "name no variants"),
        (lambda x: x.drop(columns="beta"), None, "no z score"),
        (lambda x: x.assign(beta="1,5"), None, "decimal point"),
        (lambda x: x.assign(test="DOM"), None, "no ADD"),
        (lambda x: x.assign(pos=0.5), None, "whole number of base pairs"),
        (lambda x: x.drop(columns="id").assign(pos=x["pos"] + 9999), None, "genome builds"),
        (lambda x: x, {"slope": "beta"}, "keys are our names"),
        (lambda x: x, {"beta": "slope"}, "Correct its spelling"),
    ],
)
def test_refusals_name_the_cause(change, columns, message):
    with pytest.raises(ValueError, match=message):
        match(change(results()), columns)


@pytest.mark.parametrize(("start", "name"), [(0, "MT"), (0, "26"), (10**7, "25")])
def test_the_catalogs_chromosome_25_is_mitochondrial_unless_it_is_too_long(start, name):
    frame = laid_out(CATALOG).assign(chromosome=25, base_pair_location=results()["pos"] + start)
    assert_allclose(match(frame, panel=results().assign(chr=name, pos=results()["pos"] + start)).z, PANEL_Z)


def test_variants_that_share_an_id_or_a_place():
    panel = results()
    panel.loc[1:2, ["id", "pos", "ea", "oa"]] = [["rs1", 1007, "A", "G"], ["rs1", 1007, "C", "G"]]
    for dropped in (["chr", "pos"], ["id"], ["oa"]):
        assert_allclose(match(panel.drop(columns=dropped), panel=panel).z, PANEL_Z)
    study = panel.drop(columns="oa")
    study.loc[1, "ea"] = "G"
    matched = match(pd.concat([study, study[5:6].assign(n=99)]), panel=panel)
    assert np.flatnonzero(matched.row < 0).tolist() == [1, 5]
    assert {STATUSES[reason] for reason in matched.reasons[[1, 5, -1]]} == {"ambiguous"}


def test_the_public_function_takes_lists_and_columns():
    frame = results()
    calls = np.random.default_rng(3).binomial(2, frame["eaf"], (200, COUNT))
    names = ["id", "chromosome", "position", "counted_allele", "other_allele"]
    panel = sj.Genotypes(calls, frame.iloc[:, :5].set_axis(names, axis=1))
    parts = [laid_out(MUNGED)[:200], laid_out(MUNGED)[200:]]
    report = sj.read_summary_statistics(parts, panel, columns={"effect_allele": "A2"}).report
    assert report["status"].tolist() == ["used"] * COUNT
