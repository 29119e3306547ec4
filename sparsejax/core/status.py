"""How a point on a path ended."""

import enum
from typing import Any


class Status(enum.IntEnum):
    """The outcome at one point of a path. `path.status` holds these values as an integer array.

    >>> Status(1).name
    'MAX_STEPS'
    """

    CONVERGED = 0
    """The point meets `tol`."""

    MAX_STEPS = 1
    """The solver ran out of steps. The point is its last iterate; raise `max_steps` or `tol`."""

    INVALID_INPUT = 2
    """An input was NaN, infinite or out of range (a negative weight, say). The point is all zeros."""

    TOO_DENSE = 3
    """The model was on its way to interpolating the data. Use a sparser point."""

    MAX_SIZE = 4
    """The point needs more than `max_size` features. It holds no more than that, and is not a solution."""

    ILL_CONDITIONED = 5
    """The dtype has too few digits for these columns. Centre and scale them, or use float64."""


RUNNING = -1  # Inside an engine, a point that has no status yet.

_NO_SOLUTION = {
    Status.TOO_DENSE: "the model would interpolate the data. Ask for a sparser one",
    Status.MAX_SIZE: "the model needs more than max_size features. Raise max_size or ask for a sparser model",
    Status.INVALID_INPUT: "a value is out of range for the dtype. Rescale the data or pass dtype='float64'",
}


def mark_imprecise(status: Any, precise: Any) -> Any:
    """`status` (P, L) in NumPy or JAX, where `precise` (P,) is the problems' flag."""
    imprecise = ~precise[:, None] & (status <= Status.MAX_STEPS.value)
    return status + imprecise * (Status.ILL_CONDITIONED.value - status)


def why_no_solution(status: Any) -> str | None:
    """The cause and remedy, if any of these statuses marks a point that is not a solution."""
    return next((reason for code, reason in _NO_SOLUTION.items() if (status == code).any()), None)
