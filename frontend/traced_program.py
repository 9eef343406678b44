"""A finished trace, which runs on the host as it is, or on the tiles once it is compiled."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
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

    def __init__(self, block: Block, options: Options, resident: Mapping[int, int] = {}) -> None:
        """`resident` has the arguments that are state, each with the result that replaces it."""
        assert block.last_op is not None
        self.block, self._options, self._weights = block, options, WeightStore([block])
        self.inputs = [f"arg{number}" for number in range(len(block.args))]
        self._outputs = [f"result{number}" for number in range(len(block.last_op.operands))]
        self._state = {self.inputs[n]: self._outputs[result] for n, result in resident.items()}
        self._turn = threading.Lock()
        if self._state:
            self._options = replace(options, state={**options.state, **self._state})

    def module(self) -> ModuleOp:
        return as_module(self.block, self.inputs, self._outputs)

    @cached_property
    @collector_paused()
    def executable(self) -> Executable:
        return compile_module(load_module(self.module(), self._options), self._options)

    def on_host(self, arrays: Sequence[Array]) -> list[Array]:
        return list(map(np.asarray, evaluator.run_block(self.block, list(arrays))))

    def on_tiles(self, arrays: Sequence[Array], checked: bool = False) -> list[Array]:
        executable, inputs = self.executable, dict(zip(self.inputs, arrays, strict=True))
        if not self._state:
            results = executable.run(inputs, checked)
        else:
            with self._turn:
                executable.set_state({name: inputs.pop(name) for name in self._state})
                results = executable.run(inputs, checked)
                results |= {self._state[name]: x for name, x in executable.state().items()}
        return [results[name] for name in self._outputs]
