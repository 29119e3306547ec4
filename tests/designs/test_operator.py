"""An operator gives what its matrix gives. All but the smallest here are too large to be written out."""

import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.fft
import scipy.sparse.linalg
from numpy.testing import assert_allclose, assert_array_equal

import sparsejax as sj
from tests.support import quick

ROWS, FEATURES = 1100, 4096
RNG = np.random.default_rng(0)
SAMPLED, GAIN = np.sort(RNG.choice(FEATURES, ROWS, replace=False)), RNG.uniform(1, 3, FEATURES)
DENSE = scipy.fft.dct(np.diag(GAIN), axis=0, norm="ortho")[SAMPLED]
CAUSES = np.sort(RNG.choice(FEATURES, 8, replace=False))
Y = DENSE[:, CAUSES] @ RNG.uniform(1, 2, 8) + 0.05 * RNG.normal(size=ROWS) + 3
NORMS = np.linalg.norm(DENSE, axis=0)


def transform(gain=GAIN, column_norms=None):
    return sj.Operator(
        lambda coef: jax.scipy.fft.dct(gain * coef, norm="ortho")[SAMPLED], DENSE.shape, column_norms
    )


ESTIMATED, KNOWN = transform(), transform(column_norms=NORMS)
PATHS = {
    "lasso": lambda X: sj.lasso_path(X, Y, [1e-3, 2e-4], keep=[5], tol=1e-5),
    "groups": lambda X: sj.group_lasso_path(X, Y, np.arange(FEATURES) // 4, 3e-4, tol=1e-5),
    "logistic": lambda X: sj.lasso_path(X, Y > 3, 1.5e-3, loss="logistic", tol=1e-5),
    "omp": lambda X: sj.omp_path(X, Y, 8),
    "garrote": lambda X: sj.garrote_path(X, Y, -12.0, sample_weight=1 + np.arange(ROWS) % 2),
}


@pytest.mark.parametrize("name", quick(PATHS, "lasso"))
def test_a_path_is_that_of_the_matrix(name):
    found, expected = PATHS[name](ESTIMATED), PATHS[name](DENSE)
    assert found.converged.all() and found.support[-1, CAUSES].sum() >= 6
    assert_allclose(found.coef, expected.coef, atol=2e-3 * np.abs(expected.coef).max())
    assert_allclose(found.predict(ESTIMATED), expected.predict(DENSE), atol=5e-3)


@pytest.mark.thorough
def test_given_norms_standardise_as_the_matrix_does():
    fit = functools.partial(sj.lasso_path, y=Y, alphas=0.01, standardize=True, tol=1e-5)
    assert_allclose(fit(KNOWN).coef, fit(DENSE).coef, atol=1e-3)


@pytest.mark.thorough
def test_derivatives_reach_what_it_closes_over_in_each_lane():
    def size(make, gain):
        return (sj.lasso_path(make(gain), Y, 5e-4).coef ** 2).sum()

    gains = np.stack([GAIN, 1.5 * GAIN])
    found = jax.jit(jax.vmap(jax.grad(functools.partial(size, transform))))(gains)
    of_matrix = jax.jit(jax.grad(lambda gain, plain: size(lambda gain: plain * gain, gain)))
    expected = np.stack([of_matrix(gain, DENSE / GAIN) for gain in gains])
    assert np.abs(expected[:, CAUSES]).min() > 0.05
    assert_allclose(found, expected, atol=5e-3)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "model", [sj.Lasso(alphas=8, cv=3, select="cv_1se"), sj.VariationalGarrote(cv=3)], ids=type
)
def test_an_estimator_tunes_itself_predicts_and_pickles(model):
    model.fit(ESTIMATED, Y)
    assert model.support_[CAUSES].all() and not getattr(model, "standardize_", False)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(ESTIMATED), model.predict(DENSE), atol=1e-4)
    assert np.std(Y - model.predict(DENSE)) < 0.06


def test_a_small_one_serves_any_method_and_may_be_an_argument():
    steps, y = sj.Operator(jnp.cumsum, (20, 20)), np.sin(np.arange(20))
    expected = sj.ridge_path(np.tri(20), y, 1.0).coef
    assert_allclose(sj.ridge_path(steps, y, 1.0).coef, expected, atol=1e-5)
    assert_array_equal(
        jax.jit(lambda X: sj.omp_path(X, y, 2).support)(steps), sj.omp_path(np.tri(20), y, 2).support
    )


@pytest.mark.thorough
def test_roughly_estimated_norms_still_find_the_support_and_its_least_squares():
    rng, length = np.random.default_rng(1), 2**16
    rows, causes = rng.choice(length, length // 4, replace=False), np.sort(rng.choice(length, 10))
    gain = np.exp(rng.normal(size=length))
    X = sj.Operator(
        lambda coef: jnp.fft.fft(gain * coef).real[rows] - jnp.fft.fft(gain * coef).imag[rows],
        (len(rows), length),
    )
    angles = 2 * np.pi * np.outer(rows, causes) / length
    columns = (np.cos(angles) + np.sin(angles)) * gain[causes]
    y = columns @ (0.1 / gain[causes]) + rng.normal(size=len(rows))
    expected = np.linalg.lstsq(np.c_[columns, y**0], y)[0][:-1]
    for path in sj.forward_path(X, y, 10), sj.garrote_path(X, y, -20.0):
        assert_array_equal(np.flatnonzero(path.support[-1]), causes)
        assert_allclose(path.coef[-1][causes], expected, rtol=2e-3)


@pytest.mark.parametrize(
    ("matvec", "message"),
    [
        (lambda coef: coef + 1, "not linear"),
        (jnp.abs, "not linear"),
        (jnp.fft.fft, "real and imaginary"),
        (jnp.diff, "Correct shape"),
        (np.sort, "jax.numpy"),
    ],
)
def test_a_bad_function_is_refused(matvec, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sj.Operator(matvec, (4, 4))


@pytest.mark.parametrize("fit", [sj.lasso_path, sj.Lasso(0.1).fit], ids=["path", "estimator"])
def test_an_operator_of_scipy_gets_a_clear_answer(fit):
    with pytest.raises(TypeError, match=r"sj.Operator\(matvec"):
        fit(scipy.sparse.linalg.aslinearoperator(np.eye(4)), np.arange(4.0))


@pytest.mark.parametrize("fit", [sj.ridge_path, sj.AdaptiveShrinkage().fit, sj.SuSiE().fit])
def test_methods_that_read_every_column_refuse_a_large_one(fit):
    with pytest.raises(ValueError, match="too large to write out"):
        fit(KNOWN, Y)
