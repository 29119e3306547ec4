"""Every estimator's plain call, and what it makes of one problem."""

import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit
from sklearn.exceptions import ConvergenceWarning

import sparsejax as sj
from benchmarks.random.problems import Problem

CLEAR, FAINT = 6.0, 4.0  # t statistics. No search among 5,000 features would give the first by chance.
SURE = 0.9  # An inclusion.
STANDS_IN = 0.9  # A selection that correlates this much with an effect has found it.


class Entrant(NamedTuple):
    make: Callable[[Problem], Any]
    outcome: str = "numbers"
    yardstick: str | None = None  # What its error is compared with; by default, the best.
    every: int = 1  # A slow or a minor one is fitted for one seed in so many,
    most_entries: float = np.inf  # and on an X of at most this size.

    def takes(self, problem: Problem) -> bool:
        chosen = problem.seed % self.every == 0 and problem.X.size <= self.most_entries
        return chosen and problem.outcome == self.outcome


ENTRANTS = {
    "VariationalGarrote": Entrant(lambda _: sj.VariationalGarrote()),
    "VariationalGarrote, no background": Entrant(lambda _: sj.VariationalGarrote(polygenic=False)),
    "SuSiE": Entrant(lambda _: sj.SuSiE()),
    "AdaptiveShrinkage": Entrant(lambda _: sj.AdaptiveShrinkage()),
    "Lasso": Entrant(lambda _: sj.Lasso(), yardstick="lasso"),
    "Ridge": Entrant(lambda _: sj.Ridge(), yardstick="ridge", every=2),
    "GreedySubset": Entrant(lambda _: sj.GreedySubset()),
    "SpikeSlab": Entrant(lambda _: sj.SpikeSlab(), every=2),
    "Lasso, MCP": Entrant(lambda _: sj.Lasso(penalty="mcp"), every=5),
    "Lasso, Huber": Entrant(lambda _: sj.Lasso(loss="huber"), yardstick="lasso", every=10),
    "Lasso, median": Entrant(lambda _: sj.Lasso(loss=sj.Quantile(0.5)), yardstick="lasso", every=10),
    "GroupLasso": Entrant(lambda p: sj.GroupLasso(np.arange(len(p.coef)) // 3), every=10),
    "MultiTaskLasso": Entrant(lambda _: sj.MultiTaskLasso(), yardstick="lasso", every=10),
    "VariationalGarrote, groups": Entrant(
        lambda p: sj.VariationalGarrote(feature_groups=np.arange(len(p.coef)) // 3), every=10
    ),
    "MultiTaskGarrote": Entrant(lambda _: sj.MultiTaskGarrote(), every=10),
    "FusedLasso": Entrant(lambda _: sj.FusedLasso(), every=10, most_entries=2e5),
    "Horseshoe": Entrant(lambda _: sj.Horseshoe(), every=10, most_entries=2e5),
    "StabilitySelection": Entrant(lambda _: sj.StabilitySelection(sj.Lasso()), every=10, most_entries=5e5),
    "Knockoffs": Entrant(lambda _: sj.Knockoffs(sj.Lasso()), every=10, most_entries=2e5),
    "DebiasedLasso": Entrant(lambda _: sj.DebiasedLasso(), yardstick="lasso", every=5),
    "SelectSupport": Entrant(lambda _: sj.SelectSupport(sj.GreedySubset()), every=10),
    "LogisticGarrote": Entrant(lambda _: sj.LogisticGarrote(), "classes"),
    "AdaptiveShrinkageClassifier": Entrant(lambda _: sj.AdaptiveShrinkageClassifier(), "classes"),
    "LogisticLasso": Entrant(lambda _: sj.LogisticLasso(), "classes", "lasso"),
    "DebiasedLasso, logistic": Entrant(lambda _: sj.DebiasedLasso("logistic"), "classes", "lasso", every=5),
    "PoissonLasso": Entrant(lambda _: sj.PoissonLasso(), "counts"),
    "Lasso, negative binomial": Entrant(lambda _: sj.Lasso(loss="negative_binomial"), "counts"),
    "Lasso, Tweedie": Entrant(lambda _: sj.Lasso(loss=sj.Tweedie(1.5)), "counts"),
    "CoxLasso": Entrant(lambda _: sj.CoxLasso(), "survival"),
}


class Verdict(NamedTuple):
    """One estimator on one problem."""

    seed: int
    kinds: tuple[str, str]  # Of the columns and of the noise.
    seconds: float
    failure: str = ""  # What it raised, or its warning that it had not converged.
    refused: bool = False  # By knockoffs, which hold their rate or refuse.
    error: float = np.nan  # Over the yardstick's.
    clear: int = 0  # Effects with t above `CLEAR`,
    missed: int = 0  # and those of them that have no selection beside them.
    faint: int = 0  # Effects with t from `FAINT` to `CLEAR`,
    found: int = 0  # and those of them that have one.
    sure: int = 0  # Features with an inclusion above `SURE`,
    false: int = 0  # and those of them that have no effect.


def judge(entrant: Entrant, problem: Problem, yardsticks: dict[str, float]) -> Verdict:
    model, start = entrant.make(problem), time.perf_counter()
    y = (
        np.c_[problem.y, problem.y]
        if isinstance(model, sj.MultiTaskLasso | sj.MultiTaskGarrote)
        else problem.y
    )
    verdict = Verdict(problem.seed, (problem.columns, problem.noise), 0)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model.fit(problem.X, y, sample_weight=problem.weights)
    except Exception as error:
        refused = isinstance(model, sj.Knockoffs) and isinstance(error, ValueError)
        return verdict._replace(failure="" if refused else repr(error), refused=refused)
    unfinished = [str(each.message) for each in caught if each.category is ConvergenceWarning]
    verdict = verdict._replace(seconds=time.perf_counter() - start, failure=" ".join(unfinished))

    best = min(yardsticks.values(), default=np.nan)
    if hasattr(model, "predict") and not isinstance(model, sj.SelectSupport):
        yardstick = best if entrant.yardstick is None else yardsticks.get(entrant.yardstick, np.nan)
        verdict = verdict._replace(error=problem.error(_linear(model, problem)) / yardstick)
    clear, faint = problem.t > CLEAR, (problem.t > FAINT) & (problem.t <= CLEAR)
    found = _is_beside(problem.X, problem.t > FAINT, _support(model))
    sure = getattr(model, "inclusion_", 0 * problem.coef) > SURE
    counts = {"clear": clear, "missed": clear & ~found, "faint": faint, "found": faint & found}
    groups = getattr(model, "feature_groups", None)  # A group's probability is of an effect at any member.
    has_effect = problem.coef != 0 if groups is None else np.isin(groups, groups[problem.coef != 0])
    counts |= {"sure": sure, "false": sure & ~has_effect}
    totals: dict[str, Any] = {name: int(mask.sum()) for name, mask in counts.items()}
    return verdict._replace(**totals)


def _support(model: Any) -> np.ndarray:
    return model.get_support() if hasattr(model, "get_support") else model.support_


def _linear(model: Any, problem: Problem) -> np.ndarray:
    if problem.outcome == "classes":
        return logit(model.predict_proba(problem.test_X)[:, 1].astype(float).clip(1e-15, 1 - 1e-15))
    prediction = model.predict(problem.test_X).reshape(len(problem.test_X), -1)[:, 0]
    return np.log(prediction.clip(1e-300)) if problem.outcome == "counts" else prediction


def _is_beside(X: np.ndarray, wanted: np.ndarray, selected: np.ndarray) -> np.ndarray:
    """(D,) true for the `wanted` columns that a `selected` one stands in for."""
    X = X - X.mean(axis=0)
    X /= np.linalg.norm(X, axis=0).clip(1e-300)
    beside = np.zeros_like(wanted)
    beside[wanted] = np.abs(X[:, wanted].T @ X[:, selected]).max(axis=1, initial=0) > STANDS_IN
    return beside
