"""The Variational Garrote as Kappen and Gómez describe it, in float64 NumPy and SciPy.

It is the baseline of the speed benchmark and the oracle of the tests. Each step is one Cholesky solve in the
smaller of the primal and dual forms, with the dual matrix built by a symmetric rank-k update.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.linalg.blas import dsyrk
from scipy.special import expit, logit, xlogy

MARGIN = 1e-10  # Keeps m off 0 and 1, where the linear systems divide by zero.


class Fit(NamedTuple):
    """A state, or with a leading axis a path of them."""

    coef: np.ndarray
    intercept: np.ndarray
    inclusion: np.ndarray
    free_energy: np.ndarray
    solves: np.ndarray


class PublishedGarrote:
    def __init__(self, X: np.ndarray, y: np.ndarray, noise_variance: float | None = None) -> None:
        self.x_mean, self.y_mean = X.mean(axis=0), y.mean()
        self.X, self.y = np.asfortranarray(X - self.x_mean), y - self.y_mean
        self.rows, self.features = X.shape
        self.variance = np.mean(self.X**2, axis=0)
        self.covariance = self.X.T @ self.y / self.rows
        self.gram = self.X.T @ self.X / self.rows if self.features < self.rows else None
        self.noise_variance = noise_variance

    def gammas(self) -> np.ndarray:
        """The published grid: 50 even steps from where every m is at most 0.001."""
        first = logit(0.001) - np.max(self.rows * self.covariance**2 / (2 * self.variance * self.y.var()))
        return np.linspace(first, 0.02 * first, 50)

    def path(self, gammas: np.ndarray, tol: float = 1e-3) -> Fit:
        """Go up an ascending grid and back down, with warm starts, and keep the lower free energy."""
        best: dict[int, Fit] = {}
        inclusion, solves = np.full(self.features, 0.001), np.zeros(len(gammas), int)
        for point in [*range(len(gammas)), *reversed(range(len(gammas)))]:
            fit = self.converge(gammas[point], inclusion, tol)
            solves[point] += fit.solves
            if self.interpolates(fit.inclusion):
                best.setdefault(point, fit._replace(free_energy=np.array(np.inf)))
                continue
            inclusion = fit.inclusion
            if point not in best or fit.free_energy < best[point].free_energy:
                best[point] = fit
        return Fit(*map(np.array, zip(*best.values(), strict=True)))._replace(solves=solves)

    def interpolates(self, inclusion: np.ndarray) -> bool:
        return self.features >= self.rows - 1 and inclusion.sum() >= self.rows / 2

    def converge(self, gamma: float, inclusion: np.ndarray, tol: float, max_solves: int = 5000) -> Fit:
        """Solve for w, move m part of the way to its update, and halve that part after a large move."""
        m, fraction, solves = np.clip(inclusion, MARGIN, 1 - MARGIN), 1.0, 0
        while True:
            w, solves = self.effects(m), solves + 1
            error = np.mean((self.y - self.X @ (m * w)) ** 2) + np.sum(self.variance * m * (1 - m) * w**2)
            noise = self.noise_variance or error
            change = expit(gamma + self.rows * w**2 * self.variance / (2 * noise)) - m
            if np.abs(change).max() < tol or self.interpolates(m) or solves == max_solves:
                break
            m = np.clip(m + fraction * change, MARGIN, 1 - MARGIN)
            if fraction * np.abs(change).max() > 0.1:
                fraction /= 2
        energy = self.rows / 2 * (error / noise + np.log(2 * np.pi * noise))
        energy += np.sum(xlogy(m, m) + xlogy(1 - m, 1 - m) - gamma * m)
        return Fit(m * w, self.y_mean - self.x_mean @ (m * w), m, energy, np.array(solves))

    def effects(self, m: np.ndarray) -> np.ndarray:
        if self.gram is not None:
            system = self.gram + np.diag(self.variance * (1 - m) / m)
            return cho_solve(cho_factor(system, overwrite_a=True, check_finite=False), self.covariance) / m
        scale = self.rows * self.variance * (1 - m)
        system = dsyrk(1.0, self.X * np.sqrt(m / scale))
        system[np.diag_indices(self.rows)] += 1
        residual = cho_solve(cho_factor(system, overwrite_a=True, check_finite=False), self.y)
        return self.X.T @ residual / scale
