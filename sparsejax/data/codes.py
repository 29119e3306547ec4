"""Numbers that may not mean what they say: codes for a missing value, shares, and unlogged exposures."""

from typing import Any

import jax
import numpy as np

from sparsejax.data.tables import as_numbers, as_pandas, is_frame, is_missing, is_traced

PLINK_MISSING = -9
LARGEST_OFFSET, WIDEST_OFFSET = 100, 25  # No exposure is e¹⁰⁰, or e²⁵ times another.
ROUNDED_ONE, TINY_WEIGHT = 1.01, 0.1


def unobserved(name: str, values: Any) -> np.ndarray:
    """Where a trait or a covariate of genotypes is missing, by any spelling or by PLINK's −9."""
    values = as_pandas(values)
    if is_frame(values):
        return np.column_stack([unobserved(f"{name}[{key!r}]", column) for key, column in values.items()])
    numbers = as_numbers(values)
    if numbers.dtype.kind not in "if":
        return is_missing(values) | (numbers.astype(object) == str(PLINK_MISSING))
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


def refuse_missing_code(y: np.ndarray, weights: np.ndarray) -> None:
    """For an X that is not genotypes, where −9 need not be a code. One that stands quite alone may be."""
    counted = np.where(weights > 0, y, np.nan).reshape(len(y), -1)
    for values in counted.T[(counted == PLINK_MISSING).any(axis=0)]:
        others = np.unique(values[(values != PLINK_MISSING) & ~np.isnan(values)])
        if len(others) > 1 and others[0] >= 0:
            raise ValueError(
                "y holds -9 and no other negative value, which may be PLINK's code for a missing one. Give "
                "those rows a sample_weight of 0, or replace -9 by -9.000001 if it is meant."
            )


def refuse_bare_calls(X: Any) -> None:
    """Allele counts with a code for a missing call. Counts that are centred as −1, 0 and 1 have no 2."""
    if not isinstance(X, np.ndarray) or X.dtype.kind != "i" or X.ndim != 2 or not X.size:
        return
    X = X[:: 1 + X.size // 2**28]  # An X that is too large to fit must still be refused quickly.
    if (code := X.min()) not in (-1, PLINK_MISSING) or X.max() != 2:
        return
    if not any(((rows < 0) & (rows != code)).any() for rows in np.array_split(X, 1 + X.size // 2**24)):
        raise ValueError(
            f"X looks like genotype calls with {code} for a missing call, which would be taken as a count. "
            "Pass sj.Genotypes(X), or X.astype('float32') if the values are meant."
        )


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
    if (
        len(offset)
        and offset.min() >= 0
        and (offset.max() > LARGEST_OFFSET or np.ptp(offset) > WIDEST_OFFSET)
    ):
        raise ValueError(
            f"offset runs from {offset.min():.3g} to {offset.max():.3g}, which looks like exposures and not "
            "their logarithms. Pass offset=numpy.log(exposure)."
        )


def from_ones_and_twos(status: np.ndarray, counted: Any) -> np.ndarray:
    """R and PLINK write 1 for a censored time or a control, and 2 for an event or a case."""
    values = status[np.broadcast_to(counted, status.shape)]
    return status - 1 if np.isin(values, (1, 2)).all() and (values == 2).any() else status
