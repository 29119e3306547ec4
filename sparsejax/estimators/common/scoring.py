"""scikit-learn's scores: an estimator's own, and a scorer for the predictions that folds have made."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.metrics import d2_pinball_score, d2_tweedie_score, get_scorer, r2_score

from sparsejax.core.arguments import check_choice
from sparsejax.core.lanes import take
from sparsejax.core.loss import Loss, Outcome
from sparsejax.losses.quantile import Quantile
from sparsejax.losses.rowwise import LogLink
from sparsejax.tuning.cross_validation import Scorer


class _Regression(RegressorMixin, BaseEstimator):
    """Stands in for one fitted model. Its "X" is the linear predictor of the rows to score."""

    def __init__(self, model: Any) -> None:
        self.model = model

    def predict(self, linear: np.ndarray) -> np.ndarray:
        return self.model._loss.mean(linear)


class _Classification(ClassifierMixin, BaseEstimator):
    def __init__(self, model: Any) -> None:
        self.model, self.classes_ = model, model.classes_

    def decision_function(self, linear: np.ndarray) -> np.ndarray:
        return linear

    def predict_proba(self, linear: np.ndarray) -> np.ndarray:
        return self.model._probabilities(linear)

    def predict(self, linear: np.ndarray) -> np.ndarray:
        return self.classes_[self.predict_proba(linear).argmax(axis=1)]


def default_metric(loss: Loss) -> Callable[..., float]:
    """What a regressor's `score` measures.

    All counts get the Poisson deviance, so that models which learnt different dispersions can be compared.
    """
    if isinstance(loss, LogLink):
        return functools.partial(d2_tweedie_score, power=getattr(loss, "power", 1))
    if isinstance(loss, Quantile):
        return functools.partial(d2_pinball_score, alpha=float(loss.quantile))
    return r2_score


def make_scorer(model: Any, scoring: Any) -> Scorer:
    """Minus the score, so that lower is better. A single split has no standard error."""
    if survival := model._loss.observes == "times":
        check_choice("scoring", scoring, ("concordance",))
    scorer = _concordance_scorer if survival else get_scorer(scoring)
    stand_in = (_Classification if is_classifier(model) else _Regression)(model)

    def score(outcome: Outcome, linear: np.ndarray, seen: np.ndarray, scored: np.ndarray) -> Any:
        rows, zeros = scored > 0, np.zeros(len(linear))
        if not (seen.any() and rows.any()):  # The full data's own score is never used.
            return zeros, zeros
        truth = outcome = take(outcome, np.s_[..., rows])
        if is_classifier(model):
            labels = outcome.y.argmax(axis=0) if outcome.y.ndim == 2 else outcome.y.round().astype(int)
            truth = model.classes_[labels]
        elif not survival:
            truth = outcome.y.T
        weights = {} if np.ptp(scored[rows]) == 0 else {"sample_weight": scored[rows]}
        scores = np.array([scorer(stand_in, point[..., rows].T, truth, **weights) for point in linear], float)
        if np.isnan(scores).all():
            raise ValueError(
                f"scoring={scoring!r} is not defined on some fold's rows. Pass fewer folds, or another."
            )
        return -np.where(np.isnan(scores), np.nanmin(scores), scores), zeros

    return score


def _concordance_scorer(_: Any, linear: np.ndarray, outcome: Outcome, sample_weight: Any = None) -> float:
    return concordance(outcome, linear, sample_weight)


def concordance(outcome: Outcome, risk: np.ndarray, weights: np.ndarray | None) -> float:
    """Harrell's C: of the pairs whose order is known, the share whose earlier event had the higher risk.

    The other row of a pair must be in the same stratum, and have entered before that event.
    """
    time, event = outcome.y, outcome.event
    weights, totals = np.ones(len(time)) if weights is None else weights, np.zeros(2)
    events = np.flatnonzero(event)
    for rows in np.array_split(events[:, None], 1 + len(events) * len(time) // 2**22):
        pairs = weights[rows] * weights * ((time > time[rows]) | ((time == time[rows]) & (event == 0)))
        if outcome.strata is not None:
            pairs *= outcome.strata == outcome.strata[rows]
        if outcome.entry is not None:
            pairs *= outcome.entry < time[rows]
        totals += np.sum(pairs * (1 + np.sign(risk[rows] - risk)) / 2), pairs.sum()
    return float(totals[0] / totals[1]) if totals[1] else np.nan
