"""From a study's results and a panel to credible sets and a score, beside susieR and VIPRS."""

import functools
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import sparsejax as sj
from benchmarks.lasso_peers import RSCRIPT, WORKERS
from benchmarks.measure import Settings, clock, in_new_process, in_turns, own_cache, peak_megabytes, table
from benchmarks.stretches import HERITABILITY, Population, stretch, write_bed

VIPRS = Path(__file__).parent.parent / ".peers/viprs/bin/python"
DENSITIES = "HapMap3", "imputed"
COPIES, SAMPLES = 10, 20_000
SEED = 1000  # The methods were tuned on lower ones.


def run(settings: Settings) -> None:
    if (data := settings.data) is None:
        print("\nThe genome suite needs --data, so it is skipped.")
        return
    population = functools.cache(lambda density: Population(stretch(data, density)))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        settings.run(
            sets=lambda _: _sets(population),
            null=lambda _: _null(population("HapMap3")),
            scores=lambda _: _scores(population, folder),
            annotations=lambda _: _annotations(population("HapMap3")),
            susier=lambda settings: _susier(population("imputed"), folder, settings.repeats),
            million=lambda _: _large(population("HapMap3"), folder, 200, 2000, VIPRS.exists()),
            imputed=lambda _: _large(population("imputed"), folder, 1470, 5000, False),
        )


def _sets(population: Any) -> None:
    """The study's own correlations serve one stretch at a time."""
    rows = []
    for density in DENSITIES:
        people, panel = population(density), sj.Linkage(population(density).panel(COPIES, SEED))
        own, variants, size = sj.Linkage(people.own()), people.variants(COPIES), len(people.spread)
        for count, z in [(1, 7), (1, 15), (1, 30), (1, 60), (3, 15)]:
            counts = np.zeros((2, 2), int)
            for seed in range(SEED, SEED + 5):
                coef = _loci(people, count, np.random.default_rng([z, seed])) * z / 1000
                study = people.study(np.float32(coef), 10**6, seed, variants)
                counts[0] += _true_sets(study, panel, np.flatnonzero(coef))
                for copy, causes in enumerate(map(np.flatnonzero, coef)):
                    first = study[:size][["#CHROM", "POS", "ID"]]
                    counts[1] += _true_sets(
                        study[copy * size :][:size].reset_index(drop=True).assign(**first), own, causes
                    )
            rows.append([density, count, z, 5 * COPIES, *(f"{true} of {sets}" for true, sets in counts)])
    header = ["density", "causes", "z", "loci", "with a panel of 500", "with the study's own correlations"]
    table("95% credible sets that hold a cause", header, rows)


def _loci(people: Population, count: int, generator: np.random.Generator) -> np.ndarray:
    """(COPIES, M) with `count` effects of 1 or −1 in each stretch, among 200 common variants in a row."""
    coef = np.zeros((COPIES, len(people.spread)))
    for row, first in zip(coef, generator.choice(len(people.common), COPIES), strict=True):
        row[people.common[first]] = 1
        nearby = people.common[np.argsort(np.abs(np.arange(len(people.common)) - first))[1:200]]
        row[generator.choice(nearby, count - 1, replace=False)] = generator.choice([-1, 1], count - 1)
    return coef


def _true_sets(study: pd.DataFrame, linkage: sj.Linkage, causes: Any) -> tuple[int, int]:
    sets = sj.SuSiE(progress=False).fit(sj.read_summary_statistics(study, linkage)).credible_sets()
    holds = sets["feature"].isin([f"rs{j}" for j in causes]).groupby(sets["set"]).any()
    return holds.sum(), len(holds)


def _null(people: Population) -> None:
    study = people.study(people.effects(2, 0, SEED), SAMPLES, SEED, people.variants(2))
    S, rows = sj.read_summary_statistics(study, people.panel(2, SEED)), []
    for model in (sj.SuSiE(), sj.AdaptiveShrinkage(), sj.VariationalGarrote(), sj.Lasso(), sj.GreedySubset()):
        score = _score(people, model.fit(S), 2)
        rows.append([repr(model), model.support_.sum(), people.covariance(score, score)])
    table("A trait with no causes", ["method", "selected", "variance of its score"], rows)


