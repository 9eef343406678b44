"""The kernels that take squares of an image into and out of Winograd's domain.

Between them lies one product for each point of a square. `codelets.conv.winograd` has the method.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ....codelets.conv.winograd import matrices
from ....target.dtypes import FLOAT32, Array
from .builder import Builder, Value
from .formulas import Epilogue, block, vectors
from .machine import Kernel

STRIP = 64
"""How many channels of a square's outputs are gathered on the stack for the epilogue."""
_NEGLIGIBLE = 1e-9
"""A coefficient below this is a zero that an inversion has rounded."""


def _combination(coefficients: Sequence[float], values: Sequence[Value]) -> Value:
    terms = [(c, x) for c, x in zip(coefficients, values, strict=True) if abs(c) > _NEGLIGIBLE]
    (first, x), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = x * first
    for coefficient, x in rest:
        total = x.fma(coefficient, total)
    return total


def _transform(matrix: Array, square: Sequence[Value]) -> list[Value]:
    """Returns `matrix @ square @ matrix.T`, where both squares are flattened."""
    rows, side = matrix.tolist(), matrix.shape[1]
    lines = [square[start : start + side] for start in range(0, len(square), side)]
    columns = list(zip(*([_combination(row, line) for row in rows] for line in lines), strict=True))
    by_column = [[_combination(row, column) for row in rows] for column in columns]
    return [value for line in zip(*by_column, strict=True) for value in line]


@dataclass(frozen=True)
class IntoWinograd(Kernel):
    """Transforms a block of squares, whose pixels a table locates, to `[square, point, C]`."""

    side: int
    lanes: int

    def emit(self, b: Builder) -> None:
        points, channels = (self.side + 2) ** 2, b.integer("columns")
        x, y = b.pointer("x", FLOAT32), b.pointer("y", FLOAT32)
        for square in b.range(*block(b, "rows", b.task)):
            pixels, spectrum = b.pointer("pixels") + square * points, y + square * points * channels
            for channel in vectors(b, b.constant(0), channels, self.lanes):
                values = [(x + channel).load(pixels[n], self.lanes) for n in range(points)]
                for n, value in enumerate(_transform(matrices(self.side)[0], values)):
                    (spectrum + channel).store(channels * n, value)


@dataclass(frozen=True)
class OutOfWinograd(Kernel):
    """Transforms a block of squares back, and applies the epilogue.

    A table gives the output's row for each pixel of each square, or -1 beyond the image.
    """

    side: int
    lanes: int
    epilogue: Epilogue

    def emit(self, b: Builder) -> None:
        points, pixels, lanes = (self.side + 2) ** 2, self.side**2, self.lanes
        x, channels, output = b.pointer("x", FLOAT32), b.integer("columns"), self.epilogue.start(b)
        strip, width = b.array(FLOAT32, pixels * STRIP), channels.at_most(STRIP)
        for square in b.range(*block(b, "rows", b.task)):
            for start in b.range(0, channels, STRIP):
                first = start.at_most(channels - width)
                spectrum = x + (square * points * channels + first)
                for c in vectors(b, b.constant(0), width, lanes):
                    values = [(spectrum + c).load(channels * n, lanes) for n in range(points)]
                    for n, value in enumerate(_transform(matrices(self.side)[2], values)):
                        strip.store(c + n * STRIP, value)
                for n in b.range(0, pixels):
                    row = b.pointer("pixels")[square * pixels + n]
                    with b.when(row >= 0):
                        output_row = output.at(row)
                        for c in vectors(b, b.constant(0), width, lanes):
                            output_row.store(first + c, lanes, strip.load(n * STRIP + c, lanes))
