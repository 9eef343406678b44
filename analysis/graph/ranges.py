"""Interval analysis of the float32 and bfloat16 values of an `ipu` graph.

It rests on one assumption: that activations lie within float16's range. Those are the float inputs,
the weights, the results of products, and the sums of two activations that are nodes of the model,
such as a residual connection. All else follows from them and from the constants.
"""

import math
from collections.abc import Container, Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from ...codelets.bits import CODES
from ...dialects import ipu
from ...dialects.dense import compact
from ...dialects.ipu.constants import float_limits, stored_array
from ...dialects.traits import SupportsFloat16
from ...dialects.types import is_static, spec_of
from ...target.dtypes import FLOAT16, FLOAT32, Array, finite_range, kind, widen
from .standardised import standardised
from .widening import widened_weights

HALF = float_limits(FLOAT16)
MAX_HALF_INTEGER = 2 / HALF.epsilon
"""Past 2048, float16 cannot count."""
_LARGEST = float_limits(FLOAT32).largest
_MAX_PLAIN_OFFSET = 32.0
"""In a sum with a larger one, float16 would keep under two decimals of an activation."""

_POLES: dict[type[Operation], tuple[int, tuple[float, ...]]] = {
    **dict.fromkeys((ipu.DivOp, ipu.StrictDivOp), (1, (0.0,))),
    **dict.fromkeys((ipu.ReciprocalOp, ipu.LogOp, ipu.PowOp, ipu.Atan2Op), (0, (0.0,))),
    **dict.fromkeys((ipu.SqrtOp, ipu.RsqrtOp), (0, (0.0,))),
    **dict.fromkeys((ipu.AsinOp, ipu.AcosOp, ipu.AtanhOp), (0, (-1.0, 1.0))),
    ipu.AcoshOp: (0, (1.0,)),
    ipu.Log1pOp: (0, (-1.0,)),
}
"""For a function, the operand and the points of it at which the slope has no bound."""
_NEAR_POLE = 0.125


class Interval(NamedTuple):
    """The least and the greatest of a tensor's finite elements."""

    low: float
    high: float

    @classmethod
    def around_zero(cls, magnitude: float) -> "Interval":
        return cls(-magnitude, magnitude)

    @classmethod
    def of(cls, array: Array) -> "Interval":
        """The interval of the finite elements of `array`, or 0 to 0 if it has none."""
        array = widen(array)
        low, high = (float(array.min()), float(array.max())) if array.size else (0.0, 0.0)
        return cls(low, high) if math.isfinite(low + high) else cls.of(array[np.isfinite(array)])

    @classmethod
    def hull(cls, intervals: Iterable["Interval"]) -> "Interval":
        lows, highs = zip(*intervals, strict=True)
        return cls(min(lows), max(highs))

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    def distance_to(self, point: float) -> float:
        return max(self.low - point, point - self.high, 0)

    def scaled(self, factor: float) -> "Interval":
        return Interval(max(self.low * factor, -_LARGEST), min(self.high * factor, _LARGEST))


_UNIT = Interval.around_zero(1)
_HALF_RANGE = Interval.around_zero(HALF.largest)
_UNBOUNDED = Interval.around_zero(_LARGEST)


class Origin(IntEnum):
    """How far a value's digits beyond float16's can be expected to mean something."""

    ROUNDED = 0
    """It follows from products and small constants, whose rounding the user has accepted."""
    SETTABLE = 1
    """It also follows from a parameter, which may be set to anything later."""
    RAW = 2
    """It also follows from an input or a large constant, either of which may be an offset or a
    mask that cancels later."""


class Range(NamedTuple):
    """What is known of a float32 value."""

    bound: Interval
    """Where it lies, whatever the activations are."""
    typical: Interval
    """Where it lies if the activations are about 1. This shows what the constants make of it."""
    origin: Origin
    is_exact: bool = False
    """Whether no activation enters it, as none does a position or a mask."""
    is_activation: bool = True
    """Whether it may be assumed to lie in float16's range. The reciprocal of one may not."""

    @property
    def suits_half(self) -> bool:
        """Whether its typical size is one that float16 holds with all its digits."""
        size = self.typical.magnitude
        if not self.is_activation and self.bound.magnitude > HALF.largest:
            return False
        return size == 0 or HALF.smallest_normal <= size <= MAX_HALF_INTEGER


_INPUT = Range(_HALF_RANGE, _UNIT, Origin.RAW)


def is_wide(value: SSAValue) -> bool:
    """Whether `value` is a tensor of float32, or of bfloat16, which has the same range."""
    return is_static(value.type) and spec_of(value).dtype.type.__name__ in ("float32", "bfloat16")


def find_ranges(root: Operation) -> dict[SSAValue, Range]:
    """The range of each float32 value within `root`. What crosses a region counts as an input."""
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


