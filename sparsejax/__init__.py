"""Sparse regression in JAX: whole paths as one batched computation.

The names in `__all__` are the public API. Every other module and name is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from sparsejax import datasets, moved
from sparsejax.core.designs.operator import Operator
from sparsejax.core.loss import Loss
from sparsejax.core.result import Path
from sparsejax.core.status import Status
from sparsejax.genetics.genome_statistics import read_summary_statistics
from sparsejax.genetics.genotypes import Genotypes
from sparsejax.genetics.linkage import Linkage
from sparsejax.genetics.phenotypes import read_phenotypes
from sparsejax.genetics.plink import read_plink
from sparsejax.genetics.summary_statistics import SummaryStatistics
from sparsejax.losses.cox import Cox
from sparsejax.losses.huber import Huber
from sparsejax.losses.negative_binomial import NegativeBinomial
from sparsejax.losses.quantile import Quantile
from sparsejax.losses.tweedie import Tweedie
from sparsejax.penalties.concave import ConcavePenalty

if TYPE_CHECKING:
    from sparsejax import plot
    from sparsejax.estimators.cox import CoxLasso
    from sparsejax.estimators.debiased import DebiasedLasso
    from sparsejax.estimators.fused_lasso import FusedLasso
    from sparsejax.estimators.garrote import LogisticGarrote, MultiTaskGarrote, VariationalGarrote
    from sparsejax.estimators.greedy import GreedySubset
    from sparsejax.estimators.group_lasso import GroupLasso
    from sparsejax.estimators.horseshoe import Horseshoe
    from sparsejax.estimators.knockoffs import Knockoffs
    from sparsejax.estimators.lasso import Lasso
    from sparsejax.estimators.logistic import LogisticLasso
    from sparsejax.estimators.multitask import MultiTaskLasso
    from sparsejax.estimators.poisson import PoissonLasso
    from sparsejax.estimators.ridge import Ridge
    from sparsejax.estimators.selector import SelectSupport
    from sparsejax.estimators.shrinkage import AdaptiveShrinkage, AdaptiveShrinkageClassifier
    from sparsejax.estimators.spike_slab import SpikeSlab
    from sparsejax.estimators.stability import StabilitySelection
    from sparsejax.estimators.susie import SuSiE
    from sparsejax.solvers.bridge import bridge_path
    from sparsejax.solvers.constrained_lasso import constrained_lasso_path
    from sparsejax.solvers.evidence import log_evidence
    from sparsejax.solvers.fused_lasso import fused_lasso_path
    from sparsejax.solvers.garrote import garrote_path
    from sparsejax.solvers.greedy import forward_path, omp_path
    from sparsejax.solvers.group_lasso import group_lasso_path
    from sparsejax.solvers.horseshoe import sample_horseshoe
    from sparsejax.solvers.lasso import lasso_path
    from sparsejax.solvers.ridge import ridge_path
    from sparsejax.solvers.sampling import sample_spike_slab
    from sparsejax.solvers.sbr import sbr_path
    from sparsejax.solvers.shrinkage import sample_shrinkage
    from sparsejax.solvers.spike_slab import spike_slab_path
    from sparsejax.solvers.susie import susie

__version__ = "0.4.0.dev4"

moved.answer_to_old_names()

__all__ = [
    "AdaptiveShrinkage",
    "AdaptiveShrinkageClassifier",
    "ConcavePenalty",
    "Cox",
    "CoxLasso",
    "DebiasedLasso",
    "FusedLasso",
    "Genotypes",
    "GreedySubset",
    "GroupLasso",
    "Horseshoe",
    "Huber",
    "Knockoffs",
    "Lasso",
    "Linkage",
    "LogisticGarrote",
    "LogisticLasso",
    "Loss",
    "MultiTaskGarrote",
    "MultiTaskLasso",
    "NegativeBinomial",
    "Operator",
    "Path",
    "PoissonLasso",
    "Quantile",
    "Ridge",
    "SelectSupport",
    "SpikeSlab",
    "StabilitySelection",
    "Status",
    "SuSiE",
    "SummaryStatistics",
    "Tweedie",
    "VariationalGarrote",
    "bridge_path",
    "constrained_lasso_path",
    "datasets",
    "forward_path",
    "fused_lasso_path",
    "garrote_path",
    "group_lasso_path",
    "lasso_path",
    "log_evidence",
    "omp_path",
    "plot",
    "read_phenotypes",
    "read_plink",
    "read_summary_statistics",
    "ridge_path",
    "sample_horseshoe",
    "sample_shrinkage",
    "sample_spike_slab",
    "sbr_path",
    "spike_slab_path",
    "susie",
]

# Each method is loaded on first use, so that a path function does not pay for scikit-learn and pandas.
_LAZY = {
    "CoxLasso": "estimators.cox",
    "DebiasedLasso": "estimators.debiased",
    "FusedLasso": "estimators.fused_lasso",
    "LogisticGarrote": "estimators.garrote",
    "VariationalGarrote": "estimators.garrote",
    "GreedySubset": "estimators.greedy",
    "GroupLasso": "estimators.group_lasso",
    "Horseshoe": "estimators.horseshoe",
    "Knockoffs": "estimators.knockoffs",
    "Lasso": "estimators.lasso",
    "LogisticLasso": "estimators.logistic",
    "MultiTaskGarrote": "estimators.garrote",
    "MultiTaskLasso": "estimators.multitask",
    "PoissonLasso": "estimators.poisson",
    "Ridge": "estimators.ridge",
    "SelectSupport": "estimators.selector",
    "AdaptiveShrinkage": "estimators.shrinkage",
    "AdaptiveShrinkageClassifier": "estimators.shrinkage",
    "SpikeSlab": "estimators.spike_slab",
    "StabilitySelection": "estimators.stability",
    "SuSiE": "estimators.susie",
    "bridge_path": "solvers.bridge",
    "constrained_lasso_path": "solvers.constrained_lasso",
    "log_evidence": "solvers.evidence",
    "fused_lasso_path": "solvers.fused_lasso",
    "garrote_path": "solvers.garrote",
    "forward_path": "solvers.greedy",
    "omp_path": "solvers.greedy",
    "group_lasso_path": "solvers.group_lasso",
    "sample_horseshoe": "solvers.horseshoe",
    "lasso_path": "solvers.lasso",
    "ridge_path": "solvers.ridge",
    "sample_spike_slab": "solvers.sampling",
    "sbr_path": "solvers.sbr",
    "sample_shrinkage": "solvers.shrinkage",
    "spike_slab_path": "solvers.spike_slab",
    "susie": "solvers.susie",
}


def __getattr__(name: str) -> Any:
    if name == "plot":
        return importlib.import_module("sparsejax.plot")
    if name not in _LAZY:
        raise AttributeError(f"module 'sparsejax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"sparsejax.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
