"""The graph level: whole tensors, static shapes, no tiles."""

from xdsl.ir import Dialect

from ..attributes import PLAIN_ATTRIBUTES
from ..dense import Dense
from . import (
    composite,
    control,
    data,
    elementwise,
    indexing,
    linear,
    movement,
    random,
    reduction,
    sorting,
    transfers,
    updates,
)
from .base import IpuOp
from .builder import GraphBuilder
from .control import CallOp, FunctionOp, IfOp, LoopOp, YieldOp
from .data import AssignOp, ConstantOp, InputOp, IotaOp, OutputOp, ParameterOp, SeedOp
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
from .transfers import (
    HostLoadOp,
    HostStoreOp,
    RemoteBufferOp,
    RemoteCodeLoadOp,
    RemoteLoadOp,
    RemoteStoreOp,
)

_FAMILIES = (
    composite,
    control,
    random,
    sorting,
    transfers,
    updates,
    data,
    elementwise,
    indexing,
    linear,
    movement,
    reduction,
)

IPU = Dialect(
    "ipu",
    [op for family in _FAMILIES for op in family.OPS],
    [*PLAIN_ATTRIBUTES, Dense, PlanAttr, SerialisationAttr],
)

__all__ = [
    "IPU",
    "MAP_OPS",
    "AssignOp",
    "BroadcastOp",
    "CallOp",
    "CastOp",
    "ConcatOp",
    "ConstantOp",
    "ConvOp",
    "ElementwiseOp",
    "FlipOp",
    "FunctionOp",
    "GatherOp",
    "GraphBuilder",
    "HostLoadOp",
    "HostStoreOp",
    "IfOp",
    "InputOp",
    "IotaOp",
    "IpuOp",
    "LoopOp",
    "MapOp",
    "MatMulOp",
    "NormaliseOp",
    "OutputOp",
    "PadOp",
    "ParameterOp",
    "Plan",
    "PlanAttr",
    "PoolOp",
    "ProductOp",
    "ReduceOp",
    "RemoteBufferOp",
    "RemoteCodeLoadOp",
    "RemoteLoadOp",
    "RemoteStoreOp",
    "ReshapeOp",
    "RowOp",
    "SeedOp",
    "Serialisation",
    "SliceOp",
    "SoftmaxOp",
    "Tensor",
    "TransposeOp",
    "ViewOp",
    "YieldOp",
    "constant_of",
    "viewed_source",
]
