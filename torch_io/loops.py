"""Makes an `onnx.Loop` of the ops that were translated for one trip of it."""

from collections.abc import Sequence

from xdsl.ir import Block, Operation, Region, SSAValue

from ..dialects import host, onnx
from ..dialects.base import values_read_by
from ..dialects.types import tensor_type
from ..onnx_io.builder import Value
from ..target.dtypes import BOOL, INT64
from .table import Site


def _differs_each_time(op: Operation) -> bool:
    return any(
        isinstance(x, host.RegionOp | onnx.CustomOp) or (isinstance(x, onnx.OnnxOp) and x.RANDOM)
        for x in op.walk()
    )


def add_loop(
    b: Site, count: int, carried: Sequence[Value], following: Sequence[Value]
) -> list[Value | None]:
    """Adds the loop, and returns its results. Each of `carried` is an Identity of its first value.

    Of the ops after those, the body takes all that can differ from one trip to the next.
    """
    types = [x.ssa.type for x in carried]
    body = Block(arg_types=[tensor_type((), INT64), tensor_type((), BOOL), *types])
    firsts = [x.ssa.owner for x in carried if isinstance(x.ssa.owner, Operation)]
    initial, varying, op = [x.operands[0] for x in firsts], set[SSAValue](), firsts[-1].next_op
    varying.update(x.ssa for x in carried)
    while op is not None:
        later = op.next_op
        if _differs_each_time(op) or not varying.isdisjoint(values_read_by(op)):
            body.add_op(b.block.detach_op(op))
            varying.update(op.results)
        op = later
    body.add_op(onnx.YieldOp.make([body.args[1], *(x.ssa for x in following)]))
    for first, argument in zip(firsts, body.args[2:], strict=True):
        first.results[0].replace_all_uses_with(argument)
        b.block.erase_op(first)
    loop = onnx.LoopOp.make([b.constant(count).ssa, None, *initial], types, [Region(body)])
    b.insert(loop)
    return b.wrap(loop.results)
