"""Finds softmax and the norms as JAX spells them, and makes each the one op that it is."""

# pyright: basic, reportMissingImports=false

from typing import Any, NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from ...dialects import ipu
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.ipu.constants import uniform_value
from ...dialects.types import spec_of
from ...target.dtypes import kind


class _Rows(NamedTuple):
    x: SSAValue
    axis: int

    def take(self, statistic: SSAValue) -> bool:
        """Whether `statistic` has the shape in which it meets each element of its own row."""
        shape = spec_of(self.x).shape
        return spec_of(statistic).shape == (*shape[: self.axis], 1, *shape[self.axis + 1 :])


def _source(value: SSAValue) -> SSAValue:
    while isinstance(value.owner, ipu.ReshapeOp):
        value = value.owner.operands[0]
    return value


def _operands(value: SSAValue, op_class: Any) -> tuple[SSAValue, ...]:
    """Returns the operands of the op that makes `value`, up to reshapes, if it is of this class."""
    op = _source(value).owner
    return tuple(op.operands) if isinstance(op, Operation) and isinstance(op, op_class) else ()


def _with_number(value: SSAValue, op_class: Any) -> tuple[SSAValue, Any] | None:
    """Returns the tensor and the number of which a commutative op makes `value`."""
    both = _operands(value, op_class)
    for x, other in (both, both[::-1]) if both else ():
        is_whole = spec_of(x).shape == spec_of(_source(value)).shape
        if is_whole and (number := uniform_value(other)) is not None:
            return x, number
    return None


def _without(value: SSAValue, op_class: Any, number: float) -> SSAValue:
    found = _with_number(value, op_class)
    return found[0] if found and found[1] == number else value


def _reduced(statistic: SSAValue, combiner: str) -> _Rows | None:
    op = _source(statistic).owner
    if isinstance(op, ipu.ReduceOp) and op.combiner.data == combiner and len(op.axes.data) == 1:
        return _Rows(op.input, op.axes.data[0]) if kind(spec_of(op.input).dtype) == "f" else None
    return None


def _averaged(statistic: SSAValue) -> _Rows | None:
    if (both := _operands(statistic, ipu.DivOp)) and (rows := _reduced(both[0], "add")):
        is_whole = spec_of(both[0]).shape == spec_of(_source(statistic)).shape
        return (
            rows
            if is_whole and uniform_value(both[1]) == spec_of(rows.x).shape[rows.axis]
            else None
        )
    return None


def _made_by(value: SSAValue, op_class: Any) -> tuple[SSAValue, ...]:
    """As `_operands`, where no reshape lies between."""
    return _operands(value, op_class) if _source(value) is value else ()


def _centred(value: SSAValue) -> _Rows | None:
    both = _made_by(value, ipu.SubOp)
    rows = _averaged(both[1]) if both else None
    return rows if rows and rows.x is both[0] and rows.take(both[1]) else None


def _mean_square(statistic: SSAValue) -> _Rows | None:
    squared = (rows := _averaged(statistic)) and _made_by(rows.x, ipu.SquareOp)
    return _Rows(squared[0], rows.axis) if rows and squared else None


def _variance(statistic: SSAValue) -> _Rows | None:
    """Matches the mean square of what is centred, or the mean square less the squared mean."""
    if rows := _mean_square(statistic):
        return centred if (centred := _centred(rows.x)) and centred.axis == rows.axis else None
    both = _operands(_without(statistic, ipu.MaxOp, 0), ipu.SubOp)
    if both and spec_of(both[0]) == spec_of(both[1]) and (mean := _operands(both[1], ipu.SquareOp)):
        return rows if (rows := _mean_square(both[0])) == _averaged(mean[0]) else None
    return None


def _softmax_rows(value: SSAValue) -> _Rows | None:
    if not (both := _made_by(value, ipu.DivOp)) or not (exponent := _made_by(both[0], ipu.ExpOp)):
        return None
    if not (shifted := _made_by(exponent[0], ipu.SubOp)):
        return None
    rows = _reduced(_without(shifted[1], ipu.MaxOp, -float("inf")), "max")
    if rows and rows.x is shifted[0] and _reduced(both[1], "add") == (both[0], rows.axis):
        return rows if rows.take(shifted[1]) and rows.take(both[1]) else None
    return None


def is_softmax(value: SSAValue) -> bool:
    return _softmax_rows(value) is not None


def _has_readers(value: SSAValue, count: int) -> bool:
    return len({use.operation for use in value.uses}) == count


def _normalised(graph: GraphBuilder, x: SSAValue, root: SSAValue, op_class: Any) -> Tensor | None:
    """Returns the norm, if `root` is this function of the spread of the rows of `x`."""
    spread = _operands(root, op_class)
    if not spread or not _has_readers(_source(root), 1):
        return None
    if not (found := _with_number(spread[0], ipu.AddOp)) or not found[1] > 0:
        return None
    is_centred = (rows := _centred(x)) is not None and rows == _variance(found[0])
    if not is_centred:
        rows, less = _mean_square(found[0]), _made_by(x, ipu.SubOp)
        is_itself = less and uniform_value(less[1]) == 0 and spec_of(less[0]) == spec_of(x)
        rows = rows if rows and rows.x is (less[0] if is_itself else x) else None
    if rows is None or not rows.take(root):
        return None
    return graph.normalise(graph.tensor(rows.x), rows.axis, float(found[1]), is_centred)


def _replacement(op: Operation) -> Tensor | None:
    graph, (first, second) = GraphBuilder.before(op), op.operands
    if isinstance(op, ipu.DivOp):
        if (rows := _softmax_rows(op.results[0])) and _has_readers(first, 2):
            return graph.softmax(graph.tensor(rows.x), rows.axis)
        return _normalised(graph, first, second, ipu.SqrtOp)
    for x, factor in (first, second), (second, first):
        if (norm := _normalised(graph, x, factor, ipu.RsqrtOp)) is not None:
            return norm
        if (both := _made_by(factor, ipu.MulOp)) and (
            norm := _normalised(graph, x, both[0], ipu.RsqrtOp)
        ) is not None:
            return norm * graph.tensor(both[1])
    return None


def recognise(block: Block) -> None:
    """Replaces each spelling whose inner values nothing else reads, as a gradient would."""
    for op in [op for op in block.walk() if isinstance(op, (ipu.DivOp, ipu.MulOp))]:
        if (new := _replacement(op)) is not None:
            op.results[0].replace_all_uses_with(new.value)
