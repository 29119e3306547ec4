import functools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import sparsejax as sj
from tests.spike_slab.reference import all_masks, fit_model, small_problem

X, y = small_problem()
MASKS = all_masks(8)[::17]
PRIORS = [{"slab_variance": 0.3}, {"g": 40.0}, {"slab_variance": 2.0, "noise_variance": 3.0}]
PRIORS += [{"g": 7.0, "noise_variance": 5.0}]


@pytest.mark.parametrize("prior", PRIORS, ids="-".join)
def test_matches_the_gaussian_density_even_with_duplicate_and_constant_columns(prior, x64):
    awkward = np.column_stack([X[:, :5], X[:, 0], X[:, 1] - X[:, 2], np.full(40, 2.0)])
    for design in (X, awkward):
        expected = [fit_model(design, y, mask, **prior)[0] for mask in MASKS]
        assert_allclose(sj.log_evidence(design, y, MASKS, **prior), expected, atol=1e-8)


def test_the_default_is_zellners_formula_with_g_equal_to_n_and_float32_is_close():
    basis = np.column_stack([np.ones(40), X[:, [0, 3]]])
    unexplained = np.linalg.lstsq(basis, y)[1][0] / (40 * y.var())
    expected = 37 / 2 * np.log(41) - 39 / 2 * np.log(1 + 40 * unexplained)
    value = sj.log_evidence(X + 1e6, y, [3, -8])
    assert value.shape == () and value.dtype == np.float32
    assert_allclose(value, expected, atol=1e-4)
    assert sj.log_evidence(X, y, []) == pytest.approx(0, abs=1e-4)


@given(seed=st.integers(0, 1000), x_unit=st.floats(1e-6, 1e6), y_unit=st.floats(1e-6, 1e6))
def test_bayes_factors_ignore_units_and_the_order_of_rows(seed, x_unit, y_unit):
    X, y = small_problem(seed)
    with jax.enable_x64(True):
        moved = sj.log_evidence(X[::-1] * x_unit, y[::-1] * y_unit, MASKS, slab_variance=0.3 / x_unit**2)
        assert_allclose(moved, sj.log_evidence(X, y, MASKS, slab_variance=0.3), atol=1e-8)


def test_weights_repeat_rows_and_kept_columns_are_projected_out(x64):
    weights = np.arange(40) % 3
    targets = np.where(weights[:, None] > 0, np.column_stack([y, y**2]), np.nan)
    values = sj.log_evidence(X, targets, MASKS, g=[5, 50], sample_weight=weights, keep=[0])
    rows = np.repeat(np.arange(40), weights)
    for target, g, found in zip(targets[rows].T, [5, 50], values, strict=True):
        null = np.column_stack([np.ones(len(rows)), X[rows, 0]])
        for mask, value in zip(MASKS[:, 1:], found, strict=True):
            full = np.column_stack([null, X[rows, 1:][:, mask]])
            ratio = np.linalg.lstsq(full, target)[1][0] / np.linalg.lstsq(null, target)[1][0]
            left = len(rows) - 2
            assert_allclose(
                2 * value, (left - mask.sum()) * np.log1p(g) - left * np.log1p(g * ratio), atol=1e-8
            )


def test_traced_masks_gradients_and_bad_values_under_jit(x64):
    @jax.jit
    @functools.partial(jax.vmap, in_axes=(0, None))
    @jax.value_and_grad
    def score(slab_variance, mask):
        return sj.log_evidence(X, y, mask, slab_variance=slab_variance)

    values, slopes = score(np.array([0.3, -1.0]), MASKS[5])
    low, middle, high = (fit_model(X, y, MASKS[5], 0.3 + step)[0] for step in (-1e-5, 0, 1e-5))
    assert_allclose(values, [middle, -np.inf])
    assert_allclose(slopes[0], (high - low) / 2e-5, rtol=1e-5)


@pytest.mark.parametrize(
    ("support", "options", "message"),
    [
        (MASKS, {"g": 1, "slab_variance": 1}, "only one"),
        (MASKS, {"g": -1}, "g is -1"),
        (MASKS, {"g": 1, "sample_weight": -np.ones(40)}, "weights of 0 or more"),
        ([8], {}, "holds 8, but X has 8 columns"),
        ([1, 0, 0, 1, 0, 0, 0, 0], {}, "must be boolean"),
        ([True, False], {}, "each of 8 columns"),
        ([0.5], {}, "boolean mask or column indices"),
        (3, {}, "Pass one model"),
    ],
)
def test_bad_arguments_are_named(support, options, message, x64):
    with pytest.raises((ValueError, TypeError), match=message):
        sj.log_evidence(X, y, support, **options)


def test_a_wide_traced_mask_is_refused():
    with pytest.raises(ValueError, match="Pass column indices"):
        jax.jit(sj.log_evidence)(np.ones((3, 2000)), np.ones(3), np.ones(2000, bool))
