"""The `host-extract` pass, which separates the host's work from the tiles' program."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeGuard, TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ..dialects import host, ipu
from ..dialects.module import Node, node_of
from ..dialects.state import state_of
from ..dialects.traits import InputPort, OutputPort, Port
from ..dialects.types import is_static, spec_of
from ..errors import UnsupportedError
from ..target.dtypes import on_tiles

_Op = TypeVar("_Op", bound=Operation)


def _fits_tiles(value: SSAValue) -> bool:
    return is_static(value.type) and on_tiles(spec_of(value).dtype)


def _is_graph_port(owner: Operation | Block, port: type[Port]) -> TypeGuard[Operation]:
    """Whether `owner` is such a port, and is not yet tied to the host or to the tiles."""
    return (
        isinstance(owner, Operation)
        and owner.has_trait(port)
        and owner.dialect_name() not in ("host", "vertex")
    )


def clusters(values: Sequence[SSAValue], limit: int) -> Iterator[list[SSAValue]]:
    """Groups adjacent values into transfers of at most `limit` bytes. A larger value goes alone."""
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
    """One run of `host-extract` over a module."""

    def __init__(self, module: ModuleOp, cluster_bytes: int) -> None:
        self.module, self.cluster_bytes = module, cluster_bytes
        self.state = state_of(module)
        self.on_host: dict[SSAValue, SSAValue] = {}
        """The host's copy of each value that has one, so that no value crosses twice."""

    def run(self) -> None:
        regions = [op for op in self.module.walk() if isinstance(op, host.RegionOp)]
        for region in regions:
            self._call(region)
        for op in list(self.module.ops):
            if _is_graph_port(op, OutputPort):
                self._output_from_host(op)
        for region in regions:
            region.operands = ()
        for region in regions:
            self._receive(region)
        self._drop_device_inputs()

    def _add(self, op: _Op, before: Operation, origin: Operation) -> _Op:
        """Inserts `op` before `before`, with the location and attributes of `origin`."""
        op.location = origin.location
        op.attributes.update(origin.attributes)
        Rewriter.insert_op(op, InsertPoint.before(before))
        return op

    def _call(self, region: host.RegionOp) -> None:
        """Moves the region's body into a host function, and adds a call of it."""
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
        """Sends the region's operands that the host does not have yet."""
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
        """The host's copy of `value`, if any. The host reads a program's input for itself."""
        source = value.owner
        is_input = _is_graph_port(source, InputPort)
        if value not in self.on_host and is_input and Port.name_of(source) not in self.state:
            name = Port.name_of(source)
            direct = host.InputOp.make([], [host.ValueType(value.type)], tensor=name)
            self.on_host[value] = self._add(direct, source, source).result
        return self.on_host.get(value)

    def _output_from_host(self, op: Operation) -> None:
        """Replaces an output by `host.output`, if its value need not pass through the tiles."""
        (result,) = op.operands
        from_host = isinstance(result.owner, host.RegionOp) or not _fits_tiles(result)
        is_state = Port.name_of(op) in self.state.values() and _fits_tiles(result)
        if from_host and not is_state and (value := self._host_copy(result)) is not None:
            self._add(host.OutputOp.make([value], tensor=Port.name_of(op)), op, op)
            Rewriter.erase_op(op)

    def _receive(self, region: host.RegionOp) -> None:
        """Receives the region's results that the tiles read, and erases the region."""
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
        """Erases the inputs of the tiles' program that only the host needs."""
        for op in list(self.module.ops):
            if _is_graph_port(op, InputPort) and (value := op.results[0]).first_use is None:
                only_for_host = value in self.on_host or not _fits_tiles(value)
                if only_for_host and self._host_copy(value):
                    Rewriter.erase_op(op)

    @staticmethod
    def _require_fit(value: SSAValue, region: host.RegionOp, problem: str) -> None:
        if not _fits_tiles(value):
            raise UnsupportedError(f"host region {region.label.data!r}: a {value.type} {problem}")


@dataclass(frozen=True)
class HostExtract(ModulePass):
    """Turns each host region into a host function, with sends and receives around its call.

    Adjacent transfers merge while they hold at most `transfer_cluster_bytes` together. Inputs and
    outputs that only the host touches never pass through the tiles.
    """

    name = "host-extract"

    transfer_cluster_bytes: int = 0

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        _Extraction(op, self.transfer_cluster_bytes).run()
