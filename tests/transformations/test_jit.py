"""Under `jit` and `jax.export`: the same answers, one compilation, and warm starts that save steps."""

import jax
import numpy as np
import pytest

from tests.support import compilations
from tests.transformations.paths import DIRECT, PATHS, assert_same, exact, inputs


@pytest.mark.parametrize("name", PATHS)
def test_an_exported_program_serves_new_values_and_nothing_compiles_again(x64, name):
    path = exact(name)
    stored = jax.export.export(jax.jit(path))(inputs()).serialize()
    restored = jax.jit(jax.export.deserialize(stored).call)
    assert_same(restored(inputs()), path(inputs()))

    other = inputs(1) | {"levels": np.array([0.2, 0.9]), "share": np.array(0.4)}
    with compilations() as seen:
        found, expected = restored(other), path(other)
    assert seen == []
    assert_same(found, expected)


@pytest.mark.parametrize("name", [name for name in PATHS if name not in DIRECT])
def test_warm_starts_save_steps_inside_a_scan(x64, name):
    given = inputs()

    def fit(shift, init):
        return PATHS[name](given | {"y": given["y"] + shift * given["X"][:, 5]}, init=init, tol=1e-8)

    def step(previous, shift):
        path = fit(shift, previous)
        return path, path

    last, paths = jax.lax.scan(step, fit(0.0, None), np.array([1e-5, 2e-5]))
    cold = fit(2e-5, None)
    assert paths.converged.all()
    assert last.steps.sum() < cold.steps.sum()
    np.testing.assert_allclose(last.coef, cold.coef, atol=2e-3)
