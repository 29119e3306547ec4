"""Sparse regression in JAX: whole paths as one batched computation.

The names in `__all__` are the public API. Every other module and name is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from sparsejax import datasets
from sparsejax.core.status import Status
from sparsejax.solvers.garrote import garrote_path

if TYPE_CHECKING:
    from sparsejax.estimators.garrote import VariationalGarrote

__version__ = "0.1.0"

__all__ = [
    "Status",
    "VariationalGarrote",
    "datasets",
    "garrote_path",
]

# Loaded on first use, so that the path functions do not pay for importing scikit-learn and pandas.
_LAZY = {
    "VariationalGarrote": "estimators.garrote",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'sparsejax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"sparsejax.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
