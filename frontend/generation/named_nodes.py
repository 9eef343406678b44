"""Lets options name nodes that the program for prompts lacks, as it computes no logits.

The program for a step has all the nodes, and refuses a name that matches none.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ...dialects import ipu
from ...dialects.module import node_of
from ...driver.options.declarations import Options
from ...driver.pipeline.edits import Pipeline
from ...lowering.ipu_plan_convs import IpuPlanConvs
from ...passes.ipu.convert_precision import IpuConvertPrecision
from ...passes.rewriting import erase_dead_ops
from ...utils.patterns import matching


def _present(patterns: Iterable[str], module: ModuleOp, kind: type[Operation]) -> tuple[str, ...]:
    """Returns the patterns that match the node of an op of this kind, or a module around it."""
    nodes = [node_of(op) for op in module.walk() if isinstance(op, kind)]
    names = {name for node in nodes for name in (node.name, *node.modules) if name}
    return tuple(pattern for pattern in patterns if matching(pattern, names))


@dataclass(frozen=True)
class _ConvertPrecision(IpuConvertPrecision):
    def apply(self, ctx: Context, op: ModuleOp) -> None:
        erase_dead_ops(op)
        present = _present(self.float32_nodes, op, ipu.IpuOp)
        IpuConvertPrecision.apply(replace(self, float32_nodes=present), ctx, op)


@dataclass(frozen=True)
class _PlanConvs(IpuPlanConvs):
    def apply(self, ctx: Context, op: ModuleOp) -> None:
        present = _present(self.half_partials, op, ipu.ProductOp)
        IpuPlanConvs.apply(replace(self, half_partials=present), ctx, op)


def allowing_absent_nodes(pipeline: Pipeline, options: Options) -> Pipeline:
    """Returns a pipeline whose standard passes ignore the names that match nothing."""
    standard = {slot.name for slot in pipeline.slots() if slot.given is None}
    takers = (options.float32_nodes, _ConvertPrecision), (options.half_partials, _PlanConvs)
    for names, taker in takers:
        if names and taker.name in standard:
            pipeline = pipeline.replace(taker.name, taker)
    return pipeline
