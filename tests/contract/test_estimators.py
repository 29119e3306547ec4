"""What every estimator promises of its fitted state. `tests.inputs` tries each on awkward input."""

import inspect
import pickle
import re

import jax
import numpy as np
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import sparsejax as sj
from tests.contract.methods import ESTIMATORS, EVERY_ESTIMATOR, outcome
from tests.support import compilations


def fit(name, seed):
    X, y, _ = sj.datasets.make_regression(40, 6, effects=2, seed=seed)
    return clone(ESTIMATORS[name]).fit(X, outcome(name, y)), X


@pytest.mark.parametrize("name", EVERY_ESTIMATOR)
def test_state_is_plain_and_pickles_and_new_values_compile_nothing(name):
    fit(name, 0)
    with compilations() as seen:
        model, X = fit(name, 1)
    assert seen == []
    public = {key for key in vars(model) if key[0] != "_"}
    assert public <= set(re.findall(r"^ {4}(\w+): \S", type(model).__doc__, re.MULTILINE))
    assert not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(vars(model)))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


@pytest.mark.thorough
@pytest.mark.filterwarnings(
    "ignore:The chains disagree|.*would interpolate"
)  # The data may be a handful of rows.
@parametrize_with_checks(
    [
        sj.Horseshoe(chains=2, draws=50),
        sj.SpikeSlab("sample", chains=2, draws=100),
        sj.AdaptiveShrinkage(draws=20),
        sj.AdaptiveShrinkageClassifier(draws=20),
    ],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "It allows no Monte Carlo error."
        for kind in ("dense", "sparse")
    },
)
def test_samplers_follow_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "name", [name for name in sj.__all__ if BaseEstimator in getattr(getattr(sj, name), "__mro__", ())]
)
def test_help_explains_every_argument_with_its_default(name):
    text = re.sub(r"\n {8}", " ", getattr(sj, name).__doc__)
    for argument, parameter in inspect.signature(getattr(sj, name)).parameters.items():
        default = "" if parameter.default is parameter.empty else f" Default: {parameter.default!r}."
        assert re.search(rf"^ {{4}}{argument}: \S.{{9,}}{re.escape(default)}$", text, re.MULTILINE), argument
