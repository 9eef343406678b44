"""Patterns for elementwise ops."""

import math
from collections.abc import Callable

import numpy as np
from xdsl.ir import SSAValue
from xdsl.traits import Commutative

from ....target.dtypes import BOOL, FLOAT32, UINT8, compute_dtype, kind
from ...types import spec_of
from ..builder import GraphBuilder, Tensor
from ..constants import uniform_value, viewed_source
from ..elementwise import CastOp, MapOp
from ..linear import ProductOp
from ..maps import AbsOp, AddOp, AndOp, DivOp, ExpOp, MulOp, PowOp, SquareOp, SubOp, WhereOp
from ..movement import BroadcastOp, ReshapeOp, TransposeOp, ViewOp
from ..packing import UnpackOp
from ..reduction import ReduceOp
from .pattern import GraphPattern


class DropLosslessCast(GraphPattern):
    """Removes a cast to the same type, and a cast back from a type that lost nothing."""

    ROOTS = (CastOp,)

    def rewrite(self, op: CastOp, builder: GraphBuilder, /) -> Tensor | None:
        source = builder.tensor(op.input)
        if source.dtype == op.to.data:
            return source
        if isinstance(earlier := op.input.owner, CastOp):
            original = builder.tensor(earlier.input)
            wider = kind(source.dtype) in "iu" and np.can_cast(original.dtype, source.dtype)
            lossless = wider or source.dtype == compute_dtype(original.dtype)
            if lossless and original.dtype == op.to.data:
                return original
        return None


class KeepUnpackedFloats(GraphPattern):
    """Removes the casts of unpacked, unsigned codes to bytes and back."""

    ROOTS = (CastOp,)

    def rewrite(self, op: CastOp, builder: GraphBuilder, /) -> Tensor | None:
        codes, chain = viewed_source(op.input)
        if not isinstance(earlier := codes.owner, CastOp) or earlier.to.data != UINT8:
            return None
        unpack = viewed_source(earlier.input)[0].owner
        if not isinstance(unpack, UnpackOp) or not unpack.codes.data.startswith("uint"):
            return None
        return builder.tensor(earlier.input).view(*chain) if op.to.data == FLOAT32 else None


_NEUTRAL: dict[type[MapOp], float] = {AddOp: -0.0, SubOp: 0.0, MulOp: 1.0, DivOp: 1.0, AndOp: True}
"""The right operand that changes nothing. x + 0.0 would lose a -0.0."""


class DropNeutralOperand(GraphPattern):
    """Replaces x + -0, x - 0, x * 1, x / 1 and, for a mask, x & true by x."""

    ROOTS = tuple(_NEUTRAL)

    def rewrite(self, op: MapOp, builder: GraphBuilder, /) -> Tensor | None:
        neutral = _NEUTRAL[type(op)]
        shape, dtype = spec_of(op.result)
        if isinstance(op, AndOp) and dtype != BOOL:
            return None
        for side in (1, 0) if op.has_trait(Commutative) else (1,):
            if (value := uniform_value(op.operands[side])) is None or value != neutral:
                continue
            if kind(dtype) != "f" or math.copysign(1, value) == math.copysign(1, neutral):
                return builder.tensor(op.operands[1 - side]).broadcast_to(shape)
        return None


class SelectConstantSide(GraphPattern):
    """Replaces a `where` whose condition is the same throughout by the side that it selects."""

    ROOTS = (WhereOp,)

    def rewrite(self, op: MapOp, builder: GraphBuilder, /) -> Tensor | None:
        if (condition := uniform_value(op.operands[0])) is None:
            return None
        return builder.tensor(op.operands[1 if condition else 2]).broadcast_to(
            spec_of(op.result).shape
        )


