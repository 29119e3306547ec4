"""Laying out axes: along a path's grid, or along the features."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sparsejax.plot._view import View

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The fields that may index a path, in order of preference: the estimator's choice, and the axis label.
_GRIDS = {
    "gammas": ("gamma_", "prior log-odds γ"),
    "alphas": ("alpha_", "penalty α"),
    "bounds": ("bound_", "bound on Σ |coef|"),
    "size": ("size_", "features selected"),
}


def open_axes(view: View, ax: "Axes | None") -> "Axes":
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


def legend(ax: "Axes", *entries: Any, **options: Any) -> None:
    """Beside the axes if the figure makes room for it, and otherwise inside, where it covers no neighbour."""
    if not ax.figure.get_constrained_layout():
        ax.legend(*entries, loc="best", fontsize="x-small", **options)
    else:
        ax.legend(
            *entries, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small", **options
        )


def along_grid(view: View, ax: "Axes | None", usable: Any = True) -> tuple["Axes", np.ndarray, np.ndarray]:
    """Axes that run from sparse to dense, the rows of the path to draw in order, and their places."""
    if len(view.path.coef) == 1:
        raise ValueError("The path has one point. Leave any tuning value None, or use sj.plot.inclusion.")
    field = next(name for name in _GRIDS if hasattr(view.path, name))
    chosen, label = view.fitted(_GRIDS[field][0]), _GRIDS[field][1]
    rows = view.solved_rows(usable)
    rows = rows[np.argsort(getattr(view.path, field)[rows], kind="stable")]
    grid, ax = getattr(view.path, field)[rows], open_axes(view, ax)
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
    if field != "size":
        _sizes_along_the_top(view, ax, rows, grid)
    return ax, rows, grid


def _sizes_along_the_top(view: View, ax: "Axes", rows: np.ndarray, grid: np.ndarray) -> None:
    """They are the axis's own minor ticks, since a secondary axis cannot follow a symlog scale."""
    places = ax.xaxis.get_transform().transform(grid)
    shown = np.unique(np.abs(places - np.linspace(places[0], places[-1], 9)[:, None]).argmin(axis=1))
    ax.set_xticks(grid[shown], view.path.support[rows[shown]].sum(axis=1), minor=True, fontsize="small")
    ax.tick_params("x", which="minor", top=True, labeltop=True, bottom=False, labelbottom=False)
    ax.xaxis.set_remove_overlapping_locs(False)
    caption = ax.secondary_xaxis("top")
    caption.tick_params(which="both", top=False, labeltop=False)
    caption.set_xlabel("features in the model", fontsize="small", labelpad=18)


def along_features(variants: pd.DataFrame | None, count: int, ax: "Axes") -> tuple[np.ndarray, np.ndarray]:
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


def spaced(places: np.ndarray, gap: float = 0.035) -> np.ndarray:
    """Ascending places between 0 and 1, moved apart so that their labels do not overlap."""
    steps = gap * np.arange(len(places))
    return np.minimum(np.maximum.accumulate(places - steps), 1 - steps.max(initial=0)) + steps
