"""The `ipu-apply-optimizer` pass."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import contextmanager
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
from ..optimizers import OPTIMIZER_OP, Optimizer, OptimizerInputs, parse_optimizer, state_name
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
        graph = GraphBuilder(InsertPoint.at_end(op.body.block), Node("", OPTIMIZER_OP).location())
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
        if self.accumulation == 1:
            prepared = {name: update.averaged(gradient) for name, gradient in gradients.items()}
            factors = update.clip_factors(prepared)
            for name, gradient in prepared.items():
                with update.at(name):
                    update.assign(name, update.next_values(name, gradient, factors))
            graph.assign(update.count, update.count + 1)
            return
        count = graph.parameter(state_name("micro_batches"), np.zeros((), INT32))
        is_last = count.equal(self.accumulation - 1)
        held, sums = dict[str, Tensor](), dict[str, Tensor]()
        for name, gradient in gradients.items():
            with update.at(name):
                held[name] = _zero_parameter(gradient, state_name("accumulator", name))
                sums[name] = graph.op(AccumulateOp, held[name], gradient)

        def reduced(name: str) -> Tensor:
            is_mean = self.accumulation_reduction == "mean"
            return update.averaged(sums[name] / self.accumulation if is_mean else sums[name])

        def clip() -> list[Tensor]:
            return update.clip_factors({name: reduced(name) for name in sums})

        ones = [graph.constant(1, FLOAT32)] * update.clip_groups
        factors = graph.branch(is_last, clip, lambda: ones) if ones else []
        for name, total in sums.items():

            def step(_: Tensor, __: Tensor, *values: Tensor, name: str = name) -> list[Tensor]:
                sums[name] = values[-1]
                stepped = update.next_values(name, reduced(name), factors, values[:-1])
                return [graph.constant(False), *stepped, graph.op(AccumulatorZeroOp, values[-1])]

            # A loop that runs once or not at all changes its values in place, as no branch can.
            with update.at(name):
                _, *values, total = graph.loop(
                    1, [is_last, *update.variables(name), total], step, True
                )
                update.assign(name, values)
                graph.assign(held[name], total)
        graph.assign(update.count, update.count + is_last.astype(INT32))
        graph.assign(count, is_last.where(0, count + 1))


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
        self.count = graph.parameter(state_name("steps"), np.zeros((), INT32))
        self._state = {
            name: [
                _zero_parameter(weight, state_name(what, name)) for what in optimizer.state(name)
            ]
            for name, weight in weights.items()
        }

    def variables(self, name: str) -> list[Tensor]:
        """The parameters that a step changes for one weight: itself, and its state."""
        return [self._weights[name], *self._state[name]]

    def assign(self, name: str, values: Sequence[Tensor]) -> None:
        for variable, value in zip(self.variables(name), values, strict=True):
            self._graph.assign(variable, value)

    @contextmanager
    def at(self, name: str) -> Generator[None]:
        """A context in which new ops belong to the step of one weight."""
        around, self._graph.location = self._graph.location, Node(name, OPTIMIZER_OP).location()
        yield
        self._graph.location = around

    def averaged(self, gradient: Tensor) -> Tensor:
        return _mean_over_replicas(gradient, self._replicas)

    @property
    def clip_groups(self) -> int:
        return len(self._optimizer.clip_norm)

    def _clipped(self, name: str, gradient: Tensor, factors: Sequence[Tensor]) -> Tensor:
        for (names, _), factor in zip(self._optimizer.clip_norm, factors, strict=False):
            gradient = gradient * factor if names is None or name in names else gradient
        return gradient

    def clip_factors(self, gradients: dict[str, Tensor]) -> list[Tensor]:
        """What scales each group of gradients down, in turn, to the limit of its joint norm."""
        factors: list[Tensor] = []
        for index, (names, _) in enumerate(self._optimizer.clip_norm):
            limit = self._numbers[state_name(f"clip_norm_{index}")]
            group = [name for name in gradients if names is None or name in names]
            each = (self._clipped(name, gradients[name], factors) for name in group)
            squares = [self._graph.op(LambSquareOp, gradient) for gradient in each]
            if squares:
                norm = reduce(Tensor.__add__, squares).map("sqrt")
                factors.append((norm > limit).where(limit / norm, 1))
            else:
                factors.append(self._graph.constant(1, FLOAT32))
        return factors

    def next_values(
        self,
        name: str,
        gradient: Tensor,
        factors: Sequence[Tensor],
        values: Sequence[Tensor] | None = None,
    ) -> list[Tensor]:
        """The `variables` of a weight after a step, from `values` if they are given."""
        weight, *state = values or self.variables(name)
        gradient, number = self._clipped(name, gradient, factors), partial(self._number, name)
        given = OptimizerInputs(weight.widen(), gradient, state, self.count, number)
        stepped, *state = self._optimizer.step(given)
        return [stepped.astype(weight.dtype), *state]

    def _number(self, weight: str, what: str) -> Tensor:
        return self._numbers.get(state_name(what, weight), self._numbers[state_name(what)])
