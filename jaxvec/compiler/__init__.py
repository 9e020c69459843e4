"""How a step is compiled for the CPU. Nothing here changes what it computes, beyond rounding."""

from jaxvec.compiler.masked import update_masked
from jaxvec.compiler.primitive import tuned

__all__ = ["tuned", "update_masked"]
