"""Composite ops that draw from `ipu.random`. Each is a pure function of its uint64 seed."""

import math

import numpy as np
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, result_def

from ...target.dtypes import BOOL, FLOAT32, finite_range, kind
from ..attributes import DTypeAttr, Ints, Real
from ..base import require
from ..types import Spec, spec_of
from .builder import GraphBuilder, Tensor
from .expansion import CompositeOp, float_spec
from .random import RandomOp


def _require_seed(seed: SSAValue) -> None:
    spec = spec_of(seed)
    require(spec == ((), np.dtype(np.uint64)), f"the seed must be a ui64 scalar, not {spec}")


class _DrawOp(CompositeOp):
    """An op that draws a tensor of random floats from a seed."""

    seed = operand_def()
    result = result_def()
    shape = prop_def(Ints)
    dtype = prop_def(DTypeAttr, default_value=DTypeAttr(FLOAT32))

    def infer(self) -> list[Spec]:
        spec = Spec(self.shape.data, self.dtype.data)
        _require_seed(self.seed)
        require(min(spec.shape, default=0) >= 0, "an extent cannot be negative")
        require(kind(spec.dtype) == "f", f"expected floats, not {spec}")
        return [spec]


@irdl_op_definition
class RandomUniformOp(_DrawOp):
    """Random numbers, uniform on [low, high). The bounds are first rounded to `dtype`."""

    name = "ipu.random_uniform"
    low = prop_def(Real, default_value=Real(0.0))
    high = prop_def(Real, default_value=Real(1.0))

    def infer(self) -> list[Spec]:
        specs, low, high = super().infer(), self.low.data, self.high.data
        lowest, highest = finite_range(self.dtype.data)
        valid = lowest <= low <= high <= highest and high - low <= finite_range(FLOAT32)[1]
        require(valid, f"cannot draw {specs[0]} between {low} and {high}")
        return specs

    def expand(self, graph: GraphBuilder, seed: Tensor) -> Tensor:
        low, high = (np.asarray(bound.data, self.dtype.data) for bound in (self.low, self.high))
        unit = graph.op(RandomOp, seed, shape=self.shape, distribution="uniform")
        drawn = (unit * (float(high) - float(low)) + float(low)).astype(low.dtype)
        return drawn.minimum(np.asarray(np.nextafter(high, low)))  # rounding can reach `high`


@irdl_op_definition
class RandomNormalOp(_DrawOp):
    """Random numbers, normal with this `mean` and the standard deviation `scale`."""

    name = "ipu.random_normal"
    mean = prop_def(Real, default_value=Real(0.0))
    scale = prop_def(Real, default_value=Real(1.0))

    def infer(self) -> list[Spec]:
        valid = math.isfinite(self.mean.data) and 0 <= self.scale.data < math.inf
        require(valid, "the mean and the scale must be finite, and the scale not negative")
        return super().infer()

    def expand(self, graph: GraphBuilder, seed: Tensor) -> Tensor:
        standard = graph.op(RandomOp, seed, shape=self.shape, distribution="normal")
        return (standard * self.scale.data + self.mean.data).astype(self.dtype.data)


@irdl_op_definition
class DropoutOp(CompositeOp):
    """`x * mask / (1 - ratio)`, and the mask, which is true with the probability 1 - ratio."""

    name = "ipu.dropout"
    input = operand_def()
    seed = operand_def()
    result = result_def()
    mask = result_def()
    ratio = prop_def(Real, default_value=Real(0.5))

    def infer(self) -> list[Spec]:
        spec = float_spec(self.input)
        _require_seed(self.seed)
        require(0 <= self.ratio.data < 1, f"the ratio must be in [0, 1), not {self.ratio.data}")
        return [spec, Spec(spec.shape, BOOL)]

    def expand(self, graph: GraphBuilder, x: Tensor, seed: Tensor) -> list[Tensor]:
        ratio = self.ratio.data
        if ratio == 0:
            return [x, graph.full(x.shape, True, BOOL)]
        mask = graph.op(RandomOp, seed, shape=x.shape, distribution="uniform") >= ratio
        return [(x.widen() * mask.where(1 / (1 - ratio), 0.0)).astype(x.dtype), mask]


__all__ = ["DropoutOp", "RandomNormalOp", "RandomUniformOp"]
