"""Whether the tiles can run an `onnx` op, and if not, why."""

from collections.abc import Iterable, Sequence

from xdsl.dialects.builtin import DYNAMIC_INDEX, TensorType, UnrankedTensorType
from xdsl.ir import Attribute, SSAValue
from xdsl.utils.hints import isa

from ...dialects import onnx
from ...dialects.base import BaseOp
from ...dialects.types import is_static, numpy_dtype
from ...passes.onnx.support.constants import stays_packed
from ...passes.onnx.support.subgraph_types import trip_count, yielded
from ...target.dtypes import on_tiles
from ...utils.memo import cached_on
from .registry import has_rule, known_value, rule_for

BOUNDARY_OPS = (onnx.InputOp, onnx.OutputOp, onnx.ParameterOp, onnx.ConstantOp)
"""The ops by which data enters and leaves. Each has an `ipu` counterpart, and needs no rule."""

HOW_TO_REGISTER = "give it a Python function with ipuc.register_op"


def unsupported_reason(op: BaseOp) -> str | None:
    """Why the tiles cannot run `op`, or None. Its rule may yet find an attribute unsupported."""
    return inherent_reason(op) or run_time_reason(op) or _subgraph_reason(op)


def inherent_reason(op: BaseOp) -> str | None:
    """Why the tiles could not run `op` even if every shape were known, or None."""
    if isinstance(op, onnx.CustomOp):
        call = f"{HOW_TO_REGISTER}({op.op_type.data!r}, function, domain={op.domain.data!r})"
        if _is_contrib(op):
            return f"ipuc knows this op, but not the types or shapes of its inputs; {call}"
        return f"there is no lowering of this custom op; {call}"
    if not isinstance(op, BOUNDARY_OPS) and not has_rule(op):
        return "there is no lowering of this op to the tiles"
    types = _held_types((*op.operands, *op.results))
    return next(filter(None, map(_type_reason, types)), None)


def _is_contrib(op: onnx.CustomOp) -> bool:
    from ...onnx_io.contrib import contrib_op_of  # It imports onnx, which is slow.

    return contrib_op_of(op) is not None


def run_time_reason(op: BaseOp) -> str | None:
    """Which operand or shape of `op` must be known at compile time and is not, or None."""
    entry = rule_for(op)
    for position, operand in enumerate(op.positional_operands):
        name = entry and entry.constants.get(position)
        if name and operand is not None and known_value(operand) is None:
            return f"its operand {name!r} is known only at run time"
    return _value_reason(_held_types(op.operands), "an operand") or _value_reason(
        _held_types(op.results), "its result"
    )


def _held_types(values: Iterable[SSAValue]) -> list[Attribute]:
    """The types that the tiles must hold for `values`. Packed constants are only bytes to them."""
    return [x.type for x in values if not (_type_reason(x.type) and stays_packed(x))]


def _value_reason(types: Sequence[Attribute], role: str) -> str | None:
    """Why the tiles cannot hold values of all these types."""
    if reason := next(filter(None, map(_type_reason, types)), None):
        return reason
    if all(map(is_static, types)):
        return None
    return f"the {'type' if onnx.UNKNOWN in types else 'shape'} of {role} is known only at run time"


def _subgraph_reason(op: BaseOp) -> str | None:
    """What keeps a branch or a loop off the tiles, wherever the ops inside it run."""
    if not op.regions:
        return None
    edges = [value.type for body in op.regions for value in (*body.block.args, *yielded(body))]
    if reason := _value_reason(edges, "a value that its subgraph hands on"):
        return reason
    if not isinstance(op, onnx.LoopOp) or len(op.results) == len(op.v_initial):
        return None
    is_open = trip_count(op, known_value) == DYNAMIC_INDEX
    return "the length of its scan outputs is known only at run time" if is_open else None


def _type_reason(type: Attribute) -> str | None:
    return cached_on(type, "_reason_off_tiles", _find_type_reason)


def _find_type_reason(type: Attribute) -> str | None:
    if type == onnx.UNKNOWN:
        return None
    if isa(type, TensorType) or isa(type, UnrankedTensorType):
        if on_tiles(numpy_dtype(type.element_type)):
            return None
        type = type.element_type
    return f"the tiles cannot hold the type {type}"