def summed_terms(op: Operation) -> int | None:
    """The most elements that `op` adds up or multiplies for one result, if it does so."""
    match op:
        case ipu.ReduceOp() if op.combiner.data in ("add", "mul"):
            return math.prod(spec_of(op.input).shape[axis] for axis in op.axes.data)
        case ipu.CumulateOp() if op.combiner.data in ("add", "mul"):
            return spec_of(op.input).shape[op.axis.data]
        case ipu.PoolOp() if op.combiner.data == "add":
            return math.prod(op.kernel.data)
        case ipu.ScatterOp() if op.combiner.data in ("add", "mul"):
            return 1 + math.prod(spec_of(op.indices).shape[op.batch_axes.data :])
        case _:
            return None


def is_near_pole(op: Operation, number: int, operand: Range) -> bool:
    """Whether an operand may come close to a point at which the op's slope has no bound."""
    position, poles = _POLES.get(type(op), (None, ()))
    if number != position:
        return False
    # A constant comes no closer by rounding, unless it underflows.
    near = _NEAR_POLE if stored_array(op.operands[number]) is None else HALF.smallest_normal
    return min(map(operand.bound.distance_to, poles)) < near


def can_be_exact(op: ipu.ProductOp) -> bool:
    """Whether a product may keep integers exact: it sums nothing, or its weights are integers."""
    return op.product.inputs * op.product.taps == 1 or any(map(_holds_integers, _weights_of(op)))


def removes_mean(op: Operation) -> bool:
    """Whether `op` shifts most elements by much, so that its other operand may have a large mean.

    A mask shifts some elements by nothing.
    """
    sizes = map(np.abs, _weights_of(op)) if isinstance(op, ipu.AddOp | ipu.SubOp) else ()
    return any(
        x.all() and _MAX_PLAIN_OFFSET < np.median(x) <= HALF.largest for x in sizes if x.size
    )


def _weights_of(op: Operation) -> list[Array]:
    """The data of the operands that are constants, or parameters as they start."""
    sources = (ipu.viewed_source(x)[0].owner for x in op.operands)
    stored = (x for x in sources if isinstance(x, ipu.ConstantOp | ipu.ParameterOp))
    return [widen(compact(x.value.array)) for x in stored]


def _holds_integers(array: Array) -> bool:
    return all((part == np.rint(part)).all() for part in (array.flat[:64], array))


def _range_of(op: Operation, operands: Sequence[Range], widened: Container[SSAValue]) -> Range:
    """The range of the float32 results of `op`, from those of its float32 operands."""
    if not any(map(is_wide, op.results)):
        return _INPUT
    match op:
        case ipu.ConstantOp():
            return _constant(op.value.array)
        case ipu.ParameterOp():
            return _parameter(op.value.array)
        case ipu.CastOp() if not operands:
            return _converted(op.input)
        case ipu.UnpackOp():
            return _constant(np.array(CODES[op.codes.data]))
        case ipu.MarkerOp() if operands:
            return operands[0]
        case _ if not (operands and op.has_trait(SupportsFloat16)):
            return _INPUT
        case ipu.ProductOp():
            return _product(op, *operands)
        case ipu.SoftmaxOp():
            return Range(Interval(0, 1), Interval(0, 1), Origin.ROUNDED)
        case ipu.NormaliseOp():
            length = spec_of(op.input).shape[op.axis.data]
            return Range(Interval.around_zero(math.sqrt(length)), _UNIT, Origin.ROUNDED)
        case ipu.PadOp():
            return _joined([*operands, _constant(op.fill.array)])
        case ipu.MapOp() if not isinstance(op, ipu.WhereOp):
            return _map(op, operands)
        case ipu.GatherOp() | ipu.DynamicSliceOp() if (
            op.data in widened or stored_array(op.data) is not None
        ):
            return operands[0]._replace(is_exact=False, is_activation=True)  # a table of weights
        case _:
            terms = summed_terms(op)
            return _joined(operands) if terms is None else _sum(op, _joined(operands), terms)


def _scaled_deviations(count: int, scale: Range) -> Range:
    """None of `count` elements lies more than sqrt(count) standard deviations from their mean."""
    bound = Interval.around_zero(scale.bound.magnitude).scaled(math.sqrt(count))
    return Range(bound, Interval.around_zero(scale.typical.magnitude), scale.origin)


def _constant(array: Array) -> Range:
    interval = Interval.of(compact(array))
    origin = Origin.RAW if interval.magnitude > _MAX_PLAIN_OFFSET else Origin.ROUNDED
    return Range(interval, interval, origin, is_exact=True, is_activation=False)


def _parameter(initial: Array) -> Range:
    """A scalar may be an epsilon or a mask's value, and become anything. The rest are weights."""
    first = _constant(initial)
    if initial.size == 1:
        return first._replace(bound=_UNBOUNDED, origin=Origin.RAW)
    bound = Interval.hull([first.bound, _HALF_RANGE])
    return Range(bound, first.typical, max(first.origin, Origin.SETTABLE))


