"""Has PyTorch run one of its ops on the host, and converts between its tensors and arrays."""

# pyright: basic, reportMissingImports=false

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..errors import UnsupportedError
from ..target.dtypes import ELEMENTS, Array, DType

_CONSTANTS = torch.dtype, torch.layout, torch.memory_format
_BITS = {1: torch.uint8, 2: torch.int16}
"""By their size, the types as which those that numpy lacks pass between the two libraries."""
_DTYPES = {vars(torch)[x.name]: x for x in ELEMENTS if x.name in vars(torch)}
_TOUCH_FILES = ("aten.from_file.", "aten.save.")


def _name(constant: object) -> str:
    return str(constant).removeprefix("torch.")


def numpy_dtype(dtype: torch.dtype) -> DType:
    if dtype not in _DTYPES:
        raise UnsupportedError(f"there can be no tensor of the type {dtype}")
    return _DTYPES[dtype]


def to_array(tensor: torch.Tensor) -> Array:
    """Returns an array that shares the tensor's memory, if that is the CPU's."""
    if (dtype := numpy_dtype(tensor.dtype)).isbuiltin == 1:
        return tensor.numpy(force=True)
    return tensor.detach().view(_BITS[dtype.itemsize]).numpy(force=True).view(dtype)


def to_tensor(array: Array) -> torch.Tensor:
    """Returns a tensor with a copy of the array's elements."""
    own = np.array(array, order="C")
    if own.dtype.isbuiltin == 1:
        return torch.from_numpy(own)
    bits = own.view(_name(_BITS[own.itemsize]))
    return torch.from_numpy(bits).view(getattr(torch, own.dtype.name))


def encode(argument: object) -> dict[str, Any]:
    """Returns, for `json.dumps`, an argument of an op that is none of JSON's own values."""
    if isinstance(argument, _CONSTANTS):
        return {"constant": _name(argument)}
    if isinstance(argument, torch.device):
        return {"device": "cpu"}
    if isinstance(argument, complex):
        return {"complex": [argument.real, argument.imag]}
    raise UnsupportedError(f"the host cannot be given a {type(argument).__name__}")


def _decode(value: Any, operands: Sequence[Array]) -> Any:
    """Returns an argument from what `encode` gave, or from a reference to an operand."""
    match value:
        case list():
            return [_decode(item, operands) for item in value]
        case {"tensor": int(position), "order": list(order)}:
            inverse = np.argsort(order).tolist()
            return to_tensor(operands[position].transpose(order)).permute(inverse)
        case {"number": int(position)}:
            return operands[position].item()
        case {"seed": int(position)}:
            return torch.Generator().manual_seed(int.from_bytes(operands[position].tobytes()))
        case {"constant": str(name)} if isinstance(vars(torch).get(name), _CONSTANTS):
            return getattr(torch, name)
        case {"device": "cpu"}:
            return torch.device("cpu")
        case {"complex": [real, imaginary]}:
            return complex(real, imaginary)
        case _:
            return value


def run_op(name: str, *operands: Array, arguments: str) -> tuple[Array, ...]:
    """Returns the tensors that the op `name`, such as "aten.lgamma.default", gives."""
    op = _find_op(name)
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        returned = op(**{key: _decode(x, operands) for key, x in json.loads(arguments).items()})
    groups = returned if isinstance(returned, tuple) else (returned,)
    results = (x for group in groups for x in (group if isinstance(group, list) else [group]))
    return tuple(to_array(x) for x in results if isinstance(x, torch.Tensor))


def _find_op(name: str) -> Any:
    """Returns the op of this name. That may come from a file, and so is no path to other code."""
    namespace, packet, overload = name.split(".")
    if name.startswith(_TOUCH_FILES) or namespace not in torch.ops or namespace == "prim":
        raise UnsupportedError(f"{name!r} is no op on tensors that has been registered")
    overloads = getattr(getattr(torch.ops, namespace), packet)
    return {each: getattr(overloads, each) for each in overloads.overloads()}[overload]
