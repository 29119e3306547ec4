"""What each method would cost an H100, counted on a machine that need not have one. It needs `jax[cuda12]`.

A fit runs on the CPU with an accelerator's settings, its programs are compiled for the H100, and each
instruction is counted as often as the loop around it ran. These are counts, not times.
"""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import sparsejax as sj
from benchmarks import workloads
from benchmarks.accelerator.answers import optimised_for
from benchmarks.accelerator.costs import costs
from benchmarks.accelerator.counting import accelerator_settings, count
from benchmarks.accelerator.h100 import h100
from benchmarks.accelerator.traffic import bytes_moved
from benchmarks.measure import Settings, table
from benchmarks.shapes import draw

LARGE = workloads.GAUSSIAN["large"][:2]
COUNTED = {"paths": (2000, 20_000), "methods": (320, 3200)}  # `large` would take a CPU an hour.


def _alphas(X: Any, y: np.ndarray) -> np.ndarray:
    return np.abs(y.T @ np.asarray(X)).max() / len(y) * np.geomspace(1, 0.05, 100)


PATHS: dict[str, Callable[..., Any]] = {
    "lasso": lambda X, y: sj.lasso_path(X, y, _alphas(X, y)),
    "garrote": sj.garrote_path,
}
METHODS: dict[str, Callable[..., Any]] = {
    "coordinate descent": lambda X, y: sj.lasso_path(X, y, _alphas(X, y), solver="cd"),
    "logistic lasso": lambda X, y: sj.lasso_path(X, y > 0, _alphas(X, (y > 0) - 0.5), loss="logistic"),
    "group lasso": lambda X, y: sj.group_lasso_path(X, y, np.arange(X.shape[1]) // 10),
    "constrained lasso": lambda X, y: sj.constrained_lasso_path(X, y, np.linspace(1, 40, 100)),
    "bridge": lambda X, y: sj.bridge_path(X, y, np.geomspace(1, 0.1, 20)),
    "fused lasso, a signal": lambda X, y: sj.fused_lasso_path(None, np.cumsum(y, axis=0)),
    "Poisson lasso": lambda X, y: sj.lasso_path(
        X, np.exp(y / 16).round(), np.geomspace(0.2, 0.02, 100), loss="poisson"
    ),
    "Cox lasso": lambda X, y: sj.lasso_path(
        X, y, np.geomspace(0.2, 0.02, 100), loss="cox", event=np.arange(len(y)) % 8 > 0
    ),
    "multinomial lasso": lambda X, y: sj.lasso_path(
        X, np.eye(3)[np.digitize(y.reshape(len(y), -1)[:, 0], [-3, 3])], loss="multinomial"
    ),
    "logistic garrote": lambda X, y: sj.garrote_path(X, y > 0, np.array([-9.0, -6.0]), loss="logistic"),
    "fused lasso": lambda X, y: sj.fused_lasso_path(X, y, np.geomspace(10, 1, 5)),
    "horseshoe, 4 draws": lambda X, y: sj.sample_horseshoe(jax.random.key(0), X, y, draws=4),
    "SuSiE": sj.susie,
    "tempered Gibbs, 250 draws": lambda X, y: sj.sample_spike_slab(jax.random.key(0), X, y, draws=250),
    "ridge": sj.ridge_path,
    "SBR": sj.sbr_path,
    "OMP": sj.omp_path,
    "spike and slab": sj.spike_slab_path,
}
ON_SHAPES: list[tuple[str, str, Callable[..., Any], str]] = [
    ("long", "lasso", sj.lasso_path, "numbers"),
    ("long", "logistic lasso", functools.partial(sj.lasso_path, loss="logistic"), "classes"),
    ("text", "lasso", sj.lasso_path, "numbers"),
    ("text", "ridge", sj.ridge_path, "numbers"),
    ("spectra", "lasso", sj.lasso_path, "numbers"),
]


def _shrinkage(X: Any, y: Any) -> Any:
    return sj.sample_shrinkage(jax.random.key(0), X, y, draws=10)


def run(settings: Settings) -> None:
    if not any(importlib.util.find_spec(f"jax_cuda{version}_plugin") for version in (12, 13)):
        print(
            "\nJAX has no CUDA plugin, so the accelerator suite is skipped. Install a cuda extra to run it."
        )
        return
    settings.run(
        paths=lambda _: _counts(PATHS, COUNTED["paths"]),
        memory=_memory,
        answers=_answers,
        shrinkage=lambda _: _counts({"10 draws": _shrinkage}, COUNTED["paths"]),
        methods=lambda _: _counts(METHODS, COUNTED["methods"]),
        shapes=_shapes,
        bytes=lambda _: bytes_moved(),
    )


def problem(rows: int, features: int) -> tuple[jax.Array, np.ndarray]:
    """`large` at another size, with X on the device."""
    X = sj.datasets.make_regression(rows, features, correlation=workloads.GAUSSIAN["large"][2])[0]
    return jax.device_put(X.astype(np.float32)), workloads.even_effects(X, 0)[0]


def _counts(methods: dict[str, Callable[..., Any]], shape: tuple[int, int]) -> None:
    with jax.default_device("cpu"):
        X, y = problem(*shape)
        runs = {name: count(functools.partial(fit, X, y), X.size) for name, fit in methods.items()}
    _report(f"Counts for an H100, at {shape[0]:,} × {shape[1]:,}", runs)


def _shapes(settings: Settings) -> None:
    """The routes that the shape of X chooses."""
    runs = {}
    for shape, name, path, outcome in ON_SHAPES:
        X, y = (sample := draw(shape, settings.seeds[0])).X.astype(np.float32), sample.outcome(outcome)
        with jax.default_device("cpu"):
            X = jax.device_put(X) if isinstance(X, np.ndarray) else X
            title = f"{name}; {shape}, {X.shape[0]:,} × {X.shape[1]:,}"
            runs[title] = count(functools.partial(path, X, y), X.size)
    _report("Counts for an H100, by the shape of X", runs)


def _report(title: str, runs: dict[str, Any]) -> None:
    rows = []
    for name, counted in runs.items():
        launches, syncs, reordered, scratch = costs(counted, h100())
        idle = "-" if counted.idle_share is None else f"{counted.idle_share:.0%}"
        rows.append(
            [
                name,
                launches,
                syncs,
                round(reordered / 1e6, 1),
                counted.total("pass"),
                idle,
                round(scratch / 1e6),
            ]
        )
    header = [
        "path",
        "launches",
        "host syncs",
        "sorted or scattered (millions)",
        "passes over X",
        "work on finished lanes",
        "scratch (MB)",
    ]
    table(title, header, rows)


def _answers(settings: Settings) -> None:
    """Two targets, so that scatters are mapped over lanes and have padding.

    A search or a chain magnifies rounding. So the CPU also fits an X whose last bits were changed.
    """
    X, y = map(np.asarray, problem(64, 600))
    y, rows = np.c_[y, y[::-1] + 4 * X[:, 0]], []
    nudged = X * np.float32(1 + 2e-7 * np.random.default_rng(0).normal(size=X.shape))
    for name, fit in (PATHS | METHODS | {"adaptive shrinkage": _shrinkage}).items():
        with jax.default_device("cpu"):
            with accelerator_settings():
                expected, control = fit(X, y), fit(nudged, y)
            with optimised_for(h100()) as tally:
                path = fit(X, y)
        errors = [
            np.abs(np.asarray(own.coef) - expected.coef).max() / np.abs(expected.coef).max()
            for own in (path, control)
        ]
        same = np.mean(path.status == expected.status)
        rows.append([name, f"{tally[True]} of {tally.total()}", *(f"{x:.0e}" for x in errors), f"{same:.0%}"])
    header = ["method", "programs", "largest difference in coef", "from X's last bits", "same status"]
    table("The H100's programs, run on the CPU", header, rows)


def _memory(settings: Settings) -> None:
    """A whole path under `jit` holds room for its largest working set, so a direct call needs no more."""
    sharding, rows = jax.sharding.make_single_device_sharding(h100()), []
    X, y = (jax.ShapeDtypeStruct(shape, np.float32, sharding=sharding) for shape in (LARGE, LARGE[:1]))
    for path in (sj.lasso_path, sj.garrote_path):
        with accelerator_settings():
            options = {"xla_gpu_enable_triton_gemm": False}
            memory = jax.jit(path, compiler_options=options).lower(X, y).compile().memory_analysis()
        assert memory is not None
        held, scratch = memory.argument_size_in_bytes, memory.temp_size_in_bytes
        rows.append(
            [
                path.__name__,
                held / 1e9,
                scratch / 1e9,
                f"{scratch / held:.0%}",
                memory.output_size_in_bytes / 1e9,
            ]
        )
    header = ["under jit", "X (GB)", "scratch (GB)", "of X", "result (GB)"]
    table(f"Device memory on an H100, at {LARGE[0]:,} × {LARGE[1]:,}", header, rows)
