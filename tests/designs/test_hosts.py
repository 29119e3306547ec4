"""Two real processes, joined by `jax.distributed` on the loopback interface."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.designs.kinds import impute
from tests.designs.on_two_hosts import CALLS, Y
from tests.genotypes.files import write_plink
from tests.support import quick

SETTINGS = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
FORMS = quick(["dense", "packed", "streamed"], "dense")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.thorough
def test_each_process_holds_half_of_x_and_gets_the_whole_fit(form, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    options = {"env": os.environ | SETTINGS | {"no_proxy": "127.0.0.1"}, "cwd": Path(__file__).parents[2]}
    with contextlib.ExitStack() as stack:
        processes = []
        for rank in "01":
            # Each has a file that is wrong wherever the other's variants are.
            prefix = write_plink(tmp_path / rank, np.where(np.arange(12) // 6 == int(rank), CALLS, 2))
            command = [sys.executable, "-m", "tests.designs.on_two_hosts", address, rank, form, prefix]
            processes.append(
                stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, **options))
            )
            stack.callback(processes[-1].kill)
        outputs = [process.communicate(timeout=900)[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0]

    chosen = np.column_stack([impute(CALLS)[:, [2, 9]], np.ones(len(Y))])
    expected = np.linalg.lstsq(chosen, Y)[0]
    for output in outputs:
        report = json.loads(next(line for line in output.splitlines() if line.startswith(b"{")))
        assert report["held"] == 0.5
        assert np.flatnonzero(report["coef"]).tolist() == [2, 9]
        np.testing.assert_allclose(np.take(report["coef"], [2, 9]), expected[:2], atol=1e-4)
        np.testing.assert_allclose(report["fitted"], chosen @ expected, atol=1e-4)
