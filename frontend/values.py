"""Converts numbers, lists and arrays to traced values, and promotes their dtypes."""

import operator
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np
from onnx import helper
from xdsl.ir import SSAValue
from xdsl.utils.exceptions import VerifyException

from ..dialects import onnx
from ..dialects.limits import MAX_RANK, check_shape
from ..dialects.types import Spec
from ..errors import InvalidInputError
from ..evaluator.number_checks import check_cast
from ..target.dtypes import BOOL, ELEMENTS, FLOAT32, INT32, INT64, Array, DType, finite_range, kind
from .trace import Body, Tracer, active_trace

_PROMOTION_LEVELS = {"b": 0, "i": 1, "u": 1, "f": 2}
_DEFAULT_DTYPES = (BOOL, INT32, FLOAT32)
FLOAT64 = np.dtype(np.float64)


class Number(Tracer):
    """A traced value that comes from Python's numbers alone, and so takes another operand's type.

    It keeps 64 bits until then, in `exact`: an array for a literal, and a value of the trace's
    prologue for an argument. By itself it is bool, int32 or float32.
    """

    def __init__(self, exact: Array | Tracer, body: Body) -> None:
        self.exact, self.body = exact, body
        self._casts: dict[DType, Tracer] = {}

    @property
    def spec(self) -> Spec:
        return Spec(self.exact.shape, _DEFAULT_DTYPES[promotion_level(self.exact.dtype)])

    @property
    def value(self) -> SSAValue:
        return self.narrowed(self.dtype).value

    def narrowed(self, dtype: DType) -> Tracer:
        """Returns a tensor of `dtype`. If the number does not fit, tracing or the run fails."""
        if not isinstance(self.exact, Tracer):
            return add_constant(as_array(self.exact, dtype))
        if dtype not in self._casts:
            with active_trace().in_prologue():  # `finish_numbers` adds the check
                self._casts[dtype] = _cast(self.exact, dtype)
        return self._casts[dtype]

    def stand_for(self, placed: Tracer) -> None:
        """Makes `placed`, which computes the same on the tiles, the value in its type.

        The exact value still serves to check that it fits.
        """
        self.narrowed(placed.dtype)
        self._casts[placed.dtype] = placed


class RoundedNumber(Number):
    """The result of arithmetic on float arguments that an `ipu_scope` has placed on the tiles."""

    def narrowed(self, dtype: DType) -> Tracer:
        return convert(self.exact, dtype)


def as_dtype(dtype: Any) -> DType:
    """Returns `dtype` as a numpy dtype, after checking that a tensor can have it."""
    try:
        found: DType | None = None if dtype is None else np.dtype(dtype)
    except TypeError:
        found = None
    if found is None or found not in ELEMENTS:
        raise InvalidInputError(f"{dtype!r} is not an element type")
    return found


def is_number(value: object) -> bool:
    """Whether `value` is a plain Python bool, int or float, and not a numpy scalar."""
    return type(value) in (bool, int, float)


def _is_literal(value: object) -> bool:
    return is_number(value) or isinstance(value, list | tuple | range)


def promotion_level(dtype: DType) -> int:
    """Returns 0 for booleans, 1 for integers, 2 for floats and -1 for anything else."""
    return _PROMOTION_LEVELS.get(kind(dtype), -1)


def check_size(what: str, shape: Sequence[int]) -> None:
    """Raises an error that starts with `what` if no tensor may be as large as `shape`."""
    try:
        check_shape(shape)
    except VerifyException as error:
        raise InvalidInputError(f"{what}: {error}") from None


def check_spread(what: str, scale: float, offset: float, dtype: DType) -> None:
    """Raises an error unless random numbers of `dtype` can have this scale and offset."""
    highest = finite_range(dtype)[1]
    if not (abs(offset) <= highest and abs(scale) <= min(2 * highest, finite_range(FLOAT32)[1])):
        raise InvalidInputError(f"{what}: the offset and the spread must fit in {dtype}")


def read_integers(what: str, given: Iterable[Any], limit: int = MAX_RANK) -> tuple[int, ...]:
    """Returns an iterable of at most `limit` integers as a tuple. Others raise TypeError.

    It reads no further than the limit, so `range(10**12)` is refused at once.
    """
    numbers = tuple(map(operator.index, islice(given, limit + 1)))
    if len(numbers) > limit:
        raise InvalidInputError(f"{what} can have at most {limit:,} entries")
    return numbers


