"""The sampler draws from the posterior that it says it does."""

import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_ndtr, softmax
from scipy.stats import multivariate_normal

import sparsejax as sj
from sparsejax.engines.shrinkage.wide_effects import draw_wide_effects
from sparsejax.kernels.gibbs import Mixture, sweep_block
from tests.designs.kinds import convert, random_calls
from tests.support import retune

KEY = jax.random.key(0)


def unit_columns(X):
    X = X - X.mean(axis=0)
    return X / np.linalg.norm(X, axis=0)


def eight_features():
    X, y, _ = sj.datasets.make_regression(40, 8, effects=[0.8, 0, 0, 0.3, 0, 0, 0, 0], correlation=0.6)
    X[:, 7] = X[:, 0]
    return X, y


@pytest.mark.parametrize("correlation", [0, 0.999])
def test_a_block_is_the_sequential_sweep(x64, correlation):
    generator, odds, variances, error = (
        np.random.default_rng(0),
        np.array([1, 0.3, 0.1]),
        np.array([1e-5, 0.01, 1]),
        1e-3,
    )
    X = unit_columns(
        correlation**0.5 * generator.normal(size=(200, 1))
        + (1 - correlation) ** 0.5 * generator.normal(size=(200, 128))
    )
    old, uniform, normal = 0.1 * generator.normal(size=128), generator.random(128), generator.normal(size=128)
    residual = generator.normal(size=200) / 14
    mixture = Mixture(np.log(odds)[:, None, None], variances[:, None, None], np.full((1, 1), error))
    found = jax.jit(sweep_block)(
        mixture, np.triu(X.T @ X, 1), *(x[None] for x in (old, residual @ X + old, uniform, normal)), True
    )

    coef, shrinkage = old.copy(), variances / (variances + error)
    for j in range(128):
        estimate = X[:, j] @ residual + coef[j]
        weights = softmax(
            np.log(odds) - np.log(variances + error) / 2 - estimate**2 / (2 * (variances + error))
        )
        q = shrinkage[np.searchsorted(np.cumsum(weights), uniform[j])]
        coef[j] = q * estimate + np.sqrt(q * error) * normal[j]
        residual = residual - X[:, j] * (coef[j] - old[j])
    assert_allclose(found.coef[0], coef, atol=1e-10)


def test_a_fixed_mixture_matches_enumeration(x64):
    X, y = (unit_columns(part) for part in eight_features())
    gram, odds, variances, error = X.T @ X, np.array([1, 0.3, 0.1]), np.array([1e-4, 0.03, 0.3]), 0.015
    states = np.array(list(itertools.product(range(3), repeat=8)))
    precision = gram / error + np.eye(8) / variances[states][:, None]
    means = np.linalg.solve(precision, y @ X / error)
    scores = (
        means @ (y @ X) / (2 * error)
        - np.linalg.slogdet(precision)[1] / 2
        + np.log(odds / variances**0.5)[states].sum(axis=1)
    )

    mixture = Mixture(np.log(odds)[:, None, None], variances[:, None, None], np.full((1, 1), error))

    def step(coef, randoms):
        coef = sweep_block(mixture, np.triu(gram, 1), coef, y @ X - coef @ gram + coef, *randoms, True).coef
        return coef, coef

    generator, shape = np.random.default_rng(0), (1200, 64, 8)
    chains = jax.lax.scan(step, np.zeros(shape[1:]), (generator.random(shape), generator.normal(size=shape)))[
        1
    ][200:].mean(axis=0)
    errors = chains.std(axis=0, ddof=1) / 8
    assert errors.max() < 0.01 and (np.abs(chains.mean(axis=0) - softmax(scores) @ means) < 4 * errors).all()


def prior_variances(generator, count, slabs, factors):
    """Draws (count, D) of each effect's variance: the spike's, and that of any slab."""
    features = len(factors)
    odds = generator.gamma(0.3, 0.15 / (0.3 * factors.sum() * slabs), (count, 4))
    chances = np.concatenate(
        [np.ones((count, features, 1)), odds[:, None] * factors[:, None]], axis=2
    ).cumsum(axis=2)
    component = np.sum(generator.random((count, features, 1)) * chances[..., -1:] > chances, axis=2)
    return generator.standard_t(3, (count, 1)) ** 2 * 0.4 / features + 1e-14 + np.append(0, slabs)[component]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("offset", "collapsed"),
    [
        (None, True),
        (np.array([1.0, 0, 0, 2, 0, -1, 0, -1]), True),
        (np.array([1.0, 0, 0, 2, 0, -1, 0, -1]), False),
    ],
    ids=["plain", "offset", "single site"],
)
def test_the_whole_model_matches_importance_sampling(optimized, x64, monkeypatch, offset, collapsed):
    retune(monkeypatch, **{} if collapsed else {"collapsed_entries": 0})
    X, y = eight_features()
    path = jax.device_get(sj.sample_shrinkage(KEY, X, y, chains=16, draws=2000, gamma_offset=offset))
    columns, target, generator, count = unit_columns(X), unit_columns(y), np.random.default_rng(0), 600_000
    variances = prior_variances(
        generator, count, path.slab_variances[0], np.exp(np.zeros(8) if offset is None else offset)
    )
    error = generator.uniform(0.4, 1.4, (count, 1)) ** 2 / 40  # σ has a flat prior, and no mass outside this.
    precision = (columns.T @ columns) / error[..., None] + np.eye(8) / variances[:, None]
    means = np.linalg.solve(precision, (target @ columns / error)[..., None])[..., 0]
    scores = (means @ (target @ columns) - 1) / error[:, 0] - 39 * np.log(error[:, 0])
    weights = softmax((scores - np.linalg.slogdet(precision)[1] - np.log(variances).sum(axis=1)) / 2)
    assert 1 / np.sum(weights**2) > 3000
    assert_allclose(path.coef[0] * X.std(axis=0) / y.std(), weights @ means, atol=0.015)
    assert_allclose(path.noise_variance[0], 40 * y.var() * weights @ error[:, 0], rtol=0.02)


