"""Recognises a matrix product with a weight that is widened from codes in blocks."""

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np
from xdsl.ir import SSAValue

from ....codelets.packed_product import INTEGER_CODES
from ....dialects import ipu
from ....dialects.ipu import GraphBuilder, Tensor
from ....dialects.ipu.constants import stored_blob
from ....dialects.types import spec_of
from ....dialects.views import Chain, Reshape, Slice, Transpose
from ....target.dtypes import FLOAT16, FLOAT32, Shape

_BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
_FLOATS = {_BFLOAT16, FLOAT16, FLOAT32}
_MAX_BLOCK = 256
"""No tile takes part of a block, so longer ones would leave too few ways to split a product."""


class _Origin(NamedTuple):
    """How views have merged, reordered and cut the axes of their source."""

    axes: list[list[int]]
    """For each axis after the views, the source's axes in it, without those of extent 1."""
    kept: list[range]
    """For each of the source's axes, the positions that are left."""


def _origin(shape: Shape, chain: Chain) -> _Origin | None:
    """Follows the axes of `shape` through `chain`. None if a view splits or repeats one.

    A slice may drop the end of merged axes. They are then longer than the axis that they make.
    """
    axes, kept = [[a] if n > 1 else [] for a, n in enumerate(shape)], list(map(range, shape))
    for view in chain:
        before, shape = shape, view.shape_after(shape)
        match view:
            case Transpose(perm):
                axes = [axes[axis] for axis in perm]
            case Slice(starts, stops, steps) if set(steps) == {1}:
                for axis, (start, stop) in enumerate(zip(starts, stops, strict=True)):
                    if len(axes[axis]) == 1:
                        kept[axes[axis][0]] = kept[axes[axis][0]][start:stop]
                    elif start or stop == 1 < before[axis]:
                        return None
                axes = [own if n > 1 else [] for own, n in zip(axes, shape, strict=True)]
            case Reshape():
                left = [pair for pair in zip(axes, before, strict=True) if pair[1] > 1]
                axes = list[list[int]]()
                for extent in shape:
                    merged, size = list[int](), 1
                    while size < extent:
                        own, n = left.pop(0)
                        if merged and n != math.prod(len(kept[a]) for a in own):
                            return None
                        merged, size = merged + own, size * n
                    if size != extent:
                        return None
                    axes.append(merged)
            case _:
                return None
    return _Origin(axes, kept)


def _source(x: Tensor) -> tuple[Tensor, Chain]:
    """Returns what `x` is a view of, past any casts among the `_FLOATS`."""
    value, chain = ipu.viewed_source(x.value)
    op = value.owner
    if isinstance(op, ipu.CastOp) and {spec_of(op.input).dtype, op.to.data} <= _FLOATS:
        source, earlier = _source(x.builder.tensor(op.input))
        return source, (*earlier, *chain)
    return x.builder.tensor(value), chain


def _operands(x: Tensor, op_class: type[ipu.IpuOp]) -> list[Tensor]:
    """Returns the operands of the op that gives `x`, if it is of that class."""
    source, chain = _source(x)
    op = source.value.owner
    return (
        list(map(x.builder.tensor, op.operands)) if isinstance(op, op_class) and not chain else []
    )


def _is_stored(value: SSAValue) -> bool:
    """Whether `value` is a weight or rows of one, such as the chosen experts."""
    op = ipu.viewed_source(value)[0].owner
    if isinstance(op, ipu.GatherOp):
        return _is_stored(op.data)
    return isinstance(op, ipu.ConstantOp | ipu.ParameterOp)


def _stored_codes(values: Tensor, inner: int) -> tuple[Tensor, str] | None:
    """Returns the bytes of `values`, packed along the axis `inner`, and the type of their codes."""
    source, chain = _source(values)
    op, graph = source.value.owner, values.builder
    if not isinstance(op, ipu.CastOp | ipu.UnpackOp) or not _is_stored(op.input):
        return None
    if isinstance(op, ipu.CastOp) and (name := spec_of(op.input).dtype.name) in INTEGER_CODES:
        return graph.tensor(op.input).view(*chain), name
    if not isinstance(op, ipu.UnpackOp) or op.codes.data not in INTEGER_CODES:
        return None
    data, origin = graph.tensor(op.input), _origin(source.shape, chain)
    if origin is None or values.size != source.size or origin.axes[inner][-1:] != [data.rank]:
        return None
    order = [axis for own in origin.axes for axis in own if axis < data.rank]
    data = data.transpose(*(axis for axis in range(data.rank) if axis not in order), *order)
    return data.reshape(*values.shape[:inner], -1, *values.shape[inner + 1 :]), op.codes.data


