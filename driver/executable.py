"""A compiled program."""

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any, cast

from xdsl.dialects.builtin import ModuleOp

from ..dialects.types import Spec
from ..errors import InvalidInputError
from ..report.data import report_data
from ..runtime import Program
from ..target.dtypes import Array
from .inputs import conform, conform_weights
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
    def outputs(self) -> dict[str, Spec]:
        """The `shape` and `dtype` of each output."""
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
            raise InvalidInputError(
                f"the inputs must be a dict with the keys {[*self.inputs, *self.streams]}, "
                f"not {type(inputs).__name__}"
            )
        return self._program.run(conform(inputs or {}, self.inputs, self.streams), checked)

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
