"""onnxruntime's ops on tensors that are quantised to 8 bits."""

from collections.abc import Callable, Sequence

from ...dialects.base import require
from ...target.dtypes import FLOAT32
from ..builder import Builder, Value, plus
from .table import contrib_op

_UNARY = "X X_scale X_zero_point? Y_scale Y_zero_point?"
_BINARY = "A A_scale A_zero_point? B B_scale B_zero_point? C_scale C_zero_point?"


@contrib_op("QuantizeLinear", "x y_scale y_zero_point?", "y")
def quantise(b: Builder, x: Value, scale: Value, zero: Value | None, *, axis: int = 1) -> Value:
    return b.op("QuantizeLinear", x, scale, zero, axis=axis)


@contrib_op("DequantizeLinear", "x x_scale x_zero_point?", "y")
def dequantise(b: Builder, x: Value, scale: Value, zero: Value | None, *, axis: int = 1) -> Value:
    return b.op("DequantizeLinear", x, scale, zero, axis=axis)


def _scalar(parameter: Value) -> Value:
    is_one = parameter.has_shape() or parameter.has_shape(1)
    require(is_one, f"a scale or zero point must be one number, not {parameter.ssa.type}")
    return parameter if parameter.rank == 0 else parameter.reshape()


def _values(x: Value, scale: Value, zero: Value | None) -> Value:
    """The floats that the codes `x` stand for."""
    return dequantise(x.builder, x, _scalar(scale), zero and _scalar(zero))


def _codes(y: Value, scale: Value, zero: Value | None, like: Value) -> Value:
    """The codes of the floats `y`, with the type of `like`."""
    zero = y.builder.constant(0, like.dtype) if zero is None else _scalar(zero)
    return quantise(y.builder, y, _scalar(scale), zero)


def _channels_first(channels_last: int, x: Value, apply: Callable[[Value], Value]) -> Value:
    """The result of `apply`, which takes and gives channels on axis 1, for either order of `x`."""
    if not channels_last:
        return apply(x)
    last = x.rank - 1
    return apply(x.transpose(0, last, *range(1, last))).transpose(0, *range(2, last + 1), 1)


@contrib_op("QLinearAdd", _BINARY, "C")
def add(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y: Value,
    y_scale: Value,
    y_zero: Value | None,
    scale: Value,
    zero: Value | None,
) -> Value:
    """As in onnxruntime, the sum is in steps of the result, with one offset for all zero points."""
    x_ratio, y_ratio = (_scalar(each) / _scalar(scale) for each in (x_scale, y_scale))
    x_origin, y_origin, origin = (
        b.constant(0, FLOAT32) if each is None else _scalar(each).cast(FLOAT32)
        for each in (x_zero, y_zero, zero)
    )
    offset = origin - (x_ratio * x_origin + y_ratio * y_origin)
    steps = _values(x, x_ratio, None) + (_values(y, y_ratio, None) + offset)
    return _codes(steps, b.constant(1, FLOAT32), None, x)


@contrib_op("QLinearMul", _BINARY, "C")
def multiply(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y: Value,
    y_scale: Value,
    y_zero: Value | None,
    scale: Value,
    zero: Value | None,
) -> Value:
    return _codes(_values(x, x_scale, x_zero) * _values(y, y_scale, y_zero), scale, zero, x)


@contrib_op("QLinearSigmoid", _UNARY)
def sigmoid(
    b: Builder, x: Value, x_scale: Value, x_zero: Value | None, scale: Value, zero: Value | None
) -> Value:
    return _codes(b.op("Sigmoid", _values(x, x_scale, x_zero)), scale, zero, x)


@contrib_op("QLinearLeakyRelu", _UNARY)
def leaky_relu(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None,
    *,
    alpha: float = 0.01,
) -> Value:
    return _codes(b.op("LeakyRelu", _values(x, x_scale, x_zero), alpha=alpha), scale, zero, x)


