"""A concave penalty on classes that may separate. It needs concrete arrays.

Once such a penalty is flat at every effect, separable classes have no finite fit, and the path ends with its
effects still far too small. From there on, a tuned estimator takes the fit on the same features under the
weak prior that a relaxed lasso has.
"""

import dataclasses
from typing import Any

import jax
import numpy as np

from sparsejax.core.batch import Batch
from sparsejax.core.solver import Resumable, Wrapper
from sparsejax.core.status import Status
from sparsejax.engines.convex.refit import refit
from sparsejax.solvers.lasso import LassoPath


@dataclasses.dataclass(frozen=True)
class PastSeparation(Resumable, Wrapper):
    """`inner` is a `LassoSolver`."""

    def resume(self, batch: Batch, grid: Any, state: Any) -> tuple[LassoPath, Any]:
        """The state is the lasso's, and the supports (P, D) that have separated the classes so far."""
        of_lasso, earlier = state or (None, None)
        path, of_lasso = self.inner.resume(batch, grid, of_lasso)
        separated = np.asarray(path.status) == Status.TOO_DENSE
        if earlier is None and not separated.any():
            return path, (of_lasso, None)
        path = jax.device_get(path)
        first = np.where(separated, path.alphas, -np.inf).argmax(axis=1)
        found = path.support[np.arange(len(first)), first] & separated.any(axis=1)[:, None]
        earlier = np.zeros_like(found) if earlier is None else earlier
        support = np.where(earlier.any(axis=1, keepdims=True), earlier, found)
        separated |= earlier.any(axis=1, keepdims=True) & (path.status != Status.INVALID_INPUT)
        limit = jax.device_get(refit(batch, support[:, None]))

        def merged(name: str) -> np.ndarray:
            own = getattr(path, name)
            return np.where(np.expand_dims(separated, tuple(range(2, own.ndim))), getattr(limit, name), own)

        fields: Any = {name: merged(name) for name in ("coef", "intercept", "support", "status")}
        return dataclasses.replace(path, gap=np.where(separated, 0, path.gap), **fields), (of_lasso, support)
