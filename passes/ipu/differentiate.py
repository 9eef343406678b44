"""Adds the backward pass: the gradient of a loss, as outputs of the program."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint

from ...dialects import ipu
from ...dialects.ipu import GraphBuilder
from ...dialects.module import Node
from ...dialects.types import spec_of
from ...errors import InvalidInputError
from ..autodiff import Tape
from ..autodiff.control import prepare_control_flow
from ..autodiff.tape import can_vary
from ..rewriting import erase_dead_ops, replace_op

GRADIENT_PREFIX = "Gradient___"


def _named(module: ModuleOp) -> dict[str, SSAValue]:
    """An output's name counts only where no input, parameter or tap has it."""
    outputs = {op.tensor.data: op.value for op in module.ops if isinstance(op, ipu.OutputOp)}
    sources = (op for op in module.ops if isinstance(op, ipu.InputOp | ipu.ParameterOp | ipu.TapOp))
    return outputs | {op.tensor.data: op.result for op in sources}


def _find(named: dict[str, SSAValue], name: str, role: str) -> SSAValue:
    if name not in named:
        raise InvalidInputError(f"the {role} {name!r} is no tensor on the tiles")
    if not can_vary(named[name]):
        raise InvalidInputError(f"the {role} {name!r} must hold floats, not {spec_of(named[name])}")
    return named[name]


@dataclass(frozen=True)
class IpuDifferentiate(ModulePass):
    """Returns the gradient of `loss` for each of `gradients`, as "Gradient___" + its name.

    With `of_parameters`, it does so too for each parameter that the loss depends on and that the
    program does not assign. The backward pass starts from `loss_scaling`, so every gradient is that
    many times too large. It needs `ipu-decompose` first, and leaves no detach or
    tap behind, with or without a loss.
    """

    name = "ipu-differentiate"

    loss: str | None = None
    gradients: tuple[str, ...] = ()
    of_parameters: bool = False
    loss_scaling: float = 1.0

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.loss is not None:
            self._differentiate(op, self.loss)
        elif self.gradients or self.of_parameters:
            raise InvalidInputError("gradients need a loss")
        for marker in [inner for inner in op.walk() if isinstance(inner, ipu.MarkerOp)]:
            replace_op(marker, [marker.input])
        if self.loss is not None:
            erase_dead_ops(op)

    def _differentiate(self, module: ModuleOp, loss_name: str) -> None:
        prepare_control_flow(module)
        named = _named(module)
        graph = GraphBuilder(
            InsertPoint.at_end(module.body.block), Node(loss_name, "Loss").location()
        )
        loss = graph.tensor(_find(named, loss_name, "loss"))
        if loss.size != 1:
            raise InvalidInputError(
                f"the loss {loss_name!r} must be one element, not {spec_of(loss.value)}"
            )
        asked = {name: _find(named, name, "tensor to differentiate by") for name in self.gradients}
        trained = _trainable(module) if self.of_parameters else {}

        tape = Tape(graph, list(module.ops), [*asked.values(), *trained.values()])
        tape.backpropagate([(loss.value, graph.full(loss.shape, self.loss_scaling, loss.dtype))])
        for name, value in (asked | trained).items():
            if name in asked or tape.get(value) is not None:
                graph.location = Node(GRADIENT_PREFIX + name, "Output").location()
                graph.output(GRADIENT_PREFIX + name, tape.total(value))


def _trainable(module: ModuleOp) -> dict[str, SSAValue]:
    assigned = {op.parameter for op in module.ops if isinstance(op, ipu.AssignOp)}
    parameters = (op for op in module.ops if isinstance(op, ipu.ParameterOp))
    return {
        p.tensor.data: p.result
        for p in parameters
        if can_vary(p.result) and p.result not in assigned
    }
