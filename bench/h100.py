"""Compiles for NVIDIA H100s with XLA's own GPU compiler, on a machine that need have none."""

import re
from collections import Counter
from unittest.mock import patch

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from timing import scan_steps

from jaxvec.core import spaces

# The H100 SXM's published figures, as XLA's GpuTargetConfigProto.
_CHIP = {
    "cuda_compute_capability": "{major: 9}",
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 80 * 2**30,
    "memory_bandwidth": 3350 * 10**9,
    "l2_cache_size": 50 * 2**20,
    "shared_memory_per_core": 228 * 2**10,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "threads_per_warp": 32,
    "threads_per_core_limit": 2048,
    "threads_per_block_limit": 1024,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
}
_TARGET = f"""
    platform_name: "CUDA"
    gpu_device_info {{ {" ".join(f"{name}: {value}" for name, value in _CHIP.items())} }}
    runtime_version {{ major: 12 minor: 9 }}
    dnn_version_info {{ major: 9 minor: 7 }}
"""

_AS_IF_PRESENT = patch("jax.default_backend", lambda: "gpu")

# These launch nothing.
_FREE = ("bitcast", "constant", "get-tuple-element", "parameter", "tuple")
# At these the device stands still until the host has read a condition.
WAITS = {"conditional", "while"}


def mesh(count=1):
    jax.devices()  # JAX finds its CUDA plugin on first use.
    chips = topologies.get_topology_desc(
        platform="cuda", target_config=_TARGET, topology=f"1x1x{count}"
    )
    return Mesh(np.array(chips.devices), ("lanes",))


def compiled(fn, *args, on=None):
    layout = NamedSharding(mesh() if on is None else on, PartitionSpec())
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=layout), args)
    with _AS_IF_PRESENT:
        return jax.jit(fn).lower(*shapes).compile()


def rollout_inputs(env, steps=8):
    """Return the shapes of a state, and of the actions for some steps."""
    action = spaces.shapes(env.single_action_space, env.num_envs)
    actions = jax.tree.map(lambda x: jax.ShapeDtypeStruct((steps, *x.shape), x.dtype), action)
    with _AS_IF_PRESENT:
        return jax.eval_shape(env.reset, 0)[0], actions


def rollout(env, on=None):
    return compiled(scan_steps(env), *rollout_inputs(env), on=on)


def operations(program):
    """Count what one turn of the program's last loop runs, by kind."""
    blocks = program.as_text().split("\n\n")
    entry = next(block for block in blocks if block.startswith("ENTRY"))
    name = re.findall(r"body=(%[\w.-]+)", entry)[-1]
    body = next(block for block in blocks if block.startswith(f"{name} "))
    kinds = re.findall(r"^ +[^=]+ = .*? ([a-z-]+)\(", body, re.MULTILINE)
    # An operation on another stream has a line for its start and one for its end.
    started = (kind.removesuffix("-start") for kind in kinds if not kind.endswith("-done"))
    return Counter(kind for kind in started if kind not in _FREE)
