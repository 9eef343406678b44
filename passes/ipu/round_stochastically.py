"""The `ipu-round-stochastically` pass."""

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
from ...dialects.module import Node, node_of, replicas_of
from ...dialects.types import spec_of
from ...errors import CompileWarning
from ...target.dtypes import FLOAT16, FLOAT32, INT32
from ..optimizers import OPTIMIZER_OP
from ..rewriting import replace_op

_SALT = 0x5352
_EXPONENT, _LAST_PLACE = 0x7F800000, 2.0**-10
_LEAST_GAP, _GREATEST_GAP = 2.0**-24, 32.0
"""The distances between neighbouring float16 values, from the subnormal to the largest."""


def _narrows(op: object) -> bool:
    if not isinstance(op, ipu.CastOp) or ipu.constant_of(op.input) is not None:
        return False
    return (spec_of(op.input).dtype, op.to.data) == (FLOAT32, FLOAT16)


def _rounded(x: Tensor, seed: Tensor) -> Tensor:
    """Returns `x` as one of its neighbours in float16, by chances that make it right on average."""
    graph = x.builder
    exponent = graph.op(ipu.BitCastOp, x, to=INT32).map("and", _EXPONENT)
    gap = graph.op(ipu.BitCastOp, exponent, to=FLOAT32) * _LAST_PLACE
    gap = gap.map("clip", _LEAST_GAP, _GREATEST_GAP)
    gaps = x.map("strict_div", gap)
    below, chance = gaps.map("floor"), graph.op(ipu.RandomOp, seed, shape=x.shape)
    return ((chance < gaps - below).where(below + 1, below) * gap).astype(FLOAT16)


@dataclass(frozen=True)
class IpuRoundStochastically(ModulePass):
    """Makes each cast from float32 to float16 round by chance, so that it is right on average.

    Updates too small for a float16 weight's last place then still add up. The numbers follow from
    the program's seed and not from the tiles, and the optimizer's are the same on all replicas.
    """

    name = "ipu-round-stochastically"

    stochastic_rounding: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not self.stochastic_rounding:
            return
        if not (casts := [x for x in op.walk() if isinstance(x, ipu.CastOp) and _narrows(x)]):
            message = "stochastic_rounding has no effect: nothing is cast from float32 to float16"
            warnings.warn(message, CompileWarning, 2)
        seeds: dict[bool, Tensor] = {}
        for number, cast in enumerate(casts):
            if (is_step := node_of(cast).op == OPTIMIZER_OP) not in seeds:
                seeds[is_step] = self._seed(op, is_step)
            graph = GraphBuilder.before(cast)
            seed = graph.tensor(seeds[is_step].value) + graph.constant(np.array(number, SEED))
            replace_op(cast, [_rounded(graph.tensor(cast.input), seed).value])

    def _seed(self, module: ModuleOp, is_step: bool) -> Tensor:
        location = Node("", OPTIMIZER_OP if is_step else "Seed").location()
        graph = GraphBuilder(InsertPoint.at_start(module.body.block), location)
        seed, replicas = graph.seed(_SALT + is_step), replicas_of(module)
        if is_step and replicas > 1:
            return graph.op(ipu.ReplicatedAllReduceOp, seed, operator="max", replicas=replicas)
        return seed
