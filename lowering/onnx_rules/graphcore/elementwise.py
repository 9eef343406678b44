"""Arithmetic, activations and bits."""

from functools import partial

from ....dialects import ipu
from ....dialects.base import require
from ....dialects.ipu import Tensor
from ....target.dtypes import FLOAT32, kind
from .table import graphcore_rule

_FUNCTIONS = {
    "Atan2": "atan2",
    "Expm1": "expm1",
    "Fmod": "fmod",
    "Gelu": "gelu",
    "GeluErf": "gelu_erf",
    "Log1p": "log1p",
    "NearbyInt": "round",
    "Remainder": "mod",
}


def _apply(function: str, x: Tensor, *others: Tensor) -> Tensor:
    return x.map(function, *others)


def _bitwise(function: str, x: Tensor, *others: Tensor) -> Tensor:
    require(kind(x.dtype) in "iu", f"it takes integers, not {x.dtype}")
    return x.map(function, *others)


for _op_type, _function in _FUNCTIONS.items():
    graphcore_rule(_op_type)(partial(_apply, _function))
for _function in ("not", "and", "or", "xor"):
    graphcore_rule(f"Bitwise{_function.title()}")(partial(_bitwise, _function))


@graphcore_rule("BitwiseXnor")
def xnor(x: Tensor, y: Tensor) -> Tensor:
    return ~_bitwise("xor", x, y)


@graphcore_rule("Round")
def round_away(x: Tensor) -> Tensor:
    """`x` rounded with ties away from zero. Adding 0.5 first would round up the float below 0.5."""
    if kind(x.dtype) != "f":
        return x
    even = x.map("round")
    tie = (x - even).map("abs").equal(0.5)
    return tie.where((x < 0).where(x.map("floor"), x.map("ceil")), even)


@graphcore_rule("Swish")
def swish(x: Tensor) -> Tensor:
    wide = x.widen()
    return (wide * wide.map("sigmoid")).astype(x.dtype)


@graphcore_rule("Scale")
def scaled(x: Tensor, *, scale: float) -> Tensor:
    if kind(x.dtype) != "f" and float(scale).is_integer():
        return x * scale
    return (x.astype(FLOAT32) * scale).astype(x.dtype)


@graphcore_rule("ScaledAdd")
def scaled_add(
    x: Tensor,
    y: Tensor,
    a: Tensor | None = None,
    b: Tensor | None = None,
    *,
    scale0: float = 1.0,
    scale1: float = 1.0,
) -> Tensor:
    def factor(operand: Tensor | None, attribute: float) -> Tensor:
        if operand is not None:
            require(attribute == 1, "a scale is given both as an input and as an attribute")
            return operand.reshape()
        return x.builder.constant(1, x.dtype).widen() * attribute

    return x.builder.op(ipu.ScaledAddOp, x, y, factor(a, scale0), factor(b, scale1))


@graphcore_rule("IncrementMod")
def increment_mod(x: Tensor, *, increment: float, modulus: float) -> Tensor:
    return x.builder.op(ipu.IncrementModOp, x, increment=increment, modulus=modulus)
