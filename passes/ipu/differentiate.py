"""The `ipu-differentiate` pass."""

from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint

from ...dialects import ipu
from ...dialects.ipu import GraphBuilder
from ...dialects.module import Node
from ...dialects.training import HAS_BACKWARD_PASS, UNTRAINED, recorded_names, warn_untrained
from ...dialects.types import spec_of
from ...errors import InvalidInputError, NotDifferentiableError
from ..autodiff import Tape
from ..autodiff.control import prepare_control_flow
from ..autodiff.reach import reached_from
from ..autodiff.tape import is_differentiable
from ..optimizers import LOSS_SCALE
from ..rewriting import erase_dead_ops
from .drop_markers import IpuDropMarkers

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


def _find_float_tensor(named: dict[str, SSAValue], name: str, role: str) -> SSAValue:
    if name not in named:
        raise InvalidInputError(f"the {role} {name!r} is no tensor on the tiles")
    if not is_differentiable(named[name]):
        raise NotDifferentiableError(
            f"the {role} {name!r} must hold floats, not {spec_of(named[name])}"
        )
    return named[name]


@dataclass(frozen=True)
class IpuDifferentiate(ModulePass):
    """Adds the backward pass, which outputs the gradient of `loss` for each of `gradients`.

    Each output is named "Gradient___" + the tensor's name. With `of_parameters`, there is also one
    for each parameter that the loss depends on and that the program does not assign. The backward
    pass starts from `loss_scaling`, so every gradient is that many times too large. It warns of
    each parameter to train that no gradient reaches.

    `ipu-decompose` must run first. It removes all markers, even without a loss.
    """

    name = "ipu-differentiate"

    loss: str | None = None
    gradients: tuple[str, ...] = ()
    of_parameters: bool = False
    loss_scaling: float = 1.0
    dynamic_loss_scaling: int | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.loss is not None:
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
            for name in self.gradients
        }
        trained = _trainable_parameters(module) if self.of_parameters else {}

        tape = Tape(graph, list(module.ops), [*asked.values(), *trained.values()])
        scale = graph.full(loss.shape, self.loss_scaling, loss.dtype)
        if self.dynamic_loss_scaling is not None:
            held = graph.parameter(LOSS_SCALE, np.float32(self.loss_scaling))
            scale = held.astype(loss.dtype).reshape(*loss.shape)
        tape.backpropagate([(loss.value, scale)])
        for name, value in (asked | trained).items():
            if name in asked or tape.get(value) is not None:
                graph.location = Node(GRADIENT_PREFIX + name, "Output").location()
                graph.output(GRADIENT_PREFIX + name, tape.total(value))
        reached = reached_from(loss.value)
        unreached = {name for name, value in trained.items() if value not in reached}
        warn_untrained(unreached - recorded_names(module, UNTRAINED), "no gradient reaches")


def _trainable_parameters(module: ModuleOp) -> dict[str, SSAValue]:
    assigned = {op.parameter for op in module.ops if isinstance(op, ipu.AssignOp)}
    parameters = (op for op in module.ops if isinstance(op, ipu.ParameterOp))
    return {
        p.tensor.data: p.result
        for p in parameters
        if is_differentiable(p.result) and p.result not in assigned
    }
