"""Where a loss that is convex in each row's η is least, found by bisection so that no scale is assumed."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.device.buckets import round_up
from sparsejax.core.device.compiling import kernel
from sparsejax.core.device.hardware import in_float64

WORST = 1e100  # An error far above any model's, and with a finite square.


def bisect(holds: Callable[[Array], Array], low: Array, high: Array, steps: int) -> tuple[Array, Array]:
    """Narrow down where `holds` turns false, between positive ends. Each step halves their logarithms' gap.

    >>> [round(float(end), 3) for end in bisect(lambda x: x**2 < 2, jnp.array(1e-9), jnp.array(1e9), 20)]
    [1.414, 1.414]
    """

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = jnp.sqrt(ends[0]) * jnp.sqrt(ends[1])
        below = holds(middle)
        return jnp.where(below, middle, ends[0]), jnp.where(below, ends[1], middle)

    return lax.fori_loop(0, steps, halve, (low, high))


def gradient_in_domain(loss: Any, y: Any, linear: Array) -> Array:
    """NaN where the value is not finite. That of a logarithm, say, goes on below 0."""
    finite = jnp.isfinite(loss.value(y, linear))
    return jnp.where(finite[..., None, :] if loss.has_outputs else finite, loss.gradient(y, linear), jnp.nan)


def perfect_fit(loss: Any, y: Any, start: Array) -> Array:
    """The η at which each row's loss stops falling. It must be finite at `start`."""
    downhill = -jnp.sign(loss.gradient(y, start))

    def falls(distance: Array) -> Array:
        return downhill * gradient_in_domain(loss, y, start + downhill * distance) < 0

    return start + downhill * _bisect_everywhere(falls, start)[0]


def excess(loss: Any, y: np.ndarray, linear: np.ndarray) -> np.ndarray:
    """How far the loss of each row in L models is above that of a perfect fit: (L, N), in float64."""
    with in_float64():
        return np.asarray(_excess(loss, y, linear))


def inverse_link(loss: Any, linear: np.ndarray) -> np.ndarray:
    """The y that each η fits perfectly; or η itself, for a loss of the residual y − η or of the margin yη."""
    padded = np.resize(linear, round_up(linear.size, 1, 256)).astype(float)
    with in_float64():
        return np.array(_inverse_link(loss, padded))[: linear.size].reshape(linear.shape)


@kernel()
def _excess(loss: Any, y: Array, linear: Array) -> Array:
    values = jnp.nan_to_num(loss.value(y, linear), nan=WORST).clip(max=WORST)
    if not loss.separable:
        return values
    best = values.argmin(axis=0).reshape(*[1] * (linear.ndim - 1), -1)
    least = loss.value(y, perfect_fit(loss, y, jnp.take_along_axis(linear, best, axis=0)[0]))
    return values - jnp.where(jnp.abs(least) < WORST, least, 0)  # A row's loss may fall for ever.


@kernel()
def _inverse_link(loss: Any, linear: Array) -> Array:
    probes, tiny = jnp.array([0.5, 2, 3]), 1 / _farthest(linear)
    of_residual = jnp.ptp(loss.gradient(probes, probes)) == 0
    of_margin = jnp.all(loss.gradient(0 * probes, probes) == 0)

    sides = jnp.array([[1.0], [-1.0]])
    both = linear + 0 * sides
    first = jnp.sign(loss.gradient(sides * tiny + 0 * both, both))
    size = _bisect_everywhere(lambda size: first * loss.gradient(sides * size, both) >= 0, both)[1]
    found = (first * loss.gradient(sides * size, both) < 0) & ~(of_residual | of_margin)
    return jnp.where(found[0], size[0], jnp.where(found[1], -size[1], linear))


def _bisect_everywhere(holds: Callable[[Array], Array], like: Array) -> tuple[Array, Array]:
    """Over most of the dtype's range, and to all its digits."""
    high = jnp.full_like(like, _farthest(like))
    return bisect(holds, 1 / high, high, jnp.finfo(like.dtype).bits)


def _farthest(like: Array) -> float:
    return float(jnp.finfo(like.dtype).max) ** 0.75
