"""What a fit tells its user: progress, and warnings with their remedies."""

import contextlib
import contextvars
import inspect
import itertools
import sys
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

from sparsejax.core.batch import Data
from sparsejax.core.lanes import reporting_to
from sparsejax.core.solver import MonteCarlo, Solver
from sparsejax.core.status import Status, why_no_solution
from sparsejax.engines.convex.refit import unbounded_columns
from sparsejax.engines.convex.stopping import MARGIN
from sparsejax.tuning.cross_validation import Fits

PROGRESS_DELAY = 6.0  # Seconds: longer than compiling takes.
_drawing = contextvars.ContextVar("drawing", default=False)


@contextlib.contextmanager
def progress_bar(label: str, enabled: bool) -> Iterator[None]:
    """Show the progress of the solvers inside, once they have run for a while, unless a bar is open."""
    if _drawing.get():
        yield
        return
    watched = "ipykernel" in sys.modules  # A notebook is no terminal, but is no log file either.
    disable = (False if watched else None) if enabled else True  # None draws only on a terminal.
    layout = "{l_bar}{bar}| {elapsed}"
    bar = tqdm(total=1.0, desc=label, disable=disable, delay=PROGRESS_DELAY, miniters=0, bar_format=layout)

    def listen(fraction: float) -> None:
        """A sampler's first guesses at its length are poor, so the bar may go back until it is shown."""
        bar.update(max(fraction - bar.n, 0 if bar.format_dict.get("elapsed", 0) > PROGRESS_DELAY else -1))

    token = _drawing.set(True)
    try:
        with bar, reporting_to(listen, 0, 0.99):
            yield
            bar.update(1 - bar.n)
    finally:
        _drawing.reset(token)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    # The warning points at the first line outside the estimators, which is the caller's.
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(inspect.currentframe()))
    folder = Path(__file__).parents[1]
    inside = len(list(itertools.takewhile(lambda file: Path(file).is_relative_to(folder), files)))
    warnings.warn(message, category, stacklevel=1 + inside)


def warn_of_statuses(fits: Fits, solver: Solver, options: dict[str, Any], dtype: np.dtype) -> None:
    """Of points that lack digits or ran out of steps. `options` are the estimator's."""
    stopped, measure = fits.status == Status.MAX_STEPS, fits.path._measure
    if stopped.any() and isinstance(solver, MonteCarlo):
        warn(
            f"The chains disagree{f' for {stopped.sum()} targets' * (stopped.size > 1)}: {measure}_ reaches "
            f"{fits.distance.max():.3g}, above {solver.disagreement}. Pass more draws.",
            ConvergenceWarning,
        )
    elif stopped.any() and measure:
        full, folds, worst, tol = stopped[:, 0], stopped[:, 1:], fits.distance[stopped].max(), options["tol"]
        parts = [f"{full.sum()} of {full.size} points"] * bool(full.any())
        parts += [f"{folds.sum()} of {folds.size} points in the folds"] * bool(folds.any())
        measure, worst = ("duality gap", worst / MARGIN) if measure == "gap" else (measure, worst)
        margin = " with its margin for rounding" * (measure != "change")
        failure = f"worst {measure} {worst:.2e}{margin}, tol {tol:g}"
        if worst <= tol:
            failure = f"their {measure} is within tol, but a stricter test, a refit or a search was not done"
        precision = ", pass dtype='float64'" * (dtype == np.float32 and tol < 1e-5)
        warn(
            f"{' and '.join(parts)} ({failure}) stopped at max_steps={options['max_steps']}. Raise "
            f"max_steps or tol{precision}, or end the path earlier; path_.status shows which.",
            ConvergenceWarning,
        )
    warn_imprecise(fits.status, dtype)


def warn_imprecise(status: np.ndarray, dtype: np.dtype) -> None:
    if count := np.count_nonzero(status == Status.ILL_CONDITIONED):
        warn(
            f"{count} of {status.size} points are ill-conditioned: {dtype} has too few digits for columns "
            "that have large offsets, nearly cancel or differ vastly in scale, or for so little noise. "
            "Centre and scale them" + (", or pass dtype='float64'." if dtype == np.float32 else "."),
            ConvergenceWarning,
        )


def warn_of_no_solution(status: np.ndarray, where: str = "") -> None:
    if flaw := why_no_solution(status):
        warn(f"The fit{where} is not a solution: {flaw}.", ConvergenceWarning)


def unbounded_effects(data: Data, names: Any) -> dict[str, Any]:
    """Name any unpenalised columns that have no finite fit. The attribute `_unbounded` (T, D) marks them."""
    if data.loss.additive or not len(data.kept) or not (unbounded := unbounded_columns(data.batch())).any():
        return {}
    found = [f"x{j}" if names is None else names[j] for j in np.flatnonzero(unbounded.any(axis=0))]
    warn(
        f"The likelihood has no finite maximum in {', '.join(map(repr, found))}, as when a kept level has "
        "no events or only one class. summary() shows such effects as infinite, and coef_ holds large "
        "finite ones. Merge that level with another, or let it be penalised."
    )
    return {"_unbounded": unbounded}
