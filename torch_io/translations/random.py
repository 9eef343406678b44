"""Random ops. They draw from the program's seed, and so give other numbers than PyTorch's."""

import math
from collections.abc import Sequence

from ...onnx_io.builder import Value
from ...target.dtypes import BOOL, FLOAT32, INT64, kind
from ..table import NoTranslationError, Operand, Scalar, Site, reshape, translates

_SHAPING = "x size dtype"
_FRACTION_BITS = {2: 8, 4: 24, 8: 24}
"""By the size of a float, how many bits a number below 1 keeps in any such type."""


def _unit(b: Site, shape: Sequence[int]) -> Value:
    """Returns float32 numbers that are uniform from 0 up to 1."""
    return reshape(b.op("RandomUniform", shape=[*shape] or [1]), shape)


def _bits(b: Site, shape: Sequence[int], count: int) -> Value:
    return b.op("Floor", _unit(b, shape) * 2**count)


@translates("rand rand.generator rand_like rand_like.generator uniform", unused=_SHAPING)
def uniform(b: Site, start: Scalar = 0, to: Scalar = 1) -> Value:
    if b.dtype.itemsize not in _FRACTION_BITS:
        raise NoTranslationError
    bits = _FRACTION_BITS[b.dtype.itemsize]  # so that no cast rounds up to 1
    unit = _unit(b, b.shape) if b.dtype == FLOAT32 else _bits(b, b.shape, bits) / 2**bits
    return unit if (start, to) == (0, 1) else unit * (to - start) + start


@translates(
    """
    randn randn.generator randn_like randn_like.generator normal_functional normal.Tensor_float
    normal.float_Tensor normal.Tensor_Tensor normal.float_float
    """,
    unused=_SHAPING,
)
def normal(b: Site, mean: Operand = 0, std: Operand = 1) -> Value:
    drawn = reshape(b.op("RandomNormal", shape=[*b.shape] or [1]), b.shape)
    # PyTorch gives these no gradients. `rsample` scales a plain draw instead.
    return b.detach(drawn * b.tensor(std, FLOAT32) + b.tensor(mean, FLOAT32))


@translates(
    """
    randint randint.generator randint.low randint.low_generator randint_like
    randint_like.generator randint_like.low_dtype randint_like.low_generator_dtype
    """,
    unused=_SHAPING,
)
def integers(b: Site, high: int, low: int = 0) -> Value:
    drawn = _bits(b, b.shape, 21).cast(INT64)
    for _ in range(1 if high - low < 2**21 else 2):  # far more bits than the range, for evenness
        drawn = drawn * 2**21 + _bits(b, b.shape, 21).cast(INT64)
    return b.map("Mod", drawn, high - low) + low


@translates("randperm randperm.generator", unused="dtype")
def permutation(b: Site, n: int) -> Value:
    return b.results(2, "TopK", integers(b, 2**62), b.ints(n))[1]


@translates("bernoulli bernoulli.p bernoulli.Tensor")
def bernoulli(b: Site, x: Value, p: Operand | None = None) -> Value:
    return _unit(b, b.shape) < b.tensor(x if p is None else p, FLOAT32)


@translates("multinomial")
def multinomial(b: Site, x: Value, num_samples: int, replacement: bool) -> Value:
    weights = b.detach(x).cast(FLOAT32)
    if replacement:
        logits = b.op("Log", weights).reshape(-1, x.size(-1))
        return reshape(b.op("Multinomial", logits, sample_size=num_samples), b.shape)
    # Each class waits an exponential time at its own rate, and the first to arrive are drawn.
    waits = b.map("Max", -b.op("Log", 1 - _unit(b, x.shape)), 2**-24)
    return b.results(2, "TopK", weights / waits, b.ints(num_samples))[1]


@translates("dropout native_dropout")
def dropout(b: Site, x: Value, p: float, train: bool | None) -> list[Value]:
    if kind(x.dtype) != "f":
        raise NoTranslationError
    if p == 0 or train is False:
        return [x, b.full(True, x.shape, BOOL)]
    if math.isclose(p, 1, abs_tol=1e-7):
        return [x * 0, b.full(False, x.shape, BOOL)]
    return b.results(2, "Dropout", x, b.constant(p, FLOAT32), b.constant(True, BOOL))
