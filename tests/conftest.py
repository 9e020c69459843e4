import os

import jax
import pytest
from hypothesis import settings

# The library must work under JAX's strictest settings, and with more than one device about.
jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=["same_step", "next_step", "disabled"])
def mode(request):
    return request.param


@pytest.fixture(params=["pure", "host"])
def backend(request):
    return request.param


@pytest.fixture
def x64():
    # The global setting, unlike the context manager, also holds on XLA's callback threads.
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


@pytest.fixture
def lenient():
    """JAX's default promotion rules, for code that is written as users write it."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


@pytest.fixture(autouse=True, scope="module")
def compiling(request):
    """Most tests take few steps, so they skip LLVM's optimizer, which is half of their time."""
    optimized = request.node.get_closest_marker("optimized") is not None
    jax.config.update("jax_disable_most_optimizations", not optimized)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(not optimized)  # For child processes.
    yield
    jax.clear_caches()
