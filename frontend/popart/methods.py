"""Makes the op methods of `aiOnnx` and `aiGraphcore`, and encodes their ONNX attributes."""

import operator
from collections.abc import Callable, Mapping
from inspect import Parameter, Signature
from numbers import Real
from typing import Any

import numpy as np
from onnx import AttributeProto, helper

from .graph import Graph, as_tensor_proto

REQUIRED: Any = Parameter.empty


class Opset:
    """The ops of one domain at one version. Its methods add nodes to `graph`."""

    def __init__(self, graph: Graph, version: int) -> None:
        self.graph = graph
        self.version = version


def make_method(
    name: str, defaults: Mapping[str, Any], build: Callable[[dict[str, Any]], Any]
) -> Callable[..., Any]:
    """Returns a function whose parameters are the keys of `defaults`, and which calls `build`.

    `build` gets a dict of all the arguments. A default of `REQUIRED` marks a required parameter.
    """
    # `lambda` is a parameter of l1loss, and only a positional-only Parameter may be a keyword.
    spelled = {key: "lambda_" if key == "lambda" else key for key in defaults}
    signature = Signature(
        [
            Parameter(spelled[key], Parameter.POSITIONAL_OR_KEYWORD, default=default)
            for key, default in defaults.items()
        ]
    )

    def method(*args: Any, **keywords: Any) -> Any:
        try:
            bound = signature.bind(*args, **{spelled.get(k, k): v for k, v in keywords.items()})
        except TypeError as error:
            raise TypeError(f"{name}{signature}: {error}") from None
        bound.apply_defaults()
        return build(dict(zip(defaults, bound.arguments.values(), strict=True)))

    method.__name__ = name
    method.__dict__["__signature__"] = signature
    return method


def _real(value: Any) -> float:
    if not isinstance(value, Real | np.ndarray) and not hasattr(value, "item"):
        raise TypeError
    number: Any = value  # pyright: ignore[reportUnknownVariableType]
    return float(np.asarray(number).item())


def _integer(value: Any) -> int:
    return int(bool(value)) if type(value) is np.bool_ else int(operator.index(value))


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value


def _each(convert: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    return lambda values: [convert(value) for value in values]


_CONVERTERS: dict[int, Callable[[Any], Any]] = {
    AttributeProto.INT: _integer,
    AttributeProto.FLOAT: _real,
    AttributeProto.STRING: _text,
    AttributeProto.INTS: _each(_integer),
    AttributeProto.FLOATS: _each(_real),
    AttributeProto.STRINGS: _each(_text),
    AttributeProto.TENSOR: as_tensor_proto,
    AttributeProto.GRAPH: lambda builder: builder.graph.proto,
}


def make_attribute(name: str, kind: Any, value: Any) -> AttributeProto:
    """Returns an ONNX attribute of the type `kind`, or raises a TypeError if `value` is not one."""
    try:
        converted = _CONVERTERS[kind](value)
    except (TypeError, AttributeError, ValueError):
        wanted = AttributeProto.AttributeType.Name(kind)
        raise TypeError(f"{name} must be of the type {wanted}, not {value!r}") from None
    return helper.make_attribute(name, converted, attr_type=kind)


def infer_attribute(name: str, value: Any) -> AttributeProto:
    """Returns an ONNX attribute of the type of `value`: a number, a string or a list of either."""
    array = np.asarray(value)
    kinds = {
        "biu": (AttributeProto.INT, AttributeProto.INTS),
        "f": (AttributeProto.FLOAT, AttributeProto.FLOATS),
        "U": (AttributeProto.STRING, AttributeProto.STRINGS),
    }
    for letters, by_rank in kinds.items():
        if array.ndim < 2 and (array.dtype.kind in letters or not array.size):
            return make_attribute(name, by_rank[array.ndim], array.tolist())
    raise TypeError(f"{name} must be an int, a float, a str or a list of one of them: {value!r}")
