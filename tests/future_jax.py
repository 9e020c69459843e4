"""Makes the installed JAX look like a later one, without the insides that jaxvec's tuning uses."""

import sys

import jax

MODULES = (
    "jax.extend",
    "jax.interpreters.ad",
    "jax.interpreters.batching",
    "jax.interpreters.mlir",
    "jax.interpreters.partial_eval",
    "jax.experimental.buffer_callback",
)


def pretend():
    jax.__version__, jax.__version_info__ = "9.0.0", (9, 0, 0)
    for name in [*MODULES, *(name for name in sys.modules if name.startswith(MODULES))]:
        parent, _, child = name.rpartition(".")
        vars(sys.modules.get(parent) or pretend).pop(child, None)
        sys.modules[name] = None
    for name in [name for name in vars(jax.lax) if name.endswith("_p")]:
        delattr(jax.lax, name)
    for name in ("eval_context", "eval_jaxpr"):
        delattr(jax.core, name)
