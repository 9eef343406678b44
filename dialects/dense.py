"""Constant tensors. They stay numpy arrays, and print in a form that reads back bit for bit.

dense<2xf32, [1.0, -inf]>         small: the elements, in row-major order
dense<64x64xf32, 0.0>             a splat, which is never stored expanded
dense<2xf32, bytes "0100c07f…">   what decimals cannot say, such as a NaN's payload
dense<64x64xf32, blob "9f86…">    large: a digest, with the data in a side file
"""

import hashlib
import math
import weakref
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser

from ..errors import InvalidInputError
from ..target.dtypes import ELEMENTS, Array, describe, kind, widen
from . import side_file
from .attributes import PlainAttr
from .literals import format_literal, parse_literal
from .types import Spec, parse_spec

INLINE_ELEMENTS = 128
"""A tensor with more elements than this prints as a digest."""

_PRINTED: "weakref.WeakValueDictionary[str, Blob]" = weakref.WeakValueDictionary()
"""The blobs printed so far, by digest, so that this process can parse them without a side file."""


def raw_bytes(array: Array) -> Array:
    """Returns the bytes of `array` in row-major order, as a vector of uint8."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def compact(array: Array) -> Array:
    """Returns a view of `array` in which each broadcast axis has extent 1."""
    return array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]


class Statistics(NamedTuple):
    """What a pass may ask of a constant in place of its elements."""

    low: float
    high: float
    """The least and the greatest finite element, or 0 if there is none."""
    is_finite: bool
    is_whole: bool
    """Whether each finite element is an integer."""

    @classmethod
    def of(cls, array: Array) -> "Statistics":
        values = widen(compact(array))
        low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
        if not math.isfinite(low + high):
            return cls.of(values[np.isfinite(values)])._replace(is_finite=False)
        parts = (values.flat[:64], values) if kind(values.dtype) == "f" else ()
        return cls(low, high, True, all((part == np.rint(part)).all() for part in parts))


class Blob:
    """An immutable array that compares by content. Its digest is computed only when asked for."""

    def __init__(self, spec: Spec, array: Array | None, digest: str | None = None) -> None:
        self.spec = spec
        self._array = array
        self._digest = digest
        self.is_embedded = False
        """Whether it prints as bytes however large it is, for a tool that writes no side file."""

    @classmethod
    def of(cls, value: Any) -> Self:
        """Returns a read-only blob of an array, without copying its elements."""
        array = np.asarray(value).view()
        if array.dtype.kind in "US":
            array = array.astype(str).astype(object)
        if array.dtype not in ELEMENTS:
            raise ValueError(f"a constant cannot have the type {array.dtype}")
        array.flags.writeable = False
        return cls(Spec(array.shape, array.dtype), array)

    @property
    def is_bound(self) -> bool:
        """Whether the blob has its data, and not only a digest."""
        return self._array is not None

    @property
    def array(self) -> Array:
        if self._array is None:
            raise InvalidInputError(
                f"the data of the {self.spec} constant {self._digest} is missing: "
                "its side file was not found"
            )
        return self._array

    @cached_property
    def statistics(self) -> Statistics:
        return Statistics.of(self.array)

    def bind(self, data: Array) -> None:
        """Supplies the bytes of a blob that was parsed as a digest."""
        shape, dtype = self.spec
        if data.nbytes != math.prod(shape) * dtype.itemsize:
            raise InvalidInputError(f"the side file holds {data.nbytes} bytes for a {self.spec}")
        self._array = Blob.of(data.view(dtype).reshape(shape)).array

    @property
    def is_splat(self) -> bool:
        """Whether one stored element is broadcast to the whole shape."""
        return self._array is not None and compact(self._array).size == 1

    @property
    def is_inline(self) -> bool:
        """Whether the printed form holds the data itself."""
        shape, dtype = self.spec
        small = math.prod(shape) <= INLINE_ELEMENTS or kind(dtype) == "s" or self.is_splat
        return self.is_bound and small

    @property
    def digest(self) -> str:
        """A hash of the elements' bytes in row-major order."""
        if self._digest is None:
            self._digest = hashlib.sha256(raw_bytes(self.array).data).hexdigest()[:32]
        if self.is_bound:
            _PRINTED[self._digest] = self
        return self._digest

    @cached_property
    def _sample(self) -> Any:
        """The first elements: a cheap key for hashing, which covers all of an inline blob."""
        array = self.array
        if kind(array.dtype) == "s":
            return tuple(array.flat)
        return array.flat[:INLINE_ELEMENTS].tobytes()

    def __hash__(self) -> int:
        return hash((self.spec, self._sample if self.is_bound else self._digest))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Blob) or self.spec != other.spec:
            return False
        if self.is_bound and other.is_bound:
            if self._array is other._array or self._sample != other._sample:
                return self._array is other._array
            if self.is_inline and other.is_inline:
                return True
        return self.digest == other.digest

    def __repr__(self) -> str:
        return f"Blob({self.spec})"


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


@irdl_attr_definition
class Dense(PlainAttr[Blob]):
    """The attribute that holds a constant tensor."""

    name = "ipu.dense"

    @property
    def array(self) -> Array:
        return self.data.array

    @classmethod
    def of(cls, value: Any) -> Self:
        return cls(value if isinstance(value, Blob) else Blob.of(value))

    def format_bare(self) -> str:
        blob = self.data
        if blob.is_inline:
            content = _format_elements(blob)
        elif blob.is_embedded:
            content = f'bytes "{raw_bytes(blob.array).tobytes().hex()}"'
        else:
            content = f'blob "{blob.digest}"'
        return f"dense<{describe(*blob.spec)}, {content}>"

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


def _parse_content(parser: AttrParser, spec: Spec) -> Blob:
    if parser.parse_optional_keyword("blob"):
        blob = Blob(spec, None, digest := parser.parse_str_literal())
        known = _PRINTED.get(digest)
        if (data := known.array if known else side_file.find_data(parser, digest)) is not None:
            blob.bind(raw_bytes(data))
        return blob
    if parser.parse_optional_keyword("bytes"):
        flat = np.frombuffer(bytes.fromhex(parser.parse_str_literal()), spec.dtype)
        splat = flat.size == 1
        blob = Blob.of(np.broadcast_to(flat[0], spec.shape) if splat else flat.reshape(spec.shape))
    else:
        blob = Blob.of(_from_elements(parse_literal(parser), spec))
    blob.is_embedded = True
    return blob
