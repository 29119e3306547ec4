"""What a fit tells its user: progress, and warnings with their remedies."""

import contextlib
import inspect
import itertools
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

from sparsejax.core.lanes import reporting_to
from sparsejax.core.status import Status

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
    with (
        tqdm(
            total=1.0, desc=label, delay=PROGRESS_DELAY, disable=not enabled, miniters=0, bar_format=layout
        ) as bar,
        reporting_to(lambda fraction: bar.update(max(0, min(fraction, 1) - bar.n))),
    ):
        yield


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    # The warning points at the first line outside this folder, which is the caller's.
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(inspect.currentframe()))
    inside = sum(
        1 for _ in itertools.takewhile(lambda file: Path(file).parent == Path(__file__).parent, files)
    )
    warnings.warn(message, category, stacklevel=1 + inside)


def warn_unfinished(status: np.ndarray, distance: np.ndarray | None, tol: float, max_steps: int) -> None:
    """Warn of points that ran out of steps. `status` is (T, 1 + F, L), and `distance` (T, L) met `tol`."""
    stopped = status == Status.MAX_STEPS
    full, folds = stopped[:, 0], stopped[:, 1:]
    parts = []
    if full.any():
        worst = "" if distance is None else f" (worst {distance[full].max():.1e}, tol {tol:g})"
        parts.append(f"{full.sum()} of {full.size} points{worst}")
    if folds.any():
        parts.append(f"{folds.sum()} of {folds.size} points in the folds")
    if parts:
        warn(
            f"{' and '.join(parts)} stopped at max_steps={max_steps}. Raise max_steps or tol, or end the "
            "path earlier; path_.status shows which.",
            ConvergenceWarning,
        )


def why_no_solution(status: np.ndarray) -> str | None:
    """The cause and remedy, if any of these statuses marks a point that is not a solution."""
    return next((reason for code, reason in _NO_SOLUTION.items() if (status == code).any()), None)
