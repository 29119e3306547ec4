"""From z scores and a panel's linkage to a small data set for each block, in which no effect counts twice.

With F the factor of a block's correlations and λ its effects on the scale of z, z = FFᵀλ + noise. So
w = (FᵀF)⁻¹Fᵀz is Fᵀλ plus white noise. Even a weak correlation across a cut would show a large effect again
in the next block. So each block's clear effects are found, and what they add to its neighbours is taken out.
"""

import collections
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d
from scipy.stats import binom

from sparsejax.core.designs.blocks import BlockDiagonal, Marginals
from sparsejax.core.device.buckets import round_up
from sparsejax.core.device.memory import aligned_empty, require_memory
from sparsejax.core.device.threads import in_threads
from sparsejax.genetics.blocks import Block, Decomposed
from sparsejax.genetics.mismatch import (
    TELLING,
    clear_effects,
    contrary_signs,
    leading,
    opposed_pairs,
    panel_noise,
    strays,
)

TILE = 64  # Variants. Each block is padded to a multiple of this.
LEAST_SAMPLES = 0.2  # Of those of its block's typical variant.
SIGN_WINDOW, WORTH_CHECKING = 256, 4.0  # Variants whose signs are judged together, if one has this z.
WORTH_SUBTRACTING = 5.0  # A z score. A smaller effect could not show across a cut.
NEARBY_BLOCKS = 5  # To each side.
MOST_OPPOSED = 0.08  # Of pairs of proxies. With more, too many wrong signs are left after the clear ones go.
ROUNDS = 4
LEFT_OVER = 0.5  # On average, what the neighbours' effects leave is at most this share of its bound.
HEAVIEST = 6.0  # A rare variant's correlations have at most so many times the error of a common one's.
MOST_EXPLAINED = 1.2  # Of the variance of y, by the clear effects alone. A panel's error adds a little.


class Part(NamedTuple):
    """What is used of one block."""

    used: np.ndarray  # (M,) a mask of its members.
    flaws: dict[str, np.ndarray]  # By reason, the panel's columns that could not be used.
    samples: float  # Of its typical variant.
    z: np.ndarray  # (used,) as they would be with that many.
    factor: np.ndarray  # (used, K), a view of the design's.
    values: np.ndarray  # (K,) Λ.
    white: np.ndarray  # (K,) w.
    own_noise: np.ndarray  # (used,) the variance that comes of having another number of samples,
    uneven: np.ndarray  # (K,) and what that adds to w's.


class Corrected(NamedTuple):
    """A block, less what its neighbours' clear effects add to it."""

    z: np.ndarray
    white: np.ndarray
    shared_noise: float  # The variance that the panel's error in that leaves.


class Fit(NamedTuple):
    """A block's clear effects."""

    rows: np.ndarray  # (K,) Fᵀλ, with the panel's own factor.
    more_error: float  # What the rare ones add to λᵀRλ, in the panel's error.


class PseudoData(NamedTuple):
    design: BlockDiagonal  # In units of alleles, with noise of variance 1.
    target: np.ndarray
    members: np.ndarray  # (D,) the panel's columns.
    flaws: dict[str, np.ndarray]


