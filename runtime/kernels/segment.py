"""A table of calls with a place for each buffer, which runs as one instruction of the fast run."""

from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ...target.dtypes import INT64, UINT8, Array, DType
from ..overflow import Watch
from .calls import Call, ceil_div
from .code.builder import SECOND
from .code.machine import Compiled, Kernel, Machine, compile_kernels
from .code.threads import Record
from .pool import pool_for
from .tensors import Buffer, Tensor, require

_ALIGNMENT = 64
_LEAST_ALIGNED = 1 << 14
"""A result with fewer elements is not worth the microsecond that it takes to align it."""
_BATCH_WORK = 200_000_000
"""After about this much work a run returns to Python, where Ctrl-C can stop it."""
_SLIGHT = 1 / 4000
"""A kernel with a smaller share of the work would never earn back the time to optimise it."""


def _address(array: Array) -> int:
    return array.ctypes.data


def aligned_array(size: int, dtype: DType) -> Array:
    """Returns an uninitialised array that starts a line of the cache."""
    raw = np.empty(size * dtype.itemsize + _ALIGNMENT, UINT8)
    start = -_address(raw) % _ALIGNMENT
    return raw[start : start + size * dtype.itemsize].view(dtype)


def _bytes(buffer: Buffer) -> int:
    return ceil_div(buffer.size * buffer.dtype.itemsize, _ALIGNMENT) * _ALIGNMENT


def allocate(buffers: Sequence[Buffer]) -> None:
    """Gives buffers their data in one block, for which the system then uses large pages."""
    block = aligned_array(sum(map(_bytes, buffers)), UINT8)
    for buffer in buffers:
        buffer.data, block = block.view(buffer.dtype)[: buffer.size], block[_bytes(buffer) :]


class Workspaces:
    """The memory for the temporaries of a program's segments: a block for each that is running."""

    def __init__(self) -> None:
        self.size = 0
        self._idle: list[Array] = []

    def take(self) -> Array:
        try:
            return self._idle.pop()
        except IndexError:
            return aligned_array(self.size, UINT8)

    def give_back(self, workspace: Array) -> None:
        self._idle.append(workspace)


def _place(calls: Sequence[Call], external: set[Buffer]) -> tuple[dict[Buffer, int], int]:
    """Returns an offset for each temporary, the lowest that is free, and the bytes for them all."""
    last_call = {buffer: number for number, call in enumerate(calls) for buffer in call.buffers()}
    offsets, live, size = dict[Buffer, int](), list[tuple[int, int, int]](), 0
    for number, call in enumerate(calls):
        live = [taken for taken in live if taken[2] >= number]
        for buffer in call.buffers():
            if buffer.data is None and buffer not in external and buffer not in offsets:
                needed = _bytes(buffer)
                start = 0
                for low, high, _ in live:
                    if low - start >= needed:
                        break
                    start = high
                insort(live, (start, start + needed, last_call[buffer]))
                offsets[buffer], size = start, max(size, start + needed)
    return offsets, size


def compile_calls(calls: Sequence[Call], machine: Machine) -> dict[Kernel, Compiled]:
    """Returns the kernels of `calls` as machine code. Those with little to do are not optimised."""
    work = Counter[Kernel]()
    for call in calls:
        work.update({kernel: call.work for kernel in (call.kernel, call.second) if kernel})
    least, compiled = sum(call.work for call in calls) * _SLIGHT, dict[Kernel, Compiled]()
    for is_slight in (True, False):
        kernels = [kernel for kernel, own in work.items() if (own < least) == is_slight]
        code = compile_kernels(kernels, machine._replace(optimises=False) if is_slight else machine)
        compiled.update(zip(kernels, code, strict=True))
    return compiled


