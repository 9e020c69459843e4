import jax
import pytest


@pytest.fixture(autouse=True, scope="module")
def quick_compiles():
    """These envs are large and take only a few steps, so compiling is nearly all of the time."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
