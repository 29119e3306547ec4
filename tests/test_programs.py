"""Compiled programs outlive a shape and a process, and a bad cache costs only time."""

import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import jax
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

import sparsejax as sj
from sparsejax.core.designs.placing import place
from sparsejax.core.device import cache, programs
from sparsejax.core.device.buckets import padded_points, padded_problems, padded_shape
from sparsejax.core.device.compiling import kernel
from tests.contract.methods import ESTIMATORS, EVERY_ESTIMATOR, EVERY_METHOD, PATHS, inputs, outcome
from tests.designs.kinds import random_calls, sharding
from tests.support import compilations, retune

SCRIPT = """
import json, sys
import sparsejax as sj
from tests.support import compilations
X, y, _ = sj.datasets.make_regression(int(sys.argv[1]), 5, effects=2)
with compilations() as seen:
    coef = sj.ridge_path(X, y, 1.0).coef
print(json.dumps([len(seen), coef.tolist()]))
"""
FIT = "print(sj.ridge_path([[0], [2], [4], [6]], [1, 5, 9, 13], 20).coef[0, 0])"


@kernel()
def double(x):
    return 2 * x


@kernel()
def ranked(x):
    return jax.numpy.argsort(x)


@pytest.fixture
def folder(uncached, monkeypatch, tmp_path):
    monkeypatch.setenv("SPARSEJAX_CACHE", str(tmp_path / "programs"))
    return tmp_path / "programs"


def compiles(size=3):
    """Whether `double` has to be compiled by a process that has nothing in memory."""
    programs.forget()
    with compilations() as seen:
        assert double(np.ones(size)).tolist() == [2] * size
    programs._saver.submit(int).result()  # It saves in turn, so all before this is on the disk.
    return bool(seen)


@given(st.integers(1, 10**6), st.integers(1, 10**6))
def test_padding_is_bounded_and_a_padded_size_stays_as_it_is(rows, features):
    shape = padded_shape(rows, features)
    assert padded_shape(*shape) == shape
    assert all(
        own <= size <= max(256, 9 * own / 8) for own, size in zip((rows, features), shape, strict=True)
    )
    for pad in (padded_points, padded_problems):
        assert rows <= pad(rows) == pad(pad(rows))


@pytest.mark.parametrize("name", EVERY_METHOD)
def test_a_path_on_fewer_rows_columns_and_points_compiles_nothing(name):
    given = inputs(dtype=np.float32) | {"levels": np.array([1, 0.6, 0.3])}
    PATHS[name](given)
    fewer = {
        "X": np.s_[:21, :7],
        "y": np.s_[:21],
        "weights": np.s_[:21],
        "factors": np.s_[:7],
        "levels": np.s_[:2],
    }
    with compilations() as seen:
        path = PATHS[name](given | {key: given[key][index] for key, index in fewer.items()})
    assert seen == []
    assert path.coef.shape[-1] == (21 if name == "signal" else 7) and np.asarray(path.converged).all()


@pytest.mark.parametrize("name", EVERY_ESTIMATOR)
def test_an_estimator_on_fewer_rows_compiles_nothing(name):
    X, y, _ = sj.datasets.make_regression(40, 6, effects=2)
    y = outcome(name, y)
    clone(ESTIMATORS[name]).fit(X, y)
    with compilations() as seen:
        clone(ESTIMATORS[name]).fit(X[:37], y[:37]).predict(X[:5])
    assert seen == []


@pytest.mark.parametrize("kind", ["genotypes", "sparse"])
def test_other_kinds_of_x_share_programs_too(kind):
    calls, y = random_calls(90, 60), np.random.default_rng(0).normal(size=90)

    def fit(rows, columns):
        X = calls[:rows, :columns]
        if kind == "sparse":
            return sj.omp_path(scipy.sparse.csr_array(X == 0), y[:rows], 3)
        return sj.omp_path(sj.Genotypes(X).with_covariates({"age": np.arange(rows)}), y[:rows], 3)

    fit(90, 60)
    with compilations() as seen:
        fit(89, 59)
    assert seen == []


@pytest.mark.thorough
def test_processes_fill_one_cache_at_once_and_a_later_one_compiles_nothing(folder):
    def start(rows):
        command = [sys.executable, "-W", "error", "-c", SCRIPT, str(rows)]
        return subprocess.Popen(command, cwd=Path(__file__).parent.parent, stdout=subprocess.PIPE)

    first, second = (json.loads(process.communicate()[0]) for process in [start(30), start(31)])
    assert first[0] + second[0] > 0
    assert json.loads(start(30).communicate()[0]) == [0, first[1]]
    assert folder.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("damage", ["cut short", "one bit", "unloadable"])
def test_a_damaged_program_is_made_anew(folder, damage):
    assert compiles() and not compiles()
    (file,) = folder.iterdir()
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    if damage == "unloadable":
        *header, (_, *trees) = cache.load(file)
        cache.save(file, (*header, (b"no program", *trees)), np.inf)
    else:
        file.write_bytes(content[:50] if damage == "cut short" else content)
    assert compiles() and not compiles()


