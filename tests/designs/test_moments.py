"""A long X is fitted through its moments, and gives the answers that its rows would."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV, KFold

import sparsejax as sj
from sparsejax.core.moments import shortened
from sparsejax.engines.posterior import stepwise
from sparsejax.engines.preparing import prepare
from sparsejax.inference.robust import believed_falls, believed_on_rows
from tests.support import quick

ROWS = 2400


def long_problem(seed=0, features=6):
    X, y, _ = sj.datasets.make_regression(ROWS, features, effects=3, correlation=0.6, noise=3.0, seed=seed)
    return np.ascontiguousarray(X) + np.arange(features), y + 10


def least_squares(X, y, weights=1.0):
    root = np.sqrt(weights) * np.ones(len(y))
    centred = X - np.average(X, axis=0, weights=root**2)
    unit = np.linalg.norm(centred, axis=0)
    return np.linalg.lstsq(np.c_[centred / unit, np.ones(len(y))] * root[:, None], y * root)[0][:-1] / unit


@given(st.integers(0, 1000), st.integers(1, 6), st.integers(1, 3), st.booleans())
def test_every_fold_and_target_keeps_its_weighted_moments(seed, folds, targets, collinear):
    rng, (X, _) = np.random.default_rng(seed), long_problem(seed)
    X[:, 1], X[:, 2] = (X[:, 0], 7.0) if collinear else (X[:, 1], X[:, 2])
    Y, weights = rng.normal(size=(ROWS, targets)), rng.poisson(1.5, (ROWS, targets)) * 1.0
    masks = (rng.integers(folds + 1, size=ROWS) != np.arange(folds)[:, None]).astype(np.float32)
    with jax.enable_x64(True):
        data = prepare(X, Y, weights, None, False)
        short, short_masks = shortened(data, masks)
    assert short.design.shape[0] < ROWS / 3
    for target, fold in np.ndindex(targets, folds):
        rows = np.c_[np.ones(ROWS), X, Y[:, target]]
        few = np.c_[np.ones(short.y.shape[1]), np.asarray(short.design.transposed)[:6].T, short.y[target]]
        expected = rows.T * weights[:, target] * masks[fold] @ rows
        found = few.T * short.weights[target] * short_masks[fold] @ few
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-8)


@pytest.mark.filterwarnings("ignore:select=.cv. chose the densest")
@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
def test_cross_validation_scores_are_scikit_learns(scoring):
    (X, y), alphas, folds = long_problem(), [1.0, 0.05, 0.02, 1e-5], KFold(4, shuffle=True, random_state=1)
    model = sj.Lasso(alphas=alphas, cv=folds, scoring=scoring, tol=1e-10).fit(X, y)
    peer = GridSearchCV(
        linear_model.Lasso(tol=1e-12),
        {"alpha": alphas},
        cv=folds,
        scoring=scoring or "neg_mean_squared_error",
    ).fit(X, y)
    np.testing.assert_allclose(model.scores_, -peer.cv_results_["mean_test_score"], rtol=1e-6)
    np.testing.assert_allclose(model.predict(X), peer.predict(X), atol=1e-5)


@pytest.mark.parametrize("targets", [1, 2])
def test_rows_of_weight_0_are_gone(targets):
    (X, y), weights = long_problem(), np.ones((ROWS, 2))
    Y, weights[7], weights[:900, 1] = np.c_[y, -y], 0, 0
    Y[weights == 0] = np.nan
    model = sj.Ridge().fit(X, Y[:, :targets], sample_weight=weights[:, :targets])
    for target, rows in enumerate(weights.T[:targets] > 0):
        scale = X[rows].std(axis=0)
        peer = linear_model.Ridge(model.alpha_[target]).fit(X[rows] / scale, Y[rows, target])
        np.testing.assert_allclose(model.coef_[target], peer.coef_ / scale, rtol=1e-8)


def test_a_single_split_has_the_standard_error_of_its_rows():
    (X, y), train, test = long_problem(), np.arange(1800), np.arange(1800, ROWS)
    y[test[:5]] += 40
    with pytest.warns(UserWarning, match="densest"):
        model = sj.Ridge(alphas=[1e5, 1e4], cv=(train, test)).fit(X, y)
    errors = (y[test] - linear_model.Ridge(1e4).fit(X[train], y[train]).predict(X[test])) ** 2
    np.testing.assert_allclose(model.scores_se_[1], errors.std(ddof=1) / np.sqrt(len(test)), rtol=1e-6)


@pytest.mark.parametrize("call", ["direct", "jit"])
def test_dates_and_a_polynomial_keep_their_digits(x64, call):
    rng = np.random.default_rng(0)
    age = rng.uniform(40, 70, ROWS)
    X = np.c_[age[:, None] ** np.arange(1, 7), 1.7e9 + rng.uniform(0, 100, ROWS)]
    y = np.sin(age / 9) + 0.01 * (X[:, -1] - 1.7e9) + 1e-6 * rng.normal(size=ROWS)
    fit = (lambda f: f if call == "direct" else jax.jit(f))(lambda X, y: sj.ridge_path(X, y, 0.0).coef[0])
    np.testing.assert_allclose(fit(X, y), least_squares(X, y), rtol=1e-5)


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_float32_columns_may_have_any_magnitude_under_jit(scale):
    X, y = long_problem()
    found = jax.jit(lambda X: sj.omp_path(X, y, 6))((X * scale).astype(np.float32))
    assert found.converged.all()
    np.testing.assert_allclose(np.asarray(found.coef[-1], float) * scale, least_squares(X, y), atol=1e-4)


def test_a_column_that_kept_ones_span_is_left_out(dtype):
    X, y = long_problem()
    X = np.c_[X, X[:, 0] - 2 * X[:, 1], np.full(ROWS, 3.0)].round(2)
    X[:, 6] = X[:, 0] - 2 * X[:, 1]
    path = sj.lasso_path(X.astype(dtype), y, 0.01, keep=[0, 1])
    assert path.converged.all() and not path.coef[0, 6:].any()


def test_a_gradient_and_a_vmap_are_those_of_least_squares(x64):
    (X, y), weights = long_problem(), np.random.default_rng(0).uniform(size=ROWS)
    fit = lambda y: sj.ridge_path(X, y, 0.0, sample_weight=weights)  # noqa: E731
    paths = jax.jit(jax.vmap(fit))(np.stack([y, y**2, y * np.nan]))
    np.testing.assert_allclose(paths.coef[1, 0], least_squares(X, y**2, weights), rtol=1e-8)
    assert paths.status[:, 0].tolist() == [0, 0, sj.Status.INVALID_INPUT]
    slope = jax.jit(jax.grad(lambda y: fit(y).coef[0, 2]))(y)
    np.testing.assert_allclose(slope @ y**2, least_squares(X, y**2, weights)[2], rtol=1e-6)


def test_an_accelerator_reads_x_where_it_is(monkeypatch, x64):
    monkeypatch.setenv("SPARSEJAX_TUNING", "gpu,cached_entries=1000")
    X, y = long_problem()
    placed, expected = jax.device_put(X), linear_model.Ridge(5.0, fit_intercept=False).fit(X, y).coef_

    def fit(alpha):
        return sj.ridge_path(placed, y, alpha, fit_intercept=False).coef[0]

    for found in (fit(5.0), jax.jit(fit)(5.0), jax.jvp(fit, [5.0], [1.0])[0]):
        np.testing.assert_allclose(found, expected, rtol=1e-8)


def test_a_bad_target_spoils_no_other_under_jit():
    X, y = long_problem()
    path = jax.jit(lambda Y: sj.omp_path(X, Y, 6))(np.c_[y, np.append(y[1:], np.nan)])
    assert (path.status[1] == sj.Status.INVALID_INPUT).all()
    np.testing.assert_allclose(path.coef[0, -1], least_squares(X, y), atol=1e-4)


def test_a_nan_is_refused_with_its_column():
    X, y = long_problem()
    X[1000, 4] = np.nan
    with pytest.raises(ValueError, match="column 4"):
        sj.lasso_path(X, y)


def test_sharded_rows_are_summed_where_they_are(x64):
    if jax.device_count() < 4:
        pytest.skip("It needs four devices.")
    X, y = long_problem()
    spread = jax.device_put(X, jax.NamedSharding(jax.make_mesh((4,), ("rows",)), jax.P("rows")))
    assert shortened(prepare(spread, y, None, None, True))[0].full
    for fit in (sj.ridge_path, jax.jit(sj.ridge_path)):
        np.testing.assert_allclose(fit(spread, y, 0.0).coef[0], least_squares(X, y), rtol=1e-8)


def test_several_outputs_match_scikit_learn():
    X, y = long_problem()
    Y = np.c_[y, X[:, 0] - y / 2]
    expected = linear_model.MultiTaskLasso(0.2, tol=1e-12).fit(X, Y)
    np.testing.assert_allclose(sj.MultiTaskLasso(0.2, tol=1e-10).fit(X, Y).coef_, expected.coef_, atol=1e-4)


@pytest.mark.parametrize("name", quick(["VariationalGarrote", "SuSiE", "AdaptiveShrinkage"], "SuSiE"))
def test_one_wild_row_is_still_no_effect(name):
    (X, y), rare = long_problem(), np.arange(ROWS) == 5
    X, y = np.c_[X, rare], y + 40 * rare
    effects = sj.datasets.make_regression(ROWS, 6, effects=3, correlation=0.6, seed=0)[2] != 0
    inclusion = getattr(sj, name)().fit(X, y).inclusion_
    assert inclusion[:6][effects].min() > 0.99 and inclusion[6] < 0.5


@pytest.mark.parametrize("weighted", [False, True])
def test_the_check_of_the_noise_is_the_one_that_the_rows_give(x64, weighted):
    X, y = long_problem(3)
    generator = np.random.default_rng(0)
    X[:, 0], weights = np.arange(ROWS) < 4, generator.choice([0.0, 1, 2], ROWS) if weighted else None
    y = X[:, 1:3] @ [9, 0.2] + X[:, 3] * generator.standard_t(3, ROWS) / 3 + 8 * X[:, 0]
    full, features = prepare(X, y, weights, [5], True), np.arange(5)
    falls = []
    for batch in (full.batch(), shortened(full)[0].batch()):
        fit = stepwise.least_squares(batch.design, batch.first, np.array([1, 2, 0]))
        if batch.data.full:
            falls.append(believed_on_rows(batch, batch, fit, features))
        else:
            falls.append(believed_falls(batch.design, batch.first, full.observations(0), fit, features))
    on_rows, on_moments = np.array(falls) * float(batch.first.samples) / fit.rss  # Squared z scores.
    np.testing.assert_allclose(np.delete(on_moments, 1), np.delete(on_rows, 1), rtol=1e-6)
    assert 100 < on_moments[1] <= on_rows[1] * (1 + 1e-6)  # A bound serves for an effect that is certain.
