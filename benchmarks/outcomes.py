"""Counts, classes and survival beside glmnet and adelie; the logistic garrote beside the logistic lasso."""

import collections
import functools
import itertools
import subprocess
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit, log_softmax, xlogy
from sklearn.metrics import log_loss

import sparsejax as sj
from benchmarks import workloads
from benchmarks.lasso_peers import ADELIE, RSCRIPT, WORKERS
from benchmarks.measure import Settings, Timing, clock, table

DEPTH = 0.05  # The last α over the first. Further on, these losses all but interpolate.
PEERS = {"glmnet": (RSCRIPT, "run_glmnet_loss.R"), "adelie": (ADELIE, "run_adelie_loss.py")}
TOLERANCES = {"default": 1e-7, "tight": 1e-10}
PATIENCE = 60  # Seconds, after which a peer is stopped.
DRAWS = 20


def run(settings: Settings) -> None:
    settings.run(
        **{loss: functools.partial(_beside_peers, loss) for loss in ("poisson", "multinomial", "cox")},
        strata=functools.partial(_beside_peers, "cox", follow_up=True),
        options=_options,
        cases=_cases,
    )


def _draw(loss: str, generator: np.random.Generator) -> tuple[np.ndarray, dict[str, Any]]:
    """X, and the arguments of `lasso_path` that make up the outcome."""
    _, X, _, coef = workloads.load("wide", None)
    assert coef is not None
    signals = np.stack([X @ np.roll(coef, 100 * k) for k in range(3)], 1) / 50**0.5
    outcomes: dict[str, Any] = {
        "poisson": {"y": generator.poisson(np.exp(1 + signals[:, 0] / 2)).astype(float)},
        "multinomial": {"y": np.eye(3)[(2 * signals + generator.gumbel(size=signals.shape)).argmax(axis=1)]},
        "cox": {
            "y": generator.exponential(np.exp(-1.5 * signals[:, 0])),
            "event": generator.random(len(X)) < 0.7,
        },
        "logistic": {"y": 1.0 * (3 * signals[:, 0] > np.random.default_rng(1).logistic(size=len(X)))},
    }
    return X, outcomes[loss]


def _beside_peers(loss: str, settings: Settings, follow_up: bool = False) -> None:
    """With `follow_up`, there are five strata whose hazards differ, and half the rows enter late."""
    X, outcome = _draw(loss, generator := np.random.default_rng(0))
    if follow_up:
        outcome["strata"] = generator.integers(5, size=len(X))
        outcome["y"] *= 1 + outcome["strata"]
        outcome["entry"] = outcome["y"] * generator.uniform(-1, 1, len(X)).clip(0)
    null = _terms(loss, np.log(outcome["y"].mean(axis=0) * np.ones((len(X), 1))).T, **outcome)
    alphas = np.linalg.norm(null[1] @ X, axis=0).max() / len(X) * np.geomspace(1, DEPTH, 100)
    ours = functools.partial(sj.lasso_path, X.astype(np.float32), alphas=alphas, loss=loss, **outcome)
    ours()  # With compiling, it might count as too long to repeat.
    seconds, path = clock(ours)
    timings = {
        "ours": Timing(
            seconds, (np.reshape(path.coef, (100, -1, X.shape[1])), np.reshape(path.intercept, (100, -1)))
        )
    }
    y = np.column_stack(list(outcome.values()))
    for peer, name in itertools.product(["glmnet"] if follow_up else PEERS, TOLERANCES):
        if PEERS[peer][0].exists():
            timings[f"{peer}, {name}"] = run_peer(*PEERS[peer], X, y, alphas, loss, TOLERANCES[name])

    def gap(alpha: float, coef: np.ndarray, intercept: np.ndarray) -> float:
        """The Frank-Wolfe gap in the ball of the answer's own size, over the empty model's loss."""
        _, residual = _terms(loss, coef.astype(float) @ X.T + intercept[:, None], **outcome)
        gradient, size = residual @ X / len(X), np.linalg.norm(coef, axis=0).sum()
        return (
            float(size * max(alpha, np.linalg.norm(gradient, axis=0).max()) - np.sum(coef * gradient))
            / null[0]
        )

    rows = [
        [name, s, s / seconds, max(map(gap, alphas, *fit)) if fit else "stopped"]
        for name, (s, fit) in timings.items()
    ]
    title = f"100 α of the {loss} lasso on wide" + ", with strata and late entry" * follow_up
    table(title, ["tool", "s", "over ours", "worst gap"], rows)


def _options(settings: Settings) -> None:
    """adelie, at its default tolerance, has no relaxed fit."""
    rows = []
    for loss, option in itertools.product(("logistic", "poisson", "cox"), ("alone", "groups", "bounds")):
        rows.append([loss, option, *_with_options(loss, 10 if option == "groups" else 1, option == "bounds")])
    header = ["loss", "with", "ours, s", "adelie, s", "its mean objective over ours, less 1"]
    table("100 α on wide, with an offset and penalty factors", header, rows)


