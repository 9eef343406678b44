"""The op that widens codes which are stored several to a byte."""

from xdsl.irdl import irdl_op_definition, operand_def, prop_def

from ...codelets.bits import CODES, codes_per_byte
from ...target.dtypes import FLOAT32, UINT8
from ..attributes import Text
from ..base import require
from ..types import Spec, spec_of
from .base import PureOp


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


__all__ = ["UnpackOp"]
