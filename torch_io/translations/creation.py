"""Tensors that are filled with one number, or that count."""

from ...onnx_io.builder import Value
from ...target.dtypes import INT64, kind
from ..table import NoTranslationError, Operand, Scalar, Site, translates

_SHAPING = "x size stride physical_layout dtype"


@translates(
    """
    zeros zeros_like new_zeros zero empty.memory_format empty_like new_empty empty_strided
    new_empty_strided empty_permuted
    """,
    unused=_SHAPING,
)
def zeros(b: Site) -> Value:
    return b.full(0, *b.spec())


@translates("ones ones_like new_ones", unused=_SHAPING)
def ones(b: Site) -> Value:
    return b.full(1, *b.spec())


@translates("full full_like new_full", unused=_SHAPING, is_dynamic=True)
def full(b: Site, fill_value: Operand) -> Value:
    return b.full(fill_value, *b.spec())


@translates("fill.Scalar fill.Tensor", unused="x", is_dynamic=True)
def fill(b: Site, value: Operand) -> Value:
    return b.full(value, *b.spec())


@translates("scalar_tensor", unused="dtype", is_dynamic=True)
def scalar(b: Site, s: Operand) -> Value:
    return b.tensor(s, b.dtype)


@translates("arange arange.start arange.start_step", unused="end dtype")
def count(b: Site, start: Scalar = 0, step: Scalar = 1) -> Value:
    if kind(b.dtype) == "f" or not (isinstance(start, int) and isinstance(step, int)):
        raise NoTranslationError  # PyTorch gives the constant, with its own rounding
    limits = start, start + step * b.shape[0], step
    return b.op("Range", *(b.constant(limit, INT64) for limit in limits))
