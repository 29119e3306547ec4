"""Solvers as layers of a model: many signals on one dictionary, with inputs as models hold them."""

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.linear_model import Lasso

import sparsejax as sj
from tests.contract.methods import assert_same, exact, inputs
from tests.support import quick

ALPHA = 0.05


def signals(count=8, rows=12, atoms=20):
    rng = np.random.default_rng(0)
    dictionary = rng.normal(size=(rows, atoms))
    codes = rng.normal(size=(count, atoms)) * (rng.random((count, atoms)) < 3 / atoms)
    return dictionary, codes @ dictionary.T + 0.1 * rng.normal(size=(count, rows))


def encode(dictionary, batch, **options):
    return jax.vmap(lambda y: sj.lasso_path(dictionary, y, ALPHA, fit_intercept=False, **options))(batch)


def energy(dictionary, batch):
    return jnp.sum(encode(dictionary, batch).coef ** 2)


def plain_gradients(dictionary, batch):
    """Those of `energy`, from scikit-learn's codes and the normal equations on each support."""
    in_dictionary, in_batch = np.zeros_like(dictionary), np.zeros_like(batch)
    for signal, y in enumerate(batch):
        code = Lasso(ALPHA, fit_intercept=False, tol=1e-12, max_iter=10**6).fit(dictionary, y).coef_
        atoms, used = dictionary[:, code != 0], code[code != 0]
        adjoint = np.linalg.solve(atoms.T @ atoms, 2 * used)
        in_batch[signal] = atoms @ adjoint
        in_dictionary[:, code != 0] += np.outer(y - atoms @ used, adjoint) - np.outer(atoms @ adjoint, used)
    return in_dictionary, in_batch


@pytest.mark.parametrize("shape", quick([(8, 12, 20), (80, 30, 600)], (8, 12, 20)), ids=str)
def test_signals_that_share_a_dictionary_get_their_own_codes_and_a_nan_harms_no_other(x64, shape):
    dictionary, batch = signals(*shape)
    expected = Lasso(ALPHA, fit_intercept=False, tol=1e-12, max_iter=10**6).fit(dictionary, batch.T).coef_
    batch[0, 3], expected[0] = np.nan, 0
    as_targets = jax.jit(lambda y: sj.lasso_path(dictionary, y, ALPHA, fit_intercept=False, tol=1e-11))(
        batch.T
    )
    for path in (as_targets, jax.jit(lambda *given: encode(*given, tol=1e-11))(dictionary, batch)):
        assert path.status[0] == sj.Status.INVALID_INPUT and path.converged[1:].all()
        np.testing.assert_allclose(path.coef[:, 0], expected, atol=1e-5)


@pytest.mark.parametrize("name", quick(["lasso", "cd", "group", "bounded"], "lasso"))
def test_mapping_all_but_x_and_the_weights_matches_a_loop(x64, name):
    lanes = [inputs(seed) | {"share": np.array(share)} for seed, share in enumerate([0.7, 1, 0.005])]
    common = {field: lanes[0][field] for field in ("X", "weights")}
    stacked = jax.tree.map(lambda *values: np.stack(values), *lanes)
    together = jax.jit(jax.vmap(lambda given: exact(name)(given | common)))(stacked)
    for lane, given in enumerate(lanes):
        assert_same(jax.tree.map(lambda value, lane=lane: value[lane], together), exact(name)(given | common))


WRAPPERS = {
    "jit inside grad": jax.jit,
    "checkpoint": jax.checkpoint,
    "scan": lambda f: (
        lambda dictionary, batch: jax.lax.map(lambda y: f(dictionary, y), batch.reshape(2, 4, -1)).sum()
    ),
    "two vmaps": lambda f: (
        lambda dictionary, batch: jax.vmap(f, (None, 0))(dictionary, batch.reshape(2, 4, -1)).sum()
    ),
}


@pytest.mark.parametrize("wrapper", quick(WRAPPERS, "checkpoint"))
def test_gradients_pass_through_a_wrapped_batch(x64, wrapper):
    found = jax.jit(jax.grad(WRAPPERS[wrapper](energy), (0, 1)))(*signals())
    for gradient, expected in zip(found, plain_gradients(*signals()), strict=True):
        np.testing.assert_allclose(gradient, expected, atol=1e-5)


@pytest.mark.thorough
def test_a_gradient_can_be_exported(x64):
    stored = jax.export.export(jax.jit(jax.grad(energy)))(*signals()).serialize()
    found = jax.export.deserialize(stored).call(*signals())
    np.testing.assert_allclose(found, plain_gradients(*signals())[0], atol=1e-5)


