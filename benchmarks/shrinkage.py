"""Adaptive shrinkage: its speed beside GEMMA's BSLMM and BGLR, its calibration, and how it scales."""

import functools
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import StratifiedKFold

import sparsejax as sj
from benchmarks import workloads
from benchmarks.cohort import write_cohort
from benchmarks.lasso_peers import RSCRIPT
from benchmarks.measure import Settings, clock, in_new_process, in_turns, peak_megabytes, table

BGLR = """suppressMessages(library(BGLR)); X = as.matrix(read.table("X.txt")); y = scan("y.txt", quiet = TRUE)
seconds = system.time(fit <- BGLR(y, ETA = list(list(X = X, model = "BayesC")), verbose = FALSE, {length}))[3]
write(c(seconds, fit$yHat), "out.txt")"""


def run(settings: Settings) -> None:
    if settings.data is None:
        print("\nThe shrinkage suite needs --data, so it is skipped.")
        return
    settings.run(
        mice=_mice,
        bglr=_bglr,
        gemma=_gemma,
        classes=_classes,
        coverage=_coverage,
        scaling=_scaling,
        study=_study,
    )


def _split(settings: Settings) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    mice = workloads.stored("mice", settings.data)
    return mice["X"], mice["y"], np.arange(len(mice["y"])) % 5 == 0


def _mice(settings: Settings) -> None:
    (X, y, test), traits = _split(settings), workloads.stored("mice", settings.data)["Y"]
    model, known = sj.AdaptiveShrinkage(progress=False), np.isfinite(traits)
    jobs: dict[str, Any] = {
        "all rows": lambda: model.fit(X, y),
        "8 traits": lambda: model.fit(X, traits, known),
    }
    jobs["four fifths"] = lambda: model.fit(X[~test], y[~test])
    jobs["8 traits"]()  # It is too long to be repeated, and so must compile first.
    seconds = {name: timing.seconds for name, timing in in_turns(jobs, settings.repeats).items()}
    scores = [
        sj.AdaptiveShrinkage(draws=draws, progress=False).fit(X[~test], y[~test]).score(X[test], y[test])
        for draws in (None, 1000)
    ]
    table(
        "Adaptive shrinkage on mice",
        [*seconds, "held-out R²", "with 1000 draws"],
        [[*seconds.values(), *(f"{r:.4f}" for r in scores)]],
    )


def _bglr(settings: Settings) -> None:
    (X, y, test), rows = _split(settings), []
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(f"{folder}/X.txt", X, "%d")
        Path(folder, "y.txt").write_text(" ".join(np.where(test, "NA", y.astype(str))))
        for length in (
            "nIter = 150, burnIn = 50",
            "nIter = 1500, burnIn = 500",
        ):  # The second is its default.
            subprocess.run(
                [RSCRIPT, "-e", BGLR.format(length=length)], cwd=folder, check=True, capture_output=True
            )
            seconds, *fitted = map(float, Path(folder, "out.txt").read_text().split())
            rows.append([length, seconds, f"{r2_score(y[test], np.array(fitted)[test]):.4f}"])
    table("BGLR's BayesC on four fifths of mice", ["length", "seconds", "held-out R²"], rows)


def _gemma(settings: Settings) -> None:
    """Its default of 1.1 million steps is extrapolated from two shorter runs."""
    if not shutil.which("gemma"):
        print("\nGEMMA is not installed.")
        return
    (X, y, test), rows = _split(settings), list[list[Any]]()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "X.txt").write_text(
            "".join(f"s{j},A,G,{','.join(map(str, x))}\n" for j, x in enumerate(X[~test].T))
        )
        np.savetxt(f"{folder}/y.txt", y[~test])
        for steps in (2200, 22_000):
            command = f"gemma -g X.txt -p y.txt -bslmm 1 -maf 0 -w {steps // 11} -s {steps // 11 * 10} -o fit"
            seconds = clock(
                functools.partial(
                    subprocess.run, command.split(), cwd=folder, check=True, capture_output=True
                )
            ).seconds
            fit = np.genfromtxt(f"{folder}/output/fit.param.txt", names=True, dtype=None)
            columns = X[:, [int(name[1:]) for name in fit["rs"]]]
            guess = (columns[test] - columns[~test].mean(axis=0)) @ (
                fit["alpha"] + fit["beta"] * fit["gamma"]
            )
            rows.append([steps, seconds, f"{r2_score(y[test], guess + y[~test].mean()):.4f}"])
    rows.append(
        [1_100_000, rows[1][1] + (rows[1][1] - rows[0][1]) * (1_100_000 - 22_000) / 19_800, "extrapolated"]
    )
    table("GEMMA's BSLMM on four fifths of mice", ["steps", "seconds", "held-out R²"], rows)


