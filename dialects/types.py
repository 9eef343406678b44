"""Conversions between xDSL's tensor types and numpy's shapes and dtypes."""

import math
from collections.abc import Hashable
from functools import cache, lru_cache
from typing import Any, NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import DYNAMIC_INDEX, TensorType
from xdsl.ir import Attribute, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser, Parser
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.hints import isa

from ..target.dtypes import BY_IR_NAME, ELEMENTS, DType, Shape, describe
from ..utils.memo import cached_on
from .limits import check_shape


@irdl_attr_definition
class StringType(ParametrizedAttribute, TypeAttribute):
    """The element type of string tensors."""

    name = "onnx.string"


class Spec(NamedTuple):
    """A static tensor type, in numpy's terms."""

    shape: Shape
    dtype: DType

    def __str__(self) -> str:
        return describe(self.shape, self.dtype)


@cache
def element_type(dtype: DType) -> Attribute:
    """Returns the xDSL type of a numpy dtype."""
    context = Context()
    context.load_attr_or_type(StringType)
    return Parser(context, ELEMENTS[dtype].ir_name).parse_type()


@cache
def numpy_dtype(element: Attribute) -> DType:
    """Returns the numpy dtype of an xDSL element type. Raises VerifyException if it has none."""
    if (dtype := BY_IR_NAME.get(str(element))) is None:
        raise VerifyException(f"{element} is not a known element type")
    return dtype


@lru_cache(maxsize=4096)
def tensor_type(shape: Shape, dtype: DType) -> TensorType:
    """Returns the xDSL tensor type of a shape and dtype. An extent of `DYNAMIC_INDEX` is open."""
    return TensorType(element_type(dtype), [int(extent) for extent in shape])


def is_static(type: Attribute) -> bool:
    """Whether `type` is a tensor type whose extents are all known."""
    return cached_on(type, "_is_static", _is_static)


def _is_static(type: Attribute) -> bool:
    return isa(type, TensorType) and DYNAMIC_INDEX not in type.get_shape()


def spec_of(value: SSAValue | Attribute) -> Spec:
    """The shape and dtype of a value, or a type, that must be a static tensor."""
    try:
        return value.type._spec  # pyright: ignore  # the compiler's most frequent question
    except AttributeError:
        type: Any = getattr(value, "type", value)
        return cached_on(type, "_spec", _compute_spec)


def _compute_spec(type: Attribute) -> Spec:
    if not isa(type, TensorType) or DYNAMIC_INDEX in type.get_shape():
        raise VerifyException(f"expected a tensor with a static shape, not {type}")
    return Spec(type.get_shape(), numpy_dtype(type.element_type))


def bytes_of(value: SSAValue) -> int:
    """Returns the bytes of a tensor's elements, or 0 if it has an open shape or is no tensor."""
    if not is_static(value.type):
        return 0
    shape, dtype = spec_of(value)
    return math.prod(shape) * dtype.itemsize


def type_key(type: Attribute) -> Hashable:
    """A key that is equal for equal types, and is quicker to hash than a tensor type."""
    return cached_on(type, "_key", _key_of)


def _key_of(type: Attribute) -> Hashable:
    return spec_of(type) if is_static(type) else str(type)


def parse_spec(parser: AttrParser) -> Spec:
    """Parses a static shape and an element type, such as `2x3xf32`."""
    extents, element = parser.parse_ranked_shape()
    if DYNAMIC_INDEX in extents or str(element) not in BY_IR_NAME:
        parser.raise_error("expected a static shape and a known element type")
    try:
        check_shape(extents)
    except VerifyException as error:
        parser.raise_error(str(error))
    return Spec(tuple(extents), numpy_dtype(element))