@pytest.mark.parametrize("half", quick(["bfloat16", "float16"], "bfloat16"))
def test_half_precision_is_solved_in_float32_and_gets_gradients_of_its_own_type(half):
    given = [jnp.asarray(part, half) for part in signals()]
    value, found = jax.jit(jax.value_and_grad(energy, (0, 1)))(*given)
    assert value.dtype == np.float32
    exactly = plain_gradients(*(np.asarray(part, np.float64) for part in given))
    for gradient, expected in zip(found, exactly, strict=True):
        assert gradient.dtype == half
        np.testing.assert_allclose(np.asarray(gradient, np.float64), expected, rtol=0.01, atol=0.005)


def over_devices(loss, kind):
    """A sum over a batch, as it is written for each kind of mesh; and that mesh."""
    if jax.device_count() < 4:
        pytest.skip("It needs four devices.")
    types = (getattr(jax.sharding.AxisType, kind, jax.sharding.AxisType.Explicit),) * 2
    mesh = jax.make_mesh((2, 2), ("batch", "model"), types)
    if kind not in ("shard_map", "unchecked"):
        return loss, mesh
    specs = {"in_specs": (jax.P(), jax.P("batch")), "out_specs": jax.P(), "check_vma": kind == "shard_map"}
    return jax.shard_map(lambda *given: jax.lax.psum(loss(*given), "batch"), mesh=mesh, **specs), mesh


@pytest.mark.parametrize("kind", quick(["Auto", "Explicit", "shard_map", "unchecked"], "shard_map"))
def test_a_batch_may_be_sharded_over_devices(x64, kind):
    (loss, mesh), (dictionary, batch) = over_devices(energy, kind), signals()
    with jax.set_mesh(mesh):
        found = jax.jit(jax.grad(loss, (0, 1)))(dictionary, jax.device_put(batch, jax.P("batch")))
    for gradient, expected in zip(found, plain_gradients(dictionary, batch), strict=True):
        np.testing.assert_allclose(gradient, expected, atol=1e-5)
    assert not found[1].sharding.is_fully_replicated


LAYERS = {
    "garrote": lambda X, y: sj.garrote_path(X, y, -3.0, tol=1e-9),
    "omp": lambda X, y: sj.omp_path(X, y, 3),
    "ridge": lambda X, y: sj.ridge_path(X, y, 0.1, keep=[0]),
    "logistic": lambda X, y: sj.lasso_path(X, jax.nn.sigmoid(y), 0.02, loss="logistic", tol=1e-10),
}


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["Explicit", "shard_map"])
@pytest.mark.parametrize("name", LAYERS)
def test_other_methods_have_the_same_derivatives_on_a_mesh(x64, name, kind):
    def plain(dictionary, batch):
        return jnp.sum(jax.vmap(LAYERS[name], (None, 0))(dictionary, batch).coef ** 2)

    (loss, mesh), (dictionary, batch) = over_devices(plain, kind), signals()
    spread = jax.device_put(batch, jax.NamedSharding(mesh, jax.P("batch")))
    expected = jax.jit(jax.grad(plain))(dictionary, batch)
    with jax.set_mesh(mesh):
        found = jax.jit(jax.grad(loss))(dictionary, spread)
    assert np.abs(expected).max() > 0.1
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_an_exported_layer_takes_a_batch_of_any_size(x64):
    dictionary, batch = signals()
    any_size = jax.ShapeDtypeStruct(jax.export.symbolic_shape("count, 12"), batch.dtype)
    layer = jax.export.export(jax.jit(lambda batch: encode(dictionary, batch, tol=1e-11).coef))(any_size)
    expected = Lasso(ALPHA, fit_intercept=False, tol=1e-12, max_iter=10**6).fit(dictionary, batch.T).coef_
    np.testing.assert_allclose(layer.call(batch[:5])[:, 0], expected[:5], atol=1e-5)


def operations(jaxpr):
    inner = jax.extend.core.jaxprs_in_params
    return sum(1 + sum(map(operations, inner(equation.params))) for equation in jaxpr.eqns)


# For the value, and for its gradient. Compiling takes time in proportion.
BUDGETS = {
    "lasso": (lambda X, y: sj.lasso_path(X, y, 0.1), 4000, 8500),
    "garrote": (lambda X, y: sj.garrote_path(X, y, -6.0), 4300, 11_000),
    "omp": (lambda X, y: sj.omp_path(X, y, 8), 2600, 6100),
    "ridge": (lambda X, y: sj.ridge_path(X, y, 1.0), 2500, 7200),
}


@pytest.mark.parametrize("name", quick(list(BUDGETS), "lasso"))
def test_a_traced_layer_stays_within_its_budget_of_operations(name):
    def loss(X, y):
        return jnp.sum(BUDGETS[name][0](X, y).coef ** 2)

    given = [jax.ShapeDtypeStruct(shape, np.float32) for shape in [(64, 256), (64,)]]
    for function, budget in zip([loss, jax.grad(loss)], BUDGETS[name][1:], strict=True):
        assert budget / 2 < operations(jax.make_jaxpr(function)(*given).jaxpr) <= budget
