"""Finds where the values of steps lie, as far as that follows from bytes and constants."""

from collections.abc import Iterable

from ...analysis.bounds import UNKNOWN, Bounds, applied, converted, summed
from ...codelets.expression import CAST
from ...codelets.functions import FUNCTIONS
from ...dialects.blobs import Statistics
from ...target.dtypes import Array, DType, compute_dtype
from .steps import Apply, Derived, Expression, Product, Reduction, Scalar, Step, leaves
from .tensors import Buffer, Tensor


def _of_array(array: Array) -> Bounds:
    if array.size == 1 and abs(value := float(array.item())) < float("inf"):
        return Bounds(value or -0.0, value, value.is_integer())
    return Bounds.of_constant(Statistics.of(array))


class Ranges:
    """The bounds of expressions, once it has been told of the steps that write what they read.

    It gives up on whatever may be NaN, so a program of floats costs it almost nothing.
    """

    def __init__(self) -> None:
        self._known: dict[Buffer | Expression, Bounds] = {}

    def note(self, step: Step) -> None:
        buffer, bounds = step.result.buffer, self[step.value]
        earlier = self._known.get(buffer)
        if earlier is UNKNOWN or bounds is UNKNOWN:
            self._known[buffer] = Bounds.of_type(buffer.dtype)
        else:
            self._known[buffer] = bounds if earlier is None else Bounds.hull([earlier, bounds])

    def __getitem__(self, value: Expression) -> Bounds:
        key = value.buffer if isinstance(value, Tensor) else value
        if (bounds := self._known.get(key)) is None:
            bounds = self._find(key)
            bounds = self._known[key] = UNKNOWN if bounds.may_be_nan else bounds
        return bounds

    def _each(self, values: Iterable[Expression]) -> list[Bounds] | None:
        """Returns the bounds of all `values`, or None as soon as one has none."""
        found: list[Bounds] = []
        for value in values:
            if (bounds := self[value]) is UNKNOWN:
                return None
            found.append(bounds)
        return found

    def _find(self, value: Buffer | Expression) -> Bounds:
        match value:
            case Derived():
                return self[value.recipe.value]
            case Buffer(dtype, _, data):
                is_scanned = data is not None and (dtype.itemsize > 1 or data.size == 1)
                return _of_array(data) if data is not None and is_scanned else Bounds.of_type(dtype)
            case Scalar(array):
                return _of_array(array)
            case Apply(function, arguments, dtype):
                return self._applied(function, arguments, dtype)
            case Product(x, w, dtype=dtype, rounding=None):
                dtype = compute_dtype(dtype)
                return summed(self._applied("mul", (x, w), dtype), w.shape[1], dtype)
            case Reduction("max" | "min", terms):
                return self[terms]
            case Reduction("add", terms, dtype, group=None) if self[terms] is not UNKNOWN:
                return summed(self[terms], leaves(terms)[0].size, dtype)
            case _:
                return UNKNOWN

    def _applied(self, function: str, arguments: Iterable[Expression], dtype: DType) -> Bounds:
        # Constants come last, so that weights are read only if they meet bounded values.
        arguments = list(arguments)
        varying = (x for x in arguments if not (isinstance(x, Tensor) and x.is_constant))
        operands = self._each(varying) is not None and self._each(arguments)
        if function == CAST:
            return converted(operands[0], dtype) if operands else Bounds.of_type(dtype)
        if not operands or function not in FUNCTIONS:
            return UNKNOWN
        return applied(FUNCTIONS[function], operands, dtype)
