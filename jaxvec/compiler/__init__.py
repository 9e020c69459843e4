"""How a step is compiled for the CPU. Nothing here changes what it computes, beyond rounding."""

from jaxvec.compiler.checks import checked
from jaxvec.compiler.dataflow import depends_on
from jaxvec.compiler.dispatch import at_once
from jaxvec.compiler.folding import sum_lanes
from jaxvec.compiler.masked import reads_first, update_if_any, update_masked
from jaxvec.compiler.primitive import tuned
from jaxvec.compiler.ring import append_masked

__all__ = [
    "append_masked",
    "at_once",
    "checked",
    "depends_on",
    "reads_first",
    "sum_lanes",
    "tuned",
    "update_if_any",
    "update_masked",
]
