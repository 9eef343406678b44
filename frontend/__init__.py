"""The Python frontends: tracing, eager execution, tile programming, PopART and ONNX's backend.

Tensors have operators that call `ops`, and `ops` runs eagerly outside a trace, yet `ops` is built
on tensors and `eager` on `ops`. Both links are made here, so that no import leads in a circle.
"""

from . import ops
from .eager.dispatch import run_op
from .operators import bind_operators

bind_operators(vars(ops))
ops.set_eager_handler(run_op)
