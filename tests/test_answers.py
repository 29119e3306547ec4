"""What a default fit returns is right: whatever the tolerance, the digits, the caps and the units."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

import sparsejax as sj
from tests.support import normal, quick


def survival(event, time):
    return pd.DataFrame({"event": event, "time": time})


def test_large_counts_are_fitted_to_their_own_objective():
    X, generator = normal(200, 300)
    y = generator.poisson(np.exp(X[:, :3] @ [4, 3, -2]))
    model = sj.PoissonLasso(1.0).fit(X, y)
    assert_allclose(model.coef_[:3], [4, 3, -2], atol=0.1)
    gradient = (y - model.predict(X)) @ X / 200
    assert_allclose(gradient[model.support_], np.sign(model.coef_[model.support_]), atol=0.01)
    assert np.abs(gradient).max() < 1.01


def test_one_huge_effect_leaves_a_given_penalty_its_accuracy(dtype):
    X, generator = normal(200, 256)
    y = X[:, :5] @ [1000, 1, 1, 1, 1] + 0.5 * generator.normal(size=200)
    expected = sj.Lasso(0.1, tol=1e-12).fit(X, y).coef_
    assert_allclose(sj.Lasso(0.1).fit(X.astype(dtype), y).coef_, expected, atol=0.03)


def test_float32_that_cannot_see_an_effect_says_so_and_is_fitted_again():
    X, generator = normal(120, 10)
    y = X[:, 0] + 3e-4 * X[:, 1] + 1e-4 * generator.normal(size=120)
    X, y = X.astype(np.float32), y.astype(np.float32)
    assert sj.susie(X, y).status[0] == sj.Status.ILL_CONDITIONED
    model = sj.SuSiE().fit(X, y)
    assert model.inclusion_[1] > 0.99 and model.noise_variance_ == pytest.approx(1e-8, rel=0.3)
    assert sj.garrote_path(X, X[:, 0], -5.0).status[0] == sj.Status.ILL_CONDITIONED


@pytest.mark.parametrize(
    "model", [sj.SuSiE(), sj.VariationalGarrote(-5.0), sj.SpikeSlab(gamma=-2.0)], ids=repr
)
def test_an_exact_sparse_fit_in_float64_has_converged(model):
    X, _ = normal(120, 10)
    assert model.fit(X, 2 * X[:, 3]).path_.converged.all()
    assert np.flatnonzero(model.support_).tolist() == [3]


@pytest.mark.thorough
def test_the_horseshoe_is_as_sure_as_the_data_allow(optimized):
    X, generator = normal(60, 100)
    y = X[:, :2] @ [2, -1] + 0.01 * generator.normal(size=60)
    lower, upper = sj.Horseshoe().fit(X.astype(np.float32), y.astype(np.float32)).intervals().iloc[0]
    assert 1.99 < lower < upper < 2.01 and upper - lower < 0.01


@pytest.mark.thorough
def test_counts_in_the_millions_converge():
    X, generator = normal(120, 10)
    y = generator.poisson(9e6 * np.exp(3e-4 * X[:, 0]))
    model = sj.PoissonLasso().fit(X.astype(np.float32), y)
    assert model.path_.converged.all() and model.coef_[0] == pytest.approx(3e-4, abs=1e-4)


def test_the_default_number_of_single_effects_grows():
    X, generator = normal(200, 60)
    y = X[:, :15].sum(axis=1) + 0.5 * generator.normal(size=200)
    assert_array_equal(np.flatnonzero(sj.SuSiE().fit(X, y).support_), np.arange(15))
    assert sj.SuSiE(10, polygenic=False).fit(X, y).prior_variance_.shape == (10,)


@pytest.mark.thorough
def test_the_default_size_of_a_greedy_search_grows():
    X, generator = normal(1200, 200)
    y = X[:, :130].sum(axis=1) + generator.normal(size=1200)
    assert sj.GreedySubset().fit(X, y).support_[:130].all()
    assert sj.GreedySubset(max_size=100).fit(X, y).path_.size.max() == 100


def test_the_default_size_of_stability_selection_grows():
    X, generator = normal(200, 30)
    y = X[:, :6].sum(axis=1) + generator.normal(size=200)
    model = sj.StabilitySelection(sj.GreedySubset("forward")).fit(X, y)
    assert model.support_[:6].all() and model.max_size_ == 8
    assert model.false_selection_bound_ == pytest.approx(64 / (0.2 * 30))
    assert sj.StabilitySelection(sj.GreedySubset("forward"), 2).fit(X, y).max_size_ == 2
    with pytest.raises(ValueError, match="Pass at most 100,000"):
        sj.StabilitySelection(sj.Lasso(), pairs=10**8).fit(X, y)


@pytest.mark.parametrize("kind", quick(["cox", "logistic", "poisson"], "cox"))
def test_a_kept_level_with_no_events_is_named_and_shown_as_infinite(kind):
    X, generator = normal(120, 3)
    frame = pd.DataFrame(X, columns=list("xyz")).assign(site=list("abc") * 40)
    event = (generator.random(120) < 0.6) & (frame["site"] != "c")
    model, y = {
        "cox": (sj.CoxLasso, survival(event, generator.exponential(np.exp(-X[:, 0])))),
        "logistic": (sj.LogisticLasso, event),
        "poisson": (sj.PoissonLasso, event * 2),
    }[kind]
    with pytest.warns(UserWarning, match="no finite maximum in 'site=c', as when"):
        table = model(0.05, keep=["site", "z"]).fit(frame, y).summary()
    assert table.loc["site=c", "coef"] == -np.inf and table.filter(like="ratio").loc["site=c"].item() == 0
    assert np.isfinite(table["coef"].drop("site=c")).all()


@pytest.mark.parametrize("kind", quick(["cox", "outlier", "classes"], "outlier"))
def test_small_hard_problems_converge(x64, kind):
    X, _ = normal(120, 10)
    risk = X[:, 0] + X[:, 1]
    if kind == "cox":
        path = sj.lasso_path(X, np.exp(-risk), loss="cox", event=np.ones(120))
    elif kind == "classes":
        path = sj.lasso_path(
            X, np.eye(3)[np.digitize(risk, [-1, 1])], np.geomspace(0.1, 1e-5, 100), loss="multinomial"
        )
    else:
        X[risk.argmax(), 0] = 999
        path = sj.lasso_path(X, risk > 0, np.geomspace(1, 1e-4, 100), loss="logistic")

        def objective(z):
            linear = X @ z[1:] + z[0]
            return np.mean(np.logaddexp(0, linear) - (risk > 0) * linear) + 1e-4 * np.abs(z[1:]).sum()

        found = np.append(path.intercept[-1], path.coef[-1])
        assert minimize(objective, found, method="Powell").fun > 0.997 * objective(found)
    assert path.converged.all() and path.support[-1, :2].all()
