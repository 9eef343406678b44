"""The `ipu-apply-optimizer` pass."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import ipu
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.ipu.updates import AccumulateOp, AccumulatorZeroOp, LambSquareOp
from ...dialects.module import Node, node_of, replicas_of
from ...dialects.training import UNREACHED, UNTRAINED, record_names, recorded_names
from ...errors import InvalidInputError, NothingToTrainError
from ...target.dtypes import FLOAT32, INT32
from ..optimizers import Optimizer, OptimizerInputs, parse_optimizer, state_name
from ..rewriting import erase_dead_ops
from .decompose import IpuDecompose
from .differentiate import GRADIENT_PREFIX


@dataclass(frozen=True)
class IpuApplyOptimizer(ModulePass):
    """Adds the optimizer's step, which updates each parameter that has a "Gradient___" output.

    Of those outputs only `gradients` stay, divided by `loss_scaling`. `optimizer` is text such as
    "sgd:0.01,momentum=0.9". Its hyperparameters and its state become parameters named
    "Optimizer___…". Replicas step with the mean of their gradients, and keep the mean of their
    running statistics.
    """

    name = "ipu-apply-optimizer"

    optimizer: str | None = None
    gradients: tuple[str, ...] = ()
    loss_scaling: float = 1.0
    accumulation: int = 1
    accumulation_reduction: str = "mean"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        replicas = replicas_of(op)
        for assign in filter(_assigns_running_statistics, list(op.ops)):
            value = GraphBuilder.before(assign).tensor(assign.operands[1])
            assign.operands[1] = _mean_over_replicas(value, replicas).value
        if self.optimizer is None and not self.gradients:
            return
        outputs = {o.tensor.data: o for o in op.ops if isinstance(o, ipu.OutputOp)}
        parameters = {p.tensor.data: p.result for p in op.ops if isinstance(p, ipu.ParameterOp)}
        found = {
            name: outputs[GRADIENT_PREFIX + name]
            for name in (*parameters, *self.gradients)
            if GRADIENT_PREFIX + name in outputs
        }
        unreached = {name for name, output in found.items() if _is_unreached(output)}
        record_names(op, UNREACHED, unreached)
        graph = GraphBuilder(InsertPoint.at_end(op.body.block), Node("", "Optimizer").location())
        gradients = {name: self._unscaled(graph.tensor(o.value)) for name, o in found.items()}
        for name, output in found.items():
            if name in self.gradients:
                dtype = graph.tensor(output.value).dtype
                returned = gradients[name] if self.loss_scaling != 1 else graph.tensor(output.value)
                graph.output(GRADIENT_PREFIX + name, returned.astype(dtype))
            Rewriter.erase_op(output)
        if self.optimizer is not None:
            skipped = unreached | recorded_names(op, UNTRAINED)
            trained = [name for name in parameters if name in found and name not in skipped]
            weights = {name: graph.tensor(parameters[name]) for name in trained}
            update = _OptimizerStep(
                graph, parse_optimizer(self.optimizer), weights, parameters, replicas
            )
            self._train(graph, update, {name: gradients[name] for name in trained})
            IpuDecompose().apply(ctx, op)
        erase_dead_ops(op)

    def _unscaled(self, gradient: Tensor) -> Tensor:
        return gradient.widen() if self.loss_scaling == 1 else gradient.widen() / self.loss_scaling

    def _train(
        self, graph: GraphBuilder, update: "_OptimizerStep", gradients: dict[str, Tensor]
    ) -> None:
        """Assigns the weights and the optimizer's state, stepping once in `accumulation` runs."""
        variables = update.variables
        if self.accumulation == 1:
            values = update.next_values(gradients)
        else:
            count = graph.parameter(state_name("micro_batches"), np.zeros((), INT32))
            held = [
                _zero_parameter(g, state_name("accumulator", name)) for name, g in gradients.items()
            ]
            pairs = zip(held, gradients.values(), strict=True)
            sums = [graph.op(AccumulateOp, old, gradient) for old, gradient in pairs]
            is_mean = self.accumulation_reduction == "mean"

            def step() -> list[Tensor]:
                reduced = (total / self.accumulation if is_mean else total for total in sums)
                stepped = update.next_values(dict(zip(gradients, reduced, strict=True)))
                return [*stepped, *(graph.op(AccumulatorZeroOp, total) for total in sums)]

            is_last = count.equal(self.accumulation - 1)
            values = graph.branch(is_last, step, lambda: [*update.variables, *sums])
            graph.assign(count, is_last.where(0, count + 1))
            variables = [*variables, *held]
        for variable, value in zip(variables, values, strict=True):
            graph.assign(variable, value)


