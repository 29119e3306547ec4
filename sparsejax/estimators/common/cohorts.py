"""What an estimator remembers of the genotypes that it was fitted on, and how it scores another cohort."""

from typing import Any

import numpy as np
import pandas as pd

from sparsejax.core.designs.placing import product
from sparsejax.estimators.common import reporting
from sparsejax.genetics.genotypes import Genotypes
from sparsejax.genetics.labels import UNKNOWN
from sparsejax.genetics.matching import match_variants, require_matches


def remember(G: Any) -> dict[str, Any]:
    """The fitted attributes that name the columns."""
    return {"_variants": G._labels.variants, "feature_names_in_": G._labels.names}


def variant_frame(model: Any, features: np.ndarray) -> pd.DataFrame:
    """A row for each of these features. A covariate's holds only its name."""
    rows = np.flatnonzero(features < len(model._variants["id"]))
    table = {
        name: pd.Series(column[features[rows]], rows, "Int64" if name == "position" else object)
        for name, column in model._variants.items()
    }
    table["id"] = pd.Series(model.feature_names_in_[features], dtype=object)
    return pd.DataFrame(table, pd.RangeIndex(len(features)))


def locate_columns(model: Any, G: Genotypes, selected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each fitted column is in G, or −1, and whether G counts its other allele."""
    count, covariates = len(_fitted_variants(model)["id"]), G._labels.covariates
    matches = match_variants(model._variants, G._labels.variants)
    require_matches(model._variants, G._labels.variants, matches, selected[:count])
    place, swapped = np.where(matches.found, matches.place, -1), matches.found & matches.swapped
    wanted = list(model.feature_names_in_[count:])
    if absent := [name for name in wanted if name not in covariates]:
        raise ValueError(f"X lacks the covariates {absent}. Add them with X.with_covariates(table).")
    more = [G.shape[1] - len(covariates) + covariates.index(name) for name in wanted]
    return np.append(place, np.array(more, int)), np.pad(swapped, (0, len(more)))


def score(model: Any, G: Genotypes, tolerant: bool) -> np.ndarray:
    """`G @ model.coef_.T`, with G's columns matched to the model's by name and allele.

    The coefficients are rearranged to suit G, so that its calls are neither copied nor recoded.
    """
    _fitted_variants(model)
    coef, fill = np.atleast_2d(model.coef_).astype(np.float64), model._fill
    place, swapped = locate_columns(model, G, _selected(model) & (not tolerant))
    found = place >= 0
    # A variant that was not selected may still have a small effect. If absent, it is missing in everyone.
    constant = (coef * fill)[:, ~found].sum(axis=1) + 2 * coef[:, swapped].sum(axis=1)
    moved, moved_fill = np.zeros((2, len(coef), G.shape[1]))
    moved[:, place[found]] = np.where(swapped, -coef, coef)[:, found]
    moved_fill[:, place[found]] = np.where(swapped, 2 - fill, fill)[:, found]
    scores = product(G, moved[:, None], moved_fill)[:, 0].T + constant
    return scores.reshape(len(G), *model.coef_.shape[:-1])


def match_table(model: Any, G: Genotypes) -> pd.DataFrame:
    variants = _fitted_variants(model)
    if not isinstance(G, Genotypes):
        raise TypeError(f"G is a {type(G).__name__}. Pass sj.Genotypes, which name their variants.")
    matches, count = match_variants(variants, G._labels.variants), len(variants["id"])
    more = {
        "selected": _selected(model)[:count],
        "match": matches.verdict,
        "column": np.where(matches.found, matches.place, -1),
    }
    return variant_frame(model, np.arange(count)).assign(**more)


def score_table(model: Any) -> pd.DataFrame:
    """Every variant that has an effect, however small."""
    variants = _fitted_variants(model)
    coef = np.atleast_2d(model.coef_)[:, : len(variants["id"])]
    used = coef.any(axis=0)
    unnamed = (variants["id"] == UNKNOWN) | pd.Index(variants["id"]).duplicated(keep=False)
    if len(rows := np.flatnonzero(used & (unnamed | (variants["counted_allele"] == UNKNOWN)))):
        raise ValueError(
            f"A score file finds a variant by its id and allele, and {len(rows)} have no id of their own or "
            f"no counted allele, such as {variants['id'][rows[0]]!r} in column {rows[0]}. Name them, as "
            "plink2 --set-all-var-ids does, and fit again."
        )
    names = model._row_labels()[1] if model.coef_.ndim == 2 else ["coef"]
    names = (
        [f"coef_{row}" for row in range(len(coef))]
        if names is None
        else ["_".join(str(name).split()) for name in names]
    )
    table = pd.DataFrame({name: variants[name][used] for name in ("id", "counted_allele")})
    return pd.concat([table, pd.DataFrame(coef.T[used], columns=names)], axis=1)


def _selected(model: Any) -> np.ndarray:
    return np.atleast_2d(model.support_).sum(axis=0) > 0


def _fitted_variants(model: Any) -> dict[str, np.ndarray]:
    if not hasattr(model, "_fill"):
        remedy = (
            "Its coefficients are in standard deviations."
            if hasattr(model, "_variants")
            else "It knows no variants."
        )
        raise ValueError(
            f"The model was not fitted on sj.Genotypes. {remedy} Fit it on those, or use predict on an array."
        )
    return model._variants


def warn_of_bare_calls(X: np.ndarray) -> None:
    """Warn if X holds allele counts and one negative code. Counts centred as −1, 0 and 1 have no 2."""
    if X.dtype != np.int8 or X.max() != 2 or (code := X.min()) >= 0:
        return
    if not any(((rows < 0) & (rows != code)).any() for rows in np.array_split(X, 1 + X.size // 2**24)):
        reporting.warn(
            f"X looks like genotype calls with {code} for a missing call, which would be taken as a count. "
            "Pass sj.Genotypes(X), or X.astype('float32') if the values are meant."
        )
