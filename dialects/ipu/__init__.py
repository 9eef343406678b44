"""The graph level: whole tensors, static shapes, no tiles."""

from xdsl.ir import Dialect

from ..attributes import PLAIN_ATTRIBUTES
from ..dense import Dense
from . import data, elementwise, indexing, linear, movement, reduction
from .base import IpuOp
from .builder import GraphBuilder
from .data import ConstantOp, InputOp, IotaOp, OutputOp
from .elementwise import MAP_OPS, CastOp, ElementwiseOp, MapOp
from .indexing import GatherOp
from .linear import ConvOp, MatMulOp, PoolOp, ProductOp
from .movement import (
    BroadcastOp,
    ConcatOp,
    FlipOp,
    PadOp,
    ReshapeOp,
    SliceOp,
    TransposeOp,
    ViewOp,
)
from .plan import Plan, PlanAttr
from .reduction import NormaliseOp, ReduceOp, RowOp, SoftmaxOp
from .serialisation import Serialisation, SerialisationAttr
from .tensor import Tensor, constant_of, viewed_source

_FAMILIES = (data, elementwise, indexing, linear, movement, reduction)

IPU = Dialect(
    "ipu",
    [op for family in _FAMILIES for op in family.OPS],
    [*PLAIN_ATTRIBUTES, Dense, PlanAttr, SerialisationAttr],
)

__all__ = [
    "IPU",
    "MAP_OPS",
    "BroadcastOp",
    "CastOp",
    "ConcatOp",
    "ConstantOp",
    "ConvOp",
    "ElementwiseOp",
    "FlipOp",
    "GatherOp",
    "GraphBuilder",
    "InputOp",
    "IotaOp",
    "IpuOp",
    "MapOp",
    "MatMulOp",
    "NormaliseOp",
    "OutputOp",
    "PadOp",
    "Plan",
    "PlanAttr",
    "PoolOp",
    "ProductOp",
    "ReduceOp",
    "ReshapeOp",
    "RowOp",
    "Serialisation",
    "SliceOp",
    "SoftmaxOp",
    "Tensor",
    "TransposeOp",
    "ViewOp",
    "constant_of",
    "viewed_source",
]
