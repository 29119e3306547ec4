"""How z scores differ from what a reference panel's correlations say of them.

With λ the effects on the scale of z and R the study's correlations, z = Rλ + noise of covariance R. A panel
of B other people has R̂ = UΛUᵀ. In the coordinates w = Λ^(−½)Uᵀz the noise is white, and using R̂ for R
raises its variance by λᵀRλ / B. That holds along R̂'s leading directions. The rest hold the panel's noise,
and are left out.
"""

from typing import Any

import numpy as np
from scipy.stats import chi2

KEPT_VARIANCE = 0.99
RIDGE = 0.02  # Added to the correlations when signs are judged.
CLEAR = 25.0  # A fall in a chi-squared statistic.
USUAL_PANEL = 500
SIGNIFICANT = 5.45  # The z of p = 5e-8.
TELLING = 2.0  # A smaller z may have either sign, since the leading directions can miss much of a variant.
PROXY = 0.9  # A correlation.
SPANNED = 1e-4  # A column with less than this share of its squared length left adds nothing to a fit.


def leading(values: np.ndarray, size: float = np.inf) -> np.ndarray:
    """Which of these rising eigenvalues a panel of this size can be trusted with."""
    dropped = np.cumsum(values.clip(0)) <= (1 - KEPT_VARIANCE) * values.clip(0).sum()
    return ~dropped & (np.arange(len(values), 0, -1) <= max(size / 2, 1))


def cleaned(values: np.ndarray, size: float) -> np.ndarray:
    """The variance that other people have along each of a panel's eigenvectors (Ledoit and Péché, 2011).

    The panel's own eigenvalues are too far spread, which would hide a background of small effects.
    """
    points = values.clip(1e-6) * (1 - 1j * size ** (-1 / 3))
    resolvent = np.sum(values / (points[:, None] - values), axis=1) / size
    return values.clip(0) / np.abs(1 + resolvent) ** 2


def trusted(
    values: np.ndarray, outside: np.ndarray, size: float | None
) -> tuple[np.ndarray, float, float | None]:
    """A panel's eigenvalues as they should be used, the share of variance so changed, and any size left.

    `outside` is z along the directions that the panel does not span. Where that is large, as with fewer
    people than variants, the correlations are shrunk by as much as is due to chance (Ledoit and Wolf, 2004).
    """
    if len(outside) and np.mean(outside**2) > 0.1:
        pairs, people = len(values) * (len(values) - 1), size or len(values) - len(outside) + 1
        share = float(np.clip(pairs / people / np.sum((values - 1) ** 2), RIDGE, 1))
        return values + share * (1 - values), share, None
    kept = leading(values, size or np.inf)
    return kept * (cleaned(values, size) if size else values), float(values[~kept].sum() / values.sum()), size


def panel_noise(white: np.ndarray, size: float) -> float:
    """λᵀRλ / B. The squared length of w is λᵀRλ plus the noise of each coordinate."""
    return max(white @ white - len(white), 0) / (size + len(white))


def clear_effects(rows: np.ndarray, white: np.ndarray, least_noise: float = 0) -> tuple[np.ndarray, ...]:
    """The columns of `rows` that forward selection finds clear in w, and their coefficients."""
    whole = np.einsum("km,km->m", rows, rows)
    members, basis, residual, lengths = list[int](), np.zeros((0, len(white)), rows.dtype), white, whole
    while len(members) <= len(white) // 3:
        gains = (residual.astype(rows.dtype) @ rows) ** 2 / np.where(
            lengths > SPANNED * whole, lengths, np.inf
        )
        best, left = int(gains.argmax()), max(len(white) - len(members) - 1, 1)
        noise = max((residual @ residual - gains[best]) / left, least_noise)
        if gains[best] <= (4 + 2 * np.log(len(gains))) * noise:
            break
        direction = rows[:, best] - (basis @ rows[:, best]) @ basis
        direction /= np.linalg.norm(direction)
        members, basis = [*members, best], np.vstack([basis, direction])
        residual, lengths = residual - (direction @ residual) * direction, lengths - (direction @ rows) ** 2
    return np.array(members, int), np.linalg.solve(basis @ rows[:, members], basis @ white)


def unexplained(rows: np.ndarray, white: np.ndarray) -> np.ndarray:
    """What the clear effects among the columns of `rows` leave of w, scaled up for the lost dimensions."""
    members, effects = clear_effects(rows, white)
    return (white - rows[:, members] @ effects) * np.sqrt(len(white) / max(len(white) - len(members), 1))


