"""Loops, branches and calls. A body's arguments take the layouts that their first readers want."""

from collections.abc import Sequence

from xdsl.dialects.builtin import FunctionType
from xdsl.ir import Block, Region, SSAValue
from xdsl.rewriter import InsertPoint

from ...dialects import ipu, vertex
from ...dialects.base import yielded
from ...dialects.vertex import Layout, VariableType
from ...dialects.views import Chain
from ..emitter import Emitter, Stored, lowers
from ..tiling.lazy_tensor import Pending


def _lower_body(emit: Emitter, region: Region) -> list[Stored]:
    """Lowers a body where it stands. Its arguments' variables are further arguments of it."""
    block, arguments = region.block, region.block.args

    def add_argument(layout: Layout, views: Chain) -> SSAValue:
        return block.insert_arg(VariableType(layout), len(block.args))

    for argument in arguments:
        emit.bind(argument, emit.defer(argument, add_argument))
    emit.lower_block(block)
    return [emit.stored(argument) for argument in arguments]


def _finish(
    emit: Emitter, region: Region, arguments: Sequence[Stored], places: Sequence[Stored] | None
) -> tuple[Region, list[Stored]]:
    """The vertex region for a lowered body, and its yields, which lie as `places` if given."""
    old, values = region.block, [emit[value] for value in yielded(region, ipu.YieldOp)]
    with emit.at(InsertPoint.at_end(old)):
        if places is None:
            results = [emit.settle(value) for value in values]
        else:
            pairs = zip(values, places, strict=True)
            results = [Stored(emit.place_like(value, place), place.views) for value, place in pairs]
        emit.insert(vertex.YieldOp.make([result.variable for result in results]))
    new = Block(arg_types=[argument.variable.type for argument in arguments])
    for argument, variable in zip(arguments, new.args, strict=True):
        argument.variable.replace_all_uses_with(variable)
    new.add_ops([old.detach_op(op) for op in list(old.ops)])
    return Region(new), results


def _types(places: Sequence[Stored]) -> list[VariableType]:
    return [VariableType(place.layout) for place in places]


def _read(emit: Emitter, op: vertex.VertexOp, places: Sequence[Stored]) -> list[Pending]:
    pairs = zip(emit.insert(op).results, places, strict=True)
    return [emit.view(Pending.of(result), *place.views) for result, place in pairs]


@lowers(ipu.YieldOp)
def lower_yield(emit: Emitter, op: ipu.YieldOp) -> list[Pending]:
    return []  # the op around it does this, once it knows the layouts


@lowers(ipu.LoopOp)
def lower_loop(emit: Emitter, op: ipu.LoopOp) -> list[Pending]:
    arguments = _lower_body(emit, op.body)
    carried = arguments[1:]
    body, _ = _finish(emit, op.body, arguments, carried)
    initial = [
        emit.place_like(emit[x], place) for x, place in zip(op.operands, carried, strict=True)
    ]
    return _read(
        emit, vertex.LoopOp.make(initial, _types(carried), [body], **op.settings()), carried
    )


@lowers(ipu.IfOp)
def lower_if(emit: Emitter, op: ipu.IfOp) -> list[Pending]:
    condition = emit.scalar(op.condition)
    then, results = _finish(emit, op.then, _lower_body(emit, op.then), None)
    otherwise, _ = _finish(emit, op.otherwise, _lower_body(emit, op.otherwise), results)
    return _read(emit, vertex.IfOp.make([condition], _types(results), [then, otherwise]), results)


@lowers(ipu.FunctionOp)
def lower_function(emit: Emitter, op: ipu.FunctionOp) -> list[Pending]:
    arguments = _lower_body(emit, op.body)
    body, results = _finish(emit, op.body, arguments, None)
    type = FunctionType.from_lists(_types(arguments), _types(results))
    function = emit.insert(vertex.FunctionOp.make([], [type], [body])).function
    emit.functions[op.function] = function, arguments, results
    return []


@lowers(ipu.CallOp)
def lower_call(emit: Emitter, op: ipu.CallOp) -> list[Pending]:
    function, places, results = emit.functions[op.function]
    arguments = [
        emit.place_like(emit[x], place) for x, place in zip(op.arguments, places, strict=True)
    ]
    return _read(emit, vertex.CallOp.make([function, *arguments], _types(results)), results)
