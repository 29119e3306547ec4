"""All that differs between a CPU and an accelerator. No other module asks what the device is.

A CPU pays for operations and for leaving its cache. An accelerator pays for sequential steps. The CPU's
values were measured on two cores with the benchmarks; the accelerator's are reasoned, and untimed.
"""

import ast
import contextlib
import functools
import math
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax


class Hardware(NamedTuple):
    """Sizes are in entries of a matrix, unless they say otherwise."""

    cached_entries: int  # An X of this size no longer fits in the cache.
    dense_block: int  # What a pass over each kind of X holds at a time.
    packed_block: int
    sparse_block: int
    window: int  # Points of a convex path that work together.
    gradient_window: int  # The same for proximal gradient steps, which gain more from a near start.
    mean_field_lanes: tuple[int, int, int]  # In a block: for each problem, if X is cached, and at most.
    wide_block_entries: int  # From an X of this size, even one problem's lanes fill the wider block.
    working_set_saving: float  # How many times cheaper a mean-field step must be on a working set.
    narrowing: int  # A block gives way to one this many times narrower once the busy lanes fit in that.
    search_lanes: int  # Subset searches in a chunk.
    lookahead_moves: int  # Moves of a subset search that share one pass over X.
    lookahead_pool: int  # The features among which those moves are planned.
    gibbs_block: int  # Features that a sampler draws together.
    collapsed_at_once: int  # Up to this size of its rotated X, adaptive shrinkage integrates the spike out,
    collapsed_entries: int  # and up to this size it does so once single-site draws have proved to crawl.
    blocks_at_once: int  # Blocks of a genome that its sampler visits side by side.
    enumerated_levels: int  # Two to this many subsets are scored at once.
    derivative_points: int  # Points whose derivatives are solved for together.
    problems_in_turns: bool  # Whether problems work one at a time, so that each stays in the cache.
    large_operand_first: bool  # Whether that order of a product is worth transposing its result.
    plain_vector_products: bool  # Whether a product with a vector leaves its precision to a CPU's default.
    scalar_loops: bool  # Whether a loop of tiny steps is cheap. If not, it gives way to a parallel form.
    steps_per_test: int  # A loop looks this often whether it is done. An accelerator must ask the host.
    chunk_entries: int  # The coefficients of the problems that are fitted together, if memory allows.
    largest_svd: int  # Beyond this side, ridge first tries the eigenvectors of the Gram matrix.
    largest_eigh: int  # The side of a matrix whose eigenvectors the device's library can find.
    largest_kinship: int  # With no more rows than this, or no more columns, a kinship is decomposed whole.
    screened_entries: int  # From an X of this size, a garrote is tuned on candidate columns.
    shares_memory: bool  # Whether its arrays are the host's. If not, X is never transposed or copied on it.
    fast_float64: bool  # If not, estimators do what they can in float32.
    compiler_options: tuple[tuple[str, Any], ...]
    has_float64: bool = True  # If not, work that needs it goes to the host.
    packed_band: int = 3072  # Samples of packed calls that are decoded together.
    integer_products: bool = False  # Whether those are decoded to bytes, and not to floats.
    streamed_bytes: int = 2**24  # Of a block of an X that is not on the device.
    share_for_x: float = 0.5  # Of the device's memory. A larger X is streamed.
    unpacked_calls: int = 2**23  # Genotypes that the host holds unpacked at a time.
    kinship_entries: int = 2**28  # Of the largest kinship, or its eigenvectors, that is held as a matrix.
    fewest_candidates: int = 4096  # Columns of a huge X that a lasso's stage is solved on.
    memory_bytes: float = math.inf  # What a fit may count on, if that is less than the machine has.
    cache_bytes: float = 5e8  # Of compiled programs on disk.
    # Each holds a few megabytes and up to hundreds of memory maps, of which a process has only so many.
    programs_in_memory: int = 128


