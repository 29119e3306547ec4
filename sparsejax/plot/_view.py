"""What `sj.plot` reads from a fit: one target of an estimator or of a result, with its features' names."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sparsejax.core.result import Path
from sparsejax.core.status import Status
from sparsejax.engines.posterior.credible_sets import pure_sets
from sparsejax.genetics.genotypes import Genotypes


class View(NamedTuple):
    """One target of an estimator or a result."""

    fit: Any
    path: Any  # In NumPy, or None if the estimator has none.
    index: Any  # Picks the target from a fitted attribute.
    title: str
    names: Any
    variants: pd.DataFrame | None
    by_class: int | None  # Picks the class from the coefficients, if there are several.
    sets: list[np.ndarray]  # The members of each credible set that the fit holds.

    @classmethod
    def of(cls, fit: Any, target: Any, features: Any) -> "View":
        if isinstance(fit, BaseEstimator) and hasattr(fit, "summary"):
            check_is_fitted(fit)
            classes = fit.coef_.ndim > fit.support_.ndim
            whole, shape = getattr(fit, "path_", None), fit.coef_.shape
        elif isinstance(fit, Path) and fit.coef.ndim in (2, 3):
            classes = fit.coef.ndim > fit.support.ndim
            whole, shape = fit, fit.coef.shape[1:] if classes else fit.coef.shape[:-2] + fit.coef.shape[-1:]
        else:
            raise TypeError(
                f"Cannot plot this {type(fit).__name__}. Pass a fitted sparsejax estimator (of a pipeline, "
                "its last step) or the result of a path function (of a vmap, one element)."
            )
        index: Any = ()
        title = ""
        if len(shape) == 2:
            known = None if isinstance(fit, Path) else fit._row_labels()[1]
            labels = [] if known is None else list(known)
            if target in labels:
                target = labels.index(target)
            index = position("target", 0 if target is None else target, shape[0], labels)
            title = str(labels[index]) if labels else f"{'class' if classes else 'target'} {index}"
        elif target not in (None, 0):
            raise ValueError(f"target is {target!r}, but the fit has one target. Drop it.")
        if features is None:
            names, variants = getattr(fit, "_names", None), getattr(fit, "variants_", None)
        elif isinstance(features, Genotypes):  # Covariates come last, and get a row with no position.
            names, variants = features._labels.names, features.variants.reindex(range(features.shape[1]))
        else:
            names, variants = np.asarray(features), None
        if names is not None and names.shape != shape[-1:]:
            raise ValueError(
                f"features has shape {names.shape}. Pass {shape[-1]} names, or the fitted Genotypes."
            )
        # These need not have an axis of targets.
        whole = whole and dataclasses.replace(whole, _fill=None, _fingerprints=None)
        by_class, index = (index, ()) if classes else (None, index)
        one = jax.tree.map(lambda field: np.asarray(field)[index], whole)
        if classes and one is not None:
            one = dataclasses.replace(one, coef=one.coef[:, by_class])
        held = hasattr(fit, "_sets") or hasattr(fit, "_reduced")
        sets = [members for members, _ in pure_sets(fit._rankings()[index or 0], 0.95, 0.5)] if held else []
        return cls(fit, one, index, title, names, variants, by_class, sets)

    @property
    def kind(self) -> str:
        return type(self.fit).__name__

    @property
    def solved(self) -> np.ndarray:
        return np.isin(self.path.status, (Status.CONVERGED, Status.MAX_STEPS, Status.ILL_CONDITIONED))

    def solved_rows(self, usable: Any = True) -> np.ndarray:
        rows = np.flatnonzero(self.solved & usable)
        if not len(rows):
            found = ", ".join(Status(status).name for status in np.unique(self.path.status))
            raise ValueError(f"No point of the path is a solution (its status is {found}). See sj.Status.")
        return rows

    @property
    def spread(self) -> Any:
        """Each column's standard deviation, which a result does not know."""
        return self.fit._spread[self.index or 0] if hasattr(self.fit, "_spread") else 1

    def name(self, feature: int) -> str:
        # Matplotlib would take dollar signs for mathematics.
        return f"x{feature}" if self.names is None else str(self.names[feature]).replace("$", r"\$")

    def group(self, feature: int) -> str:
        """The name of its group, or else its own."""
        labels = getattr(self.fit, "_group_labels", None)
        return self.name(feature) if labels is None else str(labels[feature]).replace("$", r"\$")

    def fitted(self, name: str) -> Any:
        value = getattr(self.fit, name, None)
        index = self.by_class if name == "coef_" and self.by_class is not None else self.index
        return None if value is None else np.asarray(value)[index]


def position(name: str, value: Any, count: int, labels: Any = ()) -> int:
    if not (isinstance(value, int | np.integer | jax.Array) and -count <= value < count):
        choices = f", or one of {labels}" if labels else ""
        raise ValueError(f"{name} is {value!r}. Pass a position from 0 to {count - 1}{choices}.")
    return int(value) % count
