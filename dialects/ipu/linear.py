"""Matrix products, convolutions and pools."""

import math
from abc import abstractmethod
from typing import NamedTuple

from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def, traits_def
from xdsl.utils.exceptions import VerifyException

from ...codelets.conv.base import MAX_LOG2_SCALE
from ...codelets.window import Window
from ...target.dtypes import FLOAT16, FLOAT32, DType, Shape, compute_dtype, is_quarter, kind
from ...utils.memo import memoised
from ..attributes import DTypeAttr, Int, Ints, Real, Text
from ..base import require
from ..module import target_of
from ..traits import SupportsFloat16
from ..types import Spec, spec_of
from .base import PureOp, require_same_dtype
from .elementwise import broadcast_shapes
from .plan import PlanAttr
from .product import Product
from .serialisation import SerialisationAttr


def _window(kernel: Shape, strides: Ints, dilations: Ints) -> Window:
    try:
        return Window(kernel, strides.data, dilations.data)
    except ValueError as error:
        raise VerifyException(str(error)) from None


def _output_field(window: Window, field: Shape) -> Shape:
    require(len(field) == window.rank, f"a {window.rank}-d window cannot slide over {list(field)}")
    output = window.output_field(field)
    require(
        min(output, default=1) >= 1,
        f"a window that spans {list(window.spans)} does not fit in the field {list(field)}",
    )
    return output


@memoised
def _batch_axes(shape: Shape, lhs: Shape, rhs: Shape) -> tuple[Shape, Shape, Shape]:
    """`MatMulOp.batch_axes`, from the leading extents of the result and the operands."""
    lhs, rhs = (1,) * len(shape) + lhs, (1,) * len(shape) + rhs
    lacking = [(lhs[a - len(shape)] != n, rhs[a - len(shape)] != n) for a, n in enumerate(shape)]
    shared, of_lhs, of_rhs = (
        tuple(axis for axis, lacks in enumerate(lacking) if lacks == which)
        for which in ((False, False), (False, True), (True, False))
    )
    return shared, of_lhs, of_rhs


class ProductAxis(NamedTuple):
    """Where an axis of a product lies in each tensor, counted from the end. None if absent."""

    lhs: int | None
    rhs: int | None
    result: int | None


class ProductOp(PureOp):
    """A matrix product or a convolution, which the planner divides among the tiles.

    `partials` is the type that float16 operands accumulate in, float32 by default. `memory_share`
    bounds the temporaries, as a share of each tile. With `to = f32`, the float32 sums of float16
    operands are the result, and are not rounded. With `log2_scale`, the matrix engine multiplies
    float8 operands, and each product by two to that power. Partials and result are then float16.
    """

    lhs = operand_def()
    rhs = operand_def()
    partials = opt_prop_def(DTypeAttr)
    to = opt_prop_def(DTypeAttr)
    log2_scale = opt_prop_def(Int)
    memory_share = opt_prop_def(Real)
    plan = opt_prop_def(PlanAttr)
    traits = traits_def(SupportsFloat16())

    @property
    @abstractmethod
    def product(self) -> Product:
        """The sizes and types of the op, in the form that the planner takes."""

    @property
    @abstractmethod
    def channel_axes(self) -> tuple[int, int]:
        """The axis of the output channels in `rhs` and in the result, counted from the end."""

    @property
    def output_channels(self) -> ProductAxis:
        return ProductAxis(None, *self.channel_axes)

    @property
    def outer_axes(self) -> tuple[ProductAxis, ...]:
        """The axes that the result shares with one operand alone, the output channels first."""
        return (self.output_channels,)

    def memory_share_or(self, default: float) -> float:
        """Returns the op's own `memory_share`, or else `default`."""
        return default if self.memory_share is None else self.memory_share.data

    @property
    def accumulator(self) -> DType:
        """The type in which the products are summed."""
        dtype = spec_of(self.lhs).dtype
        if self.log2_scale is not None:
            return FLOAT16
        return self.partials.data if self.partials and dtype == FLOAT16 else compute_dtype(dtype)

    @property
    def keeps_partials(self) -> bool:
        """Whether the result has the partials' type, and not the operands'."""
        return self.to is not None or self.log2_scale is not None

    @property
    def result_dtype(self) -> DType:
        return self.accumulator if self.keeps_partials else spec_of(self.lhs).dtype

    def verify_(self) -> None:
        super().verify_()
        if self.plan is not None:
            try:
                self.product.check(self.plan.data, target_of(self))
            except ValueError as error:
                raise VerifyException(f"the plan does not suit: {error}") from None

    def check_product(self) -> None:
        """Verifies the operands' element types and the properties that all products have."""
        require_same_dtype(self.lhs, self.rhs)
        require(kind(spec_of(self.lhs).dtype) != "b", "cannot multiply booleans")
        if self.partials is not None:
            require(self.partials.data in (FLOAT16, FLOAT32), "partials must be f16 or f32")
        if self.to is not None:
            is_wide = self.partials is not None and self.partials.data == self.to.data == FLOAT32
            valid = is_wide and spec_of(self.lhs).dtype == FLOAT16
            require(valid, "to must be f32, and needs f16 operands and partials = f32")
        if self.log2_scale is not None:
            is_float8 = is_quarter(spec_of(self.lhs).dtype) and self.partials is None
            require(is_float8, "log2_scale needs f8E4M3FNUZ or f8E5M2FNUZ operands and no partials")
            require(abs(self.log2_scale.data) <= MAX_LOG2_SCALE, "log2_scale is out of range")
        if self.memory_share is not None:
            require(0 <= self.memory_share.data <= 1, "memory_share must be between 0 and 1")