CPU = Hardware(
    cached_entries=2**22,
    dense_block=2**18,
    packed_block=2**20,
    sparse_block=2**15,
    window=16,  # Their pass over X costs twice one lane's.
    gradient_window=8,
    mean_field_lanes=(4, 8, 64),  # Four cost little more than one, and more idle behind the slowest.
    wide_block_entries=2**26,
    working_set_saving=8,  # For each of up to four lanes: they share a pass over X, but not a working set.
    narrowing=4,
    search_lanes=256,  # Enough for efficient products, and few enough to stay in the cache.
    lookahead_moves=24,  # Two dozen vectors cost little more than a few.
    lookahead_pool=512,
    gibbs_block=256,
    collapsed_at_once=2**18,
    collapsed_entries=2**25,
    blocks_at_once=64,
    enumerated_levels=11,
    derivative_points=16,  # Sparse points need far fewer columns and steps than dense ones.
    problems_in_turns=True,
    large_operand_first=True,  # The second is repacked at every call.
    plain_vector_products=jax.__version_info__ >= (0, 11),  # In 0.12, `HIGHEST` makes them ten times slower.
    scalar_loops=True,
    steps_per_test=1,
    chunk_entries=2**26,
    largest_svd=256,  # Eigenvectors are then several times quicker.
    largest_eigh=32_000,  # LAPACK counts its workspace in 32 bits.
    largest_kinship=4096,
    screened_entries=2**26,  # Tuning on all columns then takes tens of seconds.
    shares_memory=True,
    fast_float64=True,
    compiler_options=(),
)
ACCELERATOR = Hardware(
    cached_entries=2**22,
    dense_block=2**26,
    packed_block=2**26,
    sparse_block=2**22,
    window=32,  # Up to here a pass over X is limited by memory, and more lanes cost nothing.
    gradient_window=32,
    mean_field_lanes=(4, 16, 256),
    wide_block_entries=2**22,
    working_set_saving=float("inf"),  # Its lanes take their steps one after another.
    narrowing=2,
    search_lanes=2**20,
    lookahead_moves=1,
    lookahead_pool=512,
    gibbs_block=2048,
    collapsed_at_once=2**22,
    collapsed_entries=2**26,
    blocks_at_once=1024,
    enumerated_levels=18,
    derivative_points=2**20,
    problems_in_turns=False,
    large_operand_first=False,
    plain_vector_products=False,
    scalar_loops=False,
    steps_per_test=4,
    chunk_entries=2**29,
    largest_svd=32,
    largest_eigh=24_000,  # cuSOLVER is reported to fail past about 25,000.
    largest_kinship=4096,
    screened_entries=2**26,
    shares_memory=False,
    fast_float64=False,
    packed_band=2**20,
    integer_products=True,
    streamed_bytes=2**28,
    share_for_x=0.8,
    compiler_options=(
        ("xla_gpu_autotune_level", 0),  # The autotuner tries each product on a copy of its operands.
        ("xla_gpu_enable_triton_gemm", False),  # Its kernels need that tuning, and cuBLAS's do not.
        # `xla_gpu_exclude_nondeterministic_ops` is left off. It sorts all that a scatter writes, and in JAX
        # 0.10 it sends a dropped index into the next lane.
    ),
)
RECORDS = {"cpu": CPU, "gpu": ACCELERATOR, "tpu": ACCELERATOR._replace(has_float64=False)}


def device() -> Any:
    """Where kernels run: JAX's default device, which `beside` moves to the data."""
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen)[0] if chosen is None or isinstance(chosen, str) else chosen


def hardware() -> Hardware:
    """The record of the device in use, with any changes that `SPARSEJAX_TUNING` asks for."""
    platform = device().platform
    return _tuned(platform if platform in RECORDS else "gpu", os.environ.get("SPARSEJAX_TUNING", ""))


@functools.cache
def _tuned(name: str, setting: str) -> Hardware:
    """The `setting` is a list such as "gpu,window=16", in which a word without a value names a record."""
    changes = {}
    for word in filter(None, setting.lower().replace(" ", "").split(",")):
        field, _, text = word.partition("=")
        if word in RECORDS:
            name = word
            continue
        with contextlib.suppress(AttributeError, SyntaxError, TypeError, ValueError):
            changes[field] = type(getattr(CPU, field))(ast.literal_eval(text.capitalize()))
        if field not in changes:
            raise ValueError(
                f"SPARSEJAX_TUNING holds {word!r}. Set it to cpu or gpu, or to values such as "
                "memory_bytes=8e9 with commas between them, or unset it."
            )
    return RECORDS[name]._replace(**changes)


@contextlib.contextmanager
def in_float64(wanted: bool = True) -> Iterator[None]:
    """Set JAX's precision. A TPU only imitates float64, so such work goes to the host's CPU."""
    moves = wanted and not hardware().has_float64
    chosen = jax.local_devices(backend="cpu")[0] if moves else jax.default_device.value
    with jax.enable_x64(wanted), jax.default_device(chosen):
        yield


def beside(arrays: Any) -> contextlib.AbstractContextManager[Any]:
    """Run on a device that holds these arrays, if the default one does not."""
    for leaf in jax.tree.leaves(arrays):
        if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer):
            holders = leaf.sharding.addressable_devices
            if device() not in holders:
                return jax.default_device(next(iter(holders)))
    return contextlib.nullcontext()
