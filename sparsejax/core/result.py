"""The result that every path function returns."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.linalg import inner
from sparsejax.core.status import Status

T = TypeVar("T")


@dataclass_transform(frozen_default=True)
def result(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass and a pytree that `jax.export` can serialise.

    Pickles name a result by its module and class, so neither may change.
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
    """L fitted models over D features. With T targets, every field has a leading axis T.

    Attributes:
        coef: (L, D), in the units of X and y.
        intercept: (L,).
        support: (L, D), true for the selected features.
        status: (L,) values of `Status`.
    """

    coef: Array
    intercept: Array
    support: Array
    status: Array

    @property
    def converged(self) -> Array:
        """(L,), true where the status is `Status.CONVERGED`."""
        return self.status == Status.CONVERGED.value

    def predict(self, X: Any) -> Array:
        """The linear predictor of every model for the rows of X: (L, rows)."""
        features = self.coef.shape[-1]
        if np.ndim(X) != 2 or np.shape(X)[1] != features:
            raise ValueError(
                f"X has shape {np.shape(X)}, but the path was fitted on {features} features. "
                f"Pass an array of shape (rows, {features})."
            )
        if isinstance(self.coef, np.ndarray) and not isinstance(X, Array):
            # An estimator's path may be float64, which JAX would round outside `enable_x64`.
            return self.coef @ np.asarray(X).T + self.intercept[..., None]
        return inner(jnp.asarray(self.coef), jnp.asarray(X, self.coef.dtype)) + self.intercept[..., None]
