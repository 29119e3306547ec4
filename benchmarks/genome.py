"""From plink2's results and a panel to credible sets and a score, beside susieR and VIPRS."""

import functools
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import sparsejax as sj
from benchmarks import mosaics, workloads
from benchmarks.lasso_peers import RSCRIPT, WORKERS
from benchmarks.measure import Settings, clock, in_new_process, in_turns, peak_megabytes, table
from sparsejax.genetics.gwas_files import read_study
from sparsejax.genetics.linkage import linkage_of

VIPRS = Path(__file__).parent.parent / ".peers/viprs/bin/python"
SAMPLES, PANEL, HELD_OUT, COMPONENTS = 20_000, 500, 4000, 10
TRAITS = {"none": 0, "c20": 20, "c200": 200, "c2000": 2000} | {
    f"map{k}": 20 for k in range(4)
}  # Their causes.


class Cohort(NamedTuple):
    folder: Path
    study: sj.Genotypes  # Both have their principal components as covariates.
    panel: sj.Genotypes
    coef: dict[str, np.ndarray]
    traits: pd.DataFrame
    files: dict[str, Path]


def run(settings: Settings) -> None:
    if settings.data is None:
        print("\nThe genome suite needs --data, so it is skipped.")
        return
    source = settings.data / "hapmap3_chr2.npz"
    with tempfile.TemporaryDirectory() as folder:
        cohort = functools.cache(lambda: _cohort(Path(folder), source))
        settings.run(
            sets=lambda _: _sets(cohort()),
            null=lambda _: _null(cohort()),
            scores=lambda _: _scores(cohort(), source),
            susier=lambda settings: _susier(cohort(), settings.repeats),
            million=lambda _: _million(cohort(), source),
        )


def _cohort(folder: Path, source: Path) -> Cohort:
    study = mosaics.write_mosaics(folder / "study", source, SAMPLES, 0)
    panel = mosaics.write_mosaics(folder / "panel", source, PANEL, 1).with_components(COMPONENTS)
    coef = {name: mosaics.effects(study, causes, seed) for seed, (name, causes) in enumerate(TRAITS.items())}
    traits = pd.DataFrame({name: mosaics.score(study, own) for name, own in coef.items()})
    traits += np.random.default_rng(99).normal(0, (1 - mosaics.HERITABILITY) ** 0.5, traits.shape)
    components = study.principal_components(COMPONENTS)
    files = mosaics.associate(folder / "study", traits, components)
    return Cohort(folder, study.with_covariates(components), panel, coef, traits, files)


def _sets(cohort: Cohort) -> None:
    rows = []
    for name, reference in {"the panel's": cohort.panel, "the study's own": cohort.study}.items():
        holds, found = [], 0
        for trait in (trait for trait, causes in TRAITS.items() if causes == 20):
            S = sj.read_summary_statistics(cohort.files[trait], reference)
            sets, causes = (
                sj.SuSiE().fit(S).credible_sets(),
                {f"rs{j}" for j in cohort.coef[trait].nonzero()[0]},
            )
            holds += [bool(causes & set(members)) for _, members in sets.groupby("set")["feature"]]
            found += len(causes & set(sets["feature"]))
        rows.append([name, len(holds), sum(holds), found])
    table("95% credible sets, 5 traits of 20 causes", ["correlations", "sets", "true", "causes found"], rows)


def _null(cohort: Cohort) -> None:
    S = sj.read_summary_statistics(cohort.files["none"], cohort.panel)
    models = sj.SuSiE(), sj.AdaptiveShrinkage(), sj.VariationalGarrote(), sj.Lasso(), sj.GreedySubset()
    rows = [
        [repr(model.fit(S)), model.support_.sum(), float(model.predict(cohort.panel).var())]
        for model in models
    ]
    table("A trait with no causes", ["method", "selected", "variance of its score"], rows)


def _viprs(panel: Path, *files: Path) -> float:
    command = [VIPRS, WORKERS / "run_viprs.py", panel, *files]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()[-1])


