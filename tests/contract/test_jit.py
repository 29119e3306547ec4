"""Under `jit` and `jax.export`: the same answers, one compilation, and warm starts that save steps."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sparsejax as sj
from sparsejax.core.lanes import once
from tests.contract.methods import DIRECT, EVERY_METHOD, LIKE_POISSON, PATHS, assert_same, exact, inputs
from tests.support import H, Y, compilations, quick


@pytest.mark.parametrize("name", EVERY_METHOD)
def test_an_exported_program_serves_new_values_and_nothing_compiles_again(x64, name):
    path = exact(name)
    stored = jax.export.export(jax.jit(path))(inputs()).serialize()
    restored = jax.jit(jax.export.deserialize(stored).call)
    assert_same(restored(inputs()), path(inputs()))

    other = inputs(1) | {"levels": np.array([0.2, 0.9]), "share": np.array(0.4)}
    with compilations() as seen:
        found, expected = restored(other), path(other)
    assert seen == []
    assert_same(found, expected)


# A quantile fit spends its steps on the dual point, which a result does not hold.
RESUMABLE = [name for name in PATHS if name not in (*DIRECT, *LIKE_POISSON, "quantile")]


@pytest.mark.parametrize("name", quick(RESUMABLE, "lasso", "garrote"))
def test_warm_starts_save_steps_inside_a_scan(x64, name):
    given = inputs()

    def fit(shift, init):
        return PATHS[name](given | {"y": given["y"] + shift * given["X"][:, 5]}, init=init, tol=1e-8)

    def step(previous, shift):
        path = fit(shift, previous)
        return path, path

    last, paths = jax.lax.scan(step, fit(0.0, None), np.array([1e-5, 2e-5]))
    cold = fit(2e-5, None)
    assert paths.converged.all()
    assert last.steps.sum() < cold.steps.sum()
    np.testing.assert_allclose(last.coef, cold.coef, atol=2e-3)


@pytest.mark.parametrize("name", PATHS)
def test_jax_arrays_may_be_closed_over(x64, name):
    given = jax.device_put(inputs())
    assert jax.eval_shape(lambda: exact(name)(given)).status.shape[0] >= (1 if name == "susie" else 2)


def test_jax_arrays_may_be_closed_over_as_options():
    X, y = jax.device_put((H, Y))
    bound, support = jax.device_put((1.0, np.array([True, False, False])))
    calls = jax.jit(lambda: (sj.omp_path(X, y, max_rss=bound).size, sj.log_evidence(X, y, support, g=bound)))
    size, evidence = calls()
    assert size == 2
    np.testing.assert_allclose(evidence, sj.log_evidence(H, Y, [0], g=1), rtol=1e-5)


def test_least_squares_waits_behind_a_condition_when_alpha_is_traced():
    """XLA would move a decomposition out of a loop, and so pay for it in every call."""
    fit = jax.jit(jax.vmap(lambda needed, X: once(needed, lambda: jnp.linalg.qr(X, "r"), X), (0, None)))
    compiled = fit.lower(np.array([False, True]), H[:3]).compile()
    assert "conditional(" in compiled.as_text()
    skipped, done = compiled(np.array([False, True]), H[:3])
    np.testing.assert_array_equal(skipped, H[:3])
    np.testing.assert_allclose(done.T @ done, H[:3].T @ H[:3], atol=1e-5)


@pytest.mark.parametrize("shape", [(100, 10), (40, 60)], ids=str)
def test_a_traced_penalty_of_0_reaches_least_squares(x64, shape):
    X, y, _ = sj.datasets.make_regression(*shape, correlation=0.5)
    path = jax.jit(lambda alphas: sj.lasso_path(X, y, alphas, fit_intercept=False))(np.array([0.1, 0]))
    assert path.converged.all()
    np.testing.assert_allclose(X @ path.coef[1], X @ np.linalg.lstsq(X, y)[0], atol=1e-6)
