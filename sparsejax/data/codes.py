"""Numbers that may not mean what they say: codes for a missing value, shares, and unlogged exposures."""

from typing import Any

import jax
import numpy as np

from sparsejax.data.tables import as_numbers, as_pandas, is_frame, is_missing, is_traced

PLINK_MISSING, PLINK_NO_LEVEL = -9, "NONE"
LARGEST_OFFSET, WIDEST_OFFSET = 100, 25  # No exposure is e¹⁰⁰, or e²⁵ times another.
ROUNDED_ONE, TINY_WEIGHT = 1.01, 0.1


def unobserved(name: str, values: Any) -> np.ndarray:
    """Where a trait or a covariate of genotypes is missing, by any spelling or by PLINK's −9 or NONE."""
    values = as_pandas(values)
    if is_frame(values):
        return np.column_stack([unobserved(f"{name}[{key!r}]", column) for key, column in values.items()])
    numbers = as_numbers(values)
    if numbers.dtype.kind not in "if":
        return is_missing(values) | np.isin(numbers.astype(str), (str(PLINK_MISSING), PLINK_NO_LEVEL))
    if is_ambiguous(numbers):
        raise ValueError(
            f"{name} holds -9, PLINK's code for a missing value, and also other values from -10 to -8. "
            "Replace -9 by NaN where it is missing, and by -9.000001 where it is meant."
        )
    return np.isnan(numbers) | (numbers == PLINK_MISSING)


def is_ambiguous(numbers: np.ndarray) -> bool:
    """Whether some column has a −9 that may be a measurement."""
    coded = numbers == PLINK_MISSING
    return bool((coded.any(axis=0) & ((np.abs(numbers - PLINK_MISSING) <= 1) & ~coded).any(axis=0)).any())


def refuse_missing_code(y: Any, weights: np.ndarray) -> None:
    """For a fit whose X is not genotypes. A −9 is a code only if it stands far from all the other values."""
    if (y := as_numbers(y)).dtype.kind not in "if" or not (y == PLINK_MISSING).any():
        return
    for values in np.where(weights > 0, y.reshape(weights.shape), np.nan).reshape(len(y), -1).T:
        coded, others = np.sum(values == PLINK_MISSING), values[(values != PLINK_MISSING) & ~np.isnan(values)]
        if not coded or len(others) < 10 or others.min() < 0 or not np.ptp(others):
            continue
        gap, step = others.min() - PLINK_MISSING, np.median(np.diff(np.unique(others)))
        if gap > 4 * step and (coded > 2 or gap > 3 * others.std()):
            raise ValueError(
                "y holds -9 and no other negative value, which may be PLINK's code for a missing one. Give "
                "those rows a sample_weight of 0, or replace -9 by -9.000001 if it is meant."
            )


def refuse_bare_calls(X: Any) -> None:
    """For a fit: allele counts with a code for a missing call."""
    if not isinstance(X, np.ndarray) or X.dtype.kind != "i" or X.ndim != 2 or len(X) < 20:
        return
    X = X[:: 1 + len(X) // 4000, :: 1 + X.shape[1] // 1000]
    if (code := X.min(initial=0)) not in (-1, PLINK_MISSING) or X.max() != 2:
        return
    shares = np.array([(value == X).mean(axis=0) for value in (code, 0, 1, 2)])
    if np.allclose(shares.sum(axis=0), 1) and (code == PLINK_MISSING or _unlike_a_scale(shares)):
        raise ValueError(
            f"X looks like genotype calls with {code} for a missing call, which would be taken as a count. "
            "Pass sj.Genotypes(X), or X.astype('float32') if the values are meant."
        )


def _unlike_a_scale(shares: np.ndarray) -> bool:
    """Whether the shares (4, D) of −1, 0, 1 and 2 are those of calls, and not of answers from −1 to 2."""
    coded, none, one, two = shares[:, shares[0] > 0]
    in_equilibrium = one @ one < 5 * none @ two  # Hardy and Weinberg's law gives 4, or less.
    cliff = none @ none > 20 * coded @ one  # A scale's shares fall away smoothly from 0 to −1.
    return len(coded) > 1 and coded.mean() < 0.1 and in_equilibrium and (cliff or shares.shape[1] >= 200)


def as_counts(weights: Any) -> Any:
    """Weights (N,) or (N, T) that sum to 1 or less, or are all tiny, are shares. They get a mean of 1.

    >>> as_counts(np.array([0.25, 0.75, 0])).tolist(), as_counts(np.array([0.5, 2])).tolist()
    ([0.5, 1.5, 0.0], [0.5, 2.0])
    """
    traced = is_traced(weights)
    fixed, where = (jax.lax.stop_gradient(weights), jax.numpy.where) if traced else (weights, np.where)
    total, rows = fixed.sum(axis=0), (fixed > 0).sum(axis=0)
    shares = (total > 0) & ((total <= ROUNDED_ONE) | (fixed < TINY_WEIGHT).all(axis=0))
    return weights * where(shares, rows / where(shares, total, 1), 1).astype(weights.dtype)


def refuse_exposures(offset: np.ndarray) -> None:
    if len(offset) and offset.min() >= 0 and offset.max() > min(LARGEST_OFFSET, offset.min() + WIDEST_OFFSET):
        raise ValueError(
            f"offset runs from {offset.min():.3g} to {offset.max():.3g}, which looks like exposures and not "
            "their logarithms. Pass offset=numpy.log(exposure)."
        )


def from_ones_and_twos(status: np.ndarray, counted: Any) -> np.ndarray:
    """R and PLINK write 1 for a censored time or a control, and 2 for an event or a case."""
    values = status[np.broadcast_to(counted, status.shape)]
    return status - 1 if np.isin(values, (1, 2)).all() and (values == 2).any() else status
