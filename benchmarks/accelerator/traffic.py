"""The bytes that a product with packed genotypes moves through an H100's memory, from its program."""

import itertools
import json
import math
import os
import re
from typing import Any
from unittest import mock

import jax
import numpy as np

from benchmarks.accelerator.costs import FREE
from benchmarks.accelerator.h100 import h100
from benchmarks.measure import table
from sparsejax.core.designs.packed import Packed
from sparsejax.core.device.hardware import hardware

SAMPLES = 400_000
CALLS = {"none missing": (False, False), "missing, one mean": (True, True), "missing, by fold": (True, False)}


def bytes_moved() -> None:
    rows = []
    for (name, flags), lanes in itertools.product(CALLS.items(), (4, 32)):
        floats, integers = (
            [_per_packed_byte(operation, lanes, flags, setting) for operation in ("correlate", "multiply")]
            for setting in (False, True)
        )
        rows.append([name, lanes, *floats, *integers, sum(floats) / sum(integers)])
    header = ["calls", "lanes", "Xᵀr, in floats", "Xβ", "Xᵀr, in integers", "Xβ", "cut"]
    table(f"Bytes moved for each byte of X, with {SAMPLES:,} samples", header, rows)


def _per_packed_byte(operation: str, lanes: int, flags: tuple[bool, bool], in_integers: bool) -> float:
    """For one tile, whose program has no loop."""

    sharding = jax.sharding.make_single_device_sharding(h100())

    def on_device(*shape: int, dtype: Any = np.float32) -> Any:
        return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)

    def packed(variants: int) -> Packed:
        calls = on_device(variants, SAMPLES // 4, dtype=np.uint8)
        return Packed(calls, on_device(variants), flags[0], one_mean=flags[1])

    with mock.patch.dict(os.environ, SPARSEJAX_TUNING=f"gpu,integer_products={in_integers}"):
        design = packed(packed(2**20)._block_size)
        vectors = on_device(lanes, design.shape[operation == "multiply"])
        product = jax.jit(
            lambda design, *given: getattr(design, operation)(*given),
            compiler_options=dict(hardware().compiler_options),
        )
        text = product.lower(design, vectors, design.origin).compile().as_text()
    return _read_and_written(text or "") / design.calls.size


def _read_and_written(program: str) -> int:
    """Each launch reads its operands and writes its results once, as if there were no cache."""
    sizes, total = dict[str, int](), 0
    instruction = r"%([\w.\-]+) = (.*?) ([a-z][\w\-]*)\(([^)]*)"
    for name, results, operation, operands in re.findall(instruction, program[program.index("\nENTRY") :]):
        shapes = re.findall(r"[a-z](\d+)\[([\d,]*)\]", results)
        shapes = shapes[:1] if operation == "custom-call" else shapes  # The second is cuBLAS's workspace.
        sizes[name] = sum(int(bits) // 8 * math.prod(json.loads(f"[{sides}]")) for bits, sides in shapes)
        if operation not in FREE:
            total += sizes[name] + sum(sizes[each] for each in re.findall(r"%([\w.\-]+)", operands))
    return total
