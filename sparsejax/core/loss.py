"""What a loss must offer. The losses themselves are in `sparsejax.losses`."""

import abc
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.linalg import epsilon, inner
from sparsejax.core.perfect_fit import excess, inverse_link
from sparsejax.core.pytree import Pytree


class Outcome(NamedTuple):
    """What was observed of each row. The last axis of every field runs over the rows."""

    y: Any  # (N,), or (K, N) for K outputs.
    offset: Any = None  # Added to the linear predictor.
    event: Any = None  # For a time y, whether it ended in the event,
    strata: Any = None  # its stratum, as a whole number below N,
    entry: Any = None  # and the time after which it was at risk.


class Loss(Pytree, abc.ABC):
    """A loss that is convex in the linear predictor η. Pass an instance of a subclass as `loss=`.

    A subclass lists its parameters as annotated fields, and writes `value` with `jax.numpy`. That is all
    that a fit needs, under any link and at any scale of y. It may also write `gradient`, `curvature` and
    `mean`, in exact or quicker forms.

    >>> import jax.numpy as jnp, sparsejax as sj
    >>> class Expectile(sj.Loss):
    ...     share: float
    ...     def value(self, y, linear):
    ...         return jnp.where(y > linear, self.share, 1 - self.share) * (y - linear) ** 2
    >>> round(float(sj.lasso_path([[0], [0]], [0, 1], 1, loss=Expectile(0.8)).intercept[0]), 2)
    0.8
    """

    # Or "proportions", "counts", "amounts" (of 0 or more), "positive amounts", "classes" or "times".
    observes: ClassVar[str] = "numbers"
    # Whether its start, its steps and its dual are written for it. If not, `losses.measured` finds them.
    is_built_in: ClassVar[bool] = False
    quadratic: ClassVar[bool] = False  # Whether it is (y − η)² / 2, so that one Gram matrix serves a path.
    reads_moments: ClassVar[bool] = False  # Whether it sees X and y only through their means and covariances.
    additive: ClassVar[bool] = False  # Whether it depends on y − η alone, so that η has the units of y.
    separable: ClassVar[bool] = True  # Whether each η has a term of its own.
    has_straight_parts: ClassVar[bool] = False  # Whether the curvature may be 0. See `step_curvature`.
    has_kink: ClassVar[bool] = False  # Whether its slope jumps, so that Newton's method cannot fit it.
    # Whether `value` is half a deviance of y as it was observed, whose `dual` is at most Pearson's χ².
    is_exponential_family: ClassVar[bool] = False
    scores_rows_alone: ClassVar[bool] = True  # Whether `held_out` ignores the rows that were `seen`.
    has_outputs: ClassVar[bool] = False  # Whether each row has K values of η: (..., K, N).
    takes_gaps: ClassVar[bool] = False  # Whether an output's y may be NaN, for a cell that is missing.
    has_intercept: ClassVar[bool] = True  # False if a common shift of η changes nothing.
    error_name: ClassVar[str] = "loss"
    ratio_name: ClassVar[str | None] = None  # What the exponential of a coefficient is called.

    @property
    def can_separate(self) -> bool:
        """Whether it falls for ever along a direction that puts every row in order."""
        return self.observes in ("proportions", "classes", "times")

    @property
    def degree(self) -> float | None:
        """If y has a unit and η is a logarithm: multiplying y and its mean by c multiplies it by c^degree."""
        return None

    @abc.abstractmethod
    def value(self, y: Any, linear: Array) -> Array:
        """Each row's loss (..., N): half its deviance, or that plus any term in y alone."""

    def gradient(self, y: Any, linear: Array) -> Array:
        """The derivative of `value` in η."""
        return jax.grad(lambda linear: self.value(y, linear).sum())(linear)

    def curvature(self, y: Any, linear: Array) -> Array:
        """The second derivative. If the terms are not `separable`, a diagonal that bounds the Hessian."""
        return jax.grad(lambda linear: self.gradient(y, linear).sum())(linear)

    def step_curvature(self, y: Any, linear: Array) -> Array:
        """What sets the length of a step. With straight parts, that of a parabola that is nowhere below."""
        return self.curvature(y, linear)

    def increase(self, y: Any, linear: Array, shift: Array) -> Array:
        """How far `value` rises when η moves by `shift`."""
        return self.value(y, linear + shift) - self.value(y, linear)

    def dual(self, y: Any, linear: Array, residual: Array, scale: Array) -> Array:
        """Each row's share of the duality gap at the dual point `scale` × `residual`.

        It is 0 where that point is minus the gradient. The default is its expansion to second order.
        """
        curvature = jnp.maximum(self.curvature(y, linear), epsilon(linear) ** 0.5)
        terms = (scale * residual + self.gradient(y, linear)) ** 2 / (2 * curvature)
        return terms.sum(axis=-2) if self.has_outputs else terms

    def admits(self, y: Any) -> Any:
        """Whether y is in range, in NumPy or JAX."""
        return abs(y) < np.inf

    def bind(self, outcome: Outcome, shares: Array) -> Any:
        """The `y` that the other methods are given, for rows whose weights `shares` sum to 1."""
        return outcome.y

    def of_target(self, target: Any) -> Self:
        """The loss of one target, if its parameters have a value for each."""
        return self

    def typical(self, y: Any, outcome: Outcome) -> Array:
        """The outcome without any outliers. An `additive` loss is solved in units of its spread."""
        return outcome.y

    def null(self, y: Any, shares: Array) -> Array:
        """Roughly the η of the model that has only an intercept, in the shape of y."""
        return self.link(inner(y, shares))[..., None] * jnp.ones_like(shares)

    def identified(self, intercepts: Array) -> Array:
        """Of unpenalised coefficients (..., K, 1 + kept) that fit equally well, those to report."""
        return intercepts

    def contrasts(self, y: Any, columns: Array, weights: Array) -> Array:
        """`columns` (K, N), scaled by the roots of the shares, less any part that cannot change the loss.

        What is left should be as short as it can be under `weights`. Newton steps are then longer.
        """
        return columns

    def link(self, mean: Array) -> Array:
        """The finite η that predicts `mean`."""
        return mean

    def mean(self, linear: np.ndarray) -> np.ndarray:
        """The prediction of y, in NumPy: by default, the y that η fits perfectly."""
        of_one_number = self.separable and not self.has_outputs and type(self).bind is Loss.bind
        return inverse_link(self, linear) if of_one_number and not self.additive else linear

    def error(self, y: Any, linear: np.ndarray) -> np.ndarray:
        """What cross-validation averages over held-out rows, in NumPy."""
        return excess(self, y, linear)

    def held_out(self, outcome: Outcome, linear: np.ndarray, seen: np.ndarray, scored: np.ndarray) -> Any:
        """The mean `error` (L,) of L models over rows of weights `scored`, and its variance over those rows.

        `seen` weighs the other rows that the models were fitted on.
        """
        return weighted_moments(self.error(outcome.y, linear), scored)

    def deviance(self, error: np.ndarray, count: np.ndarray) -> np.ndarray:
        """Minus twice the log-likelihood of `count` rows with this mean `error`, up to a constant.

        Numbers and amounts have a dispersion that is estimated, and other outcomes one of 1.
        """
        has_unit = self.observes == "numbers" or self.degree is not None
        return count * np.log(error) if has_unit else 2 * count * error


def weighted_moments(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    shares = weights / (weights.sum() or 1)
    mean = np.einsum("ln,n->l", values, shares)
    return mean, np.einsum("ln,n->l", (values - mean[:, None]) ** 2, shares)
