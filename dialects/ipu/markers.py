"""Identities that speak to `ipu-differentiate`, which removes them."""

from xdsl.irdl import irdl_op_definition, operand_def, prop_def, traits_def

from ..attributes import Text
from ..traits import SupportsFloat16
from ..types import Spec, spec_of
from .base import PureOp


class MarkerOp(PureOp):
    input = operand_def()
    traits = traits_def(SupportsFloat16())

    def infer(self) -> list[Spec]:
        return [spec_of(self.input)]


@irdl_op_definition
class DetachOp(MarkerOp):
    """No gradient flows through it."""

    name = "ipu.detach"


@irdl_op_definition
class TapOp(MarkerOp):
    """Names an inner tensor, so that its gradient can be asked for."""

    name = "ipu.tap"
    tensor = prop_def(Text)


__all__ = ["DetachOp", "MarkerOp", "TapOp"]
