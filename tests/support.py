"""Small inputs with known answers, and checks that several test files share."""

import contextlib

import jax
import numpy as np
import pytest

a, b, c = np.array([[1.0, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]])
H = np.column_stack([a, b, c])
Y = 10 + 3 * a + b

DENSEST = "ignore:select=.* chose the densest"


def normal(rows, features, seed=0):
    """Standard normal columns, and their generator."""
    generator = np.random.default_rng(seed)
    return generator.normal(size=(rows, features)), generator


def least_squares_t(X, y):
    design = np.c_[X, np.ones(len(X))]
    coef, rss = np.linalg.lstsq(design, y)[:2]
    return (coef / np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * rss / (len(X) - len(coef))))[:-1]


def stack(array, times=2):
    return np.concatenate([array] * times)


@contextlib.contextmanager
def compilations():
    """Collect one entry for each program that XLA compiles."""
    seen = []

    def listen(event, duration, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def quick(values, *chosen):
    """Parameters of which all but the `chosen` are left to `make thorough`."""
    return [pytest.param(value, marks=() if value in chosen else pytest.mark.thorough) for value in values]


def retune(monkeypatch, record="cpu", **values):
    """Change the tuning for one test, so that a small problem takes a large one's branches."""
    changes = (f"{name}={value}" for name, value in values.items())
    monkeypatch.setenv("SPARSEJAX_TUNING", ",".join([record, *changes]))
