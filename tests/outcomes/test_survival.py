"""Cox models with strata, late entry and Efron's ties."""

import itertools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from sklearn.model_selection import GridSearchCV, KFold, PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sparsejax as sj
from sparsejax.core.loss import Outcome
from sparsejax.data.follow_up import find_strata, read_strata
from tests.designs.kinds import convert, impute, random_calls
from tests.outcomes.reference import EVENT, OFFSET, SIGNAL, TIME, X
from tests.support import DENSEST, quick

pytestmark = pytest.mark.filterwarnings(DENSEST)  # These grids are short.
ROWS = np.arange(120)
STRATA, ENTRY, WEIGHTS = ROWS // 7 % 3, np.floor(TIME * (ROWS % 4) / 5), 1 + ROWS % 3 / 2
SITES = np.array(["Lund", "Malmö", "Umeå"])[STRATA]
Y = np.rec.fromarrays([EVENT, TIME], names="event,time")
BOTH = {"strata": STRATA, "entry": ENTRY}
CASES = list(itertools.product(["breslow", "efron"], ["plain", "strata", "entry", "strata and entry"]))


def brute_force(ties, counted, strata=0 * ROWS, entry=-1 + 0 * ROWS):
    """Minus the log partial likelihood in η and the weights, with a row of a matrix for each event."""
    events = np.flatnonzero(EVENT & counted)
    same = (strata[events, None] == strata) & counted
    at_risk = same & (entry < TIME[events, None]) & (TIME[events, None] <= TIME)
    tied = same & (TIME[events, None] == TIME) & EVENT
    gone = (tied & (events[:, None] > ROWS)).sum(axis=1) / tied.sum(axis=1) * (ties == "efron")

    def total(linear, weights):
        sums = (at_risk - gone[:, None] * tied) @ (weights * jnp.exp(linear))
        return (tied @ weights / tied.sum(axis=1)) @ jnp.log(sums) - weights[events] @ linear[events]

    return total


@pytest.mark.parametrize("case", quick(CASES, CASES[-1]), ids=" ".join)
def test_the_loss_is_the_partial_likelihood(x64, case):
    ties, given = case[0], {name: value for name, value in BOTH.items() if name in case[1]}
    shares = WEIGHTS * (ROWS % 11 > 0) / (WEIGHTS @ (ROWS % 11 > 0))
    loss, outcome = sj.Cox(ties), Outcome(TIME, None, 1.0 * EVENT, **given)
    expected = brute_force(ties, shares > 0, **given)

    @jax.jit
    def parts(linear):
        y = loss.bind(jax.device_put(outcome), jnp.asarray(shares))
        gradient = loss.gradient(y, linear)
        gaps = [shares @ loss.dual(y, linear, -gradient, scale) for scale in (1.0, 0.8)]
        return shares @ loss.value(y, linear), shares * gradient, shares * loss.curvature(y, linear), gaps

    value, gradient, curvature, gaps = parts(SIGNAL)
    exact, hessian = jax.jit(jax.value_and_grad(expected)), jax.jit(jax.hessian(expected))(SIGNAL, shares)
    assert_allclose(value - parts(OFFSET)[0], exact(SIGNAL, shares)[0] - exact(OFFSET, shares)[0])
    assert_allclose(gradient, exact(SIGNAL, shares)[1], atol=1e-14)
    assert_allclose(loss.error((outcome, shares), SIGNAL[None]) @ shares, value)
    assert np.linalg.eigvalsh(np.diag(curvature) - hessian).min() > -1e-14

    # The gap at a dual point bounds what tilting the loss by that point can gain.
    def tilted(linear):
        value, slope = exact(linear, shares)
        return value - 0.8 * gradient @ linear, slope - 0.8 * gradient

    gain = tilted(SIGNAL)[0] - minimize(tilted, SIGNAL, jac=True, method="L-BFGS-B").fun
    assert abs(gaps[0]) < 1e-12 < gain <= gaps[1]


def test_a_few_rows_at_risk_are_not_lost_in_float32_beside_far_riskier_ones_that_enter_later():
    late = (TIME > 8) & (ROWS % 2 == 0)
    entry, linear, shares = 8.0 * late, SIGNAL + 14 * late + 30 * STRATA, np.full(120, 1 / 120)
    loss, outcome = sj.Cox(), Outcome(TIME, None, 1.0 * EVENT, STRATA, entry)
    found = jax.jit(lambda outcome, shares, linear: loss.gradient(loss.bind(outcome, shares), linear))
    at_risk = (STRATA[:, None] == STRATA) & (entry < TIME[:, None]) & (TIME[:, None] <= TIME)
    chances = at_risk * np.exp(linear)
    assert_allclose(found(outcome, shares, linear), EVENT @ (chances.T / chances.sum(1)).T - EVENT, atol=1e-4)


