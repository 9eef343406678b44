"""The `ipu-apply-optimizer` pass."""

import warnings
from collections.abc import Generator, Iterable, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import ipu
from ...dialects.blobs import Blob
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.ipu.updates import AccumulateOp, AccumulatorZeroOp, LambSquareOp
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
from ...dialects.types import spec_of
from ...dialects.views import Broadcast
from ...errors import CompileWarning, InvalidInputError
from ...target.dtypes import FLOAT16, FLOAT32, INT32, Array
from ..optimizers import (
    ACCUMULATED,
    OVERFLOWED,
    STATE,
    Optimizer,
    OptimizerInputs,
    origin_in_step,
    parse_optimizer,
    state_name,
)
from ..rewriting import erase_dead_ops
from .decompose import IpuDecompose
from .differentiate import requested_gradients
from .round_stochastically import rounds_stochastically
from .support.loss_scale import adapt_scale, loss_scale_of


@dataclass(frozen=True)
class IpuApplyOptimizer(ModulePass):
    """Adds the optimizer's step, which updates each parameter whose gradient is an output.

    Of those outputs only `gradients` stay, divided by `loss_scaling`. `optimizer` is text such as
    "sgd:0.01,momentum=0.9". Its hyperparameters and its state become parameters named
    "Optimizer___…". Replicas step with the mean of their gradients, and keep the mean of their
    running statistics. A weight that is narrower than float32 gets a float32 master, unless
    `stochastic_rounding` will keep its small updates. If `ipu-differentiate` has made the loss
    scale a parameter, a step that overflows is skipped, and the scale adapts.
    """

    name = "ipu-apply-optimizer"

    optimizer: str | None = None
    gradients: tuple[str, ...] = ()
    loss_scaling: float | None = None
    dynamic_loss_scaling: int | None = None
    accumulation: int = 1
    accumulation_reduction: str = "mean"
    stochastic_rounding: bool = False
    trained: tuple[str, ...] | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        replicas = replicas_of(op)
        statistics = ports_with(op, "statistic")
        for name, assign in named_assigns(op):
            if name in statistics:
                value = GraphBuilder.before(assign).tensor(assign.value)
                assign.operands[1] = _over_replicas("mean", value, replicas).value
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
        is_scaled = isinstance(scale, Tensor) or scale != 1
        gradients = {name: graph.tensor(o.value).widen() for name, o in found.items()}
        gradients = {name: g / scale if is_scaled else g for name, g in gradients.items()}
        for name, output in found.items():
            if name in asked:
                dtype = graph.tensor(output.value).dtype
                returned = gradients[name] if is_scaled else graph.tensor(output.value)
                graph.output(output.tensor.data, returned.astype(dtype))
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
            update = _OptimizerStep(graph, optimizer, weights, mastered, scale, replicas)
            self._train(graph, update, {name: gradients[name] for name in trained}, dynamic)
            added = (p for p in op.ops if isinstance(p, ipu.ParameterOp) and p not in before)
            owners = {p.tensor.data: update.owners.get(p.tensor.data) for p in added}
            record_generated(op, {n: PortInfo("optimizer_state", of=w) for n, w in owners.items()})
            IpuDecompose().apply(ctx, op)
        erase_dead_ops(op)

    def _has_master(self, weight: Tensor, optimizer: Optimizer) -> bool:
        is_rounded = self.stochastic_rounding and rounds_stochastically(weight.dtype)
        return weight.dtype != FLOAT32 and not is_rounded and not optimizer.as_popart

    def _train(
        self,
        graph: GraphBuilder,
        update: "_OptimizerStep",
        gradients: dict[str, Tensor],
        scale: Tensor | None,
    ) -> None:
        """Assigns the weights and the optimizer's state, stepping once in `accumulation` runs.

        With a dynamic `scale`, a step whose gradients are not finite is skipped.
        """
        if self.accumulation == 1 and scale is None:
            update.step(gradients)
            return
        is_last, held = graph.constant(True), dict[str, Tensor]()
        if self.accumulation > 1:
            count = graph.parameter(ACCUMULATED, np.zeros((), INT32))
            is_last = count.equal(self.accumulation - 1)
            graph.assign(count, is_last.where(0, count + 1))
            for name, gradient in gradients.items():
                with update.at(name):
                    held[name] = update.declare("accumulator", name, np.zeros((), FLOAT32))
                    gradients[name] = graph.op(AccumulateOp, held[name], gradient)
        steps = is_last
        if scale is not None:
            largest = update.largest(gradients)
            overflowed = graph.parameter(OVERFLOWED, np.zeros((), INT32))
            graph.assign(overflowed, (~(is_finite := largest < np.inf)).astype(INT32))
            steps = is_last.map("and", is_finite)
            adapt_scale(scale, largest, is_last, update.count, self.dynamic_loss_scaling)
        is_mean = self.accumulation_reduction == "mean"
        zeroed = update.step_if(steps, gradients, self.accumulation, is_mean)
        for name, total in zeroed.items():
            with update.at(name):
                graph.assign(held[name], total if scale is None else is_last.where(0, total))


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


