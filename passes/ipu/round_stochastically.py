"""The `ipu-round-stochastically` pass."""

import math
import warnings
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint

from ...codelets.bits import SEED
from ...dialects import ipu
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.ipu.constants import blob_of, float_limits
from ...dialects.module import Node, replicas_of
from ...dialects.origins import stepped_weight
from ...dialects.types import spec_of
from ...errors import CompileWarning
from ...target.dtypes import FLOAT32, INT32, DType, kind
from ..optimizers import origin_in_step
from ..rewriting import replace_op

_SALT = 0x5352
_EXPONENT = 0x7F800000


def rounds_stochastically(dtype: DType) -> bool:
    """Whether the pass makes casts to `dtype` round by chance: float16 and bfloat16."""
    return kind(dtype) == "f" and dtype.itemsize == 2


def _narrows(op: object) -> bool:
    if not isinstance(op, ipu.CastOp) or blob_of(op.input) is not None:
        return False
    return spec_of(op.input).dtype == FLOAT32 and rounds_stochastically(op.to.data)


def _rounded(x: Tensor, seed: Tensor, dtype: DType) -> Tensor:
    """Returns `x` as one of its neighbours in `dtype`, by chances that make it right on average."""
    graph, limits = x.builder, float_limits(dtype)
    exponent = graph.op(ipu.BitCastOp, x, to=INT32).map("and", _EXPONENT)
    power = graph.op(ipu.BitCastOp, exponent, to=FLOAT32)
    greatest = 2.0 ** math.floor(math.log2(limits.largest))
    gap = power.map("clip", limits.smallest_normal, greatest) * limits.epsilon
    gaps = x.map("strict_div", gap)
    below, chance = gaps.map("floor"), graph.op(ipu.RandomOp, seed, shape=x.shape)
    return ((chance < gaps - below).where(below + 1, below) * gap).astype(dtype)


@dataclass(frozen=True)
class IpuRoundStochastically(ModulePass):
    """Makes each cast from float32 to float16 or bfloat16 round by chance, to be right on average.

    Updates too small for such a weight's last place then still add up. The numbers follow from
    the program's seed and not from the tiles, and the optimizer's are the same on all replicas.
    """

    name = "ipu-round-stochastically"

    stochastic_rounding: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not self.stochastic_rounding:
            return
        if not (casts := [x for x in op.walk() if isinstance(x, ipu.CastOp) and _narrows(x)]):
            message = "stochastic_rounding has no effect: nothing is cast from float32 to 16 bits"
            warnings.warn(message, CompileWarning, 2)
        seeds: dict[bool, Tensor] = {}
        for number, cast in enumerate(casts):
            if (is_step := stepped_weight(cast) is not None) not in seeds:
                seeds[is_step] = self._seed(op, is_step)
            graph = GraphBuilder.before(cast)
            seed = graph.tensor(seeds[is_step].value) + graph.constant(np.array(number, SEED))
            replace_op(cast, [_rounded(graph.tensor(cast.input), seed, cast.to.data).value])

    def _seed(self, module: ModuleOp, is_step: bool) -> Tensor:
        location, attributes = origin_in_step() if is_step else (Node("", "Seed").location(), None)
        graph = GraphBuilder(InsertPoint.at_start(module.body.block), location, attributes)
        seed, replicas = graph.seed(_SALT + is_step), replicas_of(module)
        if is_step and replicas > 1:
            return graph.op(ipu.ReplicatedAllReduceOp, seed, operator="max", replicas=replicas)
        return seed
