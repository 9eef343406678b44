"""Element types: their numpy, IR and Poplar names, and which of them the tiles hold."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, cached_property
from importlib import import_module
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class Element(NamedTuple):
    """An element type, with its names in numpy, the IR and Poplar."""

    dtype: DType
    ir_name: str
    kind: str
    """(b)ool, signed (i)nteger, (u)nsigned integer, (f)loat, (c)omplex or (s)tring."""
    poplar_name: str | None = None
    """The name in a vertex's template arguments, or None if the tiles cannot hold the type."""


def _row(scalar: Any, ir_name: str, kind: str, poplar_name: str | None = None) -> Element:
    dtype: DType = np.zeros((), scalar).dtype
    return Element(dtype, ir_name, kind, poplar_name)


_NATIVE = (
    _row(np.bool_, "i1", "b", "bool"),
    _row(np.int8, "i8", "i", "char"),
    _row(np.int16, "i16", "i", "short"),
    _row(np.int32, "i32", "i", "int"),
    _row(np.int64, "i64", "i", "longlong"),
    _row(np.uint8, "ui8", "u", "uchar"),
    _row(np.uint16, "ui16", "u", "ushort"),
    _row(np.uint32, "ui32", "u", "uint"),
    _row(np.uint64, "ui64", "u", "ulonglong"),
    _row(np.float16, "f16", "f", "half"),
    _row(np.float32, "f32", "f", "float"),
    _row(np.float64, "f64", "f"),
    _row(np.complex64, "complex<f32>", "c"),
    _row(np.complex128, "complex<f64>", "c"),
    _row(object, "!onnx.string", "s"),
)
_EXTENDED = (
    ("bfloat16", "bf16", "f", "bfloat16"),
    ("float8_e4m3fn", "f8E4M3FN", "f", "quarter_e4m3fn"),
    ("float8_e4m3fnuz", "f8E4M3FNUZ", "f", "quarter_e4m3fnuz"),
    ("float8_e5m2", "f8E5M2", "f", "quarter_e5m2"),
    ("float8_e5m2fnuz", "f8E5M2FNUZ", "f", "quarter_e5m2fnuz"),
    ("float8_e8m0fnu", "f8E8M0FNU", "f"),
    ("float6_e2m3fn", "f6E2M3FN", "f"),
    ("float6_e3m2fn", "f6E3M2FN", "f"),
    ("float4_e2m1fn", "f4E2M1FN", "f"),
    ("int4", "i4", "i"),
    ("uint4", "ui4", "u"),
    ("int2", "i2", "i"),
    ("uint2", "ui2", "u"),
)
"""The types that numpy lacks, by their names in `ml_dtypes`."""


def _ml_dtypes() -> Any:
    return import_module("ml_dtypes")


@cache
def _extended() -> list[Element]:
    return [_row(getattr(_ml_dtypes(), name), *rest) for name, *rest in _EXTENDED]


class _Table(Mapping[_Key, _Value]):
    """A mapping over all element types, which loads those of `ml_dtypes` only when it must.

    Some of its releases are slow to import.
    """

    def __init__(self, entry: Callable[[Element], tuple[_Key, _Value]]) -> None:
        self._entry = entry
        self._native = dict(map(entry, _NATIVE))

    @cached_property
    def _all(self) -> dict[_Key, _Value]:
        return self._native | dict(map(self._entry, _extended()))

    def __getitem__(self, key: _Key) -> _Value:
        try:
            return self._native[key]
        except KeyError:
            return self._all[key]

    def __iter__(self) -> Iterator[_Key]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)


ELEMENTS = _Table[DType, Element](lambda row: (row.dtype, row))
BY_IR_NAME = _Table[str, DType](lambda row: (row.ir_name, row.dtype))
BY_POPLAR_NAME = _Table[str | None, DType](lambda row: (row.poplar_name, row.dtype))

BOOL, INT32, INT64, UINT32 = (BY_IR_NAME[name] for name in ("i1", "i32", "i64", "ui32"))
UINT8, INT16 = BY_IR_NAME["ui8"], BY_IR_NAME["i16"]
FLOAT16, FLOAT32 = BY_IR_NAME["f16"], BY_IR_NAME["f32"]


def kind(dtype: DType) -> str:
    """Returns the `Element.kind` of `dtype`. numpy's is "V" for bfloat16 and most float8s."""
    return ELEMENTS[dtype].kind


def on_tiles(dtype: DType) -> bool:
    """Returns whether the tiles can hold elements of `dtype`."""
    return dtype in ELEMENTS and ELEMENTS[dtype].poplar_name is not None


def is_quarter(dtype: DType) -> bool:
    """Returns whether `dtype` is one of the two formats of float8 that a matrix engine takes."""
    return dtype.itemsize == 1 and dtype.type.__name__.endswith("fnuz")


def compute_dtype(dtype: DType) -> DType:
    """Returns the type in which arithmetic on `dtype` is done: float32 for narrower floats."""
    return FLOAT32 if dtype.itemsize < 4 and kind(dtype) == "f" else dtype


def widen(array: Array) -> Array:
    """Returns `array` in its `compute_dtype`, without a copy if it has that type already."""
    return array.astype(compute_dtype(array.dtype), copy=False)


def float_info(dtype: DType) -> Any:
    """Returns what `np.finfo` does, for any float type."""
    return np.finfo(dtype) if np.issubdtype(dtype, np.floating) else _ml_dtypes().finfo(dtype)


def finite_range(dtype: DType) -> tuple[float, float]:
    """Returns the lowest and highest finite values of `dtype`."""
    if kind(dtype) == "b":
        return False, True
    if kind(dtype) == "f":
        highest = float(float_info(dtype).max)
        return -highest, highest
    info: Any = np.iinfo(dtype) if dtype.kind in "iu" else _ml_dtypes().iinfo(dtype)
    return int(info.min), int(info.max)


def extremes(dtype: DType) -> tuple[float, float]:
    """Returns the lowest and highest values of `dtype`, which are infinite if it has infinities."""
    if kind(dtype) == "f" and np.isinf(np.float32(np.inf).astype(dtype)):
        return -np.inf, np.inf
    return finite_range(dtype)


def describe(shape: Shape, dtype: DType) -> str:
    """Returns a tensor type as the IR spells it, such as `2x3xf32`."""
    return "".join(f"{extent}x" for extent in shape) + ELEMENTS[dtype].ir_name
