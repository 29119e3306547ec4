"""The three figures. Matplotlib is imported only when one is drawn."""

from typing import TYPE_CHECKING, Any

import numpy as np

from sparsejax.core.result import Path
from sparsejax.core.status import Status
from sparsejax.plot._axes import along_features, along_grid, legend, open_axes, spaced
from sparsejax.plot._view import View, position
from sparsejax.solvers.fused_lasso import FusedLassoPath
from sparsejax.tuning.selection import choose

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAMED = 10  # As many as there are default colours.
_TRACES = 300  # More lines than this only hide each other.
_CELLS = (2000, 400)  # Finer than a figure's pixels, so one marker to a cell loses nothing.


def path(fit: Any, ax: "Axes | None" = None, *, target: Any = None, features: Any = None) -> "Axes":
    """Draw each coefficient from the sparse end of the path to the dense, and return the axes.

    An estimator's coefficients are standardised, and a dashed line marks its choice. The ten largest, or
    their groups, are named and coloured, and at most 300 are drawn. The model's size runs along the top.
    Points that are invalid, capped or too dense are left out. The fused lasso is drawn along the columns
    instead.

    Args:
        fit: a fitted estimator, or the result of a path function.
        ax: matplotlib axes to draw on. By default, those of a new figure.
        target: with many targets or classes, the name or position of the one to draw. By default, the first.
        features: D names, or the `Genotypes` that were fitted. By default, the estimator's own.
    """
    view = View.of(fit, target, features)
    if view.path is None:
        raise ValueError(f"{view.kind} has no path. Use sj.plot.inclusion.")
    if isinstance(view.path, FusedLassoPath):
        return _profiles(view, ax)
    label = "effect of one standard deviation" if hasattr(fit, "_spread") else "coefficient"
    return _traces(view, view.path.coef * view.spread, label, ax)


def scores(fit: Any, ax: "Axes | None" = None, *, target: Any = None) -> "Axes":
    """Draw the score of each point, lower being better, with one standard error, and return the axes.

    A result has no held-out rows: spike and slab's shows minus its evidence, and a greedy one its RSS.
    The arguments are those of `path`.
    """
    view = View.of(fit, target, None)
    values, errors = view.fitted("scores_"), view.fitted("scores_se_")
    if values is not None:
        rule, scoring = getattr(fit, "select_", fit.select), getattr(fit.scoring, "__name__", fit.scoring)
        held_out = "held-out " + (fit._loss.error_name if scoring is None else f"− {scoring}")
        label = {"cv": held_out, "cv_1se": held_out, "evidence": "− log evidence"}.get(rule, rule.upper())
    elif view.path is None or not (isinstance(fit, Path) or hasattr(fit, "_tuned")):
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
    ax, rows, grid = along_grid(view, ax, np.isfinite(values))
    ax.plot(grid, values[rows], marker="." if len(rows) <= 50 else "")
    if errors is not None and errors[rows].any():
        ax.fill_between(grid, values[rows] - errors[rows], values[rows] + errors[rows], alpha=0.2, lw=0)
        best = values[rows].argmin()
        density = -grid if fit._tuned == "alpha" else grid
        near = choose(values[rows], errors[rows], density, one_standard_error=True)
        for point, name, colour in ((best, "best", "C1"), (near, "within one standard error", "C2")):
            ax.axvline(grid[point], color=colour, linestyle=":", label=name, zorder=1)
        ax.legend(frameon=False, fontsize="small")
    ax.set_ylabel(label)
    return ax


