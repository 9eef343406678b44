"""What ONNX's schemas say of element types, which holds also where no shape is known."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

from onnx import TensorProto, defs, helper
from xdsl.ir import SSAValue

from ..dialects.onnx import GraphcoreOp, OnnxOp
from ..dialects.onnx.types import dtype_of
from ..target.dtypes import DType

_T = TypeVar("_T")
_DTYPES = {code: helper.tensor_dtype_to_np_dtype(code) for code in helper.get_all_tensor_dtypes()}
_BY_NAME = {f"tensor({TensorProto.DataType.Name(c).lower()})": t for c, t in _DTYPES.items()}


class Formal(NamedTuple):
    """A formal input or output in a schema. Those with the same variable have the same type."""

    variable: str
    allowed: frozenset[DType | None]
    """None stands for the types that are not tensors."""

    @property
    def sole(self) -> DType | None:
        """The element type, if only one is allowed."""
        return next(iter(self.allowed)) if len(self.allowed) == 1 else None


@cache
def _formals(op_type: str, opset: int, role: str) -> list[Formal | None]:
    """An op's formal "inputs" or "outputs". None stands for a variadic of mixed types."""
    if not defs.has(op_type, opset):
        return []
    return [
        None
        if formal.option.name == "Variadic" and not formal.is_homogeneous
        else Formal(formal.type_str, frozenset(map(_BY_NAME.get, formal.types)))
        for formal in getattr(defs.get_schema(op_type, opset), role)
    ]


def with_formals(
    op_type: str, opset: int, role: str, given: Sequence[_T | None]
) -> Iterator[tuple[_T, Formal]]:
    """Each of the `given` "inputs" or "outputs" of a standard op that has a formal, with that."""
    formals = _formals(op_type, opset, role)
    for index, item in enumerate(given):
        if item is not None and formals and (formal := formals[min(index, len(formals) - 1)]):
            yield item, formal


def typed_alike(op: OnnxOp) -> Iterator[tuple[SSAValue, Formal, list[SSAValue]]]:
    """Each result of `op` that has a formal, with that and the operands that must have its type."""
    schema = op.OP_TYPE, op.SINCE
    if isinstance(op, GraphcoreOp) and op.op_type.data in ("Conv", "MatMul"):
        schema = schema if "output_type" in op.node_attributes else (op.op_type.data, 1)
    operands = list(with_formals(*schema, "inputs", op.positional_operands))
    for result, formal in with_formals(*schema, "outputs", op.positional_results):
        yield result, formal, [x for x, each in operands if each.variable == formal.variable]


def result_dtypes(op: OnnxOp) -> Iterator[tuple[SSAValue, DType]]:
    """Each result of `op` whose element type follows from an operand, the schema or a property."""
    settings: dict[str, Any] = op.settings()
    code = settings.get("to", settings.get("dtype", 0))
    stated = settings["value"].spec.dtype if "value" in settings else _DTYPES.get(code)
    for result, formal, operands in typed_alike(op):
        found = [*(dtype_of(x.type) for x in operands), formal.sole, *{stated} & formal.allowed]
        if (dtype := next((each for each in found if each is not None), None)) is not None:
            yield result, dtype