def _over_replicas(operator: str, x: Tensor, replicas: int) -> Tensor:
    if replicas == 1:
        return x
    return x.builder.op(ipu.ReplicatedAllReduceOp, x, operator=operator, replicas=replicas)


class _OptimizerStep:
    """Declares an optimizer's parameters, and builds its step."""

    def __init__(
        self,
        graph: GraphBuilder,
        optimizer: Optimizer,
        weights: dict[str, Tensor],
        mastered: Iterable[str],
        loss_scale: Tensor | float,
        replicas: int,
    ) -> None:
        self._graph, self._optimizer, self._weights = graph, optimizer, weights
        self._loss_scale, self._replicas = loss_scale, replicas
        self.owners: dict[str, str] = {}
        """The weight for which each parameter is kept, unless it is for all."""
        self._numbers = {
            name: graph.parameter(name, np.asarray(value, FLOAT32))
            for name, value in optimizer.numbers().items()
        }
        self.count = graph.parameter(state_name("steps"), np.zeros((), INT32))
        self._state = {
            name: [self._declare(what, name) for what in optimizer.state(name)] for name in weights
        }
        self._masters = {name: self._declare_master(name) for name in mastered}

    def _declare_master(self, name: str) -> Tensor:
        weight = self._weights[name].value.owner
        assert isinstance(weight, ipu.ParameterOp)
        return self.declare("master", name, weight.value.data.astype(FLOAT32))

    def _declare(self, what: str, weight: str) -> Tensor:
        dtype = FLOAT16 if what in self._optimizer.half_state else FLOAT32
        return self.declare(what, weight, np.asarray(self._optimizer.initial(what), dtype))

    def declare(self, what: str, weight: str, initial: Blob | Array) -> Tensor:
        """Adds a parameter that is kept for `weight`, and has its shape."""
        self.owners[name := state_name(what, weight)] = weight
        value = Blob.of(initial).view(Broadcast(self._weights[weight].shape))
        return self._graph.parameter(name, value)

    def step(self, gradients: dict[str, Tensor]) -> None:
        """Assigns each weight and its state their values after a step."""
        gradients = {name: self._reduced(name, gradient) for name, gradient in gradients.items()}
        factors = self._clip_factors(gradients)
        for name, gradient in gradients.items():
            with self.at(name):
                self._assign(
                    name, self._next_values(name, self._variables(name), gradient, factors)
                )
        self._graph.assign(self.count, self.count + 1)

    def step_if(
        self, condition: Tensor, totals: dict[str, Tensor], period: int, is_mean: bool
    ) -> dict[str, Tensor]:
        """Steps if `condition` holds, with `totals` of `period` gradients each, or their means.

        If they are accumulators, it returns them, as a step has set them to zero.
        """
        graph, zeroed = self._graph, dict[str, Tensor]()

        def reduced(name: str, total: Tensor) -> Tensor:
            return self._reduced(name, total / period if is_mean and period > 1 else total)

        def clip() -> list[Tensor]:
            return self._clip_factors({name: reduced(name, x) for name, x in totals.items()})

        ones = [graph.constant(1, FLOAT32)] * len(self._optimizer.clip_norm)
        factors = graph.branch(condition, clip, lambda: ones) if ones else []

        def step(name: str, total: Tensor, *values: Tensor) -> list[Tensor]:
            stepped = self._next_values(name, values, reduced(name, total), factors)
            left = graph.op(AccumulatorZeroOp, total) if period > 1 else total
            return [left, *stepped]

        for name, total in totals.items():
            with self.at(name):
                initial = [total, *self._variables(name)]
                body = graph.region([spec_of(x.value) for x in initial], partial(step, name))
                zeroed[name], *values = graph.ops(
                    ipu.PeriodicOp, condition, *initial, regions=[body], period=period
                )
                self._assign(name, values)
        graph.assign(self.count, self.count + condition.astype(INT32))
        return zeroed if period > 1 else {}

    def largest(self, gradients: dict[str, Tensor]) -> Tensor:
        """The largest magnitude in any gradient on any replica. A NaN counts as infinite."""
        sizes = [gradient.map("abs").max() for gradient in gradients.values() if gradient.size]
        size = reduce(Tensor.maximum, sizes or [self._graph.constant(0, FLOAT32)])
        return _over_replicas("max", (size < np.inf).where(size, np.inf), self._replicas)

    def _variables(self, name: str) -> list[Tensor]:
        """The parameters that a step changes for one weight: itself, its master, its state."""
        master = [self._masters[name]] if name in self._masters else []
        return [self._weights[name], *master, *self._state[name]]

    def _assign(self, name: str, values: Sequence[Tensor]) -> None:
        for variable, value in zip(self._variables(name), values, strict=True):
            self._graph.assign(variable, value)

    @contextmanager
    def at(self, name: str) -> Generator[None]:
        """A context in which new ops belong to the step of one weight."""
        graph = self._graph
        around = graph.location, graph.attributes
        graph.location, graph.attributes = origin_in_step(name)
        yield
        graph.location, graph.attributes = around

    def _reduced(self, name: str, gradient: Tensor) -> Tensor:
        """The gradient of a weight, combined over the replicas that share it."""
        group, size = self._optimizer.replica_groups.get(name, ("all", self._replicas))
        if size == 1:
            return gradient
        settings: dict[str, Any] = {} if group == "all" else {"group": group, "group_size": size}
        settings["operator"] = "add" if self._optimizer.sums_replicas else "mean"
        return self._graph.op(
            ipu.ReplicatedAllReduceOp, gradient, replicas=self._replicas, **settings
        )

    def _clipped(self, name: str, factors: Sequence[Tensor], x: Tensor) -> Tensor:
        for (names, _), factor in zip(self._optimizer.clip_norm, factors, strict=False):
            x = x * factor if names is None or name in names else x
        return x

    def _clip_factors(self, gradients: dict[str, Tensor]) -> list[Tensor]:
        """What scales each group of gradients down, in turn, to the limit of its joint norm."""
        factors: list[Tensor] = []
        limited: dict[str, Tensor] = {}
        for name, gradient in gradients.items() if self._optimizer.clip_norm else ():
            with self.at(name):
                given = self._inputs(name, self._variables(name), gradient, ())
                limited[name] = self._optimizer.limited(given)
        for index, (names, _) in enumerate(self._optimizer.clip_norm):
            limit = self._numbers[state_name(f"clip_norm_{index}")]
            group = [name for name in gradients if names is None or name in names]
            each = (self._clipped(name, factors, limited[name]) for name in group)
            squares = [self._graph.op(LambSquareOp, gradient) for gradient in each]
            if squares:
                norm = reduce(Tensor.__add__, squares).map("sqrt")
                factors.append((norm > limit).where(limit / norm, 1))
            else:
                factors.append(self._graph.constant(1, FLOAT32))
        return factors

    def _inputs(
        self, name: str, values: Sequence[Tensor], gradient: Tensor, factors: Sequence[Tensor]
    ) -> OptimizerInputs:
        """What the step of a weight reads, given the `values` of its `_variables`."""
        weight, *state = (value.widen() for value in values)
        if name in self._masters:
            # The weight has the last word: an element that was set no longer follows its master.
            master = state.pop(0)
            weight = master.astype(values[0].dtype).equal(values[0]).where(master, weight)
        number, clip = partial(self._number, name), partial(self._clipped, name, factors)
        return OptimizerInputs(weight, gradient, state, self.count, number, clip, self._loss_scale)

    def _next_values(
        self, name: str, values: Sequence[Tensor], gradient: Tensor, factors: Sequence[Tensor]
    ) -> list[Tensor]:
        """The `_variables` of a weight after a step, given their `values` before it."""
        weight, *state = self._optimizer.step(self._inputs(name, values, gradient, factors))
        stepped = [weight, weight, *state] if name in self._masters else [weight, *state]
        return [new.astype(old.dtype) for new, old in zip(stepped, values, strict=True)]

    def _number(self, weight: str, what: str) -> Tensor:
        return self._numbers.get(state_name(what, weight), self._numbers[state_name(what)])