def inclusion(
    fit: Any, ax: "Axes | None" = None, *, target: Any = None, features: Any = None, point: int | None = None
) -> "Axes":
    """Draw each feature's inclusion, along the genome for genotypes, and return the axes.

    Up to ten selected features are named, and each credible set is ringed in a colour. Covariates have no
    place on a genome, and are left out of it. `point` is the row of the path to draw. By default an estimator
    shows its choice, and a result with several rows shows inclusion along its path. The other arguments are
    those of `path`.
    """
    view = View.of(fit, target, features)
    values, coef, support = view.fitted("inclusion_"), view.fitted("coef_"), view.fitted("support_")
    if values is None and not hasattr(view.path, "inclusion"):
        raise ValueError(
            f"{view.kind} has no inclusion. Use sj.plot.path, or fit sj.SuSiE, sj.VariationalGarrote, "
            "sj.SpikeSlab or sj.StabilitySelection."
        )
    if point is not None and view.path is None:
        raise ValueError(f"{view.kind} has no path. Drop point.")
    if values is None and point is None and len(view.path.coef) > 1:
        return _traces(view, view.path.inclusion, "inclusion", ax)
    if values is None or point is not None:
        row = position("point", 0 if point is None else point, len(view.path.coef))
        if not view.solved[row]:
            raise ValueError(f"Point {row} is {Status(view.path.status[row]).name}. Pass a converged one.")
        values, coef, support = view.path.inclusion[row], view.path.coef[row], view.path.support[row]

    ax = open_axes(view, ax)
    place, band = along_features(view.variants, len(values), ax)
    if point is None:
        for number, members in enumerate(view.sets):
            colour = f"C{1 + number % 9}"
            ring: dict[str, Any] = {"s": 60, "facecolors": "none", "edgecolors": colour, "zorder": 3}
            ax.scatter(place[members], values[members], label=f"set {number} ({len(members)})", **ring)
        if 0 < len(view.sets) < _NAMED:
            legend(ax, title="95% sets")
    shown, threshold = np.flatnonzero(np.isfinite(place)), getattr(fit, "threshold", 0.5)
    place, band, values = place[shown], band[shown], values[shown]
    across = (place - place.min()) / (np.ptp(place) or 1)
    cells = np.round(across * _CELLS[0]) * (_CELLS[1] + 1) + np.round(values * _CELLS[1])
    drawn = np.unique(cells, return_index=True)[1]
    selected = np.flatnonzero(support[shown])
    for shade, colour in enumerate(("0.45", "0.7")):
        dots = drawn[band[drawn] == shade]
        ax.plot(place[dots], values[dots], ".", color=colour, markersize=4)
    dots = np.intersect1d(drawn, selected)
    ax.vlines(place[dots], 0, values[dots], color="C0", linewidth=0.6)
    ax.plot(place[dots], values[dots], "o", color="C0", markersize=4)
    ax.axhline(threshold, color="0.3", linestyle=":", linewidth=1)
    ax.set(ylabel="inclusion", yticks=np.linspace(0, 1, 5))

    # Many features have an inclusion of 1 to rounding, so the effect breaks ties.
    ranks = np.lexsort((-np.abs(coef * view.spread)[shown[selected]], -values[selected].round(2)))
    named = np.array(sorted(selected[ranks[:_NAMED]], key=across.__getitem__), int)
    line = {"arrowstyle": "-", "color": "0.6", "linewidth": 0.5, "relpos": (0.5, 0)}
    style: dict[str, Any] = {"rotation": 90, "ha": "center", "va": "bottom", "fontsize": "small"}
    labels = [view.name(j) for j in shown[named].tolist()]
    ax.set_ylim(-0.03, _room_for(labels, ax))
    for j, label, x in zip(named, labels, place.min() + np.ptp(place) * spaced(across[named]), strict=True):
        ax.annotate(label, (place[j], values[j]), (x, 1.07), arrowprops=line, **style)
    return ax


def _room_for(labels: list[str], ax: "Axes") -> float:
    """The top of the vertical axis that keeps upright labels, which start at 1.07, inside the frame."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    font = FontProperties(size="small")
    widths = (text_to_path.get_text_width_height_descent(label, font, False)[0] for label in labels)
    points = max(widths, default=0)
    share = min(1.15 * points / 72 / (ax.bbox.height / ax.figure.dpi), 0.8)
    return 1.1 / (1 - share)


def _traces(view: View, values: np.ndarray, label: str, ax: "Axes | None") -> "Axes":
    ax, rows, grid = along_grid(view, ax)
    active = np.flatnonzero(view.path.support[rows].any(axis=0))
    coef = np.abs(view.path.coef[np.ix_(rows, active)]).mean(axis=0)
    if (chosen := view.fitted("coef_")) is not None:
        coef = np.abs(chosen[active]) + 1e-6 * coef
    spread = np.broadcast_to(view.spread, values.shape[1:])[active]
    ranked = active[np.argsort(-coef * spread, kind="stable")[:_TRACES]]
    owners = np.array([view.group(j) for j in ranked], object)
    names = list(dict.fromkeys(owners))[:_NAMED]
    ax.plot(grid, values[np.ix_(rows, ranked[~np.isin(owners, names)])], color="0.8", linewidth=0.6)
    lines = [
        ax.plot(grid, values[np.ix_(rows, ranked[owners == name])], color=f"C{k}", label=name)[0]
        for k, name in enumerate(names)
    ]
    if lines:  # Given the handles, a legend keeps names that start with an underscore.
        legend(ax, lines, names)
    ax.set_ylabel(label)
    return ax


def _profiles(view: View, ax: "Axes | None") -> "Axes":
    """The fused lasso's coefficients in the columns' order, at a few penalties and at the chosen one."""
    rows, ax, alphas = view.solved_rows(), open_axes(view, ax), view.path.alphas
    rows = rows[np.argsort(alphas[rows])][np.unique(np.linspace(0, len(rows) - 1, 5).round().astype(int))]
    curves: list[tuple[np.ndarray, float, dict[str, Any]]] = [
        (view.path.coef[row], alphas[row], {"color": "C0", "alpha": (1 + k) / len(rows), "lw": 1})
        for k, row in enumerate(rows)
    ]
    if (chosen := view.fitted("coef_")) is not None:
        curves = curves * (len(alphas) > 1) + [(chosen, view.fitted("alpha_"), {"color": "C1"})]
    for coef, alpha, style in curves:
        label = f"α = {alpha:.2g}" + " (chosen)" * (coef is chosen)
        ax.plot(coef, drawstyle="steps-mid", label=label, **style)
    if view.names is not None:
        ticks = range(0, len(view.names), -(-len(view.names) // 20))
        ax.set_xticks(ticks, [view.name(j) for j in ticks], rotation=90)
    legend(ax)
    ax.set(xlabel="feature", ylabel="coefficient")
    return ax
