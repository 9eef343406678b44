"""The `ipu-merge-products` pass, which makes one product of several that share an operand."""

import os
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ..analysis.traffic import transfer_cycles
from ..dialects import ipu
from ..dialects.ipu import GraphBuilder, Plan
from ..dialects.ipu.constants import freed_bytes
from ..dialects.ipu.maps import MapOp
from ..dialects.module import Node, node_of
from ..dialects.types import spec_of
from ..passes.rewriting import erase_dead_ops, replace_op
from ..target.dtypes import Array
from .conv_planner import Problem, best_plan, plan_cost
from .ipu_plan_convs import is_weight, problem_of


def _channel_axes(op: ipu.ProductOp) -> tuple[int, int]:
    """The axis of the output channels in the weights, and in the result, counted from the end."""
    rank = len(spec_of(op.result).shape)
    return (-rank, 1 - rank) if isinstance(op, ipu.ConvOp) else (-1, -1)


def _constant(value: SSAValue) -> Array:
    array = ipu.constant_of(value)
    assert array is not None
    return array


def _sibling_key(op: ipu.ProductOp) -> Hashable:
    """What is equal for products that can be merged: all but their number of output channels."""
    shape = list(spec_of(op.rhs).shape)
    del shape[_channel_axes(op)[0]]
    settings = frozenset(item for item in op.properties.items() if item[0] != "plan")
    return type(op), op.parent, op.lhs, tuple(shape), settings, frozenset(op.attributes.items())


def _bias_of(op: ipu.ProductOp) -> tuple[MapOp, Array] | None:
    """The addition of a constant for each channel that alone reads `op`, and those constants."""
    use, shape = op.result.get_unique_use(), spec_of(op.result).shape
    if use is None or not isinstance(add := use.operation, MapOp) or add.FUNCTION.name != "add":
        return None
    if add.parent is not op.parent or add.attributes != op.attributes:
        return None
    bias = ipu.constant_of(add.operands[1 - use.index])
    if bias is None or spec_of(add.result).shape != shape:
        return None
    channels = np.moveaxis(np.broadcast_to(bias, shape), _channel_axes(op)[1], -1)
    if any(n > 1 and step for n, step in zip(channels.shape[:-1], channels.strides, strict=False)):
        return None
    return add, channels[(0,) * (len(shape) - 1)]


def _builder(before: Operation, merged: Sequence[Operation]) -> GraphBuilder:
    """A builder whose ops belong to a node that is named after all the nodes of `merged`."""
    nodes = [node_of(op) for op in merged]
    name = " + ".join(dict.fromkeys(node.name for node in nodes if node.name))
    scope = os.path.commonpath([node.scope.strip("/") for node in nodes])
    graph = GraphBuilder.before(before)
    if name:
        graph.location = Node(name, nodes[0].op, scope).location()
    return graph


def _plan_if_cheaper(siblings: Sequence[ipu.ProductOp], memory_share: float) -> Plan | None:
    """The plan of the merged product, if it fits and beats the separate ones."""
    problems = [problem_of(op) for op in siblings]
    outputs = sum(problem.product.outputs for problem in problems)
    merged = replace(problems[0], product=replace(problems[0].product, outputs=outputs))
    plan = best_plan(merged, memory_share)
    cost, target = plan_cost(merged, plan), merged.target
    apart = sum(plan_cost(problem, best_plan(problem, memory_share)).cycles for problem in problems)
    fits = plan.serial == 1 and cost.temporary_bytes <= memory_share * target.tile_bytes
    return plan if fits and cost.cycles + _parting_cycles(merged, len(siblings)) < apart else None


def _parting_cycles(merged: Problem, count: int) -> float:
    """The cycles of the exchanges that cut the result up. Each part leaves from its own tiles."""
    product, target = merged.product, merged.target
    elements = product.batch * np.prod(product.field) * product.outputs
    tile_bytes = elements * product.dtype.itemsize / target.tiles
    return target.sync_cycles + count * transfer_cycles(target, tile_bytes, tile_bytes)


def _merge(siblings: Sequence[ipu.ProductOp], plan: Plan) -> None:
    """Replaces `siblings`, and their biases if each has one, by slices of one product."""
    first = siblings[0]
    weights_axis, axis = _channel_axes(first)
    graph = _builder(first, siblings)
    weights = graph.constant(np.concatenate([_constant(op.rhs) for op in siblings], weights_axis))
    y = graph.op(type(first), graph.tensor(first.lhs), weights, **first.settings() | {"plan": plan})
    replaced: Sequence[ipu.ProductOp | MapOp] = siblings
    biases = [bias for op in siblings if (bias := _bias_of(op))]
    if len(biases) == len(siblings):
        replaced = [add for add, _ in biases]
        graph = _builder(first, replaced)
        joined = np.concatenate([bias for _, bias in biases]).reshape(-1, *[1] * (-axis - 1))
        y = graph.tensor(y.value) + joined
    edges = [0, *accumulate(spec_of(op.result).shape[axis] for op in siblings)]
    parts = [y.along(axis, slice(*edges[n : n + 2])) for n in range(len(siblings))]
    for op, part in zip(replaced, parts, strict=True):
        replace_op(op, [part.value])


@dataclass(frozen=True)
class IpuMergeProducts(ModulePass):
    """Makes one product of those that multiply one tensor by constant weights, where it is faster.

    It runs after `ipu-plan-convs`. A product whose plan is not the planner's own is left alone, and
    so is one whose weights have another reader.
    """

    name = "ipu-merge-products"

    memory_share: float = 0.6

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        families: dict[Hashable, list[ipu.ProductOp]] = defaultdict(list)
        for inner in op.walk():
            if isinstance(inner, ipu.ProductOp) and self._may_merge(inner):
                families[_sibling_key(inner)].append(inner)
        for siblings in families.values():
            if len(siblings) > 1 and (plan := _plan_if_cheaper(siblings, self._share(siblings[0]))):
                _merge(siblings, plan)
        erase_dead_ops(op)

    def _share(self, op: ipu.ProductOp) -> float:
        return self.memory_share if op.memory_share is None else op.memory_share.data

    def _may_merge(self, op: ipu.ProductOp) -> bool:
        return (
            op.plan is not None
            and op.product.groups == 1
            and is_weight(op.rhs)
            and (weights := ipu.constant_of(op.rhs)) is not None
            and freed_bytes(op.rhs) == weights.nbytes
            and op.plan.data == best_plan(problem_of(op), self._share(op))
        )
