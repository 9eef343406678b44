"""A module's state: the inputs that stay on the chip from run to run."""

from xdsl.ir import Operation

from .ports import ports_of


def state_of(module: Operation) -> dict[str, str | None]:
    """Returns each input that is state, with the output that replaces it, if any."""
    return {name: port.next for name, port in ports_of(module).items() if port.role == "state"}
