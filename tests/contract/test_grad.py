"""Derivatives in both modes, against finite differences and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sparsejax as sj
from tests.contract.methods import DIFFERENTIABLE, answers, exact, inputs
from tests.support import H, Y, a, b, c, quick


def random_like(tree, rng):
    return jax.tree.map(lambda leaf: rng.normal(size=np.shape(leaf)), tree)


def dot(left, right):
    return sum(np.vdot(x, y) for x, y in zip(jax.tree.leaves(left), jax.tree.leaves(right), strict=True))


def check_derivatives(function, given, step=1e-4, tolerance=2e-3):
    """Along one random direction for each input, in each mode."""
    rng = np.random.default_rng(0)
    value, forward = jax.linearize(function, given)
    backward = jax.linear_transpose(forward, given)
    cotangent = random_like(value, rng)
    (gradient,) = backward(cotangent)
    for name in given:
        direction = jax.tree.map(np.zeros_like, given) | {name: random_like(given[name], rng)}
        ahead, behind = (
            function(given | {name: given[name] + sign * step * direction[name]}) for sign in (1, -1)
        )
        expected = jax.tree.map(lambda x, y: (np.asarray(x) - np.asarray(y)) / (2 * step), ahead, behind)
        found = forward(direction)
        for field, slope in expected.items():
            bound = tolerance * max(np.abs(slope).max(), 0.05)
            assert_allclose(found[field], slope, atol=bound, err_msg=f"{field} in {name}")
        assert_allclose(dot(gradient, direction), dot(cotangent, found), rtol=1e-6, atol=1e-8)
    return gradient


@pytest.mark.parametrize("name", quick(DIFFERENTIABLE, "lasso", "garrote", "sbr"))
def test_every_field_in_every_input(x64, name):
    given, path = inputs(), exact(name)
    found = path(given)
    assert found.converged.all()
    assert found.support[-1].sum() > 1
    gradient = check_derivatives(lambda given: answers(path(given)), given)
    # Of times only the order counts, and of outliers only the side.
    assert np.abs(gradient["weights" if name in ("cox", "huber") else "y"]).min() > 0


@pytest.mark.parametrize(
    ("path", "step"),
    [
        (lambda X, y, alphas: sj.ridge_path(X.T, y[:8], alphas - 0.29999), 1e-6),
        (lambda X, y, alphas: sj.bridge_path(X, y, alphas, q=1.5, tol=1e-15), 1e-6),
        (lambda X, y, alphas: sj.bridge_path(X, y, alphas, q=2), 1e-6),
        # A certified fused fit may be 4e-9 off, which a shorter step would magnify past the tolerance.
        (lambda X, y, alphas: sj.fused_lasso_path(X, y, tol=1e-12), 1e-5),
        (lambda X, y, alphas: sj.lasso_path(X, jnp.stack([y, X[:, 0] * y], axis=1), tol=1e-12), 1e-6),
    ],
    ids=[
        "wide ridge",
        "convex bridge",
        "bridge as ridge",
        "default fused grid",
        "default grid of two targets",
    ],
)
@pytest.mark.thorough
def test_other_branches(x64, path, step):
    given = {name: inputs()[name] for name in ("X", "y", "levels")}
    # The first point of a default grid is on a kink.
    check_derivatives(
        lambda given: {
            name: value[..., 1:, :] if name == "coef" else value[..., 1:]
            for name, value in answers(path(*(given[name] for name in ("X", "y", "levels")))).items()
        },
        given,
        step=step,
    )


@pytest.mark.parametrize(
    ("X", "alpha", "expected"),
    [(H, 0.5, [-1, -1, 0]), (np.column_stack([a, a, b]), 0.5, [-0.5, -0.5, -1]), (H, 4.0, [0, 0, 0])],
)
@pytest.mark.parametrize("jacobian", [jax.jacfwd, jax.jacrev])
def test_derivative_in_alpha_at_default_settings(X, alpha, expected, jacobian):
    assert_allclose(jacobian(lambda alpha: sj.lasso_path(X, Y, alpha).coef[0])(alpha), expected, atol=1e-4)


@pytest.mark.thorough
def test_a_zero_group_has_zero_gradient():
    slope = jax.jacrev(lambda y: sj.group_lasso_path(H, y, [0, 0, 1], 0.5**0.5).coef[0])(10 + 3 * a + 4 * b)
    direction = np.array([0.6, 0.8])
    assert_allclose(
        slope[:2], (0.8 * np.eye(2) + 0.2 * np.outer(direction, direction)) @ H.T[:2] / 4, atol=1e-4
    )
    assert not slope[2].any()


def test_ridge_responds_to_a_constant_y():
    slope = jax.jacrev(lambda y: sj.ridge_path(H, y, 4.0).coef[0])(np.zeros(4))
    assert_allclose(slope, H.T / 8, atol=1e-6)


@pytest.mark.thorough
def test_a_row_of_weight_zero_is_gone():
    X, y, weights = np.vstack([H, 5 * c[:3]]), np.append(Y, np.nan), np.append(np.ones(4), 0)
    gradients = jax.grad(
        lambda X, y, weights: sj.lasso_path(X, y, 0.5, sample_weight=weights).coef[0, 0], (0, 1, 2)
    )(X, y, weights)
    assert_allclose(gradients[1][:4], a / 4, atol=1e-5)
    assert all(np.isfinite(gradient).all() and not gradient[4].any() for gradient in gradients)


@pytest.mark.thorough
def test_float32_defaults_on_wide_genotypes_with_duplicates():
    """The supports take all three sizes of linear solve. The reference is a float64 pseudo-inverse."""
    X, y, _ = sj.datasets.make_snps(200, 1500, effects=10, seed=0)
    X = X.astype(np.float32)
    X[:, 1::10] = X[:, ::10]
    centred, weights = X - X.mean(axis=0, dtype=float), np.random.default_rng(0).normal(size=1500)

    @jax.jit
    def gradient(y, alpha, l1_ratio):
        def loss(y):
            path = sj.lasso_path(X, y, alpha, l1_ratio=l1_ratio)
            return path.coef[0] @ weights, path.support[0]

        return jax.grad(loss, has_aux=True)(y)

    sizes = []
    for alpha, ratio in [(0.05, 1.0), (0.01, 1.0), (0.3, 0.135), (0.3, 0.05)]:
        found, support = gradient(y, alpha, ratio)
        columns = centred[:, np.asarray(support)]
        hessian = columns.T @ columns / 200 + alpha * (1 - ratio) * np.eye(support.sum())
        expected = columns @ np.linalg.pinv(hessian, rcond=1e-10) @ weights[np.asarray(support)] / 200
        assert np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected)
        assert (support[::10] & support[1::10]).any()
        sizes.append(int(support.sum()))
    assert sizes[1] <= 256 < sizes[2] <= 300 < sizes[3]


@pytest.mark.thorough
def test_every_point_of_a_long_path_on_wide_data(x64):
    """The points are solved in uneven turns, each on its own columns."""
    X, y, _ = sj.datasets.make_regression(30, 600, effects=4)
    centred, alphas = X - X.mean(axis=0), np.geomspace(1, 0.05, 19)
    path, slopes = jax.jvp(lambda alphas: sj.lasso_path(X, y, alphas), [alphas], [np.ones(19)])
    assert path.support[-1].sum() > 15
    for coef, slope in zip(np.asarray(path.coef), np.asarray(slopes.coef), strict=True):
        columns, expected = centred[:, coef != 0], np.zeros(600)
        expected[coef != 0] = -np.linalg.solve(columns.T @ columns / 30, np.sign(coef[coef != 0]))
        assert_allclose(slope, expected, atol=1e-6)
