"""The lasso for counts as a scikit-learn estimator."""

from sparsejax.data import outcomes
from sparsejax.estimators.common.model import Regressor, options
from sparsejax.estimators.common.penalized import LassoOptions
from sparsejax.estimators.common.tuned import TunedEstimator


@options
class PoissonLasso(Regressor, LassoOptions, TunedEstimator):
    """Poisson regression with a lasso or elastic-net penalty. The coefficients are logarithms of rate ratios.

    Cross-validation and the criteria use the deviance.

    >>> import sparsejax as sj
    >>> model = sj.PoissonLasso(alpha=0, tol=1e-8).fit([[0.0], [0], [1], [1]], [1, 3, 5, 7])
    >>> model.summary()["rate_ratio"].round(2).tolist()
    [3.0]
    """

    _outcome = outcomes.COUNTS