def test_a_program_that_sorts_is_stored_even_if_it_runs_before_its_turn_to_be_written(folder):
    has_run = threading.Event()
    programs._saver.submit(has_run.wait, 60)
    assert ranked(np.array([3.0, 1, 2])).tolist() == [1, 2, 0]
    has_run.set()
    programs._saver.submit(int).result()
    programs.forget()
    with compilations() as seen:
        assert ranked(np.array([1.0, 3, 2])).tolist() == [0, 2, 1]
    assert seen == []


def test_a_folder_that_others_may_write_to_is_not_read(folder):
    assert compiles() and not compiles()
    folder.chmod(0o777)
    assert compiles()


def test_a_cache_that_is_off_or_cannot_be_written_costs_only_time(folder, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", full)
        assert compiles() and compiles() and not list(folder.iterdir())
    (folder / "file").touch()
    for name in ("off", str(folder / "file" / "below")):
        monkeypatch.setenv("SPARSEJAX_CACHE", name)
        assert compiles() and compiles()


def test_a_program_is_kept_for_its_own_tuning(folder, monkeypatch):
    assert compiles() and not compiles()
    monkeypatch.setenv("SPARSEJAX_TUNING", "gpu")
    assert compiles() and not compiles()


@pytest.mark.thorough
def test_another_release_does_not_get_this_ones_programs(folder, tmp_path):
    shutil.copytree(Path(sj.__file__).parent, tmp_path / "sparsejax")

    def programs_after_a_fit():
        command = [sys.executable, "-c", f"import sparsejax as sj\n{FIT}"]
        subprocess.run(command, cwd=tmp_path, check=True, env=os.environ | {"PYTHONPATH": ""})
        return len(list(folder.iterdir()))

    assert (first := programs_after_a_fit()) == programs_after_a_fit() > 0
    with (tmp_path / "sparsejax/demo.py").open("a") as source:
        source.write("# Upgraded.")
    assert programs_after_a_fit() == 2 * first


@pytest.mark.thorough
def test_a_process_whose_source_has_changed_on_disk_stores_nothing(folder, tmp_path):
    shutil.copytree(Path(sj.__file__).parent, tmp_path / "sparsejax")
    script = "import sparsejax as sj\nopen(sj.__file__, 'a').write('# Upgraded.')\n" + FIT
    subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, check=True, env=os.environ | {"PYTHONPATH": ""}
    )
    assert (tmp_path / "sparsejax/__init__.py").read_text().endswith("Upgraded.")
    assert not list(folder.glob("*"))


def test_a_fit_needs_no_home_folder(uncached, monkeypatch):
    monkeypatch.setenv("SPARSEJAX_CACHE", "~no-such-user/programs")
    assert compiles() and compiles()


@pytest.mark.parametrize(
    "script",
    [
        "import threading\nimport sparsejax as sj\n"
        f"threading.Thread(target=lambda: (threading.main_thread().join(), exec({FIT!r}))).start()",
        "import sys, jax\nsys.modules['jax.experimental.serialize_executable'] = None\n"
        f"sys.modules['jax.extend.core'] = None\nimport sparsejax as sj\n{FIT}\n"
        "assert abs(sj.Lasso(0.5).fit([[0], [2], [4], [6]], [1, 5, 9, 13]).coef_[0] - 1.9) < 0.01",
    ],
    ids=["a thread that outlives the script", "a JAX without its unguaranteed modules"],
)
@pytest.mark.thorough
def test_a_fit_still_runs_in(folder, script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert float(done.stdout) == pytest.approx(1)


def test_the_least_recently_used_programs_leave_the_disk(folder, monkeypatch):
    assert compiles(2)
    (file,) = folder.iterdir()
    retune(monkeypatch, cache_bytes=2.5 * file.stat().st_size)
    file.unlink()
    assert compiles(2) and compiles(3) and not compiles(2)
    assert compiles(4) and not compiles(2) and compiles(3)


def test_the_least_recently_used_programs_leave_memory(uncached, monkeypatch):
    retune(monkeypatch, programs_in_memory=2)
    with compilations() as seen:
        counts = [(double(np.ones(size)), len(seen))[1] for size in (1, 2, 1, 3, 1, 2)]
    assert counts == [1, 2, 2, 3, 3, 4]


def test_a_fit_runs_on_the_device_that_holds_x():
    other = jax.devices("cpu")[1]
    assert sj.omp_path(jax.device_put(np.eye(4), other), np.arange(4.0)).coef.devices() == {other}


def test_a_program_that_spreads_its_result_over_a_mesh_is_not_stored(folder):
    G = sj.Genotypes(random_calls(8, 8, missing=0)).shard(sharding("both"))
    place(G, np.float32, None)
    programs._saver.submit(int).result()
    assert not list(folder.iterdir())
