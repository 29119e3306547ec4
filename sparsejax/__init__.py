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
    "omp_path": "solvers.greedy",
    "forward_path": "solvers.greedy",
    "sbr_path": "solvers.sbr",
    "GreedySubset": "estimators.greedy",
    "log_evidence": "solvers.evidence",
    "spike_slab_path": "solvers.spike_slab",
    "SpikeSlab": "estimators.spike_slab",
    "fused_lasso_path": "solvers.fused_lasso",
    "FusedLasso": "estimators.fused_lasso",
    "StabilitySelection": "estimators.stability",
    "lasso_path": "solvers.lasso",
    "ridge_path": "solvers.ridge",
    "constrained_lasso_path": "solvers.constrained_lasso",
    "Lasso": "estimators.lasso",
    "LogisticLasso": "estimators.logistic",
    "Ridge": "estimators.ridge",
    "group_lasso_path": "solvers.group_lasso",
    "GroupLasso": "estimators.group_lasso",
    "bridge_path": "solvers.bridge",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'sparsejax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"sparsejax.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
