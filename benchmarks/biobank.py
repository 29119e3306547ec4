"""Genotypes that stay on disk: a whole analysis in little memory, and what streaming costs."""

import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import sparsejax as sj
from benchmarks.cohort import make_traits, write_cohort
from benchmarks.first_calls import watched
from benchmarks.measure import Job, Settings, clock, in_new_process, in_turns, peak_megabytes, table
from sparsejax.core.designs.placing import product
from sparsejax.core.device.hardware import ACCELERATOR
from sparsejax.core.plan import Plan

BIOBANK, ALLOWED = (100_000, 300_000), 2e9
MIDDLING, POLYGENIC, STUDY = (8000, 30_000), (34_000, 36_000), (10_000, 500_000)
METHODS = ("Lasso", "VariationalGarrote", "GreedySubset", "SuSiE", "AdaptiveShrinkage")


def run(settings: Settings) -> None:
    parts = {
        "workstation": workstation,
        "overhead": overhead,
        "passes": passes,
        "support": support,
        "plink": plink,
    }
    for part in settings.parts(parts):
        with tempfile.TemporaryDirectory() as folder:
            parts[part](Path(folder, "cohort"), settings.repeats)


def workstation(prefix: Path, repeats: int) -> None:
    """Each step once, in one new process, which starts with none of the file in the page cache."""
    write_cohort(prefix, *BIOBANK)
    with prefix.with_suffix(".bed").open("rb") as bed:
        os.fsync(bed)
        os.posix_fadvise(bed.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    with mock.patch.dict(os.environ, SPARSEJAX_TUNING=f"memory_bytes={ALLOWED}"):
        rows = in_new_process(analyse, prefix)
    title = f"{BIOBANK[0]:,} × {BIOBANK[1]:,} calls, allowed {ALLOWED / 1e9:.0f} GB, compiling included"
    table(title, ["step", "s", "passes", "peak GB", "effects found; the bar at each quarter"], rows)


def analyse(prefix: Path) -> list[list[Any]]:
    seconds, G = clock(functools.partial(sj.read_plink, prefix))
    rows, store, variants = [["read", seconds, 0, peak_megabytes() / 1e3, ""]], G._calls.store, G.shape[1]

    def step(name: str, job: Job) -> Any:
        before = store.rows_read
        peak_megabytes(reset=True)
        seconds, result = clock(job)
        rows.append([name, seconds, (store.rows_read - before) / variants, peak_megabytes() / 1e3, ""])
        return result

    quality = step("statistics", G.statistics)
    G = G[
        :, (quality["frequency"] > 0.01) & (quality["missing"] < 0.1) & (quality["hardy_weinberg_p"] > 1e-9)
    ]
    Y, (causal,) = make_traits(G, 1)
    G = step("ten components", G.with_components)
    for name in METHODS[:2]:
        model = getattr(sj, name)()
        shares = step(name, functools.partial(watched, functools.partial(model.fit, G, Y[:, 0])))[1]
        rows[-1][-1] = f"{model.support_[causal].sum()} of {len(causal)}; {', '.join(shares)}"
        step("its score", functools.partial(model.genetic_score, G))
    return rows


def overhead(prefix: Path, repeats: int) -> None:
    """Warm calls, with the file in the page cache."""
    G = sj.read_plink(write_cohort(prefix, *MIDDLING))
    y, rows = make_traits(G, 1)[0][:, 0], []
    no_room = functools.partial(mock.patch.dict, os.environ, SPARSEJAX_TUNING="share_for_x=0.0")
    with no_room():
        on_disk = sj.read_plink(prefix)

    def streamed(model: Any) -> float:
        before = on_disk._calls.store.rows_read
        with no_room():
            model.fit(on_disk, y)
        return (on_disk._calls.store.rows_read - before) / G.shape[1]

    for name in METHODS:
        model = getattr(sj, name)()
        jobs: Any = {
            "resident": functools.partial(model.fit, G, y),
            "streamed": functools.partial(streamed, model),
        }
        jobs["resident"]()  # Or a long first call would be the one that is timed.
        resident, own = in_turns(jobs, repeats).values()
        rows.append([name, resident.seconds, own.seconds, own.seconds / resident.seconds, own.result])
    table(f"The plain call on {G}", ["estimator", "resident s", "streamed s", "ratio", "passes"], rows)


def passes(prefix: Path, repeats: int) -> None:
    """With a covariate. For the background, limits are lowered so that it takes the route of a biobank."""

    def counted(name: str, G: Any, y: np.ndarray) -> list[Any]:
        before = G._calls.store.rows_read
        model = getattr(sj, name)().fit(G.with_covariates({"age": np.arange(len(G)) % 50}), y)
        return [
            name,
            str(G),
            y.size // len(y),
            (G._calls.store.rows_read - before) / G.shape[1],
            np.max(model.background_share_),
        ]

    with mock.patch.dict(os.environ, SPARSEJAX_TUNING="share_for_x=0.0"):
        G = sj.read_plink(write_cohort(prefix, 6000, 60_000))
        Y = make_traits(G, 8)[0]
        rows = [counted(name, G, y) for name in ("VariationalGarrote", "SuSiE") for y in (Y[:, 0], Y)]
    with (
        mock.patch.dict(os.environ, SPARSEJAX_TUNING="share_for_x=0.0,largest_kinship=64,kinship_entries=0"),
        mock.patch.object(Plan, "resident_columns", 5000),
    ):
        G = sj.read_plink(write_cohort(prefix, 3000, 40_000))
        y = make_traits(G, 1)[0][:, 0]
        rows.append(counted("VariationalGarrote", G, y + y.std() * _small_effects(G)))
    table("Passes over X", ["estimator", "X", "traits", "passes", "background's share"], rows)


def support(prefix: Path, repeats: int) -> None:
    """A lasso far along its path, on a trait with an effect at every variant."""
    G = sj.read_plink(write_cohort(prefix, *POLYGENIC))
    y, peak = _small_effects(G) + np.random.default_rng(2).normal(size=len(G)), peak_megabytes(reset=True)
    seconds, path = clock(functools.partial(sj.lasso_path, G, y, 0.0015, standardize=True))
    row = [int(path.support.sum()), float(path.gap[0]), int(path.steps[0]), seconds, peak_megabytes() - peak]
    table(f"One lasso on {G}", ["support", "gap", "steps", "s", "peak MB beside X"], [row])


def plink(prefix: Path, repeats: int) -> None:
    """With the file in the page cache. PLINK's time includes reading it."""
    G = sj.read_plink(write_cohort(prefix, *STUDY))
    command: Any = [
        "plink2",
        "--bfile",
        prefix,
        "--freq",
        "--missing",
        "--hardy",
        "--silent",
        "--out",
        prefix,
    ]
    jobs: Any = {"read_plink": functools.partial(sj.read_plink, prefix), "statistics": G.statistics}
    with mock.patch.dict(os.environ, SPARSEJAX_TUNING="share_for_x=0.0"):
        view = sj.read_plink(prefix)._calls
    blocks = np.array_split(np.arange(len(view)), 1 + view.size // ACCELERATOR.streamed_bytes)
    jobs["the host's part of a pass, in a GPU's blocks"] = lambda: [view[block].size for block in blocks]
    if shutil.which("plink2"):
        jobs["plink2"] = functools.partial(subprocess.check_call, command)
    table(
        f"Quality control of {G}",
        ["job", "s"],
        [[name, own.seconds] for name, own in in_turns(jobs, repeats).items()],
    )


def _small_effects(G: Any) -> np.ndarray:
    """Their sum, standardised."""
    effects = np.random.default_rng(3).normal(size=(1, G.shape[1])).astype(np.float32)
    total = product(G, effects, 2 * G.statistics()["frequency"].to_numpy(np.float32))[0]
    return (total - total.mean()) / total.std()
