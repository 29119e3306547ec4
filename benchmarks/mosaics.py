"""A cohort of mosaics of real people, as PLINK files, and its association statistics by plink2."""

import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
from bed_reader import to_bed

import sparsejax as sj

SEGMENT = 150  # Variants that are copied from one person, on average.
HERITABILITY = 0.3


def write_mosaics(prefix: Path, source: Path, count: int, seed: int, copies: int = 1) -> sj.Genotypes:
    """Each mosaic copies stretches from people of one population. Each of `copies` is another chromosome."""
    with np.load(source) as stored:
        calls, population, position = stored["X"], stored["population"], stored["position"]
    generator, features = np.random.default_rng(seed), calls.shape[1]
    mosaics = np.empty((count, copies, features), np.int8)
    for row in mosaics:
        people = np.flatnonzero(population == generator.choice(population))
        for chromosome in row:
            segment = np.cumsum(generator.random(features) < 1 / SEGMENT)
            chromosome[:] = calls[generator.choice(people, segment[-1] + 1)[segment], np.arange(features)]
    mosaics[mosaics < 0], total = -127, copies * features
    properties = {
        "sid": [f"rs{j}" for j in range(total)],
        "chromosome": 1 + 22 * np.arange(total) // features // max(copies, 22),
        "bp_position": (position + 6e7 * (np.arange(copies)[:, None] % 3)).ravel().astype(int),
        "pheno": ["-9"] * count,
        "allele_1": ["A"] * total,
        "allele_2": ["G"] * total,
    }
    to_bed(prefix.with_suffix(".bed"), mosaics.reshape(count, -1), properties)
    return sj.read_plink(prefix)


def effects(G: sj.Genotypes, causes: int, seed: int) -> np.ndarray:
    """(D,) for each allele. Standardised effects are normal, and the causes are common variants."""
    generator, frequency = np.random.default_rng(seed), G.statistics()["frequency"].to_numpy()
    coef = np.zeros(len(frequency))
    chosen = generator.choice(np.flatnonzero(np.abs(frequency - 0.5) < 0.48), causes, replace=False)
    coef[chosen] = generator.normal(size=causes) / np.sqrt(frequency * (1 - frequency))[chosen]
    return coef * np.sqrt(HERITABILITY / score(G, coef).var()) if causes else coef


def score(G: sj.Genotypes, coef: np.ndarray) -> np.ndarray:
    total = np.zeros(len(G))
    for part in np.array_split(np.flatnonzero(coef), 1 + np.count_nonzero(coef) // 1000):
        if len(part):
            X = np.asarray(G[:, part])
            total += np.nan_to_num(X - np.nanmean(X, axis=0)) @ coef[part]
    return total


def associate(prefix: Path, traits: pd.DataFrame, covariates: pd.DataFrame) -> dict[str, Path]:
    """The file that plink2 --glm writes for each trait."""
    ids = sj.read_plink(prefix).samples[["fid", "iid"]].set_axis(["#FID", "IID"], axis=1)
    for name, frame in {"pheno": traits, "covar": covariates}.items():
        joined = pd.concat([part.reset_index(drop=True) for part in (ids, frame)], axis=1)
        joined.to_csv(f"{prefix}.{name}", sep="\t", index=False)
    options = f"--bfile {prefix} --pheno {prefix}.pheno --covar {prefix}.covar --covar-variance-standardize"
    command = f"plink2 {options} --glm hide-covar cols=+a1freq --out {prefix}"
    subprocess.run(command.split(), check=True, capture_output=True)
    return {name: Path(f"{prefix}.{name}.glm.linear") for name in traits}
