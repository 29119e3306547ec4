"""What a fit tells its user: progress, and warnings with their remedies."""

import contextlib
import inspect
import itertools
import sys
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

from sparsejax.core.lanes import reporting_to
from sparsejax.core.status import Status
from sparsejax.engines.convex.window import MARGIN
from sparsejax.tuning.cross_validation import Fits

PROGRESS_DELAY = 6.0  # Seconds: longer than compiling takes.

_NO_SOLUTION = {
    Status.TOO_DENSE: "the model would interpolate the data. Ask for a sparser one",
    Status.MAX_SIZE: "the model needs more than max_size features. Raise max_size or ask for a sparser model",
    Status.INVALID_INPUT: "a value is out of range for the dtype. Rescale the data or pass dtype='float64'",
}


@contextlib.contextmanager
def progress_bar(label: str, enabled: bool) -> Iterator[None]:
    """Show the progress of the solvers inside, once they have run for a while."""
    layout = "{l_bar}{bar}| {elapsed}"
    watched = "ipykernel" in sys.modules  # A notebook is no terminal, but is no log file either.
    disable = (False if watched else None) if enabled else True  # None draws only on a terminal.
    with (
        tqdm(
            total=1.0, desc=label, delay=PROGRESS_DELAY, disable=disable, miniters=0, bar_format=layout
        ) as bar,
        reporting_to(lambda fraction: bar.update(max(0, min(fraction, 1) - bar.n))),
    ):
        yield
        bar.update(1 - bar.n)  # A grid may stop early.


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    # The warning points at the first line outside the estimators, which is the caller's.
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(inspect.currentframe()))
    inside = sum(
        1
        for _ in itertools.takewhile(lambda file: Path(file).is_relative_to(Path(__file__).parents[1]), files)
    )
    warnings.warn(message, category, stacklevel=1 + inside)


def warn_unfinished(fits: Fits, tol: float, max_steps: int) -> None:
    """Warn of points that ran out of steps, with the measure that they failed."""
    stopped = fits.status == Status.MAX_STEPS
    if not stopped.any():
        return
    full, folds, worst = stopped[:, 0], stopped[:, 1:], fits.distance[stopped].max()
    parts = [f"{full.sum()} of {full.size} points"] * bool(full.any())
    parts += [f"{folds.sum()} of {folds.size} points in the folds"] * bool(folds.any())
    measure, worst = ("duality gap", worst / MARGIN) if hasattr(fits.path, "gap") else ("change", worst)
    failure = (
        f"worst {measure} {worst:.2e}{' with its margin for rounding' * (measure != 'change')}, tol {tol:g}"
    )
    if worst <= tol:
        failure = f"their {measure} is within tol, but a least-squares refit or a search had not converged"
    precision = ", pass dtype='float64'" * (fits.distance.dtype == np.float32 and tol < 1e-5)
    warn(
        f"{' and '.join(parts)} ({failure}) stopped at max_steps={max_steps}. Raise max_steps or tol"
        f"{precision}, or end the path earlier; path_.status shows which.",
        ConvergenceWarning,
    )


def warn_of_disagreement(status: np.ndarray, measure: str, worst: float, limit: float) -> None:
    if count := np.count_nonzero(status == Status.MAX_STEPS):
        warn(
            f"The chains disagree{f' for {count} targets' * (status.size > 1)}: {measure} reaches "
            f"{worst:.3g}, above {limit}. Pass more draws.",
            ConvergenceWarning,
        )


def warn_imprecise(status: np.ndarray, dtype: np.dtype) -> None:
    if count := np.count_nonzero(status == Status.ILL_CONDITIONED):
        warn(
            f"{count} of {status.size} points are ill-conditioned: {dtype} has too few digits for columns "
            "that have large offsets, nearly cancel or differ vastly in scale. Centre and scale them"
            + (", or pass dtype='float64'." if dtype == np.float32 else "."),
            ConvergenceWarning,
        )


def why_no_solution(status: np.ndarray) -> str | None:
    """The cause and remedy, if any of these statuses marks a point that is not a solution."""
    return next((reason for code, reason in _NO_SOLUTION.items() if (status == code).any()), None)
