"""Minimising ½ bᵀGb − cᵀb plus a penalty exactly, over a few features.

Coefficients are (features, *outputs), and G is over all of them in that order.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg.lapack import dposv

from sparsejax.penalties.elastic_net import ElasticNet
from sparsejax.penalties.group import GroupNorms

SLACK = 1e-7  # Of a feature's penalty: a push that exceeds it by less is ignored.
NEWTON_STEPS, SHORTEST_STEP = 50, 1e-6


class Entrywise(NamedTuple):
    """Σ weight |b| + ridge b²/2 within bounds. Each field has the shape of the coefficients."""

    weights: np.ndarray
    ridge: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def of(cls, net: ElasticNet, shape: tuple[int, ...]) -> Self:
        return cls(*(_spread(field, shape) for field in (net.l1, net.l2, net.lower, net.upper)))

    def times(self, alpha: float) -> Self:
        return self._replace(weights=alpha * self.weights, ridge=alpha * self.ridge)

    def value(self, coef: np.ndarray) -> float:
        return float(np.sum(self.weights * np.abs(coef) + self.ridge * coef**2 / 2))

    def in_use(self, coef: np.ndarray) -> np.ndarray:
        return np.abs(_by_feature(coef)).max(axis=1) > 0

    def pushes(self, gradient: np.ndarray) -> np.ndarray:
        """(features,) how fast the objective falls as each leaves 0. `gradient` is minus the loss's."""
        allowed = np.where(gradient > 0, self.upper > 0, self.lower < 0)
        pushes = np.abs(gradient) * allowed - (1 + SLACK) * self.weights - 1e-15
        return pushes if pushes.ndim == 1 else pushes.max(axis=1)

    def minimize(self, gram: np.ndarray, covariance: np.ndarray, start: np.ndarray) -> np.ndarray:
        """By the active-set method of Osborne, Presnell and Turlach (2000).

        It solves for the coefficients in use with their signs held, stops where one would reach 0 or a bound,
        and then frees whichever other is pushed hardest.
        """
        (weights, ridge, lower, upper), coef = (field.ravel() for field in self), start.flatten()
        signs = np.sign(coef) * ((coef > lower) & (coef < upper))  # Of those that are free, and otherwise 0.
        gram = gram + np.diag(ridge) if ridge.any() else gram
        gradient, slack = covariance.ravel() - coef @ gram, SLACK * weights + 1e-15 * (1 + np.abs(coef).sum())
        for _ in range(20 * len(coef)):  # Rounding could make it cycle.
            if len(free := signs.nonzero()[0]):
                rows, own = gram.take(free, 0), coef[free]
                *_, step, failed = dposv(rows.take(free, 1), (gradient - weights * signs)[free])
                if failed:
                    break
                ends = np.where(step * signs[free] < 0, 0, np.where(step > 0, upper[free], lower[free]))
                lengths = np.divide(ends - own, step, out=np.full(len(free), np.inf), where=step != 0)
                length = lengths[first := lengths.argmin()]
                step *= min(length, 1)
                coef[free] = own + step
                gradient -= step @ rows
                if length < 1:
                    coef[free[first]], signs[free[first]] = ends[first], 0
                    continue
            # A coefficient that is held moves the way of its gradient, unless the penalty pulls it to 0.
            slope = np.sign(np.where(coef != 0, coef, gradient))
            force = gradient - weights * slope
            may_move = np.where(force > 0, coef < upper, coef > lower) & ((coef != 0) | (force * slope > 0))
            push = (np.abs(force) - slack) * (may_move & (signs == 0))
            if push[best := push.argmax()] <= 0:
                break
            signs[best] = slope[best]
        return coef.reshape(start.shape)


