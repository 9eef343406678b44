"""Estimates how large the float32 and bfloat16 values of an `ipu` graph are, for float16.

Nothing here is a proof. It applies the rules of `analysis/bounds.py` to two assumptions about the
model's *activations*: that they lie within float16's range, and that they are typically about 1.
Activations are the float inputs, the weights, the results of products, and residual sums.

    %x = ipu.matmul %a, %w     // within 65504, and typically 1, by assumption
    %s = ipu.square %x         // within 4.3e9, and typically 1
    %y = ipu.mul %x, %million  // within 6.6e10, and typically 1e6
"""

import itertools
import math
from collections.abc import Container, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from ...codelets.bits import CODES
from ...codelets.functions import Hazard
from ...dialects import ipu
from ...dialects.blobs import SMALL_ELEMENTS, Blob, Statistics, compact
from ...dialects.ipu.constants import float_limits, stored_blob
from ...dialects.traits import SupportsFloat16
from ...dialects.types import is_static, spec_of
from ...target.dtypes import FLOAT16, FLOAT32, kind, widen
from ..bounds import Bounds, image
from .standardised import standardised
from .values import function_of, has_hazard, summed_terms
from .widening import widened_weights

HALF = float_limits(FLOAT16)
MAX_HALF_INTEGER = 2 / HALF.epsilon
"""float16 holds every integer up to this one, 2048."""
_LARGEST = float_limits(FLOAT32).largest
_MAX_PLAIN_OFFSET = 32.0
"""If more than this is added to an activation, float16 keeps under two of its decimals."""
_NEAR_POLE = 0.125
_TRAINED = Statistics(-1.0, 1.0, is_finite=True, is_whole=False)
"""What is assumed of a constant that has no data."""
_ARITHMETIC = (ipu.AddOp, ipu.SubOp, ipu.MulOp, ipu.DivOp, ipu.SquareOp)


def _within(magnitude: float) -> Bounds:
    return _finite(-magnitude, magnitude)


def _finite(low: float, high: float) -> Bounds:
    """Returns the part of an interval that float32 holds, without the model's infinities."""
    low, high = (min(max(float(end), -_LARGEST), _LARGEST) for end in (low, high))
    return Bounds(low, high)


_UNIT, _HALF_RANGE, _UNBOUNDED = _within(1), _within(HALF.largest), _within(_LARGEST)


class Origin(IntEnum):
    """What a value is computed from. The later the member, the more harm rounding it may do."""

    ROUNDED = 0
    """It comes from products and small constants. In float16 those are expected to round."""
    SETTABLE = 1
    """It also comes from a parameter, which may be set to anything later."""
    RAW = 2
    """It also comes from an input or a large constant. Either may hold a large offset or a mask
    that is subtracted later, which would leave only the rounding error."""


class Range(NamedTuple):
    """What is estimated of a float32 value."""

    bound: Bounds
    """Where its finite elements lie, if the activations are within float16's range."""
    typical: Bounds
    """Where they lie if the activations are about 1. This shows what the constants make of it."""
    origin: Origin
    is_exact: bool = False
    """Whether it is computed from integers and constants alone, as a position or a mask is."""
    is_activation: bool = True
    """Whether it may be assumed to lie in float16's range. The reciprocal of one may not."""

    @property
    def suits_half(self) -> bool:
        """Whether its typical size is one that float16 holds at full precision."""
        size = self.typical.magnitude
        if not self.is_activation and self.bound.magnitude > HALF.largest:
            return False
        return size == 0 or HALF.smallest_normal <= size <= MAX_HALF_INTEGER


_INPUT = Range(_HALF_RANGE, _UNIT, Origin.RAW)


def is_wide(value: SSAValue) -> bool:
    """Whether `value` is a tensor of float32, or of bfloat16, which has the same range."""
    return is_static(value.type) and spec_of(value).dtype.type.__name__ in ("float32", "bfloat16")


def find_ranges(root: Operation) -> dict[SSAValue, Range]:
    """Returns the range of each wide value in `root`. What crosses a region is like an input."""
    ranges: dict[SSAValue, Range] = {}
    widened = widened_weights(root)
    with np.errstate(all="ignore"):
        for op in root.walk():
            if op.dialect_name() not in ("ipu", "builtin"):
                known = _INPUT
            elif (found := standardised(op)) and found.scale in ranges:
                known = _scaled_deviations(found.elements, ranges[found.scale])
            else:
                known = _range_of(op, [ranges[x] for x in op.operands if x in ranges], widened)
            arguments = (x for region in op.regions for b in region.blocks for x in b.args)
            ranges.update(dict.fromkeys(filter(is_wide, arguments), _INPUT))
            ranges.update(dict.fromkeys(filter(is_wide, op.results), known))
    return ranges


