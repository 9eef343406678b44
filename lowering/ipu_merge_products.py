"""The `ipu-merge-products` pass, which makes one product of several that share an operand."""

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
from ..dialects.ipu.constants import blob_of, freed_bytes
from ..dialects.naming import merged_node
from ..dialects.origins import attributes_to_match
from ..dialects.types import spec_of
from ..passes.rewriting import erase_dead_ops, replace_op
from .channel_joins import Channels, are_alike
from .conv_planner import Problem, best_plan, plan_cost
from .ipu_plan_convs import is_weight, problem_of


def _is_own_constant(value: SSAValue) -> bool:
    weights = blob_of(value)
    return is_weight(value) and weights is not None and freed_bytes(value) == weights.nbytes


def _sibling_key(op: ipu.ProductOp) -> Hashable:
    """What is equal for products that can be merged: all but their number of output channels."""
    shape = list(spec_of(op.rhs).shape)
    del shape[op.channel_axes[0]]
    settings = frozenset(item for item in op.properties.items() if item[0] != "plan")
    return type(op), op.parent, op.lhs, tuple(shape), settings, frozenset(op.attributes.items())


def _weight_channels(siblings: Sequence[ipu.ProductOp]) -> Channels:
    axis = siblings[0].channel_axes[0]
    return Channels(axis, [spec_of(op.rhs).shape[axis] for op in siblings], siblings[0])


def _next_steps(values: Sequence[SSAValue], channels: Channels) -> list[ipu.ElementwiseOp] | None:
    """The elementwise ops, such as biases, that alone read `values`, if they can become one."""
    uses = [use for x in values if (use := x.get_unique_use())]
    ops = [use.operation for use in uses if isinstance(use.operation, ipu.ElementwiseOp)]
    if len(ops) < len(values) or not are_alike(ops) or len({use.index for use in uses}) > 1:
        return None
    if len({(op.parent, attributes_to_match(op)) for op in (ops[0], channels.before)}) > 1:
        return None
    if any(spec_of(op.result).shape != spec_of(x).shape for op, x in zip(ops, values, strict=True)):
        return None
    operands = enumerate(zip(*(op.operands for op in ops), strict=True))
    return ops if all(n == uses[0].index or channels.can_join(xs) for n, xs in operands) else None


def builder_for_merged(before: Operation, merged: Sequence[Operation]) -> GraphBuilder:
    """A builder whose ops belong to a node that is named after all the nodes of `merged`."""
    graph, node = GraphBuilder.before(before), merged_node(merged)
    if node.name:
        graph.location = node.location()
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
    """Replaces `siblings`, and the steps that follow each alike, by slices of one product."""
    first, channels = siblings[0], _weight_channels(siblings)
    axis, graph = first.channel_axes[1], builder_for_merged(first, siblings)
    weights = channels.joined([op.rhs for op in siblings], graph)
    y = graph.op(type(first), graph.tensor(first.lhs), weights, **first.settings() | {"plan": plan})
    replaced: Sequence[ipu.ProductOp | ipu.ElementwiseOp] = siblings
    channels = channels._replace(axis=axis)
    while steps := _next_steps([op.result for op in replaced], channels):
        graph = builder_for_merged(first, steps)
        operands = [
            graph.tensor(y.value) if xs[0] is replaced[0].result else channels.joined(xs, graph)
            for xs in zip(*(op.operands for op in steps), strict=True)
        ]
        y, replaced = graph.op(type(steps[0]), *operands, **steps[0].settings()), steps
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
        for inner in list(op.walk()):
            if isinstance(inner, ipu.ProductOp) and self._may_merge(inner):
                families[_sibling_key(inner)].append(inner)
        for siblings in families.values():
            weights = [op.rhs for op in siblings]
            if len(siblings) < 2 or not _weight_channels(siblings).can_join(weights):
                continue
            if plan := _plan_if_cheaper(siblings, self._share(siblings[0])):
                _merge(siblings, plan)
        erase_dead_ops(op)

    def _share(self, op: ipu.ProductOp) -> float:
        return self.memory_share if op.memory_share is None else op.memory_share.data

    def _may_merge(self, op: ipu.ProductOp) -> bool:
        return (
            op.plan is not None
            and op.product.groups == 1
            and (op.to is not None or _is_own_constant(op.rhs))  # with `to`, widened codes
            and op.plan.data == best_plan(problem_of(op), self._share(op))
        )
