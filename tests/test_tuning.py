import itertools
import math

import numpy as np
import pytest

from sparsejax.core.families import FAMILIES
from sparsejax.tuning.criteria import criterion
from sparsejax.tuning.selection import choose


def test_the_choice_ignores_the_order_of_the_grid():
    for order in map(list, itertools.permutations(range(4))):
        alphas, scores = np.array([4, 2, 1, 0.5])[order], np.array([9, 5.4, 5.0, 5.2])[order]
        assert alphas[choose(scores, np.full(4, 0.5), -alphas, False)] == 1
        assert alphas[choose(scores, np.full(4, 0.5), -alphas, True)] == 2


def score(name, loss, k, family=FAMILIES["squared"], features=1000):
    options = {"count": np.array(100.0), "features": np.array(features), "unpenalized": 1, "rounding": 1e-16}
    return criterion(name, family, np.array(loss), np.array(k), null_loss=4.0, **options)


def test_criteria_by_their_formulas():
    fit, subsets, noise = 100 * math.log(2), math.log(math.comb(1000, 3)), 200 / 97
    assert score("aic", 2, 3) == pytest.approx(fit + 8)
    assert score("bic", 2, 3) == pytest.approx(fit + 4 * math.log(100))
    assert score("ebic", 2, 3) == pytest.approx(fit + 4 * math.log(100) + 2 * subsets)
    assert score("mdl", 2, 3) == pytest.approx(
        50 * math.log(noise) + 1.5 * math.log(200 / 3 / noise) + math.log(100) + subsets
    )
    assert score("mdl", 3.99, 3) == pytest.approx(50 * math.log(4) + math.log(10) + subsets)
    assert score("aic", 0.3, 3, FAMILIES["logistic"]) == pytest.approx(60 + 8)


@pytest.mark.parametrize("name", ["aic", "bic", "ebic", "mdl"])
def test_wide_data_limit_the_eligible_size(name):
    assert np.isfinite(score(name, [0, 0], [21, 22])).tolist() == [True, False]
    assert np.isfinite(score(name, 1, 40, features=50))
