"""Total variation denoising on a chain, solved exactly: the fused lasso's proximal step.

    minimise ½ Σ w_i (x_i − y_i)² + penalty · Σ |x_{i+1} − x_i|

A chain is the entries of an array that have a positive weight, and they come first. A run is a stretch of
equal x. The dual u_i = Σ_{j ≤ i} w_j (x_j − y_j) stays within ±penalty, and reaches it where x jumps.
Soft thresholding the minimiser at t adds the term t · Σ w_i |x_i| to what it minimises.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.device.hardware import hardware
from sparsejax.core.lanes import select
from sparsejax.core.linalg import divide, epsilon

Pair = tuple[Array, Array]


def denoise(values: Array, weights: Array, penalty: Array) -> Array:
    """The minimiser, whose runs are exactly flat. Past the end of the chain it repeats its last value."""
    # Beyond this the answer is flat anyway, and a larger penalty would round the values away.
    penalty = jnp.minimum(penalty, 2 * jnp.sum(weights * jnp.abs(values)))
    return (_sweep if hardware().scalar_loops else _bisect)(values, weights, penalty)


def denoise_runs(values: Array, weights: Array, penalty: Array, ends: Array) -> Array:
    """The minimiser among those x that jump only after the entries that `ends` marks, the last included."""
    sums = accumulate(jnp.stack([weights * values, weights], axis=1), previous(ends))
    run = jnp.cumsum(previous(ends))
    total, weight = jnp.zeros_like(sums).at[jnp.where(ends, run, len(run))].set(sums).T
    return denoise(divide(total, weight), weight, penalty)[run]


def jumps(x: Array) -> Array:
    """x_{i+1} − x_i, and 0 for the last entry."""
    return jnp.diff(x, append=x[-1:])


def previous(x: Array) -> Array:
    """x_{i−1}, and 0 for the first entry."""
    return jnp.pad(x[:-1], (1, 0))


def accumulate(terms: Array, restarts: Array, reverse: bool = False) -> Array:
    """Running sums along the first axis, which start afresh at each entry that `restarts` marks."""
    restarts = jnp.expand_dims(restarts, range(1, terms.ndim))

    def join(before: Pair, after: Pair) -> Pair:
        return jnp.where(after[1], after[0], before[0] + after[0]), before[1] | after[1]

    def add(carry: Pair, entry: Pair) -> tuple[Pair, Array]:
        total, rest = (jnp.where(entry[1], 0, part) for part in carry)
        carry = _add(total, rest, entry[0])
        return carry, carry[0]

    @jax.custom_batching.sequential_vmap
    def in_turn(terms: Array, restarts: Array) -> Array:
        return lax.scan(add, (jnp.zeros_like(terms[0]),) * 2, (terms, restarts), reverse=reverse)[1]

    if hardware().scalar_loops:
        return in_turn(terms, restarts)
    order = -1 if reverse else 1
    return _prefixes(join, (terms[::order], restarts[::order]))[0][::order]


def refit(x: Array, values: Array, weights: Array, duals: Array, ends: Array) -> Array:
    """Move each run of x to its best level, given where runs end and the `duals` there (0 elsewhere)."""
    # The duals may be far larger than the residuals, so they must cancel each other first.
    terms = jnp.stack([weights * (values - x), previous(duals), weights], axis=1)
    excess, incoming, weight = accumulate(terms, previous(ends)).T
    return x + _from_next(divide(excess + (duals - incoming), weight), ends)


def _prefixes(join: Callable[[Any, Any], Any], items: Any) -> Any:
    """`lax.associative_scan` as one loop. That unrolls its log n levels, and takes seconds to compile."""
    size = len(items[0])

    def double(level: Array, items: Any) -> Any:
        earlier = jax.tree.map(lambda item: jnp.roll(item, 1 << level, axis=0), items)
        return select(jnp.arange(size) >= 1 << level, join(earlier, items), items)

    return lax.fori_loop(0, (size - 1).bit_length(), double, items)


def _add(total: Array, rest: Array, term: Array) -> Pair:
    """A step of Kahan's summation: adding a million terms plainly would leave float32 two digits."""
    term += rest
    return total + term, term - ((total + term) - total)


def _from_next(values: Array, marked: Array) -> Array:
    """For each entry, the value at the first marked entry from there on."""
    return accumulate(jnp.where(marked, values, 0), marked, reverse=True)


class _Sweep(NamedTuple):
    """The derivative of the best cost of the entries so far, in the last one's x, is piecewise linear.

    Its kinks lie in a double-ended queue. Each entry takes two turns, one from each end, to find where that
    derivative reaches ∓penalty, and the kinks that it passes on the way are never needed again.
    """

    kinks: Array  # (2n + 2, 3) the place of each, its rest, and how much the slope rises there.
    bounds: Array  # (2n,) what each turn found: x_i is x_{i+1} clipped to entry i's two.
    # The turn; the end of the queue that it works from; and the other end.
    indices: Array
    # Where the derivative would reach ∓penalty if there were no more kinks; what rounding left out of that,
    # since one sample moves a long run by less; and the slope there.
    line: Array
    kink: Array  # The one at the near end. Reading it after the write lets XLA update in place.