class KeepMasksSmall(GraphPattern):
    """Works on a mask before it is repeated, as one for the keys is for each query.

    %all = ipu.broadcast %keys {shape = [8, 8]}        %seen = ipu.not %keys
    %y = ipu.not %all                             ->   %y = ipu.broadcast %seen {shape = [8, 8]}
    """

    ROOTS = (MapOp, ReduceOp)

    def rewrite(self, op: MapOp | ReduceOp, builder: GraphBuilder, /) -> Tensor | None:
        sources = [x.owner.input if isinstance(x.owner, BroadcastOp) else x for x in op.operands]
        pairs = zip(sources, op.operands, strict=True)
        if not any(source is not x and spec_of(x).dtype == BOOL for source, x in pairs):
            return None
        small, shape = list(map(builder.tensor, sources)), spec_of(op.result).shape
        if isinstance(op, MapOp):
            return builder.op(type(op), *small, **op.settings()).broadcast_to(shape)
        mask = small[0].reshape(*[1] * (len(shape) - small[0].rank), *small[0].shape)
        if op.combiner.data not in ("max", "min") or 0 in spec_of(op.input).shape:
            return None
        return mask.reduce(op.combiner.data, op.axes.data, keepdims=True).broadcast_to(shape)


class ScaleWhereComputed(GraphPattern):
    """Multiplies a layer's result by a number before it is rearranged, as into attention's heads.

    The factor can then join the layer's weights, or the vertex that adds its bias.
    """

    ROOTS = (MulOp,)

    def rewrite(self, op: MapOp, builder: GraphBuilder, /) -> Tensor | None:
        source, factor = op.operands
        if spec_of(factor).shape or uniform_value(factor) is None:
            return None
        while source.has_one_use() and isinstance(source.owner, ReshapeOp | TransposeOp):
            source = source.owner.input
        terms = source.owner.operands if isinstance(source.owner, AddOp) else [source]
        is_layer = source.has_one_use() and any(isinstance(x.owner, ProductOp) for x in terms)
        origin, chain = viewed_source(op.operands[0])
        if not is_layer or not chain or origin is not source:
            return None
        return (builder.tensor(source) * builder.tensor(factor)).view(*chain)


def _is_non_negative(value: SSAValue, depth: int = 8) -> bool:
    """Whether no element can be below zero or -0.0, as in a variance."""
    if (constant := uniform_value(value)) is not None:
        return math.copysign(1, constant) > 0
    op = value.owner
    if isinstance(op, MapOp):
        is_square = isinstance(op, MulOp) and len(set(op.operands)) == 1
        if is_square or isinstance(op, (SquareOp, AbsOp, ExpOp)):
            return True
        keeps = isinstance(op, (AddOp, MulOp, DivOp))
    elif isinstance(op, ReduceOp):
        keeps = op.combiner.data == "add"
    elif isinstance(op, CastOp | ViewOp):
        keeps = kind(spec_of(op.operands[0]).dtype) == "f"
    else:
        return False
    return keeps and depth > 0 and all(_is_non_negative(x, depth - 1) for x in op.operands)


def _power_by_root(x: Tensor, function: str, at_minus_infinity: float) -> Tensor:
    """Returns x to the power 0.5 or -0.5 by `function`, a root, corrected for -0.0 and -inf."""
    root = x.map(function)
    if _is_non_negative(x.value):
        return root
    is_minus_infinity = x.map("equal", x.builder.constant(-math.inf, x.dtype))
    limit = x.builder.constant(at_minus_infinity, x.dtype)
    return is_minus_infinity.map("where", limit, root.map("abs"))


_POWERS: dict[float, Callable[[Tensor], Tensor]] = {
    0: lambda x: x.builder.constant(1, x.dtype),
    1: lambda x: x,
    2: lambda x: x.map("square"),
    3: lambda x: x.map("square") * x,
    4: lambda x: x.map("square").map("square"),
}


_FLOAT_POWERS: dict[float, Callable[[Tensor], Tensor]] = {
    **_POWERS,
    0.5: lambda x: _power_by_root(x, "sqrt", math.inf),
    -0.5: lambda x: _power_by_root(x, "rsqrt", 0.0),
    -1: lambda x: x.map("reciprocal"),
    -2: lambda x: x.map("reciprocal").map("square"),
}


class ExpandPower(GraphPattern):
    """Computes a power with a small constant exponent by products, roots and reciprocals."""

    ROOTS = (PowOp,)

    def rewrite(self, op: MapOp, builder: GraphBuilder, /) -> Tensor | None:
        shape, dtype = spec_of(op.result)
        powers = _FLOAT_POWERS if kind(dtype) == "f" else _POWERS
        if (exponent := uniform_value(op.operands[1])) is None or exponent not in powers:
            return None
        return powers[exponent](builder.tensor(op.operands[0])).broadcast_to(shape)
