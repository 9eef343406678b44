"""Eager ops as traced functions, which are compiled on first use and cached.

`jit` does not serve here, as an op must be traced before it is placed, but compiled only if it then
runs on an IPU.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ...dialects import host
from ...dialects.types import tensor_type
from ...driver.options.declarations import Options
from ...target.dtypes import Array
from ...utils.memo import RecentCache
from ..trace import Trace
from ..traced_program import TracedProgram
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
        self._program = TracedProgram(body.block, Options(host_fallback=False))
        self._on_tiles = with_lock(self._program.on_tiles)
        self.specs = [result.spec for result in results]
        self.host_reason = "it holds host code" if trace.host_scopes or not results else None

    def pack(self, results: Sequence[Any]) -> Any:
        """Returns `results` in the containers that the op's function returned."""
        return self._tree.fill(results)

    def run(self, backend: str, arrays: Sequence[Array]) -> list[Array]:
        """Returns the op's results, from the tiles for the backend "ipu" and else from the host."""
        return self._on_tiles(arrays) if backend == "ipu" else self._program.on_host(arrays)


trace_op = RecentCache[TracedOp](CACHE_SIZE).of(TracedOp)
"""Returns the `TracedOp` of an invocation, from a cache of the most recently used ones."""
