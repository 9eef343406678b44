"""The checked run, which keeps each variable at its address and defines what a program means."""

from collections.abc import Sequence
from functools import singledispatchmethod

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ...analysis.cycles import cycles_by_op
from ...analysis.liveness import address_of, dying_values, is_protected
from ...codelets.base import Site
from ...dialects import vertex
from ...dialects.host import FunctionOp, HostStepOp
from ...dialects.vertex import layout_of
from ...target.dtypes import INT32, Array
from ..common import ExchangeAssembler, as_results, error_at
from ..state import Cancelled, Host
from .overflow import run_watched
from .tile_memory import TileMemory


def _origins(layout: vertex.Layout, axis: int) -> Array:
    """Returns the first index that each tile holds along `axis`, as an array over the grid."""
    grid, step = layout.axes[axis][:2]
    positions = np.indices(layout.grid)
    return np.zeros(layout.grid, np.int64) if grid is None else positions[grid] * step


class CheckedRun:
    """One execution of a vertex program on simulated tile memory.

    An op's results are poisoned before it reads its operands, and variables are poisoned once they
    are dead. So overlapping addresses and stale reads show as wrong values.
    """

    def __init__(self, module: ModuleOp, host: Host, watches: bool = False) -> None:
        """With `watches`, the run raises where `precision=` makes a value overflow."""
        self._module, self._host, self._watches = module, host, watches
        self._cycles = cycles_by_op(module)
        ops = [op for op in module.walk() if isinstance(op, vertex.VertexOp)]
        variables = [variable for op in ops for variable in op.variables]
        tiles = max((layout_of(v).tile_span[1] for v in variables), default=0)
        top = max((address_of(v) + layout_of(v).tile_bytes for v in variables), default=0)
        self.memory = TileMemory(tiles, top)
        for op in ops:
            if isinstance(op, vertex.ConstantOp):
                self._store(op.result, op.value.array)
            elif isinstance(op, vertex.ParameterOp):
                # State of float16 is held in float32 between runs.
                self._store(op.result, host.serve(op)[0].astype(op.spec.dtype, copy=False))

    def run(self) -> None:
        self._run_block(self._module.body.block)

    def _load(self, variable: SSAValue) -> Array:
        return self.memory.load(layout_of(variable), address_of(variable))

    def _store(self, variable: SSAValue, value: Array) -> None:
        self.memory.store(layout_of(variable), address_of(variable), value)

    def _poison(self, variables: Sequence[SSAValue]) -> None:
        for variable in variables:
            if not is_protected(variable):
                self.memory.poison(layout_of(variable), address_of(variable))

    def _run_block(self, block: Block) -> list[Array]:
        """Runs `block`, and returns the tiles' blocks of each value that it yields."""
        for op, dying in dying_values(block).items():
            if self._host.is_cancelled:
                raise Cancelled
            self._host.add_cycles(self._cycles.get(op, 0))
            if isinstance(op, vertex.YieldOp):
                return self._take_blocks(op.operands, dying)
            # An op poisons its dying operands between its reads and its writes.
            self._execute(op, [value for value in dying if value in op.operands])
            self._poison([value for value in dying if value not in op.operands])
        return []

    def _take_blocks(self, variables: Sequence[SSAValue], dying: Sequence[SSAValue]) -> list[Array]:
        """Returns a copy of the tiles' blocks of each variable, and then poisons `dying`."""
        blocks = [self.memory.load_blocks(layout_of(v), address_of(v)) for v in variables]
        self._poison(dying)
        return blocks

    def _put_blocks(self, variables: Sequence[SSAValue], blocks: Sequence[Array]) -> None:
        for variable, block in zip(variables, blocks, strict=True):
            self.memory.store_blocks(layout_of(variable), address_of(variable), block)

    @singledispatchmethod
    def _execute(self, op: Operation, dying: list[SSAValue]) -> None:
        """Runs one op, and poisons the operands in `dying` once it has read them."""
        assert isinstance(op, vertex.ConstantOp | vertex.FunctionOp | FunctionOp), (
            f"cannot run {op.name}"
        )

    @_execute.register
    def _host_step(self, op: HostStepOp, dying: list[SSAValue]) -> None:
        self._host.execute(op)

    @_execute.register
    def _transfer(self, op: vertex.TransferOp, dying: list[SSAValue]) -> None:
        if isinstance(op, vertex.ParameterOp):
            return
        sent = op.sent
        if isinstance(op, vertex.AssignOp):
            self._put_blocks(op.operands[::2], self._take_blocks(sent, dying))
            sent, dying = op.operands[::2], []
        try:
            results = self._host.serve(op, *(np.asarray(self._load(x), order="C") for x in sent))
        except IndexError as error:
            raise error_at(op, error) from None
        self._poison(dying)
        for variable, value in zip(op.variables, results, strict=True):
            self._store(variable, value)

    @_execute.register
    def _barrier(self, op: vertex.BarrierOp, dying: list[SSAValue]) -> None:
        self._poison(dying)

    @_execute.register
    def _cycle_count(self, op: vertex.CycleCountOp, dying: list[SSAValue]) -> None:
        self._store(op.result, self._host.read_counter(op))

    @_execute.register
    def _exchange(self, op: vertex.ExchangeOp, dying: list[SSAValue]) -> None:
        self._poison(op.results)
        value = ExchangeAssembler(op)(*map(self._load, op.operands))
        self._poison(dying)
        self._store(op.result, value)

    @_execute.register
    def _ipu_copy(self, op: vertex.IpuCopyOp, dying: list[SSAValue]) -> None:
        value = self._load(op.source)
        self._poison(dying)
        self._store(op.result, value)

    @_execute.register
    def _run(self, op: vertex.RunOp, dying: list[SSAValue]) -> None:
        self._poison(op.results[op.inplace is not None :])
        codelet = op.codelet.data
        operands, results = list(map(layout_of, op.operands)), list(map(layout_of, op.results))

        def origin(field: int, axis: int) -> Array:
            return _origins([*operands, *results][field], axis)

        site = Site(
            shapes=tuple(layout.block for layout in results),
            tile_blocks=tuple(layout.block for layout in operands),
            origin=origin,
        )
        blocks = [
            self.memory.load_blocks(layout, address_of(variable), codelet.padding(number))
            for number, (variable, layout) in enumerate(zip(op.operands, operands, strict=True))
        ]
        try:
            if self._watches:
                computed = run_watched(op, site, blocks)
            else:
                computed = as_results(codelet.run(site, *blocks))
        except IndexError as error:
            raise error_at(op, error) from None
        self._poison(dying)
        self._put_blocks(op.results, computed)

    @_execute.register
    def _loop(self, op: vertex.LoopOp, dying: list[SSAValue]) -> None:
        captured = {value for inner in op.body.walk() for value in inner.operands}
        self._put_blocks(
            op.results, self._take_blocks(op.operands, [v for v in dying if v not in captured])
        )
        limit = max(int(self._load(op.results[0])), 0) if op.is_limited else None
        for iteration in op.iterations[:limit]:
            if op.conditional.data and not self._load(op.results[0]):
                break
            self._store(op.iteration, np.array(iteration, INT32))
            self._put_blocks(op.results, self._run_block(op.body.block))
        self._poison([op.iteration, *(value for value in dying if value in captured)])

    @_execute.register
    def _if(self, op: vertex.IfOp, dying: list[SSAValue]) -> None:
        taken = op.then if self._load(op.condition) else op.otherwise
        results = self._run_block(taken.block)
        self._poison(dying)
        self._put_blocks(op.results, results)

    @_execute.register
    def _call(self, op: vertex.CallOp, dying: list[SSAValue]) -> None:
        body = op.callee.body.block
        self._put_blocks(body.args, self._take_blocks(op.arguments, dying))
        self._put_blocks(op.results, self._run_block(body))
