"""The graph level: whole tensors, static shapes, no tiles."""

from xdsl.ir import Dialect

from ..attributes import PLAIN_ATTRIBUTES
from ..dense import Dense
from . import (
    collectives,
    composite,
    control,
    data,
    elementwise,
    indexing,
    linear,
    links,
    markers,
    movement,
    random,
    reduction,
    sorting,
    transfers,
    updates,
)
from .base import IpuOp
from .builder import GraphBuilder
from .collectives import (
    CollectiveOp,
    ReplicatedAllGatherOp,
    ReplicatedAllReduceOp,
    ReplicatedReduceScatterOp,
)
from .composite import IncrementModOp, InitOp, MatMulToOp, ScaledAddOp, SplitOp
from .control import CallOp, FunctionOp, IfOp, LoopOp, YieldOp
from .data import AssignOp, ConstantOp, InputOp, IotaOp, OutputOp, ParameterOp, SeedOp
from .elements import gather_elements, scatter_elements, sort
from .elementwise import MAP_OPS, CastOp, ElementwiseOp, MapOp
from .expansion import CompositeOp
from .indexing import DynamicSliceOp, DynamicUpdateOp, GatherOp, ScatterOp
from .linear import ConvOp, MatMulOp, PoolOp, ProductOp
from .links import AllReduceOp, IpuCopyOp
from .markers import DetachOp, MarkerOp, TapOp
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
from .random import BitCastOp, RandomOp
from .reduction import NormaliseOp, ReduceOp, RowOp, SoftmaxOp
from .sampling import DropoutOp, RandomNormalOp, RandomUniformOp
from .serialisation import Serialisation, SerialisationAttr
from .sorting import CumulateOp, SortOp
from .statistics import REDUCE_OPS, GroupNormOp, NllOp, ReduceMedianOp
from .tensor import Tensor, constant_of, viewed_source
from .transfers import (
    HostLoadOp,
    HostStoreOp,
    ReceiveOp,
    RemoteBufferOp,
    RemoteCodeLoadOp,
    RemoteLoadOp,
    RemoteStoreOp,
    SendOp,
)
from .updates import (
    AccumulateOp,
    AccumulatorScaleOp,
    AccumulatorZeroOp,
    AdamUpdaterOp,
    AdamVarUpdateOp,
    CopyVarUpdateOp,
    LambSquareOp,
    SparseAccumulateOp,
)

_FAMILIES = (
    collectives,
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
    links,
    markers,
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
    "REDUCE_OPS",
    "AccumulateOp",
    "AccumulatorScaleOp",
    "AccumulatorZeroOp",
    "AdamUpdaterOp",
    "AdamVarUpdateOp",
    "AllReduceOp",
    "AssignOp",
    "BitCastOp",
    "BroadcastOp",
    "CallOp",
    "CastOp",
    "CollectiveOp",
    "CompositeOp",
    "ConcatOp",
    "ConstantOp",
    "ConvOp",
    "CopyVarUpdateOp",
    "CumulateOp",
    "DetachOp",
    "DropoutOp",
    "DynamicSliceOp",
    "DynamicUpdateOp",
    "ElementwiseOp",
    "FlipOp",
    "FunctionOp",
    "GatherOp",
    "GraphBuilder",
    "GroupNormOp",
    "HostLoadOp",
    "HostStoreOp",
    "IfOp",
    "IncrementModOp",
    "InitOp",
    "InputOp",
    "IotaOp",
    "IpuCopyOp",
    "IpuOp",
    "LambSquareOp",
    "LoopOp",
    "MapOp",
    "MarkerOp",
    "MatMulOp",
    "MatMulToOp",
    "NllOp",
    "NormaliseOp",
    "OutputOp",
    "PadOp",
    "ParameterOp",
    "Plan",
    "PlanAttr",
    "PoolOp",
    "ProductOp",
    "RandomNormalOp",
    "RandomOp",
    "RandomUniformOp",
    "ReceiveOp",
    "ReduceMedianOp",
    "ReduceOp",
    "RemoteBufferOp",
    "RemoteCodeLoadOp",
    "RemoteLoadOp",
    "RemoteStoreOp",
    "ReplicatedAllGatherOp",
    "ReplicatedAllReduceOp",
    "ReplicatedReduceScatterOp",
    "ReshapeOp",
    "RowOp",
    "ScaledAddOp",
    "ScatterOp",
    "SeedOp",
    "SendOp",
    "Serialisation",
    "SliceOp",
    "SoftmaxOp",
    "SortOp",
    "SparseAccumulateOp",
    "SplitOp",
    "TapOp",
    "Tensor",
    "TransposeOp",
    "ViewOp",
    "YieldOp",
    "constant_of",
    "gather_elements",
    "scatter_elements",
    "sort",
    "viewed_source",
]
