"""Constant tensors as attributes. They print in a form that reads back bit for bit.

dense<2xf32, [1.0, -inf]>         small: the elements, in row-major order
dense<64x64xf32, 0.0>             a splat, which is never stored expanded
dense<2xf32, bytes "0100c07f…">   what decimals cannot say, such as a NaN's payload
dense<64x64xf32, blob "9f86…">    large: a digest, with the data in a side file
dense<64x64xf32, absent>          no data at all
dense<2xi32, slices [[0, 1], 2]>  any of these for each slice of a tensor-parallel program
"""

import math
import weakref
from typing import Any, Self, cast

import numpy as np
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser

from ..errors import InvalidInputError
from ..target.dtypes import Array, describe, kind, widen
from . import side_file
from .attributes import PlainAttr
from .blobs import Absent, Blob, Sliced, compact, raw_bytes
from .literals import format_literal, parse_literal
from .types import Spec, parse_spec

INLINE_ELEMENTS = 128
"""A tensor with more elements than this prints as a digest."""

_PRINTED: "weakref.WeakValueDictionary[str, Blob]" = weakref.WeakValueDictionary()
"""The blobs printed so far, by digest, so that this process can parse them without a side file."""


def is_inline(blob: Blob) -> bool:
    """Returns whether the printed form of `blob` holds the data itself."""
    return blob.has_data and (
        blob.size <= INLINE_ELEMENTS or kind(blob.dtype) == "s" or blob.is_splat
    )


def _from_elements(elements: Any, spec: Spec) -> Array:
    with np.errstate(all="ignore"):
        array = np.array(elements, spec.dtype)
    if kind(spec.dtype) in "iub" and array.tolist() != np.array(elements, object).tolist():
        raise ValueError("an element is not of that type")
    return array.reshape(spec.shape) if array.ndim else np.broadcast_to(array, spec.shape)


def _format_elements(blob: Blob) -> str:
    array = compact(blob.array) if blob.is_splat else blob.array
    flat = array.reshape(-1)
    exact = kind(flat.dtype) != "c"
    if kind(flat.dtype) == "f":
        wide = widen(flat)
        reread = np.array([float(str(element)) for element in wide], flat.dtype)
        elements, exact = list(wide), reread.tobytes() == flat.tobytes()
    else:
        elements = flat.tolist()
    if not exact:
        return f'bytes "{flat.tobytes().hex()}"'
    return format_literal(elements[0] if blob.is_splat else elements)


def _format_content(blob: Blob) -> str:
    if isinstance(blob, Sliced):
        return f"slices [{', '.join(map(_format_content, blob.slices))}]"
    if is_inline(blob):
        return _format_elements(blob)
    if blob.is_embedded:
        return f'bytes "{raw_bytes(blob.array).tobytes().hex()}"'
    if blob.digest is None:
        return "absent"
    if blob.has_data:
        _PRINTED[blob.digest] = blob
    return f'blob "{blob.digest}"'


@irdl_attr_definition
class Dense(PlainAttr[Blob]):
    """The attribute that holds a constant tensor."""

    name = "ipu.dense"

    @property
    def data(self) -> Blob:
        held: Blob | weakref.ref[Blob] = vars(self)["held"]
        if (blob := held() if isinstance(held, weakref.ref) else held) is None:
            raise ReferenceError("this constant was freed with its WeightStore")
        return blob

    @data.setter
    def data(self, held: "Blob | weakref.ref[Blob]") -> None:  # pyright: ignore[reportIncompatibleVariableOverride]
        vars(self)["held"] = held

    @property
    def array(self) -> Array:
        return self.data.array

    @classmethod
    def of(cls, value: Any) -> Self:
        return cls(Blob.of(value))

    @classmethod
    def symbol(cls, blob: Blob) -> Self:
        """Returns an attribute that refers to `blob`, and leaves it to a `WeightStore` to keep."""
        return cls(cast(Blob, weakref.ref(blob)))

    def format_bare(self) -> str:
        return f"dense<{describe(*self.data.spec)}, {_format_content(self.data)}>"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> Blob:
        parser.parse_keyword("dense")
        with parser.in_angle_brackets():
            spec = parse_spec(parser)
            parser.parse_punctuation(",")
            start = parser.pos
            try:
                return _parse_content(parser, spec)
            except InvalidInputError:
                raise
            except (ValueError, TypeError, OverflowError) as error:
                parser.raise_error(f"these are not the elements of a {spec}: {error}", start)


def _find_blob(parser: AttrParser, spec: Spec, digest: str) -> Blob:
    if (known := _PRINTED.get(digest)) is not None and known.spec == spec and not known.is_embedded:
        return known
    data = raw_bytes(known.read()) if known else side_file.find_data(parser, digest)
    if data is None:
        return Absent(spec, digest=digest)
    if data.nbytes != math.prod(spec.shape) * spec.dtype.itemsize:
        raise InvalidInputError(f"the side file holds {data.nbytes} bytes for a {spec}")
    blob = Blob.of(raw_bytes(data).view(spec.dtype).reshape(spec.shape))
    blob.digest = digest
    return blob


def _parse_content(parser: AttrParser, spec: Spec) -> Blob:
    if parser.parse_optional_keyword("slices"):
        square = parser.Delimiter.SQUARE
        each = parser.parse_comma_separated_list(square, lambda: _parse_content(parser, spec))
        if not each or any(isinstance(blob, Sliced) for blob in each):
            raise ValueError("each slice needs one tensor")
        return Sliced(each)
    if parser.parse_optional_keyword("absent"):
        return Absent(spec)
    if parser.parse_optional_keyword("blob"):
        return _find_blob(parser, spec, parser.parse_str_literal())
    if parser.parse_optional_keyword("bytes"):
        flat = np.frombuffer(bytes.fromhex(parser.parse_str_literal()), spec.dtype)
        splat = flat.size == 1
        blob = Blob.of(np.broadcast_to(flat[0], spec.shape) if splat else flat.reshape(spec.shape))
    else:
        blob = Blob.of(_from_elements(parse_literal(parser), spec))
    blob.is_embedded = True
    return blob
