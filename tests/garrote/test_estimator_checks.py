import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import sparsejax as sj
from tests.support import DENSEST


@pytest.mark.filterwarnings(DENSEST, "ignore:sample_weight is not whole")
@parametrize_with_checks([sj.VariationalGarrote()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
