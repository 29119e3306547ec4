"""A base for small classes that JAX can see inside."""

import dataclasses
from typing import Any, Self, dataclass_transform

import jax


def static(*, default: Any = dataclasses.MISSING) -> Any:
    """Marks a field as part of the structure, which JAX does not trace."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field, static))
class Pytree:
    """Each subclass is a frozen dataclass and a pytree, so its fields can be traced and differentiated."""

    def __init_subclass__(cls) -> None:
        fields = dataclasses.fields(dataclasses.dataclass(frozen=True)(cls))  # type: ignore[arg-type]
        traced = [field.name for field in fields if not field.metadata.get("static")]
        fixed = [field.name for field in fields if field.metadata.get("static")]
        # Not `register_dataclass`. JAX takes two such classes with as many fields for the same structure, and
        # its caches then now and then run one loss's program for another.
        jax.tree_util.register_pytree_node(
            cls,
            lambda own: (
                [getattr(own, name) for name in traced],
                tuple(getattr(own, name) for name in fixed),
            ),
            lambda values, leaves: cls(**dict(zip(fixed + traced, (*values, *leaves), strict=True))),
        )

    def _replace(self, **fields: Any) -> Self:
        return dataclasses.replace(self, **fields)  # type: ignore[type-var]
