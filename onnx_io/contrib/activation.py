"""onnxruntime's forms of GELU."""

from ..builder import Builder, Value, plus
from .table import contrib_op


@contrib_op("Gelu", "X")
def gelu(b: Builder, x: Value) -> Value:
    return b.op("Gelu", x)


@contrib_op("BiasGelu", "A B", "C")
def bias_gelu(b: Builder, x: Value, bias: Value) -> Value:
    return b.op("Gelu", x + bias)


@contrib_op("FastGelu", "X bias?")
def fast_gelu(b: Builder, x: Value, bias: Value | None) -> Value:
    return b.op("Gelu", plus(x, bias), approximate="tanh")


@contrib_op("QuickGelu", "X")
def quick_gelu(b: Builder, x: Value, *, alpha: float = 1.702) -> Value:
    return x * b.op("Sigmoid", x if alpha == 1 else x * alpha)
