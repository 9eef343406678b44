"""Arithmetic, comparisons and logic, with numpy's meaning and broadcasting."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

from ...target.dtypes import BOOL, INT32, kind
from ..python_numbers import compute_exactly
from ..trace import Tracer
from ..values import as_dtype, as_float, as_tracer, convert, is_weak, unify
from .dispatch import apply, named_operation, operation

_Definition: TypeAlias = Callable[..., Tracer]
"""Traces an elementwise op on operands that already have one dtype."""


class UnaryFunction(Protocol):
    """The signature of an elementwise op with one operand."""

    def __call__(self, x: Any) -> Any: ...


class BinaryFunction(Protocol):
    """The signature of an elementwise op with two operands."""

    def __call__(self, x: Any, y: Any) -> Any: ...


def _on_numbers(op_type: str, for_bools: str | None = None, **properties: Any) -> _Definition:
    """Defines an op as `op_type`. Booleans use the op `for_bools`, or else are cast to int32."""

    def definition(*operands: Tracer) -> Tracer:
        if operands[0].dtype != BOOL:
            return apply(op_type, *operands, **properties)
        if for_bools is not None:
            return apply(for_bools, *operands)
        return apply(op_type, *(convert(x, INT32) for x in operands), **properties)

    return definition


def _on_floats(op_type: str) -> _Definition:
    """Defines an op as `op_type`, with operands that are not floats cast to float32."""
    return lambda *operands: apply(op_type, *map(as_float, operands))


def _on_bools(op_type: str) -> _Definition:
    """Defines an op as `op_type`, with its operands cast to bool."""
    return lambda *operands: apply(op_type, *(convert(x, BOOL) for x in operands))


def _rounding(op_type: str) -> Callable[[Tracer], Tracer]:
    """Defines an op as `op_type` on floats, and as the identity on other types."""
    return lambda x: apply(op_type, x) if kind(x.dtype) == "f" else x


def _apply_promoted(name: str, definition: _Definition, *operands: Any) -> Tracer:
    """Traces `definition` on operands of their common dtype. The result is weak if they all are."""
    if all(map(is_weak, operands)):
        return compute_exactly(name, definition, operands)
    return definition(*unify(name, operands))


def _unary(name: str, definition: Callable[[Tracer], Tracer]) -> UnaryFunction:
    def function(x: Any) -> Tracer:
        return _apply_promoted(name, definition, x)

    return named_operation(name, f"Returns `{name}` of each element of `x`.", function)


def _binary(name: str, definition: Callable[[Tracer, Tracer], Tracer]) -> BinaryFunction:
    def function(x: Any, y: Any) -> Tracer:
        return _apply_promoted(name, definition, x, y)

    doc = f"Returns `{name}` of each pair of elements of `x` and `y`, which broadcast."
    return named_operation(name, doc, function)


def _truncated_remainder(x: Tracer, y: Tracer) -> tuple[Tracer, Tracer]:
    """Returns C's remainder, and a mask of the elements where Python's differs from it."""
    rest = apply("Mod", x, y, fmod=1)
    return rest, (rest != 0) & ((rest < 0) ^ (y < 0))


def _remainder(x: Tracer, y: Tracer) -> Tracer:
    if kind(x.dtype) != "f":
        return _on_numbers("Mod")(x, y)
    rest, differs = _truncated_remainder(x, y)
    return where(differs, rest + y, rest)


def _floor_divide(x: Tracer, y: Tracer) -> Tracer:
    rest, differs = _truncated_remainder(x, y)
    if kind(x.dtype) != "f":
        return apply("Div", x, y) - convert(differs, x.dtype)
    # The floor of x / y would be one too high wherever the quotient rounds up to an integer.
    return where(y == 0, x / y, round((x - rest) / y) - convert(differs, x.dtype))


def _power(x: Tracer, y: Tracer) -> Tracer:
    if kind(x.dtype) == "f" or (kind(x.dtype) == "i" and x.dtype.itemsize >= 4):
        return apply("Pow", x, y)
    wide = as_dtype("int64") if x.dtype.itemsize >= 4 else INT32
    return convert(apply("Pow", convert(x, wide), convert(y, wide)), x.dtype)


abs = _unary("abs", _on_numbers("Abs", "Identity"))
negative = _unary("negative", lambda x: 0 - x if kind(x.dtype) == "u" else apply("Neg", x))
sign = _unary("sign", _on_numbers("Sign"))
square = _unary("square", lambda x: x * x)
relu = _unary("relu", _on_numbers("Relu"))
floor = _unary("floor", _rounding("Floor"))
ceil = _unary("ceil", _rounding("Ceil"))
round = _unary("round", _rounding("Round"))
reciprocal = _unary("reciprocal", _on_floats("Reciprocal"))
sqrt = _unary("sqrt", _on_floats("Sqrt"))
rsqrt = _unary("rsqrt", lambda x: reciprocal(sqrt(x)))
exp = _unary("exp", _on_floats("Exp"))
expm1 = _unary("expm1", _on_floats("Expm1"))
log = _unary("log", _on_floats("Log"))
log1p = _unary("log1p", _on_floats("Log1p"))
sin = _unary("sin", _on_floats("Sin"))
cos = _unary("cos", _on_floats("Cos"))
tan = _unary("tan", _on_floats("Tan"))
arcsin = _unary("arcsin", _on_floats("Asin"))
arccos = _unary("arccos", _on_floats("Acos"))
arctan = _unary("arctan", _on_floats("Atan"))
sinh = _unary("sinh", _on_floats("Sinh"))
cosh = _unary("cosh", _on_floats("Cosh"))
tanh = _unary("tanh", _on_floats("Tanh"))
erf = _unary("erf", _on_floats("Erf"))
sigmoid = _unary("sigmoid", _on_floats("Sigmoid"))
isnan = _unary("isnan", _on_floats("IsNaN"))
isinf = _unary("isinf", _on_floats("IsInf"))
invert = _unary("invert", _on_numbers("BitwiseNot", "Not"))
logical_not = _unary("logical_not", _on_bools("Not"))

add = _binary("add", _on_numbers("Add", "Or"))
subtract = _binary("subtract", _on_numbers("Sub"))
multiply = _binary("multiply", _on_numbers("Mul", "And"))
divide = _binary("divide", _on_floats("Div"))
floor_divide = _binary("floor_divide", _floor_divide)
remainder = _binary("remainder", _remainder)
power = _binary("power", _power)
maximum = _binary("maximum", _on_numbers("Max", "Or"))
minimum = _binary("minimum", _on_numbers("Min", "And"))
equal = _binary("equal", _on_numbers("Equal"))
not_equal = _binary("not_equal", lambda x, y: apply("Not", apply("Equal", x, y)))
less = _binary("less", _on_numbers("Less"))
less_equal = _binary("less_equal", _on_numbers("LessOrEqual"))
greater = _binary("greater", _on_numbers("Greater"))
greater_equal = _binary("greater_equal", _on_numbers("GreaterOrEqual"))
logical_and = _binary("logical_and", _on_bools("And"))
logical_or = _binary("logical_or", _on_bools("Or"))
logical_xor = _binary("logical_xor", _on_bools("Xor"))
bitwise_and = _binary("bitwise_and", _on_numbers("BitwiseAnd", "And"))
bitwise_or = _binary("bitwise_or", _on_numbers("BitwiseOr", "Or"))
bitwise_xor = _binary("bitwise_xor", _on_numbers("BitwiseXor", "Xor"))
left_shift = _binary("left_shift", _on_numbers("BitShift", direction="LEFT"))
right_shift = _binary("right_shift", _on_numbers("BitShift", direction="RIGHT"))


@operation
def identity(x: Any) -> Tracer:
    """Returns `x` as a tensor, with its values unchanged."""
    return as_tracer(x)


@operation
def cast(x: Any, dtype: Any) -> Tracer:
    """Converts `x` to another dtype. Floats become integers by rounding towards zero."""
    return convert(x, as_dtype(dtype))


@operation
def where(condition: Any, x: Any, y: Any) -> Tracer:
    """Returns `x` where `condition` holds, and `y` elsewhere."""
    return apply("Where", convert(condition, BOOL), *unify("where", (x, y)))


@operation
def clip(x: Any, min: Any = None, max: Any = None) -> Tracer:
    """Returns `x` limited to the range from `min` to `max`. A bound of None sets no limit."""
    raised = as_tracer(x) if min is None else maximum(x, min)
    return raised if max is None else minimum(raised, max)
