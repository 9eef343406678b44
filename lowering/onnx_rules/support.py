"""Whether the tiles can run an `onnx` op, and if not, why."""

from xdsl.dialects.builtin import TensorType, UnrankedTensorType
from xdsl.ir import Attribute
from xdsl.utils.hints import isa

from ...dialects import onnx
from ...dialects.base import BaseOp
from ...dialects.types import is_static, numpy_dtype
from ...target.dtypes import on_tiles
from .registry import has_rule, known_value, rule_for

BOUNDARY_OPS = (onnx.InputOp, onnx.OutputOp, onnx.ParameterOp, onnx.ConstantOp)
"""Where data enters and leaves. These have `ipu` twins, and so need no rule."""


def unsupported_reason(op: BaseOp) -> str | None:
    """Why the tiles cannot run `op`. Its rule may still refuse some of its attributes."""
    return inherent_reason(op) or run_time_reason(op)


def inherent_reason(op: BaseOp) -> str | None:
    """A reason that would hold even if every shape were known."""
    if not isinstance(op, BOUNDARY_OPS) and not has_rule(op):
        return "there is no lowering of this op to the tiles"
    types = (*op.operand_types, *op.result_types)
    return next(filter(None, map(_type_reason, types)), None)


def run_time_reason(op: BaseOp) -> str | None:
    """What must be known of `op` at compile time, and is not."""
    entry = rule_for(op)
    for position, operand in enumerate(op.positional_operands):
        name = entry and entry.constants.get(position)
        if name and operand is not None and known_value(operand) is None:
            return f"its operand {name!r} is known only at run time"
    for role, types in (("an operand", op.operand_types), ("its result", op.result_types)):
        if not all(map(is_static, types)):
            return f"the shape of {role} is known only at run time"
    return None


def _type_reason(type: Attribute) -> str | None:
    if isa(type, TensorType) or isa(type, UnrankedTensorType):
        if on_tiles(numpy_dtype(type.element_type)):
            return None
        type = type.element_type
    return f"the tiles cannot hold the type {type}"
