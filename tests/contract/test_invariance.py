"""What must not change the answer of any estimator at its default settings."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import PredefinedSplit

from tests.contract.methods import ESTIMATORS, OTHER_LOSSES, SAMPLERS, outcome
from tests.support import quick

ROWS, FEATURES = 120, 6
GROUPS = np.array([0, 0, 1, 1, 2, 2])
METHODS = quick(
    [name for name in ESTIMATORS if name != "fused"], "lasso", "garrote"
)  # Its columns are in order.
few, seeds = settings(max_examples=2), st.integers(0, 10**6)


def draw(seed):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(ROWS, FEATURES)).astype(np.float32).astype(float)
    return generator, X, X[:, :3] @ [1.5, -1, 1] + generator.normal(size=ROWS)


def fit(name, X, y, folds=None, groups=GROUPS):
    model = type(ESTIMATORS[name])()
    known = model.get_params()
    options = {
        "cv": PredefinedSplit(np.arange(ROWS) % 5 if folds is None else folds),
        **{key: getattr(ESTIMATORS[name], key, None) for key in ("method", "penalty", "loss")},
    }
    options |= {"feature_groups": groups} if name.startswith("group") else {}
    return (
        clone(model)
        .set_params(**{key: value for key, value in options.items() if key in known})
        .fit(X, outcome(name, y))
    )


def assert_alike(name, coef, expected):
    """A tie between neighbouring points of a path, or Monte Carlo error, moves a coefficient this little."""
    assert np.abs(expected).max() > 0.2
    assert_allclose(coef, expected, atol=0.04 if name in SAMPLERS else 0.02)


@pytest.mark.parametrize("name", METHODS)
@few
@given(seeds)
def test_units_and_the_order_of_rows_and_columns(name, seed):
    generator, X, y = draw(seed)
    units, rows, columns = (
        10 ** generator.uniform(-3, 3, FEATURES),
        generator.permutation(ROWS),
        generator.permutation(FEATURES),
    )
    moved = fit(name, (X * units)[rows][:, columns], y[rows], rows % 5, GROUPS[columns])
    assert_alike(name, moved.coef_ * units[columns], fit(name, X, y).coef_[..., columns])


@pytest.mark.parametrize("name", quick(ESTIMATORS, "lasso", "garrote"))
@few
@given(seeds)
def test_float32(name, seed):
    _, X, y = draw(seed)
    assert_alike(name, fit(name, X.astype(np.float32), y).coef_, fit(name, X, y).coef_)


@pytest.mark.parametrize(
    "name", quick([name for name in ESTIMATORS if name not in OTHER_LOSSES], "lasso", "garrote")
)
@few
@given(seeds, st.sampled_from([100, 1e4]))
def test_one_huge_effect_hides_no_small_clear_one(name, seed, size):
    generator, X, _ = draw(seed)
    coef = np.array([size, 1, 1, -1, 0, 0])
    model = fit(name, X.astype(np.float32), X @ coef + 0.3 * generator.normal(size=ROWS))
    assert_allclose(model.coef_, coef, atol=0.2)
