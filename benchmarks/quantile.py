"""The quantile lasso beside scikit-learn's linear program. The first seed draws the data."""

import functools
from typing import Any

import numpy as np
from sklearn.linear_model import QuantileRegressor
from sklearn.metrics import mean_pinball_loss

import sparsejax as sj
from benchmarks.measure import Settings, clock, table

ROWS, FEATURES, QUANTILE = 5000, 200, 0.9
DEPTHS = (0.1, 0.01)  # α over the least that gives the empty model.


def run(settings: Settings) -> None:
    seed, loss = settings.seeds[0], sj.Quantile(QUANTILE)
    X, signal, _ = sj.datasets.make_regression(
        2 * ROWS, FEATURES, effects=10, correlation=0.5, noise=0, seed=seed
    )
    y = signal + np.random.default_rng(seed).standard_t(3, len(X))
    (X, new_X), (y, new_y) = np.split(X.astype(np.float32), 2), np.split(y, 2)

    def objective(alpha: float, coef: Any, intercept: Any) -> float:
        coef = np.ravel(coef).astype(float)
        return mean_pinball_loss(y, X @ coef + np.ravel(intercept), alpha=QUANTILE) + alpha * abs(coef).sum()

    rows, largest = [], float(sj.lasso_path(X, y, loss=loss, max_size=1).alphas[0])
    for depth in DEPTHS:
        alpha = depth * largest
        fit = functools.partial(sj.lasso_path, X, y, alpha, loss=loss)
        first, (seconds, path) = clock(fit).seconds, clock(fit)
        theirs, peer = clock(functools.partial(QuantileRegressor(quantile=QUANTILE, alpha=alpha).fit, X, y))
        excess = (
            objective(alpha, path.coef, path.intercept) / objective(alpha, peer.coef_, peer.intercept_) - 1
        )
        rows.append([depth, int(path.support.sum()), first, seconds, theirs, theirs / seconds, excess])
    header = ["α over the largest", "features", "first call, s", "warm, s", "scikit-learn, s", "over ours"]
    table(f"One α on {ROWS:,} × {FEATURES}", [*header, "our objective over the exact, less 1"], rows)

    seconds, model = clock(lambda: sj.Lasso(loss=loss, progress=False).fit(X, y))
    row = [seconds, len(model.scores_), np.mean(new_y < model.predict(new_X))]
    table(f"The tuned {QUANTILE} quantile", ["first call, s", "points", "new y below the prediction"], [row])
