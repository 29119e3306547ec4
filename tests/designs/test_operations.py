"""The four operations of every design against NumPy. Solvers touch X through nothing else."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import sparsejax as sj
from sparsejax.core.designs.integers import integer_inner
from sparsejax.core.designs.packed import CALLS, Packed
from sparsejax.core.designs.placing import place
from sparsejax.core.device.hardware import CPU, hardware
from tests.designs.kinds import SPLITS, convert, impute, random_calls, sharding
from tests.support import retune

SHARDED = [*(f"dense by {split}" for split in SPLITS), "packed by samples", "packed by features"]


@jax.jit
def operate(design, weights, coef, vectors, index):
    """Each operation for a batch of problems, as the solvers call them."""

    def one(weights, coef, vectors):
        mean, magnitude = design.moments(weights)
        products = design.multiply(coef, mean), design.correlate(vectors, mean)
        return mean, magnitude, *products, design.columns(index, mean)

    return jax.vmap(one)(weights, coef, vectors)


# A trace reads the tuning, so another tuning needs another function.
in_integers = jax.jit(lambda *given: operate.__wrapped__(*given))


def check_operations(X, matrix_under, dtype=np.float32, operate=operate):
    """`matrix_under(weights)` is the plain matrix that X should stand for."""
    (rows, features), generator = X.shape, np.random.default_rng(1)
    weights = generator.integers(0, 3, (2, rows)) + (np.arange(rows) == 0)
    weights = weights / weights.sum(axis=1, keepdims=True)
    coef, vectors = generator.normal(size=(2, 3, features)), generator.normal(size=(2, 3, rows))
    index = np.array([[features - 1, 0], [features // 2, 0]])
    design, origin = place(X, dtype, np.ones(rows, bool))
    results = operate(design, *(x.astype(dtype) for x in (weights, coef, vectors)), index)
    for k, w in enumerate(weights):
        A = matrix_under(w, np.asarray(origin)) - np.asarray(origin)
        expected = w @ A, np.sqrt(w @ A**2), coef[k] @ A.T, vectors[k] @ A, A.T[index]
        for found, wanted in zip(results, expected, strict=True):
            assert found.dtype == dtype
            tolerance = 200 * np.finfo(dtype).eps * max(1, np.abs(wanted).max())
            np.testing.assert_allclose(np.asarray(found)[k], wanted, atol=tolerance, rtol=0)


def with_training_means(calls, *more):
    def matrix(weights, origin):
        unseen = weights @ (calls >= 0) == 0  # Any constant would do for these.
        return np.column_stack(
            [np.where(unseen & (calls < 0), origin[: len(unseen)], impute(calls, weights)), *more]
        )

    return matrix


@pytest.mark.parametrize("kind", SHARDED)
def test_sharded(kind):
    # Genotypes need not divide evenly among the devices.
    calls = random_calls(*((21, 10) if "packed" in kind else (20, 11)))
    age = np.linspace(20, 70, len(calls))
    plain = np.column_stack([impute(calls), age])
    matrix = with_training_means(calls, age) if "packed" in kind else lambda *_: plain
    check_operations(convert(kind, calls, age), matrix)


@given(st.integers(0, 2**32), st.sampled_from([0.02, 0.3, 0.95]))
def test_packed(seed, missing):
    calls, dates = random_calls(21, 10, seed, missing), 2e7 + np.arange(21)
    check_operations(convert("packed", calls, dates), with_training_means(calls, dates))


@given(st.integers(0, 2**32), st.sampled_from([0, 0.02, 0.95]))
def test_packed_with_an_accelerators_integer_products(seed, missing):
    calls = random_calls(45, 70, seed, missing)
    with pytest.MonkeyPatch.context() as patch:
        retune(patch, integer_products=True, packed_block=128, packed_band=16)
        check_operations(sj.Genotypes(calls), with_training_means(calls), operate=in_integers)


def test_integer_products_keep_the_digits_of_every_lane_and_have_derivatives():
    generator = np.random.default_rng(0)
    matrix = generator.integers(-2, 3, (9, 500)).astype(np.int8)
    vectors = generator.normal(size=(6, 500)) * np.array([[1e-30], [1], [1e30], [0], [1], [1]])
    vectors[4, 7], vectors[5, 7] = np.nan, np.inf
    vectors = vectors.astype(np.float32)
    found, expected = integer_inner(matrix, vectors), matrix @ vectors[:4].T.astype(float)
    assert (np.abs(found[:, :4] - expected) <= 2e-7 * np.abs(expected).max(axis=0)).all()
    assert np.isnan(found[:, 4:]).all()
    gradient = jax.grad(lambda vector: integer_inner(matrix, vector).sum())(vectors[1])
    np.testing.assert_array_equal(gradient, matrix.sum(axis=0))


def test_packed_in_several_blocks_of_which_the_last_overlaps(x64):
    calls = random_calls(2**14 + 3, 150)
    assert 150 % Packed(CALLS.pack(calls.T), np.zeros(150), True)._block_size or hardware() is not CPU
    check_operations(sj.Genotypes(calls), with_training_means(calls), np.float64)


@pytest.mark.parametrize(
    ("form", "shape", "density"),
    [("csr", (40, 30), 0.2), ("coo", (900, 300), 0.15), ("csc", (5, 4), 0.0)],
)
def test_sparse(form, shape, density):
    X = scipy.sparse.random_array(shape, density=density, random_state=np.random.default_rng(0)).toarray()
    if density:
        X[:, 1], X[:, 2], X[3] = 2e7 + np.arange(len(X)), 0, X[3] + 1
    sparse = scipy.sparse.coo_array(X).asformat(form)
    check_operations(sparse, lambda *_: X)
    np.testing.assert_array_equal(sparse.toarray(), X)


def test_repeated_sparse_entries_add_up_and_stay_repeated():
    X = scipy.sparse.csc_array(([1.0, 2, 4], [3, 3, 0], [0, 2, 2, 3, 3]), shape=(5, 4))
    check_operations(X, lambda *_: X.toarray())
    assert X.data.tolist() == [1, 2, 4]


@pytest.mark.parametrize("kind", ["sparse", "packed by both"])
def test_derivatives_in_both_modes(kind, x64):
    calls, age = random_calls(20, 11), np.linspace(2, 7, 20)
    design = place(convert(kind, calls, age, np.float64), np.float64, None)[0]
    weights, tangent = np.random.default_rng(2).dirichlet(np.ones(20), 2)
    tangent -= weights

    def value(weights):
        mean, magnitude = design.moments(weights)
        return design.multiply(magnitude * design.correlate(weights, mean), mean) @ design.columns(7, mean)

    @jax.jit
    def slopes(weights):
        _, linear = jax.linearize(value, weights)
        return linear(tangent), jax.linear_transpose(linear, weights)(1.0)[0] @ tangent

    def reference(weights):
        X = np.column_stack([impute(calls, weights if "packed" in kind else None), age])
        return X @ (np.sqrt(weights @ X**2) * (weights @ X)) @ X[:, 7]

    expected = (reference(weights + 1e-6 * tangent) - reference(weights - 1e-6 * tangent)) / 2e-6
    np.testing.assert_allclose(slopes(weights), [expected] * 2, rtol=1e-6)


def test_packed_products_and_their_gradients_never_expand_the_matrix():
    rows, variants = 10_000, 50_000

    def loss(coef, calls, mean):
        design = Packed(calls, mean, True)
        return jnp.sum(design.correlate(design.multiply(coef, mean), mean) ** 2)

    shapes = [((4, variants), np.float32), ((variants, rows // 4), np.uint8), ((variants,), np.float32)]
    program = jax.jit(jax.grad(loss)).lower(*(jax.ShapeDtypeStruct(*shape) for shape in shapes)).compile()
    assert program.memory_analysis().temp_size_in_bytes < 4 * rows * variants / (
        40 if hardware() is CPU else 2
    )


@pytest.mark.parametrize(("split", "axes"), [("samples", "Explicit"), ("features", "Auto")])
def test_a_compiled_fit_holds_no_array_larger_than_one_shard(split, axes):
    placed = sharding(split, getattr(jax.sharding.AxisType, axes))
    X = jax.ShapeDtypeStruct((1000, 1400), np.float32, sharding=placed)
    program = (
        jax.jit(lambda X, y: sj.omp_path(X, y, 3)).lower(X, np.ones(1000, np.float32)).compile().as_text()
    )
    sizes = {np.prod([int(n) for n in shape.split(",")]) for shape in re.findall(r"f32\[([\d,]+)\]", program)}
    assert max(sizes) == 1000 * 1400 / 4
    assert "all-reduce" in program


@pytest.mark.parametrize("kind", ["packed", "sparse"])
def test_accelerators_get_full_precision_and_no_callback(kind):
    design = place(convert(kind, random_calls(21, 10), np.arange(21.0)), np.float32, np.ones(21, bool))[0]
    arguments = (np.ones(shape, np.float32) for shape in [(2, 21), (2, 11), (2, 21)])
    traced = operate.trace(design, *arguments, np.arange(2))
    for platform in ("cuda", "tpu"):
        program = traced.lower(lowering_platforms=(platform,)).as_text()
        assert program.count("stablehlo.dot_general") == program.count("precision = [HIGHEST, HIGHEST]")
        assert "callback" not in program


@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
def test_the_moments_of_a_large_dense_x_hold_at_any_scale(scale):
    X = np.float32(np.random.default_rng(0).normal(size=(512, 520)))
    X[:, 0], X[:, 1] = 0, scale * X[:, 1]
    magnitude = place(X, np.float32, None)[0].moments(np.full(512, 1 / 512, np.float32))[1]
    np.testing.assert_allclose(magnitude, np.sqrt(np.mean(np.float64(X) ** 2, axis=0)), rtol=1e-5)
