"""Simulated outcomes, and each loss in plain float64 NumPy."""

import numpy as np
from scipy.special import expit, softmax

import sparsejax as sj

X, SIGNAL, COEF = sj.datasets.make_regression(
    120, 10, effects=[1, -1, 0.5] + [0] * 7, correlation=0.4, noise=0
)
RNG = np.random.default_rng(0)
OFFSET = RNG.normal(0, 0.5, 120)
COUNTS = RNG.poisson(np.exp(SIGNAL / 2 + OFFSET)).astype(float)
TIME, EVENT = np.ceil(10 * RNG.exponential(np.exp(-SIGNAL))), RNG.random(120) < 0.7  # With ties.
LABELS = (np.c_[SIGNAL, X[:, 3], 0 * SIGNAL] + RNG.gumbel(size=(120, 3))).argmax(axis=1)
ARGUMENTS = {
    "logistic": {"y": 1.0 * (LABELS == 0), "offset": OFFSET},
    "poisson": {"y": COUNTS, "offset": OFFSET},
    "multinomial": {"y": np.eye(3)[LABELS]},
    "cox": {"y": TIME, "event": EVENT},
}


def partial_likelihood(time, event, linear):
    at_risk = time[:, None] <= time
    return np.sum(event * (linear - np.log(at_risk @ np.exp(linear))))


def residual(loss, linear, y, offset=0, event=None):
    """Minus the gradient of the summed loss: (N,), or (K, N)."""
    linear = linear + offset
    if loss == "cox":
        chances = (y[:, None] <= y) * np.exp(linear)
        return event - event @ (chances / chances.sum(axis=1, keepdims=True))
    return y.T - {"logistic": expit, "poisson": np.exp, "multinomial": lambda x: softmax(x, axis=0)}[loss](
        linear
    )
