"""What a module records about its training, as lists of tensors' names."""

from collections.abc import Iterable

from xdsl.dialects.builtin import ModuleOp

from .attributes import Texts

TAP = "ipu.tap"
"""On an `onnx.Sum` of one operand: the name of the inner tensor that it stands for."""
UNTRAINED = "ipu.untrained"
"""The parameters that the optimizer leaves alone."""
UNREACHED = "ipu.unreached"
"""The tensors whose gradient was asked for, though the loss does not depend on them."""


def record_names(module: ModuleOp, key: str, names: Iterable[str]) -> None:
    if ordered := sorted(names):
        module.attributes[key] = Texts.of(ordered)


def recorded_names(module: ModuleOp, key: str) -> set[str]:
    recorded = module.attributes.get(key)
    return set(recorded.data) if isinstance(recorded, Texts) else set()
