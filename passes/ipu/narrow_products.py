"""The `ipu-narrow-products` pass."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import ipu
from ...dialects.blobs import SMALL_ELEMENTS, compact
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.ipu.constants import blob_of, float_limits, uniform_value
from ...dialects.types import spec_of
from ...dialects.views import Transpose
from ...target.dtypes import FLOAT16, FLOAT32, Array
from ..rewriting import apply_rules
from .support.codes import in_half, is_codes


class _Factors(NamedTuple):
    """An operand as small integers times a constant."""

    codes: Tensor
    scale: Array
    """It broadcasts to the codes."""


def _is_scaled_codes(value: SSAValue) -> bool:
    op = value.owner
    if is_codes(value):
        return True
    if isinstance(op, ipu.ViewOp) or (isinstance(op, ipu.PadOp) and not op.fill.array.any()):
        return _is_scaled_codes(op.operands[0])
    return isinstance(op, ipu.MulOp) and _codes_and_scale(op) is not None


def _codes_and_scale(op: ipu.MapOp) -> tuple[SSAValue, SSAValue] | None:
    for codes, scale in (op.operands, op.operands[::-1]):
        if blob_of(scale) is not None and is_codes(codes):
            return codes, scale
    return None


def _factors(x: Tensor) -> _Factors | None:
    """The float16 codes and the scale of `x`, or None if a varying scale has been padded."""
    graph, op = x.builder, x.value.owner
    if is_codes(x.value):
        return _Factors(in_half(x), np.ones(()))
    if isinstance(op, ipu.MulOp) and (pair := _codes_and_scale(op)):
        codes, scale = map(graph.tensor, pair)
        data = scale.constant if (value := uniform_value(scale.value)) is None else value
        return _Factors(in_half(codes).broadcast_to(x.shape), np.asarray(data))
    assert isinstance(op, ipu.ViewOp | ipu.PadOp)
    if (inner := _factors(graph.tensor(op.operands[0]))) is None:
        return None
    codes, scale = inner
    if isinstance(op, ipu.PadOp):
        settings = op.settings() | {"fill": np.zeros((), FLOAT16)}
        return None if scale.ndim else _Factors(graph.op(ipu.PadOp, codes, **settings), scale)
    if scale.ndim:
        scale = np.asarray(graph.constant(scale).broadcast_to(codes.shape).view(op.view).constant)
    return _Factors(codes.view(op.view), scale)


def _result_scale(op: ipu.ProductOp, number: int, scale: Array) -> Array | None:
    """An operand's scale, shaped for the result, or None if it varies within a sum."""
    if not scale.ndim:
        return scale
    shape = spec_of(op.operands[number]).shape
    scale = compact(np.broadcast_to(scale, shape))
    is_conv = isinstance(op, ipu.ConvOp)
    summed = range(1, len(shape)) if is_conv else [len(shape) - 1 - number]
    first = scale[tuple(slice(1 if axis in summed else None) for axis in range(len(shape)))]
    if not (scale == first).all():
        return None
    return first.swapaxes(0, number) if is_conv else first


def _store_channels_last(weights: SSAValue) -> None:
    """Reorders the constant codes behind a convolution's `weights` as its vertices read them.

    They are then widened in that order, and reach the vertices in long messages.
    """
    while isinstance(op := weights.owner, ipu.CastOp | ipu.AddOp | ipu.SubOp):
        weights = op.operands[0]
    if isinstance(op, ipu.ConstantOp) and (data := op.value.data).size > SMALL_ELEMENTS:
        order = (*range(2, rank := len(data.shape)), 1, 0)
        if rank > 2 and data.stored_size == data.size:
            stored = GraphBuilder.before(op).constant(data.view(Transpose(order)))
            weights.replace_all_uses_with(stored.transpose(*map(order.index, range(rank))).value)


def _narrow(op: ipu.ProductOp, graph: GraphBuilder) -> Tensor | None:
    settings = op.settings()
    is_free = all(settings.get(name) is None for name in ("plan", "serialise"))
    if not is_free or spec_of(op.lhs).dtype != FLOAT32 or min(op.product.extents) == 0:
        return None
    if not all(map(_is_scaled_codes, op.operands)):
        return None
    codes: list[Tensor] = []
    scale = np.ones((), np.float64)
    for number, operand in enumerate(op.operands):
        if (factors := _factors(graph.tensor(operand))) is None:
            return None
        own = _result_scale(op, number, factors.scale)
        if own is None or min(own.size, scale.size) > 1:  # two would make a table of scales
            return None
        codes.append(factors.codes)
        scale = scale * own
    limits, size = float_limits(FLOAT32), np.abs(scale)
    if not ((size == 0) | ((limits.smallest_normal <= size) & (size <= limits.largest))).all():
        return None
    if isinstance(op, ipu.ConvOp) and op.groups.data == 1:
        _store_channels_last(codes[1].value)
    sums = graph.op(type(op), *codes, **settings | {"partials": FLOAT32, "to": FLOAT32})
    return sums if (scale == 1).all() else sums * graph.constant(scale, FLOAT32)


@dataclass(frozen=True)
class IpuNarrowProducts(ModulePass):
    """Multiplies quantised codes in float16, which holds them exactly, and sums them in float32.

    That doubles the matrix engine's rate, and halves the bytes that reach it. Constant scales move
    from the operands to the result, unless they vary within a sum.
    """

    name = "ipu-narrow-products"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, {ipu.ProductOp: [_narrow]})
