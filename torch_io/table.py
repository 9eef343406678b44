"""The table of translations from ATen ops to `onnx` ops, and what a translation is given.

    @translates("leaky_relu")
    def leaky_relu(b: Site, x: Value, negative_slope: float) -> Value:
        return b.op("LeakyRelu", x, alpha=negative_slope)

A translation takes its op's arguments by their names in the schema, with `x` for `self` or `input`.
It must read each of them, so that none can be dropped in silence. It returns a value for each
result, which is then cast to the type that PyTorch gives it, and must have PyTorch's shape.
"""

# pyright: basic, reportMissingImports=false

import dis
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Attribute, Operation

from ..dialects import ipu
from ..dialects.onnx.types import tensor_of
from ..dialects.types import Spec, is_static, spec_of
from ..evaluator.pytorch import numpy_dtype
from ..onnx_io.builder import Builder, OpenTypeError, Value
from ..target.dtypes import BOOL, FLOAT32, INT32, DType, kind, on_tiles
from .graph import Call, Var
from .internals import Op, formals_of

Scalar: TypeAlias = bool | int | float
Operand: TypeAlias = Value | Scalar
_Function = TypeVar("_Function", bound=Callable[..., Any])

_RENAMED = {"self": "x", "input": "x", "from": "start"}
_NEVER_MATTER = frozenset(
    """
    device layout memory_format non_blocking pin_memory implicit sparse sparse_grad generator
    """.split()  # noqa: SIM905
)
"""The arguments that say where or how PyTorch would hold a tensor, or whence it would draw."""


class NoTranslationError(Exception):
    """A translation does not serve these arguments, so the op is decomposed or left to PyTorch."""


class HostOnlyError(Exception):
    """Only PyTorch's own kernel gives the results for these arguments, and no decomposition."""


class Translation(NamedTuple):
    function: Callable[..., Any]
    unused: frozenset[str]
    is_dynamic: bool


TRANSLATIONS: dict[str, Translation] = {}
SPELLINGS: dict[str, Translation] = {}
"""Our own decompositions, which PyTorch runs in the place of any of its own."""


def translates(
    ops: str, unused: str = "", is_dynamic: bool = False
) -> Callable[[_Function], _Function]:
    """Registers the decorated function for `ops`, such as "neg add.Tensor library::op".

    `unused` names the arguments that cannot matter to it. Mostly they only decide the shape or the
    type of a result, which it takes from the `Site`. If it `is_dynamic`, it also serves extents and
    numbers that are known only at run time.
    """
    return _entering(TRANSLATIONS, ops, unused, is_dynamic)


def spells(ops: str, unused: str = "") -> Callable[[_Function], _Function]:
    """Registers a function of PyTorch's tensors that computes `ops` with other ops."""
    return _entering(SPELLINGS, ops, unused, is_dynamic=False)


def _entering(
    table: dict[str, Translation], ops: str, unused: str, is_dynamic: bool
) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        for op in ops.split():
            namespace, _, name = op.rpartition("::")
            key = f"{namespace or 'aten'}.{name}{'' if '.' in name else '.default'}"
            assert key not in table, f"{key} has two translations"
            table[key] = Translation(function, frozenset(unused.split()), is_dynamic)
        return function

    return register


@cache
def parameters_for(op: Op, translation: Translation) -> dict[str, str]:
    """Returns the parameter that takes each argument of `op`. Raises if one would be dropped."""
    function = translation.function
    loads = (x.argval for x in dis.get_instructions(function) if x.opname.startswith("LOAD_"))
    read = {name for load in loads for name in (load if isinstance(load, tuple) else [load])}
    used = inspect.signature(function).parameters.keys() & read
    names = {x.name: _RENAMED.get(x.name, x.name) for x in formals_of(op)}
    if dropped := {*names.values()} - used - translation.unused - _NEVER_MATTER:
        raise TypeError(f"the translation of {op} does not use {', '.join(sorted(dropped))}")
    return {formal: name for formal, name in names.items() if name in used}


def type_of(var: Var) -> Attribute:
    shape = tuple(n if isinstance(n, int) else DYNAMIC_INDEX for n in var.shape)
    return tensor_of(shape, numpy_dtype(var.dtype))


