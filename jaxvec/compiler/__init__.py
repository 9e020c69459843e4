"""How jaxvec's code is compiled. Nothing here changes what it computes, beyond rounding.

`plain` says what each function means, on JAX's public API. `internal` has the quick versions.
"""

from typing import TYPE_CHECKING

from jaxvec.compiler.dataflow import depends_on
from jaxvec.compiler.once import run_if
from jaxvec.compiler.plain import HostFunction
from jaxvec.compiler.switch import IS_TUNED

if TYPE_CHECKING or not IS_TUNED:
    from jaxvec.compiler.plain import (
        append_masked,
        at_once,
        checked,
        fingerprint,
        host_call,
        in_order,
        is_eager,
        map_lanes,
        reads_first,
        reuse_loop,
        sum_lanes,
        trace_marker,
        tuned,
        update_if_any,
        update_masked,
        with_vmap_shortcut,
        without_empty_inputs,
    )
else:
    from jaxvec.compiler.internal.callback import host_call
    from jaxvec.compiler.internal.checks import checked
    from jaxvec.compiler.internal.dispatch import at_once
    from jaxvec.compiler.internal.folding import sum_lanes
    from jaxvec.compiler.internal.lanes import map_lanes
    from jaxvec.compiler.internal.masked import reads_first, update_if_any, update_masked
    from jaxvec.compiler.internal.order import in_order
    from jaxvec.compiler.internal.primitive import tuned
    from jaxvec.compiler.internal.reuse import fingerprint, reuse_loop
    from jaxvec.compiler.internal.ring import append_masked
    from jaxvec.compiler.internal.shortcut import with_vmap_shortcut
    from jaxvec.compiler.internal.traces import is_eager, trace_marker, without_empty_inputs

__all__ = [
    "IS_TUNED",
    "HostFunction",
    "append_masked",
    "at_once",
    "checked",
    "depends_on",
    "fingerprint",
    "host_call",
    "in_order",
    "is_eager",
    "map_lanes",
    "reads_first",
    "reuse_loop",
    "run_if",
    "sum_lanes",
    "trace_marker",
    "tuned",
    "update_if_any",
    "update_masked",
    "with_vmap_shortcut",
    "without_empty_inputs",
]
