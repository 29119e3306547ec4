"""Fixtures for the whole suite, the examples in docstrings included."""

import gc
import os
from importlib.metadata import version
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Test processes share one GPU.
os.environ.setdefault("SPARSEJAX_CACHE", str(Path(__file__).parent / ".cache"))
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")  # For the tests of sharding.
# The problems are small and their programs many. By default, making programs would take three times as long.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
os.environ.setdefault("JAX_INCLUDE_FULL_TRACEBACKS_IN_LOCATIONS", "0")
if hasattr(os, "sched_setaffinity") and (worker := os.environ.get("PYTEST_XDIST_WORKER")):
    # Each process gets cores of its own, or their threads would spin while they wait for each other.
    cores, workers = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    os.sched_setaffinity(0, cores[int(worker[2:]) % workers :: workers] or cores)
OLDER_GENERATOR = " --xla_cpu_use_fusion_emitters=false" if version("jax").startswith("0.10.") else ""
os.environ.setdefault("XLA_FLAGS", "--xla_cpu_parallel_codegen_split_count=1" + OLDER_GENERATOR)

import hypothesis
import jax
import numpy as np
import pytest

from sparsejax.core.device import programs

gc.set_threshold(200_000, 30, 100)  # Tracing makes millions of objects that are not garbage.
hypothesis.settings.register_profile("suite", derandomize=True, deadline=None, max_examples=15, database=None)
hypothesis.settings.load_profile("suite")


@pytest.fixture(params=[np.float32, np.float64], ids=["float32", "float64"])
def dtype(request):
    """Run a test in each precision."""
    with jax.enable_x64(request.param is np.float64):
        yield request.param


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def optimized():
    """Compile as for users, in a test that spends its time on arithmetic."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture(scope="session")
def data_folder():
    """The folder of real data sets and reference answers."""
    if not os.environ.get("SPARSEJAX_DATA"):
        pytest.skip("SPARSEJAX_DATA is not set")
    return Path(os.environ["SPARSEJAX_DATA"])


@pytest.fixture
def uncached(monkeypatch):
    """For a test that changes a constant which kernels read, or counts on compiling."""
    monkeypatch.setenv("SPARSEJAX_CACHE", "off")
    programs.forget()
    jax.clear_caches()
    yield
    programs.forget()
    jax.clear_caches()


@pytest.fixture(autouse=True, scope="module")
def _release_programs():
    """Each program that a test jits holds memory maps, and a process may have only 65,000.

    Clearing them also drops JAX's traces, which take most of the suite's time to make again.
    """
    yield
    maps = Path("/proc/self/maps")
    if not maps.exists() or maps.read_bytes().count(b"\n") > 20_000:
        jax.clear_caches()
