"""Every path function, as a function of one dictionary that holds all the arrays it can be given."""

import dataclasses

import numpy as np

import sparsejax as sj
from tests.support import quick

ROWS, FEATURES = 24, 8
DIAGNOSTICS = ("gap", "change", "steps", "degrees_of_freedom")


def inputs(seed=0, dtype=np.float64):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(ROWS, FEATURES)) + 0.5 * rng.normal(size=(ROWS, 1)) + 1) * rng.uniform(
        1, 2, FEATURES
    )
    values = {
        "X": X,
        "y": X[:, :4] @ [1, 2, 2, -1] + 2 * rng.normal(size=ROWS),
        "weights": rng.uniform(0.5, 2, ROWS),
        "levels": np.array([1.0, 0.3]),
        "factors": rng.uniform(0.5, 1.5, FEATURES),
        "share": np.array(0.7),
    }
    return {name: value.astype(dtype) for name, value in values.items()}


def _call(function, grid, extra=lambda given: {}):
    def path(given, **options):
        options = {"sample_weight": given["weights"], "keep": [0], **extra(given), **options}
        return function(given["X"], given["y"], *grid(given["levels"]), **options)

    return path


def _logistic(X, y, *grid, **options):
    return sj.lasso_path(X, y**2 / (20 + y**2), *grid, loss="logistic", **options)


def _signal(X, y, *grid, keep, **options):
    return sj.fused_lasso_path(None, y, *grid, **options)


PATHS = {
    "lasso": _call(
        sj.lasso_path,
        lambda levels: [levels],
        lambda given: {"penalty_factor": given["factors"], "l1_ratio": given["share"], "standardize": True},
    ),
    "logistic": _call(_logistic, lambda levels: [levels / 20]),
    "ridge": _call(sj.ridge_path, lambda levels: [30 * levels]),
    "constrained": _call(sj.constrained_lasso_path, lambda levels: [4 * levels]),
    "group": _call(sj.group_lasso_path, lambda levels: [list("aabbacdd"), levels]),
    "fused": _call(sj.fused_lasso_path, lambda levels: [levels], lambda given: {"l1_weight": given["share"]}),
    "signal": _call(_signal, lambda levels: [levels / 4], lambda given: {"l1_weight": given["share"] / 4}),
    "bridge": _call(sj.bridge_path, lambda levels: [levels]),
    "omp": _call(sj.omp_path, lambda levels: [3]),
    "forward": _call(sj.forward_path, lambda levels: [3]),
    "sbr": _call(sj.sbr_path, lambda levels: [levels]),
    "garrote": _call(
        sj.garrote_path, lambda levels: [-3 * levels], lambda given: {"gamma_offset": given["factors"]}
    ),
    "spike and slab": _call(
        sj.spike_slab_path, lambda levels: [-3 * levels], lambda given: {"gamma_offset": given["factors"]}
    ),
}
# One for each path function. The other two are options of these.
EVERY_FUNCTION = quick(PATHS, *PATHS.keys() - {"logistic", "signal"})
DIRECT = ("ridge", "signal", "omp", "forward", "sbr")


def exact(name):
    """The path function, at a tolerance that leaves only rounding in float64."""
    tol = {} if name in DIRECT else {"tol": 1e-9 if name in ("garrote", "spike and slab") else 1e-12}
    return lambda given: PATHS[name](given, **tol)


def answers(path):
    """The fields of a result that are real numbers, apart from the solver's diagnostics."""
    fields = {field.name: getattr(path, field.name) for field in dataclasses.fields(path)}
    return {
        name: value
        for name, value in fields.items()
        if value is not None and name not in DIAGNOSTICS and np.issubdtype(value.dtype, np.floating)
    }


def assert_same(path, expected, atol=1e-5):
    np.testing.assert_array_equal(path.status, expected.status)
    np.testing.assert_array_equal(path.support, expected.support)
    for name, value in answers(expected).items():
        np.testing.assert_allclose(getattr(path, name), value, atol=atol, rtol=atol, err_msg=name)
