"""The small value classes of PopART's API, and how its data types map to numpy's and ONNX's."""

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any, cast

import ml_dtypes
import numpy as np
from onnx import TypeProto, helper

from .enums import (
    CommGroupType,
    DataType,
    ExchangeStrategy,
    ReplicatedStreamMode,
    ReplicatedTensorSharding,
    TensorStorage,
    TileSet,
)
from .errors import popart_exception

_NUMPY_TYPES: dict[DataType, Any] = {
    DataType.UINT8: np.uint8,
    DataType.INT8: np.int8,
    DataType.FLOAT8_143: ml_dtypes.float8_e4m3fnuz,
    DataType.FLOAT8_152: ml_dtypes.float8_e5m2fnuz,
    DataType.UINT16: np.uint16,
    DataType.INT16: np.int16,
    DataType.INT32: np.int32,
    DataType.INT64: np.int64,
    DataType.UINT32: np.uint32,
    DataType.UINT64: np.uint64,
    DataType.BOOL: np.bool_,
    DataType.FLOAT: np.float32,
    DataType.FLOAT16: np.float16,
    DataType.BFLOAT16: ml_dtypes.bfloat16,
    DataType.DOUBLE: np.float64,
    DataType.COMPLEX64: np.complex64,
    DataType.COMPLEX128: np.complex128,
    DataType.STRING: np.object_,
}
_DATA_TYPES = {np.dtype(scalar): member for member, scalar in _NUMPY_TYPES.items()}


def data_type_of(dtype: Any) -> DataType:
    """Returns the `DataType` for a `DataType`, its name, or a numpy dtype or scalar type."""
    if isinstance(dtype, DataType):
        return dtype
    if isinstance(dtype, str):
        if dtype not in DataType.__members__:
            raise popart_exception(
                f"Unknown data type {dtype!r}; the types are {', '.join(DataType.__members__)}"
            )
        return DataType[dtype]
    given: Any = dtype
    if not isinstance(dtype, np.dtype | type) or np.dtype(given) not in _DATA_TYPES:
        raise TypeError(f"a data type is a DataType, its name or a numpy type, not {given!r}")
    return _DATA_TYPES[np.dtype(given)]


def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    """Returns the numpy dtype for anything that `data_type_of` takes."""
    member = data_type_of(dtype)
    if member not in _NUMPY_TYPES:
        raise popart_exception(f"No tensor has the data type {member.name}")
    return np.dtype(_NUMPY_TYPES[member])


def onnx_code(dtype: Any) -> int:
    """Returns ONNX's number for anything that `data_type_of` takes."""
    return helper.np_dtype_to_tensor_dtype(numpy_dtype(dtype))


class TensorInfo:
    """A tensor's data type and shape: `TensorInfo(array)` or `TensorInfo(dtype, shape)`."""

    def __init__(self, source: Any, shape: Iterable[int] | None = None, /) -> None:
        if shape is not None:
            self._type = data_type_of(source)
            self._shape = tuple(operator.index(extent) for extent in shape)
        elif isinstance(source, np.ndarray | np.generic):
            array: Any = source  # pyright: ignore[reportUnknownVariableType]
            self._type = data_type_of(array.dtype)
            self._shape = tuple[int, ...](array.shape)
        else:
            raise TypeError(f"TensorInfo takes an array, or a type and a shape, not {source!r}")

    def shape(self) -> list[int]:
        return list(self._shape)

    def rank(self) -> int:
        return len(self._shape)

    def dim(self, i: int) -> int:
        if not 0 <= i < self.rank():
            raise popart_exception(f"Invalid dimension {i} of a tensor of rank {self.rank()}")
        return self._shape[i]

    def nelms(self) -> int:
        """Returns the number of elements."""
        return math.prod(self._shape)

    def nbytes(self) -> int:
        return self.nelms() * numpy_dtype(self._type).itemsize

    def dataType(self) -> DataType:
        return self._type

    def data_type(self) -> str:
        """Returns PopART's name for the data type, such as "FLOAT"."""
        return self._type.name

    def data_type_lcase(self) -> str:
        """Returns numpy's name for the data type, such as "float32"."""
        return numpy_dtype(self._type).name

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TensorInfo):
            return NotImplemented
        return (self._type, self._shape) == (other._type, other._shape)

    def __hash__(self) -> int:
        return hash((self._type, self._shape))

    def __repr__(self) -> str:
        return f"TensorInfo({self.data_type()!r}, {self.shape()})"


def onnx_type(info: TensorInfo) -> TypeProto:
    return helper.make_tensor_type_proto(onnx_code(info.dataType()), info.shape())


@dataclass(frozen=True)
class DebugContext:
    """A name for a node or a tensor. A plain string does the same."""

    name: str = ""


def debug_name(context: object) -> str:
    """Returns the name in a debug context, which is a string or a `DebugContext`."""
    if isinstance(context, DebugContext):
        return context.name
    if not isinstance(context, str):
        raise TypeError(f"a debug context is a str or a DebugContext, not {context!r}")
    return context


@dataclass
class CommGroup:
    """A division of the replicas into the groups within which a collective op communicates."""

    type: CommGroupType = CommGroupType.All
    replicaGroupSize: int = 0


class InputSettings:
    """How an input is streamed: a `TileSet`, an `ExchangeStrategy` and a `ReplicatedStreamMode`."""

    def __init__(
        self,
        *settings: TileSet | ExchangeStrategy | ReplicatedStreamMode,
        tileSet: TileSet = TileSet.Compute,
        exchangeStrategy: ExchangeStrategy = ExchangeStrategy.JustInTime,
        replicatedStreamMode: ReplicatedStreamMode = ReplicatedStreamMode.Replicate,
    ) -> None:
        self._settings: dict[type, Any] = {
            type(setting): setting
            for setting in (tileSet, exchangeStrategy, replicatedStreamMode, *settings)
        }
        if set(self._settings) != {TileSet, ExchangeStrategy, ReplicatedStreamMode}:
            raise TypeError(f"InputSettings cannot take {settings!r}")

    def tileSet(self) -> TileSet:
        return self._settings[TileSet]

    def exchangeStrategy(self) -> ExchangeStrategy:
        return self._settings[ExchangeStrategy]

    def replicatedStreamMode(self) -> ReplicatedStreamMode:
        return self._settings[ReplicatedStreamMode]


@dataclass
class TensorLocation:
    """Where PopART would store a tensor. Only that of the optimizer's state has an effect.

    The tile sets may be left out from the arguments by position.
    """

    storage: TensorStorage = TensorStorage.OnChip
    loadTileSet: TileSet = TileSet.Compute
    storageTileSet: TileSet = TileSet.Compute
    replicatedTensorSharding: ReplicatedTensorSharding = ReplicatedTensorSharding.Off
    shardingDomain: CommGroup = field(default_factory=CommGroup)

    def __post_init__(self) -> None:
        second, third = cast(object, self.loadTileSet), cast(object, self.storageTileSet)
        if isinstance(second, ReplicatedTensorSharding):
            self.replicatedTensorSharding, self.loadTileSet = second, TileSet.Compute
        if isinstance(third, CommGroup):
            self.shardingDomain, self.storageTileSet = third, TileSet.Compute

    def serialize(self) -> list[int]:
        """Returns the numbers that stand for it in a node's attribute."""
        return [int(getattr(self, each.name)) for each in fields(self)[:4]]
