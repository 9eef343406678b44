"""The `ipu-round-stochastically` pass."""

import warnings
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint

from ...dialects import ipu
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.ipu.constants import blob_of
from ...dialects.ipu.random import rounds_stochastically
from ...dialects.module import Node
from ...dialects.origins import stepped_weight
from ...dialects.types import spec_of
from ...errors import CompileWarning
from ...target.dtypes import FLOAT32
from ..optimizers import origin_in_step
from ..rewriting import replace_op

_SALT = 0x5352


def _narrows(op: object) -> bool:
    if not isinstance(op, ipu.CastOp) or blob_of(op.input) is not None:
        return False
    return spec_of(op.input).dtype == FLOAT32 and rounds_stochastically(op.to.data)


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
            operands = graph.tensor(cast.input), seeds[is_step]
            rounded = graph.op(ipu.StochasticCastOp, *operands, to=cast.to, salt=number)
            replace_op(cast, [rounded.value])

    def _seed(self, module: ModuleOp, is_step: bool) -> Tensor:
        location, attributes = (
            origin_in_step() if is_step else (Node("seed", "Seed").location(), None)
        )
        graph = GraphBuilder(InsertPoint.at_start(module.body.block), location, attributes)
        return graph.op(ipu.SeedOp, salt=_SALT + is_step, shared=is_step)
