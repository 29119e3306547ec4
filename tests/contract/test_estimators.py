"""What every estimator promises of its fitted state. `tests.inputs` tries each on awkward input."""

import pickle

import jax
import numpy as np
import pytest
from sklearn.base import clone

import sparsejax as sj
from tests.contract.methods import ESTIMATORS
from tests.support import compilations


def fit(name, seed):
    X, y, _ = sj.datasets.make_regression(40, 6, effects=2, seed=seed)
    return clone(ESTIMATORS[name]).fit(X, y > 0 if name == "logistic" else y), X


@pytest.mark.parametrize("name", ESTIMATORS)
def test_state_is_plain_and_pickles_and_new_values_compile_nothing(name):
    fit(name, 0)
    with compilations() as seen:
        model, X = fit(name, 1)
    assert seen == []
    assert not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(vars(model)))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
