"""An allocated vertex program, ready to run."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ..dialects import vertex
from ..dialects.types import Spec
from ..target.dtypes import Array
from .checked import CheckedRun
from .fast import FastProgram


class Program:
    def __init__(self, module: ModuleOp) -> None:
        self.module = module
        self.inputs: dict[str, Spec] = {}
        self.outputs: dict[str, Spec] = {}
        for op in module.ops:
            if isinstance(op, vertex.InputOp):
                self.inputs[op.tensor.data] = op.spec
            elif isinstance(op, vertex.OutputOp):
                self.outputs[op.tensor.data] = op.spec

    @cached_property
    def _fast(self) -> FastProgram:
        return FastProgram(self.module)

    def run(self, inputs: Mapping[str, Array], checked: bool = False) -> dict[str, Array]:
        """`inputs` must match `self.inputs` exactly. The caller owns the results."""
        # Overflow and NaN are results, as on the device; and padding holds NaN.
        with np.errstate(all="ignore"):
            return CheckedRun(self.module, inputs).run() if checked else self._fast.run(inputs)
