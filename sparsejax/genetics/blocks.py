"""Cutting a reference panel's genome into blocks where little correlation crosses, and decomposing each.

How far linkage reaches is a matter of distance, whatever the density of the variants. Distance is counted
here in tags: common variants that are nearly unlinked. People have some 50 in a megabase. Unlike base pairs,
that serves any species and any region, and needs only the variants' order.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg

from sparsejax.core.device.threads import in_threads
from sparsejax.genetics.genotypes import Genotypes
from sparsejax.genetics.mismatch import cleaned, leading
from sparsejax.genetics.quality import count_calls
from sparsejax.genetics.structure import ENOUGH_SAMPLES, prune_in_order, unit_columns

SHORTEST, LONGEST = 8, 24  # Tags in a block. A panel cannot see all the directions of a wider one.
REACH = 64  # Tags. Blocks that are further apart are taken to be unlinked.
COMMON, UNLINKED, WINDOW = 0.05, 0.2, 200  # A tag's least frequency; and the r² and window of the pruning.
VARIANTS_PER_TAG = 500  # So many also count as a tag, which bounds a block's size.
CROSSING, WIDEST = 0.08, 20_000  # Blocks join if this share of their r² crosses, up to so many variants.
COMPARED = 512  # Variants whose correlations decide where a block ends.

Columns = Callable[[np.ndarray], np.ndarray]  # From variants to their rows of unit length.


class Block(NamedTuple):
    members: np.ndarray  # (M,) columns of the panel, in order along a chromosome.
    factor: np.ndarray  # (M, K) UΛ^½ in float16, for the leading eigenvectors of their correlations.


class Link(NamedTuple):
    """The correlations between two nearby blocks are `first.factor @ matrix @ second.factor.T`."""

    first: int
    second: int
    matrix: np.ndarray  # In float16.


class Decomposed(NamedTuple):
    blocks: list[Block]  # Of the variants that vary.
    links: list[Link]
    means: np.ndarray  # (D,)
    spreads: np.ndarray  # (D,) standard deviations, once any covariates are fitted.
    size: int  # How many people, less the covariates.


class _Span(NamedTuple):
    start: int  # Places along its chromosome.
    end: int
    block: Block
    people: np.ndarray  # (people, K) its other factor.


def decompose(panel: Genotypes) -> Decomposed:
    """No matrix is formed whose sides are both longer than the number of people."""
    calls, people, coding = panel._on_host(), len(panel), panel._coding
    covariates = np.asarray(panel._covariates, float)
    basis = scipy.linalg.orth(covariates - covariates.mean(axis=0)).astype(np.float32)
    *_, missing, copies = count_calls(calls, people, coding)
    means, spreads = copies / np.maximum(people - missing, 1), np.zeros(len(calls))
    size, minor = people - basis.shape[1], np.minimum(means, 2 - means) / 2
    few = min(people, ENOUGH_SAMPLES)
    some = panel._view().subset(np.arange(few), np.arange(len(calls)))
    of_few = functools.partial(unit_columns, some, means, few, coding)

    def adjusted(members: np.ndarray) -> np.ndarray:
        values = coding.unpack(calls[members], people).astype(np.float32)
        values = (values - means[members, None].astype(np.float32)) * (values >= 0)
        values -= (values @ basis) @ basis.T
        lengths = np.sqrt(np.einsum("vn,vn->v", values, values))
        spreads[members] = np.where(lengths > 1e-2, lengths, 0) / np.sqrt(size)
        return values / np.where(lengths > 1e-2, lengths, np.inf)[:, None]

    def decomposed(order: np.ndarray, start: int, end: int) -> _Span | None:
        columns = adjusted(members := order[start:end])
        if not (varies := spreads[members] > 0).any():
            return None
        factor, people_side = _factor(columns[varies], size)
        return _Span(start, end, Block(members[varies], factor), people_side)

    def of_chromosome(order: np.ndarray) -> tuple[list[Block], list[Link]]:
        is_common = minor[order] >= min(COMMON, np.median(minor[order]))
        distance = _distances(of_few, order, is_common, minor)
        blocks, links, near = list[Block](), list[Link](), list[tuple[int, _Span]]()
        spans = _spans(adjusted, order, is_common, distance)
        for span in _joined(spans, functools.partial(decomposed, order), size):
            near = [
                (at, other) for at, other in near if distance[span.start] - distance[other.end - 1] < REACH
            ]
            links += [
                Link(at, len(blocks), (other.people.T @ span.people).astype(np.float16)) for at, other in near
            ]
            near.append((len(blocks), span))
            blocks.append(span.block)
        return blocks, links

    chromosome = np.unique(panel._labels.chromosomes.astype(str), return_inverse=True)[1]
    order = np.lexsort((panel._labels.variants["position"], chromosome))
    blocks, links = list[Block](), list[Link]()
    for own, theirs in in_threads(
        of_chromosome, np.split(order, np.flatnonzero(np.diff(chromosome[order])) + 1)
    ):
        links += [Link(first + len(blocks), second + len(blocks), matrix) for first, second, matrix in theirs]
        blocks += own
    return Decomposed(blocks, links, means, spreads, size)


def _distances(columns: Columns, order: np.ndarray, is_common: np.ndarray, minor: np.ndarray) -> np.ndarray:
    """Of each variant from the start of its chromosome. Pruning twice lets the window reach far enough."""
    tags = np.flatnonzero(is_common)
    for _ in range(2):
        if len(tags):
            tags = tags[prune_in_order(columns, order[tags], minor[order[tags]], UNLINKED, WINDOW)]
    return np.cumsum(np.bincount(tags, minlength=len(order)) + 1 / VARIANTS_PER_TAG)


def _spans(
    columns: Columns, order: np.ndarray, is_common: np.ndarray, distance: np.ndarray
) -> Iterator[tuple[int, int]]:
    """Each cut is found among common variants that are thinned out, and then among all those near it."""
    start = 0
    while distance[-1] - distance[start] > LONGEST:
        first, last, end = np.searchsorted(
            distance, distance[start] + [SHORTEST, LONGEST, LONGEST + SHORTEST]
        )
        common = start + np.flatnonzero(is_common[start:end])
        step = 1 + len(common) // COMPARED
        cut = _best_cut(columns, order, common[::step], first, last)
        nearby = np.arange(max(start, cut - COMPARED // 2), min(end, cut + COMPARED // 2))
        cut = _best_cut(columns, order, nearby, max(first, cut - 4 * step), min(last, cut + 4 * step))
        yield start, cut
        start = cut
    yield start, len(order)


def _joined(
    spans: Iterator[tuple[int, int]], decomposed: Callable[[int, int], _Span | None], size: int
) -> Iterator[_Span]:
    """Among descendants of a few founders, many weak correlations cross every cut. Such spans are joined."""
    last = None
    for span in filter(None, itertools.starmap(decomposed, spans)):
        if last is not None:
            first, second = (np.sum(np.float32(own.block.factor) ** 2, axis=0) for own in (last, span))
            # The sum of r² across the cut, less what chance gives, is compared with that within the two.
            crossing = first @ (last.people.T @ span.people) ** 2 @ second - first.sum() * second.sum() / size
            has_room = len(first) + len(second) <= size / 2 and span.end - last.start < WIDEST
            if has_room and crossing > CROSSING * np.linalg.norm(first) * np.linalg.norm(second):
                last = decomposed(last.start, span.end)
                continue
            yield last
        last = span
    if last is not None:
        yield last


def _best_cut(columns: Columns, order: np.ndarray, compared: np.ndarray, first: int, last: int) -> int:
    """The place from `first` to `last` that least correlation among the `compared` crosses.

    Fourth powers count the strong correlations, and hardly the many that are chance.
    """
    if not (allowed := (compared >= first) & (compared <= last)).any():
        return first
    own = columns(order[compared])
    weights = np.triu((own @ own.T) ** 2, 1) ** 2
    passing = weights.sum(axis=1, dtype=float) - weights.sum(axis=0, dtype=float)
    return int(compared[np.argmin(np.where(allowed, np.cumsum(passing) - passing, np.inf))])


def _factor(columns: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """A block's factor F (M, K), and P (people, K) such that the `columns` are nearly `F @ P.T`."""
    is_wide = len(columns) > columns.shape[1]
    values, vectors = np.linalg.eigh(columns.T @ columns if is_wide else columns @ columns.T)
    kept = leading(values, size)
    stretch = np.sqrt(cleaned(values, size)[kept] / values[kept]).astype(np.float32)
    people_side = vectors[:, kept] if is_wide else columns.T @ (vectors[:, kept] / np.sqrt(values[kept]))
    factor = columns @ (people_side * stretch)
    # Unless the correlations keep their unit diagonal, a strong effect goes to whichever proxy is shortest.
    factor /= np.sqrt(np.einsum("mk,mk->m", factor, factor)).clip(0.5)[:, None]
    values, rotation = np.linalg.eigh(factor.T @ factor)
    factor = factor @ rotation
    return factor.astype(np.float16), columns.T @ factor / values
