"""The tile level: variables in tile memory, compute sets and exchanges."""

from xdsl.ir import Dialect

from . import control, ops
from .attributes import (
    CodeletAttr,
    Piece,
    PiecesAttr,
    VariableType,
    ViewsAttr,
    layout_of,
    vertex_name,
)
from .control import LoopOp, YieldOp
from .layout import Axis, Layout
from .ops import ConstantOp, ExchangeOp, InputOp, OutputOp, PlaceOp, ReadOp, RunOp, VertexOp

VERTEX = Dialect(
    "vertex", [*ops.OPS, *control.OPS], [VariableType, ViewsAttr, PiecesAttr, CodeletAttr]
)

__all__ = [
    "VERTEX",
    "Axis",
    "ConstantOp",
    "ExchangeOp",
    "InputOp",
    "Layout",
    "LoopOp",
    "OutputOp",
    "Piece",
    "PlaceOp",
    "ReadOp",
    "RunOp",
    "VariableType",
    "VertexOp",
    "YieldOp",
    "layout_of",
    "vertex_name",
]
