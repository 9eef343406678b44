"""Matrix products and convolutions."""

from collections.abc import Sequence

from ...onnx_io.builder import Value, plus
from ...target.dtypes import INT64, kind
from ..table import NoTranslationError, Scalar, Site, expand, positions, translates


def per_axis(values: Sequence[int], rank: int) -> list[int]:
    """Returns a setting for each spatial axis. PyTorch lets one number stand for all."""
    return [*values] * rank if len(values) == 1 else [*values]


def product(b: Site, x: Value, other: Value) -> Value:
    if kind(x.dtype) == "f" or x.dtype.itemsize >= 4:
        return b.op("MatMul", x, other)
    return b.op("MatMul", x.cast(INT64), other.cast(INT64))


@translates("matmul", is_dynamic=True)
def matmul(b: Site, x: Value, other: Value) -> Value:
    return product(b, x, other)


@translates("mm bmm", is_dynamic=True)
def matrix_product(b: Site, x: Value, mat2: Value) -> Value:
    return product(b, x, mat2)


@translates("linear", is_dynamic=True)
def linear(b: Site, x: Value, weight: Value, bias: Value | None) -> Value:
    return plus(product(b, x, weight.transpose(1, 0) if weight.rank == 2 else weight), bias)


@translates("addmm")
def add_product(b: Site, x: Value, mat1: Value, mat2: Value, beta: Scalar, alpha: Scalar) -> Value:
    y = product(b, mat1, mat2)
    y = y if alpha == 1 else y * alpha
    return y if beta == 0 else y + (x if beta == 1 else x * beta).cast(y.dtype)


@translates("transformers::grouped_mm_fallback")
def grouped_product(b: Site, x: Value, weight: Value, offs: Value) -> Value:
    """Returns each row times the matrix of its group. `offs` says at which row each group ends."""
    if (x.rank, weight.rank) != (2, 3):
        raise NoTranslationError
    has_ended = (positions(b, x.shape, 0) >= offs.cast(INT64)).cast(INT64)
    group, last = b.reduce("ReduceSum", has_ended, [1]), weight.size(0) - 1
    rows = b.op("GroupedMatMul", x, weight, b.map("Min", group, last)).reshape(*b.shape)
    return (group <= last).where(rows, 0)


@translates("_grouped_mm", unused="out_dtype")
def grouped_mm(b: Site, x: Value, mat2: Value, offs: Value | None, bias: Value | None) -> Value:
    if offs is None or bias is not None:
        raise NoTranslationError
    return grouped_product(b, x, mat2, offs)


@translates("convolution")
def convolution(
    b: Site,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Value:
    rank = x.rank - 2
    if 0 in x.shape:
        raise NoTranslationError
    settings = {
        "strides": per_axis(stride, rank),
        "pads": per_axis(padding, rank) * 2,
        "dilations": per_axis(dilation, rank),
    }
    if transposed:
        settings["output_padding"] = per_axis(output_padding, rank)
    y = b.op("ConvTranspose" if transposed else "Conv", x, weight, bias, group=groups, **settings)
    return expand(y, b.shape)