def is_near_pole(op: Operation, number: int, operand: Range) -> bool:
    """Whether an operand may come close to a point at which the op's slope has no bound."""
    if not isinstance(op, ipu.MapOp) or number != op.FUNCTION.pole_operand:
        return False
    # A constant comes no closer by rounding, unless it underflows.
    near = HALF.smallest_normal if stored_blob(op.operands[number]) else _NEAR_POLE
    return any(operand.bound.low - near < x < operand.bound.high + near for x in op.FUNCTION.poles)


def can_be_exact(op: ipu.ProductOp) -> bool:
    """Whether a product may keep integers exact: it sums nothing, or its weights are integers."""
    are_whole = (_statistics(x).is_whole for x in _weights_of(op))
    return op.product.inputs * op.product.taps == 1 or any(are_whole)


def removes_mean(op: Operation) -> bool:
    """Whether `op` shifts most elements by much, so that its other operand may have a large mean.

    %centred = ipu.sub %pixels, %mean   // yes, if %mean is [124, 117, 104]
    %masked = ipu.add %scores, %mask    // no, if %mask is [0, -10000]: it leaves some alone
    """
    return isinstance(op, ipu.AddOp | ipu.SubOp) and any(map(_is_large_offset, _weights_of(op)))


def _is_large_offset(blob: Blob) -> bool:
    low, high, _, _ = _statistics(blob)
    if (size := max(-low, high)) <= _MAX_PLAIN_OFFSET:
        return False
    if blob.stored_size > SMALL_ELEMENTS:  # it is judged by its ends alone
        return 0 not in (low, high) and size <= HALF.largest
    sizes = np.abs(widen(compact(blob.array)))
    return bool(sizes.all() and _MAX_PLAIN_OFFSET < np.median(sizes) <= HALF.largest)


def _weights_of(op: Operation) -> list[Blob]:
    """Returns the operands that are constants, or parameters as they start."""
    sources = (ipu.viewed_source(x)[0].owner for x in op.operands)
    return [x.value.data for x in sources if isinstance(x, ipu.ConstantOp | ipu.ParameterOp)]


def _statistics(blob: Blob) -> Statistics:
    return blob.statistics if blob.has_data else _TRAINED


def _range_of(op: Operation, operands: Sequence[Range], widened: Container[SSAValue]) -> Range:
    """Returns the range of the float32 results of `op`, from those of its float32 operands."""
    if not any(map(is_wide, op.results)):
        return _INPUT
    match op:
        case ipu.ConstantOp():
            return _constant(_statistics(op.value.data))
        case ipu.ParameterOp():
            return _parameter(op.value.data)
        case ipu.CastOp() if not operands:
            return _converted(op.input)
        case ipu.UnpackOp():
            return _constant(Statistics.of(np.array(CODES[op.codes.data])))
        case ipu.MarkerOp() if operands:
            return operands[0]
        case _ if not (operands and op.has_trait(SupportsFloat16)):
            return _INPUT
        case ipu.ProductOp():
            return _product(op, *operands)
        case ipu.SoftmaxOp():
            return Range(Bounds(0, 1), Bounds(0, 1), Origin.ROUNDED)
        case ipu.NormaliseOp():
            length = spec_of(op.input).shape[op.axis.data]
            return Range(_within(math.sqrt(length)), _UNIT, Origin.ROUNDED)
        case ipu.PadOp():
            return _joined([*operands, _constant(op.fill.data.statistics)])
        case ipu.MapOp() if not isinstance(op, ipu.WhereOp):
            return _map(op, operands)
        case ipu.GatherOp() | ipu.DynamicSliceOp() if op.data in widened or stored_blob(op.data):
            return operands[0]._replace(is_exact=False, is_activation=True)  # a table of weights
        case _:
            terms = summed_terms(op)
            return _joined(operands) if terms is None else _sum(op, _joined(operands), terms)


def _scaled_deviations(count: int, scale: Range) -> Range:
    """Returns the range of `count` standardised elements, times `scale`.

    None of them can lie more than sqrt(count) standard deviations from their mean.
    """
    bound = _within(scale.bound.magnitude * math.sqrt(count))
    return Range(bound, _within(scale.typical.magnitude), scale.origin)


def _constant(found: Statistics) -> Range:
    interval = Bounds(found.low, found.high)
    origin = Origin.RAW if interval.magnitude > _MAX_PLAIN_OFFSET else Origin.ROUNDED
    return Range(interval, interval, origin, is_exact=True, is_activation=False)


def _parameter(initial: Blob) -> Range:
    """Returns the range of weights, or of a scalar, which may be set to an epsilon or a mask."""
    first = _constant(_statistics(initial))
    if initial.size == 1:
        return first._replace(bound=_UNBOUNDED, origin=Origin.RAW)
    bound = Bounds.hull([first.bound, _HALF_RANGE])
    return Range(bound, first.typical, max(first.origin, Origin.SETTABLE))


