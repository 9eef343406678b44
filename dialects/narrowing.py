"""What a module records about the types that `precision=` has narrowed.

A run watches the float16 and float8 results of such a module, and raises if one leaves its range.
"""

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation

from ..target.dtypes import FLOAT16
from .attributes import Ints
from .entries import program_of
from .types import is_static, spec_of

WATCHED = "ipu.watched"
"""The module attribute that asks a run to watch its narrow results."""
SKIPS_OVERFLOW = "ipu.skips_overflow"
"""The module attribute that lets a training step go on after its forward pass has overflowed."""
NEEDS_SAMPLES = "ipu.needs_samples"
"""The module attribute that says that float8 has no scales, so that the program cannot run."""
FLOAT32_NODES = "ipu.float32_nodes"
"""The module attribute that lists the nodes which the samples or the user kept in float32."""
MAY_OVERFLOW = "ipu.may_overflow"
"""The attribute of an op whose result is not watched. On a fused vertex, it lists such terms."""


def is_set(op: Operation, flag: str) -> bool:
    """Returns whether the module that holds `op` has one of the attributes above."""
    return (module := program_of(op)) is not None and flag in module.attributes


def gives_halves(op: Operation) -> bool:
    """Returns whether one of the op's results is a tensor of float16."""
    return any(is_static(y.type) and spec_of(y).dtype == FLOAT16 for y in op.results)


def allow_overflow(op: Operation) -> None:
    op.attributes[MAY_OVERFLOW] = UnitAttr()


def may_overflow(op: Operation, term: int = 0) -> bool:
    """Returns whether the result of `op`, or of one of its terms, is free to overflow."""
    mark = op.attributes.get(MAY_OVERFLOW)
    return term in mark.data if isinstance(mark, Ints) else mark is not None
