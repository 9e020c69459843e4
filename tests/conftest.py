import os

import future_jax
import jax
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--setting",
        choices=["strict", "users", "untuned", "future"],
        default="strict",
        help="users: JAX's defaults and large batches. untuned: JAXVEC_TUNING=0. "
        "future: a JAX with none of the insides that jaxvec uses.",
    )


def pytest_configure(config):
    setting = config.getoption("setting")
    if setting != "users":
        # The library must work under JAX's strictest settings, and with several devices about.
        jax.config.update("jax_num_cpu_devices", 8)
        jax.config.update("jax_numpy_dtype_promotion", "strict")
        jax.config.update("jax_numpy_rank_promotion", "raise")
    if setting == "untuned":
        os.environ["JAXVEC_TUNING"] = "0"
    if setting == "future":
        future_jax.pretend()


@pytest.fixture(scope="session")
def copies(request):
    """How often the contract suite repeats its lanes. Flags are packed from 128 lanes on."""
    return 45 if request.config.getoption("setting") == "users" else 1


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
    is_marked = request.node.get_closest_marker("optimized") is not None
    optimized = is_marked or request.config.getoption("setting") == "users"
    jax.config.update("jax_disable_most_optimizations", not optimized)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(not optimized)  # For child processes.
    yield
    jax.clear_caches()
