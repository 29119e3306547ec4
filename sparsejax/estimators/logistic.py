"""The lasso for classes as a scikit-learn estimator."""

from sparsejax.estimators.common.classifier import Classifier
from sparsejax.estimators.common.model import options
from sparsejax.estimators.common.penalized import LassoOptions
from sparsejax.estimators.common.tuned import TunedEstimator


@options
class LogisticLasso(Classifier, LassoOptions, TunedEstimator):
    """Logistic regression with a lasso or elastic-net penalty, for any labels.

    For two classes the coefficients are log-odds of `classes_[1]`. For K more, `coef_` is (K, D) and sums to
    0 over the classes, and a feature is in or out for all of them. Cross-validation uses stratified folds and
    the log-loss, and the criteria use the deviance.

    >>> import sparsejax as sj
    >>> model = sj.LogisticLasso(alpha=0.1).fit([[0], [1], [2], [3]], ["case", "case", "control", "control"])
    >>> model.predict([[0], [3]]).tolist()
    ['case', 'control']
    """
