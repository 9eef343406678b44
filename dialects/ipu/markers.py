"""The ops that only inform `ipu-differentiate`, which then removes them."""

from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    prop_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import Pure

from ...target.dtypes import kind
from ..attributes import Flag, Int, Text
from ..base import require
from ..traits import SupportsFloat16
from ..types import Spec, spec_of
from .base import IpuOp, PureOp


class MarkerOp(PureOp):
    """An op whose result is its first operand, and which only informs differentiation."""

    input = operand_def()
    traits = traits_def(SupportsFloat16())

    def infer(self) -> list[Spec]:
        return [spec_of(self.input)]


@irdl_op_definition
class DetachOp(MarkerOp):
    """An identity through which no gradient flows."""

    name = "ipu.detach"


@irdl_op_definition
class GradientMarkerOp(MarkerOp):
    """A gradient marker: an identity that names an inner tensor whose gradient is asked for."""

    name = "ipu.tap"
    tensor = prop_def(Text)


@irdl_op_definition
class SurrogateOp(MarkerOp):
    """An identity of `input` whose gradient goes to `stand_in`, a tensor of the same shape.

    It gives a formula a derivative of its own. The elements of `stand_in` are never read.
    """

    name = "ipu.surrogate"
    input = operand_def()
    stand_in = operand_def()

    def infer(self) -> list[Spec]:
        spec, other = spec_of(self.input), spec_of(self.stand_in)
        suits = spec.shape == other.shape and kind(spec.dtype) == kind(other.dtype) == "f"
        require(suits, f"expected floats of one shape, not {spec} and {other}")
        return [spec]


@irdl_op_definition
class CotangentsOp(IpuOp):
    """Stand-ins for surrogates, whose gradients go to `sources` by the `ipu.gradient_rule`.

    Without such a rule, it is an error if a gradient arrives. The ops of the rule read the gradient
    of each stand-in in its place. So a gradient is reversed:

        %g = ipu.cotangents %x {rule = 0}
        %y = ipu.surrogate %x, %g
        %dx = ipu.neg %g
        ipu.gradient_rule %dx {rule = 0}
    """

    name = "ipu.cotangents"
    sources = var_operand_def()
    stand_ins = var_result_def()
    rule = prop_def(Int)
    is_linear = prop_def(Flag, default_value=Flag(False))
    """Whether the rule may be given gradients that loss scaling has multiplied."""
    traits = traits_def(Pure())

    def infer(self) -> list[Spec]:
        return list(map(spec_of, self.results))


@irdl_op_definition
class GradientRuleOp(IpuOp):
    """Gives each source of the `ipu.cotangents` with the same `rule` one of `gradients`."""

    name = "ipu.gradient_rule"
    gradients = var_operand_def()
    rule = prop_def(Int)

    def infer(self) -> list[Spec]:
        return []


__all__ = [
    "CotangentsOp",
    "DetachOp",
    "GradientMarkerOp",
    "GradientRuleOp",
    "MarkerOp",
    "SurrogateOp",
]
