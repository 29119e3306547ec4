"""Weights, kept columns, targets, statuses and pickling, for each method on each kind of X.

Nearly all the cost is compiling, so the tests of a pair share their shapes. By default three methods meet a
small dense X, and each other kind meets one method. `make thorough` runs every pair.
"""

import itertools
import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sparsejax as sj
from tests.contract.methods import EVERY_METHOD, LIKELIHOODS, PATHS, WITH_OFFSETS, exact, inputs, wide_inputs
from tests.designs.kinds import sharding

KINDS = ["packed by both", "sparse", "dense by samples", "packed", "dense by features"]
QUICK = [
    *zip(["garrote", "lasso", "ridge", "sbr", "fused"], KINDS, strict=True),
    *((name.values[0], "small") for name in EVERY_METHOD if not name.marks),
]
# A variant of another method's engine touches X as that does, so one more kind of X is enough.
ONLY = {
    "signal": ["small"],
    "poisson": ["small", "sparse"],
    "tweedie": ["small"],
    "negative binomial": ["packed"],
    "quantile": ["sparse"],
    "cox": ["small", "packed by both"],
    "bounded": ["small"],
    "mcp": ["small"],
    "huber": ["small", "packed"],
    "sparse group": ["small", "packed"],
    "logistic garrote": ["small", "packed"],
    "group garrote": ["packed"],
    "multitask garrote": [],  # The columns of its y are one problem. `tests.garrote` has other kinds of X.
}
PAIRS = [
    pytest.param(pair, marks=() if pair in QUICK else pytest.mark.thorough, id=" on ".join(pair))
    for pair in itertools.product(PATHS, ["small", *KINDS])
    if pair[1] in ONLY.get(pair[0], pair[1:])
]


class Case:
    """A method on two targets, each with its own weights."""

    def __init__(self, name, kind):
        self.name, self.kind = name, kind
        self.given = inputs(dtype=np.float32) if kind == "small" else wide_inputs(kind)
        y = self.given["y"]
        self.y, self.weights = np.c_[y, 1 - y], np.ones((len(y), 2))
        self.keep = [0] if kind == "small" else [519]
        self.path = self.fit()

    def fit(self, **changes):
        given = self.given | {"y": self.y, "weights": self.weights} | changes
        if self.kind == "dense by samples":
            given["y"] = jax.device_put(given["y"], sharding("samples"))
        return jax.device_get(exact(self.name)(given, keep=self.keep))


@pytest.fixture(scope="module", params=PAIRS)
def case(request):
    yield Case(*request.param)
    if request.param[1] == KINDS[-1]:
        jax.clear_caches()  # Each compiled program holds memory maps, and a process may have only so many.


def assert_close(path, expected, atol=2e-3):
    assert_array_equal(path.status, expected.status)
    assert_allclose(path.coef, expected.coef, atol=atol)
    assert_allclose(path.intercept, expected.intercept, atol=5 * atol)


def of_target(path, target):
    return jax.tree.map(lambda field: field[target], path)


def test_each_target_is_its_own_fit_on_a_dense_x(case):
    assert isinstance(case.path, sj.Path)
    assert case.path.converged.all()
    assert (case.path.support.any(axis=1).sum(axis=1) > 1).all()
    dense = case.given if case.kind == "small" else wide_inputs("dense")
    X, own = (np.eye(len(case.y)),) * 2 if case.name == "signal" else (dense["X"], case.given["X"])
    for target, y in enumerate(case.y.T):
        alone = exact(case.name)(dense | {"y": y, "weights": np.ones(len(y))}, keep=case.keep)
        assert_close(of_target(case.path, target), alone)
        assert_allclose(case.path.predict(own)[target], alone.predict(X), atol=2e-2)


def test_a_weight_is_a_count_of_rows(case):
    if case.name == "signal":
        pytest.skip("A signal's rows are its features")
    if case.name in (*WITH_OFFSETS, "cox"):
        pytest.skip("Its offset or events go by position here. `tests.outcomes` repeats them too")
    X, y, weights, rows = case.given["X"], case.y.copy(), case.weights.copy(), np.arange(len(case.y))
    weights[:2], y[1], rows[1] = [[2], [0]], np.nan, 0
    if isinstance(X, jax.Array):
        repeated = jax.device_put(np.asarray(X)[rows], X.sharding)
    else:
        repeated = X[rows].shard(sharding("both")) if " by " in case.kind else X[rows]
    assert_close(case.fit(y=y, weights=weights), case.fit(X=repeated, y=case.y[rows]), 5e-3)


def test_a_kept_column_is_always_in_and_never_penalised(case):
    if case.name == "signal":
        pytest.skip("A signal has no columns to keep")
    assert case.path.support[..., case.keep].all()
    if case.name not in LIKELIHOODS:
        dense = case.given if case.kind == "small" else wide_inputs("dense")
        moved = case.fit(y=case.y + 2 * dense["X"][:, case.keep])
        expected = case.path.coef + 2 * np.isin(np.arange(dense["X"].shape[1]), case.keep)
        assert_allclose(moved.coef, expected, atol=5e-3)


@pytest.mark.parametrize(("field", "value"), [("y", np.nan), ("weights", -1)])
def test_a_bad_value_is_refused_with_its_place_unless_it_is_a_missing_trait(case, field, value):
    spoilt = getattr(case, field).copy()
    spoilt[3, 0] = value
    if field == "y" and "packed" in case.kind:
        assert_close(case.fit(y=spoilt), case.fit(weights=1.0 - np.isnan(spoilt)))
        return
    with pytest.raises(ValueError, match="at row 3, column 0"):
        case.fit(**{field: spoilt})


def test_a_constant_target_selects_nothing(case):
    if case.name in (*LIKELIHOODS, "signal"):
        pytest.skip("Its intercept is not the mean of y")
    path = case.fit(y=case.y * [0, 1] + [7, 0])
    assert path.converged.all()
    assert not path.coef[0].any() and (path.intercept[0] == 7).all()
    assert all(np.isfinite(field).all() for field in jax.tree.leaves(path))


def test_a_result_survives_pickling(case):
    jax.tree.map(assert_array_equal, pickle.loads(pickle.dumps(case.path)), case.path)