class Segment:
    """A callable that makes `calls` on arrays for `inputs`, and returns new arrays for `outputs`.

    Each of those tensors is all of its buffer. Several threads may call it at once.
    """

    def __init__(
        self,
        calls: Sequence[Call],
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        machine: Machine,
        workspaces: Workspaces,
    ) -> None:
        self._inputs, self._outputs = [(x, x.order) for x in inputs], outputs
        self._makers = [aligned_array if y.size >= _LEAST_ALIGNED else np.empty for y in outputs]
        self._pool, self._workspaces = pool_for(machine), workspaces
        bases = {x.buffer: number for number, x in enumerate((*inputs, *outputs))}
        offsets, size = _place(calls, set(bases))
        workspaces.size = max(workspaces.size, size)
        self._arrays: list[Array] = []
        words, relocations = list[int](), list[tuple[int, int]]()

        self._counters: dict[Watch, list[int]] = defaultdict(list)
        """For each watch, the words of the table in which kernels count its overflows."""

        def append(x: int | Array | Tensor | Watch) -> None:
            if isinstance(x, Watch):
                self._counters[x].append(len(words))
                x = 0
            if not isinstance(x, Tensor):
                words.append(x if isinstance(x, int) else self._hold(x))
                return
            if x.buffer.data is None:
                relocations.append((len(words), bases.get(x.buffer, len(bases))))
            start = offsets.get(x.buffer, 0) if x.buffer.data is None else self._hold(x.buffer.data)
            words.append(start + x.offset * x.dtype.itemsize)

        self._batches, work = [0], 0
        self._kernels = compile_calls(calls, machine)
        for call in calls:
            compiled = self._kernels[call.kernel]
            given = call.arguments | {SECOND: len(compiled.parameters)}
            arguments = [given[name] for name in compiled.parameters]
            if second := call.second and self._kernels[call.second]:
                arguments += [second.address, *(given[name] for name in second.parameters)]
            share = ceil_div(call.tasks, ceil_div(call.work + 1, _BATCH_WORK))
            for first in range(0, call.tasks, share):
                if work >= _BATCH_WORK:
                    self._batches.append(len(words))
                    work = 0
                tasks, size = min(share, call.tasks - first), Record.ARGUMENTS + len(arguments)
                for word in (size, compiled.address, first, tasks, call.condition or 0, *arguments):
                    append(word)
                work += call.work * tasks // call.tasks
        self._batches.append(len(words))
        self._table = np.array(words, INT64)
        self._relocated, self._bases = np.array(relocations, INT64).reshape(-1, 2).T.copy()
        self._counts = np.array([at for each in self._counters.values() for at in each], INT64)
        self._is_shared = any(call.tasks > 1 for call in calls)

    def _hold(self, array: Array) -> int:
        """Returns the address of the array's elements, which stay there while the segment lives."""
        self._arrays.append(np.ascontiguousarray(array))
        return _address(self._arrays[-1])

    def __call__(self, *operands: Array) -> list[Array]:
        arrays: list[Array] = []
        for array, (x, order) in zip(operands, self._inputs, strict=True):
            if array.shape != x.shape or array.dtype != x.dtype:
                require(False, f"an operand is {array.dtype}{list(array.shape)}, not as declared")
            arrays.append(np.ascontiguousarray(array.transpose(order)))
        results = [
            make(y.size, y.dtype) for make, y in zip(self._makers, self._outputs, strict=True)
        ]
        workspace, table = self._workspaces.take(), self._table.copy()
        addresses = np.array([*map(_address, (*arrays, *results, workspace))], INT64)
        table[self._relocated] += addresses[self._bases]
        start, word = _address(table), INT64.itemsize
        batches = [(start + a * word, start + b * word) for a, b in pairwise(self._batches)]
        self._pool.run(batches, self._is_shared)
        self._workspaces.give_back(workspace)
        if self._counters and table[self._counts].any():
            for watch, places in self._counters.items():
                watch.check(int(table[places].sum()))
        return [y.within(data) for y, data in zip(self._outputs, results, strict=True)]