def _scores(cohort: Cohort, source: Path) -> None:
    """The squared correlation with a new trait, once ancestry is taken out of both."""
    new, rows = mosaics.write_mosaics(cohort.folder / "new", source, HELD_OUT, 2), []
    basis = np.linalg.qr(np.c_[new.principal_components(COMPONENTS), np.ones(HELD_OUT)])[0]
    panel = workloads.standardize(np.asarray(cohort.panel))
    calls, components = np.split(panel, [-COMPONENTS], axis=1)
    calls = workloads.standardize(calls - components @ np.linalg.lstsq(components, calls)[0])
    np.save(cohort.folder / "panel.npy", calls.T / PANEL**0.5)  # VIPRS gets the same adjustment.
    for trait in ("c20", "c200", "c2000"):
        S = sj.read_summary_statistics(cohort.files[trait], cohort.panel)
        own = sj.AdaptiveShrinkage().fit(cohort.study, cohort.traits[trait].to_numpy()).coef_[: new.shape[1]]
        scores = [sj.AdaptiveShrinkage().fit(S).predict(new), mosaics.score(new, own)]
        if VIPRS.exists():
            _viprs(cohort.folder / "panel", cohort.files[trait])
            found = pd.read_csv(cohort.files[trait].with_suffix(".viprs"), index_col="SNP").reindex(
                new.variants["id"]
            )
            frequency = cohort.study.statistics()["frequency"].to_numpy()
            beta = (found["BETA"] * np.where(found["A1"] == "A", 1, -1)).fillna(0).to_numpy()
            scores.append(mosaics.score(new, beta / np.sqrt(frequency * (1 - frequency)).clip(1e-3)))
        columns = np.c_[mosaics.score(new, cohort.coef[trait]), np.transpose(scores)]
        columns -= basis @ (basis.T @ columns)
        share = columns[:, 0].var() / (columns[:, 0].var() + 1 - mosaics.HERITABILITY)
        rows.append([TRAITS[trait], *(share * np.corrcoef(columns.T)[0, 1:] ** 2).tolist()])
    table("Held-out r²", ["causes", "from statistics", "from individuals", "VIPRS"][: len(rows[0])], rows)


def _susier(cohort: Cohort, repeats: int) -> None:
    """susieR gets the same blocks, with their correlations ready."""
    S, z = sj.read_summary_statistics(cohort.files["c200"], cohort.panel), read_study(cohort.files["c200"])
    signed, loci = np.nan_to_num(np.where(z.variants["counted_allele"] == "A", z.z, -z.z)), []
    for number, block in enumerate(linkage_of(cohort.panel).blocks):
        loci.append(cohort.folder / f"locus{number}")
        correlation = np.corrcoef(block.factor)
        np.vstack([signed[block.members], correlation]).astype(float).tofile(loci[-1])
    ours = in_turns({"ours": lambda: sj.SuSiE(progress=False).fit(S)}, repeats)["ours"].seconds
    command: list[Any] = [RSCRIPT, WORKERS / "run_susie_rss.R", str(SAMPLES), *loci]
    theirs = float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    table("Fine-mapping every block", ["blocks", "ours, s", "susieR, s"], [[len(loci), ours, theirs]])


def _million(cohort: Cohort, source: Path) -> None:
    """Fifty copies of the chromosome. One has 2000 causes, and the rest none."""
    mosaics.write_mosaics(cohort.folder / "large", source, PANEL, 1, copies=50)
    parts = [pd.read_csv(cohort.files[trait], sep="\t") for trait in ["c2000"] + 49 * ["none"]]
    variants, file = sj.read_plink(cohort.folder / "large").variants, cohort.folder / "large.glm"
    places = {"#CHROM": variants["chromosome"], "POS": variants["position"], "ID": variants["id"]}
    frame = pd.concat(parts, ignore_index=True).assign(
        **{name: own.to_numpy() for name, own in places.items()}
    )
    frame.to_csv(file, sep="\t", index=False, na_rep="NA")
    row = in_new_process(_score_million, cohort.folder / "large", file)
    row += [_viprs(cohort.folder / "large", file)] if VIPRS.exists() else []
    table(
        "A million variants", ["blocks, s", "reading, s", "fitting, s", "GB", "VIPRS, s"][: len(row)], [row]
    )


def _score_million(prefix: Path, file: Path) -> list[Any]:
    panel = sj.read_plink(prefix).with_components(COMPONENTS)
    blocks, reading = (
        clock(lambda: len(linkage_of(panel).blocks)),
        clock(lambda: sj.read_summary_statistics(file, panel)),
    )
    fitting = clock(lambda: sj.AdaptiveShrinkage(progress=False).fit(reading.result))
    return [blocks.seconds, reading.seconds, fitting.seconds, peak_megabytes() / 1000]
