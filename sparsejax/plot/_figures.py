"""The three figures. Matplotlib is imported only when one is drawn."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from sparsejax.core.result import Path
from sparsejax.core.status import Status
from sparsejax.plot._view import View, position
from sparsejax.solvers.fused_lasso import FusedLassoPath

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The fields that may index a path, in order of preference: the estimator's choice, and the axis label.
_GRIDS = {
    "gammas": ("gamma_", "prior log-odds γ"),
    "alphas": ("alpha_", "penalty α"),
    "bounds": ("bound_", "bound on Σ |coef|"),
    "size": ("size_", "features selected"),
}
_NAMED = 10  # As many as there are default colours.
_TRACES = 300  # More lines than this only hide each other.
_CELLS = (2000, 400)  # Finer than a figure's pixels, so one marker to a cell loses nothing.


def path(fit: Any, ax: "Axes | None" = None, *, target: Any = None, features: Any = None) -> "Axes":
    """Draw each coefficient from the sparse end of the path to the dense, and return the axes.

    The ten largest are named, at most 300 are drawn, and a dashed line marks an estimator's choice. Points
    that are invalid, capped or too dense are left out. The fused lasso is drawn along the columns instead.

    Args:
        fit: a fitted estimator, or the result of a path function.
        ax: matplotlib axes to draw on. By default, those of a new figure.
        target: with many targets, the name or position of the one to draw. By default, the first.
        features: D names, or the `Genotypes` that were fitted. By default, the estimator's own.
    """
    view = View.of(fit, target, features)
    if view.path is None:
        raise ValueError(f"{view.kind} has no path. Use sj.plot.inclusion.")
    if isinstance(view.path, FusedLassoPath):
        return _profiles(view, ax)
    return _traces(view, view.path.coef, "coefficient", ax)


def scores(fit: Any, ax: "Axes | None" = None, *, target: Any = None) -> "Axes":
    """Draw the score of each point, lower being better, with one standard error, and return the axes.

    A result has no held-out rows: spike and slab's shows minus its evidence, and a greedy one its RSS.
    The arguments are those of `path`.
    """
    view = View.of(fit, target, None)
    values, errors = view.fitted("scores_"), view.fitted("scores_se_")
    if values is not None:
        held_out = "held-out log-loss" if is_classifier(fit) else "held-out squared error"
        label = {"cv": held_out, "cv_1se": held_out, "evidence": "− log evidence"}.get(fit.select)
    elif view.path is None:
        raise ValueError(f"{view.kind} has no scores. Use sj.plot.inclusion.")
    elif not isinstance(fit, Path):
        raise ValueError(f"This {view.kind} has no scores, since it was not tuned. Leave {fit._tuned} None.")
    else:
        own = {"elbo": (-1, "− ELBO"), "log_evidence": (-1, "− log evidence"), "rss": (1, "training RSS")}
        field = next((name for name in own if hasattr(fit, name)), None)
        if field is None:
            raise ValueError(f"A {view.kind} has no scores. Fit the estimator to get held-out errors.")
        sign, label = own[field]
        values = sign * getattr(view.path, field)
    ax, rows, grid = _along_grid(view, ax, np.isfinite(values))
    ax.plot(grid, values[rows], marker="." if len(rows) <= 50 else "")
    if errors is not None and errors[rows].any():
        ax.fill_between(grid, values[rows] - errors[rows], values[rows] + errors[rows], alpha=0.2, lw=0)
    ax.set_ylabel(label or fit.select.upper())
    return ax


def inclusion(
    fit: Any, ax: "Axes | None" = None, *, target: Any = None, features: Any = None, point: int | None = None
) -> "Axes":
    """Draw each feature's inclusion, along the genome for genotypes, and return the axes.

    Up to ten selected features are named. Covariates have no place on a genome, and are left out of it.
    `point` is the row of the path to draw. By default an estimator shows its choice, and a result with
    several rows shows inclusion along its path. The other arguments are those of `path`.
    """
    view = View.of(fit, target, features)
    values, coef = view.fitted("inclusion_"), view.fitted("coef_")
    if values is None and not hasattr(view.path, "inclusion"):
        raise ValueError(
            f"{view.kind} has no inclusion. Use sj.plot.path, or fit sj.VariationalGarrote, sj.SpikeSlab "
            "or sj.StabilitySelection."
        )
    if point is not None and view.path is None:
        raise ValueError(f"{view.kind} has no path. Drop point.")
    if values is None and point is None and len(view.path.coef) > 1:
        return _traces(view, view.path.inclusion, "inclusion", ax)
    if values is None or point is not None:
        row = position("point", 0 if point is None else point, len(view.path.coef))
        if not view.solved[row]:
            raise ValueError(f"Point {row} is {Status(view.path.status[row]).name}. Pass a converged one.")
        values, coef = view.path.inclusion[row], view.path.coef[row]

    ax = _axes(view, ax)
    place, band = _lay_out(view.variants, len(values), ax)
    shown, threshold = np.flatnonzero(np.isfinite(place)), getattr(fit, "threshold", 0.5)
    place, band, values = place[shown], band[shown], values[shown]
    across = (place - place.min()) / (np.ptp(place) or 1)
    cells = np.round(across * _CELLS[0]) * (_CELLS[1] + 1) + np.round(values * _CELLS[1])
    drawn = np.unique(cells, return_index=True)[1]
    selected = np.flatnonzero(values >= threshold)
    for shade, colour in enumerate(("0.45", "0.7")):
        dots = drawn[band[drawn] == shade]
        ax.plot(place[dots], values[dots], ".", color=colour, markersize=4)
    dots = np.intersect1d(drawn, selected)
    ax.vlines(place[dots], 0, values[dots], color="C0", linewidth=0.6)
    ax.plot(place[dots], values[dots], "o", color="C0", markersize=4)
    ax.axhline(threshold, color="0.3", linestyle=":", linewidth=1)
    ax.set(ylabel="inclusion", ylim=(-0.03, 1.4), yticks=np.linspace(0, 1, 5))

    # Many features have an inclusion of 1 to rounding, so the effect breaks ties.
    ranks = np.lexsort((-np.abs(coef * view.spread)[shown[selected]], -values[selected].round(2)))
    named = np.array(sorted(selected[ranks[:_NAMED]], key=across.__getitem__), int)
    line = {"arrowstyle": "-", "color": "0.6", "linewidth": 0.5, "relpos": (0.5, 0)}
    style: dict[str, Any] = {"rotation": 90, "ha": "center", "va": "bottom", "fontsize": "small"}
    for j, x in zip(named, place.min() + np.ptp(place) * _spaced(across[named]), strict=True):
        ax.annotate(view.name(shown[j]), (place[j], values[j]), (x, 1.07), arrowprops=line, **style)
    return ax


def _axes(view: View, ax: "Axes | None") -> "Axes":
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError('sj.plot needs matplotlib. Run: pip install "sparsejax[plot]"') from error
    if ax is None:
        ax = pyplot.subplots(figsize=(7, 4), layout="constrained")[1]
    elif not isinstance(ax, pyplot.Axes):
        raise TypeError(f"ax is a {type(ax).__name__}. Pass one matplotlib Axes, or None for a new figure.")
    if view.title:
        ax.set_title(view.title)
    return ax


def _along_grid(view: View, ax: "Axes | None", usable: Any = True) -> tuple["Axes", np.ndarray, np.ndarray]:
    """Axes that run from sparse to dense, the rows of the path to draw in order, and their places."""
    field = next(name for name in _GRIDS if hasattr(view.path, name))
    chosen, label = view.fitted(_GRIDS[field][0]), _GRIDS[field][1]
    if len(view.path.coef) == 1:
        raise ValueError("The path has one point. Leave the tuning value None, or pass a grid of several.")
    rows = view.solved_rows(usable)
    rows = rows[np.argsort(getattr(view.path, field)[rows], kind="stable")]
    grid, ax = getattr(view.path, field)[rows], _axes(view, ax)
    if field == "alphas" and grid[0] > 0:
        ax.set_xscale("log")
    elif field == "alphas" and grid[-1] > 0:
        ax.set_xscale("symlog", linthresh=grid[grid > 0][0])
    elif field == "gammas" and grid[0] < 10 * grid[-1] < 0:
        ax.set_xscale("symlog", linthresh=min(1, -grid[-1]))
        steps = [1, 2, 5] if grid[0] > 1000 * grid[-1] else [1]
        ticks = -np.outer(10.0 ** np.arange(-2, 9), steps).ravel()
        ax.set_xticks(ticks[(grid[0] <= ticks) & (ticks <= grid[-1])])
        ax.xaxis.set_major_formatter("{x:g}")
    elif field == "size":
        ax.locator_params(axis="x", integer=True)
    ax.xaxis.set_inverted(field == "alphas")
    ax.set_xlabel(label)
    if chosen is not None:
        ax.axvline(chosen, color="0.3", linestyle="--", linewidth=1)
    return ax, rows, grid


def _traces(view: View, values: np.ndarray, label: str, ax: "Axes | None") -> "Axes":
    ax, rows, grid = _along_grid(view, ax)
    active = np.flatnonzero(view.path.support[rows].any(axis=0))
    coef = np.abs(view.path.coef[np.ix_(rows, active)]).mean(axis=0)
    if (chosen := view.fitted("coef_")) is not None:
        coef = np.abs(chosen[active]) + 1e-6 * coef
    spread = np.broadcast_to(view.spread, values.shape[1:])[active]
    ranked = active[np.argsort(-coef * spread, kind="stable")[:_TRACES]]
    ax.plot(grid, values[np.ix_(rows, ranked[_NAMED:])], color="0.8", linewidth=0.6)
    lines = [ax.plot(grid, values[rows, j], label=view.name(j))[0] for j in ranked[:_NAMED]]
    if lines:  # Given the handles, a legend keeps names that start with an underscore.
        names = [view.name(j) for j in ranked[:_NAMED]]
        ax.legend(lines, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    ax.set_ylabel(label)
    return ax


def _profiles(view: View, ax: "Axes | None") -> "Axes":
    """The fused lasso's coefficients in the columns' order, at a few penalties and at the chosen one."""
    rows, ax, alphas = view.solved_rows(), _axes(view, ax), view.path.alphas
    rows = rows[np.argsort(alphas[rows])][np.unique(np.linspace(0, len(rows) - 1, 5).round().astype(int))]
    curves: list[tuple[np.ndarray, float, dict[str, Any]]] = [
        (view.path.coef[row], alphas[row], {"color": "C0", "alpha": (1 + k) / len(rows), "lw": 1})
        for k, row in enumerate(rows)
    ]
    if (chosen := view.fitted("coef_")) is not None:
        curves = curves * (len(alphas) > 1) + [(chosen, view.fitted("alpha_"), {"color": "C1"})]
    for coef, alpha, style in curves:
        ax.plot(
            coef, drawstyle="steps-mid", label=f"α = {alpha:.2g}" + " (chosen)" * (coef is chosen), **style
        )
    if view.names is not None:
        ticks = range(0, len(view.names), -(-len(view.names) // 20))
        ax.set_xticks(ticks, [view.name(j) for j in ticks], rotation=90)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    ax.set(xlabel="feature", ylabel="coefficient")
    return ax


def _lay_out(variants: pd.DataFrame | None, count: int, ax: "Axes") -> tuple[np.ndarray, np.ndarray]:
    """Label the horizontal axis. Return each feature's place on it, or NaN, and its shade, 0 or 1."""
    if variants is not None:
        codes, chromosomes = pd.factorize(variants["chromosome"])
        megabases = variants["position"].to_numpy(float, na_value=np.nan) / 1e6
        megabases = np.where(codes >= 0, megabases, np.nan)
    # PLINK writes 0 for an unknown chromosome or position.
    if variants is None or list(chromosomes) == ["0"] or not (megabases > 0).any():
        ax.set_xlabel("feature")
        ax.locator_params(axis="x", integer=True)
        return np.arange(count, dtype=float), np.zeros(count, int)
    if len(chromosomes) == 1:
        ax.set_xlabel(f"position on chromosome {chromosomes[0]} (Mb)")
        return megabases, codes
    ends = pd.Series(megabases).groupby(codes).agg(["min", "max"]).reindex(range(len(chromosomes))).fillna(0)
    lengths = (ends["max"] - ends["min"]).to_numpy()
    widths = lengths + (0.01 * lengths.sum() or 1)
    starts = np.cumsum(widths) - widths
    # The short chromosomes' labels would run together.
    middles, labelled = starts + lengths / 2, [0]
    inches = middles / widths.sum() * ax.bbox.width / ax.figure.dpi
    for k in range(1, len(chromosomes)):
        if inches[k] - inches[labelled[-1]] > 0.04 + 0.075 * len(str(chromosomes[k])):
            labelled.append(k)
    ax.set_xticks(middles[labelled], list(chromosomes[labelled]), fontsize="small")
    ax.set_xlabel("chromosome")
    return megabases + (starts - ends["min"].to_numpy())[codes], codes % 2


def _spaced(places: np.ndarray, gap: float = 0.035) -> np.ndarray:
    """Ascending places between 0 and 1, moved apart so that their labels do not overlap."""
    steps = gap * np.arange(len(places))
    return np.minimum(np.maximum.accumulate(places - steps), 1 - steps.max(initial=0)) + steps
