"""The two samplers, against enumeration, a plain sampler and their own priors."""

import json
import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import betaln, softmax
from scipy.stats import chisquare
from sklearn.exceptions import ConvergenceWarning

import sparsejax as sj
from sparsejax.engines.posterior.diagnostics import diagnose
from tests.contract.methods import wide_inputs
from tests.spike_slab.reference import all_masks, fit_model, small_problem
from tests.support import quick
from tests.uncertainty.reference import horseshoe_draws
from tests.uncertainty.test_susie import members

pytestmark = pytest.mark.usefixtures("optimized")
KEY = np.array([0, 1], np.uint32)


@pytest.mark.parametrize(
    "prior",
    [{"g": 100.0}, {"slab_variance": 0.5}, {"slab_variance": 1.0, "noise_variance": 1.0}, {}],
    ids=str,
)
@pytest.mark.thorough
def test_correlated_features_with_a_duplicate(prior):
    X, y, _ = sj.datasets.make_regression(
        100, 18, effects=[0, 0, 1] + [0] * 11 + [-1, 0, 0, 0], correlation=0.95
    )
    X[:, 3] = X[:, 2]
    exact, sampled = (sj.SpikeSlab(method, -1.5, **prior).fit(X, y) for method in ("exact", "sample"))
    assert_allclose(sampled.inclusion_, exact.inclusion_, atol=0.02)
    assert_allclose(sampled.predict(X), exact.predict(X), atol=0.05)
    assert sampled.inclusion_se_.max() <= 0.01
    assert (np.abs(sampled.inclusion_ - exact.inclusion_) < 5 * sampled.inclusion_se_ + 1e-3).all()


@pytest.mark.thorough
def test_uscrime(data_folder):
    answer, data = (
        json.loads((data_folder / "reference/bas_uscrime.json").read_text()),
        np.load(data_folder / "uscrime.npz"),
    )
    assert_allclose(
        sj.SpikeSlab("sample", 0.0, g=47).fit(data["X"], data["y"]).inclusion_, answer["pip"], atol=0.02
    )


def test_the_rate_is_integrated_out_under_a_beta_prior():
    (X, y), masks = small_problem(), all_masks(8)
    scores = [fit_model(X, y, mask, g=40)[0] + betaln(1 + mask.sum(), 16 - mask.sum()) for mask in masks]
    assert_allclose(sj.SpikeSlab("sample", g=40).fit(X, y).inclusion_, softmax(scores) @ masks, atol=0.015)


@pytest.mark.parametrize("method", quick(["sample", "exact"], "sample"))
def test_sets_and_intervals(method):
    X, y, _ = sj.datasets.make_regression(200, 12, effects=[1, 0, 0, 0, 0.8, 0, 0.5] + [0] * 5, seed=1)
    X[:, 1], X[:, 11] = X[:, 0], 3
    model = pickle.loads(pickle.dumps(sj.SpikeSlab(method, -6.0, g=1e4, keep=[6]).fit(X, y)))
    assert members(model.credible_sets()) == [[0, 1], [4]]
    design = np.c_[X[:, [0, 4, 6]], np.ones(200)]
    coef, rss = np.linalg.lstsq(design, y)[:2]
    half = 1.97 * np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * rss / 198)
    table = model.intervals()
    assert_allclose(table.loc[[4, 6]], np.c_[coef - half, coef + half][1:3], atol=0.01)
    assert table["lower"][0] == 0 and table["upper"][0] > coef[0] and not table.loc[[2, 11]].to_numpy().any()


def test_chains_that_disagree_warn():
    X, y, _ = sj.datasets.make_regression(100, 18, effects=3, correlation=0.99)
    with pytest.warns(ConvergenceWarning, match="The chains disagree: inclusion_se_"):
        sj.SpikeSlab("sample", draws=2).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="The chains disagree: r_hat_"):
        sj.Horseshoe(draws=8).fit(X, y)


@pytest.mark.thorough
def test_chains_outgrow_their_first_slots():
    X, y, coef = sj.datasets.make_regression(200, 60, effects=25, noise=0.3)
    path = sj.sample_spike_slab(KEY, X, y, draws=300)
    assert path.converged.all()
    assert_array_equal(path.support[0], coef != 0)


