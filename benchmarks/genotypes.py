"""Packed genotypes: a study at full size, and against dense fits, separate traits and adelie's SNP matrix."""

import functools
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import sparsejax as sj
from benchmarks import lasso_peers
from benchmarks.cohort import BLOCK, imputed, make_traits, write_cohort
from benchmarks.measure import Settings, Timing, clock, in_new_process, in_turns, peak_megabytes, table
from sparsejax.estimators.common.reporting import progress_bar

STUDY = (10_000, 500_000)
GAMMAS = -np.geomspace(100, 8, 10)
ALPHAS = np.geomspace(1.25, 0.125, 100)  # For standardised columns: the simulated effects are 1.
TRAITS, TRAITS_TIMED = 32, 4

PATHS: dict[str, Callable[..., Any]] = {
    "lasso": functools.partial(sj.lasso_path, alphas=ALPHAS, standardize=True),
    "garrote": functools.partial(sj.garrote_path, gammas=GAMMAS),
}


def run(settings: Settings) -> None:
    parts = {
        "dense": dense,
        "growth": growth,
        "traits": traits,
        "adelie": adelie,
        "study": study,
        "tuned": tuned,
        "structure": structure,
    }
    for part in settings.parts(parts):
        with tempfile.TemporaryDirectory() as folder:
            parts[part](Path(folder, "cohort"), settings.repeats)


def study(prefix: Path, repeats: int) -> None:
    """From files to a path, each method once, in a new process."""
    write_cohort(prefix, *STUDY)
    rows = [in_new_process(_analyse, prefix, name) for name in PATHS]
    header = ["method", "read s", "fit s", "fit CPU s", "peak GB", "converged", "selected", "effects found"]
    table(f"A study of {STUDY[0]:,} × {STUDY[1]:,}, compiling included", header, rows)


def tuned(prefix: Path, repeats: int) -> None:
    """From files to a plain `fit`, each in a new process."""
    write_cohort(prefix, *STUDY)
    rows = [in_new_process(_tune, prefix, name) for name in ("VariationalGarrote", "Lasso")]
    header = ["estimator", "fit s", "peak GB", "points fitted", "selected", "effects found"]
    table(f"The plain call on {STUDY[0]:,} × {STUDY[1]:,}, compiling included", header, rows)


def _tune(prefix: Path, name: str) -> list[Any]:
    G = sj.read_plink(prefix)
    Y, causal = make_traits(G, 1)
    seconds, model = clock(functools.partial(getattr(sj, name)().fit, G, Y[:, 0]))
    found = f"{model.support_[causal].sum()} of {causal.size}"
    return [name, seconds, peak_megabytes() / 1e3, len(model.scores_), model.support_.sum(), found]


def structure(prefix: Path, repeats: int) -> None:
    write_cohort(prefix, *STUDY)
    row = in_new_process(_describe, prefix)
    header = ["read s", "statistics s", "pruning s", "ten components s", "peak GB beyond that of reading"]
    table(f"Quality control of {STUDY[0]:,} × {STUDY[1]:,}, compiling included", header, [row])


def _describe(prefix: Path) -> list[float]:
    seconds, G = clock(functools.partial(sj.read_plink, prefix))
    before = peak_megabytes()
    return [
        seconds,
        clock(G.statistics).seconds,
        clock(G.prune).seconds,
        clock(G.principal_components).seconds,
        (peak_megabytes() - before) / 1e3,
    ]


def dense(prefix: Path, repeats: int) -> None:
    G, y = simulate(prefix, 4000, 20_000)
    X, rows = imputed(G), []
    for name, path in PATHS.items():
        jobs: Any = {"packed": functools.partial(path, G, y), "dense": functools.partial(path, X, y)}
        packed, plain = in_turns(jobs, repeats).values()
        difference = float(np.abs(packed.result.coef - plain.result.coef).max())
        rows.append([name, packed.seconds, plain.seconds, packed.seconds / plain.seconds, difference])
    table(f"{G} against float32", ["path", "packed s", "dense s", "ratio", "largest difference"], rows)


def growth(prefix: Path, repeats: int) -> None:
    cohorts, rows = {count: simulate(prefix, 4000, count) for count in (6000, 60_000)}, []
    for name, path in PATHS.items():
        jobs: Any = {count: functools.partial(path, *cohort) for count, cohort in cohorts.items()}
        small, large = (timing.seconds for timing in in_turns(jobs, repeats).values())
        rows.append([name, small, large, large / small])
    table("Ten times the variants, 4,000 samples", ["path", "6,000: s", "60,000: s", "ratio"], rows)