def _score(people: Population, model: Any, copies: int = COPIES) -> np.ndarray:
    return people.standardised(pd.Series(model.coef_, model.feature_names_in_), copies)


def _accuracy(people: Population, score: np.ndarray, coef: np.ndarray) -> float:
    """The squared correlation with the trait, in new people."""
    return people.covariance(score, coef) ** 2 / people.covariance(score, score)


def _viprs(panel: Path, *files: Path) -> float:
    command = [VIPRS, WORKERS / "run_viprs.py", panel, *files]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()[-1])


def _viprs_accuracy(people: Population, file: Path, coef: np.ndarray) -> float:
    """Its effects are standardised already."""
    found = pd.read_csv(file.with_suffix(".viprs"), index_col="SNP")
    theirs = people.standardised(found["BETA"] * np.where(found["A1"] == "A", 1, -1), len(coef))
    return _accuracy(people, theirs / people.spread, coef)


def _scores(population: Any, folder: Path) -> None:
    rows = []
    for density in DENSITIES:
        people, panel = population(density), population(density).panel(COPIES, SEED)
        traits = {
            folder / f"{density}{causes}.glm": people.effects(COPIES, causes, SEED + causes)
            for causes in (20, 200, 2000)
        }
        for seed, (file, coef) in enumerate(traits.items(), SEED):
            people.study(coef, SAMPLES, seed, people.variants(COPIES)).to_csv(file, sep="\t", index=False)
        if VIPRS.exists():
            write_bed(folder / density, panel)
            _viprs(folder / density, *traits)
        for file, coef in traits.items():
            model = sj.AdaptiveShrinkage(progress=False).fit(sj.read_summary_statistics(file, panel))
            score = _score(people, model)
            slope = people.covariance(score, coef) / people.covariance(score, score)
            rows.append(
                [
                    density,
                    np.count_nonzero(coef),
                    slope,
                    float(model.explained_) / HERITABILITY,
                    _accuracy(people, score, coef),
                ]
            )
            if VIPRS.exists():
                rows[-1].append(_viprs_accuracy(people, file, coef))
    header = [
        "density",
        "causes",
        "slope of the truth on the score",
        "explained over the truth",
        "r²",
        "VIPRS's r²",
    ]
    table("Scores", header[: len(rows[0])], rows)


