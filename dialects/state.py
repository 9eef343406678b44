"""What a module records about its state: the inputs that stay on the chip from run to run."""

from collections.abc import Mapping

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from .attributes import Texts

_INPUTS, _OUTPUTS = "ipu.state", "ipu.state_outputs"
NARROWED = "ipu.narrowed_state"
"""The module attribute that lists the float32 state which the tiles hold in float16."""


def record_state(module: ModuleOp, pairs: Mapping[str, str | None]) -> None:
    """Records each input that is state, with the output that replaces it, if any."""
    if pairs:
        module.attributes[_INPUTS] = Texts.of(list(pairs))
        module.attributes[_OUTPUTS] = Texts.of([output or "" for output in pairs.values()])


def state_of(module: Operation) -> dict[str, str | None]:
    """Returns what `record_state` recorded."""
    inputs, outputs = (module.attributes.get(key) for key in (_INPUTS, _OUTPUTS))
    if not (isinstance(inputs, Texts) and isinstance(outputs, Texts)):
        return {}
    return {name: output or None for name, output in zip(inputs.data, outputs.data, strict=False)}