def _one_integer(x: Tensor) -> int | None:
    """Returns the integer that a constant has throughout, or else None."""
    if (blob := stored_blob(x.value)) is None:
        return None
    low, high, is_finite, is_whole = blob.statistics
    return int(low) if is_finite and is_whole and low == high else None


class _Weights(NamedTuple):
    """The operands and properties of an `ipu.packed_matmul` but for its activations."""

    operands: list[Tensor]
    codes: str
    zero: int | None


def _packed(weights: Tensor) -> _Weights | None:
    """Returns the parts of weights `[..., N, K]`, each `[..., N, B, any]`, if they have blocks."""
    core, chain = _source(weights)
    factors, origin = _operands(core, ipu.MulOp), _origin(core.shape, chain)
    if not factors or origin is None or not origin.axes[-1]:
        return None
    steps, scales = sorted(factors, key=lambda x: -x.size)
    values, *zeros = _operands(steps, ipu.SubOp) or [steps]
    *outer, summed = ([len(origin.kept[axis]) for axis in own] for own in origin.axes)
    inner, is_whole = origin.axes[-1][-1], tuple(map(math.prod, outer)) == weights.shape[:-1]
    if not (is_whole and values.shape == core.shape and origin.kept[inner].start == 0):
        return None
    zero = _one_integer(zeros[0]) if zeros else 0
    source, views = _source(scales)
    scales = source.view(*views) if source.dtype == FLOAT16 else scales.widen()
    shared = [scales] if zero is not None else [scales, zeros[0].widen()]
    shared = [x.reshape(*[1] * (core.rank - x.rank), *x.shape) for x in shared]
    if core.shape[inner] > _MAX_BLOCK or any(x.shape[inner] > 1 for x in shared):
        return None
    if (stored := _stored_codes(values, inner)) is None:
        return None
    order = [axis for own in origin.axes for axis in own]
    cuts = [
        slice(None) if a == inner else slice(r.start, r.stop) for a, r in enumerate(origin.kept)
    ]

    def arranged(x: Tensor) -> Tensor:
        x = x.broadcast_to((*core.shape[:inner], x.shape[inner], *core.shape[inner + 1 :]))
        x = x[tuple(cuts)].transpose(*(a for a in range(core.rank) if a not in order), *order)
        return x.reshape(*weights.shape[:-1], math.prod(summed[:-1]), -1)

    return _Weights([arranged(x) for x in (stored[0], *shared)], stored[1], zero)


def packed_product(op: ipu.MatMulOp, graph: GraphBuilder) -> Tensor | None:
    """Builds `op` as an `ipu.packed_matmul`, if an operand has blocks along the summed axis.

    Otherwise the result is None, and the ops that were built are dead.
    """
    shape, dtype = spec_of(op.result)
    is_plain = op.plan is None and op.accumulator == FLOAT32 and not op.keeps_partials
    if not (is_plain and dtype in _FLOATS and min(op.product.extents)):
        return None
    lhs, rhs = (graph.tensor(value) for value in op.operands)
    if not any(isinstance(_source(x)[0].value.owner, ipu.MulOp) for x in (lhs, rhs)):
        return None
    lhs, rhs = (x.reshape(*[1] * (len(shape) - x.rank), *x.shape) for x in (lhs, rhs))
    shared, of_lhs, of_rhs = op.batch_axes
    rows, columns, rhs = len(shape) - 2, len(shape) - 1, rhs.moveaxis(-1, -2)
    sides = (lhs, of_lhs, rows), (rhs, of_rhs, columns)
    for (x, of_x, x_axis), (weights, of_weights, weights_axis) in (sides, sides[::-1]):
        if (packed := _packed(weights)) is None:
            continue
        groups = [count] if (count := op.product.groups) > 1 else []
        order = *shared, *of_x, *of_weights, rows, columns
        stored = [
            each.transpose(*order, len(shape)).reshape(*groups, -1, *each.shape[-2:])
            for each in packed.operands
        ]
        x = x.widen() if dtype == _BFLOAT16 else x
        x = x.transpose(*order).reshape(*groups, -1, x.shape[-1])
        settings = {"codes": packed.codes, "zero": packed.zero, "memory_share": op.memory_share}
        y = graph.op(ipu.PackedMatMulOp, x, *stored, **settings)
        axes = [*shared, *of_x, x_axis, *of_weights, weights_axis]
        y = y.astype(dtype).reshape(*(shape[axis] for axis in axes))
        return y.transpose(*map(axes.index, range(len(shape))))
    return None
