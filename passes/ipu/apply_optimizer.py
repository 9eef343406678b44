"""The `ipu-apply-optimizer` pass."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import ipu
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.ipu.random import rounds_stochastically
from ...dialects.ipu.updates import AccumulateOp
from ...dialects.module import replicas_of
from ...dialects.ports import (
    PortInfo,
    mark_ports,
    ports_of,
    ports_with,
    record_generated,
    record_ports,
)
from ...dialects.state import state_of
from ...dialects.training import WeightNames
from ...errors import CompileWarning, InvalidInputError
from ...target.dtypes import FLOAT32, INT32, kind
from ..optimizers import (
    ACCUMULATED,
    OVERFLOWED,
    STATE,
    Optimizer,
    origin_in_step,
    parse_optimizer,
    state_name,
)
from ..rewriting import erase_dead_ops
from .decompose import IpuDecompose
from .differentiate import requested_gradients
from .support.loss_scale import adapt_scale, loss_scale_of
from .support.optimizer_step import Gradient, OptimizerStep, over_replicas

_ACCUMULATOR = "accumulator"


@dataclass(frozen=True)
class IpuApplyOptimizer(ModulePass):
    """Adds the optimizer's step, which updates each parameter whose gradient is an output.

    Of those outputs only `gradients` stay, divided by `loss_scaling`. `optimizer` is text such as
    "sgd:0.01,momentum=0.9". Its hyperparameters and its state become parameters named
    "Optimizer___…". Replicas step with the mean of their gradients, which cross between them in
    their own type, and keep the mean of their running statistics. A weight that is narrower than
    float32 gets a float32 master, unless `stochastic_rounding` will keep its small updates. If
    `ipu-differentiate` has made the loss scale a parameter, a step that overflows is skipped, and
    the scale adapts.
    """

    name = "ipu-apply-optimizer"

    optimizer: str | None = None
    gradients: tuple[str, ...] = ()
    loss_scaling: float | None = None
    dynamic_loss_scaling: int | None = None
    accumulation: int = 1
    accumulation_reduction: str = "mean"
    micro_batches: int | None = None
    stochastic_rounding: bool = False
    trained: tuple[str, ...] | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        replicas = replicas_of(op)
        statistics = ports_with(op, "statistic")
        for name, assign in named_assigns(op):
            if name in statistics:
                value = GraphBuilder.before(assign).tensor(assign.value)
                assign.operands[1] = over_replicas("mean", value, replicas).value
        if self.optimizer is None and not self.gradients:
            return
        outputs = {o.tensor.data: o for o in op.ops if isinstance(o, ipu.OutputOp)}
        parameters = {p.tensor.data: p.result for p in op.ops if isinstance(p, ipu.ParameterOp)}
        ports = {name: port for name, port in ports_of(op).items() if name in outputs}
        by_tensor = {x.of: outputs[name] for name, x in ports.items() if x.role == "gradient"}
        asked = requested_gradients(op, self.gradients, by_tensor)
        found = {name: by_tensor[name] for name in (*parameters, *asked) if name in by_tensor}
        unreached = {port.of for port in ports.values() if "unreached" in port.marks}
        graph = GraphBuilder(InsertPoint.at_end(op.body.block), *origin_in_step())
        dynamic = None if (held := loss_scale_of(op)) is None else graph.tensor(held.result)
        scale = (self.loss_scaling or 1) if dynamic is None else dynamic
        # A pipeline gives the mean of its micro-batches, as their sum may exceed their type.
        terms = self.micro_batches if self.accumulation_reduction == "sum" else None
        step_scale = scale / terms if terms else scale
        gradients = {
            name: Gradient(_in_own_type(graph.tensor(output.value)), step_scale)
            for name, output in found.items()
        }
        for name, output in found.items():
            if name in asked:
                returned = graph.tensor(output.value)
                if (own := Gradient(returned, scale)).is_scaled:
                    returned = own.value().astype(returned.dtype)
                graph.output(output.tensor.data, returned)
            Rewriter.erase_op(output)
        consumed = (output.tensor.data for name, output in found.items() if name not in asked)
        record_ports(op, dict.fromkeys(consumed, PortInfo("output")))
        if self.trained == ():
            warnings.warn("trained is empty, so the optimizer has no effect", CompileWarning, 2)
        elif self.optimizer is not None:
            skipped = unreached | ports_with(op, "untrained")
            trained = [name for name in parameters if name in found and name not in skipped]
            weights = {name: graph.tensor(parameters[name]) for name in trained}
            if dynamic is not None:
                mark_ports(op, "undone", _changed_by_forward_pass(op))
            optimizer = _for_weights(parse_optimizer(self.optimizer), op, parameters, trained)
            mastered = [name for name, x in weights.items() if self._has_master(x, optimizer)]
            before = set(op.ops)
            update = OptimizerStep(graph, optimizer, weights, mastered, scale, replicas)
            self._train(graph, update, {name: gradients[name] for name in trained}, dynamic)
            added = (p for p in op.ops if isinstance(p, ipu.ParameterOp) and p not in before)
            owners = {p.tensor.data: update.owners.get(p.tensor.data) for p in added}
            record_generated(op, {n: PortInfo("optimizer_state", of=w) for n, w in owners.items()})
            accumulators = {state_name(_ACCUMULATOR, name) for name in trained}
            mark_ports(op, "accumulator", accumulators & owners.keys())
            IpuDecompose().apply(ctx, op)
        erase_dead_ops(op)

    def _has_master(self, weight: Tensor, optimizer: Optimizer) -> bool:
        is_rounded = self.stochastic_rounding and rounds_stochastically(weight.dtype)
        return weight.dtype != FLOAT32 and not (
            is_rounded or optimizer.as_popart or optimizer.no_masters
        )

    def _train(
        self,
        graph: GraphBuilder,
        update: OptimizerStep,
        gradients: dict[str, Gradient],
        scale: Tensor | None,
    ) -> None:
        """Assigns the weights and the optimizer's state, stepping once in `accumulation` runs.

        With a dynamic `scale`, a step whose gradients are not finite is skipped.
        """
        if self.accumulation == 1 and scale is None:
            update.step(gradients)
            return
        is_last, held, totals = graph.constant(True), dict[str, Tensor](), dict[str, Tensor]()
        if self.accumulation > 1:
            count = graph.parameter(ACCUMULATED, np.zeros((), INT32))
            is_last = count.equal(self.accumulation - 1)
            graph.assign(count, is_last.where(0, count + 1))
            for name, gradient in gradients.items():
                with update.at(name):
                    zero = np.zeros((), FLOAT32)
                    held[name] = update.declare(_ACCUMULATOR, name, zero, "GradientAccumulator")
                    totals[name] = graph.op(AccumulateOp, held[name], gradient.value())
        steps = is_last
        if scale is not None:
            largest = update.largest([*map(Gradient, totals.values())] or [*gradients.values()])
            overflowed = graph.parameter(OVERFLOWED, np.zeros((), INT32))
            graph.assign(overflowed, (~(is_finite := largest < np.inf)).astype(INT32))
            steps = is_last.map("and", is_finite)
            adapt_scale(scale, largest, is_last, update.count, self.dynamic_loss_scaling)
        if not held:
            update.step(gradients, steps)
            return
        is_mean = self.accumulation_reduction == "mean"
        zeroed = update.step_with_totals(totals, gradients, steps, self.accumulation, is_mean)
        for name, total in zeroed.items():
            with update.at(name):
                graph.assign(held[name], total if scale is None else is_last.where(0, total))


def _in_own_type(gradient: Tensor) -> Tensor:
    """Returns a gradient as the backward pass computed it, before any cast to a wide weight."""
    source, views = ipu.viewed_source(gradient.value)
    if isinstance(cast := source.owner, ipu.CastOp):
        narrow = gradient.builder.tensor(cast.input)
        if kind(narrow.dtype) == "f" and narrow.dtype.itemsize == 2 < gradient.dtype.itemsize:
            return narrow.view(*views)
    return gradient


def _for_weights(
    optimizer: Optimizer, module: ModuleOp, parameters: Iterable[str], trained: Sequence[str]
) -> Optimizer:
    """Checks the names in `optimizer`, and returns it with `trained` weights for its patterns."""
    if not trained:
        raise InvalidInputError("the loss depends on no weight that the optimizer could train")
    weights = {*parameters, *ports_with(module, "untrained")}
    known = WeightNames(module, weights - ports_with(module, "optimizer_state"))
    if unknown := [name for name in optimizer.patterns if not known.matching(name)]:
        raise InvalidInputError(f"the optimizer names {min(unknown)!r}, which is no weight")
    if unknown := [name for name in optimizer.half_state if name not in STATE]:
        raise InvalidInputError(f"half_state takes {', '.join(STATE)}, not {unknown[0]!r}")
    return optimizer.resolved(WeightNames(module, trained).matching)


def _changed_by_forward_pass(module: ModuleOp) -> set[str]:
    """The names of the parameters that are assigned so far, and of the state that will be."""
    assigned = {name for name, _ in named_assigns(module)}
    return assigned | {name for name, output in state_of(module).items() if output}


def named_assigns(module: ModuleOp) -> list[tuple[str, ipu.AssignOp]]:
    """Returns the assignments outside any region, each with the name of its parameter."""
    assigns = ((op.parameter.owner, op) for op in module.ops if isinstance(op, ipu.AssignOp))
    return [(held.tensor.data, op) for held, op in assigns if isinstance(held, ipu.ParameterOp)]