def pseudo_data(linkage: Decomposed, z: np.ndarray, samples: np.ndarray) -> PseudoData:
    """`z` and `samples` are by the panel's variants. One that the study lacks has 0 samples."""
    counts = np.array([np.count_nonzero(samples[block.members]) for block in linkage.blocks], int)
    if not len(present := np.flatnonzero(counts).tolist()):
        raise ValueError(
            "No variant of the study is consistent with the panel. Check their alleles and frequencies."
        )
    _check_signs(linkage.blocks, z)
    tiles = -(-counts // TILE)
    rank = round_up(max(min(linkage.blocks[at].factor.shape[1], counts[at]) for at in present), 4, 16)
    shape, starts = (int(tiles.sum()), TILE, rank), TILE * (np.cumsum(tiles) - tiles)
    remedy = "Use fewer variants, or a smaller panel."
    require_memory(
        math.prod(shape), np.float16, f"The linkage of {counts.sum():,} variants", remedy, host=True
    )
    factor = aligned_empty(shape, np.float16)
    rooms = np.split(factor.reshape(-1, rank), starts[1:])
    found = in_threads(lambda at: _part(linkage.blocks[at], linkage.size, z, samples, rooms[at]), present)
    parts = dict(zip(present, found, strict=True))
    links = collections.defaultdict[int, dict[int, np.ndarray]](dict)
    for first, second, matrix in linkage.links:
        links[first][second], links[second][first] = matrix, matrix.T
    corrected, fits = _without_neighbours(linkage, links, parts)

    (gains, target), caution = np.zeros((2, len(parts), rank), np.float32), []
    for row, (at, part) in enumerate(parts.items()):
        _, white, shared = corrected[row]
        usual = 1 + panel_noise(white, linkage.size) + LEFT_OVER * shared
        of_rare = _of_rare(fits, (at, *links[at])) / linkage.size
        caution.append(1 + ((1 - LEFT_OVER) * shared + of_rare) / usual)
        noise = (usual + part.uneven) * caution[-1]
        gains[row, : len(noise)] = np.sqrt(part.samples / noise)
        target[row, : len(noise)] = white / np.sqrt(noise)
    marginals = Marginals(
        z=np.concatenate([own.z for own in corrected]),
        own_noise=np.concatenate([part.own_noise for part in found]),
        shared_noise=np.array([own.shared_noise for own in corrected], np.float32),
        caution=np.array(caution, np.float32),
        samples=np.array([part.samples for part in found], np.float32),
        people=np.array(linkage.size, np.float32),
    )
    members = np.concatenate([linkage.blocks[at].members[part.used] for at, part in parts.items()])
    slot = np.concatenate([starts[at] + np.arange(len(part.z), dtype=np.int32) for at, part in parts.items()])
    member = np.full(shape[:2], len(members), np.int32)
    member.ravel()[slot] = np.arange(len(members))
    block = np.repeat(np.arange(len(parts), dtype=np.int32), tiles[present])
    scales = linkage.spreads[members], linkage.means[members]
    arrays: Any = factor, block, gains, member, slot.astype(np.int32), *scales, marginals
    flaws = {reason: np.concatenate([part.flaws[reason] for part in found]) for reason in found[0].flaws}
    return PseudoData(BlockDiagonal(*arrays), target.ravel(), members, flaws)


def _part(block: Block, size: int, z: np.ndarray, samples: np.ndarray, room: np.ndarray) -> Part:
    """Its factor is written into `room`."""
    own, scores = samples[block.members], z[block.members]
    typical = float(np.median(own[own > 0]))
    used = own >= LEAST_SAMPLES * typical
    few, own = (own > 0) & ~used, np.where(used, own, typical)
    marginal, uneven = scores * np.sqrt(typical / (scores**2 + own - 2)), np.abs(typical / own - 1)

    factor, (contrary, stray) = block.factor.astype(np.float32), np.zeros((2, len(used)), bool)
    for window in np.array_split(np.flatnonzero(used), -(-used.sum() // SIGN_WINDOW)):
        if np.abs(marginal[window]).max() > WORTH_CHECKING:
            stray[window] = strays(marginal[window], factor[window])
            rest = window[~stray[window]]
            contrary[rest] = contrary_signs(marginal[rest], factor[rest].astype(float), uneven[rest], size)
    contrary &= np.abs(marginal) > TELLING
    used &= ~contrary & ~stray
    if not used.all():
        values, rotation = np.linalg.eigh(factor[used].T @ factor[used])
        factor = factor[used] @ rotation[:, leading(values)]
    room[:] = 0
    stored = room[: len(factor), : factor.shape[1]]
    stored[:] = block.factor if used.all() else factor
    squares, marginal = factor**2, marginal[used].astype(np.float32)
    values = squares.sum(axis=0)
    masks = {"few samples": few, "sign": contrary, "stray": stray}
    flaws = {reason: block.members[mask] for reason, mask in masks.items()}
    own_noise = uneven[used].astype(np.float32)
    white, more = marginal @ factor / values, own_noise @ squares / values**2
    return Part(used, flaws, typical, marginal, stored, values, white, own_noise, more)


def _without_neighbours(
    linkage: Decomposed, links: dict[int, dict[int, np.ndarray]], parts: dict[int, Part]
) -> tuple[list[Corrected], dict[int, Fit]]:
    """Blocks are fitted in turn, the strongest first, each beside the others' last fits."""
    fits = dict[int, Fit]()

    def corrected(at: int) -> Corrected:
        part = parts[at]
        others = [(fits[other], matrix) for other, matrix in links[at].items() if other in fits]
        if not others:
            return Corrected(part.z, part.white, 0)
        leak = sum(matrix.astype(np.float32) @ fit.rows for fit, matrix in others)
        leak = linkage.blocks[at].factor[part.used].astype(np.float32) @ leak
        # The panel's correlations across a cut have the same error as those within a block. So their clear
        # part is believed, and of the rest only the share that exceeds that error, as with a large panel.
        factor = part.factor.astype(np.float32)
        found, effects = clear_effects(factor.T, leak := leak @ factor / part.values)
        rows, noise = effects @ factor[found], sum(fit.rows @ fit.rows for fit, _ in others) / linkage.size
        rows += (leak - rows) * (1 - noise / max(np.mean((leak - rows) ** 2), noise))
        return Corrected(part.z - factor @ rows, part.white - rows, noise)

    peaks = {at: np.abs(part.z).max() for at, part in parts.items()}
    strong = sorted(
        (at for at in parts if peaks[at] > WORTH_SUBTRACTING), key=peaks.__getitem__, reverse=True
    )
    for round in range(ROUNDS):
        for at in strong:
            if round and not any(other in fits for other in links[at]):
                continue
            # What the panel's error leaves of a neighbour's effect must not pass for one of this block's.
            _, white, shared = corrected(at)
            noise = 1 + shared + _of_rare(fits, links[at]) / linkage.size
            found, effects = clear_effects(parts[at].factor.T.astype(np.float32), white, noise)
            fits.pop(at, None)
            if len(found):
                block, places = linkage.blocks[at], np.flatnonzero(parts[at].used)[found]
                # That error grows with a variant's kurtosis, which is one over its variance.
                excess = (1 / (3 * linkage.spreads[block.members[places]] ** 2)).clip(1, HEAVIEST) - 1
                fits[at] = Fit(effects @ block.factor[places].astype(np.float32), float(excess @ effects**2))
    _check_explained(sum(fit.rows @ fit.rows / parts[at].samples for at, fit in fits.items()))
    return in_threads(corrected, parts), fits


def _of_rare(fits: dict[int, Fit], blocks: Iterable[int]) -> float:
    return sum(fits[at].more_error for at in blocks if at in fits)


def _check_signs(blocks: list[Block], z: np.ndarray) -> None:
    scores = [z[block.members] for block in blocks]
    strongest = maximum_filter1d([np.abs(own).max() for own in scores], 2 * NEARBY_BLOCKS + 1)
    factors = (block.factor for block in blocks)
    agreeing, opposed = np.sum(list(map(opposed_pairs, scores, factors, strongest)), axis=0)
    if (binom.sf(opposed - 1, agreeing + opposed, MOST_OPPOSED) < 1e-4).any():
        raise ValueError(
            f"The signs of the effects contradict the panel: {opposed.sum():,} pairs of alleles that are "
            "nearly always inherited together have opposite effects. Check that the effects have kept their "
            "signs, and that each is for the allele named as tested, not for the minor one or another."
        )


def _check_explained(share: float) -> None:
    if share > MOST_EXPLAINED:
        raise ValueError(
            f"The clear effects alone would explain {share:.2g} times the variance of y. Check the sample "
            "size, that the effects and their standard errors are on one scale, and that the study "
            "allowed for ancestry and relatives."
        )