def traits(prefix: Path, repeats: int) -> None:
    """Each trait lacks its own tenth of the samples. Separate fits are timed for a few, and scaled up."""
    G = sj.read_plink(write_cohort(prefix, 4000, 6000))
    Y = make_traits(G, TRAITS)[0]
    weights = np.random.default_rng(2).random(Y.shape) > 0.1
    cohorts = {"missing calls": G, "complete calls": sj.Genotypes(np.nan_to_num(np.asarray(G)))}
    rows = []
    for name, path in PATHS.items():
        for label, cohort in cohorts.items():
            fit = functools.partial(_fit_traits, path, cohort, Y, weights)
            jobs: Any = {
                "together": functools.partial(fit, [slice(None)]),
                "apart": functools.partial(fit, range(TRAITS_TIMED)),
            }
            together, apart = (timing.seconds for timing in in_turns(jobs, repeats).values())
            apart *= TRAITS / TRAITS_TIMED
            rows.append([name, label, together, apart, together / apart])
    table(f"{TRAITS} traits on {G}", ["path", "genotypes", "together s", "apart s", "ratio"], rows)


def adelie(prefix: Path, repeats: int) -> None:
    """The lasso on unscaled counts. Neither clock includes packing or reading."""
    if not lasso_peers.ADELIE.exists():
        print("\nadelie is not installed, so not compared. `make peers` installs it.")
        return
    G, y = simulate(prefix, 4000, 20_000)
    X = imputed(G)
    alphas = np.abs((y - y.mean()) @ X).max() / len(y) * np.geomspace(1, 0.05, 100)
    file = prefix.with_suffix(".npz")
    np.savez(file, calls=np.nan_to_num(np.asarray(G), nan=-9).astype(np.int8), y=y, alphas=alphas)

    def ours() -> Any:
        path = sj.lasso_path(G, y, alphas)
        return path.coef, path.intercept

    def gap(timing: Timing) -> float:
        return lasso_peers.worst_gap(lasso_peers.Task(X, y, alphas), *timing.result)

    default = 1e-7
    tol = next(tol for tol in default / 10.0 ** np.arange(8) if gap(_adelie(file, tol)) <= 1e-4)
    jobs: Any = {"sparsejax": ours}
    jobs |= {f"adelie, tol {value:.0e}": functools.partial(_adelie, file, value) for value in (tol, default)}
    timings = in_turns(jobs, repeats)
    base = timings["sparsejax"].seconds
    rows = [[name, t.seconds, t.seconds / base, gap(t)] for name, t in timings.items()]
    table(f"A lasso path on {G}", ["tool", "s", "over ours", "worst gap"], rows)


def simulate(prefix: Path, samples: int, variants: int) -> tuple[sj.Genotypes, np.ndarray]:
    G = sj.read_plink(write_cohort(prefix, samples, variants))
    return G, make_traits(G, 1)[0][:, 0]


def _fit_traits(path: Callable[..., Any], G: Any, Y: np.ndarray, weights: np.ndarray, turns: Any) -> Any:
    return [path(G, Y[:, traits], sample_weight=weights[:, traits]) for traits in turns]


def _adelie(file: Path, tol: float) -> Timing:
    subprocess.run(
        [lasso_peers.ADELIE, lasso_peers.WORKERS / "run_adelie_snp.py", file, str(tol)], check=True
    )
    with np.load(file.with_name("result.npz")) as result:
        return Timing(float(result["seconds"]), (result["coef"], result["intercept"]))


def _analyse(prefix: Path, method: str) -> list[Any]:
    """One path with the estimators' progress bar. What it selects is read at its middle point."""
    start = time.perf_counter()
    G = sj.read_plink(prefix)
    reading = time.perf_counter() - start
    Y, causal = make_traits(G, 1)
    start, cpu = time.perf_counter(), time.process_time()
    with progress_bar(method, True):
        path = jax.block_until_ready(PATHS[method](G, Y[:, 0]))
    times = [reading, time.perf_counter() - start, time.process_time() - cpu]
    support = np.asarray(path.support[len(path.status) // 2])
    found = np.isin(causal // BLOCK, np.flatnonzero(support) // BLOCK)
    converged = f"{path.converged.sum()} of {len(path.status)}"
    return [
        method,
        *times,
        peak_megabytes() / 1e3,
        converged,
        support.sum(),
        f"{found.sum()} of {found.size}",
    ]
