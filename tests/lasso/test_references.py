"""glmnet's stored answers, and float32 certificates on real genotypes."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sparsejax as sj
from benchmarks import workloads
from tests.lasso.oracle import recomputed_gap


@pytest.mark.parametrize("solver", ["cd", "proximal"])
@pytest.mark.parametrize("name", ["prostate", "diabetes64", "leukemia72_binomial"])
@pytest.mark.thorough
def test_matches_glmnet(x64, data_folder, name, solver):
    with np.load(data_folder / f"{name.split('_')[0]}.npz") as file:
        stored = dict(file)
    rows = stored.get("train", slice(None))
    X, y = stored["X"][rows], stored["y"][rows].astype(float)
    for case in json.loads((data_folder / f"reference/glmnet_{name}.json").read_text())["cases"]:
        weights, factor = (
            np.array(case["weights"] or np.ones(len(y))),
            np.array(case["penalty_factor"] or np.ones(X.shape[1])),
        )
        gaussian = case["family"] == "gaussian"
        # glmnet rescales the factors to average 1, and divides its ridge term by the sd of y.
        l1, l2 = (
            case["alpha"],
            (1 - case["alpha"]) / (np.sqrt(np.cov(y, aweights=weights, ddof=0)) if gaussian else 1),
        )
        path = sj.lasso_path(
            X,
            y,
            [fit["lambda"] * (l1 + l2) for fit in case["fits"]],
            l1_ratio=l1 / (l1 + l2),
            penalty_factor=factor / factor.mean(),
            standardize=case["standardize"],
            loss="squared" if gaussian else "logistic",
            solver=solver,
            sample_weight=weights,
            tol=1e-11,
        )
        assert path.converged.all()
        for point, fit in enumerate(case["fits"]):
            assert_array_equal(np.flatnonzero(path.support[point]), fit["index"])
            assert_allclose(np.asarray(path.coef)[point, fit["index"]], fit["value"], rtol=1e-5, atol=1e-6)
            assert_allclose(path.intercept[point], fit["intercept"], rtol=1e-5, atol=1e-6)


@pytest.mark.thorough
@pytest.mark.parametrize("solver", ["cd", "proximal"])
def test_float32_certificates_hold_on_mice(optimized, data_folder, solver):
    _, X, y, _ = workloads.load("mice", data_folder)
    alphas = np.abs(X.T @ y).max() / len(y) * np.geomspace(1, 0.05, 100)
    path = sj.lasso_path(X.astype(np.float32), y, alphas, solver=solver)
    assert path.coef.dtype == np.float32
    assert path.converged.all()
    assert recomputed_gap(X, y, path) <= 1e-4
