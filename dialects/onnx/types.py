"""The types of ONNX values that are not tensors."""

from functools import cache

from xdsl.dialects.builtin import DYNAMIC_INDEX, TensorType, UnrankedTensorType
from xdsl.ir import Attribute, ParametrizedAttribute, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.utils.hints import isa

from ...target.dtypes import DType, Shape
from ...utils.memo import cached_on
from ..types import element_type, numpy_dtype, tensor_type


@irdl_attr_definition
class SequenceType(ParametrizedAttribute, TypeAttribute):
    name = "onnx.sequence"
    element: Attribute


@irdl_attr_definition
class OptionalType(ParametrizedAttribute, TypeAttribute):
    name = "onnx.optional"
    element: Attribute


@irdl_attr_definition
class MapType(ParametrizedAttribute, TypeAttribute):
    name = "onnx.map"
    key: Attribute
    element: Attribute


@irdl_attr_definition
class UnknownType(ParametrizedAttribute, TypeAttribute):
    """The type of a value that inference has not reached."""

    name = "onnx.unknown"


UNKNOWN = UnknownType()


def shape_of(type: Attribute) -> Shape | None:
    """Returns the shape of a ranked tensor type, or None. `DYNAMIC_INDEX` is an open extent."""
    return cached_on(type, "_ranked_shape", _shape_of)


def _shape_of(type: Attribute) -> Shape | None:
    return type.get_shape() if isa(type, TensorType) else None


def dtype_of(type: Attribute) -> DType | None:
    """Returns the element type of a tensor type, or None for any other type."""
    return cached_on(type, "_dtype", _dtype_of)


def _dtype_of(type: Attribute) -> DType | None:
    is_tensor = isa(type, TensorType) or isa(type, UnrankedTensorType[Attribute])
    return numpy_dtype(type.get_element_type()) if is_tensor else None  # pyright: ignore


def tensor_of(shape: Shape | None, dtype: DType | None) -> Attribute:
    """Returns the most exact type for a tensor whose shape or dtype may be unknown (None)."""
    if dtype is None:
        return UNKNOWN
    return _unranked(dtype) if shape is None else tensor_type(shape, dtype)


@cache
def _unranked(dtype: DType) -> Attribute:
    return UnrankedTensorType(element_type(dtype))


def join(first: Attribute, second: Attribute) -> Attribute:
    """The most exact type that holds the values of both."""
    if first == second:
        return first
    for wrapper in (OptionalType, SequenceType):
        if isinstance(first, wrapper) and isinstance(second, wrapper):
            return wrapper(join(first.element, second.element))
    if isinstance(first, OptionalType):
        return OptionalType(join(first.element, second))
    if isinstance(second, OptionalType):
        return join(second, first)
    dtype, left, right = dtype_of(first), shape_of(first), shape_of(second)
    if dtype is None or dtype_of(second) is None or dtype != dtype_of(second):
        return UNKNOWN
    if left is None or right is None or len(left) != len(right):
        return tensor_of(None, dtype)
    pairs = zip(left, right, strict=True)
    return tensor_of(tuple(a if a == b else DYNAMIC_INDEX for a, b in pairs), dtype)


def contradicts(first: Attribute, second: Attribute) -> bool:
    """Whether two tensor types differ in something that both state."""
    dtypes = dtype_of(first), dtype_of(second)
    if dtypes[0] is not None and dtypes[1] is not None and dtypes[0] != dtypes[1]:
        return True
    left, right = shape_of(first), shape_of(second)
    if left is None or right is None:
        return False
    return len(left) != len(right) or any(
        a != b and DYNAMIC_INDEX not in (a, b) for a, b in zip(left, right, strict=True)
    )
