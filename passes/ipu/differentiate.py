"""The `ipu-differentiate` pass."""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint

from ...dialects import ipu
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.ipu.constants import float_limits
from ...dialects.module import Node
from ...dialects.origins import NODE
from ...dialects.ports import Mark, PortInfo, ports_with, record_generated
from ...dialects.training import HAS_BACKWARD_PASS, WeightNames, warn_untrained
from ...dialects.types import is_static, spec_of
from ...errors import InvalidInputError
from ...target.dtypes import FLOAT16
from ..autodiff import Tape
from ..autodiff.control import prepare_control_flow
from ..autodiff.custom import CustomRules
from ..autodiff.reach import reached_from
from ..autodiff.tape import is_differentiable
from ..optimizers import LOSS_SCALE
from ..rewriting import erase_dead_ops
from .drop_markers import IpuDropMarkers
from .number_nodes import IpuNumberNodes
from .support.loss_scale import FIRST_HALF_SCALE

GRADIENT_PREFIX = "Gradient___"


def _tensors_by_name(module: ModuleOp) -> dict[str, SSAValue]:
    """Returns the named tensors. An input, parameter or gradient marker hides an output's name."""
    outputs = {op.tensor.data: op.value for op in module.ops if isinstance(op, ipu.OutputOp)}
    sources = (
        op
        for op in module.ops
        if isinstance(op, ipu.InputOp | ipu.ParameterOp | ipu.GradientMarkerOp)
    )
    return outputs | {op.tensor.data: op.result for op in sources}


def requested_gradients(module: ModuleOp, given: Iterable[str], named: Container[str]) -> list[str]:
    """Returns the tensors that the option `gradients` asks for. A pattern matches weights."""
    held = (op for op in module.ops if isinstance(op, ipu.ParameterOp))
    floats = {op.tensor.data for op in held if is_differentiable(op.result)}
    weights, names = (
        WeightNames(module, floats - ports_with(module, "optimizer_state")),
        list[str](),
    )
    for name in given:
        is_pattern = "*" in name and name not in named
        names += sorted(weights.select([name], "gradients (--gradient)")) if is_pattern else [name]
    return list(dict.fromkeys(names))


def _find_float_tensor(named: dict[str, SSAValue], name: str, role: str) -> SSAValue:
    if name not in named:
        raise InvalidInputError(f"the {role} {name!r} is no tensor on the tiles")
    if not is_differentiable(named[name]):
        raise InvalidInputError(f"the {role} {name!r} must hold floats, not {spec_of(named[name])}")
    return named[name]


@dataclass(frozen=True)
class IpuDifferentiate(ModulePass):
    """Adds the backward pass, which outputs the gradient of `loss` for each of `gradients`.

    Each output is named "Gradient___" + the tensor's name. With `of_parameters`, there is also one
    for each parameter that the loss depends on and that the program does not assign. The backward
    pass starts from `loss_scaling`, so every gradient is that many times too large. The scale is
    the parameter "Optimizer___loss_scaling" if it is to adapt: with `dynamic_loss_scaling`, and for
    training in float16 without `loss_scaling`. It warns of each parameter to train that no gradient
    reaches.

    `ipu-decompose` must run first. It removes all markers, even without a loss.
    """

    name = "ipu-differentiate"

    loss: str | None = None
    gradients: tuple[str, ...] = ()
    of_parameters: bool = False
    loss_scaling: float | None = None
    dynamic_loss_scaling: int | None = None
    precision: str = "float32"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.loss is not None:
            if any(NODE in inner.attributes for inner in op.ops):
                IpuNumberNodes().apply(ctx, op)  # A user's pass may have added unnumbered ops.
            self._differentiate(op, self.loss)
            op.attributes[HAS_BACKWARD_PASS] = UnitAttr()
        elif self.gradients or self.of_parameters:
            raise InvalidInputError("gradients need a loss")
        IpuDropMarkers().apply(ctx, op)
        if self.loss is not None:
            erase_dead_ops(op)

    def _differentiate(self, module: ModuleOp, loss_name: str) -> None:
        prepare_control_flow(module)
        named = _tensors_by_name(module)
        graph = GraphBuilder(
            InsertPoint.at_end(module.body.block), Node(loss_name, "Loss").location()
        )
        loss = graph.tensor(_find_float_tensor(named, loss_name, "loss"))
        if loss.size != 1:
            raise InvalidInputError(
                f"the loss {loss_name!r} must be one element, not {spec_of(loss.value)}"
            )
        asked = {
            name: _find_float_tensor(named, name, "tensor to differentiate by")
            for name in requested_gradients(module, self.gradients, named)
        }
        trained = _trainable_parameters(module) if self.of_parameters else {}

        tape = Tape(graph, list(module.ops), [*asked.values(), *trained.values()])
        reached = reached_from(loss.value)
        is_half = self.precision != "float32" or any(map(_is_half, reached & tape.active))
        scale = self._scale(module, loss, is_half)
        tape.rules[ipu.CotangentsOp] = partial(CustomRules(module).apply, scale)
        tape.backpropagate([(loss.value, scale)])
        added: dict[str, PortInfo] = {}
        for name, value in (asked | trained).items():
            is_reached = tape.get(value) is not None
            if is_reached or name in asked:
                graph.location = Node(output := GRADIENT_PREFIX + name, "Output").location()
                graph.output(output, tape.total(value))
                marks = frozenset[Mark](() if is_reached else ["unreached"])
                added[output] = PortInfo("gradient", of=name, marks=marks)
        record_generated(module, added)
        unreached = {name for name, value in trained.items() if value not in reached}
        warn_untrained(unreached - ports_with(module, "untrained"), "no gradient reaches")

    def _scale(self, module: ModuleOp, loss: Tensor, is_half: bool) -> Tensor:
        """The gradient of the loss itself, from which the backward pass starts."""
        graph, given = loss.builder, self.loss_scaling
        if self.dynamic_loss_scaling or (is_half and self.of_parameters and given is None):
            first = given or (FIRST_HALF_SCALE if is_half else 1)
            held = graph.parameter(LOSS_SCALE, np.float32(first))
            record_generated(module, {LOSS_SCALE: PortInfo("optimizer_state")})
            return held.astype(loss.dtype).reshape(*loss.shape)
        if (scale := given or 1) > (largest := float_limits(loss.dtype).largest):
            raise InvalidInputError(
                f"loss_scaling is {scale:g}, but the loss {self.loss!r} is {loss.dtype}, "
                f"which holds at most {largest:g}"
            )
        return graph.full(loss.shape, scale, loss.dtype)


def _is_half(value: SSAValue) -> bool:
    return is_static(value.type) and spec_of(value).dtype == FLOAT16


def _trainable_parameters(module: ModuleOp) -> dict[str, SSAValue]:
    assigned = {op.parameter for op in module.ops if isinstance(op, ipu.AssignOp)}
    parameters = (op for op in module.ops if isinstance(op, ipu.ParameterOp))
    return {
        p.tensor.data: p.result
        for p in parameters
        if is_differentiable(p.result) and p.result not in assigned
    }