def test_the_horseshoe_matches_a_plain_sampler():
    X, y = small_problem()
    model, draws = sj.Horseshoe().fit(X, y), horseshoe_draws(X, y, 20_000)
    assert model.path_.draws.shape == (4, 1000, 8)
    assert (np.abs(model.coef_ - draws.mean(axis=0)) < 0.1 * draws.std(axis=0)).all()
    assert (
        np.abs(model.intervals().to_numpy().T - np.quantile(draws, [0.025, 0.975], axis=0))
        < 0.3 * draws.std(axis=0)
    ).all()
    assert_array_equal(model.support_, model.intervals().prod(axis=1) > 0)


@pytest.mark.thorough
def test_simulation_based_calibration_of_the_wide_horseshoe(x64):
    """The prior on σ² is that of any scale, so each draw of the truth may take σ = 1."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20, 40))
    coef = (
        rng.standard_cauchy((200, 1))
        * rng.standard_cauchy((200, 40))
        * rng.normal(size=(200, 40))
        / X.std(axis=0)
    )
    coef = coef[np.abs(coef).max(axis=1) < 1e4]
    path = sj.sample_horseshoe(KEY, X, X @ coef.T + rng.normal(size=(20, len(coef))), chains=1, draws=600)
    ranks = (np.asarray(path.draws)[:, 0] < coef[:, None]).mean(axis=1)
    for feature in range(3):
        assert chisquare(np.histogram(ranks[:, feature], 5, (0, 1))[0]).pvalue > 0.005
    assert 0.87 < np.mean((ranks > 0.05) & (ranks < 0.95)) < 0.93


def test_diagnostics_of_known_chains():
    noise, draws = np.random.default_rng(0).normal(size=(4, 4000, 3)), np.zeros((4, 4000, 3), np.float32)
    for step in range(4000):
        draws[:, step] = draws[:, step - 1] * [0, 0.8, 0] + noise[:, step]
    draws[0, :, 2] += 2
    r_hat, size = jax.jit(diagnose)(draws)
    assert_allclose(size[:2], [16_000, 16_000 / 9], rtol=0.15)
    assert r_hat[:2].max() < 1.01 and r_hat[2] == pytest.approx(np.sqrt(1 + 6 / 7), rel=0.05)


SAMPLERS = {
    "spike and slab": lambda *arguments, **options: sj.sample_spike_slab(*arguments, draws=400, **options),
    "horseshoe": lambda *arguments, **options: sj.sample_horseshoe(
        *arguments, chains=2, draws=200, **options
    ),
}


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "kind"), [(name, kind) for name in SAMPLERS for kind in ("packed by both", "sparse")]
)
def test_targets_weights_and_kept_columns_on_other_kinds_of_x(name, kind):
    given = wide_inputs(kind, rows=120)  # With 60, the horseshoe's true posterior means are near 2.6.
    y, weights = np.c_[given["y"], np.full(120, 7)], np.ones((120, 2))
    y[0, 0], weights[0, 0] = np.nan, 0
    path = jax.device_get(SAMPLERS[name](KEY, given["X"], y, sample_weight=weights, keep=[519]))
    assert np.flatnonzero(path.support[0, 0]).tolist() == [3, 300, 518, 519]
    assert_allclose(path.coef[0, 0, [3, 300, 518, 519]], [3, -3, 3, 1], atol=0.25)
    assert not path.coef[1].any() and path.intercept[1] == 7
    with pytest.raises(ValueError, match="y holds inf"):
        SAMPLERS[name](KEY, given["X"], np.inf * y[:, 1])


@pytest.mark.thorough
@pytest.mark.parametrize("name", SAMPLERS)
def test_jit_and_vmap_over_keys_but_no_gradient(name):
    X, y, coef = sj.datasets.make_regression(60, 6, effects=[2, 0, 0, -2, 0, 0])
    paths = jax.jit(jax.vmap(lambda key: SAMPLERS[name](key, X, y)))(jax.random.split(jax.random.key(0)))
    assert_array_equal(paths.support[:, 0], [coef != 0] * 2)
    assert (paths.coef[0] != paths.coef[1]).any()
    with pytest.raises(TypeError, match="no derivatives"):
        jax.grad(lambda y: SAMPLERS[name](KEY, X, y).coef.sum())(y)
