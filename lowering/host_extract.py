"""Turns each host region into a host function, with sends and receives in the device program."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ..dialects import host, ipu, onnx
from ..dialects.module import Node, node_of
from ..dialects.types import is_static, spec_of
from ..errors import UnsupportedError
from ..target.dtypes import on_tiles

_Op = TypeVar("_Op", bound=Operation)


def _fits_tiles(value: SSAValue) -> bool:
    return is_static(value.type) and on_tiles(spec_of(value).dtype)


def clusters(values: Sequence[SSAValue], limit: int) -> Iterator[list[SSAValue]]:
    """Runs of adjacent values that hold at most `limit` bytes together, or one value each."""
    cluster: list[SSAValue] = []
    total = 0
    for value in values:
        shape, dtype = spec_of(value)
        size = math.prod(shape) * dtype.itemsize
        if cluster and total + size > limit:
            yield cluster
            cluster, total = [], 0
        cluster.append(value)
        total += size
    if cluster:
        yield cluster


class _Extraction:
    def __init__(self, module: ModuleOp, cluster_bytes: int) -> None:
        self.module, self.cluster_bytes = module, cluster_bytes
        self.on_host: dict[SSAValue, SSAValue] = {}
        """The host's copy of each value that has one, so that no value crosses twice."""

    def run(self) -> None:
        regions = [op for op in self.module.walk() if isinstance(op, host.RegionOp)]
        for region in regions:
            self._call(region)
        for op in list(self.module.ops):
            if isinstance(op, onnx.OutputOp | ipu.OutputOp):
                self._return(op)
        for region in regions:
            region.operands = ()
        for region in regions:
            self._receive(region)
        self._drop_device_inputs()

    def _add(self, op: _Op, before: Operation, origin: Operation) -> _Op:
        op.location = origin.location
        op.attributes.update(origin.attributes)
        Rewriter.insert_op(op, InsertPoint.before(before))
        return op

    def _call(self, region: host.RegionOp) -> None:
        if not node_of(region).name:
            region.location = Node(region.label.data, "host").location()
        self._send(region)
        type, body = host.signature_of(region.body), region.body.detach_block(0)
        function = host.FunctionOp.make([], [type], [Region(body)], label=region.label)
        outermost = self.module.body.block.find_ancestor_op_in_block(region) or region
        operands = [self._add(function, outermost, region).function]
        operands += [self.on_host[value] for value in region.operands]
        call = host.CallOp.make(operands, [host.ValueType(type) for type in region.result_types])
        self.on_host.update(
            zip(region.results, self._add(call, region, region).results, strict=True)
        )

    def _send(self, region: host.RegionOp) -> None:
        by_block: dict[Block, list[SSAValue]] = {}
        for value in dict.fromkeys(region.operands):
            if self._host_copy(value) is None:
                self._require_fit(value, region, "cannot be sent from the tiles")
                block = value.owner if isinstance(value.owner, Block) else value.owner.parent
                assert block is not None
                by_block.setdefault(block, []).append(value)
        for block, values in by_block.items():
            # A value from outside a loop is sent once, before the loop.
            before = block.find_ancestor_op_in_block(region) or region
            for cluster in clusters(values, self.cluster_bytes):
                send = self._add(ipu.SendOp.of(*cluster), before, region)
                self.on_host.update(zip(cluster, send.results, strict=True))

    def _host_copy(self, value: SSAValue) -> SSAValue | None:
        source = value.owner
        if value not in self.on_host and isinstance(source, onnx.InputOp | ipu.InputOp):
            direct = host.InputOp.make([], [host.ValueType(value.type)], tensor=source.tensor)
            self.on_host[value] = self._add(direct, source, source).result
        return self.on_host.get(value)

    def _return(self, op: onnx.OutputOp | ipu.OutputOp) -> None:
        from_host = isinstance(op.value.owner, host.RegionOp) or not _fits_tiles(op.value)
        if from_host and (value := self._host_copy(op.value)) is not None:
            self._add(host.OutputOp.make([value], tensor=op.tensor), op, op)
            Rewriter.erase_op(op)

    def _receive(self, region: host.RegionOp) -> None:
        wanted = [result for result in region.results if result.first_use is not None]
        for value in wanted:
            self._require_fit(value, region, "cannot go to the tiles, which read it")
        for cluster in clusters(wanted, self.cluster_bytes):
            receive = ipu.ReceiveOp.of(*(self.on_host[value] for value in cluster))
            for value, received in zip(
                cluster, self._add(receive, region, region).results, strict=True
            ):
                value.replace_all_uses_with(received)
        Rewriter.erase_op(region)

    def _drop_device_inputs(self) -> None:
        for op in list(self.module.ops):
            if isinstance(op, onnx.InputOp | ipu.InputOp) and op.result.first_use is None:
                only_for_host = op.result in self.on_host or not _fits_tiles(op.result)
                if only_for_host and self._host_copy(op.result):
                    Rewriter.erase_op(op)

    @staticmethod
    def _require_fit(value: SSAValue, region: host.RegionOp, problem: str) -> None:
        if not _fits_tiles(value):
            raise UnsupportedError(f"host region {region.label.data!r}: a {value.type} {problem}")


@dataclass(frozen=True)
class HostExtract(ModulePass):
    """Adjacent transfers merge while they hold at most `transfer_cluster_bytes` together.

    Inputs and outputs that only the host touches never pass through the tiles.
    """

    name = "host-extract"

    transfer_cluster_bytes: int = 0

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        _Extraction(op, self.transfer_cluster_bytes).run()