def _with_options(loss: str, size: int, bounded: bool) -> list[Any]:
    X, outcome = _draw(loss, generator := np.random.default_rng(0))
    offset, factors = generator.normal(0, 0.3, len(X)), generator.uniform(0.8, 1.2, X.shape[1] // size)
    options: dict[str, Any] = {"offset": offset, "penalty_factor": factors.repeat(size)}
    options |= {"feature_groups": np.arange(X.shape[1]) // size} if size > 1 else {}
    options |= {"lower": -0.1, "upper": 0.1} if bounded else {}
    method: Any = sj.group_lasso_path if size > 1 else sj.lasso_path
    fit = functools.partial(method, X.astype(np.float32), loss=loss, **outcome, **options)
    alphas, prices = (
        float(fit(alphas=None, max_size=1).alphas[0]) * np.geomspace(1, DEPTH, 100),
        factors * size**0.5,
    )
    fit(alphas=alphas)
    seconds, path = clock(lambda: fit(alphas=alphas))

    def objective(alpha: float, coef: np.ndarray, intercept: np.ndarray) -> float:
        linear = np.reshape(coef @ X.T + intercept + offset, (1, -1))
        return _terms(loss, linear, **outcome)[0] + alpha * prices @ np.linalg.norm(
            coef.reshape(-1, size), axis=1
        )

    arrays = {"offset": offset, "factors": prices} | ({"upper": 0.1 + 0 * prices} if bounded else {})
    y, family = np.column_stack(list(outcome.values())), {"logistic": "binomial"}.get(loss, loss)
    theirs, found = run_peer(*PEERS["adelie"], X, y, alphas, family, TOLERANCES["default"], **arrays)
    if found is None:
        return [seconds, theirs, "stopped"]
    ours = np.asarray(path.coef), np.asarray(path.intercept)
    return [seconds, theirs, sum(map(objective, alphas, *found)) / sum(map(objective, alphas, *ours)) - 1]


def _terms(
    loss: str, linear: np.ndarray, y: np.ndarray, event: Any = None, strata: Any = 0, entry: Any = -1
) -> tuple[float, np.ndarray]:
    """The mean half deviance of `linear` (K, N), and minus the gradient of its sum."""
    if loss == "poisson":
        return np.mean(np.exp(linear) - y * linear + xlogy(y, y) - y), y - np.exp(linear)
    if loss == "logistic":
        return np.mean(np.logaddexp(0, linear) - y * linear), y - expit(linear)
    if loss == "multinomial":
        return -np.sum(y.T * log_softmax(linear, axis=0)) / len(y), y.T - np.exp(log_softmax(linear, axis=0))
    at_risk = (entry < y[:, None]) & (y[:, None] <= y) & np.equal.outer(strata, strata)
    chances = log_softmax(np.where(at_risk, linear, -np.inf), axis=1)
    return -np.mean(event * np.diag(chances)), (event - event @ np.exp(chances))[None]


def run_peer(
    program: Path,
    worker: str,
    X: np.ndarray,
    y: np.ndarray,
    alphas: np.ndarray,
    loss: str,
    tol: float,
    **more: Any,
) -> Timing:
    with tempfile.TemporaryDirectory() as folder:
        for name, array in {"rows": len(X), "X": X.T, "y": y.T, "alphas": alphas, **more}.items():
            np.ascontiguousarray(array, np.float64).tofile(Path(folder, name))
        try:
            subprocess.run([program, WORKERS / worker, folder, loss, str(tol)], check=True, timeout=PATIENCE)
        except subprocess.TimeoutExpired:
            return Timing(float(PATIENCE), None)
        output = np.fromfile(Path(folder, "result"))
    path = output[1:].reshape(-1, len(alphas), 1 + X.shape[1]).swapaxes(0, 1)
    return Timing(float(output[0]), (path[..., 1:], path[..., 0]))


def _cases(settings: Settings) -> None:
    """Ten variants have log-odds of ±1 a standard deviation. Both methods are tuned on the same folds."""
    label, X, *_ = workloads.load("poster", settings.data)
    X, results = X.astype(np.float32), collections.defaultdict(list)
    models = {
        "garrote": sj.LogisticGarrote(gammas=np.linspace(-14, -4, 11)),
        "lasso": sj.LogisticLasso(alphas=np.geomspace(0.15, 0.01, 16)),
    }
    for seed in range(DRAWS):
        generator = np.random.default_rng(seed)
        causal, (train, test) = (
            generator.choice(X.shape[1], 10, replace=False),
            np.split(generator.permutation(len(X)), [700]),
        )
        y = generator.random(len(X)) < expit(X[:, causal] @ generator.choice([-1, 1], 10))
        for name, model in models.items():
            with warnings.catch_warnings(action="ignore"):
                model.set_params(cv=3, progress=False).fit(X[train], y[train])
            true = model.support_[causal].sum()
            results[name].append(
                [true, model.support_.sum() - true, log_loss(y[test], model.predict_proba(X[test]))]
            )
    rows = [[name, *np.mean(found, axis=0)] for name, found in results.items()]
    table(
        f"Cases and controls on {label}, the mean of {DRAWS} draws",
        ["method", "true", "false", "held-out log-loss"],
        rows,
    )
