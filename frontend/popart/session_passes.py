"""The passes with which a training session allows what `ipuc.compile` refuses."""

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from ...dialects.ipu import ParameterOp
from ...dialects.module import node_of
from ...dialects.ports import ports_of, ports_with
from ...passes.ipu.apply_optimizer import IpuApplyOptimizer
from ...passes.ipu.recompute import IpuRecompute, is_alias, turn_of
from ...utils.patterns import matching
from .options import warn_ignored


@dataclass(frozen=True)
class ApplyOptimizer(IpuApplyOptimizer):
    """Adds no step if no weight has a gradient, as in scripts that want only those of inputs."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        gradients = (port for port in ports_of(op).values() if port.role == "gradient")
        reached = {port.of for port in gradients if "unreached" not in port.marks}
        weights = {held.tensor.data for held in op.ops if isinstance(held, ParameterOp)}
        trains = reached & weights - ports_with(op, "untrained")
        IpuApplyOptimizer.apply(self if trains else replace(self, optimizer=None), ctx, op)


@dataclass(frozen=True)
class Recompute(IpuRecompute):
    """Only warns of a checkpoint that no op of the forward pass computes."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        ops = [inner for inner in op.ops if not is_alias(inner)]
        nodes = map(node_of, ops[: turn_of(ops, self.loss or "")])
        names = {name for node in nodes for name in node.names}
        kept = tuple(name for name in self.checkpoints if matching(name, names))
        for name in sorted({*self.checkpoints} - {*kept}):
            warn_ignored(f"the checkpoint {name!r}, which no node of its program computes")
        IpuRecompute.apply(replace(self, checkpoints=kept), ctx, op)
