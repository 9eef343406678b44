"""Infers the result types of one op, with ONNX's own inference and our corrections to it."""

import math
import re
from collections.abc import Callable, Hashable, Sequence
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from onnx import helper, numpy_helper, shape_inference
from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Attribute, Block
from xdsl.utils.exceptions import VerifyException

from ..dialects import onnx
from ..dialects.base import require
from ..dialects.blobs import Blob
from ..dialects.onnx import UNKNOWN, OnnxOp, constant_of
from ..dialects.onnx.einsum import parse_equation
from ..dialects.onnx.types import dtype_of, shape_of, tensor_of
from ..dialects.types import is_static, spec_of, type_key
from ..target.dtypes import INT64, Array, Shape, kind
from .export import Names, export_node, newest_opsets, schema_of
from .tensors import export_type, import_type

SMALL_ELEMENTS = 1024
"""The size of the largest constant whose values inference reads, or that folding usually makes."""
_MOST_SCALES = 64
"""Floats decide a shape only as scalars, or as a scale for each axis. More are weights."""

_Types: TypeAlias = list[Attribute]

_ABSENT_IF_EMPTY: dict[type[OnnxOp], tuple[int, ...]] = {
    onnx.ResizeOp: (2, 3),
    onnx.SqueezeOp: (1,),
}
"""The positions of the lists that onnxruntime takes to be absent if they are empty."""


class NegativeExtentError(VerifyException):
    """An op takes more from an axis than it has, as a pool with too large a window does."""


class Inference:
    """Type inference for ops without regions. It caches the answers, as a model repeats layers."""

    def __init__(self) -> None:
        self._known: dict[Hashable, _Types] = {}

    def result_types(self, op: OnnxOp) -> _Types:
        """The result types of `op`. Raises VerifyException if its operands are inconsistent."""
        key = type(op), len(op.results), *op.properties.items(), *map(_operand_key, op.operands)
        if (types := self._known.get(key)) is None:
            if not op.OP_TYPE or UNKNOWN in op.operand_types:
                return [result.type for result in op.results]
            types = _of_empty_form(op) or _of_broadcast(op) or _infer_by_schema(op)
            if isinstance(op, onnx.ResizeOp):
                types = _resize(op, types)
            elif (correct := _CORRECTIONS.get(type(op))) and is_static(op.operands[0].type):
                types = correct(op, types)
            self._known[key] = types
        return types


def result_types_for(op: OnnxOp, arrays: Sequence[Array]) -> _Types:
    """The result types of `op` when its operands are `arrays`, whatever types it declares."""
    block = Block(arg_types=[tensor_of(array.shape, array.dtype) for array in arrays])
    operands = [
        onnx.ConstantOp.of(array.copy()).output if _may_decide_shape(array) else argument
        for array, argument in zip(arrays, block.args, strict=True)
    ]
    typed = type(op).create(
        operands=operands, result_types=op.result_types, properties=op.properties
    )
    return Inference().result_types(typed)


def _may_decide_shape(data: Array | Blob) -> bool:
    most = _MOST_SCALES if kind(data.dtype) == "f" else SMALL_ELEMENTS
    return data.size <= most and len(data.shape) <= 1 and data.dtype != object


def _operand_key(value: Any) -> Hashable:
    """All that inference reads of an operand."""
    data = _shape_data(value)
    return type_key(value.type) if data is None else (type_key(value.type), data.tobytes())


def _shape_data(value: Any) -> Any:
    """The data of a constant that could decide a shape."""
    if not isinstance(op := value.owner, onnx.ConstantOp):
        return None
    return blob.array if _may_decide_shape(blob := op.value.data) else None