@contrib_op("QLinearSoftmax", "X X_scale x_zero_point? y_scale y_zero_point")
def softmax(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    """As in onnxruntime, a probability of 1 is a whole number of steps."""
    values = _values(x, x_scale, x_zero)
    if opset < 13:
        rows = b.op("Softmax", b.op("Flatten", values, axis=axis))
        shares = b.op("Reshape", rows, b.op("Shape", x), allowzero=1)
    else:
        shares = b.op("Softmax", values, axis=axis)
    steps = shares * b.op("Floor", b.op("Reciprocal", _scalar(scale)))
    return _codes(steps, b.constant(1, FLOAT32), zero, x)


@contrib_op(
    "QLinearReduceMean",
    "data data_scale data_zero_point? reduced_scale reduced_zero_point?",
    "reduced",
)
def reduce_mean(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None,
    *,
    axes: Sequence[int],
    keepdims: int,
) -> Value:
    mean = b.op("ReduceMean", _values(x, x_scale, x_zero), b.ints(*axes), keepdims=keepdims)
    return _codes(mean, scale, zero, x)


@contrib_op("QLinearAveragePool", "X x_scale x_zero_point? y_scale y_zero_point?")
def average_pool(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    channels_last: int = 0,
) -> Value:
    window = {"kernel_shape": kernel_shape, "strides": strides, "pads": pads}
    window |= {"auto_pad": auto_pad, "count_include_pad": count_include_pad}

    def pool(values: Value) -> Value:
        mean = b.op("AveragePool", values, ceil_mode=ceil_mode, **window)
        if not (ceil_mode and count_include_pad and strides) or auto_pad.startswith("SAME"):
            return mean
        # Unlike an AveragePool, it also counts the part of a window that overhangs the padding.
        border = b.ints(*[0] * (x.rank + 2), *(stride - 1 for stride in strides))
        longer = b.op("AveragePool", b.op("Pad", values, border), **window)
        return b.op("Slice", longer, b.ints(*[0] * x.rank), b.op("Shape", mean))

    return _codes(_channels_first(channels_last, _values(x, x_scale, x_zero), pool), scale, zero, x)


@contrib_op("QLinearGlobalAveragePool", "X x_scale x_zero_point y_scale y_zero_point")
def global_average_pool(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    scale: Value,
    zero: Value,
    *,
    channels_last: int = 0,
) -> Value:
    values = _values(x, x_scale, x_zero)
    mean = _channels_first(channels_last, values, lambda v: b.op("GlobalAveragePool", v))
    return _codes(mean, scale, zero, x)


@contrib_op("QLinearConcat", "Y_scale Y_zero_point inputs*")
def concat(b: Builder, scale: Value, zero: Value, *inputs: Value | None, axis: int) -> Value:
    given = [x for x in inputs if x is not None]
    in_threes = given and len(given) == len(inputs) and len(given) % 3 == 0
    require(in_threes, "each tensor must come with a scale and a zero point")
    parts = (_values(*given[n : n + 3]) for n in range(0, len(given), 3))
    return b.op("Concat", *(_codes(part, scale, zero, zero) for part in parts), axis=axis)


@contrib_op(
    "QLinearWhere",
    "condition X x_scale x_zero_point Y y_scale y_zero_point z_scale z_zero_point",
    "Z",
)
def where(b: Builder, condition: Value, *inputs: Value) -> Value:
    chosen = condition.where(_values(*inputs[:3]), _values(*inputs[3:6]))
    return _codes(chosen, inputs[6], inputs[7], inputs[0])


@contrib_op(
    "QLinearConv", "x x_scale x_zero_point w w_scale w_zero_point y_scale y_zero_point B?", "y"
)
def conv(
    b: Builder,
    x: Value,
    *others: Value | None,
    kernel_shape: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    group: int = 1,
    channels_last: int = 0,
) -> Value:
    window = {"kernel_shape": kernel_shape, "strides": strides, "dilations": dilations}
    window |= {"pads": pads, "auto_pad": auto_pad, "group": group}
    return _channels_first(channels_last, x, lambda v: b.op("QLinearConv", v, *others, **window))


@contrib_op("MatMulIntegerToFloat", "A B a_scale b_scale a_zero_point? b_zero_point? bias?")
def scaled_matmul(
    b: Builder,
    x: Value,
    weights: Value,
    x_scale: Value,
    weights_scale: Value,
    x_zero: Value | None,
    weights_zero: Value | None,
    bias: Value | None,
) -> Value:
    sums = b.op("MatMulInteger", x, weights, x_zero, weights_zero).cast(FLOAT32)
    return plus((sums * (x_scale.widen() * weights_scale.widen())).cast(x_scale.dtype), bias)


@contrib_op("DynamicQuantizeMatMul", "A B b_scale b_zero_point? bias?")
def dynamic_matmul(
    b: Builder, x: Value, weights: Value, scale: Value, zero: Value | None, bias: Value | None
) -> Value:
    codes, x_scale, x_zero = b.results(3, "DynamicQuantizeLinear", x)
    return scaled_matmul(b, codes, weights, x_scale, scale, x_zero, zero, bias)


@contrib_op("QGemm", "A a_scale a_zero_point B b_scale b_zero_point C? y_scale? y_zero_point?")
def gemm(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    weights: Value,
    weights_scale: Value,
    weights_zero: Value,
    bias: Value | None,
    scale: Value | None,
    zero: Value | None,
    *,
    alpha: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
) -> Value:
    """The sums are multiplied once, as in onnxruntime. Without a zero point they stay floats."""
    require(x.rank == weights.rank == 2, "A and B must be matrices")
    x = x.transpose(1, 0) if trans_a else x
    weights = weights.transpose(1, 0) if trans_b else weights
    sums = plus(b.op("MatMulInteger", x, weights, _scalar(x_zero), weights_zero), bias)
    factor = _scalar(x_scale) * alpha * weights_scale
    y = sums.cast(FLOAT32) * (factor if scale is None else factor / _scalar(scale))
    return y if zero is None else _codes(y, b.constant(1, FLOAT32), zero, zero)
