"""Matrix products, convolutions and pools."""

from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def
from xdsl.utils.exceptions import VerifyException

from ...codelets.window import Window
from ...target.dtypes import FLOAT16, FLOAT32, Shape, kind
from ..attributes import DTypeAttr, Int, Ints, Real, Text
from ..base import require
from ..types import Spec, spec_of
from .base import PureOp, require_same_dtype
from .elementwise import broadcast_shapes
from .plan import PlanAttr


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


class ProductOp(PureOp):
    """A sum of products, which the planner lays over the tiles.

    `partials` is the type that float16 operands accumulate in, float32 by default. `memory_share`
    bounds the temporaries, as a share of each tile.
    """

    lhs = operand_def()
    rhs = operand_def()
    partials = opt_prop_def(DTypeAttr)
    memory_share = opt_prop_def(Real)
    plan = opt_prop_def(PlanAttr)

    def check_product(self) -> None:
        require_same_dtype(self.lhs, self.rhs)
        require(kind(spec_of(self.lhs).dtype) != "b", "cannot multiply booleans")
        if self.partials is not None:
            require(self.partials.data in (FLOAT16, FLOAT32), "partials must be f16 or f32")
        if self.memory_share is not None:
            require(0 <= self.memory_share.data <= 1, "memory_share must be between 0 and 1")


@irdl_op_definition
class MatMulOp(ProductOp):
    """`[..., M, K]` times `[..., K, N]`. The leading axes broadcast."""

    name = "ipu.matmul"

    def infer(self) -> list[Spec]:
        self.check_product()
        (lhs, dtype), (rhs, _) = spec_of(self.lhs), spec_of(self.rhs)
        valid = min(len(lhs), len(rhs)) >= 2 and lhs[-1] == rhs[-2]
        require(valid, f"cannot multiply {list(lhs)} by {list(rhs)}")
        return [Spec((*broadcast_shapes(lhs[:-2], rhs[:-2]), lhs[-2], rhs[-1]), dtype)]


@irdl_op_definition
class ConvOp(ProductOp):
    """`[N, C, *field]` with weights `[M, C / groups, *kernel]`. Any border is an `ipu.pad`."""

    name = "ipu.conv"
    strides = prop_def(Ints)
    dilations = prop_def(Ints)
    groups = prop_def(Int, default_value=Int(1))

    @property
    def window(self) -> Window:
        return _window(spec_of(self.rhs).shape[2:], self.strides, self.dilations)

    def infer(self) -> list[Spec]:
        self.check_product()
        (x, dtype), (w, _), groups = spec_of(self.lhs), spec_of(self.rhs), self.groups.data
        require(
            len(x) == len(w) >= 3 and groups > 0 and x[1] == w[1] * groups and w[0] % groups == 0,
            f"weights {list(w)} in {groups} groups do not suit an input of {list(x)}",
        )
        return [Spec((x[0], w[0], *_output_field(self.window, x[2:])), dtype)]


@irdl_op_definition
class PoolOp(PureOp):
    """The max or the sum (`add`) of each window of `[N, C, *field]`. A border is an `ipu.pad`."""

    name = "ipu.pool"
    input = operand_def()
    combiner = prop_def(Text)
    kernel = prop_def(Ints)
    strides = prop_def(Ints)
    dilations = prop_def(Ints)

    @property
    def window(self) -> Window:
        return _window(self.kernel.data, self.strides, self.dilations)

    def infer(self) -> list[Spec]:
        shape, dtype = spec_of(self.input)
        require(self.combiner.data in ("max", "add"), "the combiner must be max or add")
        require(len(shape) >= 3, f"expected a batch, channels and a field, not {list(shape)}")
        return [Spec((*shape[:2], *_output_field(self.window, shape[2:])), dtype)]


OPS = (MatMulOp, ConvOp, PoolOp)
