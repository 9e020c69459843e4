"""How a step is compiled for the CPU. Nothing here changes what it computes, beyond rounding."""

from jaxvec.compiler.masked import reads_first, update_if_any, update_masked
from jaxvec.compiler.primitive import tuned

__all__ = ["reads_first", "tuned", "update_if_any", "update_masked"]