def exact_array(value: Any) -> Array:
    """Returns `value` as a numpy array, with 64 bits for each of Python's integers and floats."""
    if type(value) is int and not -(2**63) <= value < 2**64:
        raise InvalidInputError(f"an integer of {value.bit_length()} bits does not fit in 64")
    try:
        if isinstance(value, range):
            check_size("a range", [len(value)])
        array = np.asarray(value)
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        if array.dtype not in ELEMENTS or promotion_level(array.dtype) < 0:
            raise TypeError("it does not hold booleans, integers or floats")
    except InvalidInputError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidInputError(f"a {type(value).__name__} is no tensor: {error}") from None
    return array


def as_array(value: Any, dtype: DType | None = None) -> Array:
    """Returns `value` as a numpy array. A value that would wrap or become infinite is an error.

    Without a `dtype`, Python's floats become float32 and its integers int32.
    """
    array = exact_array(value)
    if dtype is None:
        dtype = _DEFAULT_DTYPES[promotion_level(array.dtype)] if _is_literal(value) else array.dtype
    if dtype == array.dtype:
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    try:
        check_cast(array, converted)
    except ValueError as error:
        raise InvalidInputError(str(error)) from None
    return converted


def add_constant(array: Array) -> Tracer:
    """Adds a constant to the trace, and returns its tracer.

    The data is copied, since the caller may change it later. A broadcast array is not expanded.
    """
    check_size("a constant", array.shape)
    trace = active_trace()
    return trace.wrap(trace.add(onnx.ConstantOp.of(array)).output)


def int64_constant(values: int | Sequence[int]) -> Tracer:
    """Adds an int64 constant to the trace: the form in which ONNX ops take shapes and axes."""
    return add_constant(np.array(values, INT64))


def as_tracer(value: Any) -> Tracer:
    """Returns `value` if it is a tracer in scope, and otherwise a traced constant of it."""
    if isinstance(value, Tracer):
        active_trace().check_scope(value)
        return value
    if _is_literal(value):
        return Number(exact_array(value), active_trace().innermost)
    return add_constant(as_array(value))


def _cast(x: Tracer, dtype: DType) -> Tracer:
    return active_trace().apply("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))


def convert(value: Any, dtype: DType) -> Tracer:
    """Returns `value` as a tracer of `dtype`, by a cast if necessary. The result is never weak."""
    if not isinstance(value, Tracer):
        array = exact_array(value)
        # An array of floats is cast as a tensor would be, and so may overflow.
        is_cast = isinstance(value, np.ndarray) and kind(array.dtype) == "f"
        return add_constant(array.astype(dtype) if is_cast else as_array(array, dtype))
    active_trace().check_scope(value)
    if isinstance(value, Number):
        return value.narrowed(dtype)
    return value if value.dtype == dtype else _cast(value, dtype)


def as_float(x: Tracer) -> Tracer:
    """Returns `x` if it holds floats, and else `x` as float32 or, in the prologue, as float64."""
    trace = active_trace()
    dtype = FLOAT64 if trace.host_scope is trace.prologue else FLOAT32
    return x if kind(x.dtype) == "f" else convert(x, dtype)


def is_weak(value: Any) -> bool:
    """Whether `value` comes from Python numbers alone, and so takes another operand's dtype."""
    return isinstance(value, Number) or _is_literal(value)


def _dtype_of(value: Any) -> DType:
    if isinstance(value, Tracer):
        return value.dtype
    dtype = exact_array(value).dtype
    return _DEFAULT_DTYPES[promotion_level(dtype)] if _is_literal(value) else dtype


def common_dtype(name: str, values: Sequence[Any]) -> DType:
    """Returns the dtype in which the op `name` computes on `values`.

    Tensors must all have one dtype, or be integers that one type can hold. Numbers take it too,
    unless one is of a higher kind (bool, then integer, then float), which gives int32 or float32.
    """
    tensors = [v for v in values if not (is_weak(v) or isinstance(v, np.generic))]
    dtypes = list(dict.fromkeys(map(_dtype_of, tensors or [v for v in values if not is_weak(v)])))
    if len(dtypes) > 1 and all(dtype.kind in "iu" for dtype in dtypes):
        widest = np.result_type(*dtypes)
        dtypes = [widest] if widest.kind in "iu" else dtypes
    if len(dtypes) > 1:
        raise InvalidInputError(
            f"{name}: the operands have the mismatched types {dtypes[0]} and {dtypes[1]}; "
            "convert one with ops.cast"
        )
    highest = max(promotion_level(_dtype_of(value)) for value in values)
    return (
        dtypes[0] if dtypes and promotion_level(dtypes[0]) == highest else _DEFAULT_DTYPES[highest]
    )


def unify(name: str, values: Sequence[Any]) -> list[Tracer]:
    """Returns `values` as tracers of their `common_dtype`."""
    dtype = common_dtype(name, values)
    return [convert(value, dtype) for value in values]
