"""Ops on raw bits: random numbers, what draws them, and one type read as another."""

from typing import get_args

from xdsl.irdl import irdl_op_definition, operand_def, prop_def

from ...codelets.bits import SEED, Distribution, reinterpret
from ...target.dtypes import FLOAT32, Array, DType, kind
from ..attributes import DTypeAttr, Int, Ints, Real, Text
from ..base import require
from ..literals import from_literal
from ..types import Spec, spec_of
from .base import PureOp


def _require_seed(seed: Spec) -> None:
    require(seed == ((), SEED), f"the seed must be a uint64 scalar, not {seed}")


@irdl_op_definition
class RandomOp(PureOp):
    """Random float32 numbers, uniform in [0, 1) or standard normal.

    An element is a hash of the seed and its flat index, and so does not depend on the tiles.
    """

    name = "ipu.random"
    seed = operand_def()
    shape = prop_def(Ints)
    distribution = prop_def(Text, default_value=Text("uniform"))

    @property
    def draws_from(self) -> Distribution:
        """`distribution`, as the literal type that the codelet takes."""
        return from_literal(self.distribution.data, Distribution)

    def infer(self) -> list[Spec]:
        _require_seed(spec_of(self.seed))
        known = get_args(Distribution)
        require(self.distribution.data in known, f"the distribution must be {' or '.join(known)}")
        require(min(self.shape.data, default=0) >= 0, "an extent cannot be negative")
        return [Spec(self.shape.data, FLOAT32)]


@irdl_op_definition
class StochasticCastOp(PureOp):
    """Rounds float32 to a neighbour in float16 or bfloat16, by chances that are right on average.

    An element goes up if that of an `ipu.random` from `seed + salt` lies below its fraction.
    """

    name = "ipu.stochastic_cast"
    input = operand_def()
    seed = operand_def()
    to = prop_def(DTypeAttr)
    salt = prop_def(Int, default_value=Int(0))

    def infer(self) -> list[Spec]:
        _require_seed(spec_of(self.seed))
        (shape, dtype), to = spec_of(self.input), self.to.data
        require(dtype == FLOAT32 and rounds_stochastically(to), f"cannot round {dtype} to {to}")
        require(0 <= self.salt.data < 2**63, "the salt must be from 0 to 2^63")
        return [Spec(shape, to)]


@irdl_op_definition
class DropOp(PureOp):
    """`input * scale` where an `ipu.random` from `seed` reaches `ratio`, and else `input * 0`."""

    name = "ipu.drop"
    input = operand_def()
    seed = operand_def()
    ratio = prop_def(Real)
    scale = prop_def(Real)

    def infer(self) -> list[Spec]:
        _require_seed(spec_of(self.seed))
        spec = spec_of(self.input)
        require(kind(spec.dtype) == "f", f"expected floats, not {spec}")
        return [spec]


def rounds_stochastically(dtype: DType) -> bool:
    """Whether a cast to `dtype` can round by chance, as one to float16 or bfloat16 can."""
    return kind(dtype) == "f" and dtype.itemsize == 2


@irdl_op_definition
class BitCastOp(PureOp):
    """The same bits, as another type of the same size. As a bool, any byte but 0 is true."""

    name = "ipu.bit_cast"
    input = operand_def()
    to = prop_def(DTypeAttr)

    def infer(self) -> list[Spec]:
        (shape, dtype), to = spec_of(self.input), self.to.data
        require(dtype.itemsize == to.itemsize, f"{dtype} and {to} differ in size")
        return [Spec(shape, to)]

    def evaluate(self, *operands: Array) -> Array:
        return reinterpret(operands[0], self.to.data)


__all__ = ["BitCastOp", "DropOp", "RandomOp", "StochasticCastOp"]
