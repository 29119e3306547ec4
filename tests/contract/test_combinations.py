"""Every loss with every penalty and option: it has its effect, or is refused with a remedy.

`python -m tests.contract.test_combinations` prints the table that docs/lasso.md must hold.
"""

import functools
from pathlib import Path

import numpy as np
import pytest

import sparsejax as sj
from tests.contract.methods import outcome

X, Y, _ = sj.datasets.make_regression(80, 6, effects=[1, -1, 0.7, 0, 0, 0], noise=1.5)
LOSSES = {
    "squared": (sj.Lasso, Y, 0.3),
    "huber": (functools.partial(sj.Lasso, loss=sj.Huber(1.0)), Y, 0.13),
    "multitask": (sj.MultiTaskLasso, np.c_[Y, X[:, 0] + Y], 0.45),
    "logistic": (sj.LogisticLasso, outcome("logistic", Y), 0.07),
    "multinomial": (sj.LogisticLasso, outcome("multinomial", Y), 0.09),
    "poisson": (sj.PoissonLasso, outcome("poisson", Y), 0.15),
    "negative_binomial": (
        functools.partial(sj.Lasso, loss=sj.NegativeBinomial(0.1)),
        outcome("poisson", Y),
        0.15,
    ),
    "gamma": (functools.partial(sj.Lasso, loss="gamma"), outcome("gamma", Y), 0.1),
    "cox": (sj.CoxLasso, outcome("cox", Y), 0.12),
}
# The estimator's options, and what must then be true of its coefficients and those of the plain lasso.
OPTIONS = {
    "`l1_ratio`": ({"l1_ratio": 0.01}, lambda coef, plain: coef[plain == 0].any()),
    "MCP, SCAD": ({"penalty": "mcp"}, lambda coef, plain: abs(coef).max() > abs(plain).max()),
    "groups": ({"feature_groups": [0, 1, 2] * 2}, lambda coef, plain: coef[..., [0, 1, 3, 4]].all()),
    "that overlap": ({"feature_groups": [[0, 3, 4], [1, 4, 5]]}, lambda coef, plain: coef[..., 3:].all()),
    "`penalty_factor`": ({"penalty_factor": [np.inf] + [1] * 5}, lambda coef, plain: not coef[..., 0].any()),
    "bounds": ({"lower": -0.05, "upper": 0.05}, lambda coef, plain: abs(coef).max() == pytest.approx(0.05)),
    "`offset`": ({}, lambda coef, plain: (coef[..., 0] < plain[..., 0] - 0.1).any()),
    "`relax`": ({"relax": True}, lambda coef, plain: abs(coef).sum() > abs(plain).sum()),
}
HEADER = f"| `loss` | {' | '.join(OPTIONS)} |\n{'| --- ' * (1 + len(OPTIONS))}|"


def row(loss):
    (estimator, y, alpha), cells = LOSSES[loss], []
    plain = estimator(alpha=alpha).fit(X, y, offset=0 * offset_for(loss)).coef_
    for name, (options, holds) in OPTIONS.items():
        try:
            model = estimator(alpha=alpha, **options).fit(
                X, y, offset=(name == "`offset`") * offset_for(loss)
            )
        except ValueError as error:
            assert " Drop " in str(error)
            cells.append("no")
        else:
            assert model.path_.converged.all() and holds(model.coef_, plain), (loss, name)
            cells.append("yes")
    return f'| `"{loss}"` | {" | ".join(cells)} |'


def offset_for(loss):
    return np.multiply.outer(X[:, 0], {"multitask": [0.5, 0.5], "multinomial": [-0.5, 0, 0.5]}.get(loss, 0.5))


@pytest.mark.thorough
@pytest.mark.parametrize("loss", LOSSES)
def test_the_manual_says_what_goes_with_each_loss(loss):
    manual = (Path(__file__).parents[2] / "docs/lasso.md").read_text()
    assert HEADER in manual and row(loss) in manual


if __name__ == "__main__":
    print(HEADER, *map(row, LOSSES), sep="\n")
