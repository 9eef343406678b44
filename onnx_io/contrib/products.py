"""onnxruntime's products, into which it has fused a transpose, a scale or an activation."""

import numpy as np

from ...dialects.base import require
from ...errors import UnsupportedError
from ..builder import Builder, Value, plus
from .table import contrib_op

_ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"), ()),
    **dict.fromkeys(("LeakyRelu", "Elu", "Celu", "ThresholdedRelu"), ("alpha",)),
    **dict.fromkeys(("HardSigmoid", "ScaledTanh", "ParametricSoftplus"), ("alpha", "beta")),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}
"""The activations that can be fused, each with its parameters in order."""
_SCALED = {"ScaledTanh": "Tanh", "ParametricSoftplus": "Softplus"}


def _parameters_of(activation: str) -> tuple[str, ...]:
    if activation and activation not in _ACTIVATIONS:
        raise UnsupportedError(f"the activation {activation!r} is not supported")
    return _ACTIVATIONS.get(activation, ())


def _activate(x: Value, activation: str, given: dict[str, float | None]) -> Value:
    b, names = x.builder, _parameters_of(activation)
    values = [value for name in names if (value := given.get(name)) is not None]
    require(len(values) == len(names), f"{activation} needs {' and '.join(names)}")
    if activation in _SCALED:
        return b.op(_SCALED[activation], x * values[1]) * values[0]
    if activation == "Clip":
        return b.map("Clip", x, *values)
    return b.op(activation, x, **dict(zip(names, values, strict=True))) if activation else x


@contrib_op("FusedConv", "X W B? Z?")
def fused_conv(
    b: Builder,
    x: Value,
    weights: Value,
    bias: Value | None,
    residual: Value | None,
    *,
    activation: str = "",
    activation_params: tuple[float, ...] = (),
    auto_pad: str = "NOTSET",
    group: int = 1,
    kernel_shape: tuple[int, ...] | None = None,
    dilations: tuple[int, ...] | None = None,
    strides: tuple[int, ...] | None = None,
    pads: tuple[int, ...] | None = None,
) -> Value:
    window = {"kernel_shape": kernel_shape, "dilations": dilations, "strides": strides}
    y = b.op("Conv", x, weights, bias, auto_pad=auto_pad, group=group, pads=pads, **window)
    parameters = zip(_parameters_of(activation), activation_params, strict=False)
    return _activate(plus(y, residual), activation, dict(parameters))


@contrib_op("FusedGemm", "A B C?")
def fused_gemm(
    b: Builder,
    left: Value,
    right: Value,
    bias: Value | None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Value:
    y = b.op("Gemm", left, right, bias, alpha=alpha, beta=beta, transA=trans_a, transB=trans_b)
    parameters = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return _activate(y, activation, parameters)


def _as_matrices(x: Value, transposed: int, rows_first: int) -> Value:
    """`x` with its matrices on the last two axes. `rows_first` has the batch between them."""
    if not (transposed or rows_first) or x.rank < 2:
        return x
    order = list(range(x.rank))
    if rows_first:
        order.insert(-1, order.pop(0))
    if transposed:
        order.append(order.pop(-2))
    return x.transpose(*order)


@contrib_op("FusedMatMul", "A B")
def fused_matmul(
    b: Builder,
    left: Value,
    right: Value,
    *,
    alpha: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
    trans_batch_a: int = 0,
    trans_batch_b: int = 0,
) -> Value:
    left = _as_matrices(left, trans_a, trans_batch_a)
    right = _as_matrices(right, trans_b, trans_batch_b)
    if alpha == 1:
        return b.op("MatMul", left, right)
    if left.dtype == np.float16 and abs(alpha) < 1:  # The product alone might overflow.
        return b.op("MatMul", left * alpha, right)
    return b.op("MatMul", left, right) * alpha
