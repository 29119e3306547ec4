"""The test errors of least squares and of scikit-learn's tuned models. Nothing here uses sparsejax."""

import warnings
from typing import Any

import numpy as np
import sklearn
from sklearn.linear_model import LassoLarsCV, LinearRegression, LogisticRegression, PoissonRegressor, RidgeCV
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.preprocessing import StandardScaler
from sklearn.utils.fixes import parse_version

from benchmarks.random.problems import Problem

L1 = {"l1_ratio": 1} if parse_version(sklearn.__version__) >= parse_version("1.8") else {"penalty": "l1"}
FAILED = 1.5  # Times the error of predicting a constant.


def yardsticks(problem: Problem) -> dict[str, float]:
    """By name: "lasso", "ridge" and "least squares", where they apply. Any that has failed is left out."""
    scaler = StandardScaler().fit(problem.X)
    X, test_X = scaler.transform(problem.X), scaler.transform(problem.test_X)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        fits = FITS[problem.outcome](X, problem.y, problem.weights)
    errors = {name: problem.error(test_X @ coef + intercept) for name, (coef, intercept) in fits.items()}
    constant = problem.error(np.full(len(test_X), problem.test_linear.mean()))
    return {name: error for name, error in errors.items() if error < FAILED * constant}


def _numbers(X: np.ndarray, y: np.ndarray, weights: Any) -> dict[str, tuple[np.ndarray, float]]:
    weights = np.ones(len(y)) if weights is None else weights / weights.mean()
    models = {"ridge": RidgeCV(np.geomspace(1e-8, 1e7, 61))}
    if len(X) > 2 * X.shape[1]:
        models["least squares"] = LinearRegression()
    fits = {name: _coefficients(model.fit(X, y, weights)) for name, model in models.items()}

    # LARS follows the whole path. It takes no weights, and needs duplicate columns to be told apart.
    mean, level = np.average(X, axis=0, weights=weights), np.average(y, weights=weights)
    X, y = (X - mean) * np.sqrt(weights)[:, None], (y - level) * np.sqrt(weights)
    X += 1e-6 * np.random.default_rng(0).standard_normal(X.shape)
    folds = KFold(5, shuffle=True, random_state=0)
    lasso = LassoLarsCV(fit_intercept=False, cv=folds, max_iter=4 * min(X.shape) + 100).fit(X, y)
    steepest = np.abs((y - X @ lasso.coef_) @ X).max() / len(y)
    if steepest <= 1.05 * lasso.alpha_ + 1e-6 * y.std():  # Or it lost its way among dependent columns.
        fits["lasso"] = lasso.coef_, level - mean @ lasso.coef_
    return fits


def _classes(X: np.ndarray, y: np.ndarray, weights: Any) -> dict[str, tuple[np.ndarray, float]]:
    # Liblinear penalises the intercept, by less if that column is long.
    lasso = LogisticRegression(solver="liblinear", intercept_scaling=30, random_state=0, **L1)
    ridge = LogisticRegression(solver="newton-cholesky" if X.shape[1] <= 200 else "lbfgs")
    grids = {
        "lasso": (lasso, np.geomspace(1, 1e4, 17) / len(y) ** 0.5),
        "ridge": (ridge, np.logspace(-5, 3, 13)),
    }
    if len(X) > 500 * X.shape[1]:  # No penalty then matters, and liblinear may take hours.
        del grids["lasso"]
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    return {
        name: _coefficients(GridSearchCV(model, {"C": grid}, scoring="neg_log_loss", cv=folds).fit(X, y))
        for name, (model, grid) in grids.items()
    }


def _counts(X: np.ndarray, y: np.ndarray, weights: Any) -> dict[str, tuple[np.ndarray, float]]:
    model = PoissonRegressor(solver="newton-cholesky" if X.shape[1] <= 200 else "lbfgs")
    search = GridSearchCV(model, {"alpha": np.logspace(-5, 4, 13)}, cv=KFold(5, shuffle=True, random_state=0))
    return {"ridge": _coefficients(search.fit(X, y, sample_weight=weights))}


def _survival(X: np.ndarray, y: Any, weights: Any) -> dict[str, tuple[np.ndarray, float]]:
    """With constant hazards, an event is a count whose exposure is the time."""
    return _counts(X, y["event"] / y["time"], y["time"])


def _coefficients(model: Any) -> tuple[np.ndarray, float]:
    model = getattr(model, "best_estimator_", model)
    return np.ravel(model.coef_), np.ravel(model.intercept_)[0]


FITS = {"numbers": _numbers, "classes": _classes, "counts": _counts, "survival": _survival}
