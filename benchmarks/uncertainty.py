"""SuSiE beside susieR, the sampler's time to a given error, and the horseshoe beside NumPyro's NUTS."""

import functools
import importlib.util
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import sparsejax as sj
from benchmarks import workloads
from benchmarks.lasso_peers import RSCRIPT, WORKERS
from benchmarks.measure import Settings, Timing, clock, in_turns, own_cache, table
from sparsejax.engines.posterior.diagnostics import diagnose


def run(settings: Settings) -> None:
    if settings.data is None:
        print("\nThe uncertainty suite needs --data, so it is skipped.")
        return
    settings.run(susie=_susie, sampler=_sampler, horseshoe=_horseshoe)


def susier(X: np.ndarray, Y: np.ndarray) -> Timing:
    """Its result is the inclusion (T, D), and each feature's set, counted from 1."""
    with tempfile.TemporaryDirectory() as folder:
        for name, array in {"rows": len(X), "X": X.T, "y": Y.T}.items():
            np.ascontiguousarray(array, np.float64).tofile(Path(folder, name))
        subprocess.run([RSCRIPT, WORKERS / "run_susie.R", folder], check=True)
        output = np.fromfile(Path(folder, "result"))
    return Timing(float(output[0]), output[1:].reshape(-1, 2, X.shape[1]).swapaxes(0, 1))


def traits(X: np.ndarray, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Traits (N, T) and their causal masks (T, D): 1 to 5 effects, which explain 5% of the variance each."""
    generator, coef = np.random.default_rng(seed), np.zeros((count, X.shape[1]))
    for trait, row in enumerate(coef):
        row[generator.choice(np.flatnonzero(X.any(axis=0)), 1 + trait % 5, replace=False)] = generator.normal(
            size=1 + trait % 5
        )
    signal, share = X @ coef.T, 0.05 * np.count_nonzero(coef, axis=1)
    return signal / signal.std(axis=0) * np.sqrt(share / (1 - share)) + generator.normal(
        size=signal.shape
    ), coef != 0


def _locus(data: Any) -> tuple[np.ndarray, np.ndarray]:
    stored = workloads.stored("susie_n3", data)
    return workloads.standardize(np.where(stored["X"] < 0, np.nan, stored["X"])), stored["y"]


def _susie(settings: Settings) -> None:
    (X, y), rows = _locus(settings.data), []
    for Y in (y, traits(X, 100, 0)[0]):
        jobs: dict[str, Any] = {
            "ours": functools.partial(sj.SuSiE(progress=False).fit, X.astype(np.float32), Y)
        }
        ours, *peer = in_turns(
            jobs | ({"susieR": functools.partial(susier, X, Y)} if RSCRIPT.exists() else {}), settings.repeats
        ).values()
        rows.append([Y.size // len(y), ours.seconds, *"---"])
        for seconds, (inclusion, _) in peer:
            close = np.abs(inclusion - ours.result.inclusion_).max(axis=1) < 0.01
            rows[-1][2:] = seconds, seconds / ours.seconds, close.sum()
    table(
        "SuSiE on susie_n3, with its sets",
        ["traits", "ours (s)", "susieR (s)", "speed", "traits within 0.01"],
        rows,
    )


def _sampler(settings: Settings) -> None:
    (X, y), rows = _locus(settings.data), list[Any]()
    for draws in (1000, 2500, 5000, 10_000, None):
        job = functools.partial(sj.sample_spike_slab, jax.random.key(0), X.astype(np.float32), y, draws=draws)
        seconds, path = in_turns({"": job}, 1)[""] if not rows else clock(job)
        rows.append([int(path.steps[0]), seconds, float(path.inclusion_se.max())])
    table(
        "Eight chains on susie_n3; the last is the default", ["draws", "s", "largest Monte Carlo error"], rows
    )


def _horseshoe(settings: Settings) -> None:
    assert settings.data
    stored = workloads.stored("eyedata", settings.data)
    X, y = (
        workloads.standardize(stored[name].reshape(len(stored["y"]), -1)).astype(np.float32) for name in "Xy"
    )
    with own_cache():
        timings = {"ours": clock(lambda: sj.sample_horseshoe(jax.random.key(0), X, y[:, 0]).draws)}
    if importlib.util.find_spec("numpyro"):
        timings["NUTS"] = clock(functools.partial(_nuts, X, y[:, 0]))
    rows = []
    for name, (seconds, draws) in timings.items():
        r_hat, size = map(np.asarray, diagnose(draws))
        rows.append(
            [name, seconds, float(r_hat.max()), float(size.min() / seconds), float(np.median(size) / seconds)]
        )
    header = ["sampler", "s, with warm-up", "worst R-hat", "effective draws a second: least", "median"]
    table("The horseshoe on eyedata, 4 chains of 1000 draws, compiling included", header, rows)
    X, y, _ = sj.datasets.make_regression(500, 2000, effects=10)
    seconds, model = clock(lambda: sj.Horseshoe(progress=False).fit(X, y))
    print(
        f"\nHorseshoe() on 500 x 2000 takes {seconds:.0f} s, with a worst R-hat of {model.r_hat_.max():.3f}."
    )


def _nuts(X: np.ndarray, y: np.ndarray) -> Any:
    """The same model, non-centred as NUTS needs."""
    import numpyro
    from numpyro import distributions as laws

    def model() -> None:
        noise = jnp.exp(numpyro.sample("log_noise", laws.ImproperUniform(laws.constraints.real, (), ())))
        scale = numpyro.sample("shared", laws.HalfCauchy(1)) * numpyro.sample(
            "local", laws.HalfCauchy(jnp.ones(X.shape[1]))
        )
        coef = numpyro.deterministic(
            "coef", noise * scale * numpyro.sample("unit", laws.Normal(jnp.zeros(X.shape[1])))
        )
        numpyro.factor("intercept", jnp.log(noise))  # What integrating it out leaves.
        numpyro.sample("y", laws.Normal(X @ coef, noise), obs=y)

    options = {
        "num_warmup": 500,
        "num_samples": 1000,
        "num_chains": 4,
        "chain_method": "vectorized",
        "progress_bar": False,
    }
    chains = numpyro.infer.MCMC(numpyro.infer.NUTS(model), **options)
    chains.run(jax.random.key(0))
    return chains.get_samples(group_by_chain=True)["coef"]
