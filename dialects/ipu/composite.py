"""The composite ops of arithmetic and shape."""

from itertools import accumulate, pairwise

from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    var_result_def,
)

from ...target.dtypes import FLOAT16, FLOAT32, INT32, finite_range, kind
from ..attributes import DTypeAttr, Int, Ints, Real
from ..base import require
from ..types import Spec, spec_of
from .base import require_axis, require_same_dtype
from .builder import GraphBuilder, Tensor
from .elementwise import broadcast_shapes
from .expansion import CompositeOp, require_scalars, scaled
from .linear import MatMulOp
from .serialisation import SerialisationAttr


@irdl_op_definition
class InitOp(CompositeOp):
    """A tensor of zeros."""

    name = "ipu.init"
    result = result_def()
    shape = prop_def(Ints)
    dtype = prop_def(DTypeAttr)

    def infer(self) -> list[Spec]:
        require(min(self.shape.data, default=0) >= 0, "an extent cannot be negative")
        return [Spec(self.shape.data, self.dtype.data)]

    def expand(self, graph: GraphBuilder) -> Tensor:
        return graph.full(self.shape.data, 0, self.dtype.data)


@irdl_op_definition
class SplitOp(CompositeOp):
    """Cuts a tensor along `axis` into consecutive parts of these `sizes`."""

    name = "ipu.split"
    input = operand_def()
    parts = var_result_def()
    axis = prop_def(Int)
    sizes = prop_def(Ints)

    def infer(self) -> list[Spec]:
        (shape, dtype), axis, sizes = spec_of(self.input), self.axis.data, self.sizes.data
        require_axis(axis, len(shape))
        valid = min(sizes, default=-1) >= 0 and sum(sizes) == shape[axis]
        require(valid, f"cannot split an axis of {shape[axis]} into {list(sizes)}")
        return [Spec((*shape[:axis], size, *shape[axis + 1 :]), dtype) for size in sizes]

    def expand(self, graph: GraphBuilder, x: Tensor) -> list[Tensor]:
        bounds = pairwise(accumulate(self.sizes.data, initial=0))
        return [x.along(self.axis.data, slice(start, stop)) for start, stop in bounds]


@irdl_op_definition
class ScaledAddOp(CompositeOp):
    """`lhs * lhs_scale + rhs * rhs_scale`, with scalar scales, rounded once."""

    name = "ipu.scaled_add"
    lhs = operand_def()
    rhs = operand_def()
    lhs_scale = operand_def()
    rhs_scale = operand_def()
    result = result_def()

    def infer(self) -> list[Spec]:
        lhs, rhs = spec_of(self.lhs), spec_of(self.rhs)
        require_scalars(lhs_scale=self.lhs_scale, rhs_scale=self.rhs_scale)
        if not kind(lhs.dtype) == kind(rhs.dtype) == "f":
            require_same_dtype(*self.operands)
        return [Spec(broadcast_shapes(lhs.shape, rhs.shape), lhs.dtype)]

    def expand(self, graph: GraphBuilder, x: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return (scaled(x, a) + scaled(y, b)).astype(x.dtype)


@irdl_op_definition
class IncrementModOp(CompositeOp):
    """The remainder of `x + increment` by `modulus`, as in C: it has the sign of the sum."""

    name = "ipu.increment_mod"
    input = operand_def()
    result = result_def()
    increment = prop_def(Real)
    modulus = prop_def(Real)

    def infer(self) -> list[Spec]:
        spec = spec_of(self.input)
        require(kind(spec.dtype) != "b", f"expected numbers, not {spec}")
        require(self.modulus.data != 0, "the modulus cannot be 0")
        lowest, highest = finite_range(spec.dtype)
        for number in (self.increment.data, self.modulus.data):
            exact = kind(spec.dtype) == "f" or float(number).is_integer()
            require(exact and lowest <= number <= highest, f"{spec} cannot hold {number}")
        return [spec]

    def expand(self, graph: GraphBuilder, x: Tensor) -> Tensor:
        is_short = kind(x.dtype) != "f" and x.dtype.itemsize < INT32.itemsize
        wide = x.astype(INT32) if is_short else x.widen()
        return (wide + self.increment.data).map("fmod", self.modulus.data).astype(x.dtype)


@irdl_op_definition
class MatMulToOp(CompositeOp):
    """An `ipu.matmul` whose sums are rounded straight to `to`, not to the operands' type first."""

    name = "ipu.matmul_to"
    lhs = operand_def()
    rhs = operand_def()
    result = result_def()
    to = prop_def(DTypeAttr)
    partials = opt_prop_def(DTypeAttr)
    memory_share = opt_prop_def(Real)
    serialise = opt_prop_def(SerialisationAttr)

    @property
    def product_options(self) -> dict[str, object]:
        """The properties that are passed on to the `ipu.matmul`."""
        return {name: value for name, value in self.properties.items() if name != "to"}

    def infer(self) -> list[Spec]:
        product = MatMulOp.make(self.operands, **self.product_options)
        try:
            [(shape, dtype)] = product.infer()
        finally:
            product.erase()
        spec = Spec(shape, self.to.data)
        alike = kind(spec.dtype) in ("f" if kind(dtype) == "f" else "iu")
        require(alike, f"a product of {spec_of(self.lhs)} cannot give {spec}")
        return [spec]

    def expand(self, graph: GraphBuilder, lhs: Tensor, rhs: Tensor) -> Tensor:
        to = self.to.data
        half_sums = self.partials is not None and self.partials.data == lhs.dtype == FLOAT16
        if to != lhs.dtype and not half_sums:
            lhs, rhs = (x.astype(FLOAT32 if kind(to) == "f" else to) for x in (lhs, rhs))
        return graph.matmul(lhs, rhs, **self.product_options).astype(to)


__all__ = ["IncrementModOp", "InitOp", "MatMulToOp", "ScaledAddOp", "SplitOp"]