def is_foreign(
    z: np.ndarray, values: np.ndarray, vectors: np.ndarray, correlation: np.ndarray, samples: float
) -> bool:
    """Whether the correlations cannot be the study's own. z is √N times the correlations with y.

    Effects show along the leading directions, and a panel's error along all.
    """
    rotated, spanned = z @ vectors, values > 0
    if np.sum(rotated**2 / np.where(spanned, values, 1e-6 * values[-1])) > samples * (1 + 1e-4):
        return True
    if np.sum(rotated[~spanned] ** 2) > 10 * (~spanned).sum() * 1e-5 * values[-1] + 1e-8 * (z @ z):
        return True
    # Between unlinked variants, r² is a chi-squared over the number of people.
    if len(z) < 6 or np.median(correlation[np.triu_indices(len(z), 1)] ** 2) < 1 / samples:
        return False
    roots = np.sqrt(values[spanned])
    trailing = unexplained(roots[:, None] * vectors[:, spanned].T, rotated[spanned] / roots)
    trailing = trailing[: (spanned.sum() + 1) // 2]
    return bool(chi2.sf(trailing @ trailing, len(trailing)) < 0.003)


def contrary_signs(z: np.ndarray, factor: np.ndarray, noise: Any = 0, size: float = np.inf) -> np.ndarray:
    """The variants, alone or in runs, whose z fits `factor @ factor.T` far better when reversed.

    `noise` is the variance of any that each has of its own, and `size` that of the panel.
    """
    flipped = np.zeros(len(z), bool)
    if np.abs(z).max() < 3:
        return flipped
    # The ridge also stands for whatever the factor leaves out of each variant.
    scale = 1 / np.sqrt(RIDGE + noise + (1 - np.sum(factor**2, axis=1)).clip(0) * 3)
    scaled = factor * scale[:, None]
    capacitance = np.eye(factor.shape[1]) + scaled.T @ scaled
    precision = np.eye(len(z)) - scaled @ np.linalg.solve(capacitance, scaled.T)
    for _ in range(len(z)):
        signed = np.where(flipped, -z, z) * scale
        terms = signed[:, None] * precision * signed
        # Reversing a run changes the sign of the terms between it and the rest.
        sums = np.pad(terms.cumsum(axis=0).cumsum(axis=1), (1, 0))
        edge, corner = sums[-1], np.diag(sums)
        within = corner + corner[:, None] - 2 * sums
        falls = np.triu(4 * (edge - edge[:, None] - within))
        # Chance gives a long run some fall, but not in proportion to its own terms.
        # Nor may it be within four standard errors of what a panel's chance correlations with the rest give.
        by_chance = 4 * np.sqrt(np.abs(within * (corner[-1] - falls)) / size)
        falls *= falls > 2 * within + 4 * by_chance
        # A run should be no longer than it need be, and a real effect is a surprise that no sign cures.
        lengths = np.arange(len(edge)) - np.arange(len(edge))[:, None]
        first, end = np.unravel_index(np.argmax(falls - 1e-3 * lengths), falls.shape)
        after = corner[-1] - falls[first, end]
        if falls[first, end] < CLEAR * (1 + after / USUAL_PANEL) + 0.05 * after:
            break
        flipped[first:end] ^= True
    flipped ^= flipped @ z**2 > z @ z / 2  # Reversing all changes nothing, so the lesser part is to blame.
    if flipped.any():  # A very small panel fits badly whatever the signs.
        before, after = deviance(np.stack([z, np.where(flipped, -z, z)]), factor @ factor.T)
        flipped &= before - after > CLEAR
    return flipped


def opposed_pairs(z: np.ndarray, factor: np.ndarray, strongest: float) -> np.ndarray:
    """(2, 2) how many pairs of close proxies have signs that agree with their correlation, and how many not.

    The columns are for positive and negative correlations, since signs that were dropped show only in the
    second. Each variant whose sign can be trusted is paired with the next such. A pair does not count if the
    `strongest` z nearby could put its two on opposite sides of 0.
    """
    z, factor = z[telling := np.abs(z) > TELLING], factor[telling].astype(np.float32)
    correlations = np.einsum("mk,mk->m", factor[1:], factor[:-1])
    kinds = 2 * (correlations * z[1:] * z[:-1] < 0) + (correlations < 0)
    distances = np.sqrt(2 * (1 + RIDGE - np.abs(correlations)))
    counted = (np.abs(correlations) > PROXY) & (np.abs(z[1:]) + np.abs(z[:-1]) > strongest * distances)
    return np.bincount(kinds[counted], minlength=4).reshape(2, 2)


def strays(z: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """The significant variants that have close proxies, none of which shows much of an effect."""
    found = np.abs(z) > SIGNIFICANT
    for at, correlations in zip(np.flatnonzero(found), factor[found] @ factor.T, strict=True):
        proxies = np.abs(z)[(np.abs(correlations) > PROXY) & (np.arange(len(z)) != at)]
        found[at] = len(proxies) > 1 and proxies.max() < abs(z[at]) / 3
    return found


def is_squared(z: np.ndarray, correlation: np.ndarray) -> bool:
    """Whether the correlations are never negative, and z falls from its peak as their square roots do."""
    if len(z) < 10 or correlation.min() < 0:
        return False
    lead = np.abs(z).argmax()
    given, rooted = (
        np.mean((np.abs(z) - abs(z[lead]) * correlation[lead] ** power) ** 2) for power in (1, 0.5)
    )
    noise = 1 + z[lead] ** 2 / USUAL_PANEL
    return bool(rooted < 2 * noise and given > 3 * max(rooted, noise))


def deviance(z: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    """Of z (..., D) under N(0, s (R + a R² + b I)) at the best s, a and b. a is for effects, b for error."""
    values, vectors = np.linalg.eigh(correlation)
    values, (a, b) = values.clip(0), np.meshgrid(np.geomspace(0.01, 100, 5), np.geomspace(RIDGE, 20, 13))
    variances = values + np.outer(a, values**2) + b.reshape(-1, 1)
    errors = (z @ vectors) ** 2 @ (1 / variances).T
    return np.min(len(values) * np.log(errors) + np.log(variances).sum(axis=1), axis=-1)
