"""The activations that ONNX has too, or whose decompositions would hide them from the passes."""

from ...onnx_io.builder import Value
from ...target.dtypes import kind
from ..table import Scalar, Site, at_least_vector, translates
from .elementwise import clamp


@translates("relu", is_dynamic=True)
def relu(b: Site, x: Value) -> Value:
    return b.op("Relu", x) if kind(x.dtype) == "f" else b.map("Max", x, 0)


@translates("gelu", is_dynamic=True)
def gelu(b: Site, x: Value, approximate: str) -> Value:
    return b.op("Gelu", x, approximate=approximate)


@translates("silu", is_dynamic=True)
def silu(b: Site, x: Value) -> Value:
    return x * b.op("Sigmoid", x)


@translates("leaky_relu", is_dynamic=True)
def leaky_relu(b: Site, x: Value, negative_slope: Scalar) -> Value:
    return b.op("LeakyRelu", x, alpha=float(negative_slope))


@translates("hardswish", is_dynamic=True)
def hard_swish(b: Site, x: Value) -> Value:
    return b.op("HardSwish", x)


@translates("hardsigmoid", is_dynamic=True)
def hard_sigmoid(b: Site, x: Value) -> Value:
    return b.op("HardSigmoid", x, alpha=1 / 6, beta=0.5)


@translates("hardtanh", is_dynamic=True)
def hard_tanh(b: Site, x: Value, min_val: Scalar, max_val: Scalar) -> Value:
    """Returns a clamp, which unlike `clamp` has no slope on its bounds."""
    y = clamp(b, x, min_val, max_val)
    return b.with_gradient_of(y, lambda: ((x <= min_val) | (x >= max_val)).where(0, x))


@translates("_softmax", unused="half_to_float", is_dynamic=True)
def softmax(b: Site, x: Value, dim: int) -> Value:
    return b.op("Softmax", at_least_vector(x.cast(b.dtype)), axis=dim)


@translates("_log_softmax", unused="half_to_float", is_dynamic=True)
def log_softmax(b: Site, x: Value, dim: int) -> Value:
    return b.op("LogSoftmax", at_least_vector(x.cast(b.dtype)), axis=dim)
