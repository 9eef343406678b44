"""Ops as traced functions, compiled at first use and kept.

`jit` would do, but that an op must be traced before it is placed, and compiled only when it runs.
"""

import threading
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import numpy as np

from ...dialects import host
from ...dialects.types import tensor_type
from ...driver.compiler import compile
from ...runtime import evaluator
from ...target.dtypes import Array
from ..outline import as_module
from ..trace import Trace
from ..trees import flatten
from ..values import as_tracer
from .calls import Call

CACHE_SIZE = 256
Runner: TypeAlias = Callable[[Sequence[Array]], list[Array]]


def serialised(run: Runner) -> Runner:
    """Threads share kernels, and an executable has state."""
    lock = threading.Lock()

    def locked(arrays: Sequence[Array]) -> list[Array]:
        with lock:
            return run(arrays)

    return locked


class Kernel:
    def __init__(self, call: Call) -> None:
        trace = Trace("cpu")
        with trace.body(call.name, [tensor_type(*spec) for spec in call.specs]) as body:
            leaves, self._tree = flatten(call.apply(*map(trace.wrap, body.block.args)))
            results = list(map(as_tracer, leaves))
            body.block.add_op(host.YieldOp.make([result.value for result in results]))
        self._block = body.block
        self.specs = [result.spec for result in results]
        self.needs_host = "it holds host code" if trace.host_scopes or not results else None

    def pack(self, results: Sequence[Any]) -> Any:
        return self._tree.fill(results)

    def run(self, backend: str, arrays: Sequence[Array]) -> list[Array]:
        if backend == "ipu":
            return self._on_tiles(arrays)
        return list(map(np.asarray, evaluator.run_block(self._block, list(arrays))))

    @cached_property
    def _on_tiles(self) -> Runner:
        inputs = [f"arg{number}" for number in range(len(self._block.args))]
        outputs = [f"result{number}" for number in range(len(self.specs))]
        executable = compile(as_module(self._block, inputs, outputs), host_fallback=False)

        def run(arrays: Sequence[Array]) -> list[Array]:
            results = executable.run(dict(zip(inputs, arrays, strict=True)))
            return [results[name] for name in outputs]

        return serialised(run)


@lru_cache(CACHE_SIZE)
def traced_kernel(call: Call) -> Kernel:
    return Kernel(call)
