"""The study's tables, with the figures that Kappen and Gómez published in brackets."""

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.measure import table

# By case and method: test MSE, features selected and error, as far as the paper gives them.
PUBLISHED = {
    ("example 1", "garrote"): ("1.01", "1.20", "0.31"),
    ("example 1", "paired mean field"): ("", "", "0.33"),
    ("example 1", "lasso"): ("1.17", "8.65", "0.80"),
    ("example 1", "ridge"): ("1.80", "", "3.97"),
    ("example 2", "garrote"): ("1.15", "5.05", "0.83"),
    ("example 2", "paired mean field"): ("", "", "0.67"),
    ("example 2", "lasso"): ("1.48", "16.30", "2.08"),
    ("example 2", "ridge"): ("3.46", "", "11.09"),
    ("w = (2, 3, 0)", "garrote"): ("", "", "0.05"),
    ("w = (2, 3, 0)", "lasso"): ("", "", "0.19"),
    ("w = (2, 3, 0)", "ridge"): ("", "", "0.64"),
    ("w = (-2, 3, 0)", "garrote"): ("", "", "0.00"),
}


def shrinkage(results: pd.DataFrame) -> None:
    """Check the garrote against m = sigmoid(γ + (N/2) ρ/(1 − ρm)), at γ = −10 and N = 100."""
    garrote = results.query("method == 'garrote' and slope > 0")
    inclusion, explained = garrote["estimate"] / garrote["slope"], 1 - 1 / (1 + garrote["slope"] ** 2)
    residual = inclusion - expit(-10 + 50 * explained / (1 - explained * inclusion))
    table("One feature", ["largest departure of m from its equation"], [[np.abs(residual).max()]])


def cases(results: pd.DataFrame) -> None:
    measures = ["test MSE", "selected", "error"]
    for case, draws in results.groupby("case", sort=False):
        rows, garrote = [], draws.query("method == 'garrote'")["error"].to_numpy()
        for method, own in draws.groupby("method", sort=False):
            published = PUBLISHED.get((case, method), ("", "", ""))
            cells = [
                _mean(own[name]) + f" [{theirs}]" * bool(theirs)
                for name, theirs in zip(measures, published, strict=True)
            ]
            cells += [_mean(own["error"] - garrote, "+"), f"{own['exact support'].mean():.0%}"]
            rows.append([method, *cells, *([f"{own['third'].max():.3f}"] if "third" in own else [])])
        header = ["method", *measures, "error − garrote's", "exact support"]
        header += ["largest third coefficient"] * ("third" in draws)
        table(f"{case}: mean ± standard error of {len(garrote)} draws [published]", header, rows)
    _unconverged(results)


def sample_sizes(results: pd.DataFrame) -> None:
    for (inputs, active), draws in results.groupby(["inputs", "active"]):
        _against(f"{inputs}, {active} effects: mean ROC area", draws, "samples", "ROC area", "{:.2f}")
        _against(f"{inputs}, {active} effects: mean error", draws, "samples", "error", "{:.0f}")
    _unconverged(results)


def features(results: pd.DataFrame) -> None:
    for measure in ("error", "selected", "test MSE"):
        _against(f"Five effects: mean {measure}", results, "features", measure, "{:.2f}")
    _unconverged(results)


def time(results: pd.DataFrame) -> None:
    results = results.assign(milliseconds=1000 * results["seconds"])
    _against("Milliseconds for one draw's path", results, "features", "milliseconds", "{:.1f}")


def _mean(values: pd.Series, sign: str = "") -> str:
    return f"{values.mean():{sign}.2f} ± {values.sem():.2f}"


def _against(title: str, results: pd.DataFrame, across: str, measure: str, layout: str) -> None:
    means = results.pivot_table(measure, "method", across, sort=False)
    rows = [[method, *map(layout.format, row)] for method, row in means.iterrows()]
    table(title, [across, *means.columns], rows)


def _unconverged(results: pd.DataFrame) -> None:
    for method, converged in results.groupby("method", sort=False)["converged"]:
        if not converged.all():
            print(f"\n{method}: {(~converged).sum()} of {len(converged)} chosen points ran out of steps.")


TABLES = {
    "shrinkage": shrinkage,
    "examples": cases,
    "inconsistent": cases,
    "gaussian": sample_sizes,
    "snps": sample_sizes,
    "features": features,
    "time": time,
}
