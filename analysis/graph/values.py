"""Proves bounds on the values of an `ipu` graph, by the rules of `analysis/bounds.py`."""

import math

import numpy as np
from xdsl.ir import Operation, SSAValue

from ...codelets.bits import CODES
from ...codelets.functions import FUNCTIONS, Fact, Function, Hazard
from ...dialects import ipu
from ...dialects.blobs import Statistics
from ...dialects.types import is_static, spec_of
from ...target.dtypes import FLOAT32, kind
from ..bounds import UNKNOWN, Bounds, applied, converted, rounded, summed


class ValueBounds:
    """The bounds of values, each found when it is first asked for, and then kept.

    It looks at most `depth` ops back. Floats that come from outside may be anything, and an integer
    anything that its type holds.

        %x = ipu.input ...          // -inf to inf, or NaN
        %s = ipu.square %x          // 0 to inf, or NaN
        %v = ipu.add %s, %epsilon   // epsilon to inf, or NaN
    """

    def __init__(self, depth: int = 64) -> None:
        self._depth = depth
        self._known: dict[SSAValue, Bounds] = {}

    def __getitem__(self, value: SSAValue) -> Bounds:
        return self._bounds(value, self._depth)

    def _bounds(self, value: SSAValue, depth: int) -> Bounds:
        if not is_static(value.type):
            return UNKNOWN
        if kind(dtype := spec_of(value).dtype) != "f" or not depth:
            return Bounds.of_type(dtype)
        if value not in self._known:
            self._known[value] = self._derive(value, depth - 1)
        return self._known[value]

    def _derive(self, value: SSAValue, depth: int) -> Bounds:
        dtype = spec_of(value).dtype
        match op := value.owner:
            case ipu.ConstantOp() if op.value.data.has_data:
                return Bounds.of_constant(op.value.data.statistics)
            case ipu.UnpackOp():
                return Bounds.of_constant(Statistics.of(np.array(CODES[op.codes.data])))
            case ipu.ViewOp() | ipu.MarkerOp():
                return self._bounds(op.operands[0], depth)
            case ipu.PadOp():
                fill = Bounds.of_constant(op.fill.data.statistics)
                return Bounds.hull([self._bounds(op.operands[0], depth), fill])
            case ipu.CastOp():
                return converted(self._bounds(op.input, depth), dtype)
            case ipu.MapOp():
                function, operands = function_of(op)
                bounds = [self._bounds(x, depth) for x in operands]
                return applied(function, bounds, spec_of(operands[-1]).dtype)
            case ipu.ReduceOp() | ipu.PoolOp() if op.combiner.data != "mul":
                term, count = self._bounds(op.input, depth), summed_terms(op)
                if count is None:
                    return term if all(spec_of(op.input).shape) else UNKNOWN
                return summed(term, count, dtype)
            case ipu.ProductOp() if op.log2_scale is None:
                # A product of unknown data stops here, before its weights are read.
                if (lhs := self._bounds(op.lhs, depth)).may_be_nan:
                    return UNKNOWN
                partials = dtype if op.partials is None else op.partials.data
                term = applied(FUNCTIONS["mul"], [lhs, self._bounds(op.rhs, depth)], FLOAT32)
                count = op.product.inputs * op.product.taps
                return rounded(summed(Bounds.hull([term, _ZERO]), count, partials), dtype)
            case _:
                return UNKNOWN


_ZERO = Bounds(0.0, 0.0, is_whole=True)


def function_of(op: ipu.MapOp) -> tuple[Function, list[SSAValue]]:
    """Returns the function of `op` and its operands. It reads `x * x` as a square."""
    if isinstance(op, ipu.MulOp) and op.operands[0] is op.operands[1]:
        return FUNCTIONS["square"], [op.operands[0]]
    return op.FUNCTION, list(op.operands)


def has_fact(op: object, fact: Fact) -> bool:
    """Whether `op` applies an elementwise function of which `fact` holds."""
    return isinstance(op, ipu.MapOp) and fact in op.FUNCTION.facts


def has_hazard(op: object, hazard: Hazard) -> bool:
    return isinstance(op, ipu.MapOp) and hazard in op.FUNCTION.hazards


def summed_terms(op: Operation) -> int | None:
    """Returns the most elements that `op` adds up or multiplies for one result, if it does so."""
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