# From glmnet 5.0, with standardize = FALSE and cox.ties; the curves are from survival 3.8's basehaz.
COEF = {
    "breslow": [0.07109, -0.59264, 0.33425, 0, 0, 0.00392, 0, -0.03353, 0, 0],
    "efron": [0.15697, -0.67121, 0.37232, 0, 0, 0.01266, 0, -0.05125, 0, 0],
}
CURVES = {
    "breslow": [[0.7875, 0.43029, 0.1724], [0.80757, 0.54808, 0.28052], [0.68623, 0.37865, 0.10515]],
    "efron": [[0.77605, 0.42362, 0.15718], [0.78216, 0.51267, 0.24533], [0.65376, 0.3525, 0.07623]],
}


@pytest.fixture(scope="module", params=quick(["breslow", "efron"], "efron"))
def model(request):
    fit = sj.CoxLasso(0, ties=request.param, tol=1e-12).fit(X, Y, WEIGHTS, strata=SITES, entry=ENTRY)
    return pickle.loads(pickle.dumps(fit))


def test_each_stratum_has_the_survival_curve_that_r_gives(model):
    assert model.strata_.tolist() == ["Lund", "Malmö", "Umeå"]
    curves = model.predict_survival(0 * X[:3], [0, 3, 10, 25], strata=model.strata_)
    assert_allclose(curves, np.c_[np.ones(3), CURVES[model.ties]], atol=2e-5)
    assert_array_equal(model.predict_survival(0 * X[:2], 10, strata="Umeå"), curves[[2, 2], 2:3])
    functions = model.predict_survival_function(0 * X[:3], strata=model.strata_)
    assert_allclose([function([0, 3, 10, 25]) for function in functions], curves)


def test_differences_between_strata_change_neither_the_fit_nor_the_work(model):
    shifted = X + 10 * X[STRATA]
    fit = sklearn.clone(model).set_params(max_steps=2 * model.n_iter_.item())
    assert_allclose(fit.fit(shifted, Y, WEIGHTS, **BOTH).coef_, model.coef_, atol=1e-5)


def test_concordance_counts_the_pairs_that_r_counts(model):
    offset = OFFSET - model.predict(X)
    assert model.score(X, Y, WEIGHTS, offset=offset, **BOTH) == pytest.approx(0.62236907)


@pytest.mark.thorough
def test_coefficients_are_glmnets():
    fit = sj.CoxLasso(0.03, tol=1e-12).fit(X, Y, WEIGHTS, offset=OFFSET, **BOTH)
    assert_allclose(fit.coef_, COEF["breslow"], atol=2e-5)


@pytest.mark.thorough
def test_cross_validation_has_the_scores_and_errors_of_glmnet():
    model = sj.CoxLasso(alphas=[0.3, 0.15, 0.05, 0.01], cv=PredefinedSplit(ROWS % 5), tol=1e-9)
    model.fit(X, Y, WEIGHTS, **BOTH)
    assert_allclose(2 * model.scores_, [2.84462, 2.8408, 2.71373, 2.75216], rtol=1e-4)
    assert_allclose(2 * model.scores_se_, [0.14155, 0.14561, 0.14163, 0.12881], rtol=1e-3)

    model.set_params(scoring="concordance").fit(X, Y, WEIGHTS, **BOTH)
    scores = []
    for test in (fold == ROWS % 5 for fold in range(5)):
        fit = sj.CoxLasso(0.05, tol=1e-9).fit(X, Y, WEIGHTS * ~test, **BOTH)
        scores.append(fit.score(X, Y, WEIGHTS * test, **BOTH))
    assert model.scores_[2] == pytest.approx(-np.mean(scores), abs=1e-6)


