"""A compiled program."""

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any, cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute

from ..dialects.types import Spec
from ..errors import InvalidInputError
from ..report.data import report_data
from ..runtime import Program
from ..target.dtypes import Array
from .inputs import check_names, conform, conform_host, conform_weights
from .ir_text import format_module
from .options import check_seed
from .pipeline import PHASE_NAMES


class Executable:
    """A program for the tiles of an IPU, as `ipuc.compile` returns it."""

    def __init__(self, snapshots: Mapping[str, ModuleOp], seed: int = 0) -> None:
        self._snapshots = snapshots
        self._module = snapshots[PHASE_NAMES[-1]]
        self._program = Program(self._module, seed)

    @property
    def inputs(self) -> dict[str, Spec]:
        """The `shape` and `dtype` of each input."""
        return dict(self._program.inputs)

    @property
    def host_inputs(self) -> dict[str, Attribute]:
        """The ONNX type of each input that only the host reads, and that `inputs` leaves out."""
        return dict(self._program.host_inputs)

    @property
    def outputs(self) -> dict[str, Spec]:
        """The `shape` and `dtype` of each output that comes from the tiles."""
        return dict(self._program.outputs)

    @property
    def streams(self) -> dict[str, Spec]:
        """The `shape` and `dtype` of one item of each stream that the program loads from."""
        return dict(self._program.streams)

    def run(
        self, inputs: Mapping[str, Any] | None = None, checked: bool = False
    ) -> dict[str, Array]:
        """Computes the outputs, as arrays that the caller owns.

        `inputs` also holds the items of each stream, as `[items, *shape]`. What the program stores
        to a stream is returned likewise. Parameters keep their new values for the next run.

        A `checked` run is slower. It keeps each variable at its address on each tile, so a wrong
        layout, address or lifetime shows in its result.
        """
        if not isinstance(cast(object, inputs), Mapping | None):
            keys = [*self.inputs, *self.streams, *self.host_inputs]
            raise InvalidInputError(
                f"the inputs must be a dict with the keys {keys}, not {type(inputs).__name__}"
            )
        given, for_host = inputs or {}, self.host_inputs
        check_names(given, [*self.inputs, *self.streams, *for_host])
        for_tiles = {name: value for name, value in given.items() if name not in for_host}
        values: dict[str, Any] = conform(for_tiles, self.inputs, self.streams)
        values |= {name: conform_host(name, given[name], type) for name, type in for_host.items()}
        return self._program.run(values, checked)

    def weights(self) -> dict[str, Array]:
        """The present value of each parameter, as arrays that the caller owns."""
        return self._program.weights()

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """Gives some parameters new values, which are copied. If one is refused, none changes."""
        if not isinstance(cast(object, weights), Mapping):
            raise InvalidInputError(
                f"the weights must be a dict from names to arrays, not {type(weights).__name__}"
            )
        self._program.set_weights(conform_weights(weights, self._program.parameters))

    def set_seed(self, seed: int) -> None:
        """Restarts the random ops, as if the program had been compiled with this seed."""
        try:
            checked = check_seed(seed)
        except ValueError as error:
            raise InvalidInputError(f"seed: {error}") from None
        self._program.set_seed(checked)

    def ir(self, phase: str = "vertex") -> str:
        """The IR at the end of a phase: "onnx", "ipu" or "vertex". Large constants are digests."""
        if phase not in PHASE_NAMES:
            known = ", ".join(PHASE_NAMES)
            raise InvalidInputError(f"there is no phase {phase!r}; the phases are {known}")
        if phase not in self._snapshots:
            raise InvalidInputError(f"this program came from IR that was past the {phase} phase")
        return format_module(self._snapshots[phase])

    def report(self) -> dict[str, Any]:
        """Memory and estimated cycles, as plain JSON data."""
        return copy.deepcopy(self._report)

    @cached_property
    def _report(self) -> dict[str, Any]:
        return report_data(self._module)
