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
from .placement import place, unsupported_dtype


class Tensor(Operators):
    """An immutable value on a device, which an async op may still be computing.

    It is entry `number` of the future `results`, and outlives the context that made it.
    """

    def __init__(
        self, results: Future[list[Array]], number: int, spec: Spec | Error, device: DeviceSpec
    ) -> None:
        self._results, self._number, self._spec = results, number, spec
        self.device_spec = device

    @staticmethod
    def holding(array: Array, device: DeviceSpec) -> "Tensor":
        """Returns a tensor that takes `array` as its storage, without a copy."""
        results: Future[list[Array]] = Future()
        results.set_result([array])
        return Tensor(results, 0, Spec(array.shape, array.dtype), device)

    def storage(self) -> Array:
        """Waits for the value, and returns the tensor's own array, which must not be written."""
        return self._results.result()[self._number]

    def is_ready(self) -> bool:
        """Whether the op that computes the value has finished or failed."""
        return self._results.done()

    @property
    def device(self) -> str:
        """The full name of the device that holds the tensor."""
        return self.device_spec.to_string()

    @property
    def spec(self) -> Spec:
        """The shape and dtype, known without waiting. Raises the error of an invalid op."""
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
        """Returns a copy of the value: an array, or a numpy scalar if it has no axes."""
        return self.storage().copy()[()]

    def copied_to(self, device: DeviceSpec) -> "Tensor":
        """Returns this value on `device`. The two tensors share their immutable storage."""
        return Tensor(self._results, self._number, self._spec, device)

    def cpu(self, index: int = 0) -> "Tensor":
        """Returns a copy on the CPU with this index."""
        return self.copied_to(_existing_device(CPU, index))

    def ipu(self, index: int = 0) -> "Tensor":
        """Returns a copy on the IPU with this index, or on a CPU if soft placement falls back."""
        asked = _existing_device(IPU, index)
        return self.copied_to(place(context(), asked, "the copy", unsupported_dtype([self.dtype])))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ConversionError("a tensor cannot be read without a copy")
        return np.array(self.storage(), dtype)

    def _to_python(self, convert: Callable[[Any], Any]) -> Any:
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
        return self._to_python(bool)

    def __int__(self) -> int:
        return self._to_python(int)

    def __float__(self) -> float:
        return self._to_python(float)

    def __complex__(self) -> complex:
        return self._to_python(complex)

    def __index__(self) -> int:
        if self.shape:
            raise ConversionError(f"a tensor of shape {self.shape} is not an integer")
        return self._to_python(operator.index)

    def __len__(self) -> int:
        if not self.shape:
            raise ConversionError("a scalar tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tensor"]:
        # Indexing would compile a program for each row.
        rows = range(len(self))
        return (Tensor.holding(self.storage()[row, ...], self.device_spec) for row in rows)

    def __format__(self, format_spec: str) -> str:
        return format(self.numpy(), format_spec) if format_spec else str(self)

    def __repr__(self) -> str:
        if not self.is_ready() or self._results.exception():
            return f"<Tensor on {self.device}, {'failed' if self.is_ready() else 'pending'}>"
        return f"Tensor({self.storage()}, shape={self.shape}, dtype={self.dtype})"


def _existing_device(device_type: str, index: int) -> DeviceSpec:
    device = HOST.replace(device_type=device_type, device_index=index)
    if device.to_string() not in (known := context().devices()):
        raise UnknownDeviceError(f"{device} unknown device. The devices are {', '.join(known)}")
    return device
