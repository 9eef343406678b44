"""The ops that read quantised codes as they are stored."""

import math

from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, opt_prop_def, prop_def
from xdsl.utils.exceptions import VerifyException

from ...codelets.bits import CODES, codes_per_byte
from ...codelets.packed_product import PackedProduct, codes_in_byte, storage_of
from ...codelets.window import Window
from ...target.dtypes import FLOAT32, UINT8
from ..attributes import Int, Real, Text
from ..base import require
from ..module import target_of
from ..types import Spec, spec_of
from .base import PureOp
from .plan import PlanAttr
from .product import Product


@irdl_op_definition
class UnpackOp(PureOp):
    """The values of the `codes` in each byte, lowest bits first, along a new last axis.

    The result is float32. It is never folded, so that a weight stays packed.
    """

    name = "ipu.unpack"
    input = operand_def()
    codes = prop_def(Text)

    def infer(self) -> list[Spec]:
        spec = spec_of(self.input)
        require(spec.dtype == UINT8, f"expected bytes, not {spec}")
        require(self.codes.data in CODES, f"the codes must be one of {', '.join(CODES)}")
        return [Spec((*spec.shape, codes_per_byte(self.codes.data)), FLOAT32)]


@irdl_op_definition
class PackedMatMulOp(PureOp):
    """Multiplies `[M, K]` by N rows of weights that are quantised in B blocks, giving `[M, N]`.

    `data` is `[N, B, bytes]`, and a weight is `(code - zero) * scale`. `scales` and any float32
    `zeros` are `[N, B, 1]`. The blocks may reach past K. Every operand may have a first axis of
    groups. The sums are float32, and the result has the type of `input`.
    """

    name = "ipu.packed_matmul"
    input = operand_def()
    data = operand_def()
    scales = operand_def()
    zeros = opt_operand_def()
    codes = prop_def(Text)
    zero = opt_prop_def(Int)
    """The zero point of all blocks, in place of `zeros`."""
    memory_share = opt_prop_def(Real)
    plan = opt_prop_def(PlanAttr)

    @property
    def block(self) -> int:
        """The number of weights that share a scale."""
        return spec_of(self.data).shape[-1] * codes_in_byte(self.codes.data)

    @property
    def product(self) -> Product:
        """The sizes and types of the op, with a block for each input channel."""
        (*groups, rows, _), dtype = spec_of(self.input)
        outputs, blocks = spec_of(self.data).shape[-3:-1]
        return Product(dtype, FLOAT32, math.prod(groups), rows, (), blocks, outputs, Window())

    def memory_share_or(self, default: float) -> float:
        """Returns the op's own `memory_share`, or else `default`."""
        return default if self.memory_share is None else self.memory_share.data

    def vertex(self, engine: bool = False) -> PackedProduct:
        """Returns the codelet for the op's types, or raises ValueError if there is none."""
        dtype, scales = spec_of(self.input).dtype, spec_of(self.scales).dtype
        zero = None if self.zero is None else self.zero.data
        return PackedProduct(dtype, self.codes.data, scales, engine, zero)

    def infer(self) -> list[Spec]:
        x, data, *shared = map(spec_of, self.operands)
        try:
            self.vertex()
        except ValueError as error:
            raise VerifyException(str(error)) from None
        require((self.zero is None) != (self.zeros is None), "expected either zero or zeros")
        require(data.dtype == storage_of(self.codes.data), f"{data} cannot hold {self.codes.data}")
        suits = len(x.shape) == len(data.shape) - 1 in (2, 3) and x.shape[:-2] == data.shape[:-3]
        suits = (
            suits and min(x.shape + data.shape) > 0 and x.shape[-1] <= data.shape[-2] * self.block
        )
        require(suits, f"cannot multiply {list(x.shape)} by codes of {list(data.shape)}")
        each = (*data.shape[:-1], 1)
        fits = shared[0].shape == each and shared[1:] in ([], [Spec(each, FLOAT32)])
        require(fits, f"the scales and any float32 zeros must be {list(each)}")
        return [Spec((*x.shape[:-1], data.shape[-3]), x.dtype)]

    def verify_(self) -> None:
        super().verify_()
        if self.plan is None:
            return
        plan = self.plan.data
        is_plain = plan.vertex in ("hmac", "1x1") and not (plan.swap or plan.expand or plan.units)
        is_plain = is_plain and (plan.serial == 1 or plan.serial_axis == "rows")
        require(is_plain, "the plan must be a plain hmac or 1x1, and serial only in its rows")
        try:
            self.product.check(plan, target_of(self))
        except ValueError as error:
            raise VerifyException(f"the plan does not suit: {error}") from None


__all__ = ["PackedMatMulOp", "UnpackOp"]
