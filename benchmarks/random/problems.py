"""Regressions drawn afresh from a seed, with all that the truth says of them. Nothing here uses sparsejax."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.optimize import brentq
from scipy.special import expit, logsumexp

from benchmarks.random import columns

# Rows and columns, and how often each is drawn.
SHAPES = {
    (30, 10): 3,
    (80, 20): 4,
    (250, 30): 6,
    (60, 500): 4,
    (250, 500): 5,
    (1000, 200): 3,
    (3000, 30): 4,
    (100, 5000): 2,
    (100_000, 50): 0.5,
}
OUTCOMES = {"numbers": 13, "classes": 4, "counts": 1.5, "survival": 1.5}
SIZES = {"equal": 3, "normal": 3, "one huge": 2, "cancelling": 1}
NOISES = {"normal": 3, "heavy": 1, "unequal": 1.5}
WEIGHTS = {"no": 8, "precision": 1, "survey": 1}
SHARES = (0.1, 0.3, 0.6, 0.9, 0.99, 0.9999)  # Of the variance of a number, that the effects explain.
CASES = (0.5, 0.5, 0.2, 0.02)
FEWEST_CASES = 12  # That a class is expected to have.
TEST_ROWS = 2000
MOST_COMPARED = 30  # Causes. Among more, no one of them decides the error.
FEWEST_CARRIERS = 5  # An effect that rests on fewer rows cannot be told from outliers.


class Problem(NamedTuple):
    seed: int
    outcome: str
    columns: str
    noise: str
    description: str
    X: np.ndarray
    y: Any  # For survival, records of an event and a time.
    weights: np.ndarray | None
    coef: np.ndarray  # For standardised columns.
    t: np.ndarray  # Of each effect that the rows suffice to find, and otherwise 0.
    test_X: np.ndarray
    test_linear: np.ndarray  # The true linear predictor.
    noise_variance: float  # For numbers.

    def error(self, linear: np.ndarray) -> float:
        """The expected loss of these linear predictors on new rows, over that of the truth."""
        truth = self.test_linear
        if self.outcome == "numbers":
            return float(1 + np.mean((linear - truth) ** 2) / self.noise_variance)
        if self.outcome == "classes":
            own, least = (np.mean(np.logaddexp(0, x) - expit(truth) * x) for x in (linear, truth))
            return float(own / least)
        excess = (linear - truth).clip(-30, 30)
        if self.outcome == "survival":  # A Cox model leaves the level of the hazard open.
            excess -= logsumexp(excess) - np.log(len(excess))
        # A Poisson deviance, whose mean under the truth is about 1.
        events = np.exp(truth) if self.outcome == "counts" else 1
        return float(1 + 2 * np.mean(events * (np.expm1(excess) - excess)))


class Response(NamedTuple):
    """y, and for each row the derivatives of its log-likelihood at the truth, up to a common factor."""

    y: Any
    intercept: float
    score: np.ndarray
    curvature: np.ndarray
    variance: np.ndarray  # Of the score.


def draw(seed: int, data: Path | None = None, shapes: dict[tuple[int, int], float] = SHAPES) -> Problem:
    """One problem. Real columns need the folder of `data`, and without it a seed gives another problem."""
    generator = np.random.default_rng(seed)
    (rows, count), outcome = _choose(generator, shapes), _choose(generator, OUTCOMES)
    kind = str(generator.choice([*columns.SIMULATED, *(columns.REAL if data else ())]))
    if data and kind in columns.REAL:
        X = columns.real(generator, kind, data, count)
        rows = min(rows, len(X) * 3 // 4)
    else:
        X = columns.SIMULATED[kind](generator, rows + TEST_ROWS, count)
    Z = (X - X.mean(axis=0)) / np.where(X.std(axis=0) > 0, X.std(axis=0), 1)

    sizes, share = _choose(generator, SIZES), float(generator.choice(SHARES))
    coef = _effects(generator, Z, sizes)
    _keep_duplicates_alike(X, Z, rows, np.flatnonzero(coef)[:MOST_COMPARED])
    noise_variance = float(np.var(Z @ coef) * (1 - share) / share) or 1.0
    noise, weighting, weights = "normal", "no", None
    if outcome == "numbers":
        coef[np.abs(coef).argmax()] *= 100 if sizes == "one huge" else 1
        noise, weighting = _choose(generator, NOISES), _choose(generator, WEIGHTS)
        weights, response = _numbers(generator, Z[:rows], coef, noise_variance, noise, weighting)
        strength = f"share {share}, {noise} noise, {weighting} weights"
    else:
        coef[np.abs(coef).argmax()] *= 5 if sizes == "one huge" else 1
        spread = generator.choice([0.7, 2, 5] if outcome == "classes" else [0.3, 1])
        # However skewed the columns, no row's log-odds or log-rate may be absurd.
        coef *= spread / max(np.std(Z @ coef), np.abs(Z @ coef).max() / 5, 1e-9)
        response = RESPONSES[outcome](generator, Z[:rows] @ coef)
        strength = f"spread {spread}" + (f", {response.y.sum()} cases" if outcome == "classes" else "")

    effects = f"{np.count_nonzero(coef)} effects ({sizes})"
    return Problem(
        seed=seed,
        outcome=outcome,
        columns=kind,
        noise=noise if outcome == "numbers" else outcome,
        description=f"{outcome} on {rows} × {X.shape[1]} {kind}, {effects}, {strength}",
        X=X[:rows],
        y=response.y,
        weights=weights,
        coef=coef,
        t=_t_statistics(Z[:rows], coef, response),
        test_X=X[rows:],
        test_linear=Z[rows:] @ coef + response.intercept,
        noise_variance=noise_variance,
    )


def _choose(generator: Generator, frequencies: dict[Any, Any]) -> Any:
    shares = np.array(list(frequencies.values())) / sum(frequencies.values())
    return list(frequencies)[generator.choice(len(shares), p=shares)]


def _effects(generator: Generator, Z: np.ndarray, sizes: str) -> np.ndarray:
    """From none to all. A cancelling pair is a column and its closest correlate, with opposite effects."""
    count = Z.shape[1]
    effects = min(generator.choice([0, 1, 3, 3, 10, 10, 20, count]), count)
    causes, coef = generator.choice(count, effects, replace=False), np.zeros(count)
    coef[causes] = (
        generator.standard_normal(effects) if sizes == "normal" else generator.choice([-1, 1], effects)
    )
    for cause in causes[: 2 * (sizes == "cancelling")]:
        correlations = Z[:, cause] @ Z / len(Z)
        correlations[np.abs(correlations) > 0.9995] = 0  # Itself, and any duplicates.
        closest = np.abs(correlations).argmax()
        size = 1 / np.sqrt(1 - abs(correlations[closest]))
        coef[[cause, closest]] = size, -size * np.sign(correlations[closest])
    return coef * Z.any(axis=0)


def _keep_duplicates_alike(X: np.ndarray, Z: np.ndarray, rows: int, causes: np.ndarray) -> None:
    """A column that duplicates a cause in training does so in the test, or luck would set the error."""
    centred = Z[:rows] - Z[:rows].mean(axis=0)
    lengths = np.linalg.norm(centred, axis=0)
    centred /= np.where(lengths > 1e-9, lengths, np.inf)
    for cause in causes:
        correlations = centred[:, cause] @ centred
        for twin in np.flatnonzero(np.abs(correlations) > 1 - 1e-9):
            for table in (X, Z):
                slope, level = np.polyfit(table[:rows, cause], table[:rows, twin], 1)
                table[rows:, twin] = level + slope * table[rows:, cause]


def _numbers(
    generator: Generator, Z: np.ndarray, coef: np.ndarray, variance: float, noise: str, weighting: str
) -> tuple[np.ndarray | None, Response]:
    """Unequal noise grows with one column. Precision weights are one over the variance, up to a factor."""
    rows, variances = len(Z), np.ones(len(Z))
    if noise == "unequal":
        variances = np.exp(generator.choice([1, 2]) * Z[:, generator.integers(Z.shape[1])].clip(-2, 2))
    weights: dict[str, np.ndarray] = {
        "precision": generator.uniform(5, 40, rows),
        "survey": generator.integers(500, 3000, rows),
    }
    if weighting == "precision":
        variances /= weights[weighting]
    variances *= variance / variances.mean()
    errors = (
        generator.standard_t(4, rows) / np.sqrt(2) if noise == "heavy" else generator.standard_normal(rows)
    )
    errors *= np.sqrt(variances)
    pull = weights.get(weighting, np.ones(rows))
    return weights.get(weighting), Response(Z @ coef + errors, 0, pull * errors, pull, pull**2 * variances)


def _classes(generator: Generator, linear: np.ndarray) -> Response:
    share = max(generator.choice(CASES), FEWEST_CASES / len(linear))
    intercept = brentq(lambda shift: expit(linear + shift).mean() - share, -100, 100)
    chance = expit(linear + intercept)
    y = 1 * (generator.random(len(linear)) < chance)
    return Response(y, intercept, y - chance, chance * (1 - chance), chance * (1 - chance))


def _counts(generator: Generator, linear: np.ndarray) -> Response:
    intercept = np.log(generator.choice([0.5, 3, 50]))
    mean = np.exp(linear + intercept)
    y = generator.poisson(mean)
    return Response(y, intercept, y - mean, mean, mean)


def _survival(generator: Generator, linear: np.ndarray) -> Response:
    """Constant hazards, with a fifth or about half of the times censored."""
    event, end = (
        generator.exponential(np.exp(-linear)),
        generator.exponential(generator.choice([1, 4]), len(linear)),
    )
    y = np.rec.fromarrays([event < end, np.minimum(event, end)], [("event", bool), ("time", float)])
    hazard = y["time"] * np.exp(linear)
    return Response(y, 0, y["event"] - hazard, hazard, hazard)


RESPONSES = {"classes": _classes, "counts": _counts, "survival": _survival}


def _t_statistics(Z: np.ndarray, coef: np.ndarray, response: Response) -> np.ndarray:
    """Those of a Newton step from the truth, which for numbers is least squares, with the true variances.

    The step is on all columns if there are four rows for each. Otherwise it is on the causes, which then
    need twelve rows apiece for any search to find them.
    """
    (rows, count), t = Z.shape, np.zeros(len(coef))
    members = np.arange(count) if rows >= 4 * count else np.flatnonzero(coef)
    if rows < 4 * count and rows < 12 * len(members):
        return t
    design = np.c_[Z[:, members], np.ones(rows)]
    inverse = np.linalg.pinv(information := design.T @ (response.curvature[:, None] * design), 1e-12)
    influence = inverse[:-1] @ design.T
    estimates, variances = coef[members] + influence @ response.score, influence**2 @ response.variance
    identified = np.diag(inverse @ information)[:-1] > 0.999  # Not if the other columns span it.
    t[members[identified]] = np.abs(estimates[identified]) / np.sqrt(variances[identified])
    carriers = np.sum(np.median(Z, axis=0) != Z, axis=0)
    return t * (coef != 0) * (carriers >= FEWEST_CARRIERS)
