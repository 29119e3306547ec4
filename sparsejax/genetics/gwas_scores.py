"""Each variant's z score, from whichever numbers a file has, after checking them against each other."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri_exp

from sparsejax.data.tables import Table
from sparsejax.genetics.gwas_layouts import Columns

FEWEST = 20  # With fewer rows, a column's pattern may be chance.
CONTRADICTION = 1.5  # A factor between two z scores. Genomic control and the choice of test give less.
RESCALED = 1.03  # Beyond this factor in the typical variant, the p-values are on a scale of their own.
SLACK = 0.005  # In z, for the error of the program's own arithmetic.
SMALL_STUDY = 100  # The size assumed for a t test, where the file gives none.
UNDERFLOW = 38.5  # The z score beyond which a p-value is 0 in double precision.


class Scores(NamedTuple):
    z: np.ndarray
    unbounded: np.ndarray  # Where p is 0 and nothing else gives a size. z is then ±`UNDERFLOW`.
    unsigned: np.ndarray  # Where p shows an effect whose sign is missing. z is then its size.


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def z_scores(numbers: Table, samples: np.ndarray, columns: Columns) -> Scores:
    """The file's z, or an effect over its error; but the p-value's where that is from a better test.

    `numbers` has the columns by our names, and `log_p`, the logarithm of `p`.
    """
    absent = np.broadcast_to(np.nan, len(samples))
    beta, ratio, error, given, chi_square = (
        numbers.get(key, absent) for key in ("beta", "odds_ratio", "standard_error", "z", "chi_square")
    )
    _check_ratios(ratio, columns)
    effect = _fill(beta, np.log(ratio))
    error = np.where(error > 0, error, np.nan)
    stated = _fill(_signed(given, effect, columns), np.sign(effect) * np.sqrt(chi_square))
    wald = _fill(stated, effect / error)

    log_p, lowest, highest = _p_values(numbers, absent, columns)
    from_p = _z_of(log_p)
    if not columns.layout.corrected:  # The p-value may be from t, which has heavier tails.
        freedom = np.maximum(0.8 * _fill(samples, SMALL_STUDY) - 2, 1)  # A fifth may go to covariates.
        highest = np.sqrt(freedom * np.expm1(highest**2 / (freedom - 0.5)))
    size = np.abs(wald)
    nearest = np.clip(size, lowest, highest)
    compared = np.isfinite(size + from_p) & (np.maximum(size, lowest) > 1)

    effect_step = _fill(_half_step(beta), _half_step(ratio) / ratio)
    blur = np.where(np.isnan(stated), (effect_step + size * _half_step(error)) / error, _half_step(stated))
    # The logarithm of the factor between the two, beyond what rounding explains.
    gap = np.log(np.clip(nearest, size - blur, size + blur) / nearest)
    far = np.abs(gap) > np.log(CONTRADICTION)
    if compared.sum() < FEWEST or far[compared].mean() > 0.5:
        _check_betas(beta[np.isnan(given)], columns)
    if compared.sum() >= FEWEST and far[compared].mean() > 0.5:
        raise _contradiction(size, from_p, compared & far, columns)

    better = np.isfinite(from_p) & (np.abs(size - nearest) > SLACK)
    # Programs write one least p-value for all that are smaller.
    least = log_p == log_p[np.isfinite(log_p)].min(initial=0)
    is_floor = (np.abs(from_p - UNDERFLOW) < 2) | (least.sum() > 1 and not columns.layout.corrected)
    better &= ~(least & is_floor & (size > nearest))
    if compared.any() and not columns.layout.corrected:
        better &= abs(np.median(gap[compared])) <= np.log(RESCALED)
    from_p_only, sign = better | np.isnan(wald), _fill(np.sign(wald), np.sign(effect))
    # An effect that was rounded to 0 has lost its sign. That matters little if p shows none.
    unsigned = from_p_only & (np.abs(sign) != 1) & ((lowest > 2) | np.isinf(from_p))
    z = np.where(from_p_only, np.where(unsigned, 1, sign) * from_p, wald)
    return Scores(np.where(np.isinf(z), np.sign(z) * UNDERFLOW, z), np.isinf(z), unsigned)


def _fill(values: np.ndarray, others: np.ndarray | float) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.where(np.isfinite(others), others, np.nan))


def _z_of(log_p: np.ndarray) -> np.ndarray:
    return np.abs(ndtri_exp(np.minimum(log_p, 0) - np.log(2)))


def _half_step(values: np.ndarray) -> np.ndarray:
    """How far rounding may have moved each value, from the decimals and the digits that the column uses."""
    size = np.abs(values)
    sample = size[(size > 1e-300) & (size < np.inf)]
    if not len(sample):
        return np.zeros(len(values))
    sample = sample[:: 1 + len(sample) // 2000]

    def step(values: np.ndarray) -> float:
        exact = (np.allclose(values, values.round(places), rtol=1e-12, atol=0) for places in range(10))
        return next((0.5 * 10.0**-places for places, fits in enumerate(exact) if fits), 0)

    def leading(values: np.ndarray) -> np.ndarray:
        return 10 ** np.floor(np.log10(values))

    return np.maximum(step(sample), step(sample / leading(sample)) * leading(size))


def _p_values(numbers: Table, absent: np.ndarray, columns: Columns) -> tuple[np.ndarray, ...]:
    """The logarithm of p, and the least and greatest z that its rounding allows."""
    p, log_p = numbers.get("p", absent), numbers.get("log_p", absent)
    powers = np.abs(numbers.get("neg_log10_p", absent))
    wrong = (p > 1.001) | ((p < 0) & (p != -1) & (p != -9))  # Those two stand for a missing value.
    if wrong.sum() > 0.02 * np.isfinite(p).sum():
        name = columns.names["p"]
        raise ValueError(
            f"The column {name} should hold p-values, but {wrong.sum():,} are not between 0 and 1, such as "
            f"{p[wrong][0]:g}. If they are −log10 p, pass columns={{'neg_log10_p': {name!r}}}."
        )
    known = powers[np.isfinite(powers)]
    if len(known) >= 10 * FEWEST and known.min() < 0.5 < known.max() <= 1 and np.median(known) > 0.4:
        name = columns.names["neg_log10_p"]
        raise ValueError(
            f"The column {name} should hold −log10 p, but none is above 1, as a tenth would be by chance. If "
            f"they are p-values, pass columns={{'p': {name!r}}}."
        )
    logged = np.isfinite(powers)
    log_p = np.where(logged, -np.log(10) * powers, np.where(wrong, np.nan, log_p))
    known = log_p[~np.isnan(log_p)]
    if len(known) >= FEWEST and known.min() == known.max():  # A filler, in a format that demands the column.
        log_p = absent
    share, shift = np.nan_to_num(_half_step(p) / p, posinf=0), np.log(10) * _half_step(powers)
    above, below = np.where(logged, shift, np.log1p(share)), np.where(logged, -shift, np.log1p(-share))
    return log_p, np.where(log_p == -np.inf, 0, _z_of(log_p + above)), _z_of(log_p + below)


def _signed(z: np.ndarray, effect: np.ndarray, columns: Columns) -> np.ndarray:
    """The z scores, with the effects' signs if they have none of their own."""
    products = np.sign(z * effect)
    opposed, both = np.sum(products < 0), np.sum(np.abs(products) == 1)
    if opposed and not (z < 0).any() and (effect > 0).any():
        return z * np.sign(effect)
    if both >= FEWEST and opposed > 0.1 * both:
        if not (effect < 0).any():
            _check_betas(effect, columns)
        raise ValueError(
            f"The column {columns.names['z']} and the effects have opposite signs for {opposed:,} of "
            f"{both:,} variants, so they are for different alleles. Set the wrong one aside, as with "
            "columns={'z': None}."
        )
    return z


