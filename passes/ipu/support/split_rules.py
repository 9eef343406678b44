"""Says which axes of an op's tensors can be split together, so that each slice runs the same op.

A rule labels the axes of the operands and then of the results, as the subscripts of an einsum do.
Axes with one label are split alike, and an axis without a label cannot be. If the results lack
the label, each slice computes a term of them.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeAlias

from xdsl.ir import Operation

from ....dialects import ipu
from ....dialects.types import spec_of
from ....target.dtypes import Shape

Labels: TypeAlias = Sequence[Sequence[Hashable | None]]


class Along(NamedTuple):
    """An axis to split, and the entries after which the split repeats along it. See `Split`."""

    axis: int
    block: int


def split_together(op: Operation, place: int, along: Along) -> list[Along | None] | None:
    """Returns how all tensors of `op` are split if the one at `place` is, or None if it cannot be.

    The places are those of the operands, and then those of the results.
    """
    rule = next((_RULES[base] for base in type(op).__mro__ if base in _RULES), None)
    if rule is None and not isinstance(op, ipu.ReshapeOp):
        return None
    shapes = [spec_of(value).shape for value in (*op.operands, *op.results)]
    if any(0 in shape for shape in shapes) or (len(op.results) > 1 and rule is _elementwise):
        return None
    if rule is None:
        other = _reshaped(shapes[place], shapes[1 - place], along)
        return other and ([other, along] if place else [along, other])
    labels = rule(op, along.block, *shapes)
    if (label := labels[place][along.axis]) is None:
        return None
    return [Along(own.index(label), along.block) if label in own else None for own in labels]


def _reshaped(old: Shape, new: Shape, along: Along) -> Along | None:
    """Returns the axis of `new` along which the same elements go to the same slices."""
    period = along.block * math.prod(old[along.axis + 1 :])
    axis = next(a for a in range(len(new)) if math.prod(new[a + 1 :]) < period)
    block, rest = divmod(period, math.prod(new[axis + 1 :]))
    return None if rest or new[axis] % block else Along(axis, block)


def _aligned(shape: Shape, result: Shape) -> list[int | None]:
    """Returns the labels of a tensor that broadcasts to `result`, whose labels are its axes."""
    axes = range(len(result) - len(shape), len(result))
    return [axis if n == result[axis] else None for axis, n in zip(axes, shape, strict=True)]


def _all_but(axes: Sequence[int], shape: Shape) -> list[int | None]:
    return [None if axis in axes else axis for axis in range(len(shape))]


def _elementwise(op: Operation, block: int, *shapes: Shape) -> Labels:
    return [_aligned(shape, shapes[-1]) for shape in shapes]


def _transpose(op: ipu.TransposeOp, block: int, x: Shape, y: Shape) -> Labels:
    return range(len(x)), op.perm.data


def _at_borders(block: int, borders: Sequence[Sequence[int]], count: int) -> Labels:
    """Labels each axis of `count` tensors, unless one of its `borders` lies inside a block."""
    axes = enumerate(borders)
    return [[None if any(n % block for n in own) else axis for axis, own in axes]] * count


def _slice(op: ipu.SliceOp, block: int, x: Shape, y: Shape) -> Labels:
    steps = [int(step > 1) for step in op.steps.data]  # With a step, 1 is a border.
    return _at_borders(block, list(zip(x, y, op.starts.data, steps, strict=True)), 2)


def _pad(op: ipu.PadOp, block: int, x: Shape, y: Shape) -> Labels:
    steps = [int(step > 1) for step in op.strides.data]
    return _at_borders(block, list(zip(x, y, op.before.data, steps, strict=True)), 2)


def _concat(op: ipu.ConcatOp, block: int, *shapes: Shape) -> Labels:
    return _at_borders(block, list(zip(*shapes, strict=True)), len(shapes))


def _flip(op: ipu.FlipOp, block: int, x: Shape, y: Shape) -> Labels:
    return [_all_but(op.axes.data, x)] * 2


def _unpack(op: ipu.UnpackOp, block: int, x: Shape, y: Shape) -> Labels:
    return range(len(x)), _all_but([len(x)], y)


def _along_rows(op: ipu.IpuOp, block: int, *shapes: Shape) -> Labels:
    return [_all_but([op.settings()["axis"]], shape) for shape in shapes]


def _reduce(op: ipu.ReduceOp, block: int, x: Shape, y: Shape) -> Labels:
    return range(len(x)), _all_but(op.axes.data, y)


def _matmul(op: ipu.MatMulOp, block: int, lhs: Shape, rhs: Shape, y: Shape) -> Labels:
    left, right, both = (_aligned(shape[:-2], y[:-2]) for shape in (lhs, rhs, y))
    if op.plan is not None:  # which the user wrote for these sizes
        return [[None] * len(shape) for shape in (lhs, rhs, y)]
    return [*left, "m", "k"], [*right, "k", "n"], [*both, "m", "n"]


def _conv(op: ipu.ConvOp, block: int, x: Shape, w: Shape, y: Shape) -> Labels:
    field = [None] * (len(x) - 2)
    inputs, outputs = ("k", "n") if op.groups.data == 1 and op.plan is None else (None, None)
    return [None, inputs, *field], [outputs, inputs, *field], [None, outputs, *field]


def _pool(op: ipu.PoolOp, block: int, x: Shape, y: Shape) -> Labels:
    return [_all_but(range(2, len(x)), x)] * 2


def _gather(
    op: ipu.GatherOp | ipu.ScatterOp, block: int, data: Shape, indices: Shape, *_: Shape
) -> Labels:
    axis, paired = op.axis.data, op.batch_axes.data
    own = [-1 - n if isinstance(op, ipu.GatherOp) else None for n in range(paired, len(indices))]
    table = _all_but([] if data[axis] == block else [axis], data)
    return table, [*table[:paired], *own], [*table[:axis], *own, *table[axis + 1 :]]


def _scatter(op: ipu.ScatterOp, block: int, *shapes: Shape) -> Labels:
    table, indices, updates = _gather(op, block, *shapes)
    return table, indices, updates, table


def _window(op: ipu.DynamicSliceOp | ipu.DynamicUpdateOp, block: int, *shapes: Shape) -> Labels:
    others = _all_but(op.axes.data, shapes[0])
    return others, [None], *[others] * (len(shapes) - 2)


_RULES: dict[type[Operation], Callable[..., Labels]] = {
    **dict.fromkeys((ipu.ElementwiseOp, ipu.BitCastOp, ipu.BroadcastOp), _elementwise),
    **dict.fromkeys((ipu.IpuCopyOp, ipu.AssignOp, ipu.ReplicatedAllReduceOp), _elementwise),
    **dict.fromkeys((ipu.RowOp, ipu.SortOp, ipu.CumulateOp), _along_rows),
    **dict.fromkeys((ipu.DynamicSliceOp, ipu.DynamicUpdateOp), _window),
    ipu.TransposeOp: _transpose,
    ipu.SliceOp: _slice,
    ipu.PadOp: _pad,
    ipu.ConcatOp: _concat,
    ipu.FlipOp: _flip,
    ipu.UnpackOp: _unpack,
    ipu.ReduceOp: _reduce,
    ipu.MatMulOp: _matmul,
    ipu.ConvOp: _conv,
    ipu.PoolOp: _pool,
    ipu.GatherOp: _gather,
    ipu.ScatterOp: _scatter,
}
"""Each takes the op, the block of the split, and the shapes. A reshape needs no labels."""
