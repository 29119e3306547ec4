"""The losses. Engines, criteria and cross-validation ask a `Loss`, so a new one is one more class."""

from typing import Any

from sparsejax.core.arguments import check_choice
from sparsejax.core.loss import Loss
from sparsejax.losses.cox import Cox
from sparsejax.losses.huber import Huber
from sparsejax.losses.multinomial import Multinomial
from sparsejax.losses.multitask import MultiTask
from sparsejax.losses.negative_binomial import NegativeBinomial
from sparsejax.losses.rowwise import Logistic, Poisson, Squared
from sparsejax.losses.tweedie import Tweedie

LOSSES: dict[str, Loss] = {
    "squared": Squared(),
    "logistic": Logistic(),
    "poisson": Poisson(),
    "negative_binomial": NegativeBinomial(),
    "gamma": Tweedie(2),
    "multinomial": Multinomial(),
    "cox": Cox(),
    "huber": Huber(),
    "multitask": MultiTask(),
}


def as_loss(loss: Any) -> Loss:
    """A caller's `loss`, which is a name or an instance."""
    if isinstance(loss, Loss):
        return loss
    check_choice("loss", loss, LOSSES)
    return LOSSES[loss]
