"""Running the programs that XLA optimised for an H100, on the CPU.

They are taken just before layouts are assigned. By then the GPU's own rewriting of scatters, sorts and
products is done, and what follows would need its libraries. A program that already calls one, for a
factorisation, runs as the CPU's own.
"""

import collections
import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax.extend.mlir import hlo_to_stablehlo

from benchmarks.accelerator.counting import accelerator_settings
from sparsejax.core.device import compiling

OPTIONS: dict[str, Any] = {
    "xla_dump_hlo_pass_re": "layout-assignment",
    "xla_dump_large_constants": True,
    "xla_early_exit_with_layouts": True,
    "xla_gpu_enable_cub_radix_sort": False,
    "xla_disable_hlo_passes": "topk-specializer",
}


@contextlib.contextmanager
def optimised_for(device: Any) -> Iterator[collections.Counter[bool]]:
    """Kernels inside run as `device` would have them. The counter says how many could, and how many not."""
    programs, launch, tally = dict[Any, Any](), compiling._run, collections.Counter[bool]()

    def run(call: tuple[Any, ...], jitted: Callable[[list[Any]], Any], leaves: list[Any]) -> Any:
        key = (call, *map(jax.typeof, leaves))
        if key not in programs:
            programs[key] = _translate(jitted, key[1:], device)
            tally[programs[key] is not None] += 1
        return launch(call, jitted, leaves) if programs[key] is None else programs[key](leaves)

    with (
        accelerator_settings(),
        mock.patch.object(compiling, "_run", run),
        mock.patch("sparsejax.core.driver.rehearse"),
    ):
        yield tally


def _translate(
    jitted: Callable[[list[Any]], Any], types: Any, device: Any
) -> Callable[[list[Any]], Any] | None:
    from jaxlib._hlo import hlo_module_from_text  # JAX 0.10.0 lacks it, and the counts do without.

    sharding, found, cpu = (
        jax.sharding.make_single_device_sharding(device),
        list[Any](),
        jax.devices("cpu")[0],
    )
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding, weak_type=x.weak_type) for x in types]
    function = jax.jit(jitted(found).__wrapped__, keep_unused=True, out_shardings=sharding)
    lowered = function.lower(*shapes)
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.suppress(jax.errors.JaxRuntimeError):  # It stops early by raising.
            lowered.compile(dict(compiling.hardware().compiler_options) | OPTIONS | {"xla_dump_to": folder})
        text = min(Path(folder).glob("*before_layout-assignment.txt")).read_text()
    if "custom-call(" in text:
        return None
    module = hlo_to_stablehlo(hlo_module_from_text(text).as_serialized_hlo_module_proto())
    program = cpu.client.compile_and_load(module, [cpu])
    return lambda leaves: found[0].unflatten(
        program.execute(
            [jax.device_put(np.asarray(leaf, x.dtype), cpu) for leaf, x in zip(leaves, types, strict=True)]
        )
    )