@dataclass(eq=False)
class Site(Builder):
    """Adds the ops for one call, and knows the results that PyTorch gives it."""

    call: Call | None = None
    is_differentiated: bool = False
    attributes: dict[str, Attribute] = field(default_factory=dict)

    def insert(self, op: Operation) -> None:
        op.attributes.update(self.attributes)
        super().insert(op)

    def spec(self, position: int = 0) -> Spec:
        var = self.call and self.call.results[position]
        assert var is not None
        if not var.is_static:
            raise OpenTypeError
        return Spec(var.shape, numpy_dtype(var.dtype))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the first result."""
        return self.spec().shape

    @property
    def dtype(self) -> DType:
        """The type of the first result."""
        var = self.call and self.call.results[0]
        assert var is not None
        return numpy_dtype(var.dtype)

    def tensor(self, operand: Operand, dtype: DType) -> Value:
        """Returns a tensor or a number in `dtype`. As in PyTorch, an integer may wrap around."""
        if isinstance(operand, Value):
            return operand.cast(dtype)
        with np.errstate(all="ignore"):
            return self.constant(np.asarray(operand).astype(dtype), dtype)

    def promoted(self, *operands: Operand) -> list[Value]:
        """Returns `operands` in the type in which PyTorch does the arithmetic for the result.

        That is float32 for a narrower float, if one of them would not survive the narrower type.
        """
        dtype = self.dtype
        if kind(dtype) == "f" and dtype.itemsize < 4 and not all(_fits(x, dtype) for x in operands):
            dtype = FLOAT32
        return [numeric(self.tensor(operand, dtype)) for operand in operands]

    def full(self, fill: Operand, shape: Iterable[int], dtype: DType) -> Value:
        return expand(self.tensor(fill, dtype), shape)

    def reduce(self, op_type: str, x: Value, axes: Iterable[int], keep: bool = True) -> Value:
        """Returns `x` reduced along `axes`, of which there may be none."""
        listed = [axis % x.rank for axis in axes] if x.rank else []
        return self.op(op_type, x, self.ints(*listed), keepdims=int(keep)) if listed else x

    def has_gradient(self, x: Value) -> bool:
        """Whether the program is differentiated, and `x` is a tensor that could take part."""
        is_held = is_static(x.ssa.type) and on_tiles(x.dtype)
        return self.is_differentiated and is_held and kind(x.dtype) == "f"

    def detach(self, x: Value) -> Value:
        if not self.has_gradient(x):
            return x
        self.insert(marker := ipu.DetachOp.of(x.ssa))
        return Value(self, marker.result)

    def with_gradient_of(self, y: Value, stand_in: Callable[[], Value]) -> Value:
        """Returns `y`, which is differentiated as if it were what `stand_in` builds."""
        if not self.has_gradient(y):
            return y
        self.insert(marker := ipu.SurrogateOp.of(y.ssa, expand(stand_in(), y.shape).ssa))
        return Value(self, marker.result)


def _fits(operand: Operand, dtype: DType) -> bool:
    if isinstance(operand, Value):
        return operand.dtype in (dtype, BOOL) or operand.rank > 0
    with np.errstate(all="ignore"):
        return float(np.asarray(operand).astype(dtype)) == operand


def numeric(x: Value) -> Value:
    """Returns `x`, or integers if it holds bools, on which ONNX has no arithmetic."""
    return x.cast(INT32) if x.dtype == BOOL else x


def expand(x: Value, shape: Iterable[int]) -> Value:
    shape = tuple(shape)
    if is_static(x.ssa.type) and spec_of(x.ssa).shape == shape:
        return x
    return x.builder.op("Expand", x, x.builder.ints(*shape))


def reshape(x: Value, shape: Iterable[int]) -> Value:
    return x if x.shape == (shape := tuple(shape)) else x.reshape(*shape)


def permute(x: Value, order: Iterable[int]) -> Value:
    order = [axis % x.rank for axis in order]
    return x if order == sorted(order) else x.transpose(*order)


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = list(range(x.rank))
    order.insert(destination % x.rank, order.pop(source))
    return permute(x, order)


def at_least_vector(x: Value) -> Value:
    """Returns `x`, or a vector of one element for a scalar, along which PyTorch lets ops work."""
    return x if x.rank else x.reshape(1)


def concat(parts: Sequence[Value], axis: int) -> Value:
    """Returns `parts` side by side. At least one must have elements."""
    first, *others = [part for part in parts if 0 not in part.shape]
    return first.builder.op("Concat", first, *others, axis=axis) if others else first


def positions(b: Builder, shape: Sequence[int], axis: int) -> Value:
    """Returns 0, 1, … along `axis`, in a shape that broadcasts against `shape`."""
    return reshape(b.range(shape[axis]), (shape[axis], *[1] * (len(shape) - 1 - axis % len(shape))))
