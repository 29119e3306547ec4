"""OMP, forward selection and SBR against brute force, scikit-learn and invariances."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import orthogonal_mp

import sparsejax as sj
from tests.greedy import reference
from tests.greedy.reference import correlated, order, with_decoy

seeds = st.integers(0, 10_000)
each_path = pytest.mark.parametrize("name", ["omp_path", "forward_path", "sbr_path"])


def test_forward_selection_matches_brute_force(dtype):
    X, y = correlated(dtype=dtype)
    path = sj.forward_path(X, y)
    expected = reference.forward(X, y, 12)
    assert order(path) == expected
    assert path.coef.dtype == dtype and path.converged.all()
    assert_array_equal(path.size, np.arange(13))
    tol = 500 * np.finfo(dtype).eps
    for size in range(13):
        solution, rss = reference.least_squares(X, y, expected[:size])
        assert_allclose(
            [path.intercept[size], *np.asarray(path.coef)[size, expected[:size]]], solution, atol=tol
        )
        assert_allclose(path.rss[size], rss, rtol=tol)


@given(seeds)
def test_omp_matches_scikit_learn(seed):
    X, y = correlated(seed)
    lengths = np.linalg.norm(X - X.mean(axis=0), axis=0)
    expected = orthogonal_mp(
        (X - X.mean(axis=0)) / lengths, y - y.mean(), n_nonzero_coefs=12, return_path=True
    )
    assert_allclose(sj.omp_path(X, y).coef[1:], expected.T / lengths, atol=1e-4)


@given(seeds)
def test_no_single_change_improves_sbr(seed):
    X, y = correlated(seed)
    path = jax.device_get(sj.sbr_path(X, y))
    assert path.converged.all() and path.size[0] == 0 and path.size[-1] == 12
    assert (np.diff(path.alphas) <= 0).all() and (path.size <= np.arange(13)).all()
    for support, alpha, rss in zip(path.support, path.alphas, path.rss, strict=True):
        assert reference.best_single_change(X, y, support, alpha) < 1e-3
        assert_allclose(rss, reference.rss(X, y, np.flatnonzero(support)), rtol=1e-4)


@given(seeds)
def test_sbr_at_given_penalties_in_any_order(seed):
    X, y = correlated(seed)
    alphas = np.random.default_rng(seed).permutation(np.geomspace(10, 1e-4, 13))
    path = jax.device_get(sj.sbr_path(X, y, alphas))
    assert path.converged.all()
    assert_allclose(path.alphas, alphas, rtol=1e-6)
    for support, alpha in zip(path.support, alphas, strict=True):
        assert reference.best_single_change(X, y, support, alpha) < 1e-3

    default = sj.sbr_path(X, y)
    assert_array_equal(sj.sbr_path(X, y, default.alphas).support, default.support)
    assert_array_equal(sj.sbr_path(X, y, np.full(13, alphas[0])).support[0], path.support[0])


def test_sbr_drops_a_feature_that_forward_selection_keeps():
    X, y = with_decoy()
    assert order(sj.forward_path(X, y))[0] == 2
    assert np.flatnonzero(sj.sbr_path(X, y, np.full(13, 0.01)).support[0]).tolist() == [0, 1]


def test_sbr_flags_each_penalty_that_it_cannot_solve():
    X, y = correlated()
    path = sj.sbr_path(X, y, np.array([100, 0, -1, np.nan, np.inf, *[100] * 8]), max_size=3)
    assert path.status[:5].tolist() == [
        sj.Status.CONVERGED,
        sj.Status.MAX_SIZE,
        *[sj.Status.INVALID_INPUT] * 3,
    ]
    assert path.size[:5].tolist() == path.support[:5].sum(axis=1).tolist() == [0, 3, 0, 0, 0]


@each_path
def test_weights_are_repeated_rows(name):
    X, y = correlated()
    weights = np.tile([0, 2, 1, 1], 10)
    weighted = getattr(sj, name)(X, np.where(weights > 0, y, np.nan), sample_weight=weights)
    repeated = getattr(sj, name)(X.repeat(weights, axis=0), y.repeat(weights))
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=2e-3, atol=1e-4), weighted, repeated)


@each_path
def test_units_do_not_matter(name):
    X, y = correlated()
    units = np.geomspace(1e-9, 1e9, 12)
    plain, scaled = getattr(sj, name)(X, y), getattr(sj, name)((X + 1e6) * units, 1e-12 * y)
    assert_array_equal(scaled.support, plain.support)
    assert_allclose(scaled.coef * units * 1e12, plain.coef, atol=1e-4)


def test_kept_columns_are_always_in_and_not_counted():
    X, y = correlated()
    path = jax.device_get(sj.forward_path(X, y + 100 * X[:, 3], keep=[3, 7]))
    expected = reference.forward(X, y, 10, keep=[3, 7])
    assert order(path) == expected and path.support[:, [3, 7]].all()
    assert_array_equal(path.size, np.arange(11))
    solution, _ = reference.least_squares(X, y + 100 * X[:, 3], [3, 7, *expected[:4]])
    assert_allclose([path.intercept[4], *path.coef[4, [3, 7, *expected[:4]]]], solution, atol=1e-3)


@each_path
@given(seeds)
def test_dependent_columns_are_never_taken_together(name, seed):
    X, y = correlated(seed)
    X[:, 1], X[:, 2], X[:, 3], X[:, 4], X[:, 5] = X[:, 0], 2 - X[:, 0], 0, 7, X[:, 6] - 3 * X[:, 7]
    path = jax.device_get(getattr(sj, name)(X, y))
    assert path.converged.all() and not path.support[:, 1:5].any()
    assert path.size[-1] == 7
    assert_array_equal(path.coef[7:], np.broadcast_to(path.coef[7], (6, 12)))
    assert_allclose(path.rss[-1], reference.rss(X, y, range(12)), rtol=1e-4)


@each_path
@given(seeds)
def test_noise_free_y_ends_the_path(name, seed):
    X, _ = correlated(seed)
    truth = np.zeros(12)
    truth[[0, 5, 11]] = 3, -2, 1
    path = jax.device_get(getattr(sj, name)(X, 10 + X @ truth))
    assert_allclose(path.coef[-1], truth, atol=1e-4)
    assert path.converged.all() and path.size[-1] == (3 if name == "sbr_path" else np.argmax(path.rss < 1e-6))


@each_path
def test_bad_and_constant_targets_harm_no_other(name):
    X, y = correlated()
    alone = getattr(sj, name)(X, y)
    traced = jax.jit(getattr(sj, name))
    bad, constant = traced(X, np.where(y > 0, np.inf, y)), getattr(sj, name)(X, np.full(40, 7.0))
    assert (bad.status == sj.Status.INVALID_INPUT).all() and not bad.coef.any()
    assert constant.converged.all() and not constant.coef.any() and (constant.intercept == 7).all()
    assert all(np.isfinite(field).all() for field in jax.tree.leaves((bad, constant)))
    assert (traced(np.where(X > 2, np.nan, X), y).status == sj.Status.INVALID_INPUT).all()
    if name == "sbr_path":  # The engine is shared, and each shape compiles anew.
        together = traced(X, np.column_stack([np.where(y > 0, np.inf, y), y, np.full(40, 7.0)]))
        expected = jax.tree.map(lambda *fields: np.stack(fields), bad, alone, constant)
        jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-3, atol=1e-4), together, expected)


def test_max_rss_gives_the_first_model_that_meets_it():
    X, y = correlated()
    path = jax.device_get(sj.forward_path(X, y))
    for size in (0, 3, 12):
        point = sj.forward_path(X, y, max_rss=1.0001 * float(path.rss[size]))
        assert point.coef.shape == (1, 12) and point.converged.all()
        assert point.size[0] == np.argmax(path.rss <= 1.0001 * path.rss[size])
        assert_allclose(point.coef[0], path.coef[point.size[0]], atol=1e-5)
    capped = sj.forward_path(X, y, 2, max_rss=float(path.rss[5]))
    assert (capped.status[0], capped.size[0]) == (sj.Status.MAX_SIZE, 2)
    assert sj.forward_path(X, y, max_rss=np.nan).status[0] == sj.Status.INVALID_INPUT
    assert sj.forward_path(X, 2 * X[:, 4], max_rss=0.0).converged.all()


def test_there_are_always_as_many_rows_as_asked_for():
    X, y = correlated()
    assert sj.forward_path(X, y, 0).size.tolist() == [0]
    assert sj.forward_path(X, y, 14).size.tolist() == [*range(13), 12, 12]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: sj.omp_path(X, y, -1), "max_size is -1"),
        (lambda X, y: sj.sbr_path(X, y, max_size=2.5), "max_size is 2.5"),
        (lambda X, y: sj.omp_path(X, y, max_rss=[1, 2]), "max_rss has shape"),
        (lambda X, y: sj.sbr_path(X, y, np.ones((2, 3))), "alphas has shape"),
        (lambda X, y: sj.forward_path(X, y[1:]), "40 rows but y"),
    ],
)
def test_wrong_options_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(*correlated())


@given(seeds)
def test_nearly_singular_designs_give_true_fits(seed):
    generator = np.random.default_rng(seed)
    # Rank 5 but for a trace of noise, or so smooth that each column adds less than the one before.
    low_rank = generator.standard_normal((40, 5)) @ generator.standard_normal((5, 12))
    low_rank += 10 ** generator.uniform(-9, -4) * generator.standard_normal((40, 12))
    y = generator.standard_normal(40)
    for X in (low_rank, generator.random((40, 1)) ** np.arange(1, 13)):
        with jax.enable_x64(True):
            path = jax.device_get(sj.forward_path(X, y))
        assert_allclose(np.sum((path.predict(X) - y) ** 2, axis=1), path.rss, rtol=1e-6)
        assert_array_equal(path.support.sum(axis=1), path.size)
