"""The builder with which a contrib op is spelled in standard `onnx` ops."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from onnx import helper
from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Attribute, Block, SSAValue

from ...dialects.base import require
from ...dialects.onnx import OPERATORS, UNKNOWN, ConstantOp, OnnxOp, constant_of
from ...dialects.onnx.types import contradicts, dtype_of, shape_of, tensor_of
from ...target.dtypes import FLOAT32, INT64, Array, DType
from ...utils.xdsl_internals import set_type
from ..inference import Inference

Extent: TypeAlias = "int | Value"
"""The length of an axis: a number, or an int64 scalar if it is known only at run time."""
_Operand: TypeAlias = "Value | float"


class OpenTypeError(Exception):
    """A spelling asked for a part of a type that is not known yet."""


@dataclass(frozen=True, eq=False)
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

    def cast(self, dtype: Any) -> "Value":
        if (own := dtype_of(self.ssa.type)) is not None and own == dtype:
            return self
        to = int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
        return self.builder.op("Cast", self, to=to)

    def widen(self) -> "Value":
        """This tensor in float32, if its type is narrower."""
        return self.cast(FLOAT32) if self.dtype.itemsize < FLOAT32.itemsize else self

    def reshape(self, *extents: Extent) -> "Value":
        """This tensor with another shape, in which 0 is an empty axis and -1 takes the rest."""
        return self.builder.op("Reshape", self, self.builder.ints(*extents), allowzero=1)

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

    __radd__ = __add__
    __rmul__ = __mul__
    __floordiv__ = __truediv__
    """For extents, which are not negative."""


@dataclass(frozen=True)
class Builder:
    """Adds the ops that stand for `node` to `block`, with the node's location, and types them."""

    node: OnnxOp
    block: Block
    inference: Inference
    declared: Sequence[Attribute]
    """The type that the model states for each output of the node."""

    def wants(self, index: int) -> bool:
        """Whether anything reads the node's output at `index`."""
        results = self.node.results
        return index < len(results) and results[index].first_use is not None

    def op(self, op_type: str, *inputs: Value | None, **attributes: Any) -> Value:
        """Adds an op of the newest opset, and returns its first result. None leaves a part out."""
        return self.results(1, op_type, *inputs, **attributes)[0]

    def results(
        self, count: int, op_type: str, *inputs: Value | None, **attributes: Any
    ) -> list[Value]:
        """`op` for the first `count` results."""
        operands = [value and value.ssa for value in inputs]
        given = {name: value for name, value in attributes.items() if value is not None}
        op = OPERATORS[op_type].make(operands, [UNKNOWN] * count, **given)
        results = self._add(op)
        for result, type in zip(op.results, self.inference.result_types(op), strict=True):
            set_type(result, type)
        return results

    def map(self, op_type: str, *operands: _Operand) -> Value:
        """Adds an elementwise op, in which a number takes the type of the tensors."""
        return self.op(op_type, *self.alike(*operands))

    def alike(self, *operands: _Operand) -> list[Value]:
        """`operands` as tensors. A number takes the type of the first that is one already."""
        like = next(value for value in operands if isinstance(value, Value))
        return [v if isinstance(v, Value) else self.constant(v, like.dtype) for v in operands]

    def constant(self, value: Any, dtype: Any = INT64) -> Value:
        return self._add(ConstantOp.of(np.asarray(value, dtype)))[0]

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

    def _add(self, op: OnnxOp) -> list[Value]:
        op.location = self.node.location
        self.block.add_op(op)
        return [Value(self, result) for result in op.results]


def plus(x: Value, bias: Value | None) -> Value:
    """`x` with an optional bias added."""
    return x if bias is None else x + bias
