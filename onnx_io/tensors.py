"""Converts tensors and types from ONNX's protobuf, and types back to it."""

import math
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, TypeProto, helper, numpy_helper
from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Attribute
from xdsl.utils.exceptions import VerifyException

from ..dialects.blobs import Absent, Blob
from ..dialects.dense import INLINE_ELEMENTS
from ..dialects.limits import check_folded, check_shape
from ..dialects.onnx import UNKNOWN, MapType, OptionalType, SequenceType
from ..dialects.onnx.types import dtype_of, shape_of, tensor_of
from ..dialects.types import Spec, element_type, numpy_dtype
from ..errors import InvalidInputError
from ..target.dtypes import Array, DType, on_tiles
from ..utils.file_maps import read_range
from .external_data import RangeReader, read_external

_PACKED_TYPES = (
    *(TensorProto.BOOL, TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16),
    *(TensorProto.UINT16, TensorProto.FLOAT16, TensorProto.UINT32),
)


def dtype_from_onnx(code: int) -> DType:
    """The element type that a `TensorProto.DataType` stands for."""
    try:
        return helper.tensor_dtype_to_np_dtype(code)
    except KeyError:
        raise InvalidInputError(f"{code} is not an ONNX element type") from None


def import_type(proto: TypeProto) -> Attribute:
    """The IR's type for `proto`, or `UNKNOWN` if it gives none that the dialect has."""
    match proto.WhichOneof("value"):
        case "tensor_type" if (tensor := proto.tensor_type).elem_type:
            shape = tuple(
                dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else DYNAMIC_INDEX
                for dim in tensor.shape.dim
            )
            ranked = tensor.HasField("shape")
            return tensor_of(shape if ranked else None, dtype_from_onnx(tensor.elem_type))
        case "sequence_type":
            return SequenceType(import_type(proto.sequence_type.elem_type))
        case "optional_type":
            return OptionalType(import_type(proto.optional_type.elem_type))
        case "map_type":
            key = element_type(dtype_from_onnx(proto.map_type.key_type))
            return MapType(key, import_type(proto.map_type.value_type))
        case _:
            return UNKNOWN


@lru_cache(maxsize=1024)
def export_type(type: Attribute) -> TypeProto:
    """`type` as protobuf. The result is cached and shared, so do not change it."""
    match type:
        case SequenceType():
            return helper.make_sequence_type_proto(export_type(type.element))
        case OptionalType():
            return helper.make_optional_type_proto(export_type(type.element))
        case MapType():
            key = helper.np_dtype_to_tensor_dtype(numpy_dtype(type.key))
            return helper.make_map_type_proto(key, export_type(type.element))
        case _:
            if (dtype := dtype_of(type)) is None:
                return TypeProto()
            shape = shape_of(type)
            extents = shape and [None if extent == DYNAMIC_INDEX else extent for extent in shape]
            return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), extents)


def import_tensor(
    tensor: TensorProto, model_path: Path | None, read: RangeReader = read_range
) -> Array:
    """The elements of `tensor`. External data is looked for beside `model_path`."""
    try:
        dtype = _spec_of(tensor).dtype
        if tensor.data_location != TensorProto.EXTERNAL:
            packed = packed_by_popart(tensor, dtype)
            return numpy_helper.to_array(tensor) if packed is None else packed
        data = read_external(tensor, model_path, read)
        if on_tiles(dtype):
            return data.view(dtype).reshape(tensor.dims)
        inline = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data.tobytes())
        return numpy_helper.to_array(inline)
    except (ValueError, TypeError, OSError) as error:
        raise _unreadable(tensor, error) from None


def import_blob(tensor: TensorProto, model_path: Path | None, read: RangeReader | None) -> Blob:
    """The value of `tensor`. Without `read`, one with external data has none.

    A few elements, which may be a shape or an exponent, are read even then, if their file is there.
    """
    if read is not None or tensor.data_location != TensorProto.EXTERNAL:
        return Blob.of(import_tensor(tensor, model_path, read or read_range))
    absent = Absent(_spec_of(tensor), tensor.name)
    if absent.size <= INLINE_ELEMENTS:
        with suppress(InvalidInputError):
            return Blob.of(import_tensor(tensor, model_path))
    return absent


def _spec_of(tensor: TensorProto) -> Spec:
    if any(extent < 0 for extent in tensor.dims):
        raise _unreadable(tensor, f"its shape {list(tensor.dims)} has a negative extent")
    try:
        check_shape(tensor.dims)
    except VerifyException as error:
        raise _unreadable(tensor, error) from None
    return Spec(tuple(tensor.dims), dtype_from_onnx(tensor.data_type))


def _unreadable(tensor: TensorProto, cause: object) -> InvalidInputError:
    return InvalidInputError(f"cannot read the tensor {tensor.name!r}: {cause}")


def packed_by_popart(tensor: TensorProto, dtype: DType) -> Array | None:
    """The elements of a narrow tensor that PopART packed, or None if it is stored as ONNX says.

    PopART fills the words of a wider field with raw bytes, so the field has fewer entries than the
    tensor has elements.
    """
    if tensor.data_type not in _PACKED_TYPES:
        return None
    wide = tensor.data_type == TensorProto.UINT32
    field, word = (tensor.uint64_data, np.uint64) if wide else (tensor.int32_data, np.int32)
    count = math.prod(tensor.dims)
    if len(field) == count or len(field) != -(-count * dtype.itemsize // word().itemsize):
        return None
    return np.array(field, word).view(dtype)[:count].reshape(tensor.dims)


def import_sparse_tensor(tensor: SparseTensorProto, model_path: Path | None) -> Array:
    """The elements of a sparse tensor, as a dense array."""
    values, indices = (
        import_tensor(tensor.values, model_path),
        import_tensor(tensor.indices, model_path),
    )
    try:
        check_shape(shape := tuple(tensor.dims))
        check_folded(math.prod(shape) * values.itemsize)
        dense = np.full(shape, "", object) if values.dtype == object else None
        dense = np.zeros(shape, values.dtype) if dense is None else dense
        if (indices < 0).any():
            raise ValueError("an index is negative")
        flat = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape)
        dense.reshape(-1)[flat] = values
    except (ValueError, IndexError, TypeError, MemoryError, VerifyException) as error:
        name = tensor.values.name
        raise InvalidInputError(f"cannot read the sparse tensor {name!r}: {error}") from None
    return dense
