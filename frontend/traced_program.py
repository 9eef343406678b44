"""A finished trace, which runs on the host as it is, or on the tiles once it is compiled."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from .. import evaluator
from ..dialects.weight_store import WeightStore
from ..driver.compiler import compile_module
from ..driver.executable.executable import Executable
from ..driver.options.declarations import Options
from ..driver.source import load_module
from ..target.dtypes import Array
from ..utils.collector import collector_paused
from .outline import as_module


class TracedProgram:
    """A block that ends in a yield. Its ports are named `arg0` and `result0` onward."""

    def __init__(self, block: Block, options: Options) -> None:
        assert block.last_op is not None
        self.block, self._options, self._weights = block, options, WeightStore([block])
        self.inputs = [f"arg{number}" for number in range(len(block.args))]
        self._outputs = [f"result{number}" for number in range(len(block.last_op.operands))]

    def module(self) -> ModuleOp:
        return as_module(self.block, self.inputs, self._outputs)

    @cached_property
    @collector_paused()
    def executable(self) -> Executable:
        return compile_module(load_module(self.module(), self._options), self._options)

    def on_host(self, arrays: Sequence[Array]) -> list[Array]:
        return list(map(np.asarray, evaluator.run_block(self.block, list(arrays))))

    def on_tiles(self, arrays: Sequence[Array], checked: bool = False) -> list[Array]:
        results = self.executable.run(dict(zip(self.inputs, arrays, strict=True)), checked)
        return [results[name] for name in self._outputs]
