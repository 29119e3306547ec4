"""The result that every path function returns."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

import jax
from jax import Array

from sparsejax.core.placing import as_matrix, product
from sparsejax.core.status import Status

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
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
    # (D,) what a missing call counts as, if the fit was on genotypes. Older pickles take the default.
    _fill: Any = dataclasses.field(default=None, kw_only=True, repr=False)

    @property
    def converged(self) -> Array:
        """(L,), true where the status is `Status.CONVERGED`."""
        return self.status == Status.CONVERGED.value

    def predict(self, X: Any) -> Array:
        """The linear predictor of every model for the rows of X: (L, rows).

        Columns are taken by position, those of genotypes too. It is estimators that match variants by id.
        """
        X, features = as_matrix(X), self.coef.shape[-1]
        if X.ndim != 2 or X.shape[1] != features:
            raise ValueError(
                f"X has shape {X.shape}, but the path was fitted on {features} features. "
                f"Pass an array of shape (rows, {features})."
            )
        return product(X, self.coef, self._fill) + self.intercept[..., None]
