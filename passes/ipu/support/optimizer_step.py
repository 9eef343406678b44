"""Builds an optimizer's step: the reduction over the replicas, clipping and the updates."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ....dialects import ipu
from ....dialects.blobs import Blob
from ....dialects.ipu import GraphBuilder, Tensor
from ....dialects.ipu.updates import AccumulatorZeroOp, LambSquareOp
from ....dialects.module import Node, node_of
from ....dialects.naming import node_among
from ....dialects.origins import stepped_weight
from ....dialects.ports import ports_of
from ....dialects.types import spec_of
from ....dialects.views import Broadcast
from ....target.dtypes import FLOAT16, FLOAT32, INT32, Array
from ...optimizers import OPTIMIZER_OP, Optimizer, OptimizerInputs, origin_in_step, state_name


def state_of_weights(module: ModuleOp) -> dict[ipu.ParameterOp, str]:
    """Returns the parameters that only the step of one weight changes, each with that weight."""
    ports, assigns = ports_of(module), (op for op in module.ops if isinstance(op, ipu.AssignOp))
    return {
        held: port.of
        for op in assigns
        if isinstance(held := op.parameter.owner, ipu.ParameterOp)
        if (port := ports.get(held.tensor.data)) and port.of and port.of == stepped_weight(op)
        if "accumulator" not in port.marks
    }


def _readers(value: SSAValue) -> Iterator[Node]:
    """Yields the nodes that read `value`, or a view or a cast of it, and are in some module."""
    for op in (use.operation for use in value.uses):
        if isinstance(op, ipu.ViewOp | ipu.CastOp):
            yield from _readers(op.result)
        elif (node := node_of(op)).path:
            yield node


def _scope_of(weight: SSAValue) -> str:
    """Returns a scope in the innermost module that holds all readers of a weight."""
    return node_among(_readers(weight), "", "weight").scope


def over_replicas(operator: str, x: Tensor, replicas: int) -> Tensor:
    if replicas == 1:
        return x
    return x.builder.op(ipu.ReplicatedAllReduceOp, x, operator=operator, replicas=replicas)


class Gradient(NamedTuple):
    """A gradient times a `scale`, in the type in which it crosses between replicas."""

    scaled: Tensor
    scale: Tensor | float = 1

    @property
    def is_scaled(self) -> bool:
        return isinstance(self.scale, Tensor) or self.scale != 1

    def value(self) -> Tensor:
        """Builds the gradient itself, in float32."""
        return self.scaled.widen() / self.scale if self.is_scaled else self.scaled.widen()


class OptimizerStep:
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
        self._scopes = {name: _scope_of(weight.value) for name, weight in weights.items()}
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

    def declare(
        self, what: str, weight: str, initial: Blob | Array, kind: str = OPTIMIZER_OP
    ) -> Tensor:
        """Adds a parameter that is kept for `weight`, and has its shape. Reports call it `kind`."""
        self.owners[name := state_name(what, weight)] = weight
        value = Blob.of(initial).view(Broadcast(self._weights[weight].shape))
        held = self._graph.parameter(name, value)
        op = held.value.owner
        assert isinstance(op, Operation)
        op.location = Node(weight, kind, self._scopes[weight]).location()
        return held

    def step(self, gradients: dict[str, Gradient], condition: Tensor | None = None) -> None:
        """Assigns each weight and its state their values after a step, unless `condition` fails."""
        reduced = {name: self._reduced(name, gradient) for name, gradient in gradients.items()}
        clipped = reduced.items() if self._optimizer.clip_norm else ()
        factors = self._clip_factors({name: self._squares(name, x) for name, x in clipped})

        def step(name: str, *values: Tensor) -> list[Tensor]:
            return self._next_values(name, values, reduced[name].value(), factors)

        for name in gradients:
            with self.at(name):
                self._assign(name, self._guarded(condition, 1, step, name, *self._variables(name)))
        taken = 1 if condition is None else condition.astype(INT32)
        self._graph.assign(self.count, self.count + taken)

    def step_with_totals(
        self,
        totals: dict[str, Tensor],
        terms: dict[str, Gradient],
        condition: Tensor,
        period: int,
        is_mean: bool,
    ) -> dict[str, Tensor]:
        """Steps if `condition` holds, with `totals` of `period` gradients each, or their means.

        They cross between replicas with the type and the scale of their `terms`. It returns them,
        as a step has set them to zero.
        """
        graph, totals, squares = self._graph, dict(totals), dict[str, Tensor]()

        def reduced(name: str, total: Tensor) -> Gradient:
            dtype, scale = terms[name].scaled.dtype, terms[name].scale
            if self._replicas == 1 or dtype == total.dtype:
                return self._reduced(name, Gradient(total, period if is_mean else 1))
            # The mean lies in the range of its terms, and the loss scale keeps its small elements.
            scaled = (total * (share := scale / period)).astype(dtype)
            return self._reduced(name, Gradient(scaled, scale if is_mean else share))

        def measure(name: str, total: Tensor, _: Tensor) -> list[Tensor]:
            return [total := reduced(name, total).value(), self._squares(name, Gradient(total))]

        for name, total in totals.items() if self._optimizer.clip_norm else ():
            with self.at(name):
                initial = total, graph.constant(0, FLOAT32)
                totals[name], squares[name] = self._guarded(
                    condition, period, measure, name, *initial
                )
        factors = self._clip_factors(squares)

        def step(name: str, total: Tensor, *values: Tensor) -> list[Tensor]:
            gradient = total if squares else reduced(name, total).value()
            stepped = self._next_values(name, values, gradient, factors)
            return [graph.op(AccumulatorZeroOp, total), *stepped]

        for name, total in totals.items():
            with self.at(name):
                initial = total, *self._variables(name)
                totals[name], *values = self._guarded(condition, period, step, name, *initial)
                self._assign(name, values)
        graph.assign(self.count, self.count + condition.astype(INT32))
        return totals

    def _guarded(
        self,
        condition: Tensor | None,
        period: int,
        body: Callable[..., list[Tensor]],
        name: str,
        *initial: Tensor,
    ) -> list[Tensor]:
        """What `body` makes of a weight's name and some tensors, or these if `condition` fails."""
        if condition is None:
            return body(name, *initial)
        region = self._graph.region([spec_of(x.value) for x in initial], partial(body, name))
        return self._graph.ops(ipu.PeriodicOp, condition, *initial, regions=[region], period=period)

    def largest(self, gradients: Sequence[Gradient]) -> Tensor:
        """The largest magnitude in any of these gradients, which have one scale, on any replica.

        A NaN counts as infinite.
        """
        sizes = [x.map("abs").max().widen() for x, _ in gradients if x.size]
        size = reduce(Tensor.maximum, sizes or [self._graph.constant(0, FLOAT32)])
        size = Gradient(size, gradients[0].scale).value()
        return over_replicas("max", (size < np.inf).where(size, np.inf), self._replicas)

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
        graph.location, graph.attributes = origin_in_step(name, self._scopes.get(name, ""))
        yield
        graph.location, graph.attributes = around

    def _reduced(self, name: str, gradient: Gradient) -> Gradient:
        """The gradient of a weight, combined over the replicas that share it."""
        group, size = self._optimizer.replica_groups.get(name, ("all", self._replicas))
        if size == 1:
            return gradient
        settings: dict[str, Any] = {} if group == "all" else {"group": group, "group_size": size}
        scaled, scale = gradient
        settings["operator"] = "mean"
        with self.at(name):
            if self._optimizer.sums_replicas and scaled.dtype == FLOAT32:
                settings["operator"] = "add"
            elif self._optimizer.sums_replicas:  # a sum might overflow the type of its terms
                scale = scale / size
            op_class = ipu.ReplicatedAllReduceOp
            scaled = self._graph.op(op_class, scaled, replicas=self._replicas, **settings)
        return Gradient(scaled, scale)

    def _groups_of(self, name: str) -> Iterator[int]:
        """Yields the numbers of the groups in `clip_norm` that a weight belongs to."""
        groups = enumerate(self._optimizer.clip_norm)
        return (index for index, (names, _) in groups if names is None or name in names)

    def _clipped(self, name: str, factors: Sequence[Tensor], x: Tensor) -> Tensor:
        for index in self._groups_of(name):
            x = x * factors[index] if index < len(factors) else x
        return x

    def _squares(self, name: str, gradient: Gradient) -> Tensor:
        """The sum of the squares of what `clip_norm` limits for one weight."""
        with self.at(name):
            given = self._inputs(name, self._variables(name), gradient.value(), ())
            return self._graph.op(LambSquareOp, self._optimizer.limited(given))

    def _clip_factors(self, squares: dict[str, Tensor]) -> list[Tensor]:
        """What scales each group of gradients down, in turn, to the limit of its joint norm."""
        factors: list[Tensor] = []
        for index in range(len(self._optimizer.clip_norm)):
            limit = self._numbers[state_name(f"clip_norm_{index}")]
            earlier = [factor.map("square") for factor in factors]
            group = [name for name in squares if index in self._groups_of(name)]
            if terms := [self._clipped(name, earlier, squares[name]) for name in group]:
                norm = reduce(Tensor.__add__, terms).map("sqrt")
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