def _infer_by_schema(op: OnnxOp, with_shapes: bool = True) -> _Types:
    node = export_node(op, names := Names())
    for position, operand in enumerate(op.positional_operands):
        is_empty = operand is not None and shape_of(operand.type) == (0,)
        if is_empty and position in _ABSENT_IF_EMPTY.get(type(op), ()):
            node.input[position] = ""
    types = {
        names[x]: export_type(x.type if with_shapes else tensor_of(None, dtype_of(x.type)))
        for x in op.operands
    }
    data = {
        names[operand]: numpy_helper.from_array(array)
        for operand in op.operands
        if (array := _shape_data(operand)) is not None
    }
    opsets = [helper.make_opsetid(*entry) for entry in newest_opsets().items()]
    try:
        inferred = shape_inference.infer_node_outputs(
            schema_of(type(op)), node, types, data, opset_imports=opsets
        )
    except Exception as error:  # ONNX's C++ exceptions have no common base.
        cause = re.sub(r"\[\w+Error\] ?", "", str(error)).strip()
        operands = ", ".join(str(operand.type) for operand in op.operands)
        raise VerifyException(f"{cause} (its inputs are {operands or 'absent'})") from None
    protos = [inferred.get(names[result]) for result in op.results]
    for proto in filter(None, protos):
        if any(dim.dim_value < 0 for dim in proto.tensor_type.shape.dim):
            raise NegativeExtentError("the result would have a negative extent")
    return [UNKNOWN if proto is None else import_type(proto) for proto in protos]


def _of_empty_form(op: OnnxOp) -> _Types | None:
    """The empty result types of two forms that ONNX's inference refuses.

    They are a TopK of 0, and a Reshape that has a 0 beside its -1.
    """
    if not isinstance(op, onnx.TopKOp | onnx.ReshapeOp):
        return None
    shape, dtype = shape_of(op.operands[0].type), dtype_of(op.operands[0].type)
    if shape is None or (given := constant_of(op.operands[1])) is None or given.ndim != 1:
        return None
    wanted: list[int] = given.tolist()
    if isinstance(op, onnx.TopKOp):
        if wanted != [0] or not -len(shape) <= op.axis.data < len(shape):
            return None
        axis = op.axis.data % len(shape)
        shape = (*shape[:axis], 0, *shape[axis + 1 :])
        return [tensor_of(shape, dtype), tensor_of(shape, INT64)]
    if DYNAMIC_INDEX in shape or 0 not in shape or wanted.count(-1) != 1 or min(wanted) < -1:
        return None
    if not op.allowzero.data:
        wanted = [shape[i] if n == 0 and i < len(shape) else n for i, n in enumerate(wanted)]
    if 0 not in wanted:
        return None
    # Any extent would do. This one is right when the empty axis is a batch.
    rest, left = divmod(math.prod(filter(None, shape)), -math.prod(filter(None, wanted)))
    return None if left else [tensor_of(tuple(rest if n == -1 else n for n in wanted), dtype)]


def _of_broadcast(op: OnnxOp) -> _Types | None:
    """The type of an Einsum or a PRelu. ONNX's inference never broadcasts their first operand."""
    if not isinstance(op, onnx.EinsumOp | onnx.PReluOp):
        return None
    dtype = dtype_of(_infer_by_schema(op, with_shapes=False)[0])
    shapes = [shape for type in op.operand_types if (shape := shape_of(type)) is not None]
    if len(shapes) < len(op.operands):
        return [tensor_of(None, dtype)]
    equation = op.equation.data if isinstance(op, onnx.EinsumOp) else "...,..."
    return [tensor_of(_einsum_shape(equation, shapes), dtype)]


def _einsum_shape(equation: str, shapes: Sequence[Shape]) -> Shape:
    """The shape of an Einsum of operands of `shapes`, which may have open extents."""
    inputs, output = parse_equation(equation, list(map(len, shapes)))
    extents: dict[str, int] = {}
    for label, extent in zip(chain(*inputs), chain(*shapes), strict=True):
        known = extents.get(label, 1)
        if known == 1 or (known == DYNAMIC_INDEX and extent != 1):
            extents[label] = extent
        elif extent not in (1, known, DYNAMIC_INDEX):
            axes = f"the axes {label!r}" if label.isalpha() else "the axes that broadcast"
            require(False, f"{axes} differ in size: {known} and {extent}")
    return tuple(extents[label] for label in output)


def _like_first_operand(op: OnnxOp, types: _Types) -> _Types:
    return [op.operands[0].type]