@pytest.mark.thorough
def test_efrons_fit_is_scikit_survivals_and_its_scorers_and_pipelines_work():
    metrics, linear = pytest.importorskip("sksurv.metrics"), pytest.importorskip("sksurv.linear_model")
    times = [2, 5.5, 20]
    for ties in ("efron", "breslow"):
        ours = make_pipeline(StandardScaler(), sj.CoxLasso(0.1, l1_ratio=0, tol=1e-13, ties=ties)).fit(X, Y)
        peer = make_pipeline(StandardScaler(), linear.CoxPHSurvivalAnalysis(12, ties=ties)).fit(X, Y)
        assert_allclose(ours.predict(X), peer.predict(X), atol=1e-5)
    for name in ("predict_survival_function", "predict_cumulative_hazard_function"):
        found, expected = (getattr(fit, name)(X[:3], return_array=True) for fit in (ours, peer))
        assert_allclose(found, expected, rtol=1e-4, atol=1e-7)
    for wrap, arguments in (
        (metrics.as_concordance_index_ipcw_scorer, 20),
        (metrics.as_cumulative_dynamic_auc_scorer, times),
        (metrics.as_integrated_brier_score_scorer, times),
    ):
        found, expected = (wrap(fit, arguments).fit(X, Y).score(X, Y) for fit in (ours, peer))
        assert found == pytest.approx(expected, abs=1e-5)
    search = GridSearchCV(wrap(ours, times), {"estimator__coxlasso__alpha": [100, 0.1]}, cv=[(ROWS, ROWS)])
    assert search.fit(X, Y).best_score_ == pytest.approx(expected, abs=1e-5)


@pytest.mark.thorough
def test_a_search_routes_strata_and_entry():
    with sklearn.config_context(enable_metadata_routing=True):
        model = sj.CoxLasso(0.05).set_fit_request(strata=True, entry=True)
        model.set_score_request(strata=True, entry=True)
        first = cross_val_score(model, X, Y, params=BOTH, cv=KFold(2))[0]
    model.fit(X[60:], Y[60:], strata=STRATA[60:], entry=ENTRY[60:])
    assert first == model.score(X[:60], Y[:60], strata=STRATA[:60], entry=ENTRY[:60])


def test_labelled_rows_durations_and_rows_of_no_weight(model):
    index = pd.Index([f"p{row}" for row in ROWS] + ["gone"])
    frame = pd.DataFrame(np.vstack([X, X[:1]]), index)
    table = pd.DataFrame({"event": EVENT, "time": TIME, "site": SITES, "entry": ENTRY}, index[:-1])
    table = table.assign(**{name: pd.to_timedelta(table[name], "D") for name in ("time", "entry")})
    table = table.reindex(index)[::-1]
    given = {"strata": table["site"].astype("category"), "entry": table["entry"]}
    fit = sklearn.clone(model).fit(frame, table[["event", "time"]], np.append(WEIGHTS, 0), **given)
    assert_allclose(
        fit.predict_survival(frame[:-1], pd.to_timedelta([5], "D"), strata=table["site"][1:]),
        model.predict_survival(X, [5], strata=SITES),
        atol=1e-6,
    )


LABELS = {
    "floats": [0.5, 1e9 + 1, 1e9, 0.5],
    "mixed": [1, "b", 2.5, 1],
    "tuples": [("a", 1), ("a", 2), ("b", 1), ("a", 1)],
    "frame": pd.DataFrame({"site": list("aaba"), "male": [True, False, True, True]}),
    "dates": pd.to_datetime(["2020", "2021", "2019", "2020"]).to_numpy(),
    "intervals": pd.cut([10, 50, 70, 20], [0, 40, 60, 80, 100]),
    "nullable": pd.array([3, 1, 2, 3], "Int64"),
    "jax": jax.device_put(np.array([3, 1, 2, 3])),
}


@pytest.mark.parametrize("kind", LABELS)
def test_strata_may_be_labels_of_any_kind(kind):
    numbers, labels = read_strata(LABELS[kind], 4, np.ones(4, bool))
    assert numbers[0] == numbers[3] and sorted(numbers[:3]) == [0, 1, 2] and len(labels) == 3
    assert b"pandas" not in pickle.dumps(labels)
    assert_array_equal(find_strata(LABELS[kind][1:], 3, labels), numbers[1:])
    assert_array_equal(find_strata(labels[1], 2, labels), [1, 1])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"entry": np.where(ROWS == 4, TIME, 0)}, "at position 4, and the time is .* never at risk"),
        ({"entry": np.where(ROWS == 4, np.nan, 0)}, "entry holds NaN at position 4. Pass 0"),
        ({"entry": pd.to_timedelta(ENTRY, "D")}, "entry holds durations, and y holds numbers"),
        ({"entry": ENTRY[1:]}, r"120 rows but entry has shape \(119,\)"),
        ({"strata": np.where(ROWS == 4, None, SITES)}, "strata is missing at position 4"),
        ({"strata": np.ma.masked_where(ROWS == 4, STRATA)}, "strata is missing at position 4"),
        ({"strata": "site"}, "a label for each row"),
        ({"strata": SITES[1:]}, r"120 rows but strata has shape \(119,\)"),
    ],
)
def test_bad_strata_and_entries_are_refused(given, message):
    with pytest.raises(ValueError, match=message):
        sj.CoxLasso().fit(X, Y, **given)
    with pytest.raises(ValueError, match=message):
        sj.lasso_path(X, TIME, loss="cox", event=EVENT, **given)


