"""Genomes made of stretches of real linkage, and the statistics that studies of them would give.

A stretch's people are mosaics of real ones. A study's z scores are drawn from the linkage of 20,000 of those,
whatever its size, and a panel is other mosaics. Each copy of a stretch is a chromosome of its own.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.linalg
from bed_reader import to_bed
from scipy.special import ndtr

import sparsejax as sj

POPULATION, PANEL = 20_000, 500
SEGMENT = 400_000  # Base pairs that are copied from one person, on average.
HERITABILITY = 0.3


class Stretch(NamedTuple):
    calls: np.ndarray  # (people, M) of real people.
    groups: np.ndarray  # Their populations.
    position: np.ndarray

    def mosaics(self, groups: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """(len(groups), M): each copies segments from people of its own population."""
        rows, chance = np.empty((len(groups), len(self.position)), np.int8), np.diff(self.position) / SEGMENT
        people = {group: np.flatnonzero(self.groups == group) for group in set(groups)}
        for row, group in zip(rows, groups, strict=True):
            cuts = [0, *(1 + np.flatnonzero(generator.random(len(chance)) < chance)), len(row)]
            for start, end, person in zip(
                cuts, cuts[1:], generator.choice(people[group], len(cuts)), strict=False
            ):
                row[start:end] = self.calls[person, start:end]
        return rows


def stretch(data: Path, density: str) -> Stretch:
    """5,000 variants in 55 Mb at "HapMap3" density, or 4,773 in 2 Mb at "imputed" density."""
    if density == "imputed":
        G = sj.read_plink(data / "plink/eas")
        return Stretch(
            np.nan_to_num(np.asarray(G)).astype(np.int8), np.zeros(len(G)), G.variants["position"].to_numpy()
        )
    with np.load(data / "hapmap3_chr2.npz") as stored:
        return Stretch(
            stored["X"][:, 5000:10_000].clip(0), stored["population"], stored["position"][5000:10_000]
        )


class Population:
    """Its correlations are those within populations, as a study that adjusts for ancestry sees them."""

    def __init__(self, source: Stretch, seed: int = 0) -> None:
        self.source, generator = source, np.random.default_rng(seed)
        self.groups = generator.choice(source.groups, POPULATION)
        self.calls = source.mosaics(self.groups, generator)
        self.frequency, X = self.calls.mean(axis=0) / 2, _within(self.calls, self.groups)
        self.spread = X.std(axis=0).clip(1e-6)
        X /= self.spread * POPULATION**0.5
        self.correlation = X.T @ X
        self.root = scipy.linalg.cholesky(
            self.correlation + 1e-4 * np.eye(len(self.spread), dtype=np.float32)
        )
        self.common = np.flatnonzero(np.abs(self.frequency - 0.5) < 0.48)

    def variants(self, copies: int) -> pd.DataFrame:
        """Copies beyond the 22nd follow the others on the chromosomes."""
        copy, position = np.divmod(np.arange(copies * len(self.spread)), len(self.spread))
        chromosome = 22 * copy // max(copies, 22)
        starts = (copy - np.searchsorted(chromosome, chromosome) // len(self.spread)) * (
            np.ptp(self.source.position) + 1e6
        )
        position = (self.source.position[position] - self.source.position[0] + 1 + starts).astype(int)
        table = {
            "id": [f"rs{j}" for j in range(len(copy))],
            "chromosome": 1 + chromosome,
            "position": position,
        }
        return pd.DataFrame(table).assign(counted_allele="A", other_allele="G")

    def panel(self, copies: int, seed: int) -> sj.Genotypes:
        """Of other people, whose populations are covariates."""
        generator = np.random.default_rng(seed)
        groups = generator.choice(self.source.groups, PANEL)
        calls = np.hstack([self.source.mosaics(groups, generator) for _ in range(copies)])
        return _with_groups(sj.Genotypes(calls, self.variants(copies)), groups)

    def own(self) -> sj.Genotypes:
        return _with_groups(sj.Genotypes(self.calls, self.variants(1)), self.groups)

    def effects(self, copies: int, causes: int, seed: int, odds: np.ndarray | None = None) -> np.ndarray:
        """(copies, M) standardised and normal, at common variants that are chosen by their `odds`."""
        generator, coef = np.random.default_rng(seed), np.zeros((copies, len(self.spread)), np.float32)
        chances = np.isin(np.arange(coef.shape[1]), self.common) * (1 + coef if odds is None else odds)
        chosen = generator.choice(
            coef.size, causes, replace=False, p=chances.ravel() / chances.sum(dtype=float)
        )
        coef.flat[chosen] = generator.normal(size=causes)
        return coef * np.sqrt(HERITABILITY / self.covariance(coef, coef)) if causes else coef

    def study(self, coef: np.ndarray, samples: int, seed: int, variants: pd.DataFrame) -> pd.DataFrame:
        """As plink2 --glm writes it."""
        noise = np.random.default_rng(seed).standard_normal(coef.shape, np.float32) @ self.root
        r = (coef @ self.correlation + noise / samples**0.5).ravel().astype(float)
        z, copies = r * np.sqrt((samples - 2) / (1 - r**2)), len(coef)
        errors = np.sqrt((1 - r**2) / (samples - 2)) / np.tile(self.spread, copies)
        places = {"#CHROM": variants["chromosome"], "POS": variants["position"], "ID": variants["id"]}
        alleles = {
            "REF": "G",
            "ALT": "A",
            "A1": "A",
            "A1_FREQ": np.tile(self.frequency, copies),
            "TEST": "ADD",
        }
        numbers = {
            "OBS_CT": samples,
            "BETA": z * errors,
            "SE": errors,
            "T_STAT": z,
            "P": 2 * ndtr(-np.abs(z)),
        }
        return pd.DataFrame(places | alleles | numbers)

    def standardised(self, coef: pd.Series, copies: int) -> np.ndarray:
        """(copies, M), from effects of one allele by id."""
        whole = np.zeros(copies * len(self.spread), np.float32)
        whole[coef.index.str.slice(2).astype(int)] = coef
        return whole.reshape(copies, -1) * self.spread

    def covariance(self, first: np.ndarray, second: np.ndarray) -> float:
        """Of two scores in new people."""
        return float(np.sum((first @ self.correlation) * second))


def write_bed(prefix: Path, panel: sj.Genotypes) -> None:
    """The panel; and beside it, if it has covariates, its variants once adjusted and standardised."""
    variants, count = panel.variants, len(panel.variants)
    names = {"sid": "id", "chromosome": "chromosome", "bp_position": "position", "allele_1": "counted_allele"}
    properties = {key: variants[name] for key, name in (names | {"allele_2": "other_allele"}).items()}
    X = np.asarray(panel, np.float32)
    to_bed(prefix.with_suffix(".bed"), X[:, :count].copy(), properties | {"pheno": ["-9"] * len(panel)})
    if X.shape[1] > count:
        basis = scipy.linalg.orth(np.c_[X[:, count:], np.ones(len(X), np.float32)])
        X = X[:, :count] - basis @ (basis.T @ X[:, :count])
        np.save(prefix.with_suffix(".npy"), (X / np.linalg.norm(X, axis=0).clip(1e-3)).T)


def _within(calls: np.ndarray, groups: np.ndarray) -> np.ndarray:
    X = calls.astype(np.float32)
    for group in set(groups):
        X[groups == group] -= X[groups == group].mean(axis=0)
    return X


def _with_groups(G: sj.Genotypes, groups: np.ndarray) -> sj.Genotypes:
    return G.with_covariates({"population": pd.Categorical(groups)}) if len(set(groups)) > 1 else G
