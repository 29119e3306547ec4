"""The pieces that need no solver."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparsejax import Status
from sparsejax.inference import stability


@given(st.lists(st.integers(0, 9), min_size=4, max_size=40), st.booleans(), st.integers(0, 99))
def test_halves_are_equal_and_complementary(labels, grouped, seed):
    groups = np.array([*labels, 10, 11, 12, 13])
    present = groups != 0
    halves = stability.half_samples(present, groups if grouped else None, 3, np.random.RandomState(seed))
    units = groups if grouped else np.arange(len(groups))
    assert halves.shape == (6, len(groups)) and not halves[:, ~present].any()
    for first, second in halves.reshape(3, 2, -1):
        assert len(set(units[first])) == len(set(units[second])) == len(set(units[present])) // 2
        assert not set(units[first]) & set(units[~first]) and not (first & second).any()


@given(st.integers(20, 10**6), st.floats(0.55, 1))
def test_the_default_size_is_the_largest_with_a_bound_of_one(features, threshold):
    size = stability.size_for_one_error(features, threshold)
    bounds = [stability.false_selection_bound(q, features, threshold) for q in (size, size + 1)]
    assert bounds[0] <= 1 + 1e-9 and bounds[1] > 1


SOLVED, OVER, DENSE = Status.CONVERGED, Status.MAX_SIZE, Status.TOO_DENSE


@pytest.mark.parametrize(
    ("points", "expected"),
    [
        ([([0, 0, 0, 0], SOLVED), ([1, 0, 0, 0], SOLVED), ([2, 0, 1, 0], SOLVED)], {0, 2}),
        ([([1, 0, 0, 0], SOLVED), ([1, 2, 0, 3], SOLVED), ([0, 9, 9, 0], OVER)], {0, 3}),
        ([([0, 1, 0, 2], OVER), ([0, 0, 0, 0], OVER), ([1, 0, 1, 0], SOLVED)], {1, 3}),
        ([([0, 0, 0, 0], SOLVED), ([0, 1, 0, 0], SOLVED), ([1, 0, 1, 1], DENSE)], {1}),
    ],
    ids=["fits", "outgrows the cap", "starts over the cap", "interpolates"],
)
def test_a_path_gives_its_first_two_features(points, expected):
    effect, status = map(np.array, zip(*points, strict=True))
    assert set(stability.first_features(effect != 0, effect, status, 2)) == expected
