"""A simulated cohort as PLINK files, made fast enough to write five billion calls."""

from pathlib import Path

import numpy as np

import sparsejax as sj

BLOCK = 20  # Variants in linkage with each other. A count of variants is a multiple of this.
EFFECTS = 50
LOW_BITS = np.uint64(0x5555555555555555)
BAND_BYTES = 2**22


def write_cohort(prefix: Path, samples: int, variants: int) -> Path:
    """Write SNPs with allele frequencies from 1/8 to 1/2, and one call in 64 missing.

    Within a block, a haplotype keeps its last allele three times in four, so neighbours have an r² of 0.56.
    Each bit of a random word is one haplotype, and each pair of bits one sample.
    """
    source, width = np.random.PCG64(0), -(-samples // 4)
    step = max(1, BAND_BYTES // (BLOCK * width))
    with prefix.with_suffix(".bed").open("wb") as bed:
        bed.write(b"\x6c\x1b\x01")
        for start in range(0, variants // BLOCK, step):
            blocks = min(step, variants // BLOCK - start)
            calls = _blocks(source, blocks, -(-width // 8)).view(np.uint8)[..., :width].copy()
            calls[..., -1] &= 0xFF >> 2 * (-samples % 4)
            calls.tofile(bed)
    lines = (f"{1 + 22 * j // variants}\trs{j}\t0\t{1 + 4000 * j}\tA\tG\n" for j in range(variants))
    prefix.with_suffix(".bim").write_text("".join(lines))
    prefix.with_suffix(".fam").write_text("".join(f"f{i} s{i} 0 0 0 -9\n" for i in range(samples)))
    return prefix


def make_traits(G: sj.Genotypes, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Traits (N, count) and their causal variants: equal standardised effects, signal-to-noise ratio 5."""
    generator = np.random.default_rng(1)
    causal = np.stack([generator.choice(G.shape[1], EFFECTS, replace=False) for _ in range(count)])
    columns = (imputed(G[:, index]) for index in causal)
    signal = np.column_stack([((X - X.mean(axis=0)) / X.std(axis=0)).sum(axis=1) for X in columns])
    return signal + np.sqrt(signal.var(axis=0) / 5) * generator.standard_normal(signal.shape), causal


def imputed(G: sj.Genotypes) -> np.ndarray:
    """The dense float32 matrix that G stands for, in column-major order."""
    X = np.asfortranarray(G)
    np.copyto(X, np.nanmean(X, axis=0), where=np.isnan(X))
    return X


def _blocks(source: np.random.PCG64, blocks: int, words: int) -> np.ndarray:
    """(blocks, BLOCK, words) in the .bed's code: 00 is two copies, 01 missing, 10 one copy and 11 none."""
    a, b, c, d, e, f, g, h = source.random_raw((8, blocks, BLOCK, words))
    frequency = (source.random_raw((blocks, 1, 1)) % 4).astype(int)
    alleles = a & np.choose(frequency, [b & c, b, b | c, b | ~b])
    for j in range(1, BLOCK):
        keeps = d[:, j] | e[:, j]
        alleles[:, j] = (keeps & alleles[:, j - 1]) | (~keeps & alleles[:, j])
    first, second, lost = ~alleles & LOW_BITS, ~alleles >> 1 & LOW_BITS, f & g & h
    missing = lost & lost >> 1 & LOW_BITS
    return (first & second | missing) | ((first | second) & ~missing) << 1
