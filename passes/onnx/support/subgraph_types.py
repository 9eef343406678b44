"""Type inference for ops with subgraphs, whose result types come from their regions."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import Rewriter

from ....dialects import host, onnx
from ....dialects.base import require
from ....dialects.onnx import OnnxOp, SequenceType, constant_of
from ....dialects.onnx.types import dtype_of, join, shape_of, tensor_of
from ....dialects.types import is_static
from ....target.dtypes import BOOL, INT64, Array, Shape
from .loop_conditions import drop_needless_condition
from .misfit_branches import for_both_branches

_Types: TypeAlias = list[Attribute]
_Visit: TypeAlias = Callable[[Block], None]


def infer_through_regions(op: OnnxOp | host.RegionOp, visit: _Visit) -> _Types:
    """The result types of `op`. `visit` infers and folds a block whose arguments are typed."""
    types = _INFERENCES.get(type(op), _as_declared)(op, visit)
    count = len(op.results)
    require(len(types) == count, f"it has {count} outputs, but its subgraph gives {len(types)}")
    return types


def yielded(region: Region) -> Sequence[SSAValue]:
    """The operands of the region's last op."""
    end = region.block.last_op
    return () if end is None else end.operands


def _infer_region(region: Region, arguments: Sequence[Attribute], visit: _Visit) -> _Types:
    """Gives the region's arguments these types, visits it, and returns the types that it yields."""
    require(region.blocks, "its subgraph is missing")
    block = region.block
    count = len(block.args)
    require(count == len(arguments), f"its subgraph has {count} inputs, not {len(arguments)}")
    for argument, type in zip(block.args, arguments, strict=True):
        if argument.type != type:
            Rewriter.replace_value_with_new_type(argument, type)
    visit(block)
    return [value.type for value in yielded(region)]


def _infer_carried_types(
    body: Region, arguments: _Types, carried: slice, offset: int, visit: _Visit
) -> tuple[_Types, _Types]:
    """Widens the carried arguments until the body hands them on unchanged in type.

    Folding bakes shapes in, so each attempt is made on a copy. `offset` is where the carried values
    start among those yielded. Returns their types, and the types yielded after them.
    """
    while True:
        trial, before = body.clone(), arguments[carried]
        after = _infer_region(trial, arguments, visit)[offset:]
        require(len(after) >= len(before), "its subgraph yields too few values")
        widened = [join(*pair) for pair in zip(before, after, strict=False)]
        if widened == before:
            stale = body.detach_block(0)
            trial.move_blocks(body)
            stale.drop_all_references()
            return before, after[len(before) :]
        trial.drop_all_references()
        arguments[carried] = widened


def _axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is out of range for a tensor of rank {rank}")
    return axis % rank


def _stacked(type: Attribute, count: int, axis: int = 0) -> Attribute:
    shape: Shape | None = shape_of(type)
    if shape is not None:
        axis = _axis(axis, len(shape) + 1)
        shape = (*shape[:axis], count, *shape[axis:])
    return tensor_of(shape, dtype_of(type))


def _if(op: onnx.IfOp, visit: _Visit) -> _Types:
    first, second = for_both_branches(op, lambda branch: _infer_region(branch, [], visit))
    require(len(first) == len(second), "its branches have different numbers of outputs")
    return [join(*pair) for pair in zip(first, second, strict=True)]


def _loop(op: onnx.LoopOp, visit: _Visit) -> _Types:
    require(op.body.blocks and len(op.body.block.args) >= 2, "its subgraph has too few inputs")
    # Some exporters declare the counter and the condition as vectors of one element.
    control = [
        argument.type if is_static(argument.type) else tensor_of((), dtype)
        for argument, dtype in zip(op.body.block.args, (INT64, BOOL), strict=False)
    ]
    arguments = [*control, *(value.type for value in op.v_initial)]
    carried, scanned = _infer_carried_types(op.body, arguments, slice(2, None), 1, visit)
    require(yielded(op.body), "its subgraph yields no condition")
    drop_needless_condition(op)
    count = trip_count(op)
    return [*carried, *(_stacked(type, count) for type in scanned)]


def trip_count(op: onnx.LoopOp, known: Callable[[SSAValue], Array | None] = constant_of) -> int:
    """The loop's number of iterations, or `DYNAMIC_INDEX` if only a run can tell.

    `known` gives the elements of a value that is a constant.
    """

    def is_true(value: SSAValue) -> bool:
        return (array := known(value)) is not None and bool(array.all())

    again, limit = yielded(op.body)[0], None if op.M is None else known(op.M)
    stays_true = again is op.body.block.args[1] or is_true(again)
    if limit is not None and stays_true and (op.cond is None or is_true(op.cond)):
        require(limit.size == 1, "the trip count must be one number")
        return max(int(limit.item()), 0)
    return DYNAMIC_INDEX


def _scan(op: onnx.ScanOp, visit: _Visit) -> _Types:
    states = len(op.operands) - op.num_scan_inputs.data
    require(0 <= states < len(op.operands), "num_scan_inputs does not suit its inputs")
    arguments, lengths = list(op.operand_types), set[int]()
    axes = op.scan_input_axes.data if op.scan_input_axes else (0,) * op.num_scan_inputs.data
    require(len(axes) == op.num_scan_inputs.data, "scan_input_axes needs one axis for each input")
    for index, axis in enumerate(axes, states):
        if (shape := shape_of(arguments[index])) is not None:
            axis = _axis(axis, len(shape))
            lengths.add(shape[axis])
            sliced = (*shape[:axis], *shape[axis + 1 :])
            arguments[index] = tensor_of(sliced, dtype_of(arguments[index]))
    lengths.discard(DYNAMIC_INDEX)
    require(len(lengths) <= 1, f"its scanned inputs differ in length: {sorted(lengths)}")
    carried, scanned = _infer_carried_types(op.body, arguments, slice(states), 0, visit)
    axes = op.scan_output_axes.data if op.scan_output_axes else (0,) * len(scanned)
    require(len(axes) == len(scanned), "scan_output_axes needs one axis for each output")
    count = min(lengths, default=DYNAMIC_INDEX)
    return [*carried, *(_stacked(t, count, axis) for t, axis in zip(scanned, axes, strict=True))]


def _sequence_map(op: onnx.SequenceMapOp, visit: _Visit) -> _Types:
    elements = [t.element if isinstance(t, SequenceType) else t for t in op.operand_types]
    return [SequenceType(type) for type in _infer_region(op.body, elements, visit)]


def _flex_attention(op: onnx.FlexAttentionOp, visit: _Visit) -> _Types:
    """FlexAttention's result type. Its subgraphs are typed later, within its function body."""
    query, value = shape_of(op.Q.type), shape_of(op.V.type)
    shape = (*query[:-1], value[-1]) if query and value else None
    return [tensor_of(shape, dtype_of(op.Q.type))]


def _host_region(op: host.RegionOp, visit: _Visit) -> _Types:
    return _infer_region(op.body, op.operand_types, visit)


def _as_declared(op: OnnxOp, visit: _Visit) -> _Types:
    return list(op.result_types)


_INFERENCES: dict[type[Operation], Callable[[Any, _Visit], _Types]] = {
    host.RegionOp: _host_region,
    onnx.FlexAttentionOp: _flex_attention,
    onnx.IfOp: _if,
    onnx.LoopOp: _loop,
    onnx.ScanOp: _scan,
    onnx.SequenceMapOp: _sequence_map,
}
