"""One sweep of C chains on one problem: any annotations and liabilities, every effect, and the prior."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.designs.base import Design
from sparsejax.core.linalg import matmul
from sparsejax.engines.shrinkage import collapsed, probit, single_site
from sparsejax.engines.shrinkage.annotations import draw_enrichment
from sparsejax.engines.shrinkage.prior import SLABS, Parameters, Prior, draw_odds, noise_floor
from sparsejax.engines.shrinkage.state import Chain, Expected, Layout, Model, from_blocks


def sweep(
    key: Array, design: Design, model: Model, prepared: Any, prior: Prior, chain: Chain, warming: Array
) -> tuple[Chain, Expected, Any]:
    """Also how far rounding moved each chain's RSS, in units of σ²/N.

    `prepared` is the rotated X, or for single-site draws the blocks' Gram matrices.
    """
    problem, keys = model.problem, jax.random.split(key, 4)
    layout = Layout.of(design, isinstance(prepared, collapsed.Rotated))
    within: Any = 0
    fixed, table = model.offset, model.annotations
    if table is not None and fixed is not None and chain.enrichment is not None:
        in_slabs = from_blocks(chain.component > 0, design).astype(design.dtype)
        totals = matmul(in_slabs, table.table.astype(design.dtype))
        levels = fixed[table.sampled] + jnp.log(chain.parameters.odds.sum(axis=1, keepdims=True))
        table = table._replace(weights=table.weights * problem.free[table.sampled])
        learnt = draw_enrichment(
            jax.random.fold_in(key, 4), table, chain.enrichment, totals, levels, jax.nn.softplus
        )
        chain, model = (
            chain._replace(enrichment=learnt),
            model._replace(offset=fixed + table.offsets(learnt.effects)),
        )
    if model.cases is not None:
        chain, within = probit.refresh(keys[0], design, layout, problem, model.cases, prior, chain, warming)
    unit = unit_of(model, chain)
    rounding: Any = 0
    if layout.collapsed:
        chain, expected, rounding = collapsed.draw_effects(keys[1], design, model, prepared, prior, chain)
    else:
        chain, expected = single_site.draw_effects(keys[1], design, model, prepared, prior, chain)

    odds, width, _ = chain.parameters
    counts = [jnp.sum(chain.component == 1 + k, axis=(0, 2), dtype=design.dtype) for k in range(SLABS)]
    factors = None if model.offset is None else jnp.exp(model.offset) * problem.free
    odds = draw_odds(keys[2], prior, odds, jnp.stack(counts, axis=1), factors)
    noise = _draw_noise(keys[3], model, problem.samples * jnp.sum(chain.residual**2, axis=1) + within)
    parameters = Parameters(
        odds, jnp.maximum(width, prior.least_width(width)), jnp.maximum(noise, noise_floor(noise))
    )
    expected = expected._replace(coef=expected.coef / unit, large=expected.large / unit)
    return chain._replace(parameters=parameters), expected, rounding


def unit_of(model: Model, chain: Chain) -> Array:
    """(C, 1) what results are divided by: for two classes, σ."""
    noise = chain.parameters.noise[:, None]
    return jnp.ones_like(noise) if model.cases is None else jnp.sqrt(noise)


def _draw_noise(key: Array, model: Model, squares: Array) -> Array:
    """For a y of numbers σ has a flat prior. Under 1/σ², the posterior would be improper for D > N."""
    problem = model.problem
    if model.cases is None:
        shape, rate = (problem.samples - jnp.sum(jnp.diag(problem.mixing) != 0) - 1) / 2, 0.0
    else:  # The intercepts' prior is in units of σ, so they cost no degree of freedom.
        shape, rate = problem.samples / 2 + probit.NOISE_PRIOR[0], probit.NOISE_PRIOR[1]
    return (rate + squares / 2) / jax.random.gamma(key, jnp.maximum(shape, 1), squares.shape, squares.dtype)
