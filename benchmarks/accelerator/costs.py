"""What a run would cost a device, from the programs compiled for it and the turns that their loops took."""

import collections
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
    scratch: int  # The most bytes that any program needs beside its arguments and results.


def costs(run: Run, device: Any) -> Costs:
    each = [kernel_costs(kernel, device) for kernel in run.kernels.values()]
    launches, syncs, scratch = zip(*each, strict=True)
    return Costs(sum(launches), sum(syncs) + run.waits, max(scratch))


def kernel_costs(kernel: Kernel, device: Any) -> Costs:
    compiled = kernel.compile(device)
    text = compiled.as_text()
    bodies = dict(re.findall(r"^(?:ENTRY )?%([\w.\-]+) [^\n]*\{\n(.*?)^\}", text, re.MULTILINE | re.DOTALL))
    flow = r'(flow\d+)\)*/(?:while|cond)"'
    copies = collections.Counter(re.findall(r" (?:while|conditional)\(.*" + flow, text))
    totals = collections.Counter[str]()

    def visit(computation: str, times: float) -> None:
        for line in bodies[computation].splitlines():
            operation = re.findall(r" ([a-z][\w\-]*)\(", line)[0]
            if operation not in ("while", "conditional", "call"):
                totals["launches"] += round(times) * (
                    operation not in FREE and not operation.endswith("-done")
                )
                continue
            # A loop's test comes before its body, and a false branch before the true one.
            first, *rest = re.findall(r"%([\w.\-]+)", line.partition("), ")[2].split(", metadata")[0])
            if operation == "call":
                visit(first, times)
            elif known := re.search(r'"known_trip_count":\{"n":"(\d+)"', line):
                visit(rest[0], times * int(known[1]))
            else:
                (name,) = re.findall(flow, line)
                turns = kernel.turns[name] / copies[name]
                tests = times + turns if operation == "while" else times
                totals["syncs"] += round(tests)
                visit(first, tests if operation == "while" else times - turns)
                visit(rest[0], turns)

    visit(re.findall(r"^ENTRY %([\w.\-]+)", text, re.MULTILINE)[0], kernel.calls)
    return Costs(totals["launches"], totals["syncs"], compiled.memory_analysis().temp_size_in_bytes)
