"""The Variational Garrote's fixed-point equations (Kappen and Gómez, 2014), at two products with X a step.

Each feature has an effect w and a switch, which is on with probability m. Columns and y have unit length.
With γ the prior log-odds of a switch, σ² the noise variance and r = y − X(m w), the equations are

    (1)  m = sigmoid(γ + N w² / 2σ²)
    (2)  w = Xᵀr + m w
    (3)  σ² = ‖r‖² + Σ m (1 − m) w²

Unit length absorbs the usual 1/N: ‖r‖² is the unexplained share of y's variance, and σ² is in that unit.
Equation (1) always holds here, so the unknowns are w and σ². The other two hold where the free energy

    F = (N/2) (E/σ² + ln 2πσ²) − Σ γ m − Σ entropy(m)

is stationary, E being the right side of (3). Never dividing by m is what keeps float32 finite.

Effects that share a switch (`core.switches`) change only equation (1), in which N w² / 2σ² is summed over
them. A group's columns are made orthonormal, and each target has its own r and σ², so (2) and (3) stand.
"""

from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.linalg import epsilon
from sparsejax.core.problem import Problem
from sparsejax.core.switches import Switches


class State(NamedTuple):
    effect: Array  # (D,) w; or (D, T) for T targets,
    noise: Array  # and σ², which is then (T,).


class Fit(NamedTuple):
    """The terms that depend on X, at the coefficients m w. `engines.mean_field.model` computes them."""

    fitted: Array  # (N,) X(m w).
    correlation: Array  # (D,) Xᵀr.
    rss: Array  # ‖r‖².


class Evaluation(NamedTuple):
    fit: Fit
    inclusion: Array  # (D,) m, by equation (1),
    switch_variance: Array  # (D,) and m (1 − m).
    update: Array  # (D,) the change in w that equation (2) asks for.
    expected_rss: Array  # E, the σ² that equation (3) asks for.
    free_energy: Array


def log_odds(problem: Problem, prior: Array, state: State, switches: Switches | None = None) -> Array:
    """(D,) the log-odds that each switch is on, by equation (1); or (D, 1) for several targets."""
    evidence = state.effect**2 * (problem.samples / (2 * state.noise))
    return prior + (evidence if switches is None else switches.pooled(evidence))


def misfit(problem: Problem, expected_rss: Array, noise: Array) -> Array:
    """The first term of F: minus the expected log-likelihood."""
    return problem.samples / 2 * (expected_rss / noise + jnp.log(2 * jnp.pi * noise))


def evaluate(
    fit_of: Callable[[Array], Fit],
    problem: Problem,
    prior: Array,
    state: State,
    switches: Switches | None = None,
) -> Evaluation:
    """Evaluate the three equations, and F, at `state`. `prior` (D,) is γ."""
    chex.assert_shape(state.effect, problem.scale.shape[::-1])
    effect, odds = state.effect, log_odds(problem, prior, state, switches)
    free = problem.free if switches is None else switches.free

    # `smaller` is min(m, 1 − m), which keeps its digits where m rounds to 1.
    smaller = jax.nn.sigmoid(-jnp.abs(odds)) * free
    inclusion = jnp.where(odds > 0, 1 - smaller, smaller) * free
    switch_variance = smaller * (1 - smaller)
    entropy = smaller * jnp.abs(odds) - jnp.log1p(-smaller)  # −m ln m − (1 − m) ln(1 − m)

    # Subnormal numbers would make the products with X several times slower.
    fit = fit_of(jnp.where(inclusion > epsilon(effect) ** 3, inclusion * effect, 0))
    update = fit.correlation - (1 - inclusion) * effect  # Xᵀr + m w − w
    expected_rss = fit.rss + jnp.sum(switch_variance * effect**2, axis=0)
    of_data, of_switches = misfit(problem, expected_rss, state.noise), prior * inclusion + entropy
    if switches is not None:
        of_data, of_switches = jnp.sum(of_data), switches.share * of_switches
    free_energy = of_data - jnp.sum(of_switches)
    return Evaluation(fit, inclusion, switch_variance, update, expected_rss, free_energy)