_MATMUL_AXES = {
    "input_channels": ProductAxis(-2, None, -2),
    "reducing_dim": ProductAxis(-1, -2, None),
}
"""The axes M and K of a matrix product, by PopART's names."""


@irdl_op_definition
class MatMulOp(ProductOp):
    """Multiplies `[..., M, K]` by `[..., K, N]`. The leading axes broadcast."""

    name = "ipu.matmul"
    serialise = opt_prop_def(SerialisationAttr)

    @property
    def channel_axes(self) -> tuple[int, int]:
        return -1, -1

    @property
    def outer_axes(self) -> tuple[ProductAxis, ...]:
        return self.output_channels, _MATMUL_AXES["input_channels"]

    @property
    def serial_axis(self) -> ProductAxis:
        """The axis that `serialise` cuts."""
        assert self.serialise is not None
        return _MATMUL_AXES.get(self.serialise.data.mode, self.output_channels)

    @property
    def batch_axes(self) -> tuple[Shape, Shape, Shape]:
        """The result's leading axes that both operands have, only the left, and only the right."""
        return _batch_axes(*[spec_of(x).shape[:-2] for x in (self.result, self.lhs, self.rhs)])

    @property
    def product(self) -> Product:
        shape, dtype = spec_of(self.result).shape, spec_of(self.lhs).dtype
        groups, rows, columns = (math.prod(shape[a] for a in axes) for axes in self.batch_axes)
        sizes = groups, rows * shape[-2], (), spec_of(self.lhs).shape[-1], columns * shape[-1]
        return Product(dtype, self.accumulator, *sizes, Window(), self.keeps_partials)

    def infer(self) -> list[Spec]:
        self.check_product()
        lhs, rhs, dtype = spec_of(self.lhs).shape, spec_of(self.rhs).shape, self.result_dtype
        valid = min(len(lhs), len(rhs)) >= 2 and lhs[-1] == rhs[-2]
        if not valid:
            require(False, f"cannot multiply {list(lhs)} by {list(rhs)}")
        if self.serialise is not None:
            mode, factor = self.serialise.data.mode, self.serialise.data.factor
            extent = {"input_channels": lhs[-2], "reducing_dim": lhs[-1]}.get(mode, rhs[-1])
            divides = factor > 0 and extent % factor == 0
            require(divides, f"the factor {factor} does not divide the {extent} of {mode}")
            require(self.plan is None, "a serialised product cannot have a plan: its pieces do")
        return [Spec((*broadcast_shapes(lhs[:-2], rhs[:-2]), lhs[-2], rhs[-1]), dtype)]


@irdl_op_definition
class ConvOp(ProductOp):
    """Convolves `[N, C, *field]` with weights `[M, C / groups, *kernel]`, without padding."""

    name = "ipu.conv"
    strides = prop_def(Ints)
    dilations = prop_def(Ints)
    groups = prop_def(Int, default_value=Int(1))

    @property
    def channel_axes(self) -> tuple[int, int]:
        rank = len(spec_of(self.rhs).shape)
        return -rank, 1 - rank

    @property
    def window(self) -> Window:
        return _window(spec_of(self.rhs).shape[2:], self.strides, self.dilations)

    @property
    def product(self) -> Product:
        (batch, channels, *field), dtype = spec_of(self.result).shape, spec_of(self.lhs).dtype
        groups, inputs = self.groups.data, spec_of(self.rhs).shape[1]
        sizes = groups, batch, tuple(field), inputs, channels // groups
        return Product(dtype, self.accumulator, *sizes, self.window, self.keeps_partials)

    def infer(self) -> list[Spec]:
        self.check_product()
        x, w, groups = spec_of(self.lhs).shape, spec_of(self.rhs).shape, self.groups.data
        require(
            len(x) == len(w) >= 3 and groups > 0 and x[1] == w[1] * groups and w[0] % groups == 0,
            f"weights {list(w)} in {groups} groups do not suit an input of {list(x)}",
        )
        return [Spec((x[0], w[0], *_output_field(self.window, x[2:])), self.result_dtype)]


@irdl_op_definition
class PoolOp(PureOp):
    """The max or the sum (`add`) of each window of `[N, C, *field]`, without padding."""

    name = "ipu.pool"
    input = operand_def()
    combiner = prop_def(Text)
    kernel = prop_def(Ints)
    strides = prop_def(Ints)
    dilations = prop_def(Ints)
    traits = traits_def(SupportsFloat16())

    @property
    def window(self) -> Window:
        return _window(self.kernel.data, self.strides, self.dilations)

    def infer(self) -> list[Spec]:
        shape, dtype = spec_of(self.input)
        require(self.combiner.data in ("max", "add"), "the combiner must be max or add")
        require(len(shape) >= 3, f"expected a batch, channels and a field, not {list(shape)}")
        return [Spec((*shape[:2], *_output_field(self.window, shape[2:])), dtype)]


__all__ = ["ConvOp", "MatMulOp", "PoolOp", "ProductAxis", "ProductOp"]
