"""When a convex solver stops."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

SHARP_GAP = {"float32": 3e-6, "float64": 1e-10}
SHARP_STEPS = 500


class Limits(NamedTuple):
    """The caller's keywords, and `Batch.sharp`."""

    tol: Any
    max_steps: Any
    max_size: Any
    sharp: Any

    def goal(self, steps: Array, dtype: Any) -> Array:
        """The gap at which a point may stop, once it has taken `steps`.

        At the default `tol` a feature or two may be wrongly in or out, which ruins a derivative. So a sharp
        fit tries for much less, but not for ever, since rounding may put that out of reach.
        """
        trying = self.sharp & (steps < jnp.minimum(SHARP_STEPS, self.max_steps))
        least = jnp.where(trying, SHARP_GAP[jnp.dtype(dtype).name], 1)
        return jnp.minimum(self.tol, least).astype(dtype)
