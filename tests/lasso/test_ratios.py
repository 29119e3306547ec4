"""A list for `l1_ratio`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet, ElasticNetCV
from sklearn.model_selection import GridSearchCV, KFold

import sparsejax as sj
from tests.support import DENSEST, quick

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 30))
SPARSE, DENSE = 3 * X[:, 0] + RNG.normal(size=60), X.sum(axis=1) / 5 + RNG.normal(size=60)
RATIOS, FOLDS = [0.05, 1.0, 0.5], KFold(5)


@pytest.mark.filterwarnings(DENSEST)
def test_each_target_gets_scikit_learns_ratio_and_penalty():
    alphas = np.geomspace(3, 0.01, 12)
    model = sj.Lasso(l1_ratio=RATIOS, alphas=alphas, cv=FOLDS, tol=1e-9).fit(X, np.c_[SPARSE, DENSE])
    assert model.l1_ratio_.tolist() == [1, 0.05]
    for target, y in enumerate([SPARSE, DENSE]):
        peer = ElasticNetCV(l1_ratio=RATIOS, alphas=alphas, cv=FOLDS, tol=1e-9).fit(X, y)
        assert (model.l1_ratio_[target], model.alpha_[target]) == pytest.approx((peer.l1_ratio_, peer.alpha_))
        assert_allclose(model.coef_[target], peer.coef_, atol=1e-4)


def test_a_given_penalty_leaves_the_ratio_to_be_chosen():
    model = sj.Lasso(0.2, l1_ratio=RATIOS, cv=FOLDS, tol=1e-9).fit(X, DENSE)
    search = GridSearchCV(ElasticNet(0.2), {"l1_ratio": RATIOS}, scoring="neg_mean_squared_error", cv=FOLDS)
    assert model.l1_ratio_ == search.fit(X, DENSE).best_params_["l1_ratio"]
    assert_allclose(model.coef_, search.best_estimator_.coef_, atol=1e-3)


MODELS = {
    "plain": (sj.Lasso, {}, DENSE),
    "relaxed": (sj.Lasso, {"relax": True, "select": "cv_1se"}, SPARSE),
    "criterion": (sj.Lasso, {"select": "bic"}, SPARSE),
    "logistic": (sj.LogisticLasso, {}, DENSE > 0),
    "groups": (sj.GroupLasso, {"feature_groups": np.arange(30) // 3}, DENSE),
}


@pytest.mark.parametrize("name", quick(MODELS, "plain"))
def test_on_default_grids_the_result_is_the_best_of_the_separate_fits(name):
    kind, options, y = MODELS[name]
    model = kind(l1_ratio=RATIOS, **options).fit(X, y)
    best = min((kind(l1_ratio=r, **options).fit(X, y) for r in RATIOS), key=lambda fit: fit.scores_.min())
    assert model.l1_ratio_ == best.l1_ratio_ == best.l1_ratio and model.l1_ratio is RATIOS
    assert_allclose(model.scores_, best.scores_)
    assert_allclose(model.coef_, best.coef_)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (sj.Lasso(l1_ratio=[]), "a list of some"),
        (sj.Lasso(l1_ratio=[1, -0.5]), "l1_ratio holds -0.5 at position 1"),
        (sj.StabilitySelection(sj.Lasso(l1_ratio=RATIOS)), "one number"),
    ],
)
def test_lists_that_cannot_be_used_are_refused(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, DENSE)