def _converted(source: SSAValue) -> Range:
    dtype = spec_of(source).dtype
    if kind(dtype) == "f":
        return _INPUT._replace(origin=Origin.ROUNDED)
    bound = Interval(0, 1) if kind(dtype) == "b" else Interval(*map(float, finite_range(dtype)))
    if bound.magnitude <= MAX_HALF_INTEGER:
        return Range(bound, bound, Origin.ROUNDED, is_exact=True, is_activation=False)
    return Range(bound, Interval(0, 1), Origin.RAW, is_exact=True, is_activation=False)


def _joined(operands: Sequence[Range]) -> Range:
    """The range of a value each of whose elements is one of an operand's."""
    return Range(
        Interval.hull(x.bound for x in operands),
        Interval.hull(x.typical for x in operands),
        max(x.origin for x in operands),
        all(x.is_exact for x in operands),
        any(x.is_activation for x in operands),
    )


def _product(op: ipu.ProductOp, lhs: Range, rhs: Range) -> Range:
    has_weights = any(stored_array(x) is not None for x in op.operands)
    is_exact = lhs.is_exact and rhs.is_exact and (not has_weights or can_be_exact(op))
    if lhs.suits_half and rhs.suits_half and not is_exact:
        return Range(_HALF_RANGE, _UNIT, Origin.ROUNDED)
    terms = op.product.inputs * op.product.taps
    bound = Interval.around_zero(lhs.bound.magnitude).scaled(rhs.bound.magnitude * terms)
    typical = Interval.around_zero(lhs.typical.magnitude).scaled(rhs.typical.magnitude)
    return Range(bound, typical, Origin.RAW, is_exact, not is_exact)


def _sum(op: Operation, term: Range, count: int) -> Range:
    assert isinstance(op, ipu.ReduceOp | ipu.CumulateOp | ipu.PoolOp | ipu.ScatterOp)
    if op.combiner.data == "mul":
        return term._replace(bound=_UNIT if term.bound.magnitude <= 1 else _UNBOUNDED)
    bound = Interval.hull([term.bound, term.bound.scaled(count)])
    if isinstance(op, ipu.ScatterOp):
        return term._replace(bound=bound)  # few of its updates meet
    size = term.typical.magnitude
    if term.typical.low >= 0:
        return term._replace(bound=bound, typical=Interval(size, size).scaled(count))
    return term._replace(bound=bound, typical=Interval.around_zero(size).scaled(math.sqrt(count)))


def _map(op: ipu.MapOp, operands: Sequence[Range]) -> Range:
    joined, bound = _joined(operands), _map_bound(op, operands)
    return Range(
        bound,
        _map_typical(op, operands),
        joined.origin if bound.magnitude > _MAX_PLAIN_OFFSET else Origin.ROUNDED,
        joined.is_exact,
        any(x.is_activation and not is_near_pole(op, n, x) for n, x in enumerate(operands)),
    )


def _map_bound(op: ipu.MapOp, operands: Sequence[Range]) -> Interval:
    """A function that is not periodic has its extremes at the ends, at 0 or near 1 and -1."""
    if isinstance(op, ipu.SinOp | ipu.CosOp):
        return _UNIT
    if isinstance(op, ipu.TanOp):
        return _UNBOUNDED
    if isinstance(op, ipu.FmodOp | ipu.ModOp):
        return Interval.around_zero(operands[1].bound.magnitude)
    if isinstance(op, ipu.AddOp | ipu.SubOp) and _joins_activations(op, operands):
        return Interval.around_zero(max(x.bound.magnitude for x in operands))
    turns = (-1.0, -0.75, -0.0, 0.0, 1.0)
    points = [[*x.bound, *(t for t in turns if x.bound.low < t < x.bound.high)] for x in operands]
    return Interval.of(np.clip(_on_grid(op, points), *_UNBOUNDED))


def _joins_activations(op: ipu.MapOp, operands: Sequence[Range]) -> bool:
    """Whether `op` gives a node's result, and not a step on the way, from two activations."""
    is_result = any(use.operation.location != op.location for use in op.result.uses)
    return is_result and all(x.is_activation and x.bound.low < -HALF.largest / 2 for x in operands)


def _map_typical(op: ipu.MapOp, operands: Sequence[Range]) -> Interval:
    """Only the ends count, as an activation is typically not at a pole between them."""
    if isinstance(op, ipu.SinOp | ipu.CosOp | ipu.TanOp):
        return _UNIT
    found = Interval.of(_on_grid(op, [list(x.typical) for x in operands])).scaled(1)
    return found if found.magnitude else _UNIT


def _on_grid(op: ipu.MapOp, points: Sequence[Sequence[float]]) -> Array:
    """The op's function at each combination of points. An operand that repeats takes the same."""
    distinct = dict(zip(op.operands, points, strict=True))
    grid = dict(zip(distinct, np.meshgrid(*distinct.values()), strict=True))
    return np.asarray(op.FUNCTION.body(*(grid[x].astype(np.float64) for x in op.operands)))
