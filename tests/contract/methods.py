"""Every estimator, and every path function as a function of one dictionary of all its arrays."""

import dataclasses
import functools

import jax
import numpy as np

import sparsejax as sj
from tests.designs.kinds import convert, random_calls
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


def wide_inputs(kind, rows=60):
    """Genotypes and a covariate. Past 512 features the lasso uses a working set, as it does on real ones."""
    calls, age = random_calls(rows, 519), np.random.default_rng(1).normal(size=rows)
    y = convert("dense", calls, age)[:, [3, 300, 518, 519]] @ [3, -3, 3, 1]
    y += np.random.default_rng(2).normal(0, 0.3, rows)
    values = {"y": y, "weights": np.ones(rows), "levels": np.array([1.0, 0.6]), "factors": np.ones(520)}
    return inputs() | values | {"X": convert(kind, calls, age)}


def _call(function, grid, extra=lambda given: {}):
    def path(given, **options):
        options = {"sample_weight": given["weights"], "keep": [0], **extra(given), **options}
        return function(given["X"], given["y"], *grid(given["levels"]), **options)

    return path


def _logistic(X, y, *grid, **options):
    with np.errstate(invalid="ignore"):  # An infinite y becomes NaN.
        shares = y**2 / (20 + y**2)
    return sj.lasso_path(X, shares, *grid, loss="logistic", **options)


def _counts(X, y, *grid, loss="poisson", **options):
    offset = np.linspace(-0.3, 0.3, len(y))
    return sj.lasso_path(X, y**2 / 20, *grid, loss=loss, offset=offset, **options)


def _times(X, y, *grid, **options):
    return sj.lasso_path(X, y, *grid, loss="cox", event=np.arange(len(y)) % 4 != 2, **options)


def _cases(X, y, *grid, **options):
    with np.errstate(invalid="ignore"):
        shares = (1 + (y - 1) / (4 + (y - 1) ** 2) ** 0.5) / 2
    return sj.garrote_path(X, shares, *grid, loss="logistic", **options)


def _labels(X):
    return np.arange(X.shape[1]) // FEATURES * 4 + np.resize([0, 0, 1, 1, 0, 2, 3, 3], X.shape[1])


def _grouped(X, y, *grid, **options):
    return sj.group_lasso_path(X, y, _labels(X), *grid, **options)


def _switched_by_group(X, y, *grid, **options):
    return sj.garrote_path(X, y, *grid, feature_groups=_labels(X), **options)


def _switched_together(X, y, *grid, **options):
    """NaN would be a missing cell, so a bad y becomes infinite. On the small X, a second target has gaps.

    The wide X has missing calls, which a target with rows of its own would fill with means of its own.
    """
    xp, rows = jax.numpy if isinstance(y, jax.Array) else np, np.arange(len(y))
    y = xp.where(xp.isnan(y), np.inf, y).reshape(len(y), -1)[:, 0]
    second = xp.where((rows % 5 == 2) & (X.shape[1] <= FEATURES), np.nan, 3 * np.sin(rows, dtype=y.dtype) - y)
    return sj.garrote_path(X, xp.stack([y, second], axis=1), *grid, loss="multitask", **options)


def _offsets(given, price=3):
    return {"gamma_offset": given["factors"] - price * np.log(len(given["factors"]) / FEATURES)}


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
    "group": _call(_grouped, lambda levels: [levels]),
    "fused": _call(sj.fused_lasso_path, lambda levels: [levels], lambda given: {"l1_weight": given["share"]}),
    "signal": _call(_signal, lambda levels: [levels / 4], lambda given: {"l1_weight": given["share"] / 4}),
    "bridge": _call(sj.bridge_path, lambda levels: [levels]),
    "cd": _call(functools.partial(sj.lasso_path, solver="cd"), lambda levels: [levels]),
    "convex bridge": _call(functools.partial(sj.bridge_path, q=1.5), lambda levels: [levels]),
    "omp": _call(sj.omp_path, lambda levels: [3]),
    "forward": _call(sj.forward_path, lambda levels: [3]),
    "sbr": _call(sj.sbr_path, lambda levels: [levels]),
    "garrote": _call(sj.garrote_path, lambda levels: [-3 * levels], _offsets),
    "spike and slab": _call(sj.spike_slab_path, lambda levels: [-3 * levels], _offsets),
    "susie": _call(sj.susie, lambda levels: [3]),
    "poisson": _call(_counts, lambda levels: [levels / 5]),
    "cox": _call(_times, lambda levels: [levels / 10]),
    "bounded": _call(
        sj.lasso_path,
        lambda levels: [levels],
        lambda given: {"lower": -given["share"], "upper": given["factors"]},
    ),
    "sparse group": _call(_grouped, lambda levels: [levels], lambda given: {"l1_share": given["share"]}),
    "mcp": _call(
        functools.partial(sj.lasso_path, penalty="mcp"),
        lambda levels: [levels],
        lambda given: {"concavity": 4 * given["share"], "penalty_factor": given["factors"]},
    ),
    "huber": _call(functools.partial(sj.lasso_path, loss="huber"), lambda levels: [levels / 10]),
    "logistic garrote": _call(_cases, lambda levels: [-levels], functools.partial(_offsets, price=1.25)),
    "tweedie": _call(functools.partial(_counts, loss=sj.Tweedie(1.5)), lambda levels: [levels / 5]),
    "negative binomial": _call(
        functools.partial(_counts, loss="negative_binomial"), lambda levels: [levels / 5]
    ),
    "quantile": _call(functools.partial(sj.lasso_path, loss=sj.Quantile(0.7)), lambda levels: [levels / 10]),
    "group garrote": _call(_switched_by_group, lambda levels: [-levels], _offsets),
    "multitask garrote": _call(_switched_together, lambda levels: [-levels], _offsets),
}
# By default one method for each of the three kernels is tested, and `make thorough` tests the rest.
EVERY_METHOD = quick(PATHS, "lasso", "garrote", "sbr")
# These take the same routes as "poisson", so the costliest tests of a route leave them out.
LIKE_POISSON = ("tweedie", "negative binomial")
DIFFERENTIABLE = [name for name in PATHS if name != "quantile"]
WITH_OFFSETS = ("poisson", *LIKE_POISSON)
LIKELIHOODS = ("logistic", *WITH_OFFSETS, "cox", "logistic garrote")
DIRECT = ("ridge", "signal", "omp", "forward", "sbr")