def _converted(source: SSAValue) -> Range:
    dtype = spec_of(source).dtype
    if kind(dtype) == "f":
        return _INPUT._replace(origin=Origin.ROUNDED)
    bound = Bounds.of_type(dtype)
    if bound.magnitude <= MAX_HALF_INTEGER:
        return Range(bound, bound, Origin.ROUNDED, is_exact=True, is_activation=False)
    return Range(bound, Bounds(0, 1), Origin.RAW, is_exact=True, is_activation=False)


def _joined(operands: Sequence[Range]) -> Range:
    """Returns the range of a value each of whose elements is one of an operand's."""
    return Range(
        Bounds.hull(x.bound for x in operands),
        Bounds.hull(x.typical for x in operands),
        max(x.origin for x in operands),
        all(x.is_exact for x in operands),
        any(x.is_activation for x in operands),
    )


def _product(op: ipu.ProductOp, lhs: Range, rhs: Range) -> Range:
    has_weights = any(map(stored_blob, op.operands))
    is_exact = lhs.is_exact and rhs.is_exact and (not has_weights or can_be_exact(op))
    if lhs.suits_half and rhs.suits_half and not is_exact:
        return Range(_HALF_RANGE, _UNIT, Origin.ROUNDED)
    terms = op.product.inputs * op.product.taps
    bound = _within(lhs.bound.magnitude * rhs.bound.magnitude * terms)
    typical = _within(lhs.typical.magnitude * rhs.typical.magnitude)
    return Range(bound, typical, Origin.RAW, is_exact, not is_exact)


def _sum(op: Operation, term: Range, count: int) -> Range:
    assert isinstance(op, ipu.ReduceOp | ipu.CumulateOp | ipu.PoolOp | ipu.ScatterOp)
    if op.combiner.data == "mul":
        return term._replace(bound=_UNIT if term.bound.magnitude <= 1 else _UNBOUNDED)
    bound = Bounds.hull([term.bound, _finite(term.bound.low * count, term.bound.high * count)])
    if isinstance(op, ipu.ScatterOp):
        return term._replace(bound=bound)  # few of its updates meet
    size = term.typical.magnitude
    if term.typical.low >= 0:
        return term._replace(bound=bound, typical=_finite(size * count, size * count))
    return term._replace(bound=bound, typical=_within(size * math.sqrt(count)))


def _map(op: ipu.MapOp, operands: Sequence[Range]) -> Range:
    joined, bound = _joined(operands), _map_bound(op, operands)
    return Range(
        bound,
        _map_typical(op, operands),
        joined.origin if bound.magnitude > _MAX_PLAIN_OFFSET else Origin.ROUNDED,
        joined.is_exact,
        any(x.is_activation and not is_near_pole(op, n, x) for n, x in enumerate(operands)),
    )


def _map_bound(op: ipu.MapOp, operands: Sequence[Range]) -> Bounds:
    if isinstance(op, ipu.FmodOp | ipu.ModOp):
        return _within(operands[1].bound.magnitude)
    if _is_residual_sum(op, operands):
        return _within(max(x.bound.magnitude for x in operands))
    function, _ = function_of(op)
    return _finite(*image(function, [x.bound for x in operands[: function.arity]])[:2])


def _is_residual_sum(op: ipu.MapOp, operands: Sequence[Range]) -> bool:
    """Whether `op` adds two activations and so gives a third, which is assumed to be in range too.

    A sum that only more arithmetic reads is a step of a formula, which may scale it back:

        %r = ipu.add %x, %y     // an activation, as a norm reads it
        %n = ipu.normalise %r
        %s = ipu.add %x, %y     // up to twice the range
        %mean = ipu.div %s, %two

    A weighted sum, such as the `x * cos + y * sin` of a rotation, is always an activation.
    """
    if not isinstance(op, ipu.AddOp | ipu.SubOp):
        return False
    if not all(x.is_activation and x.bound.low < -HALF.largest / 2 for x in operands):
        return False
    is_step = all(isinstance(use.operation, _ARITHMETIC) for use in op.result.uses)
    return not is_step or all(isinstance(x.owner, ipu.MulOp) for x in op.operands)


def _map_typical(op: ipu.MapOp, operands: Sequence[Range]) -> Bounds:
    """Tries only the operands' ends, as an activation is typically not at a pole between them."""
    if has_hazard(op, Hazard.PERIODIC):
        return _UNIT
    ends = {x: known.typical[:2] for x, known in zip(op.operands, operands, strict=True)}
    corners = np.array(list(itertools.product(*ends.values())), np.float64)
    columns = dict(zip(ends, corners.T, strict=True))
    low, high, _, _ = Statistics.of(op.FUNCTION.body(*(columns[x] for x in op.operands)))
    return _finite(low, high) if low or high else _UNIT
