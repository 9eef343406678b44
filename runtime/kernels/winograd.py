"""The calls of a convolution by Winograd's method, and the steps that tell whether it may serve."""

import math
from dataclasses import replace

import numpy as np

from ...codelets.conv import winograd
from ...codelets.window import Window
from ...target.dtypes import BOOL, FLOAT32, INT64, Array, Shape
from .calls import Arguments, Call, bind_epilogue, block_size, ceil_div, lanes_for
from .code.winograd import IntoWinograd, OutOfWinograd
from .plan import Plan, apply
from .steps import Derived, Product, Step
from .tensors import Tensor

_TRANSFORM_WORK = 4
"""The cycles for one vector at one point."""


def side_for(core: Product) -> int | None:
    """Returns the side of the squares in which `core` is fastest, or None for a direct sum."""
    is_plain = core.dtype.kind == "f" and not core.rounding and core.w.is_constant
    if core.convolution is None or not is_plain:
        return None
    (image, window, _), field = core.convolution, core.x.shape[2:4]
    weights = (*core.w.shape[:1], *window.kernel, image.shape[-1], core.w.shape[-1])
    return winograd.square_side(window, weights, image.shape[0], field)


def transformed_weights(plan: Plan, w: Tensor, side: int) -> Tensor:
    """Returns the constant `[1, 9 C, O]` in Winograd's domain, as `[point, C, O]`."""
    matrix = Tensor.of(winograd.weight_matrix(side)[None])
    _, points, taps = matrix.shape
    flat = plan.reshape(w, 1, taps, w.size // taps)
    y = Tensor.empty((1, points, flat.shape[-1]), FLOAT32)
    y = replace(y, buffer=Derived(Step(y, Product(matrix, flat, 1, FLOAT32))))
    return plan.reshape(y, points, w.shape[1] // taps, w.shape[2])


def suits_input(plan: Plan, image: Tensor) -> Tensor:
    """Returns whether the windows of each image `[N, *field, 1, C]` are finite and alike."""
    energy = plan.reduce("add", apply("mul", image, image), [-1]).transpose(range(4))
    window = Window((3, 3), (1, 1), (1, 1))
    windows = plan.reduce(
        "add", energy.slide(window, window.output_field(image.shape[1:3])), [3, 4]
    )
    highest, lowest = (plan.reduce(extreme, windows, [1, 2]) for extreme in ("max", "min"))
    margin = apply("sub", lowest, apply("div", highest, winograd.MAX_CONTRAST**2))
    return plan.compute(apply("greater", plan.reduce("min", margin, [0]), 0), BOOL)


def _pixels(batch: int, field: Shape, side: int, span: int) -> list[Array]:
    """Returns the image, line and column of the `span` by `span` pixels of each square."""
    squares = (batch, *(ceil_div(extent, side) for extent in field), span, span)
    image, line, column, i, j = np.indices(squares, INT64, sparse=True)
    return list(np.broadcast_arrays(image, line * side + i, column * side + j))


def _call(kernel: IntoWinograd | OutOfWinograd, arguments: Arguments, spectrum: Tensor) -> Call:
    squares, _, channels = spectrum.shape
    work = spectrum.size // kernel.lanes * _TRANSFORM_WORK
    height = block_size(squares, work)
    arguments |= {"rows": squares, "rows.block": height, "columns": channels}
    return Call(kernel, arguments, ceil_div(squares, height), work)


def input_call(image: Tensor, field: Shape, side: int, register: int) -> tuple[Call, Tensor]:
    """Returns the call that transforms an image, and its result `[square, point, C]`."""
    batch, *_, channels = image.shape
    # A square that overhangs the image repeats its edge, which no output within it depends on.
    places = zip(_pixels(batch, field, side, side + 2), image.shape, image.strides, strict=False)
    pixels = np.sum([np.minimum(index, n - 1) * stride for index, n, stride in places], 0)
    spectrum = Tensor.empty((math.prod(pixels.shape[:3]), (side + 2) ** 2, channels), FLOAT32)
    kernel = IntoWinograd(side, lanes_for(channels, register))
    return _call(kernel, {"x": image, "pixels": pixels, "y": spectrum}, spectrum), spectrum


def output_call(step: Step, spectrum: Tensor, shape: Shape, side: int, register: int) -> Call:
    """Returns the call that finishes `step`, whose rows are `shape`, from `[square, point, O]`."""
    (batch, height, width), columns = shape, spectrum.shape[-1]
    image, line, column = _pixels(batch, (height, width), side, side)
    rows = np.where(
        (line < height) & (column < width), (image * height + line) * width + column, -1
    )
    arguments: Arguments = {"x": spectrum, "pixels": rows}
    epilogue = bind_epilogue(arguments, step, math.prod(shape), columns)
    return _call(OutOfWinograd(side, lanes_for(columns, register), epilogue), arguments, spectrum)
