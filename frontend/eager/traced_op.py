"""Eager ops as traced functions, which are compiled on first use and cached.

`jit` does not serve here, as an op must be traced before it is placed, but compiled only if it then
runs on an IPU.
"""

import threading
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import numpy as np

from ... import evaluator
from ...dialects import host
from ...dialects.types import tensor_type
from ...driver.compiler import compile
from ...target.dtypes import Array
from ...utils.collector import IrOwner
from ..outline import as_module
from ..trace import Trace
from ..trees import flatten
from ..values import as_tracer
from .invocation import Invocation

CACHE_SIZE = 256
Runner: TypeAlias = Callable[[Sequence[Array]], list[Array]]


def with_lock(run: Runner) -> Runner:
    """Returns `run` guarded by a lock, since threads share executables and these have state."""
    lock = threading.Lock()

    def locked(arrays: Sequence[Array]) -> list[Array]:
        with lock:
            return run(arrays)

    return locked


class TracedOp:
    """The trace of one eager op, which can run on the tiles or on the host.

    `specs` holds the types of its results. `host_reason` says why only the host can run it, if that
    is so.
    """

    def __init__(self, invocation: Invocation) -> None:
        trace = Trace("cpu")
        with trace.body(invocation.name, [tensor_type(*spec) for spec in invocation.specs]) as body:
            leaves, self._tree = flatten(invocation.apply(*map(trace.wrap, body.block.args)))
            results = list(map(as_tracer, leaves))
            body.block.add_op(host.YieldOp.make([result.value for result in results]))
        self._block, self._owner = body.block, IrOwner([body.block])
        self.specs = [result.spec for result in results]
        self.host_reason = "it holds host code" if trace.host_scopes or not results else None

    def pack(self, results: Sequence[Any]) -> Any:
        """Returns `results` in the containers that the op's function returned."""
        return self._tree.fill(results)

    def run(self, backend: str, arrays: Sequence[Array]) -> list[Array]:
        """Returns the op's results, from the tiles for the backend "ipu" and else from the host."""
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

        return with_lock(run)


@lru_cache(CACHE_SIZE)
def trace_op(invocation: Invocation) -> TracedOp:
    """Returns the `TracedOp` of `invocation`, from a cache of the most recently used ones."""
    return TracedOp(invocation)
