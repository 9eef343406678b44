"""Recognises GELU and layer normalisation where an exporter wrote them as several ops.

Only the last op of an idiom is replaced, so its other values stay for whoever else reads them.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from xdsl.ir import Operation, SSAValue

from ....target.dtypes import FLOAT32, DType, Shape, kind
from ...naming import relabelled
from ...types import spec_of
from ..builder import GraphBuilder, Tensor
from ..constants import float_limits, uniform_value
from ..elementwise import CastOp, MapOp
from ..maps import (
    AddOp,
    DivOp,
    ErfOp,
    MulOp,
    ReciprocalOp,
    RsqrtOp,
    SqrtOp,
    SquareOp,
    SubOp,
    TanhOp,
)
from ..reduction import ReduceOp
from .pattern import GraphPattern

_Polynomial: TypeAlias = dict[tuple[int, int], float]
"""A polynomial in two variables, as the coefficient of each pair of exponents."""

_ARITHMETIC = (AddOp, MulOp, DivOp, SquareOp)
_MAX_DEPTH = 5
"""The depth of ops to which a polynomial is searched for."""
_TANH_SCALE = math.sqrt(2 / math.pi)
_GATES: dict[type[MapOp], tuple[str, _Polynomial]] = {
    ErfOp: ("gelu_erf", {(1, 0): math.sqrt(0.5)}),
    TanhOp: ("gelu", {(1, 0): _TANH_SCALE, (3, 0): 0.044715 * _TANH_SCALE}),
}
"""For erf and tanh, the gates of a GELU: the fused function, and the gate's argument in x."""
_GATED: _Polynomial = {(1, 0): 0.5, (1, 1): 0.5}
"""A GELU as a polynomial in x and its gate: x * (1 + gate) / 2."""


def _operands_of(value: SSAValue, *op_classes: type[MapOp]) -> Sequence[SSAValue]:
    """Returns the operands of the op that defines `value` if it is of `op_classes`, else none."""
    op = value.owner
    return op.operands if isinstance(op, op_classes) else ()


def _terms(value: SSAValue, depth: int = _MAX_DEPTH) -> Iterator[SSAValue]:
    """Yields `value`, and the values from which plain arithmetic computes it."""
    yield value
    for operand in _operands_of(value, *_ARITHMETIC) if depth else ():
        yield from _terms(operand, depth - 1)


def _as_polynomial(
    value: SSAValue, x: SSAValue, y: SSAValue | None = None, depth: int = _MAX_DEPTH
) -> _Polynomial | None:
    """Returns `value` as a polynomial in `x` and `y`, if it is one."""
    if value is x or value is y:
        return {(1, 0) if value is x else (0, 1): 1.0}
    if (constant := uniform_value(value)) is not None:
        return {(0, 0): constant}
    if not depth or not (operands := _operands_of(value, *_ARITHMETIC)):
        return None
    left, right = (_as_polynomial(operands[side], x, y, depth - 1) for side in (0, -1))
    if left is None or right is None:
        return None
    if _operands_of(value, AddOp):
        # Like terms are not merged, as one may be an epsilon.
        return None if left.keys() & right.keys() else left | right
    if _operands_of(value, DivOp):
        divisor = right[0, 0] if right.keys() == {(0, 0)} else 0
        return {powers: c / divisor for powers, c in left.items()} if divisor else None
    product: _Polynomial = defaultdict(float)
    for ((i, j), a), ((k, m), b) in itertools.product(left.items(), right.items()):
        product[i + k, j + m] += a * b
    return product


def _polynomials_match(found: _Polynomial | None, expected: _Polynomial, dtype: DType) -> bool:
    """Whether two polynomials differ by no more than the rounding of a few constants."""
    if found is None or found.keys() != expected.keys():
        return False
    tolerance = 2 * float_limits(dtype).epsilon + 1e-6
    return all(math.isclose(found[key], c, rel_tol=tolerance) for key, c in expected.items())


def _is_wide_enough(dtype: DType) -> bool:
    """Whether idioms in `dtype` may be fused. In float8, each op's rounding matters too much."""
    return kind(dtype) == "f" and dtype.itemsize > 1


def _name_idiom(builder: GraphBuilder, last: MapOp, parts: Sequence[SSAValue], idiom: str) -> None:
    """Makes `idiom` the op of the node of `last`, unless that node holds the other `parts` too."""
    if any(isinstance(x.owner, Operation) and x.owner.location != last.location for x in parts):
        builder.location = relabelled(last, idiom)


class FuseGelu(GraphPattern):
    """Replaces x * (1 + gate(p(x))) / 2 by a GELU, however its sums and products are arranged.

    It multiplies out the gate's argument and the result as polynomials, and compares coefficients.

        %a = ipu.div %x, %root_two
        %e = ipu.erf %a
        %g = ipu.add %e, %one        ->   %y = ipu.gelu_erf %x
        %p = ipu.mul %x, %g
        %y = ipu.mul %p, %half
    """

    ROOTS = (AddOp, MulOp, DivOp)

    def rewrite(self, op: MapOp, builder: GraphBuilder, /) -> Tensor | None:
        shape, dtype = spec_of(op.result)
        if not _is_wide_enough(dtype):
            return None
        for gate, (gate_class, (gelu, inner)) in itertools.product(
            _terms(op.result), _GATES.items()
        ):
            for argument in _operands_of(gate, gate_class):
                for x in _terms(argument):
                    is_gate = _polynomials_match(_as_polynomial(argument, x), inner, dtype)
                    if is_gate and _polynomials_match(
                        _as_polynomial(op.result, x, gate), _GATED, dtype
                    ):
                        _name_idiom(builder, op, [gate], "Gelu")
                        return builder.tensor(x).map(gelu).broadcast_to(shape)
        return None


