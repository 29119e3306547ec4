"""The relaxed lasso (Meinshausen, 2007), as Hastie, Tibshirani and Tibshirani (2020) simplify it."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.batch import Batch
from sparsejax.core.device.compiling import end_rehearsal, kernel
from sparsejax.core.problem import support_limits
from sparsejax.core.result import Path
from sparsejax.core.solver import Resumable, Wrapper
from sparsejax.core.stages import Stages
from sparsejax.core.status import Status
from sparsejax.engines.convex.refit import penalized, refit
from sparsejax.solvers.lasso import LassoPath

BLENDS = (0.0, 0.25, 0.5, 0.75, 1.0)


@dataclasses.dataclass(frozen=True)
class RelaxedLasso(Resumable, Wrapper):
    """A point for each of `blends` at each of the lasso's. A blend of 0 is the lasso, and 1 its refit."""

    blends: tuple[float, ...]

    @property
    def pads_grid(self) -> bool:
        return self.inner.pads_grid and self.variants == 1

    @property
    def variants(self) -> int:
        return len(self.blends)

    def grid(self, batch: Batch) -> Any:
        return np.repeat(np.asarray(self.inner.grid(batch)), self.variants, axis=1)

    def stages(self, grid: np.ndarray, batch: Batch) -> Stages:
        return self.inner.stages(grid[:, :: self.variants], batch).repeated(self.variants)

    def resume(self, batch: Batch, grid: Any, state: Any) -> tuple[LassoPath, Any]:
        path, state = self.inner.resume(batch, grid[:, :: self.variants], state)
        end_rehearsal()  # The refits are sized by the supports.
        support = penalized(batch, path.support)
        # Refitting close to interpolation is slow, and never wanted.
        limits = np.asarray(support_limits(batch.design, batch.problems))[:, None]
        wanted = support.sum(axis=2) <= 1.6 * limits
        refitted = refit(batch, support & wanted[..., None], path.coef)
        return _blend(path, refitted, wanted, np.array(self.blends, batch.design.dtype)), state

    def degrees(self, batch: Batch, path: LassoPath) -> Any:
        return self.inner.degrees(batch, path, np.resize(self.blends, path.status.shape[1]))


@kernel()
def _blend(path: LassoPath, refitted: Path, wanted: Array, blends: Array) -> LassoPath:
    path, refitted, wanted = jax.tree.map(
        lambda field: jnp.repeat(field, len(blends), axis=1), (path, refitted, wanted)
    )
    share = jnp.resize(blends, wanted.shape)
    status = jnp.where(wanted, refitted.status, Status.TOO_DENSE)
    status = jnp.where((path.status == Status.CONVERGED) & (share > 0), status, path.status)
    share *= wanted & (status != Status.INVALID_INPUT)
    coef, intercept = (
        own + (share.T * (other - own).T).T
        for own, other in [(path.coef, refitted.coef), (path.intercept, refitted.intercept)]
    )
    return dataclasses.replace(path, coef=coef, intercept=intercept, status=status)