@pytest.mark.thorough
def test_so_does_the_probit(optimized, x64):
    X, y, _ = sj.datasets.make_regression(40, 3, effects=[1.2, 0, 0.4], correlation=0.6)
    path = jax.device_get(sj.sample_shrinkage(KEY, X, 1.0 * (y > 1), loss="probit", chains=8, draws=6000))
    generator, count = np.random.default_rng(0), 1_500_000
    variances = prior_variances(generator, count, path.slab_variances[0], np.ones(3))
    coef = generator.normal(0, np.sqrt(variances * generator.gamma(0.5, 8, (count, 1))))  # Over σ.
    # Its prior is all but flat, and it has no mass outside this.
    intercept = generator.uniform(-6, 0.5, count)
    linear = intercept[:, None] + coef @ unit_columns(X).T * 40**0.5
    weights = softmax(log_ndtr(np.where(y > 1, linear, -linear)).sum(axis=1) - intercept**2 / 200)
    assert 1 / np.sum(weights**2) > 1000
    assert_allclose(path.coef[0] * X.std(axis=0), weights @ coef, atol=0.025)
    assert_allclose(path.predict(X.mean(axis=0)[None])[0], weights @ intercept, atol=0.025)


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["packed", "sparse", "packed by both", "dense by features"])
def test_every_kind_of_x_gives_the_same_chain(kind):
    """The sizes are ones that no kind of X pads, since padding changes which random number goes where."""
    calls, age = random_calls(64, 511), np.linspace(-1, 1, 64)
    y = convert("dense", calls, age)[:, [3, 300, 511]] @ [3, -3, 1] + np.sin(np.arange(64))
    y, weights = np.c_[y, y[::-1]], np.c_[np.arange(64) % 3, np.ones(64)]
    found = sj.sample_shrinkage(
        KEY, convert(kind, calls, age), y, sample_weight=weights, keep=[511], draws=100
    )
    for target, (own, weight) in enumerate(zip(y.T, weights.T, strict=True)):
        means = np.ma.average(np.ma.masked_less(calls, 0), 0, weight if "packed" in kind else None)
        filled = np.where(calls < 0, means.data, calls)
        expected = sj.sample_shrinkage(
            KEY, np.float32(np.c_[filled, age]), own, sample_weight=weight, keep=[511], draws=100
        )
        assert_allclose(found.coef[target], expected.coef, atol=0.05)
    assert found.support[0, 0, [3, 300, 511]].all()


@pytest.mark.thorough
@pytest.mark.parametrize("loss", ["squared", "probit"])
def test_jit_and_vmap_and_a_nan_harms_no_other_lane(loss):
    X, y, coef = sj.datasets.make_regression(200, 40, effects=3)
    y = 1.0 * (y > 0) if loss == "probit" else y
    paths = jax.jit(jax.vmap(lambda y: sj.sample_shrinkage(KEY, X, y, loss=loss)))(np.stack([y, y * np.nan]))
    assert paths.status[:, 0].tolist() == [sj.Status.CONVERGED, sj.Status.INVALID_INPUT]
    assert_allclose(paths.coef[0], sj.sample_shrinkage(KEY, X, y, loss=loss).coef, atol=0.05)
    assert_array_equal(paths.support[0, 0], coef != 0)
    with pytest.raises(TypeError, match="A sampler has no derivatives"):
        jax.grad(lambda y: sj.sample_shrinkage(KEY, X, y).coef.sum())(y)


def test_wide_effects_visit_near_duplicate_columns_as_often_as_their_evidence_says(x64):
    generator, variances = np.random.default_rng(3), np.array([0, 0.5, 4])
    columns = np.repeat(generator.normal(size=(2, 7)), 3, axis=0) + 0.1 * generator.normal(size=(6, 7))
    target, offset = 2 * columns[0] - columns[4], np.array([0, 1, 0, -1, 0, -np.inf])
    scores = np.full((6, 6), -np.inf)  # By the places of the wider effect and of the narrower.
    for pair in itertools.permutations(range(6), 2):
        covariance = np.eye(7) / 9 + (columns[pair, :].T * variances[:0:-1]) @ columns[pair, :]
        scores[pair] = multivariate_normal(cov=covariance).logpdf(target) + offset[list(pair)].sum()

    def step(state, key):
        fixed = jax.device_put((columns, variances, np.full((chains, 7), 9.0)))
        return draw_wide_effects(
            key, *fixed, *state, np.tile(offset, (1, chains, 1)), jax.numpy.array(True)
        ), None

    chains = 4000
    component = np.tile(np.int8([0, 0, 2, 1, 0, 0]), (1, chains, 1))
    start = np.tile(target, (chains, 1)), np.zeros(component.shape), component
    left, large, component = jax.lax.scan(step, start, jax.random.split(KEY, 12))[0]
    visits = np.histogram2d(*(np.argmax(component[0] == k, axis=1) for k in (2, 1)), [range(7)] * 2)[0]
    expected = softmax(scores)
    assert_allclose(left, target - large[0] @ columns, atol=1e-9)
    assert not np.asarray(large)[component == 0].any()
    # The two effects cannot change places with each other, so compare them where they began.
    assert_allclose(visits[:3] / visits[:3].sum(), expected[:3] / expected[:3].sum(), atol=0.03)
