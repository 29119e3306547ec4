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
from benchmarks.measure import Settings, Timing, in_turns, table

DEPTH = 0.05  # The last α over the first. Further on, these losses all but interpolate.
PEERS = {"glmnet": (RSCRIPT, "run_glmnet_loss.R"), "adelie": (ADELIE, "run_adelie_loss.py")}
TOLERANCES = {"default": 1e-7, "tight": 1e-10}
PATIENCE = 60  # Seconds, after which a peer is stopped.
DRAWS = 20


def run(settings: Settings) -> None:
    settings.run(
        **{loss: functools.partial(_beside_peers, loss) for loss in ("poisson", "multinomial", "cox")},
        cases=_cases,
    )


def _beside_peers(loss: str, settings: Settings) -> None:
    _, X, _, coef = workloads.load("wide", None)
    assert coef is not None
    generator, signals = (
        np.random.default_rng(0),
        np.stack([X @ np.roll(coef, 100 * k) for k in range(3)], 1) / 50**0.5,
    )
    outcome: dict[str, Any] = {
        "poisson": {"y": generator.poisson(np.exp(1 + signals[:, 0] / 2)).astype(float)},
        "multinomial": {"y": np.eye(3)[(2 * signals + generator.gumbel(size=signals.shape)).argmax(axis=1)]},
        "cox": {
            "y": generator.exponential(np.exp(-1.5 * signals[:, 0])),
            "event": generator.random(len(X)) < 0.7,
        },
    }[loss]
    null = _terms(loss, np.log(outcome["y"].mean(axis=0) * np.ones((len(X), 1))).T, **outcome)
    alphas = np.linalg.norm(null[1] @ X, axis=0).max() / len(X) * np.geomspace(1, DEPTH, 100)
    seconds, path = in_turns(
        {"": functools.partial(sj.lasso_path, X.astype(np.float32), alphas=alphas, loss=loss, **outcome)}, 1
    )[""]
    timings = {
        "ours": Timing(
            seconds, (np.reshape(path.coef, (100, -1, X.shape[1])), np.reshape(path.intercept, (100, -1)))
        )
    }
    y = np.column_stack(list(outcome.values()))
    for peer, name in itertools.product(PEERS, TOLERANCES):
        if PEERS[peer][0].exists():
            timings[f"{peer}, {name}"] = _peer(*PEERS[peer], X, y, alphas, loss, TOLERANCES[name])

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
    table(f"100 α of the {loss} lasso on wide", ["tool", "s", "over ours", "worst gap"], rows)


def _terms(loss: str, linear: np.ndarray, y: np.ndarray, event: Any = None) -> tuple[float, np.ndarray]:
    """The mean half deviance of `linear` (K, N), and minus the gradient of its sum."""
    if loss == "poisson":
        return np.mean(np.exp(linear) - y * linear + xlogy(y, y) - y), y - np.exp(linear)
    if loss == "multinomial":
        return -np.sum(y.T * log_softmax(linear, axis=0)) / len(y), y.T - np.exp(log_softmax(linear, axis=0))
    chances = log_softmax(np.where(y[:, None] <= y, linear, -np.inf), axis=1)
    return -np.mean(event * np.diag(chances)), (event - event @ np.exp(chances))[None]


def _peer(
    program: Path, worker: str, X: np.ndarray, y: np.ndarray, alphas: np.ndarray, loss: str, tol: float
) -> Timing:
    with tempfile.TemporaryDirectory() as folder:
        for name, array in {"rows": len(X), "X": X.T, "y": y.T, "alphas": alphas}.items():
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
