"""The builder of `onnx` ops, with which upgrades, contrib ops and frontends spell what they mean.

def swish(b: Builder, x: Value, alpha: float) -> Value:
    return x * b.op("Sigmoid", x * alpha)
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from onnx import helper
from xdsl.dialects.builtin import DYNAMIC_INDEX, LocationAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from ..dialects.base import require
from ..dialects.dense import Dense
from ..dialects.onnx import OPERATORS, UNKNOWN, ConstantOp, OnnxOp, constant_of
from ..dialects.onnx.types import contradicts, dtype_of, shape_of, tensor_of
from ..target.dtypes import FLOAT32, INT64, Array, DType
from ..utils.xdsl_internals import set_type
from .inference import Inference

Extent: TypeAlias = "int | Value"
"""The length of an axis: a number, or an int64 scalar if it is known only at run time."""
_Operand: TypeAlias = "Value | float"


class OpenTypeError(Exception):
    """A spelling asked for a part of a type that is not known yet."""


@dataclass(eq=False, slots=True)
class Value:
    """A tensor in a spelling. Its operators add ops, in which a number takes the tensor's type."""

    builder: "Builder"
    ssa: SSAValue

    @property
    def dtype(self) -> DType:
        if (dtype := dtype_of(self.ssa.type)) is None:
            raise OpenTypeError
        return dtype

    @property
    def rank(self) -> int:
        if (shape := shape_of(self.ssa.type)) is None:
            raise OpenTypeError
        return len(shape)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape, for a spelling that needs all of it at compile time."""
        if (shape := shape_of(self.ssa.type)) is None or DYNAMIC_INDEX in shape:
            raise OpenTypeError
        return shape

    @property
    def known(self) -> Array | None:
        """The data, if this is a constant."""
        return constant_of(self.ssa)

    def extent(self, axis: int) -> Extent:
        """The length of `axis`."""
        if (shape := shape_of(self.ssa.type)) is not None:
            require(-len(shape) <= axis < len(shape), f"{self.ssa.type} has too few axes")
            if shape[axis] != DYNAMIC_INDEX:
                return shape[axis]
        return self.builder.op("Shape", self, start=axis, end=axis + 1 or None).reshape()

    def size(self, axis: int) -> int:
        """The length of `axis`, for a spelling that needs it at compile time."""
        if not isinstance(extent := self.extent(axis), int):
            raise OpenTypeError
        return extent

    def has_shape(self, *extents: "Extent | None") -> bool:
        """Whether the shape may be this one. None, and an open extent, match any."""
        shape = [n if isinstance(n, int) else DYNAMIC_INDEX for n in extents]
        return not contradicts(self.ssa.type, tensor_of(tuple(shape), dtype_of(self.ssa.type)))

    def has_dtype(self, *dtypes: Any) -> bool:
        """Whether the element type is known to be one of these."""
        return (own := dtype_of(self.ssa.type)) is not None and own in dtypes

    def cast(self, dtype: Any) -> "Value":
        if self.has_dtype(dtype):
            return self
        to = int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
        return self.builder.op("Cast", self, to=to)

    def cast_like(self, other: "Value") -> "Value":
        """This tensor with the element type of `other`, which need not be known yet."""
        return self.builder.op("CastLike", self, other)

    def widen(self) -> "Value":
        """This tensor in float32, if its type is narrower."""
        return self.cast(FLOAT32) if self.dtype.itemsize < FLOAT32.itemsize else self

    def reshape(self, *extents: Extent) -> "Value":
        """This tensor with another shape, in which 0 is an empty axis and -1 takes the rest."""
        return self.builder.op("Reshape", self, self.builder.ints(*extents), allowzero=1)

    def reshape_like(self, other: "Value") -> "Value":
        return self.builder.op("Reshape", self, self.builder.op("Shape", other))

    def transpose(self, *order: int) -> "Value":
        return self.builder.op("Transpose", self, perm=order)

    def unsqueeze(self, *axes: int) -> "Value":
        return self.builder.op("Unsqueeze", self, self.builder.ints(*axes))

    def slice(self, axis: int, start: Extent, stop: Extent = 2**63 - 1) -> "Value":
        ints = self.builder.ints
        return self.builder.op("Slice", self, ints(start), ints(stop), ints(axis))

    def split(self, axis: int, *sizes: Extent) -> list["Value"]:
        b = self.builder
        return b.results(len(sizes), "Split", self, b.ints(*sizes), axis=axis)

    def where(self, chosen: _Operand, other: _Operand) -> "Value":
        """`chosen` where this is true, and `other` elsewhere. One of them must be a tensor."""
        return self.builder.op("Where", self, *self.builder.alike(chosen, other))

    def __neg__(self) -> "Value":
        return self.builder.op("Neg", self)

    def __add__(self, other: _Operand) -> "Value":
        return self.builder.map("Add", self, other)

    def __sub__(self, other: _Operand) -> "Value":
        return self.builder.map("Sub", self, other)

    def __rsub__(self, other: float) -> "Value":
        return self.builder.map("Sub", other, self)

    def __mul__(self, other: _Operand) -> "Value":
        return self.builder.map("Mul", self, other)

    def __truediv__(self, other: _Operand) -> "Value":
        return self.builder.map("Div", self, other)

    def __rfloordiv__(self, other: int) -> "Value":
        return self.builder.map("Div", other, self)

    def equal(self, other: _Operand) -> "Value":
        return self.builder.map("Equal", self, other)

    def __lt__(self, other: _Operand) -> "Value":
        return self.builder.map("Less", self, other)

    def __le__(self, other: _Operand) -> "Value":
        return self.builder.map("LessOrEqual", self, other)

    def __gt__(self, other: _Operand) -> "Value":
        return self.builder.map("Greater", self, other)

    def __ge__(self, other: _Operand) -> "Value":
        return self.builder.map("GreaterOrEqual", self, other)

    def __and__(self, other: "Value") -> "Value":
        return self.builder.op("And", self, other)

    def __or__(self, other: "Value") -> "Value":
        return self.builder.op("Or", self, other)

    def __invert__(self) -> "Value":
        return self.builder.op("Not", self)

    __radd__ = __add__
    __rmul__ = __mul__
    __floordiv__ = __truediv__
    """For extents, which are not negative."""


@dataclass(eq=False)
class Builder:
    """Adds the ops that stand for one node to the end of `block`, with the node's location."""

    block: Block
    location: LocationAttr
    inference: Inference | None = None
    """What types each new op. Without it, results stay untyped until `onnx-fold`."""
    wanted: Sequence[bool] = ()
    """For each output of the node, whether anything may read it."""
    declared: Sequence[Attribute] = ()
    """The type that the model states for each output of the node."""

    def wants(self, index: int) -> bool:
        return index < len(self.wanted) and self.wanted[index]

    def wrap(self, values: Iterable[SSAValue | None]) -> list[Value | None]:
        """`values` as tensors whose operators add their ops here."""
        return [value and Value(self, value) for value in values]

    def op(self, op_type: str, *inputs: Value | None, **attributes: Any) -> Value:
        """Adds an op of the newest opset, and returns its first result. None leaves a part out."""
        return self.results(1, op_type, *inputs, **attributes)[0]

    def results(
        self, count: int, op_type: str, *inputs: Value | None, **attributes: Any
    ) -> list[Value]:
        """`op` for the first `count` results."""
        operands = [value and value.ssa for value in inputs]
        return self.add(OPERATORS[op_type].make(operands, [UNKNOWN] * count, **attributes))

    def add(self, op: OnnxOp) -> list[Value]:
        """Types and inserts a new op. One whose operands do not suit it leaves no trace."""
        try:
            types = self.inference.result_types(op) if self.inference else ()
            for result, type in zip(op.results, types, strict=False):
                set_type(result, type)
            self.insert(op)
        except VerifyException:
            op.drop_all_references()
            raise
        return [Value(self, result) for result in op.results]

    def insert(self, op: Operation) -> None:
        """Puts an op in its place. A frontend that places ops in its own way overrides this."""
        op.location = self.location
        self.block.add_op(op)

    def map(self, op_type: str, *operands: _Operand) -> Value:
        """Adds an elementwise op, in which a number takes the type of the tensors."""
        return self.op(op_type, *self.alike(*operands))

    def alike(self, *operands: _Operand) -> list[Value]:
        """`operands` as tensors. A number takes the type of the first that is one already."""
        like = next(value for value in operands if isinstance(value, Value))
        return [v if isinstance(v, Value) else self.constant_like(v, like) for v in operands]

    def constant_like(self, number: float, like: Value) -> Value:
        """A scalar with the element type of `like`. Without inference, it is cast from float32."""
        if self.inference is None:
            return self.constant(number, FLOAT32).cast_like(like)
        return self.constant(number, like.dtype)

    def constant(self, value: Any, dtype: Any = INT64) -> Value:
        data = value if isinstance(value, Dense) else np.asarray(value, dtype)
        self.insert(op := ConstantOp.of(data))
        return Value(self, op.output)

    def scalar(self, extent: Extent) -> Value:
        """`extent` as an int64 scalar."""
        return extent if isinstance(extent, Value) else self.constant(extent)

    def maximum(self, first: Extent, second: Extent) -> Extent:
        if isinstance(first, int) and isinstance(second, int):
            return max(first, second)
        return self.map("Max", first, second)

    def ints(self, *extents: Extent) -> Value:
        """An int64 vector, such as a shape."""
        if not any(isinstance(extent, Value) for extent in extents):
            return self.constant(extents)
        return self.op("Concat", *(self.scalar(n).reshape(1) for n in extents), axis=0)

    def range(self, count: Extent) -> Value:
        """The int64 vector 0, 1, … of this length."""
        return self.op("Range", self.constant(0), self.scalar(count), self.constant(1))


def plus(x: Value, bias: Value | None) -> Value:
    """`x` with an optional bias added."""
    return x if bias is None else x + bias
