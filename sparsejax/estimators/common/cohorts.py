"""What an estimator remembers of the genotypes that it was fitted on, and how it scores another cohort."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from sparsejax.core.arguments import check_choice
from sparsejax.genetics import covariates, scoring
from sparsejax.genetics.genotypes import Genotypes
from sparsejax.genetics.matching import why_unmatched


class OnGenotypes:
    """What a model can do once it has been fitted on genotypes."""

    def genetic_score(self: Any, G: Genotypes, *, absent: str = "error") -> pd.Series | pd.DataFrame:
        """The variants' part of the linear predictor, by sample id. G needs no covariates.

        It is the sum of each coefficient times its count, with no intercept. With many targets or classes it
        is a frame, with a column for each. Variants are matched, and `absent` is read, as in `predict`.
        """
        check_is_fitted(self)
        check_choice("absent", absent, ("error", "mean"))
        scores = scoring.score(_genotypes(G), weights_of(self), absent == "mean")
        index = None if G._ids is None else pd.Index(G._ids["iid"], name="iid")
        if self.coef_.ndim == 1:
            return pd.Series(scores[:, 0], index, name="genetic_score")
        return pd.DataFrame(scores, index, self._row_labels()[1])

    def write_scores(self: Any, file: Any) -> None:
        """Write every variant's coefficient, for `plink2 --score file 1 2 header-read cols=+scoresums`.

        The columns are the id, the counted allele, and the coefficient for each target or class; for T of
        those, add `--score-col-nums 3-{2 + T}`. The intercept and any covariates are not in the file.
        """
        check_is_fitted(self)
        weights = weights_of(self)
        names = self._row_labels()[1] if self.coef_.ndim == 2 else ["coef"]
        numbered = [f"coef_{row}" for row in range(len(weights.coef))]
        scoring.write_scores(file, weights, numbered if names is None else names)

    def match(self: Any, G: Genotypes) -> pd.DataFrame:
        """What `predict` would make of each fitted variant in these genotypes.

        Beside each variant are `selected`, its `column` in G, or −1, and its `match`: "same", "swapped" (the
        other allele is counted), "flipped" (the other strand), "flipped and swapped", "absent", "other
        alleles", "other chromosome", "strand unknown" or "ambiguous".
        """
        check_is_fitted(self)
        weights = weights_of(self)
        matches = scoring.match_cohort(_genotypes(G), weights)
        return variant_frame(self, np.arange(len(matches.place))).assign(
            selected=_selected(self), match=matches.verdict, column=np.where(matches.found, matches.place, -1)
        )

    @property
    def variants_(self: Any) -> pd.DataFrame:
        """After a fit on genotypes, each coefficient's variant. The frame is not part of a pickle."""
        return variant_frame(self, np.arange(len(self.feature_names_in_)))


def remember(G: Any) -> dict[str, Any]:
    """The fitted attributes that name the columns."""
    labels = G._labels
    coded = {"_coding": labels.coding, "_compared_with": covariates.references(labels.coding)}
    named = {"_variants": labels.variants, "feature_names_in_": labels.names}
    return named | coded | {"_autosomes": labels.autosomes}


def variant_frame(model: Any, features: np.ndarray) -> pd.DataFrame:
    """A row for each of these features. A covariate's holds only its name."""
    rows = np.flatnonzero(features < len(model._variants["id"]))
    table = {
        name: pd.Series(column[features[rows]], rows, "Int64" if name == "position" else object)
        for name, column in model._variants.items()
    }
    table["id"] = pd.Series(model.feature_names_in_[features], dtype=object)
    return pd.DataFrame(table, pd.RangeIndex(len(features)))


def score(model: Any, G: Genotypes, tolerant: bool) -> np.ndarray:
    """`G @ model.coef_.T`, with G's columns matched to the model's by name and allele."""
    weights = weights_of(model)
    count = len(weights.variants["id"])
    names, coding = list(model.feature_names_in_[count:]), getattr(model, "_coding", {})
    scores = scoring.score(G, weights, tolerant)
    scores += covariates.covariates_for(G, names, coding, tolerant) @ np.atleast_2d(model.coef_)[:, count:].T
    return scores.reshape(len(G), *model.coef_.shape[:-1])


def selected_columns(model: Any, G: Genotypes) -> np.ndarray:
    """Where each selected variant is in G."""
    weights = weights_of(model)
    matches, selected = scoring.match_cohort(G, weights), _selected(model)
    if (selected & ~matches.found).any():
        raise ValueError(why_unmatched(weights.variants, G._labels.variants, matches, selected * 1.0))
    return matches.place[selected]


def weights_of(model: Any) -> scoring.Weights:
    if not hasattr(model, "_fill"):
        named = hasattr(model, "_variants")
        remedy = "Its coefficients are in standard deviations." if named else "It knows no variants."
        raise ValueError(
            f"The model was not fitted on sj.Genotypes. {remedy} Fit it on those, or use predict on an array."
        )
    count, fields = len(model._variants["id"]), (model.coef_, model._fill, model._spread)
    coef, means, spread = (np.atleast_2d(field)[:, :count].astype(float) for field in fields)
    return scoring.Weights(model._variants, coef, means, spread, getattr(model, "_autosomes", None))


def _genotypes(G: Any) -> Genotypes:
    if not isinstance(G, Genotypes):
        raise TypeError(f"G is a {type(G).__name__}. Pass sj.Genotypes, which name their variants.")
    return G


def _selected(model: Any) -> np.ndarray:
    return np.atleast_2d(model.support_)[:, : len(model._variants["id"])].sum(axis=0) > 0
