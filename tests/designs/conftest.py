import jax
import pytest


@pytest.fixture(autouse=True, scope="module")
def _quick_compiling():
    """The problems are tiny and their programs many, so optimising machine code would not pay."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
