"""Fourier transforms, in float32, as products with matrices of the roots of unity."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...dialects.base import require
from ...dialects.ipu import GraphBuilder, Tensor
from ...target.dtypes import FLOAT32, Array
from .registry import rule

_MAX_DIRECT_LENGTH = 512
"""The longest transform that is one product. Others are factored, to keep the matrices small."""
_MAX_STORED_ROOTS = 128 * 128
"""The size of the largest constant matrix of roots. A larger one is computed on the tiles."""


class _Complex(NamedTuple):
    """A complex tensor, as its real and imaginary parts."""

    real: Tensor
    imag: Tensor | None
    """The imaginary part, or None if it is zero."""

    def each(self, function: Callable[[Tensor], Tensor]) -> "_Complex":
        return _Complex(function(self.real), None if self.imag is None else function(self.imag))

    def conjugate(self) -> "_Complex":
        return _Complex(self.real, None if self.imag is None else -self.imag)

    def times(
        self, other: "_Complex", product: Callable[[Tensor, Tensor], Tensor] = Tensor.__mul__
    ) -> "_Complex":
        (a, b), (c, d) = self, other
        if d is None:
            return self.each(lambda part: product(part, c))
        if b is None:
            return other.each(lambda part: product(a, part))
        return _Complex(product(a, c) - product(b, d), product(a, d) + product(b, c))

    def packed(self) -> Tensor:
        """The tensor in ONNX's form, with the two parts along a new last axis."""
        graph, (real, imag) = self.real.builder, self
        imag = graph.full(real.shape, 0, FLOAT32) if imag is None else imag
        return graph.stack([real, imag], -1)


def _unpacked(x: Tensor) -> _Complex:
    require(x.rank >= 2 and x.shape[-1] in (1, 2), "the last axis must have 1 or 2 elements")
    wide = x.widen()
    return _Complex(wide[..., 0], wide[..., 1] if x.shape[-1] == 2 else None)


def _stored(graph: GraphBuilder, values: Array) -> _Complex:
    exact = np.round(values, 15)  # so that a quarter turn has a true zero
    return _Complex(graph.constant(exact.real, FLOAT32), graph.constant(exact.imag, FLOAT32))


