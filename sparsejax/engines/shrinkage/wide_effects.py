"""Drawing the effects of the wider slabs together: first where the widest are, and then all their sizes.

Among collinear columns, an effect whose neighbours' sizes are held fixed can neither change its own size nor
pass to a near-duplicate. The rows are those of `collapsed`, and each has a known precision.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from sparsejax.core.lanes import once
from sparsejax.core.linalg import divide, factorize, inner, matmul, strongest

JOINTLY = 48  # Effects whose sizes are drawn together.
MOVERS, ADAPTING = 3, 10  # The first so many may move, while the sizes of the first so many adapt.


def draw_wide_effects(
    key: Array,
    columns: Array,
    variances: Array,
    precision: Array,
    left: Array,
    large: Array,
    component: Array,
    offsets: Array,
    may_move: Array,
) -> tuple[Array, Array, Array]:
    """`left` (C, R), `large` and `component` anew. Those two and the `offsets` are (blocks, C, B).

    `variances` are the components'. An offset is −inf where there can be no effect.
    """
    blocks, count, _ = large.shape

    def of_chain(
        key: Array, weights: Array, left: Array, large: Array, component: Array, offset: Array
    ) -> tuple[Array, Array, Array]:
        keys, own = (*jax.random.split(key), jax.random.fold_in(key, 2)), variances[component]
        chosen = strongest(
            own * 1e3 ** jax.random.uniform(keys[0], own.shape, own.dtype), min(JOINTLY, len(own))
        )
        spread, first = jnp.sqrt(own[chosen]), chosen[:ADAPTING]
        left, large = left + matmul(large[first], columns[first]), large.at[first].set(0)
        first, component = once(
            may_move,
            lambda: _move(keys[2], columns * weights, weights * left, first, variances, component, offset),
            (first, component),
        )
        chosen = chosen.at[:ADAPTING].set(first)

        # A ridge fit to data with noise added. QR keeps the digits that the normal equations would lose.
        target = jnp.append(weights * left, -divide(large[chosen], spread))
        target += jax.random.normal(keys[1], target.shape, left.dtype)
        table = jnp.vstack([_ridge_rows(columns[chosen] * weights, spread), target])
        factor = factorize(jnp.linalg.qr, table.T, mode="r")[: len(chosen)]
        step = spread * factorize(solve_triangular, factor[:, :-1], factor[:, -1])
        return left - matmul(step, columns[chosen]), large.at[chosen].add(step), component

    by_chain = (lax.collapse(field.swapaxes(0, 1), 1) for field in (large, component, offsets))
    left, *found = jax.vmap(of_chain)(jax.random.split(key, count), jnp.sqrt(precision), left, *by_chain)
    large, component = (field.reshape(count, blocks, -1).swapaxes(0, 1) for field in found)
    return left, large, component


def _move(
    key: Array,
    columns: Array,
    target: Array,
    places: Array,
    variances: Array,
    component: Array,
    offset: Array,
) -> tuple[Array, Array]:
    """`places` and `component`, after a Gibbs draw of each mover's column with all sizes integrated out."""
    spread, vectors = jnp.sqrt(variances[component[places]]), jnp.vstack([columns, target])
    vectors = jnp.pad(vectors, ((0, 0), (0, len(places))))

    def move(mover: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        places, component = state
        old, others = places[mover], _ridge_rows(columns[places], spread.at[mover].set(0))
        basis = factorize(jnp.linalg.qr, others.T)[0].T
        rest = vectors - matmul(inner(vectors, basis), basis)
        information = spread[mover] ** 2 * jnp.sum(rest[:-1] ** 2, axis=1)
        score = spread[mover] * inner(rest[:-1], rest[-1])
        odds = offset + (score**2 / (1 + information) - jnp.log1p(information)) / 2
        vacated = component.at[old].set(0)
        new = jax.random.categorical(jax.random.fold_in(key, mover), jnp.where(vacated > 0, -jnp.inf, odds))
        new = jnp.where(spread[mover] > 0, new.astype(old.dtype), old)
        moved = jnp.where(spread[mover] > 0, vacated.at[new].set(component[old]), component)
        return places.at[mover].set(new), moved

    return lax.fori_loop(0, min(MOVERS, len(places)), move, (places, component))


def _ridge_rows(columns: Array, spread: Array) -> Array:
    """The columns of a ridge problem, as rows. Its unknowns are in units of their prior `spread`."""
    return jnp.hstack([spread[:, None] * columns, jnp.eye(len(columns), dtype=columns.dtype)])