def _annotations(people: Population) -> None:
    """Each of 50 marks 5% of the variants, in runs of ten. Three raise the odds 20, 7 and 7 times."""
    linkage, variants, rows = sj.Linkage(people.panel(COPIES, SEED)), people.variants(COPIES), []
    for effects in (np.r_[3.0, 2, 2, np.zeros(47)], np.zeros(50)):
        found = []
        for seed in range(SEED, SEED + 3):
            marks = np.random.default_rng(seed).random((len(variants) // 10, 50)).repeat(10, axis=0) < 0.05
            marks = pd.DataFrame(marks, variants["id"])
            offset = marks @ effects
            coef = people.effects(COPIES, 1000, seed, np.exp(offset.to_numpy(float)).reshape(COPIES, -1))
            S = sj.read_summary_statistics(people.study(coef, SAMPLES, seed, variants), linkage)
            options: list[dict[str, Any]] = [{}, {"annotations": marks}, {"gamma_offset": offset}]
            models = (sj.AdaptiveShrinkage(progress=False, **option).fit(S) for option in options)
            found.append([_accuracy(people, _score(people, model), coef) for model in models])
        rows.append([np.count_nonzero(effects), *(f"{mean:.4f}" for mean in np.mean(found, axis=0))])
    table("r² with 50 annotations", ["that matter", "without them", "learnt", "told the truth"], rows)


def _susier(people: Population, folder: Path, repeats: int) -> None:
    """susieR gets the same blocks, with their correlations ready."""
    panel, loci = people.panel(2, SEED), []
    study = people.study(people.effects(2, 10, SEED), SAMPLES, SEED, people.variants(2))
    S, calls = sj.read_summary_statistics(study, linkage := sj.Linkage(panel)), np.asarray(panel)
    for number, block in enumerate(linkage._parts.blocks):
        loci.append(folder / f"locus{number}")
        correlation = np.corrcoef(calls[:, block.members].T)
        np.vstack([study["T_STAT"].to_numpy()[block.members], correlation]).astype(float).tofile(loci[-1])
    ours = in_turns({"ours": lambda: sj.SuSiE(progress=False).fit(S)}, repeats)["ours"].seconds
    command: list[Any] = [RSCRIPT, WORKERS / "run_susie_rss.R", str(SAMPLES), *loci]
    theirs = float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    table("Fine-mapping every block", ["blocks", "ours, s", "susieR, s"], [[len(loci), ours, theirs]])


def _large(people: Population, folder: Path, copies: int, causes: int, with_viprs: bool) -> None:
    """A study of 100,000. The panel repeats ten stretches, which changes no one's time."""
    prefix, variants, panel = folder / f"large{copies}", people.variants(copies), people.panel(COPIES, SEED)
    write_bed(folder / "part", panel)
    calls = (folder / "part.bed").read_bytes()
    prefix.with_suffix(".bed").write_bytes(calls[:3] + calls[3:] * (copies // COPIES))
    shutil.copy(folder / "part.fam", prefix.with_suffix(".fam"))
    bim = variants.assign(distance=0)[
        ["chromosome", "id", "distance", "position", "counted_allele", "other_allele"]
    ]
    bim.to_csv(prefix.with_suffix(".bim"), sep="\t", header=False, index=False)
    study = people.study(coef := people.effects(copies, causes, SEED), 100_000, SEED, variants)
    study.to_csv(prefix.with_suffix(".glm"), sep="\t", index=False, float_format="%.6g")
    del study, variants, bim

    covariates = np.asarray(panel[:, :1])[:, 1:]
    seconds, peak = in_new_process(_save_linkage, prefix, covariates.tolist())
    with own_cache():
        *times, most = in_new_process(_fit_large, prefix)
        again = in_new_process(_fit_large, prefix)[1]
    accuracy = _accuracy(
        people, people.standardised(pd.read_pickle(prefix.with_suffix(".pickle")), copies), coef
    )
    row = [coef.size, seconds, *times, again, max(peak, most), accuracy]
    if with_viprs:  # On correlations that are not adjusted for the populations, it stops at once.
        np.save(prefix.with_suffix(".npy"), np.tile(np.load(folder / "part.npy"), (copies // COPIES, 1)))
        file = prefix.with_suffix(".glm")
        row += [_viprs(prefix, file), _viprs_accuracy(people, file, coef)]
    header = ["variants", "linkage, s", "reading, s", "score, s", "loci, s", "score once compiled, s", "GB"]
    header += ["r²", "VIPRS, s", "its r²"]
    table("From a panel and a file to a score and loci", header[: len(row)], [row])


def _save_linkage(prefix: Path, covariates: list[list[float]]) -> tuple[float, float]:
    def save() -> None:
        panel, columns = sj.read_plink(prefix), dict(enumerate(np.transpose(covariates)))
        panel = panel.with_covariates({f"c{k}": own for k, own in columns.items()}) if columns else panel
        sj.Linkage(panel).save(prefix.with_suffix(".linkage"))

    return clock(save).seconds, peak_megabytes() / 1000


def _fit_large(prefix: Path) -> list[float]:
    file, folder = prefix.with_suffix(".glm"), prefix.with_suffix(".linkage")
    reading = clock(lambda: sj.read_summary_statistics(file, sj.Linkage.load(folder)))
    score = clock(lambda: sj.AdaptiveShrinkage(progress=False).fit(reading.result))
    pd.Series(score.result.coef_, score.result.feature_names_in_).to_pickle(prefix.with_suffix(".pickle"))
    loci = clock(lambda: sj.SuSiE(progress=False).fit(reading.result).credible_sets())
    return [reading.seconds, score.seconds, loci.seconds, peak_megabytes() / 1000]