def _trait(
    standard: np.ndarray, effects: int, share: float, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    causes = generator.choice(standard.shape[1], effects, replace=False)
    signal = standard[:, causes] @ generator.standard_normal(effects)
    return signal / signal.std() * share**0.5 + (1 - share) ** 0.5 * generator.standard_normal(
        len(signal)
    ), causes


def _classes(settings: Settings) -> None:
    leukemia, rows = workloads.stored("leukemia72", settings.data), []
    mice = workloads.stored("mice", settings.data)["X"][:, ::4]
    cases = _trait(workloads.standardize(mice), 200, 0.5, np.random.default_rng(0))[0] > 0.5
    for name, X, y, folds in [
        ("leukemia72", leukemia["X"], leukemia["y"], 6),
        ("cases simulated on mice", mice, cases, 3),
    ]:
        losses, X = np.zeros(2), X.astype(np.float32)
        for train, test in StratifiedKFold(folds, shuffle=True, random_state=0).split(X, y):
            models = sj.AdaptiveShrinkageClassifier(progress=False), sj.LogisticLasso(progress=False)
            losses += [
                log_loss(y[test], model.fit(X[train], y[train]).predict_proba(X[test])) / folds
                for model in models
            ]
        rows.append([name, *(f"{loss:.3f}" for loss in losses)])
    table("Held-out log-loss", ["data", "adaptive shrinkage", "tuned logistic lasso"], rows)


def _coverage(settings: Settings) -> None:
    """100 traits on 1000 real variants, with 3 to 1000 causes that explain 10% to 70%."""
    calls = workloads.stored("hapmap3_chr2", settings.data)["X"][:, :4000:4]
    X, generator = (
        workloads.standardize(np.where(calls < 0, np.nan, calls)).astype(np.float32),
        np.random.default_rng(0),
    )
    shares, test = generator.uniform(0.1, 0.7, 100), np.arange(len(X)) % 4 == 0
    traits, causes = zip(
        *(_trait(X, (3, 10, 100, 1000)[t % 4], share, generator) for t, share in enumerate(shares)),
        strict=True,
    )
    y = np.transpose(traits)
    model = sj.AdaptiveShrinkage(progress=False).fit(X[~test], y[~test])
    mean, sd = model.predict(X[test], return_std=True)
    lower, upper = model.explained_interval_.T
    sets = model.credible_sets().groupby(["target", "set"])["feature"]
    held = [bool(set(members) & set(causes[target])) for (target, _), members in sets if target % 4 < 3]
    true = np.array([np.isin(np.arange(1000), own) for own in causes])
    sure = (model.inclusion_ > 0.9) & (np.arange(100) % 4 < 3)[:, None]
    row = [
        np.mean(np.abs(mean - y[test]) < 1.645 * sd),
        np.mean((lower < shares) & (shares < upper)),
        np.mean(held),
        true[sure].mean(),
    ]
    header = [
        "new y in its 90% interval",
        "share in its",
        f"of {len(held)} sets, true",
        f"of {sure.sum()} above 0.9, true",
    ]
    table("Calibration over 100 traits", header, [[f"{value:.1%}" for value in row]])


def _scaling(settings: Settings) -> None:
    def seconds_per_sweep(rows: int, features: int) -> float:
        calls, y, _ = sj.datasets.make_snps(rows, features)
        fit = functools.partial(sj.sample_shrinkage, jax.random.key(0), sj.Genotypes(calls), y)
        times = in_turns(
            {str(draws): functools.partial(fit, draws=draws) for draws in (10, 50)}, settings.repeats
        )
        return (times["50"].seconds - times["10"].seconds) / 40

    shapes = (1000, 4000), (10_000, 4000), (1000, 40_000)
    table(
        "A sweep of four chains",
        ["shape", "ms"],
        [[f"{n:,} × {d:,}", 1000 * seconds_per_sweep(n, d)] for n, d in shapes],
    )


def _study(settings: Settings) -> None:
    with tempfile.TemporaryDirectory() as folder:
        prefix = write_cohort(Path(folder) / "study", 11_000, 500_000)
        for name in ("AdaptiveShrinkage", "lasso"):  # Each takes long, so each is printed at once.
            table(
                "10,000 × 500,000, with 50 large effects and 5,000 small",
                ["model", "seconds", "peak MB", "held-out R²", "large found"],
                [[name, *in_new_process(fit_study, prefix, name)]],
            )


def fit_study(prefix: Path, name: str) -> tuple[float, float, str, int]:
    """The large effects explain a quarter, and the small ones another. The last 1,000 people are held out.

    The lasso gets the α that is best for those people, so no tuning could do better.
    """
    generator = np.random.default_rng(0)
    causes = np.sort(generator.choice(500_000, 5050, replace=False))
    large = np.isin(np.arange(5050), generator.choice(5050, 50, replace=False))
    effects = np.where(
        large, generator.choice([-1, 1], 5050) / 200**0.5, generator.standard_normal(5050) / 20_000**0.5
    )
    y = 0.5**0.5 * generator.standard_normal(11_000)
    for part in np.split(np.arange(5050), 10):
        y += workloads.standardize(np.asarray(sj.read_plink(prefix, variants=causes[part]))) @ effects[part]
    G, new = (sj.read_plink(prefix, rows) for rows in (slice(10_000), slice(10_000, None)))
    if name == "lasso":
        seconds, path = clock(
            lambda: sj.lasso_path(G, y[:10_000], np.geomspace(0.06, 0.016, 20), standardize=True)
        )
        scores = [r2_score(y[10_000:], guess) for guess in np.asarray(path.predict(new))]
        best = int(np.argmax(scores))
        score, support = f"{scores[best]:.3f}, at point {best + 1} of 20", np.asarray(path.support)[best]
    else:
        seconds, model = clock(lambda: sj.AdaptiveShrinkage(progress=False).fit(G, y[:10_000]))
        score, support = (
            f"{model.score(new, y[10_000:]):.3f}, after {model.path_.steps[0]} draws",
            model.support_,
        )
    return seconds, peak_megabytes(), score, int(support[causes[large]].sum())
