"""The multi-task lasso, against scikit-learn. Its targets are one problem, so it has its own contract."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.model_selection import KFold

import sparsejax as sj
from tests.contract.methods import answers, assert_same, inputs
from tests.contract.test_grad import check_derivatives
from tests.designs.kinds import convert, random_calls

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 12)) + 1
Y = X[:, :3] @ RNG.normal(size=(3, 4)) + RNG.normal(size=(60, 4)) + [0, 10, -5, 1000]


def test_it_gives_scikit_learns_fit_and_its_state_is_plain():
    weights, frame = np.arange(60) % 3, pd.DataFrame(Y, columns=list("abcd"))
    model = sj.MultiTaskLasso(0.5, tol=1e-10).fit(X, frame, weights)
    expected = linear_model.MultiTaskLasso(0.5, tol=1e-12).fit(X.repeat(weights, 0), Y.repeat(weights, 0))
    assert 3 <= model.support_.sum() < 12 and model.n_samples_ == 40
    assert_array_equal(model.support_, expected.coef_.any(axis=0))
    assert_allclose(model.coef_, expected.coef_, atol=1e-5)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(X), expected.predict(X), atol=1e-4)
    assert model.score(X, frame) == pytest.approx(expected.score(X, Y), abs=1e-5)
    assert list(model.summary()["target"].unique()) == list("abcd")
    assert not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(vars(model)))


@pytest.mark.thorough
def test_cross_validation_of_the_elastic_net_gives_scikit_learns():
    options = {"alphas": np.geomspace(2, 0.02, 8), "l1_ratio": 0.8, "cv": KFold(3), "tol": 1e-10}
    expected = linear_model.MultiTaskElasticNetCV(**options).fit(X, Y)
    for scoring in (None, "neg_mean_absolute_error")[::-1]:
        model = sj.MultiTaskLasso(scoring=scoring, **options).fit(X, Y)
        assert np.isfinite(model.scores_).all()
    assert_allclose(model.scores_, expected.mse_path_.mean(axis=1), rtol=1e-4)
    assert_allclose(model.coef_, expected.coef_, atol=1e-4)


@pytest.mark.thorough
def test_a_tuned_fit_follows_the_units_in_float32():
    units = np.geomspace(1e-3, 1e3, 12)
    model, moved = (sj.MultiTaskLasso(dtype="float32").fit(*data) for data in [(X, Y), (X * units, Y / 1e4)])
    assert model.support_[:3].all()
    assert_allclose(moved.coef_ * units * 1e4, model.coef_, atol=0.01)


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["packed by both", "sparse"])
def test_it_serves_every_kind_of_x(kind):
    calls, age = random_calls(60, 519), np.linspace(-1, 1, 60)
    y = convert("dense", calls, age)[:, [3, 300]] @ [[3, 1], [-3, 2]] + np.sin(np.arange(120)).reshape(60, 2)
    expected, found = (
        sj.lasso_path(convert(each, calls, age), y, 0.3, loss="multitask", keep=[519], tol=1e-6)
        for each in ("dense", kind)
    )
    assert found.converged.all() and expected.support[:, [3, 300]].all()
    assert_allclose(found.coef, expected.coef, atol=5e-3)


def given(seed):
    values = {name: inputs(seed)[name] for name in ("X", "y", "weights", "levels", "factors")}
    return values | {"y": np.c_[values["y"], values["y"][::-1] + values["X"][:, 1]]}


def path(given):
    options = {"sample_weight": given["weights"], "penalty_factor": given["factors"], "keep": [0]}
    return sj.lasso_path(given["X"], given["y"], given["levels"], loss="multitask", tol=1e-12, **options)


@pytest.mark.thorough
def test_jit_and_vmap_match_a_loop_and_a_nan_harms_no_other(x64):
    lanes = [given(0), given(1)]
    lanes[1]["y"][3, 1] = np.nan
    together = jax.device_get(jax.jit(jax.vmap(path))(jax.tree.map(lambda *x: np.stack(x), *lanes)))
    assert (together.status[1] == sj.Status.INVALID_INPUT).all() and together.converged[0].all()
    assert_same(jax.tree.map(lambda field: field[0], together), path(lanes[0]))


@pytest.mark.thorough
def test_derivatives_of_every_field_in_every_input(x64):
    check_derivatives(lambda given: answers(path(given)), given(0))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sj.MultiTaskLasso(0.1).fit(X, Y[:, 0]), "for one use Lasso"),
        (lambda: sj.lasso_path(X, Y[:, 0], loss="multitask"), "several outputs"),
        (lambda: sj.MultiTaskLasso([1, 1, 2, 2]).fit(X, Y), "alpha has shape"),
        (lambda: sj.MultiTaskLasso(select="bic").fit(X, Y), "'cv', 'cv_1se'"),
        (lambda: sj.MultiTaskLasso(0.1).fit(X, Y, 1 + (Y > 0)), "differs among the targets"),
        (lambda: sj.MultiTaskLasso(0.1, penalty="mcp").fit(X, Y), "classes or targets"),
    ],
)
def test_what_has_no_meaning_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
