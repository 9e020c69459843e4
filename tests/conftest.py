import gc
import os
from functools import partial

import future_jax
import jax
import pytest
import variants
from hypothesis import settings
from jax._src import compiler

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--all-cases", action="store_true", help="also run the variants of each test")
    parser.addoption(
        "--setting",
        choices=["strict", "users", "untuned", "future", "accelerator"],
        default="strict",
        help="users: JAX's defaults and large batches. untuned: JAXVEC_TUNING=0. "
        "future: a JAX with none of the insides that jaxvec uses. "
        "accelerator: a GPU's code, on any device, with large batches.",
    )


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    is_default = config.getoption("setting") == "strict"
    if not is_default:
        # The default setting has run every combination of these.
        for item in items:
            if item.originalname == "test_wrapper_follows_the_model":
                item.add_marker("sampled")
    if not config.getoption("all_cases"):
        left_out = set(variants.find(items, in_pairs=is_default))
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]


def pytest_configure(config):
    gc.set_threshold(100_000)  # Tracing makes many objects, and few of them are garbage.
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
    if setting == "accelerator":
        from as_accelerator import pretend

        pretend(setattr)


@pytest.fixture(scope="session")
def copies(request):
    """How often the contract suite repeats its lanes. Flags are packed from 128 lanes on."""
    return 45 if request.config.getoption("setting") in ("users", "accelerator") else 1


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


@pytest.fixture(autouse=True)
def compiling(request, monkeypatch):
    """Most tests take few steps, so they compile in the quickest way, which halves their time."""
    is_marked = request.node.get_closest_marker("optimized") is not None
    optimized = is_marked or request.config.getoption("setting") == "users"
    jax.config.update("jax_disable_most_optimizations", not optimized)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(not optimized)  # For child processes.
    if not optimized and jax.__version_info__ < (0, 11):
        options = compiler.get_compile_options
        monkeypatch.setattr(compiler, "get_compile_options", partial(with_old_emitters, options))


def with_old_emitters(get_options, *args, **kwargs):
    options = get_options(*args, **kwargs)
    overrides = [*options.env_option_overrides, ("xla_cpu_use_fusion_emitters", False)]
    options.env_option_overrides = overrides
    return options


@pytest.fixture(autouse=True, scope="module")
def forgetting():
    yield
    jax.clear_caches()
