"""The `onnx` dialect: ONNX's operators at the newest opset. `onnx.Conv` is `ConvOp`."""

from xdsl.ir import Dialect

from ..types import StringType
from . import ops
from .base import ConstantOp, CustomOp, InputOp, OnnxOp, OutputOp, ParameterOp, YieldOp
from .base import constant_of as constant_of
from .graphcore import GraphcoreOp
from .ops import *  # noqa: F403
from .types import UNKNOWN as UNKNOWN
from .types import MapType, OptionalType, SequenceType, UnknownType

OPERATORS: dict[str, type[OnnxOp]] = {
    op.OP_TYPE: op
    for op in (ConstantOp, *vars(ops).values())
    if isinstance(op, type) and issubclass(op, OnnxOp) and op.OP_TYPE
}
"""The class of each operator by its ONNX name, which no two domains share."""

ONNX = Dialect(
    "onnx",
    [InputOp, ParameterOp, OutputOp, YieldOp, CustomOp, GraphcoreOp, *OPERATORS.values()],
    [StringType, SequenceType, OptionalType, MapType, UnknownType],
)
