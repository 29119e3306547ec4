"""Categories, and tables of survival times and counts."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_val_score

import sparsejax as sj
from tests.support import quick

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(240, 4))).add_prefix("g")
SITE, NOISE = np.resize([11, 12, 13, 11], 240), RNG.normal(size=240)
BY_SITE = 3.0 * (SITE == 12) + NOISE / 100
TIME, EVENT = RNG.exponential(np.exp(-X["g0"])), RNG.random(240) < 0.7
G = sj.Genotypes(RNG.binomial(2, 0.5, (240, 4)))


@pytest.mark.parametrize("arms", [["placebo", "drug"], ["Placebo ", "drug", "PLACEBO", "Drug"]])
def test_two_levels_are_one_indicator(arms):
    model = sj.PoissonLasso(0, tol=1e-8).fit(pd.DataFrame({"arm": arms * 4}), [5, 10] * 2 * len(arms))
    assert model.summary()["rate_ratio"].to_dict() == {"arm=drug": pytest.approx(2, abs=1e-3)}
    assert model.summary()["reference"].str.lower().tolist() == ["placebo"]


METHODS = {"susie": sj.SuSiE(), "garrote": sj.VariationalGarrote(), "spike and slab": sj.SpikeSlab()}


@pytest.mark.parametrize("name", quick(METHODS, "susie"))
def test_a_text_column_is_found(name):
    male = np.arange(240) % 2 == 1
    model = METHODS[name].fit(X.assign(sex=np.where(male, "m", "f")), 2 * male + X["g0"] + NOISE)
    assert model.summary().loc["sex=m", "inclusion"] > 0.99


@pytest.mark.parametrize("base", [X, G], ids=["frame", "genotypes"])
@pytest.mark.parametrize(
    "spell",
    [
        pd.Categorical,
        lambda site: np.char.add("s", site.astype(str)),
        lambda site: np.char.zfill(site.astype(str), 5),
    ],
    ids=["numbers", "text", "codes"],
)
def test_levels_have_their_own_effects_whichever_a_cohort_has(base, spell):
    def with_site(rows):
        site = {"site": spell(SITE[rows])}
        return G[rows].with_covariates(site) if base is G else X[rows].assign(**site)

    model = sj.Ridge(0).fit(with_site(SITE > 0), BY_SITE)
    table = model.summary().filter(like="site", axis=0)
    assert_allclose(table["coef"], [3, 0], atol=0.01)
    assert table["reference"].str.endswith("11").all()
    for rows in (SITE != 11, SITE == 12):
        assert_allclose(model.predict(with_site(rows)), BY_SITE[rows], atol=0.05)


def test_with_no_intercept_every_level_has_an_indicator():
    model = sj.Ridge(1e-3, fit_intercept=False).fit(pd.DataFrame({"site": pd.Categorical(SITE)}), BY_SITE + 1)
    assert_allclose(model.coef_, [1, 4, 1], atol=0.01)


def test_a_declared_level_that_training_never_saw_is_the_reference_and_a_series_is_one_row():
    table = X.assign(site=pd.Categorical(SITE.astype(str)).rename_categories("s{}".format))
    model = sj.Ridge(1e-3).fit(table[SITE != 13], BY_SITE[SITE != 13])
    assert_allclose(model.predict(table), BY_SITE, atol=0.05)
    assert_allclose(model.predict(table.iloc[1]), model.predict(table)[1:2])


def test_a_path_function_refuses_categories():
    with pytest.raises(TypeError, match="'site' of X holds categories"):
        sj.lasso_path(X.assign(site=pd.Categorical(SITE)), BY_SITE)


@pytest.mark.parametrize(
    "y",
    [
        {"days_to_event": TIME, "status": 1 * EVENT},
        {"status": 1 + EVENT, "time": TIME},
        {"license_revoked": 1 * EVENT, "time": TIME},
        {"moved_by_census": EVENT, "time": TIME},
        {"time": pd.to_timedelta(TIME, "D"), "died": 1.0 * EVENT},
    ],
)
def test_survival_tables_as_they_are_kept(y):
    expected, model = (sj.CoxLasso(0.01).fit(X, pd.DataFrame(y)) for y in ({"event": EVENT, "time": TIME}, y))
    assert_allclose(model.coef_, expected.coef_)
    times = [pd.Timedelta(hours=12)] if "died" in y else [0.5]
    assert_allclose(model.predict_survival(X, times), expected.predict_survival(X, [0.5]))
    with pytest.raises(ValueError, match="Pass the same kind"):
        model.predict_survival(X, [0.5] if "died" in y else [pd.Timedelta(hours=12)])


@pytest.mark.parametrize(
    ("model", "y", "more", "message"),
    [
        (sj.CoxLasso(), pd.DataFrame({"time": TIME, "censored": ~EVENT}), {}, "marked the censored times"),
        (sj.CoxLasso(), pd.DataFrame({"AVAL": TIME, "CNSR": 1 - EVENT}), {}, "marked the censored times"),
        (sj.CoxLasso(), pd.DataFrame({"os": TIME, "oscens": 1 - EVENT}), {}, "marked the censored times"),
        (sj.CoxLasso(), pd.DataFrame({"time": TIME - 1, "event": EVENT}), {}, "A time cannot be negative"),
        (
            sj.CoxLasso(),
            pd.DataFrame({"time": pd.date_range("2020", periods=240), "event": EVENT}),
            {},
            "dates",
        ),
        (sj.PoissonLasso(), SITE, {"offset": np.geomspace(1e3, 1e5, 240)}, "numpy.log"),
        (sj.PoissonLasso(), 1 * (np.arange(240) == 3), {}, "One row of y has every event"),
        (sj.LogisticLasso(), np.arange(240) == 3, {}, "one row of the class True"),
        (sj.LogisticGarrote(), np.arange(240) == 3, {}, "one row of the class True"),
    ],
)
def test_outcomes_that_cannot_be_trusted_are_refused(model, y, more, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y, **more)


def test_an_offset_is_needed_to_predict_and_can_be_routed():
    offset = np.log(SITE * 10.0)
    counts = np.random.default_rng(1).poisson(np.exp(offset + X["g0"] / 3))
    model = sj.PoissonLasso(0.1).fit(X, counts, offset=offset)
    for use in (lambda: model.predict(X), lambda: model.score(X, counts)):
        with pytest.raises(ValueError, match=r"offset=0 for rates.*set_score_request"):
            use()
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(offset=True).set_score_request(offset=True)
        assert cross_val_score(model, X, counts, params={"offset": offset}, cv=2).min() > 0.8