def _roots(graph: GraphBuilder, rows: int, columns: int, order: int) -> _Complex:
    """The matrix of `exp(-2 pi i * row * column / order)`."""
    if rows * columns <= _MAX_STORED_ROOTS:
        powers = np.outer(np.arange(rows), np.arange(columns)) % order
        return _stored(graph, np.exp(-2j * np.pi * powers / order))
    # Whole turns are taken off in integers, where that is exact.
    centred = (graph.iota(rows)[:, None] * graph.iota(columns) + order // 2) % order - order // 2
    angles = centred.astype(FLOAT32) * (-2 * math.pi / order)
    return _Complex(angles.map("cos"), angles.map("sin"))


def _resized(x: _Complex, length: int) -> _Complex:
    return x.each(lambda part: part.builder.pad(part, [0], [length - part.shape[-1]]))


def _transform(x: _Complex, bins: int) -> _Complex:
    """The first `bins` values of the forward transform of the last axis."""
    graph, (*batch, length) = x.real.builder, x.real.shape
    if length <= _MAX_DIRECT_LENGTH:
        return x.times(_roots(graph, length, bins, length), Tensor.__matmul__)
    rows = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
    if rows == 1:
        return _chirp_transform(x, bins)
    # Cooley and Tukey: transform the columns, turn each element, and transform the rows.
    columns = length // rows

    def swapped(part: Tensor) -> Tensor:
        return part.moveaxis(-1, -2)

    x = _transform(x.each(lambda part: swapped(part.reshape(*batch, rows, columns))), rows)
    x = _transform(x.times(_roots(graph, columns, rows, length)).each(swapped), columns)
    return x.each(lambda part: swapped(part).reshape(*batch, length)[..., :bins])


def _chirp_transform(x: _Complex, bins: int) -> _Complex:
    """`_transform` for a prime length, as Bluestein's circular convolution of a power of two."""
    graph, length = x.real.builder, x.real.shape[-1]
    size = 1 << (2 * length - 2).bit_length()
    chirp = np.exp(-1j * np.pi * (np.arange(length) ** 2 % (2 * length)) / length)
    kernel = np.concatenate([chirp, np.zeros(size - 2 * length + 1), chirp[:0:-1]]).conj()
    spectrum = _transform(_resized(x.times(_stored(graph, chirp)), size), size)
    filtered = spectrum.times(_stored(graph, np.fft.fft(kernel) / size))
    return _transform(filtered.conjugate(), bins).conjugate().times(_stored(graph, chirp[:bins]))


def _positive(value: Array | None, default: int, what: str) -> int:
    require(value is None or value.size == 1, f"{what} must be one value")
    number = default if value is None else int(value.item())
    require(number > 0, f"{what} must be positive, not {number}")
    return number


def _forward(x: _Complex, onesided: int) -> Tensor:
    require(not onesided or x.imag is None, "a one-sided transform needs a real signal")
    length = x.real.shape[-1]
    return _transform(x, length // 2 + 1 if onesided else length).packed()


def _inverse(x: _Complex, length: int) -> _Complex:
    unscaled = _transform(_resized(x, length).conjugate(), length).conjugate()
    return unscaled.each(lambda part: part / length)


@rule("DFT", constants=["dft_length", "axis"])
def dft(
    x: Tensor,
    dft_length: Array | None = None,
    axis: Array | None = None,
    *,
    inverse: int,
    onesided: int,
) -> Tensor:
    along = x.axis(-2 if axis is None else int(axis.item()))
    require(along < x.rank - 1, "the last axis holds the parts of a number, and is no signal")
    signal, given = _unpacked(x).each(lambda part: part.moveaxis(along, -1)), x.shape[along]
    length = _positive(dft_length, 2 * (given - 1) if inverse and onesided else given, "dft_length")
    if not inverse:
        result = _forward(_resized(signal, length), onesided)
    elif onesided:
        # A bin counts twice if it also stands for its mirror image.
        bins = np.arange(length // 2 + 1)
        counts = np.where(2 * bins % length == 0, 1, 2).astype(FLOAT32)
        half = _resized(signal, len(bins)).each(lambda part: part * counts)
        result = _inverse(half, length).real[..., None]
    else:
        result = _inverse(signal, length).packed()
    return result.moveaxis(-2, along).astype(x.dtype)


def _frames(x: Tensor, length: int, step: int) -> Tensor:
    """The frames of a signal, as `[batch, frames, length]`. They are gathered in whole blocks."""
    graph, (batch, samples) = x.builder, x.shape
    count, block = (samples - length) // step + 1, math.gcd(length, step)
    blocks = x[:, : samples // block * block].reshape(batch, samples // block, block)
    taken = graph.iota(count)[:, None] * (step // block) + graph.iota(length // block)
    return graph.gather(blocks, taken, 1).reshape(batch, count, length)


@rule("STFT", constants=["frame_step", "frame_length"])
def stft(
    x: Tensor,
    frame_step: Array,
    window: Tensor | None = None,
    frame_length: Array | None = None,
    *,
    onesided: int,
) -> Tensor:
    require(x.rank == 3, f"the signal must have three axes, not {x.rank}")
    step, samples = _positive(frame_step, 1, "frame_step"), x.shape[1]
    length = _positive(frame_length, samples if window is None else window.size, "frame_length")
    require(length <= samples, f"a frame of {length} is longer than the signal of {samples}")
    frames = _unpacked(x).each(lambda part: _frames(part, length, step))
    if window is not None:
        require(window.shape == (length,), f"the window must be a vector of {length} elements")
        frames = frames.times(_Complex(window.widen(), None))
    return _forward(frames, onesided).astype(x.dtype)
