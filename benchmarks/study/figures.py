"""The study's figures."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from benchmarks.study.draws import POOL

# Okabe and Ito's colours, which colour-blind readers can tell apart.
STYLES: dict[str, dict[str, Any]] = {
    "garrote": {"color": "#0072B2", "linewidth": 2.5, "zorder": 3},
    "paired mean field": {"color": "#56B4E9", "linestyle": "--", "zorder": 4},
    "SBR": {"color": "#009E73", "linestyle": "-."},
    "relaxed lasso": {"color": "#E69F00", "linestyle": "--"},
    "lasso": {"color": "#D55E00"},
    "ridge": {"color": "0.5", "linestyle": ":"},
    "published algorithm": {"color": "black", "linewidth": 1},
}
LABELS = {"error": "coefficient error", "selected": "features selected", "seconds": "seconds for a path"}


def draw(results: dict[str, pd.DataFrame], folder: Path) -> list[str]:
    """Save each figure whose experiments have been run, and return the files' names."""
    figures: dict[str, tuple[Callable[..., Figure], list[str]]] = {
        "garrote.png": (overview, ["coefficients", "features"]),
        "study-shrinkage.png": (shrinkage, ["shrinkage"]),
        "study-gaussian.png": (sample_sizes, ["gaussian"]),
        "study-snps.png": (sample_sizes, ["snps"]),
        "study-features.png": (features, ["features", "time"]),
    }
    ready = [name for name, (_, parts) in figures.items() if set(parts) <= set(results)]
    for name in ready:
        make, parts = figures[name]
        figure = make(*(results[part] for part in parts))
        for ax in figure.axes:
            ax.spines[["top", "right"]].set_visible(False)
        figure.savefig(folder / name, dpi=90)
        with Image.open(folder / name) as image:  # A palette makes the file less than half the size.
            image.convert("RGB").quantize(dither=Image.Dither.NONE).save(folder / name, optimize=True)
    return ready


def overview(estimates: pd.DataFrame, results: pd.DataFrame) -> Figure:
    figure = Figure((10, 4), layout="constrained")
    axes = figure.subplot_mosaic([["garrote", "error"], ["lasso", "error"]], width_ratios=[3, 2])
    true = estimates.query("true != 0").drop_duplicates("feature")
    axes["lasso"].sharey(axes["garrote"])
    for method, fits in estimates.groupby("method"):
        ax, colour = axes[method], STYLES[method]["color"]
        selected = fits["support"].mean() * fits["feature"].nunique()
        ax.plot(fits["feature"], fits["coef"], ".", color=colour, alpha=0.2, markersize=5, markeredgewidth=0)
        ax.plot(true["feature"], true["true"], "k_", markersize=9, markeredgewidth=2, label="true effect")
        ax.set_title(f"The {method} selects {selected:.1f} features on average", loc="left", color=colour)
        ax.set_ylabel("estimate")
    axes["garrote"].legend(frameon=False, loc="upper right")
    axes["lasso"].set_xlabel("feature (5 have an effect; 50 training rows; a dot for each draw)")
    shown = results[results["method"].isin(["garrote", "relaxed lasso", "lasso"])]
    _against_features(axes["error"], shown, "error")
    axes["error"].set(ylim=0, xlabel="features (5 have an effect; 100 training rows)")
    axes["error"].set_title("Mean error as features are added", loc="left")
    axes["error"].legend(frameon=False, reverse=True)
    return figure


def shrinkage(results: pd.DataFrame) -> Figure:
    figure = Figure((6.5, 3.8), layout="constrained")
    ax = figure.subplots()
    for method, curve in results.groupby("method", sort=False):
        ax.plot(curve["slope"], curve["estimate"], label=method, **STYLES[method])
    ax.set(xlabel="least-squares coefficient", ylabel="estimate")
    ax.legend(frameon=False)
    return figure


def sample_sizes(results: pd.DataFrame) -> Figure:
    figure = Figure((9, 6), layout="constrained")
    axes = figure.subplots(2, 2, sharex="col", sharey="row")
    results = results.assign(ratio=results["samples"] / POOL)
    for (top, bottom), (active, draws) in zip(axes.T, results.groupby("active"), strict=True):
        _means(top, draws, "ratio", "ROC area")
        _means(bottom, draws, "ratio", "error")
        top.set_title(f"{draws['inputs'].iloc[0]}, {active / POOL:.0%} with an effect")
        bottom.set(xlabel="samples / features", yscale="log")
    figure.legend(*top.get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    return figure


def features(results: pd.DataFrame, times: pd.DataFrame) -> Figure:
    figure = Figure((11, 3.8), layout="constrained")
    error, selected, seconds = figure.subplots(1, 3)
    _against_features(error, results, "error")
    _against_features(selected, results[results["method"] != "ridge"], "selected")
    _against_features(seconds, times, "seconds")
    error.set_yscale("log")
    seconds.set_yscale("log")
    selected.set_ylim(0)
    lines = {line.get_label(): line for line in [*error.lines, *seconds.lines]}
    figure.legend(handles=list(lines.values()), loc="outside lower center", ncols=7, frameon=False)
    return figure


def _against_features(ax: Axes, results: pd.DataFrame, measure: str) -> None:
    _means(ax, results, "features", measure)
    ax.set(xlabel="features", xscale="log")
    counts = results["features"].unique()
    ax.set_xticks(counts, map(str, counts))
    ax.set_xticks([], minor=True)


def _means(ax: Axes, results: pd.DataFrame, across: str, measure: str) -> None:
    """A line for each method, in a band of one standard error."""
    for method, draws in results.groupby("method", sort=False):
        values, style = draws.groupby(across)[measure], STYLES[method]
        mean, error = values.mean(), values.sem()
        ax.plot(mean, marker=".", label=method, **style)
        ax.fill_between(mean.index, mean - error, mean + error, color=style["color"], alpha=0.15, linewidth=0)
    ax.set_ylabel(LABELS.get(measure, measure))