class Grouped(NamedTuple):
    """Σ weight ‖b_g‖ + ridge ‖b_g‖²/2 over groups g. Each field has an entry for each feature."""

    weights: np.ndarray
    ridge: np.ndarray
    group: np.ndarray

    @classmethod
    def of(cls, norms: GroupNorms, shape: tuple[int, ...]) -> Self:
        weights, ridge = (_spread(field, shape) for field in (norms.weight, norms.l2))
        group = np.arange(shape[0]) if norms.leader is None else np.asarray(norms.leader)
        return cls(_by_feature(weights)[group, 0], _by_feature(ridge)[:, 0], group)

    def times(self, alpha: float) -> Self:
        return self._replace(weights=alpha * self.weights, ridge=alpha * self.ridge)

    def value(self, coef: np.ndarray) -> float:
        sizes, squares = np.bincount(self.group)[self.group], np.sum(_by_feature(coef) ** 2, axis=1)
        return float(np.sum(self.weights * self._lengths(coef) / sizes + self.ridge * squares / 2))

    def in_use(self, coef: np.ndarray) -> np.ndarray:
        return self._lengths(coef) > 0

    def pushes(self, gradient: np.ndarray) -> np.ndarray:
        return self._lengths(gradient) - (1 + SLACK) * self.weights - 1e-15

    def minimize(self, gram: np.ndarray, covariance: np.ndarray, start: np.ndarray) -> np.ndarray:
        """By Newton's method on each group's length η, which needs weights above 0.

        Since ‖b‖ is the least of (‖b‖²/η + η)/2 over η ≥ 0, the coefficients for given lengths are a ridge
        fit. What that leaves of the objective is smooth and convex in the lengths, right down to 0.
        """
        _, first, group = np.unique(self.group, return_index=True, return_inverse=True)
        outputs, weights, covariance = start[0].size, self.weights[first], covariance.ravel()
        group, gram = group.repeat(outputs), gram + np.diag(self.ridge.repeat(outputs))
        is_member = group == np.arange(len(first))[:, None]
        zeros = np.zeros(len(first))
        positive = Entrywise(zeros, zeros, zeros, zeros + np.inf)

        def ridge_fit(lengths: np.ndarray) -> _RidgeFit:
            used = np.flatnonzero(lengths[group])
            system = gram[used][:, used] + np.diag(weights[group[used]] / lengths[group[used]])
            coef = np.zeros(len(group))
            coef[used] = _solve(system, covariance[used])
            return _RidgeFit(lengths, coef, (weights @ lengths - covariance @ coef) / 2, used, system)

        fit = ridge_fit(self._lengths(start)[first])
        for _ in range(NEWTON_STEPS):
            forces = is_member * (covariance - gram @ fit.coef) / np.where(weights > 0, weights, 1)[:, None]
            excess = np.sum(forces**2, axis=1) - 1
            if np.where(fit.lengths > 0, np.abs(excess), excess).max() <= 2 * SLACK:
                break
            responses = forces @ gram
            hessian = responses @ forces.T - responses[:, fit.used] @ _solve(
                fit.system, responses.T[fit.used]
            )
            hessian += np.diag(1e-10 * np.diag(hessian) + 1e-300)
            wanted = positive.minimize(hessian, hessian @ fit.lengths + weights * excess / 2, fit.lengths)
            share, tried = 1.0, ridge_fit(wanted)
            while tried.objective > fit.objective + 1e-14 and share > SHORTEST_STEP:
                share /= 4
                tried = ridge_fit(fit.lengths + share * (wanted - fit.lengths))
            if share <= SHORTEST_STEP:
                break
            # The lengths of these coefficients are better still, and far better where one must grow manyfold.
            fit = tried if share < 1 else ridge_fit(np.sqrt(is_member @ tried.coef**2))
        return fit.coef.reshape(start.shape)

    def _lengths(self, values: np.ndarray) -> np.ndarray:
        """(features,) the length of each one's group."""
        return np.sqrt(np.bincount(self.group, np.sum(_by_feature(values) ** 2, axis=1)))[self.group]


class _RidgeFit(NamedTuple):
    lengths: np.ndarray
    coef: np.ndarray
    objective: float
    used: np.ndarray  # The coefficients whose group has a length,
    system: np.ndarray  # and the matrix that they were solved with.


def _solve(matrix: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return dposv(matrix, targets)[1] if len(matrix) else targets


def _by_feature(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), -1)


def _spread(column: Any, shape: tuple[int, ...]) -> np.ndarray:
    """A penalty's field, which has a last axis of lanes or is absent, for each coefficient."""
    return np.zeros(shape) + (0 if column is None else np.asarray(column)[..., 0])