@jax.custom_batching.sequential_vmap
def _sweep(values: Array, weights: Array, penalty: Array) -> Array:
    """Johnson's dynamic programme (2013), in at most 4n scalar steps.

    XLA compiles a loop as small as this one to a single native function. A larger body, a state of loose
    scalars, or lanes run in lockstep, would make each step tens of times slower.
    """
    size, count = len(values), jnp.sum(weights > 0, dtype=jnp.int32)
    weights = jnp.where(weights > 0, weights, 1)
    reach = penalty * (count > 1) / weights
    # The shift makes the last entry's lower bound its minimiser.
    entries = jnp.stack([values + reach * (jnp.arange(size) == count - 1), weights], axis=1)

    def read(array: Array, index: Array) -> Array:
        return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)

    def write(array: Array, index: Array, value: Array) -> Array:
        return lax.dynamic_update_index_in_dim(array, value, index, 0, allow_negative_indices=False)

    def step(state: _Sweep) -> _Sweep:
        kinks, bounds, (turn, near, far), (root, root_rest, slope), (place, place_rest, rise) = state
        heading, distance = 1 - 2 * (turn & 1), (place - root) + (place_rest - root_rest)
        # The second turn stops short of the kink that the first has just made.
        passes = jnp.where(turn & 1, (distance > 0) & (near > far), (distance < 0) & (near <= far))
        # Both writes are overwritten later unless this step ends the turn.
        kinks = write(kinks, near - heading, jnp.stack([root, root_rest, heading * slope]))
        bounds = write(bounds, turn, root)
        near, far = jnp.where(passes, near + heading, far), jnp.where(passes, far, near - heading)
        turn += ~passes
        value, weight = read(entries, turn >> 1)
        pooled = jnp.maximum(slope + heading * rise, weight)
        heavier = slope > jnp.abs(rise)  # Averaging from the heavier side does not cancel.
        shift = distance * jnp.where(heavier, heading * rise, -slope) / pooled
        root, root_rest = _add(*select(heavier, (root, root_rest), (place, place_rest)), shift)
        line = select(passes, (root, root_rest, pooled), (value, 0 * value, weight))
        return _Sweep(kinks, bounds, jnp.stack([turn, near, far]), jnp.stack(line), read(kinks, near))

    sides = jnp.array([-1, 1], values.dtype)
    first = jnp.stack([values[0] + sides * reach[0], 0 * sides, -sides * weights[0]], axis=1)
    # Not `pad`, whose loop on a CPU can read `first` far out of bounds, and crash.
    kinks = jnp.where(jnp.arange(2 * size + 2)[:, None] <= size, first[0], first[1])
    bounds = jnp.tile(sides * jnp.inf, size).at[:2].set(first[:, 0])
    indices = jnp.array([2, size, size + 1], jnp.int32)
    value, weight = entries[min(1, size - 1)]
    start = _Sweep(kinks, bounds, indices, jnp.stack([value, 0 * value, weight]), first[0])
    end = lax.while_loop(lambda state: state.indices[0] < 2 * count - 1, step, start)
    bounds = end.bounds.reshape(size, 2)
    last = bounds[jnp.maximum(count - 1, 0), 0]
    return lax.scan(lambda x, bound: (jnp.clip(x, *bound),) * 2, last, bounds, reverse=True)[1]


def _bisect(values: Array, weights: Array, penalty: Array) -> Array:
    """Divide and conquer (Hochbaum, 2001), in rounds of parallel scans: about log n of them.

    Each round gives every run its best flat level, and finds which of its entries lie above that level in
    the minimiser. That is a minimum cut, and wherever it cuts, the minimiser jumps.
    """
    last = jnp.arange(len(values)) == len(values) - 1
    inside = jnp.pad(weights[1:] > 0, (0, 1))
    limit = penalty * (1 + 16 * epsilon(values))  # A dual that only touches the penalty is no jump.

    def compose(first: tuple[Array, ...], second: tuple[Array, ...]) -> tuple[Array, ...]:
        """Maps u -> clip(u + shift, low, high) compose to another such map."""
        shift, low, high = second
        return first[0] + shift, *(jnp.clip(bound + shift, low, high) for bound in first[1:])

    def split(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, signs, _ = state
        ends, duals = (signs != 0) | last, penalty * signs
        x = refit(x, values, weights, duals, ends)
        terms = weights * (x - values)
        low, high = jnp.where(ends, duals, -limit), jnp.where(ends, duals, limit)
        dual = previous(jnp.clip(*_prefixes(compose, (terms, low, high)))) + terms
        above = _from_next((dual < low).astype(x.dtype), ends | (dual < low) | (dual > high))
        cuts = jnp.where(inside & ~ends, jumps(above), 0)
        return x, signs + cuts, cuts.any()

    zeros = jnp.zeros_like(values)
    return lax.while_loop(lambda state: state[2], split, (zeros, zeros, jnp.bool_(True)))[0]
