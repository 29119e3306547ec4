"""Inputs that are easy to get silently wrong, each with its known answer."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import Ridge
from sklearn.preprocessing import PolynomialFeatures

import sparsejax as sj
from sparsejax.core import krylov
from sparsejax.core.device import memory
from tests.support import H, Y, a, b, c, retune

pl = pytest.importorskip("polars")

FRAME = pd.DataFrame(H, columns=list("abc"))
BASE = [2.5, 0.5, 0]
SHIFTED = np.float32(np.c_[np.ones(4), H + 3000])


def lasso(alpha=0.5, **options):
    return sj.Lasso(alpha, tol=1e-7, **options)


@pytest.mark.parametrize("convert", [dict, pd.Series])
def test_options_for_features_go_by_name(convert):
    factors, groups = convert({"b": 0, "a": 1, "c": 1}), convert({"c": 1, "a": 0, "b": 0})
    assert_allclose(lasso(2, penalty_factor=factors).fit(FRAME, Y).coef_, [1, 1, 0], atol=1e-3)
    assert_allclose(
        sj.lasso_path(FRAME, Y, 2, penalty_factor=factors, tol=1e-6).coef[0], [1, 1, 0], atol=1e-3
    )
    y = 10 + 3 * a + 4 * b
    model = sj.GroupLasso(groups, 2**-0.5, tol=1e-9).fit(FRAME, y)
    assert_allclose(model.coef_, [2.4, 3.2, 0], atol=1e-3)
    assert model.summary()["group"].tolist() == [0, 0]
    assert model.feature_groups is groups
    assert_allclose(
        sj.group_lasso_path(FRAME, y, groups, 2**-0.5, tol=1e-6).coef[0], [2.4, 3.2, 0], atol=1e-2
    )


@pytest.mark.parametrize(
    ("X", "factors", "message"),
    [
        (FRAME, pd.Series({"a": 1, "b": 1, "z": 1}), r"penalty_factor names \['z'\], but X has no such"),
        (FRAME, {"a": 1, "b": 1}, r"penalty_factor lacks the columns \['c'\]"),
        (FRAME, pd.Series(1, list("abcb")), r"repeats the labels \['b'\]"),
        (H, {"a": 1, "b": 1, "c": 1}, "Pass X as a frame"),
    ],
)
def test_labels_that_do_not_fit_are_refused(X, factors, message):
    with pytest.raises(ValueError, match=message):
        lasso(penalty_factor=factors).fit(X, Y)
    with pytest.raises(ValueError, match=message):
        sj.lasso_path(X, Y, penalty_factor=factors)


def test_a_series_with_nothing_to_match_goes_by_position():
    assert_allclose(lasso(2, penalty_factor=pd.Series([1, 0, 1])).fit(FRAME, Y).coef_, [1, 1, 0], atol=1e-3)
    with pytest.raises(ValueError, match=r"names \['x', 'y', 'z'\], but X has no such"):
        lasso(2, penalty_factor=pd.Series([1, 0, 1], list("xyz"))).fit(FRAME, Y)
    model = lasso(2, penalty_factor=pd.Series([1, 0, 1], list("xyz"))).fit(H, Y)
    assert_allclose(model.coef_, [1, 1, 0], atol=1e-3)


def test_options_and_weights_for_targets_go_by_name():
    traits = pd.DataFrame({"u": Y, "v": np.r_[np.nan, Y[1:]]})
    weights = traits.notna()[["v", "u"]]
    model = lasso(pd.Series({"v": 100, "u": 0.5})).fit(FRAME, traits, weights)
    assert_allclose(model.coef_, [BASE, [0, 0, 0]], atol=1e-3)
    assert_allclose(model.score(FRAME, traits[["v", "u"]], weights), 0.95 / 2, atol=1e-3)


def test_a_missing_value_is_seen_in_covariates_calls_labels_and_options():
    G, gap = sj.Genotypes([[0], [1], [2], [1]]), [False, True, False, False]
    dates = pd.Series(pd.date_range("2020", periods=4))
    for column in (dates, dates.dt.tz_localize("UTC"), dates - dates[0], pd.Series(a, dtype="Int64")):
        assert G.with_covariates({"when": column}).shape == (4, 2)
        with pytest.raises(ValueError, match="'when' is missing for row 1"):
            lasso().fit(G.with_covariates({"when": column.mask(gap)}), Y)
    with pytest.raises(ValueError, match="'age' is missing for row 1"):
        lasso().fit(G.with_covariates({"age": np.ma.array(a, mask=gap)}), Y)
    for calls in (
        np.ma.array([[0], [1], [2], [1]], mask=gap),
        pd.DataFrame([0, pd.NA, 2, 1], dtype="Int8"),
        pl.DataFrame({"rs1": [0, None, 2, 1]}),
    ):
        assert_array_equal(np.asarray(sj.Genotypes(calls))[:, 0], [0, np.nan, 2, 1])
    with pytest.raises(ValueError, match="groups is missing at position 1"):
        lasso().fit(H, Y, groups=np.ma.array(a, mask=gap))
    with pytest.raises(ValueError, match="penalty_factor holds NaN at position 1"):
        lasso(penalty_factor=np.ma.array([1, 1, 1], mask=gap[:3])).fit(H, Y)
    masked = np.ma.masked_equal(np.where(gap, -999, Y), -999)
    with pytest.raises(ValueError, match="y holds NaN at position 1"):
        sj.lasso_path(FRAME, masked, 0.5)


@pytest.mark.parametrize(("dtype", "filler"), [(np.float32, 9.96921e36), (np.float64, 1e300)])
def test_a_row_of_weight_0_may_hold_anything(dtype, filler):
    X, y = dtype(np.r_[H, [[filler] * 3]]), dtype(np.r_[Y, filler])
    model = sj.Lasso(0.5, tol=1e-6, dtype="float32").fit(X, y, [1, 1, 1, 1, 0])
    assert_allclose([*model.coef_, model.intercept_], [*BASE, 10], atol=1e-3)


@pytest.mark.parametrize("offset", [3000, 4e6])
def test_an_offset_behind_a_kept_column_costs_no_digits(offset):
    X = np.float32(np.c_[np.ones(4), H + offset])
    assert_allclose(lasso(fit_intercept=False, keep=[0]).fit(X, Y).coef_[1:], BASE, atol=1e-3)
    model = lasso(fit_intercept=False, keep=[0]).fit(np.float32(np.c_[np.ones(4), H]), np.float32(Y + offset))
    assert_allclose(model.coef_[1:], BASE, atol=1e-3)


def test_where_float32_is_all_there_is_lost_digits_show():
    options = {"fit_intercept": False, "keep": [0]}
    assert sj.lasso_path(SHIFTED, Y, 0.5, **options).status.tolist() == [sj.Status.ILL_CONDITIONED]
    with pytest.warns(ConvergenceWarning, match="ill-conditioned: float32 .* dtype='float64'"):
        sj.Lasso(0.5, dtype="float32", **options).fit(SHIFTED, Y)


def test_the_evidence_checks_its_digits():
    rng = np.random.default_rng(0)
    z, y = rng.normal(size=(2, 5000))
    for X, options in [
        (np.c_[np.ones(5000), z + 3e4, y + z], {"fit_intercept": False, "keep": [0]}),
        (np.c_[np.ones(5000), z, z + 3e-5 * (y + z[::-1] / 9)], {}),
    ]:
        X, y = np.float32(X), np.float32(y)
        with jax.enable_x64(True):
            expected = sj.log_evidence(np.float64(X), np.float64(y), [1, 2], **options)
        assert_allclose(sj.log_evidence(X, y, [1, 2], **options), expected, atol=0.1)
    assert jax.jit(sj.log_evidence)(X, y, np.array([1, 2])) == -np.inf


def check_ridge(X, y, alpha=1.0):
    """In float32, by the estimator and by the path function, against scikit-learn in float64."""
    X, y = np.float32(X), np.float32(y)
    expected = Ridge(alpha, solver="svd").fit(np.float64(X), y).predict(np.float64(X))
    assert_allclose(sj.Ridge(alpha, standardize=False).fit(X, y).predict(X), expected, atol=5e-3 * y.std())
    path = sj.ridge_path(X, y, alpha)
    if path.converged[0]:
        assert_allclose(path.predict(X)[0], expected, atol=1e-2 * y.std())
    return bool(path.converged[0]), 1 - np.var(y - expected) / y.var()


def test_ridge_on_columns_of_very_different_scales():
    Z = np.random.default_rng(0).normal(size=(100, 26))
    assert check_ridge(Z * np.logspace(0, 7, 26), Z.sum(axis=1)) == (True, pytest.approx(1, abs=2e-5))
    check_ridge(Z.T * np.logspace(0, 7, 100), Z.sum(axis=0))


def test_ridge_on_squares_and_products(data_folder):
    with np.load(data_folder / "boston.npz") as boston:
        X, y = PolynomialFeatures(include_bias=False).fit_transform(boston["X"]), boston["y"]
    assert check_ridge(X, y) == (True, pytest.approx(0.9236, abs=1e-4))


@pytest.mark.parametrize("shape", [(60, 30), (30, 60)])
def test_a_large_ridge_starts_from_the_gram_matrix_and_goes_on_where_that_fails(monkeypatch, shape):
    retune(monkeypatch, largest_svd=8)
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=shape) + 300 * rng.normal(size=(shape[0], 1)), rng.normal(size=shape[0])
    X, alphas = np.float64(np.float32(X)), [1e8, 1e4, 1e-2]
    path = sj.ridge_path(X, y, alphas)
    assert path.converged.all()
    assert_allclose(path.coef, [Ridge(alpha, solver="svd").fit(X, y).coef_ for alpha in alphas], atol=1e-3)


def test_select_from_model_follows_the_support():
    X = FRAME * [1, 1e7, 1]  # The default threshold would drop b for its small coefficient.
    selector = SelectFromModel(lasso(standardize=True), threshold=0.5, importance_getter="support_").fit(X, Y)
    assert selector.get_feature_names_out().tolist() == ["a", "b"]


MIXED = FRAME.assign(c=c > 0)


@pytest.mark.parametrize(
    "table",
    [
        (FRAME + 1).astype(pd.SparseDtype(float, 0)),
        FRAME.astype(pd.SparseDtype(float)),
        FRAME.astype({"a": pd.SparseDtype(int, 1)}),
        MIXED,
        MIXED.convert_dtypes(),
        MIXED.astype(object),
        pl.DataFrame(MIXED.to_dict("list")),
    ],
)
def test_ordinary_tables(table):
    model = lasso().fit(table, Y)
    assert_allclose(model.predict(table), 10 + 2.5 * a + 0.5 * b, atol=1e-3)
    assert model.summary().index.tolist() == ["a", "b"]
    path = sj.lasso_path(table, Y, 0.5, tol=1e-6)
    assert_allclose(path.coef[0], BASE, atol=1e-3)
    assert_allclose(path.predict(table)[0], model.predict(table), atol=1e-3)
    with pytest.raises(ValueError, match="same order"):
        model.predict(table[["b", "a", "c"]])


def test_a_warning_gives_the_measure_that_failed():
    X, y, _ = sj.datasets.make_regression(30, 20, effects=3, correlation=0.9)
    with pytest.warns(ConvergenceWarning):
        gap = sj.Lasso(0.1, tol=1e-9, max_steps=20).fit(X, y).path_.gap[0]
    with pytest.warns(ConvergenceWarning, match="worst duality gap") as caught:
        sj.Lasso(0.1, tol=1.08 * float(gap), max_steps=20).fit(X, y)
    worst = float(str(caught[0].message).split("gap ")[1].split()[0])
    assert worst > 1.08 * gap


def test_a_linear_solve_that_runs_out_of_steps_is_nan():
    diagonal = np.geomspace(1e-12, 1, 20_000)
    with jax.enable_x64(True):
        assert np.isnan(krylov.solve_or_nan(lambda vector: diagonal * vector, 1 + 0 * diagonal)).all()


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/\n", {"memory.max": "4000\n"}),
        ("0::/job/step\n", {"job/memory.max": "4000\n", "job/step/memory.max": "max\n"}),
        ("4:memory:/docker/1\n3:cpu:/\n", {"memory/memory.limit_in_bytes": "4000\n"}),
    ],
)
def test_a_containers_memory_limit_is_found(tmp_path, membership, files):
    assert memory.control_group_bytes(tmp_path) == np.inf
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": membership}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.control_group_bytes(tmp_path) == 4000
