"""Solvers inside JAX programs: sparse coding, many small lassos, and the price of a gradient."""

import bisect
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.linear_model import Lasso, lasso_path

import sparsejax as sj
from benchmarks import workloads
from benchmarks.lasso_peers import Task, worst_gap
from benchmarks.measure import Job, Settings, clock, in_turns, table

PROBLEMS, SHAPE = 1000, (100, 200)
RATIOS = (0.1, 0.02)  # Of α to the largest useful one.
ATOMS_PER_SIGNAL, PENALTY = 8, 0.1  # The penalty is beside RSS / 2.


def run(settings: Settings) -> None:
    settings.run(
        coding=functools.partial(_sparse_coding, 256, (64, 256)),
        wide_coding=functools.partial(_sparse_coding, 128, (256, 4096)),
        vmap=_small_lassos,
        gradient=_gradients,
    )


def _sparse_coding(signals: int, shape: tuple[int, int], settings: Settings) -> None:
    """FISTA is told the fewest steps, in tens, that bring every signal's gap to 1e-4."""
    generator = np.random.default_rng(0)
    atoms = generator.standard_normal(shape, np.float32)
    atoms /= np.linalg.norm(atoms, axis=0)
    codes = generator.standard_normal((signals, shape[1]))
    codes *= generator.random(codes.shape) < ATOMS_PER_SIGNAL / shape[1]
    batch = (codes @ atoms.T + 0.05 * generator.standard_normal((signals, len(atoms)))).astype(np.float32)

    def gap(codes: Any) -> float:
        codes = np.asarray(codes, np.float64)
        residual = batch - codes @ atoms.T
        gradient = residual @ atoms
        scale = PENALTY / np.abs(gradient).max(axis=1).clip(PENALTY)
        gaps = (1 - scale) ** 2 * np.sum(residual**2, axis=1) / 2 + PENALTY * np.abs(codes).sum(axis=1)
        return float(
            np.max((gaps - scale * np.sum(codes * gradient, axis=1)) / (np.sum(batch**2, axis=1) / 2))
        )

    def ours(atoms: Any, batch: Any) -> Any:
        return jax.vmap(lambda y: sj.lasso_path(atoms, y, PENALTY / len(y), fit_intercept=False).coef[0])(
            batch
        )

    steps = (
        10
        * bisect.bisect(range(1, 500), False, key=lambda tens: gap(_fista(atoms, batch, 10 * tens)) <= 1e-4)
        + 10
    )
    coders: dict[str, Any] = {
        "sparsejax": ours,
        f"FISTA, {steps} steps": functools.partial(_fista, steps=steps),
    }
    optimizer, jobs, megabytes = optax.adam(1e-3), dict[str, Job](), {}
    for name, coder in coders.items():

        def train(atoms: Any, state: Any, batch: Any, coder: Any = coder) -> Any:
            gradient = jax.grad(lambda atoms: jnp.sum((coder(atoms, batch) @ atoms.T - batch) ** 2))(atoms)
            return optimizer.update(gradient, state)

        arguments = atoms, optimizer.init(atoms), batch
        step = jax.jit(train).lower(*arguments).compile()
        forward = jax.jit(coder).lower(atoms, batch).compile()
        megabytes[name] = [
            getattr(each.memory_analysis(), "temp_size_in_bytes", np.nan) / 1e6 for each in (forward, step)
        ]
        jobs[name] = functools.partial(forward, atoms, batch)
        jobs[f"{name}, trained"] = functools.partial(step, *arguments)
    times = in_turns(jobs, 3 * settings.repeats)
    rows = [
        [
            name,
            times[name].seconds,
            gap(times[name].result),
            times[f"{name}, trained"].seconds,
            *megabytes[name],
        ]
        for name in coders
    ]
    header = [
        "coder",
        "forward (s)",
        "worst gap",
        "a step of Adam (s)",
        "scratch, forward (MB)",
        "of Adam (MB)",
    ]
    table(f"Sparse coding of {signals} signals on a dictionary of {shape}", header, rows)


