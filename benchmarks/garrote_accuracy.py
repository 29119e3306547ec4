"""The garrote's accuracy, beside the published algorithm and a cross-validated lasso, on the same draws."""

import warnings

import numpy as np
from sklearn.linear_model import LassoCV
from sklearn.model_selection import KFold
from threadpoolctl import threadpool_limits

import sparsejax as sj
from benchmarks import workloads
from benchmarks.measure import Settings, table
from benchmarks.published_garrote import PublishedGarrote

# The features with an effect of 1, and the correlation of neighbours, in Kappen and Gómez's examples.
EXAMPLES = {1: ([0], 0.0), 2: ([0, 1, 4, 9, 49], 0.5)}


def run(settings: Settings) -> None:
    settings.run(examples=_examples, lasso=_beside_lasso)


def _examples(settings: Settings) -> None:
    rows = []
    for example in EXAMPLES:
        ours, published = compare_on_example(example, draws=200)
        for name, scores in {"ours": ours, "published": published, "difference": ours - published}.items():
            errors = scores.std(axis=0, ddof=1) / np.sqrt(len(scores))
            rows.append([example, name, *map("{:.3f} ± {:.3f}".format, scores.mean(axis=0), errors)])
    header = ["example", "method", "test MSE", "selected", "coefficient error"]
    table("The published examples: mean ± standard error of 200 draws", header, rows)


def _beside_lasso(settings: Settings) -> None:
    rows = []
    for name in ("poster", "mice"):
        label, X, _, _ = workloads.load(name, settings.data)
        garrote, lasso = np.mean([compare_with_lasso(X, seed) for seed in range(settings.repeats)], axis=0)
        rows.append([label, garrote, lasso, garrote / lasso])
    title = (
        f"Coefficient error with 20 simulated effects, tuned by 5-fold CV: mean of {settings.repeats} draws"
    )
    table(title, ["X", "VariationalGarrote", "LassoCV", "ratio"], rows)


def compare_on_example(example: int, draws: int) -> np.ndarray:
    """Test MSE, features selected and ‖v − w‖₁, for our path and then the published one: (2, draws, 3).

    Each trains on 50 rows with its own grid, chooses γ on 50 more, and is tested on 400.
    """
    active, correlation = EXAMPLES[example]
    effects = np.isin(np.arange(100), active)
    scores = []
    for seed in range(draws):
        X, y, coef = sj.datasets.make_regression(
            500, 100, effects=effects, correlation=correlation, seed=seed
        )
        ours, baseline = sj.garrote_path(X[:50], y[:50]), PublishedGarrote(X[:50], y[:50])
        with threadpool_limits(1):  # Threads only slow a solve of this size.
            theirs = baseline.path(baseline.gammas())
        for path, usable in ((ours, ours.converged), (theirs, np.isfinite(theirs.free_energy))):
            errors = (np.asarray(path.coef) @ X.T + np.asarray(path.intercept)[:, None] - y) ** 2
            best = np.argmin(np.where(usable, errors[:, 50:100].mean(axis=1), np.inf))
            selected = np.sum(np.asarray(path.inclusion)[best] > 0.5)
            scores.append(
                [errors[best, 100:].mean(), selected, np.abs(np.asarray(path.coef)[best] - coef).sum()]
            )
    return np.reshape(scores, (draws, 2, 3)).swapaxes(0, 1)


def compare_with_lasso(X: np.ndarray, seed: int) -> tuple[float, float]:
    """‖v − w‖₁ of the garrote at its defaults, and of scikit-learn's lasso on the same folds."""
    y, coef = workloads.random_effects(X, seed)
    X = X.astype(np.float32)
    garrote = sj.VariationalGarrote(progress=False).fit(X, y)
    with warnings.catch_warnings(action="ignore"):  # Its densest points, never the best, may not converge.
        lasso = LassoCV(eps=0.02, alphas=40, tol=1e-3, cv=KFold(5, shuffle=True, random_state=0)).fit(X, y)
    return np.abs(garrote.coef_ - coef).sum(), np.abs(lasso.coef_ - coef).sum()
