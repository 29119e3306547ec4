"""Run benchmark suites on whatever device JAX finds, or one part of a suite as in lasso:wide.

Use an idle machine.
"""

import argparse
import importlib
import os
from pathlib import Path

from benchmarks.measure import Settings, hardware

# Each is a module here with a function `run(settings)`.
SUITES = (
    "random",
    "grid",
    "first_calls",
    "garrote",
    "garrote_accuracy",
    "shared_switches",
    "prediction",
    "shrinkage",
    "lasso",
    "greedy",
    "spike_slab",
    "calibration",
    "uncertainty",
    "fine_mapping",
    "genome",
    "outcomes",
    "amounts",
    "quantile",
    "debiased",
    "penalties",
    "polygenic",
    "fused_lasso",
    "stability",
    "knockoffs",
    "embedding",
    "operators",
    "routes",
    "study",
    "genotypes",
    "biobank",
    "accelerator",
    "gpu",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"any of {', '.join(SUITES)}; default all")
    parser.add_argument("--data", type=Path, help="the folder of real data; without it, simulated stand-ins")
    parser.add_argument("--repeats", type=int, default=5, help="runs to take the median of (default 5)")
    parser.add_argument(
        "--seeds",
        type=int,
        nargs=2,
        default=(0, 500),
        metavar=("FIRST", "COUNT"),
        help="of the random problems; the grid uses the first",
    )
    options = parser.parse_args()
    requests = [request.partition(":")[::2] for request in options.suites or SUITES]
    if unknown := {suite for suite, _ in requests} - set(SUITES):
        parser.error(f"no suite is named {', '.join(unknown)}; choose from {', '.join(SUITES)}")
    if options.data and not options.data.is_dir():
        parser.error(f"--data {options.data} is not a folder")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")

    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # First calls run in other processes.
    print(hardware(), flush=True)
    seeds = range(options.seeds[0], sum(options.seeds))
    for suite, part in requests:
        settings = Settings(options.data, options.repeats, part, seeds)
        importlib.import_module(f"benchmarks.{suite}").run(settings)


if __name__ == "__main__":
    main()