def test_other_mistakes_are_refused(model):
    for call, message in (
        (lambda: model.predict_survival(X, [1]), "fitted with strata"),
        (lambda: model.score(X, Y), "fitted with strata"),
        (lambda: model.predict_survival(X, [1], strata="Oslo"), "'Oslo', which the fit did not see"),
        (lambda: sj.CoxLasso().fit(X, Y, strata=ROWS), "No event has another row at risk"),
        (lambda: sj.CoxLasso(0, keep=[0]).fit(np.c_[STRATA, X], Y, **BOTH), "'x0' is constant within each"),
        (lambda: sj.CoxLasso(ties="exact").fit(X, Y), "ties is 'exact'"),
        (lambda: sj.lasso_path(X, TIME, strata=STRATA), "pass loss='cox'"),
    ):
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.thorough
def test_a_traced_path_is_mapped_and_differentiated(x64):
    def fit(weights, strata, entry):
        given = {"event": EVENT, "sample_weight": weights, "offset": OFFSET, "strata": strata, "entry": entry}
        path = sj.lasso_path(X, TIME, 0.03, loss=sj.Cox("efron"), tol=1e-12, **given)
        return path.coef.sum(), path

    entries = np.stack([ENTRY, np.where(ROWS == 4, TIME, ENTRY)])
    mapped = jax.vmap(jax.grad(fit, has_aux=True), (None, None, 0))
    slopes, paths = jax.device_get(jax.jit(mapped)(WEIGHTS, STRATA + 2**60, entries))
    assert_allclose(paths.coef[0, 0], COEF["efron"], atol=2e-5)
    assert paths.status[:, 0].tolist() == [sj.Status.CONVERGED, sj.Status.INVALID_INPUT]

    # On the support, the loss's gradient stays equal to the penalty's.
    support, total = paths.coef[0, 0] != 0, brute_force("efron", ROWS >= 0, **BOTH)
    gradient = jax.grad(lambda coef, weights: total(X[:, support] @ coef + OFFSET, weights) / weights.sum())
    hessian, mixed = jax.jit(jax.jacobian(gradient, (0, 1)))(paths.coef[0, 0, support], WEIGHTS)
    assert_allclose(slopes[0], -np.linalg.solve(hessian, mixed).sum(axis=0), atol=1e-6)


@pytest.mark.thorough
def test_a_fit_on_genotypes_is_optimal():
    calls = random_calls(120, 7)
    given = convert("packed", calls, SIGNAL)
    path = sj.lasso_path(given, TIME, 0.03, loss=sj.Cox("efron"), event=EVENT, tol=1e-6, **BOTH)
    matrix, coef = np.c_[impute(calls), SIGNAL], np.asarray(path.coef[0])
    slope = jax.jit(jax.grad(brute_force("efron", ROWS >= 0, **BOTH)))(matrix @ coef, np.ones(120))
    slope, inside = np.asarray(slope) @ matrix / 120, coef[:7] != 0
    assert inside.any() and np.abs(slope).max() < 0.031
    assert_allclose(slope[:7][inside], -0.03 * np.sign(coef[:7][inside]), atol=1e-3)


@pytest.mark.thorough
def test_stability_selection_ignores_what_only_tells_the_strata_apart():
    rng = np.random.default_rng(0)
    X, site = rng.normal(size=(160, 8)), np.arange(160) % 2
    X[:, 1] += 4 * site
    y = pd.DataFrame({"event": True, "time": rng.exponential(np.exp(-X[:, 0] - 5 * site))})
    selector = sj.StabilitySelection(sj.CoxLasso(), 1, pairs=4)
    assert selector.fit(X, y).support_.nonzero()[0].tolist() == [1]
    assert selector.fit(X, y, strata=site).support_.nonzero()[0].tolist() == [0]
    earlier = np.less.outer(*[y["time"].to_numpy()] * 2) & np.equal.outer(site, site)
    concordance = np.greater.outer(X[:, 0], X[:, 0])[earlier].mean()
    assert selector.score(X, y, strata=site) == pytest.approx(concordance)
