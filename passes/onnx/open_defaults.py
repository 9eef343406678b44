"""The `onnx-open-defaults` pass."""

from collections.abc import Collection
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects import onnx
from ...dialects.module import Node
from ...dialects.ports import PortInfo, record_ports
from ...dialects.presets import presets_of
from ...errors import InvalidInputError


@dataclass(frozen=True)
class OnnxOpenDefaults(ModulePass):
    """Lets a run feed each of `inputs`, which have initializers as their defaults.

    Any other default stays a weight. A model is loaded with this pass for the inputs in `shapes`.
    """

    name = "onnx-open-defaults"

    inputs: tuple[str, ...] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if unknown := set(self.inputs).difference(closed_defaults(op)):
            raise InvalidInputError(f"the model has no input {min(unknown)!r} with a default")
        open_defaults(op, self.inputs)


def closed_defaults(module: ModuleOp) -> dict[str, onnx.ParameterOp]:
    """The initializers that are the defaults of inputs, and have not been opened or folded."""
    presets = presets_of(module)
    weights = (op for op in module.ops if isinstance(op, onnx.ParameterOp))
    return {op.tensor.data: op for op in weights if op.tensor.data in presets}


def open_defaults(module: ModuleOp, names: Collection[str]) -> None:
    """Makes an input of each default among `names`, in place of its initializer."""
    presets, opened = presets_of(module), dict[str, PortInfo]()
    for name, weight in closed_defaults(module).items():
        if name in names:
            preset = presets[name]
            opened[name] = PortInfo(
                "preset", type=preset.type, dims=preset.dims, value=weight.value
            )
            type = weight.result.type if preset.type == onnx.UNKNOWN else preset.type
            input = onnx.InputOp.make((), [type], tensor=name, dims=preset.dims or None)
            input.location = Node(name, "Input").location()
            Rewriter.replace_op(weight, input)
    record_ports(module, opened)
