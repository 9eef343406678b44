"""Vertex rules for loops, branches and calls.

Each argument of a body takes the layout that its first reader wants, unless the op is guarded.
"""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import FunctionType
from xdsl.ir import Region, SSAValue
from xdsl.rewriter import InsertPoint

from ...dialects import ipu, vertex
from ...dialects.attributes import Ints
from ...dialects.base import yielded
from ...dialects.types import tensor_type
from ...dialects.vertex import Layout, VariableType
from ...dialects.views import Chain
from ...target.dtypes import BOOL, INT32
from ...utils.xdsl_internals import QuickBlock
from ..emitter import Emitter, StoredTensor, lowers
from ..tiling.lazy_tensor import LazyTensor
from .links import CARRIED_IPUS
from .trip_counts import LimitedLoopOp
from .working_layout import existing_layout


def _lower_body(emit: Emitter, region: Region, like: Sequence[SSAValue] = ()) -> list[StoredTensor]:
    """Lowers the ops of a body in place, and returns how its arguments are stored.

    Their variables are appended to the block's arguments, until `_finish_body` builds a new block.
    The last arguments are stored as the values `like` are, where those have a layout yet.
    """
    block, arguments = region.block, region.block.args

    def add_argument(layout: Layout, views: Chain) -> SSAValue:
        return block.insert_arg(VariableType(layout), len(block.args))

    for argument in arguments:
        emit.bind(argument, emit.defer(argument, add_argument))
    for argument, value in zip(reversed(arguments), reversed(like), strict=False):
        if working := existing_layout(emit, emit[value]):
            emit.resolve(emit.view(emit[argument], *working.views).parts[0], working.layout)
    emit.lower_block(block)
    return [emit.stored(argument) for argument in arguments]


def _placed(
    emit: Emitter, values: Sequence[LazyTensor], places: Sequence[StoredTensor], ipus: Ints | None
) -> list[SSAValue]:
    """Each value stored as its place is, on its own IPU if `ipus` gives one."""
    own, variables = emit.ipu, list[SSAValue]()
    for number, (value, place) in enumerate(zip(values, places, strict=True)):
        emit.ipu = ipus.data[number] if ipus else own
        variables.append(emit.place_like(value, place))
    emit.ipu = own
    return variables


def _finish_body(
    emit: Emitter,
    region: Region,
    arguments: Sequence[StoredTensor],
    places: Sequence[StoredTensor] | None,
    ipus: Ints | None = None,
) -> tuple[Region, list[StoredTensor]]:
    """The vertex region for a lowered body, and its results, stored as `places` if given."""
    old, values = region.block, [emit[value] for value in yielded(region, ipu.YieldOp)]
    with emit.at(InsertPoint.at_end(old)):
        if places is None:
            results = [emit.materialise(value) for value in values]
        else:
            placed = zip(_placed(emit, values, places, ipus), places, strict=True)
            results = [StoredTensor(variable, place.views) for variable, place in placed]
        emit.insert(vertex.YieldOp.make([result.variable for result in results]))
    new = QuickBlock(arg_types=[argument.variable.type for argument in arguments])
    for argument, variable, tensor in zip(arguments, new.args, old.args, strict=False):
        argument.variable.replace_all_uses_with(variable)
        variable.location = tensor.location
    new.add_ops([old.detach_op(op) for op in list(old.ops)])
    return Region(new), results


def _types(places: Sequence[StoredTensor]) -> list[VariableType]:
    return [VariableType(place.layout) for place in places]


def _insert_and_wrap(
    emit: Emitter, op: vertex.VertexOp, places: Sequence[StoredTensor]
) -> list[LazyTensor]:
    """Inserts `op`, and returns its results as tensors, given how they are stored."""
    pairs = zip(emit.insert(op).results, places, strict=True)
    return [emit.view(LazyTensor.of(result), *place.views) for result, place in pairs]


@lowers(ipu.YieldOp)
def lower_yield(emit: Emitter, op: ipu.YieldOp) -> list[LazyTensor]:
    return []  # the op around it does this, once it knows the layouts


def _as_loop(
    emit: Emitter, op: ipu.CarryingOp, ipus: Ints | None = None, **settings: Any
) -> list[LazyTensor]:
    """Lowers `op` to a `vertex.loop` that carries all its operands. The body takes a counter."""
    # A guarded body updates its values where they lie, as a copy would cost as much as its work.
    arguments = _lower_body(emit, op.body, op.initial if isinstance(op, ipu.GuardedOp) else ())
    carried = arguments[1:]
    body, _ = _finish_body(emit, op.body, arguments, carried, ipus)
    initial = _placed(emit, [emit[x] for x in op.operands], carried, ipus)
    loop = vertex.LoopOp.make(initial, _types(carried), [body], **settings)
    if ipus:
        loop.attributes[CARRIED_IPUS] = ipus
    return _insert_and_wrap(emit, loop, carried)


@lowers(ipu.LoopOp)
def lower_loop(emit: Emitter, op: ipu.LoopOp) -> list[LazyTensor]:
    return _as_loop(emit, op, **op.settings())


@lowers(LimitedLoopOp)
def lower_limited_loop(emit: Emitter, op: LimitedLoopOp) -> list[LazyTensor]:
    return _as_loop(emit, op, limited=True, **op.settings())


@lowers(ipu.PipelineOp)
def lower_pipeline(emit: Emitter, op: ipu.PipelineOp) -> list[LazyTensor]:
    return _as_loop(emit, op, op.ipus, count=op.turns, micro_batches=op.micro_batches)


@lowers(ipu.GuardedOp)
def lower_guarded(emit: Emitter, op: ipu.GuardedOp) -> list[LazyTensor]:
    """The tiles run it as a loop of at most one iteration, which also carries the condition."""
    block, end = op.body.block, op.body.block.last_op
    assert end is not None
    for number, dtype in enumerate((INT32, BOOL)):
        block.insert_arg(tensor_type((), dtype), number)
    end.operands = [ipu.GraphBuilder.before(end).constant(False).value, *end.operands]
    settings = {"stage": op.number} if isinstance(op, ipu.StageOp) else op.settings()
    return _as_loop(emit, op, None, count=1, conditional=True, **settings)[1:]


@lowers(ipu.IfOp)
def lower_if(emit: Emitter, op: ipu.IfOp) -> list[LazyTensor]:
    condition = emit.scalar(op.condition)
    then, results = _finish_body(emit, op.then, _lower_body(emit, op.then), None)
    otherwise, _ = _finish_body(emit, op.otherwise, _lower_body(emit, op.otherwise), results)
    branch = vertex.IfOp.make([condition], _types(results), [then, otherwise], **op.settings())
    return _insert_and_wrap(emit, branch, results)


@lowers(ipu.FunctionOp)
def lower_function(emit: Emitter, op: ipu.FunctionOp) -> list[LazyTensor]:
    arguments = _lower_body(emit, op.body)
    body, results = _finish_body(emit, op.body, arguments, None)
    type = FunctionType.from_lists(_types(arguments), _types(results))
    function = emit.insert(vertex.FunctionOp.make([], [type], [body])).function
    emit.functions[op.function] = function, arguments, results
    return []


@lowers(ipu.CallOp)
def lower_call(emit: Emitter, op: ipu.CallOp) -> list[LazyTensor]:
    function, places, results = emit.functions[op.function]
    arguments = [
        emit.place_like(emit[x], place) for x, place in zip(op.arguments, places, strict=True)
    ]
    return _insert_and_wrap(
        emit, vertex.CallOp.make([function, *arguments], _types(results)), results
    )
