"""Whether inclusion and credible sets can be believed, on real linkage. It draws the manual's figure."""

import collections
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

import sparsejax as sj
from benchmarks import workloads
from benchmarks.lasso_peers import RSCRIPT
from benchmarks.measure import Settings, table
from benchmarks.uncertainty import susier, traits

WINDOWS, TRAITS, WIDTH = 5, 20, 1000
FIGURE = Path(__file__).parent.parent / "docs/figures/calibration.png"
MODELS = {
    "SuSiE": sj.SuSiE(),
    "sampler": sj.SpikeSlab("sample", chains=4, draws=2000),
    "garrote": sj.VariationalGarrote(),
}


class Found(NamedTuple):
    """One method on one trait."""

    inclusion: np.ndarray
    sets: list[np.ndarray]
    causal: np.ndarray


def run(settings: Settings) -> None:
    if settings.data is None:
        print("\nThe fine_mapping suite needs --data, so it is skipped.")
        return
    pooled: dict[str, list[Found]] = collections.defaultdict(list)
    for name in ("hapmap3_chr2", "mice"):
        stored = workloads.stored(name, settings.data)
        calls, results = stored["X"], collections.defaultdict[str, list[Found]](list)
        for seed, start in enumerate(np.linspace(0, calls.shape[1] - WIDTH, WINDOWS).astype(int)):
            X = workloads.standardize(np.where(calls < 0, np.nan, calls)[:, start : start + WIDTH])
            for method, found in _fit(X, *traits(X, TRAITS, seed)).items():
                results[method] += found
                pooled[method] += found
        _report(name, results)
    _report("both", pooled)
    _draw(pooled)


def _fit(X: np.ndarray, Y: np.ndarray, causal: np.ndarray) -> dict[str, list[Found]]:
    results = {}
    for name, model in MODELS.items():
        with warnings.catch_warnings(
            action="ignore"
        ):  # Chains this short may disagree, and are counted as they are.
            table = model.set_params(progress=False).fit(X.astype(np.float32), Y).credible_sets()
        sets = [
            [rows.to_numpy() for _, rows in table[table["target"] == t].groupby("set")["feature"]]
            for t in range(len(causal))
        ]
        results[name] = list(map(Found, model.inclusion_, sets, causal))
    if RSCRIPT.exists():
        inclusion, numbers = susier(X, Y).result
        sets = [[np.flatnonzero(row == number) for number in np.unique(row[row > 0])] for row in numbers]
        results["susieR"] = list(map(Found, inclusion, sets, causal))
    return results


def _report(name: str, results: dict[str, list[Found]]) -> None:
    rows = []
    for method, found in results.items():
        sure = np.concatenate([each.causal[each.inclusion > 0.9] for each in found])
        sets = [(members, each.causal) for each in found for members in each.sets]
        caught = [
            any(j in members for members in each.sets) for each in found for j in np.flatnonzero(each.causal)
        ]
        shares = (
            1 - sure.mean(),
            np.mean([causal[members].any() for members, causal in sets]),
            np.mean(caught),
        )
        rows.append(
            [
                method,
                len(sure),
                len(sets),
                *(f"{share:.1%}" for share in shares),
                float(np.median([len(members) for members, _ in sets])),
            ]
        )
    header = [
        "method",
        "above 0.9",
        "sets",
        "false above 0.9",
        "sets with a true effect",
        "power",
        "median size",
    ]
    table(f"{len(found)} traits on windows of {WIDTH} variants: {name}", header, rows)


def _draw(results: dict[str, list[Found]]) -> None:
    from matplotlib.figure import Figure

    ax = Figure((5, 4), layout="constrained").subplots()
    ax.plot([0, 1], [0, 1], color="0.7", linewidth=1)
    for method, found in results.items():
        inclusion, causal = (
            np.ravel([each.inclusion for each in found]),
            np.ravel([each.causal for each in found]),
        )
        bins = np.digitize(inclusion, [0.02, 0.1, 0.3, 0.6, 0.9])
        counts = np.bincount(bins)
        claimed, true = (
            np.bincount(bins, values)[counts >= 10] / counts[counts >= 10] for values in (inclusion, causal)
        )
        ax.errorbar(
            claimed,
            true,
            np.sqrt(true * (1 - true) / counts[counts >= 10]),
            marker="o",
            markersize=4,
            label=method,
        )
    ax.set(xlabel="inclusion", ylabel="share of the variants that are causal")
    ax.legend(frameon=False)
    ax.figure.savefig(FIGURE, dpi=110)  # type: ignore[union-attr]