def _pool(op: onnx.MaxPoolOp | onnx.AveragePoolOp | onnx.LpPoolOp, types: _Types) -> _Types:
    """A pool's types. With `ceil_mode`, a last window that starts in the padding does not count."""
    shape, settings = spec_of(op.X).shape, op.settings()
    rank, padding = len(shape) - 2, op.auto_pad.data
    strides, dilations = (settings.get(name) or (1,) * rank for name in ("strides", "dilations"))
    pads = (padding == "NOTSET" and settings.get("pads")) or (0,) * (2 * rank)
    extents: list[int] = []
    for axis, (extent, stride) in enumerate(zip(shape[2:], strides, strict=True)):
        require(stride > 0, "strides must be positive")
        window = (op.kernel_shape.data[axis] - 1) * dilations[axis] + 1
        room = extent + pads[axis] + pads[rank + axis] - window
        if padding.startswith("SAME"):
            count = -(-extent // stride)
        elif op.ceil_mode.data:
            count = -(-room // stride) + 1
            count -= (count - 1) * stride >= extent + pads[axis]
        else:
            count = int(room / stride) + 1
        require(count >= 0, "the window is larger than the padded input")
        extents.append(count)
    return [tensor_of((*shape[:2], *extents), dtype_of(type)) for type in types]


def _conv_transpose(op: onnx.ConvTransposeOp, types: _Types) -> _Types:
    """ConvTranspose's type. With SAME, no extent exceeds the input's times the stride."""
    settings = op.settings()
    same = op.auto_pad.data.startswith("SAME") and not settings.get("output_shape")
    if not (same and is_static(types[0])):
        return types
    field, (shape, dtype) = spec_of(op.X).shape[2:], spec_of(types[0])
    strides = settings.get("strides") or (1,) * len(field)
    limits = (extent * stride for extent, stride in zip(field, strides, strict=True))
    return [tensor_of((*shape[:2], *map(min, shape[2:], limits)), dtype)]


def _reshape(op: onnx.ReshapeOp, types: _Types) -> _Types:
    if is_static(types[0]):
        before, after = spec_of(op.data), spec_of(types[0])
        same_size = math.prod(before.shape) == math.prod(after.shape)
        require(same_size, f"cannot reshape {before} to {after}")
    return types


def _resize(op: onnx.ResizeOp, types: _Types) -> _Types:
    """Resize's type, also where some extents are open. Scaling is in float32: 10 by 0.7 is 7."""
    before, after, scales = shape_of(op.X.type), shape_of(types[0]), constant_of(op.scales)
    if before is None or after is None or scales is None or not scales.size:
        return types
    extents = list(after)
    for axis, scale in zip(op.settings().get("axes") or range(len(before)), scales, strict=True):
        if before[axis] != DYNAMIC_INDEX:
            extents[axis] = int(scale * np.float32(before[axis]))
    return [tensor_of(tuple(extents), dtype_of(types[0]))]


def _max_unpool(op: onnx.MaxUnpoolOp, types: _Types) -> _Types:
    shape = constant_of(op.output_shape)
    return types if shape is None else [tensor_of(tuple(shape.tolist()), dtype_of(op.X.type))]


def _recurrent(op: OnnxOp, types: _Types) -> _Types:
    """A recurrent layer's types. Without `hidden_size`, the weights give the last extent."""
    recurrence = op.operands[2].type
    if "hidden_size" in op.settings() or not is_static(recurrence):
        return types
    hidden, shapes = spec_of(recurrence).shape[-1:], map(shape_of, types)
    pairs = zip(types, shapes, strict=True)
    return [tensor_of(shape[:-1] + hidden, dtype_of(t)) if shape else t for t, shape in pairs]


_CORRECTIONS: dict[type[OnnxOp], Callable[[Any, _Types], _Types]] = {
    onnx.AveragePoolOp: _pool,
    onnx.ConvTransposeOp: _conv_transpose,
    onnx.GRUOp: _recurrent,
    onnx.GroupNormalizationOp: _like_first_operand,
    onnx.LSTMOp: _recurrent,
    onnx.LpPoolOp: _pool,
    onnx.MaxPoolOp: _pool,
    onnx.MaxUnpoolOp: _max_unpool,
    onnx.MeanVarianceNormalizationOp: _like_first_operand,
    onnx.RNNOp: _recurrent,
    onnx.ReshapeOp: _reshape,
}
