"""The `vertex` dialect, the tile level: variables in tile memory, compute sets and exchanges."""

from xdsl.ir import Dialect

from . import collectives, control, ops, timing, transfers
from .attributes import (
    CodeletAttr,
    NodesAttr,
    Piece,
    PiecesAttr,
    VariableType,
    ViewsAttr,
    layout_of,
    vertex_name,
)
from .collectives import (
    CollectiveOp,
    ReplicatedAllGatherOp,
    ReplicatedAllReduceOp,
    ReplicatedReduceScatterOp,
)
from .control import CallOp, FunctionOp, IfOp, LoopOp, YieldOp
from .layout import Axis, Layout
from .ops import (
    HAND_PLACED,
    ConstantOp,
    ExchangeOp,
    IpuCopyOp,
    PlaceOp,
    ReadOp,
    RunOp,
    VertexOp,
    has_addresses,
)
from .timing import BarrierOp, CycleCountOp
from .transfers import (
    AssignOp,
    HostLoadOp,
    HostStoreOp,
    InboundOp,
    InputOp,
    OutboundOp,
    OutputOp,
    ParameterOp,
    ReceiveOp,
    RemoteBufferOp,
    RemoteCodeLoadOp,
    RemoteLoadOp,
    RemoteStoreOp,
    SeedOp,
    SendOp,
    TransferOp,
)

VERTEX = Dialect(
    "vertex",
    [*ops.OPS, *control.OPS, *timing.OPS, *transfers.OPS, *collectives.OPS],
    [VariableType, ViewsAttr, PiecesAttr, CodeletAttr, NodesAttr],
)

__all__ = [
    "HAND_PLACED",
    "VERTEX",
    "AssignOp",
    "Axis",
    "BarrierOp",
    "CallOp",
    "CollectiveOp",
    "ConstantOp",
    "CycleCountOp",
    "ExchangeOp",
    "FunctionOp",
    "HostLoadOp",
    "HostStoreOp",
    "IfOp",
    "InboundOp",
    "InputOp",
    "IpuCopyOp",
    "Layout",
    "LoopOp",
    "OutboundOp",
    "OutputOp",
    "ParameterOp",
    "Piece",
    "PlaceOp",
    "ReadOp",
    "ReceiveOp",
    "RemoteBufferOp",
    "RemoteCodeLoadOp",
    "RemoteLoadOp",
    "RemoteStoreOp",
    "ReplicatedAllGatherOp",
    "ReplicatedAllReduceOp",
    "ReplicatedReduceScatterOp",
    "RunOp",
    "SeedOp",
    "SendOp",
    "TransferOp",
    "VariableType",
    "VertexOp",
    "YieldOp",
    "has_addresses",
    "layout_of",
    "vertex_name",
]