ESTIMATORS = {
    "lasso": sj.Lasso(0.1, standardize=True, tol=1e-5),
    "garrote": sj.VariationalGarrote(-3.0),
    "greedy": sj.GreedySubset(size=3),
    "ridge": sj.Ridge(1.0, standardize=True),
    "logistic": sj.LogisticLasso(0.03, standardize=True, tol=1e-5),
    "group": sj.GroupLasso([0, 0, 1, 1, 2, 2], 0.1, standardize=True, tol=1e-5),
    "fused": sj.FusedLasso(0.1, tol=1e-5),
    "mean field": sj.SpikeSlab("mean_field", -2.0),
    "exact": sj.SpikeSlab("exact", -2.0, g=40),
    "susie": sj.SuSiE(3),
    "em": sj.SpikeSlab("em", -2.0, g=40),
    "poisson": sj.PoissonLasso(0.1, standardize=True, tol=1e-5),
    "cox": sj.CoxLasso(0.05, standardize=True, tol=1e-5),
    "multinomial": sj.LogisticLasso(0.05, standardize=True, tol=1e-5),
    "mcp": sj.Lasso(0.1, penalty="mcp", standardize=True, tol=1e-5),
    "huber": sj.Lasso(0.1, loss="huber", standardize=True, tol=1e-5),
    "logistic garrote": sj.LogisticGarrote(-3.0),
    "sampler": sj.SpikeSlab("sample", -2.0),
    "horseshoe": sj.Horseshoe(),
    "shrinkage": sj.AdaptiveShrinkage(),
    "probit": sj.AdaptiveShrinkageClassifier(),
    "multitask": sj.MultiTaskLasso(0.1, standardize=True, tol=1e-5),
    "gamma": sj.Lasso(0.05, loss="gamma", standardize=True, tol=1e-5),
    "quantile": sj.Lasso(0.05, loss=sj.Quantile(0.7), standardize=True, tol=1e-5),
    "debiased": sj.DebiasedLasso(alpha=0.1),
    "group garrote": sj.VariationalGarrote(-3.0, feature_groups=[0, 0, 1, 1, 2, 2]),
    "multitask garrote": sj.MultiTaskGarrote(-3.0),
}
SAMPLERS = ("sampler", "horseshoe", "shrinkage", "probit")
CLASSIFIERS = ("logistic", "multinomial", "logistic garrote", "probit")
OTHER_LOSSES = (*CLASSIFIERS, "poisson", "gamma", "cox", "multitask", "multitask garrote")
EVERY_ESTIMATOR = quick(ESTIMATORS, "lasso", "garrote", "greedy", "ridge", "logistic", "susie")


def outcome(name, y):
    """Numbers as the kind of y that an estimator takes, row by row."""
    if name not in OTHER_LOSSES:
        return y
    y = np.nan_to_num(np.asarray(y, float)).clip(-20, 20)
    if name.startswith("multitask"):
        return np.c_[y, 1 - 2 * y]
    if name == "cox":
        return np.rec.fromarrays([np.floor(7 * y) % 5 > 0, 20 - y], names="event,time")
    if name in ("poisson", "gamma"):
        return np.exp(y / 3) if name == "gamma" else np.exp(y / 3).round()
    return 10 + np.digitize(y, [-1, 1]) if name == "multinomial" else y > 0


def exact(name):
    """The path function, at a tolerance that leaves little but rounding."""
    tol = 1e-9 if name.endswith("garrote") or name in ("spike and slab", "susie") else 1e-12
    if not jax.config.jax_enable_x64:
        tol = (
            1e-3
            if tol > 1e-12
            else 1e-5
            if name in ("logistic", "fused", *WITH_OFFSETS, "cox", "huber", "quantile")
            else 1e-6
        )
    return functools.partial(PATHS[name], **{} if name in DIRECT else {"tol": tol})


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