def _fista(atoms: Any, batch: Any, steps: int) -> Any:
    length = 1 / jax.lax.stop_gradient(jnp.linalg.eigvalsh(atoms @ atoms.T)[-1])

    def step(state: Any, count: Any) -> Any:
        codes, ahead = state
        moved = ahead + length * (batch - ahead @ atoms.T) @ atoms
        new = moved - jnp.clip(moved, -length * PENALTY, length * PENALTY)
        return (new, new + count / (count + 3) * (new - codes)), None

    zeros = jnp.zeros((len(batch), atoms.shape[1]))
    return jax.lax.scan(step, (zeros, zeros), jnp.arange(steps, dtype=zeros.dtype))[0][0]


def _small_lassos(settings: Settings) -> None:
    draws = [
        sj.datasets.make_regression(*SHAPE, effects=10, correlation=0.3, seed=seed)
        for seed in range(PROBLEMS)
    ]
    X, y = (np.stack(part) for part in list(zip(*draws, strict=True))[:2])
    X, y = X - X.mean(axis=1, keepdims=True), y - y.mean(axis=1, keepdims=True)
    largest = np.abs(np.einsum("pnd,pn->pd", X, y)).max(axis=1, keepdims=True) / SHAPE[0]
    columns, single = [np.asfortranarray(one) for one in X], X.astype(np.float32)
    fit = jax.jit(jax.vmap(lambda *problem: sj.lasso_path(*problem).coef))

    rows = []
    for ratio in RATIOS:
        alphas = ratio * largest
        peers = {"Lasso.fit": _estimator_loop, "lasso_path, unchecked": _function_loop}
        jobs: dict[str, Job] = {"sparsejax": functools.partial(fit, single, y, alphas)}
        jobs |= {name: functools.partial(loop, columns, y, alphas) for name, loop in peers.items()}
        times = in_turns(jobs, settings.repeats)
        for name, (seconds, coef) in times.items():
            tasks = map(Task, X, y, alphas)
            gap = max(map(worst_gap, tasks, np.asarray(coef), np.zeros((PROBLEMS, 1))))
            rows.append([ratio, name, seconds, seconds / times["sparsejax"].seconds, f"{gap:.1e}"])
    header = ["α over the largest", "tool", "warm (s)", "over ours", "worst gap"]
    table(f"{PROBLEMS} lassos of {SHAPE[0]} x {SHAPE[1]}, beside loops over scikit-learn", header, rows)


def _estimator_loop(X: list[np.ndarray], y: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    models = (Lasso(alpha, tol=5e-5, max_iter=100_000) for alpha in alphas[:, 0])
    return np.array([[model.fit(*problem).coef_] for model, *problem in zip(models, X, y, strict=True)])


def _function_loop(X: list[np.ndarray], y: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    fit = functools.partial(lasso_path, tol=5e-5, max_iter=100_000, check_input=False, precompute=False)
    return np.array([fit(*problem, alphas=alpha)[1].T for alpha, *problem in zip(alphas, X, y, strict=True)])


def _gradients(settings: Settings) -> None:
    wide, poster = (workloads.load(name, settings.data) for name in ("wide", "poster"))
    largest = np.abs(wide.y @ wide.X).max() / len(wide.y)
    cases: dict[str, tuple[Callable[..., Any], Any, Any]] = {
        "lasso, α at 0.1 of the largest": (sj.lasso_path, wide, 0.1 * largest),
        "lasso, 100 α": (sj.lasso_path, wide, largest * np.geomspace(1, 0.01, 100)),
        "garrote, γ = −10": (sj.garrote_path, poster, -10.0),
    }
    rows = []
    for name, (path, (label, X, y, _), levels) in cases.items():

        def loss(X: Any, y: Any, levels: Any, path: Any = path) -> Any:
            return (path(X, y, levels).coef ** 2).sum()

        arguments = X.astype(np.float32, order="C"), y, levels
        programs = {"value": jax.jit(loss), "gradient": jax.jit(jax.value_and_grad(loss, (1, 2)))}
        jobs: dict[str, Job] = {key: functools.partial(call, *arguments) for key, call in programs.items()}
        first = [clock(job).seconds for job in jobs.values()]
        value, gradient = (timing.seconds for timing in in_turns(jobs, settings.repeats).values())
        rows.append([name, label, value, gradient, gradient / value, first[1] - gradient])
    header = ["path", "workload", "value (s)", "with gradient (s)", "ratio", "first gradient adds (s)"]
    table("Gradients in y and the penalties, under jit", header, rows)
