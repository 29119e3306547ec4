"""Fits on packed, sparse and sharded X, beyond what `tests.contract` asks of every method."""

import functools

import jax
import numpy as np
import pytest
import sklearn

import sparsejax as sj
from tests.designs.kinds import convert, random_calls, sharding
from tests.support import DENSEST

# Past 512 features the lasso uses a working set, as it does on real genotypes.
CALLS, AGE = random_calls(60, 519), np.random.default_rng(1).normal(size=60)
DENSE = convert("dense", CALLS, AGE)
Y = DENSE[:, [3, 300, 518, 519]] @ [3, -3, 3, 1] + np.random.default_rng(2).normal(0, 0.3, 60)


@pytest.mark.parametrize(("loss", "features"), [("squared", 300), ("logistic", 300), ("logistic", 520)])
def test_a_lasso_that_builds_its_matrices_in_blocks_is_well_typed_on_a_mesh(loss, features):
    X = convert("dense by both", CALLS[:, : features - 1], AGE)
    assert jax.eval_shape(functools.partial(sj.lasso_path, loss=loss), X, Y).coef.shape == (100, features)


@pytest.mark.thorough
def test_genotypes_are_an_argument_of_jit_and_the_result_predicts_missing_calls():
    G = convert("packed", CALLS, AGE)
    path = jax.jit(sj.ridge_path)(G, Y, 10.0)
    np.testing.assert_allclose(path.coef, sj.ridge_path(DENSE, Y, 10.0, keep=[519]).coef, atol=2e-3)
    np.testing.assert_allclose(jax.jit(type(path).predict)(path, G), path.predict(DENSE), atol=1e-4)


@pytest.mark.thorough
def test_the_evidence_of_a_packed_model():
    support = np.isin(np.arange(520), [3, 300, 518])
    found = sj.log_evidence(convert("packed", CALLS, AGE), Y, support, g=60)
    np.testing.assert_allclose(found, sj.log_evidence(DENSE, Y, support, g=60, keep=[519]), rtol=1e-4)


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["packed", "packed by both", "dense by samples"])
def test_gradients_in_the_weights_match_finite_differences(kind, x64):
    X, (weights, tangent) = (
        convert(kind, CALLS, AGE, np.float64),
        np.random.default_rng(3).uniform(1, 2, (2, 60)),
    )

    def effect(X, y, weights):
        return sj.lasso_path(X, y, 0.3, sample_weight=weights, tol=1e-12).coef[0, 3]

    y = jax.device_put(Y, sharding("samples")) if " by " in kind else Y
    gradient = jax.jit(jax.grad(effect, 2))(X, y, weights)
    slope = (effect(X, y, weights + 1e-3 * tangent) - effect(X, y, weights - 1e-3 * tangent)) / 2e-3
    assert abs(slope) > 1e-3
    np.testing.assert_allclose(np.asarray(gradient) @ tangent, slope, rtol=1e-2)


SHARED = {"keep": [519], "cv": 2, "progress": False}
ESTIMATORS = {
    "garrote": sj.VariationalGarrote(gammas=[-60, -12], **SHARED),
    "relaxed lasso": sj.Lasso(relax=True, alphas=[3, 0.6], tol=1e-6, select="bic", **SHARED),
    "logistic": sj.LogisticLasso(0.08, tol=1e-5, **SHARED),
    "spike and slab": sj.SpikeSlab("mean_field", -12, **SHARED),
    "em": sj.SpikeSlab("em", -12, **SHARED),
    "stability": sj.StabilitySelection(sj.GreedySubset("forward", **SHARED), 3, pairs=2),
}


@functools.cache
def fitted(name, kind):
    # With no missing calls, so that each fold and half-sample sees the same matrix in every form.
    X = convert(kind, CALLS.clip(0), AGE)
    y = CALLS.clip(0)[:, [3, 300]] @ [5, -5] + Y / 10
    return sklearn.clone(ESTIMATORS[name]).fit(X, y > np.median(y) if name == "logistic" else y), X


@pytest.mark.thorough
@pytest.mark.filterwarnings(DENSEST)
@pytest.mark.parametrize("kind", ["packed by both", "sparse"])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimator_equals_the_dense_one(name, kind):
    (model, X), (expected, dense) = fitted(name, kind), fitted(name, "dense")
    assert expected.support_[[3, 300]].all()
    np.testing.assert_array_equal(model.support_, expected.support_)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=2e-3)
    np.testing.assert_allclose(model.predict(X), expected.predict(dense), atol=1e-2)
    if name == "stability":
        assert model.transform(X).shape == expected.transform(dense).shape
