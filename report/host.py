"""What runs on the host, and what crosses between it and the tiles."""

import math
from collections.abc import Iterator
from fractions import Fraction
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from ..dialects import host, onnx, vertex
from ..dialects.attributes import Text
from ..dialects.batch import micro_batches_of
from ..dialects.module import chip_of, ipus_of, node_of, replicas_of, slices_of
from ..dialects.vertex import layout_of

Transfers: TypeAlias = list[tuple[vertex.TransferOp, Fraction]]
"""Some transfers, and how often each happens in a run."""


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


def _transfers(
    block: Block, times: int, share: Fraction
) -> Iterator[tuple[vertex.TransferOp, Fraction]]:
    """Yields each transfer in `block`, and how often it runs.

    A loop with no count is taken to run once, and both sides of a branch are counted. What runs
    once in a period falls to each run by its `share`.
    """
    for op in block.ops:
        if isinstance(op, vertex.TransferOp):
            yield op, times * share
        elif isinstance(op, vertex.CallOp):
            yield from _transfers(op.callee.body.block, times, share)
        elif isinstance(op, vertex.LoopOp | vertex.IfOp):
            runs = op.runs(times) if isinstance(op, vertex.LoopOp) else times
            period = op.period.data if isinstance(op, vertex.LoopOp) and op.period else 1
            for region in op.regions:
                yield from _transfers(region.block, runs, share / period)


def _of_kind(transfers: Transfers, *kinds: type) -> Transfers:
    return [(op, times) for op, times in transfers if isinstance(op, kinds)]


def _moved(op: vertex.TransferOp) -> list[vertex.Layout]:
    """Returns the layouts of the variables that cross, which a slot's number does not."""
    crossing = op.variables or op.sent[: 1 if isinstance(op, vertex.OutboundOp) else None]
    return list(map(layout_of, crossing))


def _bytes(layout: vertex.Layout) -> int:
    return math.prod(layout.shape) * layout.dtype.itemsize


def _copies(transfers: Transfers) -> float:
    return float(sum(times for _, times in transfers))


def _total(transfers: Transfers, *kinds: type) -> dict[str, int]:
    """Returns the tensors, copies and bytes of the transfers of these `kinds`."""
    own = _of_kind(transfers, *kinds)
    return {
        "tensors": math.ceil(sum(times * len(_moved(op)) for op, times in own)),
        "copies": math.ceil(_copies(own)),
        "bytes": math.ceil(sum(times * _bytes(x) for op, times in own for x in _moved(op))),
    }


def host_transfers(module: ModuleOp) -> dict[str, Any]:
    """Returns the traffic between the host and the tiles in one run, by kind of transfer.

    `to_host` and `to_device` are the sends and receives of host regions.
    """
    transfers = list(_transfers(module.body.block, 1, Fraction(1)))
    return {
        "to_host": _total(transfers, vertex.SendOp),
        "to_device": _total(transfers, vertex.ReceiveOp),
        "inputs": _total(transfers, vertex.InputOp, vertex.HostLoadOp),
        "outputs": _total(transfers, vertex.OutputOp, vertex.HostStoreOp),
        "remote_loads": _total(transfers, vertex.RemoteLoadOp),
        "remote_stores": _total(transfers, vertex.RemoteStoreOp),
    }


def _seconds(
    module: ModuleOp, transfers: Transfers, copies: float, rate: int, machine_rate: int
) -> float:
    """Returns the time of some transfers, which all replicas and slices make at once.

    One replica's take turns at `rate`. The IPUs of a machine also share its `machine_rate`.
    """
    chip, sizes = chip_of(module), np.zeros(ipus_of(module))
    for op, times in transfers:
        for layout in _moved(op):
            sizes[layout.tile_span[0] // chip.tiles] += times * _bytes(layout)
    of_all = np.tile(sizes, replicas_of(module) * slices_of(module))
    busiest = np.add.reduceat(of_all, np.arange(0, of_all.size, chip.machine_ipus)).max()
    latency = copies * chip.host_latency_ns / 1e9
    return latency + float(max(sizes.sum() / rate, busiest / machine_rate))


def transfer_seconds(module: ModuleOp) -> tuple[float, float]:
    """Returns the estimated time of one run on the link to the host, and on remote memory.

    The inputs go as one copy, and so do the outputs. In a pipeline, those of each micro-batch do.
    """
    chip, transfers = chip_of(module), list(_transfers(module.body.block, 1, Fraction(1)))
    plain, streams = (vertex.InputOp, vertex.OutputOp), (vertex.HostLoadOp, vertex.HostStoreOp)
    count = micro_batches_of(module)
    ports = [_of_kind(transfers, kind) for kind in (streams if count else plain)]
    others = _of_kind(transfers, vertex.SendOp, vertex.ReceiveOp, *(plain if count else streams))
    remote = _of_kind(transfers, vertex.RemoteLoadOp, vertex.RemoteStoreOp)
    copies = (count or 1) * sum(map(bool, ports)) + _copies(others)
    to_host = chip.host_bytes_per_second, chip.machine_host_bytes_per_second
    to_memory = chip.remote_bytes_per_second, chip.machine_remote_bytes_per_second
    return (
        _seconds(module, [*chain(*ports), *others], copies, *to_host),
        _seconds(module, remote, _copies(remote), *to_memory),
    )
