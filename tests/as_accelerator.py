"""Makes jaxvec give a CPU the code that it gives a GPU."""

from jax import lax

from jaxvec.compiler.internal import callback, costs
from jaxvec.core.placement import Placement


def pretend(patch):
    patch(callback, "CPU_PLATFORMS", set())
    patch(lax, "platform_dependent", lambda *args, cpu, default: default(*args))
    patch(Placement, "sums_are_dear", True)
    # With no wait to fear, any reset that is not trivial goes by groups, even in a small batch.
    patch(costs, "WAIT", 0)
