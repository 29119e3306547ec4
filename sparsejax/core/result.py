"""The result that every path function returns, and the one way to finish it."""

import dataclasses
from typing import Any, ClassVar, TypeVar, dataclass_transform

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.designs.base import Source
from sparsejax.core.designs.placing import as_matrix, product
from sparsejax.core.device.compiling import kernel
from sparsejax.core.lanes import select
from sparsejax.core.problem import Problem
from sparsejax.core.status import Status
from sparsejax.data.columns import fingerprint
from sparsejax.data.tables import column_labels, is_traced

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def result(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass and a pytree that `jax.export` can serialise.

    Pickles name a result by its module and class, so one that moves needs a line in `sparsejax.moved`.
    """
    cls = jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))
    return jax.export.register_pytree_node_serialization(
        cls,
        serialized_name=f"sparsejax.{cls.__name__}",
        serialize_auxdata=lambda _: b"",
        deserialize_auxdata=lambda _: (),
    )


@result
class Path:
    """L fitted models over D features: the base class of every result, for annotations.

    With T targets, every field has a leading axis T.

    Attributes:
        coef: (L, D), in the units of X and y; or (L, K, D) for K classes.
        intercept: (L,), or (L, K).
        support: (L, D), true for the selected features.
        status: (L,) values of `Status`.
    """

    coef: Array
    intercept: Array
    support: Array
    status: Array
    # (D,) what a missing call counts as, if the fit was on genotypes. Older pickles take the default.
    _fill: Any = dataclasses.field(default=None, kw_only=True, repr=False)
    # (2,) of the labels of the columns and of the counted alleles, if X had either.
    _fingerprints: Any = dataclasses.field(default=None, kw_only=True, repr=False)
    # (L,) the share of y's variance in a polygenic background, if one was fitted.
    _background: Any = dataclasses.field(default=None, kw_only=True, repr=False)
    _not_by_feature: ClassVar[tuple[str, ...]] = ("intercept",)  # Other fields with a third axis end in D.
    _grid: ClassVar[str | None] = None  # The field that holds the tuning values.
    _measure: ClassVar[str | None] = None  # The field that says how far a point is from converging.
    _attributes: ClassVar[tuple[str, ...]] = ()  # Further fields that an estimator shows, as `name_`.

    @property
    def converged(self) -> Array:
        """(L,), true where the status is `Status.CONVERGED`."""
        return self.status == Status.CONVERGED.value

    def predict(self, X: Any) -> Array:
        """The linear predictor of every model for the rows of X: (L, rows), or (L, K, rows), with no offset.

        Labelled columns must be those that were fitted, in their order. An estimator can match others by id.
        """
        own, given = self._fingerprints, fingerprints(X)
        if own is not None and given is not None and not is_traced(own):
            own = np.asarray(own).reshape(-1, len(given))
            if ((own != given) & (own > 0) & np.greater(given, 0)).any():
                raise ValueError(
                    "The columns of X are not those that the path was fitted on: their names, order or "
                    "counted alleles differ. Select the same ones, or use an estimator, which matches "
                    "variants by id."
                )
        if isinstance(X, Source):
            X._require_covariates()
        X, features = as_matrix(X), self.coef.shape[-1]
        if X.ndim != 2 or X.shape[1] != features:
            raise ValueError(
                f"X has shape {X.shape}, but the path was fitted on {features} features. "
                f"Pass an array of shape (rows, {features})."
            )
        linear = product(X, self.coef, self._fill)
        if isinstance(linear, Array):
            return _add(linear, self.intercept)
        return linear + self.intercept[..., None]


def fingerprints(X: Any) -> list[int] | None:
    found = [fingerprint(column_labels(X)), fingerprint(X._alleles if isinstance(X, Source) else None)]
    return found if any(found) else None


@kernel()
def _add(linear: Array, intercept: Array) -> Array:
    return linear + intercept[..., None]


def finish(
    problem: Problem,
    coef: Array,
    status: Array,
    max_size: int | None,
    inclusion: Array | None = None,
    each_output: Any = None,
    **more: Array,
) -> dict[str, Array]:
    """The fields of one problem's result, from the plain problem's coefficients (L, *outputs, D).

    The support is where `coef` is not 0, or where an `inclusion` is above 1/2. A point with more than
    `max_size` features is cut down to its largest. An invalid one is all zeros, in `more` (L,) too.
    Outputs that have rows of their own are restored by the `Problem`s in `each_output`.
    """
    chex.assert_shape(coef, (len(status), ..., len(problem.scale)))
    valid, outputs = status != Status.INVALID_INPUT, tuple(range(1, coef.ndim - 1))
    if max_size is not None:
        size = jnp.linalg.norm(coef, axis=outputs) if outputs else jnp.abs(coef)
        selected = size > 0 if inclusion is None else inclusion > 0.5
        over = valid & (selected.sum(axis=1) > max_size)
        status = jnp.where(over, Status.MAX_SIZE, status)
        stays = ~over[:, None] | (jnp.argsort(jnp.argsort(-size * selected)) < max_size)
        coef = coef * jnp.expand_dims(stays, outputs)
        inclusion = None if inclusion is None else inclusion * stays
    if each_output is None:
        coef, intercept = problem.restore(coef)
    else:
        coef, intercept = jax.vmap(Problem.restore, (0, 1), 1)(each_output, coef)
    if inclusion is not None:
        more["inclusion"] = inclusion.at[:, problem.kept].set(1)
    fields = {"coef": coef, "intercept": intercept} | more
    fields = select(valid, fields, jax.tree.map(jnp.zeros_like, fields))
    support = (fields["coef"] != 0).any(axis=outputs) if inclusion is None else fields["inclusion"] > 0.5
    return fields | {"support": support, "status": status.astype(jnp.int32)}


def at_floor(problem: Problem, status: Array, touches: Array) -> Array:
    """The status of fits whose noise variance `touches` the least that their method can resolve.

    Small effects may hide below that in float32. In float64 the fit is taken to be exact.
    """
    hides = (problem.scale.dtype == np.float32) & (problem.target_scale > 0) & touches
    return jnp.where(hides & (status <= Status.MAX_STEPS), Status.ILL_CONDITIONED, status)
