"""What runs on the host, and what crosses between it and the tiles."""

import math
from collections.abc import Iterator
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from ..dialects import host, onnx, vertex
from ..dialects.attributes import Text
from ..dialects.module import node_of, target_of
from ..dialects.vertex import layout_of


def host_ops(module: ModuleOp) -> list[dict[str, str]]:
    """Returns the name, op, reason and region of each node that runs on the host."""
    entries: dict[tuple[str, str], dict[str, str]] = {}
    for function in (op for op in module.walk() if isinstance(op, host.FunctionOp)):
        for op in function.body.ops:
            if not isinstance(op, host.YieldOp | onnx.ConstantOp):
                (name, kind, *_), given = node_of(op), op.attributes.get(host.REASON)
                reason = given.data if isinstance(given, Text) else "the user put it on the host"
                entry = {"name": name, "op": kind, "reason": reason, "region": function.label.data}
                entries.setdefault((name, kind), entry)
    return list(entries.values())


def _transfers(block: Block, times: int) -> Iterator[tuple[vertex.TransferOp, int]]:
    """Yields each transfer in `block`, and how often it runs.

    A loop with no count is taken to run once, and both sides of a branch are counted.
    """
    for op in block.ops:
        if isinstance(op, vertex.TransferOp):
            yield op, times
        elif isinstance(op, vertex.CallOp):
            yield from _transfers(op.callee.body.block, times)
        elif isinstance(op, vertex.LoopOp | vertex.IfOp):
            runs = op.runs(times) if isinstance(op, vertex.LoopOp) else times
            for region in op.regions:
                yield from _transfers(region.block, runs)


def _total(transfers: list[tuple[vertex.TransferOp, int]], *kinds: type) -> dict[str, int]:
    """Returns the tensors, copies and bytes of the transfers of these `kinds`."""
    total = {"tensors": 0, "copies": 0, "bytes": 0}
    for op, times in transfers:
        if isinstance(op, kinds):
            layouts = list(
                map(
                    layout_of,
                    op.variables or op.sent[: 1 if isinstance(op, vertex.OutboundOp) else None],
                )
            )
            total["tensors"] += times * len(layouts)
            total["copies"] += times
            total["bytes"] += times * sum(math.prod(x.shape) * x.dtype.itemsize for x in layouts)
    return total


def host_transfers(module: ModuleOp) -> dict[str, Any]:
    """Returns the traffic between the host and the tiles in one run, by kind of transfer.

    `to_host` and `to_device` are the sends and receives of host regions.
    """
    transfers = list(_transfers(module.body.block, 1))
    return {
        "to_host": _total(transfers, vertex.SendOp),
        "to_device": _total(transfers, vertex.ReceiveOp),
        "inputs": _total(transfers, vertex.InputOp, vertex.HostLoadOp),
        "outputs": _total(transfers, vertex.OutputOp, vertex.HostStoreOp),
        "remote_loads": _total(transfers, vertex.RemoteLoadOp),
        "remote_stores": _total(transfers, vertex.RemoteStoreOp),
    }


def transfer_seconds(module: ModuleOp) -> tuple[float, float]:
    """Returns the estimated time of one run on the link to the host, and on remote memory.

    The inputs go as one copy, and so do the outputs.
    """
    target, transfers = target_of(module), list(_transfers(module.body.block, 1))
    ports = [_total(transfers, kind) for kind in (vertex.InputOp, vertex.OutputOp)]
    others = vertex.SendOp, vertex.ReceiveOp, vertex.HostLoadOp, vertex.HostStoreOp
    link = [
        *(port | {"copies": min(port["copies"], 1)} for port in ports),
        _total(transfers, *others),
    ]
    remote = [_total(transfers, vertex.RemoteLoadOp, vertex.RemoteStoreOp)]

    def seconds(totals: list[dict[str, int]], rate: int) -> float:
        return sum(x["copies"] * target.host_latency_ns / 1e9 + x["bytes"] / rate for x in totals)

    return (
        seconds(link, target.host_bytes_per_second),
        seconds(remote, target.remote_bytes_per_second),
    )
