"""Requests that would use up the memory, or hang, are refused at once."""

import os
import subprocess
import sys

import numpy as np
import pytest
from sklearn.model_selection import LeaveOneOut, ShuffleSplit

import sparsejax as sj
from tests.support import retune

X, Y, _ = sj.datasets.make_regression(200, 12, effects=3)

FORKS = """
import os, signal, warnings
import jax.numpy as jnp, sparsejax as sj
warnings.filterwarnings("ignore", ".*fork")
X, y = [[0], [2], [4], [6]], [1, 5, 9, 13]

def in_child(work):
    if os.fork():
        return os.wait()
    signal.alarm(120)
    try:
        print(round(float(work()), 3), flush=True)
    except RuntimeError as error:
        print("spawn" * ('"spawn"' in str(error)), flush=True)
    os._exit(0)

def slope():
    return sj.ridge_path(X, y, 20).coef[0, 0]

in_child(slope)
model = sj.Ridge(20).fit(X, y)
in_child(slope)
in_child(lambda: sj.Lasso().fit(X * 2, y * 2))
in_child(lambda: sj.Operator(jnp.cumsum, (4, 4)))
in_child(lambda: model.predict([[5]])[0])
print(round(float(slope()), 3))
"""


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (sj.Lasso(alphas=10**9), "alphas asks for 1,000,000,000 points"),
        (sj.Ridge(alphas=np.ones(100_001)), "alphas asks for 100,001 points"),
        (sj.VariationalGarrote(gammas=10**7), "gammas asks for"),
        (sj.StabilitySelection(sj.Lasso(alphas=10**9), max_size=3), "alphas asks for"),
        (sj.GreedySubset(max_size=10**9), "max_size asks for"),
        (sj.SuSiE(effects=10**6), "effects is 1,000,000. Pass at most"),
        (sj.AdaptiveShrinkage(chains=10**5), "chains is 100,000"),
        (sj.Horseshoe(chains=10**5, draws=4), "chains is 100,000"),
        (sj.SpikeSlab("sample", draws=10**10), "draws is"),
    ],
)
def test_a_count_past_its_limit_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 200}, "Making 200 folds of 200 rows"),
        ({"cv": LeaveOneOut()}, "Making 200 folds of 200 rows"),
        ({"cv": ShuffleSplit(10**9)}, "Making 1,000,000,000 folds"),
        ({"alphas": 100}, "Scoring 100 models"),
    ],
)
def test_folds_and_scores_that_have_no_room_are_refused(monkeypatch, options, message):
    retune(monkeypatch, memory_bytes=4e5)
    with pytest.raises(MemoryError, match=message):
        sj.Ridge(**options).fit(X, Y)


@pytest.mark.thorough
@pytest.mark.skipif(not hasattr(os, "fork"), reason="It needs fork.")
def test_a_forked_child_fits_until_jax_has_started_and_then_only_predicts():
    done = subprocess.run([sys.executable, "-c", FORKS], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["1.0", "spawn", "spawn", "spawn", "9.0", "1.0"]