class _Rows(NamedTuple):
    """A tensor, and the axes along which its statistics are taken."""

    x: SSAValue
    axes: Shape


def _skip_casts(value: SSAValue) -> SSAValue:
    """Looks through the casts around a mean that is taken in float32."""
    while isinstance(op := value.owner, CastOp):
        dtypes = spec_of(op.input).dtype, op.to.data
        if FLOAT32 not in dtypes or not all(map(_is_wide_enough, dtypes)):
            break
        value = op.input
    return value


def _match_mean(mean: SSAValue) -> _Rows | None:
    """Returns the rows of which `mean` is the mean, if it is one."""
    match _operands_of(_skip_casts(mean), DivOp):
        case [total, count] if isinstance(op := total.owner, ReduceOp):
            shape, axes = spec_of(op.input).shape, op.axes.data
            elements = math.prod(shape[axis] for axis in axes)
            if op.combiner.data == "add" and uniform_value(count) == elements:
                return _Rows(_skip_casts(op.input), axes)
        case _:
            pass
    return None


def _match_centred(value: SSAValue) -> _Rows | None:
    """Returns the rows of x if `value` is x - mean(x), or else None."""
    operands = _operands_of(value, SubOp)
    rows = _match_mean(operands[1]) if operands else None
    return _Rows(operands[0], rows.axes) if rows and rows.x is _skip_casts(operands[0]) else None


def _match_mean_square(value: SSAValue) -> _Rows | None:
    """Returns the rows of x if `value` is mean(x * x), or else None."""
    squares = _match_mean(value)
    if squares is None:
        return None
    factors = set(map(_skip_casts, _operands_of(squares.x, SquareOp, MulOp)))
    return _Rows(factors.pop(), squares.axes) if len(factors) == 1 else None


def _is_variance(value: SSAValue, rows: _Rows) -> bool:
    squares = _match_mean(value)
    if squares is None or squares.axes != rows.axes:
        return False
    factors = _operands_of(squares.x, SquareOp, MulOp)
    return bool(factors) and all(_match_centred(_skip_casts(factor)) == rows for factor in factors)


def _divisions_by_root(value: SSAValue) -> Iterator[tuple[SSAValue, SSAValue]]:
    """Yields each way to read `value` as a / sqrt(b)."""
    if quotient := _operands_of(value, DivOp):
        yield from ((quotient[0], square) for square in _operands_of(quotient[1], SqrtOp))
    for a, factor in itertools.permutations(_operands_of(value, MulOp), 2):
        yield from ((a, square) for square in _operands_of(factor, RsqrtOp))
        inverse = _operands_of(factor, ReciprocalOp, DivOp)
        if len(inverse) == 1 or (inverse and uniform_value(inverse[0]) == 1):
            yield from ((a, square) for square in _operands_of(inverse[-1], SqrtOp))


class FuseNormalise(GraphPattern):
    """Replaces (x - mean(x)) / sqrt(variance(x) + epsilon) on adjacent axes by `ipu.normalise`.

    It does the same for x / sqrt(mean(x * x) + epsilon), without centring:

        %s = ipu.square %x
        %t = ipu.reduce %s {combiner = "add", axes = [1]}
        %m = ipu.div %t, %length     ->   %y = ipu.normalise %x
        %v = ipu.add %m, %epsilon
        %r = ipu.rsqrt %v
        %y = ipu.mul %x, %r
    """

    ROOTS = (MulOp, DivOp)

    def rewrite(self, op: MapOp, builder: GraphBuilder, /) -> Tensor | None:
        for rows, epsilon, centre in _norms(op.result):
            if spec_of(rows.x) != spec_of(op.result) or not rows.axes:
                continue
            x, first, last = builder.tensor(rows.x), rows.axes[0], rows.axes[-1]
            if _is_wide_enough(x.dtype) and last - first < len(rows.axes):
                length = math.prod(x.shape[first : last + 1])
                idiom = "LayerNormalization" if centre else "RMSNormalization"
                _name_idiom(builder, op, [y for y in op.operands if y is not rows.x], idiom)
                merged = x.reshape(*x.shape[:first], length, *x.shape[last + 1 :])
                return builder.normalise(merged, first, epsilon, centre).reshape(*x.shape)
        return None


def _norms(value: SSAValue) -> Iterator[tuple[_Rows, float, bool]]:
    """Yields each reading of `value` as a norm: its rows, its epsilon, and whether it centres."""
    for dividend, square in _divisions_by_root(value):
        for moment, addend in itertools.permutations(_operands_of(square, AddOp), 2):
            if (epsilon := uniform_value(addend)) is None:
                continue
            if (rows := _match_centred(dividend)) and _is_variance(moment, rows):
                yield rows, epsilon, True
            elif (rows := _match_mean_square(moment)) and rows.x is _skip_casts(dividend):
                yield rows._replace(x=dividend), epsilon, False