def _check_ratios(ratio: np.ndarray, columns: Columns) -> None:
    if np.sum(ratio < 0) > 0.1 * np.isfinite(ratio).sum():
        name = columns.names["odds_ratio"]
        raise ValueError(
            f"The column {name} should hold odds ratios, but {np.sum(ratio < 0):,} are negative. If they are "
            f"logarithms, pass columns={{'beta': {name!r}}}."
        )


def _check_betas(beta: np.ndarray, columns: Columns) -> None:
    """Betas may all be positive, if each is for the allele that raises the trait. But many are near 0."""
    beta = beta[np.isfinite(beta)]
    if len(beta) >= FEWEST and beta.min() >= 0 and np.mean(np.abs(np.log(beta)) < 0.35) > 0.5:
        name = columns.names.get("beta")
        raise ValueError(
            f"The numbers contradict each other: the column {name} should hold effects around 0, but all are "
            f"positive and most near 1. If they are odds ratios, pass columns={{'odds_ratio': {name!r}}}."
        )


def _contradiction(size: np.ndarray, from_p: np.ndarray, far: np.ndarray, columns: Columns) -> ValueError:
    keys = ("z", "chi_square", "beta", "odds_ratio", "standard_error", "p", "neg_log10_p")
    read = {key: columns.names[key] for key in keys if key in columns.names}
    row = np.flatnonzero(far)[0]
    return ValueError(
        f"The numbers contradict each other for {far.sum():,} variants: one has a z of {size[row]:.3g} by "
        f"its effect, and of {from_p[row]:.3g} by its p-value. The columns were read as {read}. Name the "
        "right ones with columns=, or set a wrong one aside, as with columns={'standard_error': None}."
    )
