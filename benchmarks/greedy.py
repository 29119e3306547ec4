"""Greedy search beside scikit-learn's OMP and abess, and what its first call costs."""

import functools
import importlib.util
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import orthogonal_mp

import sparsejax as sj
from benchmarks import workloads
from benchmarks.measure import Job, Settings, first_call, in_turns, table

SIZE = 100
TARGETS = 100
SIGNALS, ATOMS_PER_SIGNAL, DICTIONARY, SIGNAL_NOISE = 10_000, 11, (128, 512), 0.01
RECOVERY_DRAWS = 5
OMP_HEADER = ["job", "ours (s)", "scikit-learn (s)", "ratio", "same support"]


def run(settings: Settings) -> None:
    _pursuit(settings)
    _sparse_coding(settings)
    _beside_abess(settings)
    _first_calls(settings)


def _pursuit(settings: Settings) -> None:
    X = workloads.load("wide", settings.data).X
    targets = np.column_stack([workloads.even_effects(X, seed)[0] for seed in range(TARGETS)])
    X, targets = X.astype(np.float32), (targets - targets.mean(axis=0)).astype(np.float32)
    y, atoms = targets[:, 0].copy(), X / np.float32(len(X) ** 0.5)

    jobs: dict[str, Job] = {
        "omp": functools.partial(sj.omp_path, X, y, SIZE),
        "forward": functools.partial(sj.forward_path, X, y, SIZE),
        "peer": functools.partial(orthogonal_mp, atoms, y, n_nonzero_coefs=SIZE),
    }
    omp, forward, peer = in_turns(jobs, 3 * settings.repeats).values()
    rows = [_compare("one target", omp, peer.seconds, peer.result)]

    # scikit-learn returns only the last model. So does a bound on the residual that is never met.
    jobs = {
        "every size": functools.partial(sj.omp_path, X, targets, SIZE),
        "the last size only": functools.partial(sj.omp_path, X, targets, SIZE, max_rss=0.0),
        "peer": functools.partial(orthogonal_mp, atoms, targets, n_nonzero_coefs=SIZE),
    }
    times = in_turns(jobs, min(settings.repeats, 3))
    peer = times.pop("peer")
    rows += [_compare(f"{TARGETS} targets, {name}", ours, *peer) for name, ours in times.items()]
    table(f"{SIZE} steps of OMP on wide, in float32", OMP_HEADER, rows)
    table(
        "Forward selection, the same",
        ["forward (s)", "OMP (s)", "in OMP's time"],
        [[forward.seconds, omp.seconds, forward.seconds / omp.seconds]],
    )


def _sparse_coding(settings: Settings) -> None:
    atoms, signals, max_rss = _signals()
    jobs: dict[str, Job] = {"ours": _job("signals", None)} | {
        name: functools.partial(orthogonal_mp, atoms, signals, tol=max_rss, precompute=precompute)
        for name, precompute in {"plain": False, "precomputed Gram": True}.items()
    }
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Orthogonal matching pursuit ended")  # It shows as another support.
        times = in_turns(jobs, min(settings.repeats, 3))
    ours = times.pop("ours")
    title = f"OMP to a residual: {SIGNALS} signals of {np.mean(ours.result.size):.1f} atoms, in float32"
    table(title, OMP_HEADER, [_compare(name, ours, *peer) for name, peer in times.items()])


def _beside_abess(settings: Settings) -> None:
    if importlib.util.find_spec("abess") is None:
        print("\nabess is not installed, so SBR is not compared with it.")
        return
    speed, recovery = [], []
    for name in ("wide", "hapmap"):
        label, X, y, _ = workloads.load(name, settings.data)
        single, estimator = X.astype(np.float32), sj.GreedySubset(max_size=SIZE, progress=False)
        jobs: dict[str, Job] = {
            "path": functools.partial(sj.sbr_path, single, y, max_size=SIZE),
            "estimator": functools.partial(estimator.fit, single, y),
            "abess": functools.partial(_abess, X, y),
        }
        path, tuned, peer = (timing.seconds for timing in in_turns(jobs, settings.repeats).values())
        speed.append([label, path, tuned, peer, f"{peer / path:.1f}x / {peer / tuned:.1f}x"])

        counts = []
        for seed in range(RECOVERY_DRAWS):
            y, coef = workloads.even_effects(X, seed)
            theirs, ours = _abess(X, y).coef_ != 0, estimator.fit(single, y)
            found = theirs, ours.path_.support[theirs.sum()], ours.support_
            counts.append([[np.sum(mask & (coef != 0)), np.sum(mask & (coef == 0))] for mask in found])
        recovery.append([label, *(f"{true:.1f} / {false:.1f}" for true, false in np.mean(counts, axis=0))])
    header = ["workload", "sbr_path (s)", "GreedySubset (s)", "abess (s)", "ratios"]
    table(f"Subsets up to size {SIZE}", header, speed)
    title = f"True / false features, of 50 true; mean of {RECOVERY_DRAWS} draws"
    table(title, ["workload", "abess, by its EBIC", "ours, at that size", "ours, by our EBIC"], recovery)


def _first_calls(settings: Settings) -> None:
    names = ("omp_path", "sbr_path", "signals")
    rows = [[name, *first_call(_job, name, settings.data)] for name in names]
    table("First calls, on wide or the signals", ["call", "first call adds (s)", "peak (MB)"], rows)


def _compare(job: str, ours: Any, seconds: float, coef: np.ndarray) -> list[Any]:
    same = (np.asarray(ours.result.support)[..., -1, :] == (coef.T != 0)).all(axis=-1)
    return [job, ours.seconds, seconds, f"{seconds / ours.seconds:.1f}x", f"{same.sum()} of {same.size}"]


def _signals() -> tuple[np.ndarray, np.ndarray, float]:
    """A Gaussian dictionary, noisy sparse combinations of it, and a bound just above the noise's RSS."""
    generator = np.random.default_rng(0)
    atoms = generator.standard_normal(DICTIONARY)
    atoms /= np.linalg.norm(atoms, axis=0)
    used = generator.random((SIGNALS, DICTIONARY[1])).argsort(axis=1)[:, :ATOMS_PER_SIGNAL]
    signals = np.einsum("nsk,sk->ns", atoms[:, used], generator.standard_normal(used.shape))
    signals += SIGNAL_NOISE * generator.standard_normal(signals.shape)
    max_rss = 1.2 * len(atoms) * SIGNAL_NOISE**2
    return np.asfortranarray(atoms, np.float32), np.asfortranarray(signals, np.float32), max_rss


def _abess(X: np.ndarray, y: np.ndarray) -> Any:
    from abess import LinearRegression

    return LinearRegression(support_size=range(SIZE + 1), ic_type="ebic", thread=0).fit(X, y)


def _job(name: str, data: Path | None) -> Job:
    if name == "signals":
        atoms, signals, max_rss = _signals()
        return functools.partial(sj.omp_path, atoms, signals, max_rss=max_rss, fit_intercept=False)
    _, X, y, _ = workloads.load("wide", data)
    return functools.partial(getattr(sj, name), X.astype(np.float32), y)
