"""The `ipu-shard-optimizer` pass."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects import ipu
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.ipu.constants import blob_of
from ...dialects.module import replicas_of
from ...dialects.origins import stepped_weight
from ...dialects.replicas import shard_spec
from ...dialects.types import spec_of, tensor_type
from ...errors import CompileWarning
from ...target.dtypes import BOOL, Shape
from ..rewriting import erase_dead_ops, replace_op
from .support.optimizer_step import state_of_weights


def plan_shards(module: ModuleOp) -> dict[SSAValue, Shape]:
    """Returns the values of which each replica is to hold a shard, with their whole shapes.

    They are the gradients that all replicas reduce, the state of those weights, and what a step
    computes element by element from these or from the weight. All of that is equal on all replicas.
    """
    reduced = {
        name: op.results[0]
        for op in module.walk()
        if isinstance(op, ipu.ReplicatedAllReduceOp) and op.group.data == "all"
        if (name := stepped_weight(op)) and math.prod(spec_of(op.results[0]).shape) > 1
    }
    state = (op.result for op, weight in state_of_weights(module).items() if weight in reduced)
    first: list[SSAValue] = [*reduced.values(), *state]
    sharded = {value: spec_of(value).shape for value in first}
    held = (op for op in module.ops if isinstance(op, ipu.ParameterOp))
    weights: set[SSAValue] = {op.result for op in held if op.tensor.data in reduced}
    for op in module.walk():
        if isinstance(op, ipu.PeriodicOp):
            for initial, *later in zip(op.initial, op.body.block.args, op.final, strict=True):
                sharded |= {x: sharded[initial] for x in later if initial in sharded}
                weights.update(later if initial in weights else ())
        elif isinstance(op, ipu.ElementwiseOp) and stepped_weight(op):
            shape = spec_of(op.result).shape
            if any(spec_of(x).shape == shape for x in op.operands if x in sharded or x in weights):
                sharded[op.result] = shape
    return sharded


class _Sharding:
    """Rewrites the ops of a module in place, to work on the shards that a plan names."""

    def __init__(self, module: ModuleOp, plan: dict[SSAValue, Shape]) -> None:
        self._module, self._replicas, self._whole_shapes = module, replicas_of(module), dict(plan)
        self._converted: dict[tuple[SSAValue, Shape | None, Block | None], SSAValue] = {}

    def run(self) -> None:
        shapes, count = self._whole_shapes, self._replicas
        for op in list(self._module.walk()):
            if isinstance(op, ipu.ReplicatedAllReduceOp) and (y := op.results[0]) in shapes:
                graph = GraphBuilder.before(op)
                whole = graph.tensor(op.inputs[0])
                shard = graph.op(ipu.ReplicatedReduceScatterOp, whole, **op.settings()).value
                shapes[shard] = shapes.pop(y)
                replace_op(op, [shard])
            elif isinstance(op, ipu.ReduceOp) and self._sums_shards(op):
                replace_op(op, [self._sum(op).value])
            else:
                pairs = zip(op.operands, self._wanted_by(op), strict=True)
                op.operands = [self._as(value, wanted, op) for value, wanted in pairs]
                arguments = op.body.block.args if isinstance(op, ipu.PeriodicOp) else ()
                for old in [x for x in (*op.results, *arguments) if x in shapes]:
                    type = tensor_type(*shard_spec(spec_of(old), count))
                    shapes[Rewriter.replace_value_with_new_type(old, type)] = shapes.pop(old)
                if isinstance(op, ipu.ParameterOp) and op.result in shapes:
                    op.set(shards=count)

    def _wanted_by(self, op: Operation) -> list[Shape | None]:
        """Returns for each operand the shape of the tensor whose shard `op` takes, or None."""
        shapes, around = self._whole_shapes, op.parent_op()
        if isinstance(op, ipu.PeriodicOp):
            return [None, *map(shapes.get, op.final)]
        if isinstance(op, ipu.YieldOp) and isinstance(around, ipu.PeriodicOp):
            return list(map(shapes.get, around.final))
        if isinstance(op, ipu.AssignOp):
            return [shapes.get(op.parameter)] * 2
        is_own = isinstance(op, ipu.ElementwiseOp)
        return [shapes.get(op.results[0]) if is_own else None] * len(op.operands)

    def _as(self, value: SSAValue, wanted: Shape | None, reader: Operation) -> SSAValue:
        """Returns `value` as a shard of a tensor of the shape `wanted`, or whole for None."""
        if (present := self._whole_shapes.get(value)) == wanted:
            return value
        if (key := (value, wanted, reader.parent)) not in self._converted:
            x = GraphBuilder.before(reader).tensor(value)
            if present is not None:
                joined = self._collective(ipu.ReplicatedAllGatherOp, x)
                x = joined[: math.prod(present)].reshape(*present)
            self._converted[key] = (x if wanted is None else self._shard(x, wanted)).value
        return self._converted[key]

    def _collective(self, op_class: type[ipu.IpuOp], x: Tensor, **settings: Any) -> Tensor:
        return x.builder.op(op_class, x, replicas=self._replicas, **settings)

    def _shard(self, x: Tensor, shape: Shape) -> Tensor:
        """Returns this replica's shard of `x` as it broadcasts to `shape`. A scalar stays one."""
        if x.size == 1:
            return x.reshape()
        if (blob := blob_of(x.value)) is not None and blob.is_splat:
            spec = shard_spec(spec_of(x.value)._replace(shape=shape), self._replicas)
            return x.builder.constant(blob.compact()).reshape().broadcast_to(spec.shape)
        whole = x.broadcast_to(shape)
        return self._collective(ipu.ReplicatedReduceScatterOp, whole, operator="local")

    def _sums_shards(self, op: ipu.ReduceOp) -> bool:
        is_scalar = math.prod(spec_of(op.result).shape) == 1
        return op.input in self._whole_shapes and op.combines_with == "add" and is_scalar

    def _sum(self, op: ipu.ReduceOp) -> Tensor:
        """Builds the sum of a whole tensor, as for a norm, from those of its shards."""
        graph, size = GraphBuilder.before(op), math.prod(self._whole_shapes[op.input])
        terms = graph.tensor(op.input)
        if size % self._replicas:  # The padding may hold anything, such as 0 / 0.
            ones = graph.full((size,), True, BOOL)
            is_real = self._collective(ipu.ReplicatedReduceScatterOp, ones, operator="local")
            terms = is_real.where(terms, 0)
        total = self._collective(ipu.ReplicatedAllReduceOp, terms.widen().sum())
        return total.astype(terms.dtype).reshape(*spec_of(op.result).shape)


@dataclass(frozen=True)
class IpuShardOptimizer(ModulePass):
    """Makes each replica keep, and step with, one shard of the optimizer's state for each weight.

    A shard is an equal chunk of the flattened tensor. The links carry the same bytes as before, as
    the two halves of the all-reduce move apart. For a weight of 2 x 4 on four replicas:

        %g = ipu.replicated_all_reduce %own         %g = ipu.replicated_reduce_scatter %own
        %v2 = ipu.add %v, %g : tensor<2x4xf32>  ->  %v2 = ipu.add %v, %g : tensor<2xf32>
        %w2 = ipu.sub %w, %v2                       %part = ipu.sub %part_of_w, %v2
                                                    %w2 = ipu.replicated_all_gather %part
    """

    name = "ipu-shard-optimizer"

    shard_optimizer: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not self.shard_optimizer:
            return
        if plan := plan_shards(op):
            _Sharding(op, plan).run()
            erase_dead_ops(op)
        else:
            message = "shard_optimizer has no effect: no trained weight is shared by all replicas"
            if replicas_of(op) == 1:
                message = "shard_optimizer has no effect without replicas"
            warnings.warn(message, CompileWarning, 2)
