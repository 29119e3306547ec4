"""The horseshoe by the plainest Gibbs sampler, in float64 (Makalic and Schmidt, 2016)."""

import numpy as np


def horseshoe_draws(X, y, count):
    spread, rng = X.std(axis=0), np.random.default_rng(0)
    Z, y, (rows, features) = (X - X.mean(axis=0)) / spread, y - y.mean(), X.shape
    local, shared, noise, draws = np.ones(features), 1.0, y.var(), []
    for _ in range(count):
        lower = np.linalg.cholesky(Z.T @ Z + np.diag(1 / (shared * local)))
        coef = np.linalg.solve(
            lower.T, np.linalg.solve(lower, Z.T @ y) + np.sqrt(noise) * rng.normal(size=features)
        )
        noise = (
            (np.sum((y - Z @ coef) ** 2) + np.sum(coef**2 / local) / shared)
            / 2
            / rng.gamma((rows - 1 + features) / 2)
        )
        local = (
            rng.exponential(size=features) / (1 + 1 / local) + coef**2 / (2 * shared * noise)
        ) / rng.exponential(size=features)
        shared = (rng.exponential() / (1 + 1 / shared) + np.sum(coef**2 / local) / (2 * noise)) / rng.gamma(
            (features + 1) / 2
        )
        draws.append(coef / spread)
    return np.array(draws[count // 10 :])
