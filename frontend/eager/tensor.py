"""The eager tensor: a value, perhaps not yet computed, on a device."""

import operator
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ...dialects.types import Spec
from ...errors import Error
from ...target.dtypes import Array, DType, Shape
from ..operators import Operators
from .current import context
from .devices import CPU, HOST, IPU, DeviceSpec
from .errors import ConversionError, UnknownDeviceError
from .placement import missing_type, place


class Tensor(Operators):
    """Immutable, and tied to no context. It is result `number` of the op behind `results`."""

    def __init__(
        self, results: Future[list[Array]], number: int, spec: Spec | Error, device: DeviceSpec
    ) -> None:
        self._results, self._number, self._spec = results, number, spec
        self.device_spec = device

    @staticmethod
    def holding(array: Array, device: DeviceSpec) -> "Tensor":
        results: Future[list[Array]] = Future()
        results.set_result([array])
        return Tensor(results, 0, Spec(array.shape, array.dtype), device)

    def storage(self) -> Array:
        """Waits for the value. The array is the tensor's own, and must not be written."""
        return self._results.result()[self._number]

    def is_ready(self) -> bool:
        return self._results.done()

    @property
    def device(self) -> str:
        return self.device_spec.to_string()

    @property
    def spec(self) -> Spec:
        """Known without waiting. An op that could not be traced leaves its error instead."""
        if isinstance(self._spec, Error):
            raise self._spec
        return self._spec

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def numpy(self) -> Any:
        """A copy of the value: an array, or a numpy scalar if it has no axes."""
        return self.storage().copy()[()]

    def copied_to(self, device: DeviceSpec) -> "Tensor":
        return Tensor(self._results, self._number, self._spec, device)

    def cpu(self, index: int = 0) -> "Tensor":
        return self.copied_to(_existing(CPU, index))

    def ipu(self, index: int = 0) -> "Tensor":
        asked = _existing(IPU, index)
        return self.copied_to(place(context(), asked, "the copy", missing_type([self.dtype])))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ConversionError("a tensor cannot be read without a copy")
        return np.array(self.storage(), dtype)

    def _as(self, convert: Callable[[Any], Any]) -> Any:
        if (array := self.storage()).size != 1:
            raise ConversionError(
                f"only a tensor of one element converts to {convert.__name__}, "
                f"and this one has shape {array.shape}"
            )
        try:
            return convert(array.item())
        except (TypeError, ValueError, OverflowError) as error:
            raise ConversionError(str(error)) from None

    def __bool__(self) -> bool:
        return self._as(bool)

    def __int__(self) -> int:
        return self._as(int)

    def __float__(self) -> float:
        return self._as(float)

    def __complex__(self) -> complex:
        return self._as(complex)

    def __index__(self) -> int:
        if self.shape:
            raise ConversionError(f"a tensor of shape {self.shape} is not an integer")
        return self._as(operator.index)

    def __len__(self) -> int:
        if not self.shape:
            raise ConversionError("a scalar tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tensor"]:
        # Indexing would compile a kernel for each row.
        rows = range(len(self))
        return (Tensor.holding(self.storage()[row, ...], self.device_spec) for row in rows)

    def __format__(self, format_spec: str) -> str:
        return format(self.numpy(), format_spec) if format_spec else str(self)

    def __repr__(self) -> str:
        if not self.is_ready() or self._results.exception():
            return f"<Tensor on {self.device}, {'failed' if self.is_ready() else 'pending'}>"
        return f"Tensor({self.storage()}, shape={self.shape}, dtype={self.dtype})"


def _existing(device_type: str, index: int) -> DeviceSpec:
    device = HOST.replace(device_type=device_type, device_index=index)
    if device.to_string() not in (known := context().devices()):
        raise UnknownDeviceError(f"{device} unknown device. The devices are {', '.join(known)}")
    return device
