"""What the Bayesian estimators say of their own uncertainty: credible sets and intervals."""

import dataclasses
import numbers
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from sparsejax.core.lanes import take
from sparsejax.engines.posterior.credible_sets import Ranking, pure_sets, size_at


def _check_share(name: str, value: Any, zero: bool = False) -> None:
    if not (isinstance(value, numbers.Real) and (0 < float(value) <= 1 or (zero and value == 0))):
        raise ValueError(
            f"{name} is {value!r}. Pass a number {'from 0 to 1' if zero else 'above 0 and at most 1'}."
        )


class WithSets(BaseEstimator):
    """A model that stores `_sets`: for each target, a `Ranking` for each effect."""

    def credible_sets(self, coverage: float = 0.95, min_correlation: float = 0.5) -> pd.DataFrame:
        """For each effect, the fewest features among which it lies with probability `coverage`.

        There is a row for each member, the most probable first: its `set`, its `feature` (a name, or else a
        position) and its `probability` within the set. A set is left out if two members correlate less than
        `min_correlation`. The sets of the garrote, mean field and EM hold the other selections fixed.
        """
        check_is_fitted(self)
        _check_share("coverage", coverage)
        _check_share("min_correlation", min_correlation, zero=True)
        rows = []
        for target, rankings in enumerate(self._rankings()):
            for number, members in enumerate(pure_sets(rankings, coverage, min_correlation)):
                rows += [(target, number, *member) for member in zip(*members, strict=True)]
        targets, sets, features, probabilities = np.array(rows, float).reshape(-1, 4).T
        table = self._feature_table(targets.astype(int), features.astype(int))
        table.insert(self.coef_.ndim - 1, "set", sets.astype(int))
        table.insert(self.coef_.ndim + 1, "probability", probabilities)
        return table

    def _rankings(self) -> list[list[Ranking]]:
        if not hasattr(self, "_sets"):
            raise ValueError("This model was stored by a version that had no credible sets. Fit it again.")
        return self._sets

    def _summary_columns(self) -> dict[str, np.ndarray]:
        """`set_size` is that of the 95% set in which a feature is most probable, pure or not.

        For variants, `set_span` is the distance from its first position to its last, on one chromosome.
        It takes the effect to exist. For a point estimate, `effect_probability` is the chance that it does.
        """
        if not hasattr(self, "_sets"):
            return {}
        sizes = np.ones((len(self._sets), self.coef_.shape[-1]), int)
        best = np.zeros(np.atleast_2d(self.coef_).shape)
        columns = {"effect_probability": self._existence} if hasattr(self, "_existence") else {}
        positions, chromosomes = np.zeros(sizes.shape[1], int), np.zeros(sizes.shape[1], object)
        if hasattr(self, "_variants"):
            positions[: len(self._variants["position"])] = self._variants["position"]
            chromosomes[: len(self._variants["position"])] = self._variants["chromosome"]
        spans = np.zeros(sizes.shape)
        for target, rankings in enumerate(self._sets):
            for ranking in filter(lambda ranking: len(ranking["members"]), rankings):
                better = ranking["probability"] > best[target, ranking["members"]]
                at = (target, ranking["members"][better])
                size = size_at(ranking, 0.95 * ranking["probability"].sum())
                sizes[at], best[at] = size, ranking["probability"][better]
                members = ranking["members"][:size]
                spans[at] = np.ptp(positions[members]) if len(set(chromosomes[members])) == 1 else np.nan
        return columns | {"set_size": sizes} | ({"set_span": spans} if hasattr(self, "_variants") else {})


class WithIntervals(BaseEstimator):
    def intervals(self, level: float = 0.95) -> pd.DataFrame:
        """Each coefficient's central posterior interval: a row for each feature, with `lower` and `upper`.

        Under a prior that allows exact zeros, a feature that is seldom in has the interval (0, 0).
        """
        check_is_fitted(self)
        _check_share("level", level)
        coef = np.atleast_2d(self.coef_)
        shares = np.array([1 - level, 1 + level]) / 2
        bounds = np.hstack([self._quantiles(target, shares) for target in range(len(coef))])
        table = self._feature_table(*np.divmod(np.arange(coef.size), coef.shape[1])).set_index("feature")
        return table.assign(lower=bounds[0], upper=bounds[1])

    def _quantiles(self, target: int, shares: np.ndarray) -> np.ndarray:
        """(2, D)"""
        raise NotImplementedError

    def _path_of(self, target: int) -> Any:
        """The one point of a target."""
        path = dataclasses.replace(self.path_, _fill=None, _fingerprints=None)
        return take(path, (target, 0) if self.coef_.ndim == 2 else 0)


def seed_words(random_state: Any) -> np.ndarray:
    """A sampler's key."""
    return check_random_state(random_state).randint(2**32, size=2, dtype=np.uint32)
