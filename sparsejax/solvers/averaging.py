"""The three ways to a spike-and-slab posterior, behind one solver."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.arguments import check_choice
from sparsejax.core.batch import Batch, Data
from sparsejax.core.device.buckets import pad_to
from sparsejax.core.device.compiling import end_rehearsal, kernel
from sparsejax.core.driver import one_at_a_time
from sparsejax.core.lanes import take
from sparsejax.core.plan import plan_for
from sparsejax.core.result import Path, at_floor, finish, result
from sparsejax.core.solver import Resumable, Wrapper
from sparsejax.core.stages import Stages, rising
from sparsejax.core.status import Status
from sparsejax.engines.posterior import enumeration
from sparsejax.engines.posterior.em import em_posterior
from sparsejax.engines.posterior.local_search import search_locally
from sparsejax.engines.posterior.setting import Posterior, Setting, make_settings
from sparsejax.solvers.evidence import check_one_prior

AUTO_LIMIT = 20  # Enumerating this many columns takes about as long as compiling the other methods.


@result
class AveragedPath(Path):
    """A `Path` whose `coef` is an average over models, and whose `support` is `inclusion > 1/2`.

    Attributes:
        gammas: (L,) prior log-odds of inclusion.
        inclusion: (L, D), 1 for kept columns.
        map_support: (L, D), the most probable model found.
        noise_variance: (L,) σ², in the units of y squared.
        slab_variance: (L,) σ_w²; 0 under the g-prior.
        log_evidence: (L,), of `log_evidence` averaged over the prior on models. EM only estimates it.
        change: (L,), how far one change could still raise the log posterior of `map_support`.
    """

    _grid, _measure = "gammas", "change"
    _attributes = ("inclusion", "map_support", "noise_variance", "slab_variance")

    gammas: Array
    inclusion: Array
    map_support: Array
    noise_variance: Array
    slab_variance: Array
    log_evidence: Array
    change: Array

    @property
    def _log_evidence(self) -> Array:
        return self.log_evidence


@dataclasses.dataclass(frozen=True)
class Averaging(Resumable, Wrapper):
    """It needs concrete arrays. `inner` is `PairedMeanField`, which holds the options that all share."""

    method: str
    g: Any

    def __post_init__(self) -> None:
        check_choice("method", self.method, ("auto", "exact", "mean_field", "em", "sample"))
        check_one_prior(self.inner.slab_variance, self.g)
        if self.method == "mean_field" and self.g is not None:
            raise ValueError("Mean field has no g-prior. Drop g, or pass method='exact' or 'em'.")
        if self.method != "mean_field" and self.inner.init is not None:
            raise ValueError("Only mean field starts from init. Drop it, or pass method='mean_field'.")

    def method_for(self, data: Data) -> str:
        if self.method != "auto":
            return self.method
        candidates = data.shape[1] - len(data.kept)
        if self.g is not None:
            return "exact" if candidates <= enumeration.LIMIT else "em"
        return "exact" if candidates <= AUTO_LIMIT else "mean_field"

    def stages(self, grid: np.ndarray, batch: Batch) -> Stages:
        """Enumeration and EM do most of their work once for all γ. No default expects over half of all."""
        stage = plan_for(batch.design).mean_field.stage
        return rising(grid, stage if self.method_for(batch.data) == "mean_field" else grid.shape[1], 0)

    def resume(self, batch: Batch, grid: Any, state: Any) -> tuple[Path, Any]:
        method = self.method_for(batch.data)
        if method == "mean_field":
            return self.inner.resume(batch, grid, state)
        end_rehearsal()  # These methods size their work by the data.
        grid = np.where(np.isinf(grid), grid[:, :1], grid)  # They cannot skip a point of padding.
        find = enumeration.enumerate_posterior if method == "exact" else em_posterior
        settings = self._settings(batch)
        found = one_at_a_time(lambda i: take(find(batch.design, take(settings, i), grid[i]), None), len(grid))
        found = jax.tree.map(lambda x: x.astype(grid.dtype) if x.dtype.kind == "f" else x, found)
        return _finish(settings, grid, found, max_size=self.inner.max_size), None

    def best_models(
        self, data: Data, gammas: np.ndarray, slab_variance: np.ndarray, inclusion: np.ndarray
    ) -> np.ndarray:
        """(T, D), the best that single changes make of mean field's median model, or of the empty one."""
        settings, models = self._settings(data.batch()), []
        medians = pad_to(np.where(inclusion > 0.5, inclusion, 0), data.design.shape[1:])
        widths = slab_variance.astype(float) * settings.slab.unit.astype(float) ** 2
        # A variance that was out of the dtype's range gives way to the unit-information one.
        widths = np.where(np.isfinite(widths) & (widths > 0), widths, settings.problem.samples)
        for target, median in enumerate(medians):
            lanes = np.full(2, gammas[target]), np.full(2, widths[target]), np.stack([median, 0 * median])
            _, searches = search_locally(data.design.laid_out(), take(settings, target), *lanes)
            found, scores = jax.device_get(searches.memory[:2])
            models.append(found[np.argmax(scores), : data.shape[1]])
        return np.stack(models) | np.isin(np.arange(data.shape[1]), data.kept)

    def _settings(self, batch: Batch) -> Setting:
        shared = self.inner
        prior = shared.slab_variance, self.g, shared.noise_variance, shared.gamma_offset
        return make_settings(batch, *prior, shared.standardize)


@kernel(static=("max_size",))
def _finish(settings: Setting, gammas: Array, posteriors: Posterior, max_size: int | None) -> AveragedPath:
    def points(setting: Setting, gammas: Array, posterior: Posterior) -> AveragedPath:
        problem = setting.problem
        valid = problem.valid & jnp.isfinite(posterior.score)
        status = jnp.where(valid, posterior.status, Status.INVALID_INPUT)
        status = at_floor(problem, status, posterior.noise < 2 * setting.evidence.floor)
        more = {
            "noise_variance": posterior.noise * problem.target_scale**2,
            "slab_variance": setting.slab.to_variance(posterior.width) * (setting.evidence.g == 0),
            "log_evidence": posterior.score
            - jnp.sum(jax.nn.softplus(gammas[:, None] + setting.offset) * problem.free, axis=1),
        }
        return AveragedPath(
            gammas=gammas,
            map_support=posterior.map_support.at[:, problem.kept].set(True),
            change=posterior.change,
            **finish(problem, posterior.coef, status, max_size, posterior.inclusion, **more),
        )

    return jax.vmap(points)(settings, gammas, posteriors)
