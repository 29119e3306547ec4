"""`Knockoffs` on planted effects, and what it refuses."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LinearRegression

import sparsejax as sj

N, D, EFFECTS = 240, 30, 6
X = sj.datasets.make_regression(N, D, correlation=0.3, seed=0)[0].astype(np.float32)
COEF = np.where(np.arange(D) % 5 == 0, 1.0, 0) * (-1) ** np.arange(D)
SIGNAL = X @ COEF
NOISE = np.random.default_rng(1).standard_normal(N)
y = SIGNAL + NOISE
FRAME = pd.DataFrame(X).add_prefix("g")


def select(estimator=None, **options):
    return sj.Knockoffs(sj.Lasso(0.1) if estimator is None else estimator, **options)


def assert_finds_the_effects(model):
    """They are selected, and rank above all else. The rate is a mean, and is tested over many draws."""
    support, statistics = model.support_[:D], model.statistics_[:D]
    assert support[COEF != 0].all() and statistics[COEF != 0].min() > np.abs(statistics[COEF == 0]).max()


def test_it_selects_summarises_transforms_and_pickles():
    model = pickle.loads(pickle.dumps(select().fit(FRAME, y)))
    assert_finds_the_effects(model)
    assert (model.support_ == (model.statistics_ >= model.threshold_)).all() and model.planted_fdr_ < 0.15
    table = model.summary()
    assert table["statistic"].is_monotonic_decreasing
    assert set(table.index) == set(model.get_feature_names_out()) == set(FRAME.columns[model.support_])
    np.testing.assert_array_equal(model.transform(FRAME), X[:, model.support_])


def test_the_seed_decides_and_neither_units_nor_storage_do():
    estimator = sj.Lasso(0.1, standardize=True)
    first = select(estimator).fit(X, y).statistics_
    for same in (X * np.geomspace(0.01, 100, D, dtype=np.float32) + 3, sparse.csr_array(X)):
        np.testing.assert_allclose(select(estimator).fit(same, y).statistics_, first, atol=0.01)
    assert np.abs(select(estimator, random_state=1).fit(X, y).statistics_ - first).max() > 0.01


@pytest.mark.thorough
def test_an_estimator_in_float64_gets_every_digit_of_x():
    double = X.astype(float)
    given, nudged = (
        select(sj.Lasso(0.1, dtype="float64", tol=1e-12), check=False).fit(each, y).statistics_
        for each in (double, double * (1 + 1e-9))
    )
    assert 0 < np.abs(given - nudged).max() < 1e-8


def test_duplicates_are_one_group_and_constants_are_untested():
    twins = X.copy()
    twins[:, 1], twins[:, 2] = -X[:, 0], 0.1
    model = select().fit(twins, y)
    assert model.feature_groups_[0] == model.feature_groups_[1] and model.support_[:2].all()
    assert model.feature_groups_[2] == -1 and not model.support_[2]


def test_a_kept_confounder_is_adjusted_for():
    frame = FRAME.add(2 * FRAME["g29"], axis=0).assign(g29=FRAME["g29"])
    model = select(sj.Lasso(0.1, keep="g29")).fit(frame, y + 5 * frame["g29"])
    assert_finds_the_effects(model)
    assert model.support_[29] and "g29" not in model.summary().index


def test_a_text_column_is_one_group():
    site = np.random.default_rng(2).choice(["a", "b", "c"], N)
    frame = FRAME.iloc[:, :28].assign(site=site)
    model = select().fit(frame, y + 3 * (site == "a"))
    assert sum(name.startswith("site=") for name in model.transform(frame).columns) == 3
    assert model.feature_groups_[-1] == model.feature_groups_[-2]


def test_a_weight_of_zero_is_the_row_gone_and_an_offset_is_subtracted():
    counted = np.arange(N) >= 8
    weighted = select().fit(X, np.where(counted, y + X[:, 1], np.nan), counted * 1.0, offset=X[:, 1])
    np.testing.assert_allclose(weighted.statistics_, select().fit(X[8:], y[8:]).statistics_, atol=0.01)


def test_an_option_for_each_feature_reaches_its_copies():
    model = select(sj.Lasso(0.1, penalty_factor=np.where(np.arange(D) == 0, np.inf, 1))).fit(X, y)
    assert model.statistics_[0] == 0 and model.support_[5::5].all()


def test_too_few_discoveries_are_explained():
    with pytest.warns(UserWarning, match="needs at least 10 discoveries, and only 6 stood out.*copies=2"):
        assert not select(sj.Lasso(0.3), copies=1, check=False).fit(X, y).support_.any()


def test_rare_values_and_a_skewed_outcome_fail_the_check():
    generator = np.random.default_rng(0)
    with pytest.raises(ValueError, match="planted-effects check"):
        select().fit(generator.random((400, 200)) < 0.01, np.exp(2 * generator.standard_normal(400)))


@pytest.mark.parametrize(
    ("options", "arguments", "error", "message"),
    [
        ({"estimator": LinearRegression()}, {}, TypeError, "Pass one such as"),
        ({"estimator": sj.FusedLasso()}, {}, TypeError, "no such order"),
        ({"estimator": sj.Lasso(init=object())}, {}, ValueError, "init knows"),
        ({"estimator": sj.Lasso(keep=range(D))}, {}, ValueError, "nothing to test"),
        ({"estimator": sj.Lasso(penalty_factor=[1, 2])}, {}, ValueError, "penalty_factor has shape"),
        ({"fdr": 10}, {}, ValueError, "fdr is 10"),
        ({"fdr": 0.001}, {}, ValueError, "only 30 groups"),
        ({"copies": 0}, {}, ValueError, "copies is 0"),
        ({"copies": 10**4}, {}, ValueError, "copies is 10,000"),
        ({"correlation": 0}, {}, ValueError, "correlation is 0"),
        ({}, {"groups": np.arange(N) // 2}, ValueError, "rows are related"),
        ({}, {"X": X[:10], "y": y[:10]}, ValueError, "10 samples"),
        ({}, {"X": np.eye(N, 4001)}, ValueError, "at most 4,000 columns"),
    ],
)
def test_refusals(options, arguments, error, message):
    with pytest.raises(error, match=message):
        select(**options).fit(**{"X": X, "y": y} | arguments)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("estimator", "outcome"),
    [
        (sj.VariationalGarrote(-4.0), y),
        (sj.GreedySubset("forward"), y),
        (sj.GroupLasso(np.where(np.arange(D) == 5, 0, np.arange(D)), 0.1), y),
        (sj.LogisticLasso(0.03), np.where(y > 0, "case", "control")),
        (sj.LogisticLasso(0.03), np.digitize(y, [-1, 1])),
        (sj.PoissonLasso(0.2), np.random.default_rng(2).poisson(np.exp(1 + SIGNAL / 4))),
        (sj.CoxLasso(0.05), pd.DataFrame({"event": np.arange(N) % 4 > 0, "time": np.exp(-y)})),
    ],
    ids=["garrote", "greedy", "groups", "two classes", "three classes", "counts", "survival"],
)
def test_other_estimators(estimator, outcome):
    assert_finds_the_effects(select(estimator).fit(X, outcome))


@pytest.mark.thorough
def test_genotypes_are_matched_by_id_and_stay_packed():
    calls = sj.datasets.make_snps(N, D, linkage=0.2)[0].astype(float)
    trait = (calls - calls.mean(axis=0)) / calls.std(axis=0) @ COEF + NOISE
    calls[3, 4], trait[7] = np.nan, np.nan
    ids = [f"p{i}" for i in range(N)]
    G = sj.Genotypes(calls, samples=pd.DataFrame({"iid": ids})).with_covariates(
        pd.DataFrame({"age": X[:, 0]}, ids)
    )
    model = select(sj.Lasso(0.1, standardize=True)).fit(G, pd.Series(trait, ids)[::-1])
    assert_finds_the_effects(model)
    assert model.feature_groups_[D] == -1 and "counted_allele" in model.summary()
    assert model.transform(G).shape == (N, model.support_.sum())


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore:Nothing was selected")
@pytest.mark.parametrize("name", ["gaussian", "eyedata", "hapmap3_chr2"])
def test_the_rate_holds_and_effects_are_found(optimized, request, name):
    generator, shares, power = np.random.default_rng(0), [], []
    if name == "gaussian":
        columns = sj.datasets.make_regression(120, 200, correlation=0.5)[0]
    else:
        columns = np.load(request.getfixturevalue("data_folder") / f"{name}.npz")["X"][:120, :200].clip(0)
    columns = ((columns - columns.mean(axis=0)) / columns.std(axis=0).clip(1e-9)).astype(np.float32)
    for seed in range(8):
        coef = generator.permuted(np.tile(np.arange(200) < 6, (16, 1)), axis=1) * generator.choice(
            [-1, 1], 200
        )
        targets = 1.5 * columns @ coef.T + generator.standard_normal((120, 16))
        model = select(sj.Lasso(0.2, tol=1e-3), random_state=seed, check=False).fit(columns, targets)
        for support, effects in zip(model.support_, coef != 0, strict=True):
            found, true = set(model.feature_groups_[support]), set(model.feature_groups_[effects])
            shares.append(len(found - true) / max(len(found), 1))
            power.append(len(found & true) / len(true))
    assert np.mean(shares) < 0.1 + 2 * np.std(shares) / np.sqrt(len(shares)) and np.mean(power) > 0.5


@pytest.mark.thorough
@pytest.mark.parametrize("case", ["confounder", "classes"])
def test_the_rate_holds_over_new_columns(case):
    shares = []
    for seed in range(100):
        columns = sj.datasets.make_regression(N, D, correlation=0.3, seed=seed)[0].astype(np.float32)
        target = columns @ COEF + np.random.default_rng([1, seed]).standard_normal(N)
        if case == "confounder":
            columns[:, :29] += 2 * columns[:, 29:]
            estimator, target = sj.Lasso(0.1, keep=29), target + 5 * columns[:, 29]
        else:
            estimator, target = sj.LogisticLasso(0.03), target > 0
        model = select(estimator, random_state=seed, check=False).fit(columns, target)
        shares.append(np.mean(COEF[model.statistics_ >= model.threshold_] == 0))
    assert np.mean(shares) < 0.1 + 2 * np.std(shares) / 10
