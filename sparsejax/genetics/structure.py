"""Linkage and population structure, on packed genotypes."""

import functools
import numbers
from typing import Any

import jax
import numpy as np

from sparsejax.core.arguments import check_count
from sparsejax.core.designs.packed import Coding
from sparsejax.core.designs.placing import place
from sparsejax.core.designs.stream import streaming
from sparsejax.core.device.buckets import pad_to, round_up
from sparsejax.core.device.compiling import kernel
from sparsejax.core.device.hardware import beside
from sparsejax.core.lanes import take
from sparsejax.core.problem import Problem, make_problems
from sparsejax.core.spectrum import leading_eigenpairs, relate
from sparsejax.genetics.calls import Calls
from sparsejax.genetics.chromosomes import NOT_AUTOSOMES
from sparsejax.genetics.quality import count_calls

BLOCK = 128  # Variants that are expanded at a time.
ENOUGH_SAMPLES = 2048  # To tell an r² of 0.2, when pruning only serves the components.
# Lanczos steps: as many as read this many entries, within these limits. Components that stand clear of the
# rest need few; those that do not are noise, and take many.
STEP_BUDGET, FEWEST_STEPS, MOST_STEPS = 2**33, 7, 60

_correlate = kernel()(Problem.correlate)


def prune(G: Calls, r2: float, window: int, most_samples: float = np.inf) -> np.ndarray:
    """A mask that has no two variants within `window` of each other whose squared correlation is above `r2`.

    Of such a pair the one with the rarer minor allele goes, as in PLINK. So does any that never varies.
    """
    if not (isinstance(r2, numbers.Real) and 0 <= float(r2) < 1):
        raise ValueError(f"r2 is {r2!r}. Pass a squared correlation of at least 0 and below 1.")
    check_count("window", window, 2)
    calls, samples, variants = G._on_host(), len(G), G._labels.variants
    if samples > most_samples:
        whole = samples // G._coding.per_byte
        chosen = np.linspace(0, whole - 1, int(most_samples) // G._coding.per_byte).astype(int)
        rows = (G._coding.per_byte * chosen[:, None] + np.arange(G._coding.per_byte)).ravel()
        calls = G._view().subset(rows, np.arange(len(calls))).load()[0]
        samples = int(most_samples)
    *_, missing, copies = count_calls(calls, samples, G._coding)
    means = copies / np.maximum(samples - missing, 1)
    kept, chromosomes = np.zeros(len(calls), bool), G._labels.chromosomes
    for chromosome in set(chromosomes.tolist()):
        order = np.flatnonzero(chromosomes == chromosome)
        order = order[np.argsort(variants["position"][order], kind="stable")]
        columns = functools.partial(unit_columns, calls, means, samples, G._coding)
        kept[order] = prune_in_order(columns, order, np.minimum(means, 2 - means)[order], r2, window)
    return kept


def principal_components(G: Calls, count: int, pruned: bool) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    """The eigenvalues (count,), the vectors (count, N), and the projection that gives them for any cohort."""
    check_count("count", count, 1)
    used = ~np.isin(G._labels.chromosomes, NOT_AUTOSOMES)
    used &= prune(G, 0.2, 200, ENOUGH_SAMPLES) if pruned else True
    if count > (most := min(len(G) - 1, used.sum())):
        raise ValueError(
            f"{G} has at most {most} components on its {used.sum()} {'unlinked ' * pruned}autosomal "
            f"variants, not {count}. Ask for fewer{', or pass prune=False' * pruned}."
        )
    G = G._without_covariates() if used.all() else G[:, used]._without_covariates()
    with streaming():
        design, origin = place(G, np.float32, np.ones(len(G), int), pad=True)
    with beside(design), streaming():
        weights = pad_to(np.ones((1, len(G)), np.float32), design.shape[:1])
        problems = make_problems(design, 0 * weights, weights, np.zeros(0, np.int32), fit_intercept=True)
        design, problem = design.with_common_mean(problems.mean), take(jax.device_get(problems), 0)
        means = problem.mean + np.asarray(origin)
        scale = (np.sqrt(np.maximum(means * (1 - means / 2), 0)) * problem.free).astype(np.float32)
        problem = problem._replace(scale=jax.device_put(scale))
        steps = int(np.clip(STEP_BUDGET // design.entries, FEWEST_STEPS, MOST_STEPS))
        times = functools.partial(relate, design, problem)
        values, vectors = leading_eigenpairs(times, problem, count, round_up(count + 6, 32, 8), steps, 1e-4)
        vectors *= np.sign(vectors[np.arange(count), np.abs(vectors).argmax(axis=1)])[:, None]
        products = np.asarray(_correlate(problem, design, vectors.astype(np.float32)))
    loadings = products / np.where(scale > 0, scale, np.inf) / (values.clip(1e-6)[:, None] * np.sqrt(len(G)))
    projection = {
        "names": [f"PC{k + 1}" for k in range(count)],
        "variants": G._labels.variants,
        "loadings": loadings[:, : G.shape[1]].astype(np.float32),
        "means": means[: G.shape[1]].clip(0, 2).astype(float),
    }
    return values * len(G) / max(1, np.count_nonzero(scale)), vectors[:, : len(G)], projection


def unit_columns(
    calls: Any, means: np.ndarray, samples: int, coding: Coding, index: np.ndarray
) -> np.ndarray:
    """(variants, samples), centred and of unit length. Each variant has a table of what a byte holds."""
    codes = np.arange(coding.missing + 1)
    values = np.where(codes == coding.missing, 0, codes / coding.steps - means[index, None])
    values = values.astype(np.float32)
    tables = np.ascontiguousarray(values[:, (np.arange(256)[:, None] >> coding.shifts) & coding.missing])
    entries = calls[index] + 256 * np.arange(len(index))[:, None]
    columns = tables.reshape(-1, coding.per_byte).take(entries, axis=0).reshape(len(index), -1)[:, :samples]
    lengths = np.sqrt(np.einsum("vn,vn->v", columns, columns))
    return columns * (1 / np.where(lengths > 1e-3, lengths, np.inf))[:, None]


def prune_in_order(columns: Any, order: np.ndarray, minor: np.ndarray, r2: float, window: int) -> np.ndarray:
    """A block at a time, each compared with itself and with the earlier variants that are still kept."""
    kept, earlier = np.zeros(len(order), bool), (np.zeros(0, int), columns(order[:1])[:0])
    for start in range(0, len(order), BLOCK):
        own, block = np.arange(start, min(start + BLOCK, len(order))), columns(order[start : start + BLOCK])
        within, places = block @ block.T, np.append(earlier[0], own)
        distance = own[:, None] - places
        linked = (np.hstack([block @ earlier[1].T, within]) ** 2 > r2) & (distance > 0) & (distance < window)
        kept[own] = np.diag(within) > 0
        for row in np.flatnonzero(linked.any(axis=1)):
            rivals = places[linked[row] & kept[places]]
            rarer = minor[rivals] < minor[own[row]] * (1 - 1e-9)
            kept[rivals if rarer.all() else own[row]] = False
        parts = [take(part, kept[part[0]] & (part[0] > own[-1] - window)) for part in (earlier, (own, block))]
        earlier = jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)
    return kept
