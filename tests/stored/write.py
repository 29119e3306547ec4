"""Store every kind of estimator and result: `python -m tests.stored.write`.

Run it when what is stored changes, under a new version number. Never replace an earlier file.
"""

import pickle
from pathlib import Path

import numpy as np

import sparsejax as sj
from tests.contract.methods import PATHS, inputs
from tests.stored.genome import write_genome


def everything():
    """By name: the object, an input, and what it predicts for that."""
    given = inputs(dtype=np.float32)
    X, y = given["X"], given["y"]
    alphas = [3, 1, 0.3]
    calls = np.where(X > 4, -1, X.round().clip(0, 2)).astype(np.int8)
    cohort = sj.Genotypes(calls).with_covariates({"age": np.arange(len(y))})
    # A frame would be pickled in one version of pandas's format.
    records = np.rec.fromarrays([X[:, 0], list("abc") * 8], names="x,site")
    fits = {
        "garrote": (sj.VariationalGarrote(gammas=[-9, -3, -1]), X, y),
        "lasso": (sj.Lasso(alphas=alphas, relax=True), X, y),
        "logistic": (sj.LogisticLasso(0.05), X, np.where(y > y.mean(), "case", "control")),
        "ridge, two targets": (sj.Ridge(1.0), X, np.c_[y, -y]),
        "group": (sj.GroupLasso(list("aabbacdd"), 1.0), X, y),
        "fused": (sj.FusedLasso(1.0), X, y),
        "greedy": (sj.GreedySubset(), X, y),
        "greedy on genotypes": (sj.GreedySubset(size=2), cohort, y),
        "exact": (sj.SpikeSlab("exact", -1.0), X, y),
        "mean field": (sj.SpikeSlab("mean_field", -1.0), X, y),
        "stability": (sj.StabilitySelection(sj.GreedySubset(), max_size=3, pairs=3), X, y),
        "susie": (sj.SuSiE(3), X, y),
        "sampled": (sj.SpikeSlab("sample", -1.0, chains=4, draws=500), X, y),
        "horseshoe": (sj.Horseshoe(chains=2, draws=200), X, y),
        "shrinkage": (sj.AdaptiveShrinkage(), cohort, y),
        "probit": (sj.AdaptiveShrinkageClassifier(), X, y > y.mean()),
        "polygenic": (sj.VariationalGarrote(-3.0, polygenic=True), cohort, y),
        "logistic garrote": (sj.LogisticGarrote(-2.0), X, y > y.mean()),
        "classes": (sj.LogisticLasso(0.05), X, np.array(list("abc"))[y.argsort().argsort() // 8]),
        "huber": (sj.Lasso(0.3, loss="huber"), X, y),
        "mcp": (sj.Lasso(0.3, penalty="mcp"), X, y),
        "multitask": (sj.MultiTaskLasso(0.3), X, np.c_[y, y**2]),
        "grouped garrote": (sj.VariationalGarrote(-2.0, feature_groups=list("aabbacdd")), X, y),
        "multitask garrote": (sj.MultiTaskGarrote(-2.0), X, np.c_[y, np.where(y > 3, np.nan, y**2)]),
        "poisson": (sj.PoissonLasso(0.3), X, (y**2 / 20).round()),
        "cox": (sj.CoxLasso(0.1), X, np.rec.fromarrays([y > 2, y**2], names="event,time")),
        "tweedie": (sj.Lasso(0.1, loss=sj.Tweedie(1.5)), X, y**2),
        "negative binomial": (sj.Lasso(0.1, loss="negative_binomial"), X, (y**2 / 20).round()),
        "quantile": (sj.Lasso(0.05, loss=sj.Quantile(0.75)), X, y),
        "debiased": (sj.DebiasedLasso(), X, y),
        "prevalence": (sj.AdaptiveShrinkageClassifier(prevalence=0.3), X, y > y.mean()),
        "categories": (sj.Ridge(1.0), records, y),
        "components": (
            sj.Ridge(1.0),
            cohort.with_components(2, prune=False).with_covariates({"sex": list("fm") * 12}),
            y,
        ),
    }
    stored = {name: (model.fit(X, y), X) for name, (model, X, y) in fits.items()}
    stratified = sj.CoxLasso(0.1, ties="efron").fit(*fits["cox"][1:], strata=records["site"], entry=y**2 / 2)
    stored["cox with strata"] = stratified, X
    survey = sj.Lasso(l1_ratio=[0.5, 1], cv=2).fit(records, y, sample_weight=np.linspace(500, 3000, len(y)))
    stored["survey"] = survey, records
    stored["annotated"] = sj.AdaptiveShrinkage(annotations={"odd": np.arange(8) % 2}).fit(X, y), X
    stored |= {
        f"{name} path": (path(given), np.eye(24) if name == "signal" else X) for name, path in PATHS.items()
    }
    return {name: (fit, X, np.asarray(fit.predict(X))) for name, (fit, X) in stored.items()}


if __name__ == "__main__":
    stored = everything()
    with Path(__file__).with_name(f"{sj.__version__}.pickle").open("xb") as file:
        pickle.dump(stored, file)
    write_genome()
