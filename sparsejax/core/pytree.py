"""A base for small classes that JAX can see inside."""

import dataclasses
from typing import Any, Self, dataclass_transform

import jax


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
class Pytree:
    """Each subclass is a frozen dataclass and a pytree, so its fields can be traced and differentiated."""

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls))

    def _replace(self, **fields: Any) -> Self:
        return dataclasses.replace(self, **fields)  # type: ignore[type-var]


def static(default: Any = dataclasses.MISSING) -> Any:
    """Marks a field as part of the structure, which JAX does not trace."""
    return dataclasses.field(default=default, metadata={"static": True})
