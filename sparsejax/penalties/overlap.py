"""Groups that overlap (Jacob, Obozinski and Vert, 2009).

Each group has its own copy of a column that it shares, whose coefficient is the sum over the copies.
"""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from sparsejax.core.arguments import kept_indices, on_host
from sparsejax.core.batch import Data
from sparsejax.core.designs.repeated import Repeated
from sparsejax.core.device.buckets import pad_to
from sparsejax.data.columns import column_indices
from sparsejax.data.tables import as_array, is_traced


def lists_columns(feature_groups: Any) -> bool:
    """Whether they are lists of columns, and not a label for each. A tuple is a label."""
    return isinstance(feature_groups, list | tuple) and any(
        isinstance(group, list | range | np.ndarray) for group in feature_groups
    )


class Copies(NamedTuple):
    """M columns: the D of X, each in the first group that lists it, and then one for each further group."""

    source: np.ndarray  # (M,) the column of X that each is.
    labels: np.ndarray  # (M,) the position of its group. A column that none lists has a label of its own.
    features: int

    @classmethod
    def of(cls, groups: Any, names: Any, features: int) -> Self:
        members = [_members(position, group, names, features) for position, group in enumerate(groups)]
        columns, owners = np.concatenate(members), np.repeat(np.arange(len(members)), list(map(len, members)))
        listed, first = np.unique(columns, return_index=True)
        labels = len(members) + np.arange(features)
        labels[listed] = owners[first]
        source = np.r_[np.arange(features), np.delete(columns, first)].astype(np.int32)
        return cls(source, np.r_[labels, np.delete(owners, first)], features)

    def data(self, data: Data) -> Data:
        return dataclasses.replace(
            data,
            shape=(data.shape[0], len(self.source)),
            design=Repeated(data.design, self.source),  # type: ignore[arg-type]
            kept=np.flatnonzero(np.isin(self.source, data.kept)).astype(np.int32),
            origin=data.origin[self.source],
            names=None if data.names is None else np.asarray(data.names)[self.source],
        )

    def option(self, name: str, value: Any) -> Any:
        """An option that may have a value for each column."""
        if value is None or (value := as_array(name, value)).ndim == 0:
            return value
        if value.shape != (self.features,):
            raise ValueError(f"{name} has shape {value.shape}. Pass shape ({self.features},).")
        return on_host(value)[self.source]

    def start(self, init: Any) -> Any:
        """An earlier result, with each coefficient given to the first copy."""
        return init and dataclasses.replace(init, coef=pad_to(on_host(init.coef), self.source.shape))

    def summed(self, values: Any) -> Any:
        """From (..., M) to (..., D). Of flags, it is whether any is set."""
        own = values[..., : self.features]
        more = values[..., self.features :]
        where = self.source[self.features :]
        if is_traced(values):
            return (own.at[..., where].max if values.dtype == bool else own.at[..., where].add)(more)
        own = own.copy()
        np.add.at(own.T, where, more.T)
        return own

    def result(self, path: Any) -> Any:
        """A result over the columns of X, on the host unless it is traced."""
        path = jax.tree.map(on_host, path)
        fill = None if path._fill is None else path._fill[..., : self.features]
        coef, support = self.summed(path.coef), self.summed(path.support)
        return dataclasses.replace(path, coef=coef, support=support, _fill=fill)


def _members(position: int, group: Any, names: Any, features: int) -> np.ndarray:
    try:
        return kept_indices(column_indices(list(group), names), features)
    except (TypeError, ValueError):
        raise ValueError(
            f"feature_groups[{position}] is {group!r}. Pass a list of columns of X for each group: their "
            f"positions, from 0 to {features - 1}, or their names."
        ) from None
