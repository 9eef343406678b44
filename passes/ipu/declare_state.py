"""The `ipu-declare-state` pass."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects.ports import PortInfo, ports_of, record_ports
from ...dialects.state import state_of
from ...dialects.traits import InputPort, OutputPort
from ...errors import InvalidInputError

_OPTION = "state (--state)"
_MAX_LISTED = 8


@dataclass(frozen=True)
class IpuDeclareState(ModulePass):
    """Records inputs as state, for `ipu-keep-state` to keep on the chip.

    Each of `state` is INPUT=OUTPUT, or an input alone if no output replaces it. A `*` in both names
    pairs many. A model is loaded with this pass, so that state is never asked for as an input.
    """

    name = "ipu-declare-state"

    state: tuple[str, ...] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entries = (entry.partition("=") for entry in self.state)
        declare_state(op, {name: output or None for name, _, output in entries})


def _unknown(what: str, name: str, known: Sequence[str]) -> InvalidInputError:
    has = ", ".join([*map(repr, known[:_MAX_LISTED]), *["…"] * (len(known) > _MAX_LISTED)])
    return InvalidInputError(f"{_OPTION}: the model has no {what} {name!r}; it has {has or 'none'}")


def _expanded(name: str, output: str | None, inputs: Sequence[str]) -> dict[str, str | None]:
    """Returns the pairs that one entry stands for. Each `*` stands for the same text in both."""
    if name in inputs:
        return {name: output}
    if output is not None and output.count("*") != name.count("*") > 0:
        raise InvalidInputError(f"{_OPTION}: {name!r} and {output!r} must have a * alike")
    pattern, pairs = "(.*)".join(map(re.escape, name.split("*"))), dict[str, str | None]()
    for match in filter(None, (re.fullmatch(pattern, each, re.DOTALL) for each in inputs)):
        parts = zip(output.split("*"), (*match.groups(), ""), strict=True) if output else ()
        pairs[match[0]] = output and "".join(fixed + found for fixed, found in parts)
    if not pairs:
        raise _unknown("input", name, inputs)
    return pairs


def declare_state(module: ModuleOp, entries: Mapping[str, str | None]) -> None:
    """Records the state that `entries` name, after checking that the module has those ports."""
    if not entries:
        return
    inputs, outputs = (list(dict(port.find_all(module))) for port in (InputPort, OutputPort))
    pairs = state_of(module)
    for entry in entries.items():
        for name, output in _expanded(*entry, inputs).items():
            if output is not None and output not in outputs:
                raise _unknown("output", output, outputs)
            if pairs.setdefault(name, output) != output:
                raise InvalidInputError(f"{_OPTION}: {name!r} is paired twice")
    ports = ports_of(module)
    for name, output in pairs.items():
        ports[name] = replace(ports.pop(name, PortInfo("state")), role="state", next=output)
    record_ports(module, ports)
