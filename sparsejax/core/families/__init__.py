"""Losses. Engines, criteria and cross-validation ask a `Family`, so a new loss is one more class here."""

from sparsejax.core.families.base import Family
from sparsejax.core.families.cox import Cox
from sparsejax.core.families.multinomial import Multinomial
from sparsejax.core.families.rowwise import Logistic, Poisson, Squared

FAMILIES: dict[str, Family] = {
    "squared": Squared(),
    "logistic": Logistic(),
    "poisson": Poisson(),
    "multinomial": Multinomial(),
    "cox": Cox(),
}
