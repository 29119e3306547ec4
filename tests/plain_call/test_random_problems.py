"""A slice of the random problems. `python -m benchmarks random` draws more, of every shape."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator

import sparsejax as sj
from benchmarks.random import trial
from benchmarks.random.entrants import ENTRANTS
from benchmarks.random.problems import draw
from tests.support import least_squares_t

LISTS = ["VariationalGarrote", "SuSiE", "AdaptiveShrinkage"]


def small_problems(count):
    """Those whose X is padded to the one smallest shape, so that little compiles."""
    return [draw(seed, shapes={(30, 10): 1, (80, 20): 2, (250, 30): 3}) for seed in range(count)]


def test_every_estimator_has_entered():
    problem = draw(0)
    entered = {type(entrant.make(problem)).__name__ for entrant in ENTRANTS.values()}
    assert entered == {
        name for name in sj.__all__ if BaseEstimator in getattr(getattr(sj, name), "__mro__", ())
    }


def test_a_problem_knows_the_t_of_least_squares():
    problems = [
        p for p in small_problems(150) if p.noise == "normal" and p.weights is None and len(p.X) == 250
    ]
    problems = [p for p in problems if p.columns in ("independent", "chained", "factors") and p.coef.any()]
    assert problems
    for problem in problems:
        expected = np.abs(least_squares_t(problem.X, problem.y)) * (problem.coef != 0)
        np.testing.assert_allclose(problem.t, expected, rtol=0.15)


@pytest.mark.thorough
@pytest.mark.usefixtures("optimized")
def test_the_plain_call_meets_its_targets():
    names = [*LISTS, "Lasso", "LogisticGarrote", "AdaptiveShrinkageClassifier", "LogisticLasso"]
    for name, verdicts in trial(names, small_problems(120)).items():
        clear, missed, sure, false = np.sum([[v.clear, v.missed, v.sure, v.false] for v in verdicts], axis=0)
        errors = np.array([verdict.error for verdict in verdicts if not np.isnan(verdict.error)])
        assert [verdict for verdict in verdicts if verdict.failure] == []
        assert len(errors) > 15 and errors.max() < 2 and false <= 0.03 * sure + 1, name
        assert name not in LISTS or (clear > 100 and missed <= 0.01 * clear), name
