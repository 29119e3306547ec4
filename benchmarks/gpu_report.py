"""`make gpu-report`: the tests that matter on a GPU, its benchmark and a profile, in under ten minutes."""

import argparse
import collections
import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

import sparsejax as sj
from benchmarks.measure import clock, table

TESTS = ["tests/contract/test_paths.py", "tests/contract/test_budgets.py", "tests/lasso/test_references.py"]
# Each part runs in a process of its own, and is stopped after so many seconds.
PARTS = {
    "Tests": (180, ["pytest", "-q", "-k", "not by", *TESTS]),
    "Benchmark": (220, ["benchmarks", "gpu:large", "--repeats", "1"]),
    "Loops in CUDA graphs": (100, ["benchmarks", "gpu:graphs", "--repeats", "3"]),
    "Profile": (100, ["benchmarks.gpu_report", "--profile"]),
}
PROFILED = (4000, 40_000)


def report(file: Path) -> None:
    with file.open("w") as stream:
        for title, (seconds, module) in PARTS.items():
            print(f"## {title}\n\n```", file=stream, flush=True)
            try:
                done = subprocess.run(
                    [sys.executable, "-um", *module], stdout=stream, stderr=stream, timeout=seconds
                )
                ending = f"Exit status {done.returncode}"
            except subprocess.TimeoutExpired:
                ending = f"Stopped after {seconds} s"
            print(f"```\n\n{ending}.\n", file=stream, flush=True)
    print(f"Wrote {file}.")


def profile(shape: tuple[int, int] = PROFILED) -> None:
    """Where a warm path spends the device's time, by operation."""
    X, y, _ = sj.datasets.make_regression(*shape, effects=20)
    for path in (sj.lasso_path, sj.garrote_path):
        job, spent = (
            functools.partial(path, jax.device_put(X.astype(np.float32)), y),
            collections.defaultdict(list),
        )
        clock(job)
        with tempfile.TemporaryDirectory() as folder:
            with jax.profiler.trace(folder):
                seconds = clock(job).seconds
            data = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
        for event in (event for plane in data.planes for line in plane.lines for event in line.events):
            if "hlo_op" in (facts := dict(event.stats)):
                spent[facts.get("hlo_module"), facts["hlo_op"]].append(event.duration_ns / 1e6)
        rows = sorted(
            ((*name, len(times), sum(times)) for name, times in spent.items()), key=lambda row: -row[-1]
        )
        table(
            f"{path.__name__} on {shape[0]:,} × {shape[1]:,}: {seconds:.2f} s",
            ["kernel", "operation", "runs", "ms"],
            rows[:20],
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", action="store_true", help="print only the profile")
    if parser.parse_args().profile:
        profile()
    else:
        report(Path("gpu-report.md"))
