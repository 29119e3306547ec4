"""What a run would cost a device, from the programs compiled for it and the turns that their loops took."""

import collections
import math
import re
from typing import Any, NamedTuple

from benchmarks.accelerator.counting import Kernel, Run

FREE = {
    "parameter",
    "constant",
    "tuple",
    "get-tuple-element",
    "bitcast",
    "opt-barrier",
    "after-all",
    "add-dependency",
}


class Costs(NamedTuple):
    launches: int  # A call of cuBLAS or cuSOLVER counts as one.
    syncs: int  # The host waits for each test of a loop of unknown length, and for each branch.
    reordered: int  # Elements that are sorted or scattered, which cost far more than others.
    scratch: int  # The most bytes that any program needs beside its arguments and results.


def costs(run: Run, device: Any) -> Costs:
    each = [kernel_costs(kernel, device) for kernel in run.kernels.values()]
    launches, syncs, reordered, scratch = zip(*each, strict=True)
    return Costs(sum(launches), sum(syncs) + run.waits, sum(reordered), max(scratch))


def kernel_costs(kernel: Kernel, device: Any) -> Costs:
    compiled = kernel.compile(device)
    text = compiled.as_text()
    bodies = dict(re.findall(r"^(?:ENTRY )?%([\w.\-]+) [^\n]*\{\n(.*?)^\}", text, re.MULTILINE | re.DOTALL))
    flow = r'(flow\d+)\)*/(?:while|cond)"'
    copies = collections.Counter(re.findall(r" (?:while|conditional)\(.*" + flow, text))
    totals = collections.Counter[str]()

    sizes = {
        name: math.prod(map(int, filter(None, shape.split(","))))
        for name, shape in re.findall(r"%([\w.\-]+) = \(?\w+\[([\d,]*)\]", text)
    }

    def reordered(line: str) -> int:
        """By a sort's keys and a scatter's updates, inside a fusion too."""
        operands = re.findall(
            r"%([\w.\-]+)", "".join(re.findall(r" (?:sort|scatter|custom-call)\(([^)]*)", line))
        )
        if " fusion(" in line:
            return sum(map(reordered, bodies[re.findall(r"calls=%([\w.\-]+)", line)[0]].splitlines()))
        if " sort(" in line or "RadixSort" in line:
            return sizes[operands[0]]
        return sizes[operands[-1]] if " scatter(" in line else 0

    def visit(computation: str, times: float) -> None:
        for line in bodies[computation].splitlines():
            operation = re.findall(r" ([a-z][\w\-]*)\(", line)[0]
            if operation not in ("while", "conditional", "call"):
                totals["launches"] += round(times) * (
                    operation not in FREE and not operation.endswith("-done")
                )
                totals["reordered"] += round(times) * reordered(line)
                continue
            # A loop's test comes before its body, and a false branch before the true one.
            first, *rest = re.findall(r"%([\w.\-]+)", line.partition("), ")[2].split(", metadata")[0])
            if "true_computation=" in line:  # A branch on a flag lists them the other way round.
                first, rest = rest[0], [first]
            if operation == "call":
                visit(first, times)
            elif known := re.search(r'"known_trip_count":\{"n":"(\d+)"', line):
                visit(rest[0], times * int(known[1]))
            else:
                # JAX's own loops have no name. They draw from a gamma by rejection, and seldom take two
                # turns.
                name = "".join(re.findall(flow, line))
                turns = kernel.turns[name] / copies[name] if name else times
                tests = times + turns if operation == "while" else times
                totals["syncs"] += round(tests)
                visit(first, tests if operation == "while" else times - turns)
                visit(rest[0], turns)

    visit(re.findall(r"^ENTRY %([\w.\-]+)", text, re.MULTILINE)[0], kernel.calls)
    return Costs(
        totals["launches"],
        totals["syncs"],
        totals["reordered"],
        compiled.memory_analysis().temp_size_in_bytes,
    )