def _assigns_running_statistics(op: Operation) -> bool:
    return isinstance(op, ipu.AssignOp) and node_of(op).op == "BatchNormalization"


def _mean_over_replicas(x: Tensor, replicas: int) -> Tensor:
    if replicas == 1:
        return x
    return x.builder.op(ipu.ReplicatedAllReduceOp, x, operator="mean", replicas=replicas)


def _is_unreached(output: ipu.OutputOp) -> bool:
    """Whether a gradient is the zeros that `ipu-differentiate` gives what the loss does not use.

    Those zeros have the location of their output, not that of a node of the model.
    """
    source = output.value.owner
    zeros = Node(output.tensor.data, "Output")
    return isinstance(source, Operation) and node_of(source) == zeros


def _zero_parameter(like: Tensor, name: str) -> Tensor:
    return like.builder.parameter(name, np.broadcast_to(np.zeros((), FLOAT32), like.shape))


class _OptimizerStep:
    """Declares an optimizer's parameters, and builds its step."""

    def __init__(
        self,
        graph: GraphBuilder,
        optimizer: Optimizer,
        weights: dict[str, Tensor],
        known: Iterable[str],
        replicas: int,
    ) -> None:
        if not weights:
            raise NothingToTrainError(
                "the loss depends on no weight that the optimizer could train"
            )
        clipped = (name for names, _ in optimizer.clip_norm for name in names or ())
        if unknown := {*optimizer.overrides, *clipped}.difference(known):
            raise InvalidInputError(f"the optimizer names {min(unknown)!r}, which is no weight")
        self._graph, self._optimizer, self._weights = graph, optimizer, weights
        self._replicas = replicas
        self._numbers = {
            name: graph.parameter(name, np.asarray(value, FLOAT32))
            for name, value in optimizer.numbers().items()
        }
        self._count = graph.parameter(state_name("steps"), np.zeros((), INT32))
        self._state = {
            name: [
                _zero_parameter(weight, state_name(what, name)) for what in optimizer.state(name)
            ]
            for name, weight in weights.items()
        }

    @property
    def variables(self) -> list[Tensor]:
        """The parameters that a step changes: its counter, and each weight with its state."""
        each = ([weight, *self._state[name]] for name, weight in self._weights.items())
        return [self._count, *(variable for group in each for variable in group)]

    def next_values(self, gradients: dict[str, Tensor]) -> list[Tensor]:
        """The value of each of `variables` after a step."""
        gradients = {name: _mean_over_replicas(g, self._replicas) for name, g in gradients.items()}
        for index, (names, _) in enumerate(self._optimizer.clip_norm):
            group = [name for name in gradients if names is None or name in names]
            limit = self._numbers[state_name(f"clip_norm_{index}")]
            gradients = gradients | _clipped(gradients, group, limit)
        values, around = [self._count + 1], self._graph.location
        for name, weight in self._weights.items():
            self._graph.location = Node(name, "Optimizer").location()
            number = partial(self._number, name)
            given = OptimizerInputs(
                weight.widen(), gradients[name], self._state[name], self._count, number
            )
            stepped, *state = self._optimizer.step(given)
            values += [stepped.astype(weight.dtype), *state]
        self._graph.location = around
        return values

    def _number(self, weight: str, what: str) -> Tensor:
        return self._numbers.get(state_name(what, weight), self._numbers[state_name(what)])


def _clipped(
    gradients: dict[str, Tensor], group: Sequence[str], limit: Tensor
) -> dict[str, Tensor]:
    """Returns the gradients of `group`, scaled down so that their joint norm is at most `limit`."""
    if not group:
        return {}
    squares = (limit.builder.op(LambSquareOp, gradients[name]) for name in group)
    norm = reduce(Tensor.__add__, squares).map("sqrt")
    factor = (norm > limit).where(limit / norm, 1)
    return {name: gradients[name] * factor for name in group}
