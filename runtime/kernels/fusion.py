"""Joins each elementwise step with the steps whose results it reads.

This gives products and reductions their epilogues, makes them write straight into a
padded or concatenated tensor, and lets a reduction decode its weights as it reads them.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial
from operator import lt, mul
from typing import NamedTuple

from .steps import Step, Update, core_of, leaves, nodes, substitute
from .tensors import Buffer, Tensor, merged_axes, with_axes

_MAX_NODES = 96
"""A larger expression would spill its registers, and be slow to compile."""


class _Axis(NamedTuple):
    """A factor of an axis of the writer's step and of the reader's, each as (axis, step)."""

    extent: int
    writer: tuple[int, int]
    reader: tuple[int, int]


def _factors(tensor: Tensor) -> list[tuple[int, int]] | None:
    """Returns (stride, axis) from the innermost axis, if the tensor covers its buffer."""
    factors, size = sorted((s, axis) for axis, s in enumerate(tensor.strides) if s), 1
    for stride, axis in factors:
        if stride != size:
            return None
        size *= tensor.shape[axis]
    return factors if size == tensor.buffer.size else None


def _common_axes(written: Tensor, read: Tensor) -> list[_Axis] | None:
    """Returns axes that split those of `read`, each of which runs along one axis of `written`.

    There may be such only if `written` is all of the buffer that both view.
    """
    factors, axes = _factors(written), list[_Axis]()
    if factors is None or min(read.strides, default=0) < 0:
        return None
    reach = _index(written, read.offset)
    for axis, (left, stride) in enumerate(zip(read.shape, read.strides, strict=True)):
        if left > 1 and not stride:
            axes.append(_Axis(left, (0, 0), (axis, 1)))
        step = 1
        while left > 1 and stride:
            unit, own = max(factor for factor in factors if factor[0] <= stride * step)
            pace, rest = divmod(stride * step, unit)
            extent = min(left, (written.shape[own] - 1) // pace + 1)
            if rest or left % extent:
                return None
            axes.append(_Axis(extent, (own, pace), (axis, step)))
            reach[own] += (extent - 1) * pace
            left, step = left // extent, step * extent
    return axes if all(map(lt, reach, written.shape)) else None


def _index(whole: Tensor, offset: int) -> list[int]:
    """Returns the index of the element at `offset` in a tensor that is all of its buffer."""
    return [s and offset // s % n for n, s in zip(whole.shape, whole.strides, strict=True)]


def _split(
    extents: Sequence[int], places: Sequence[tuple[int, int]], start: Sequence[int], x: Tensor
) -> Tensor:
    strides = [step and x.strides[axis] * step for axis, step in places]
    return x.restrided(extents, strides, sum(map(mul, start, x.strides)))


def _with_columns(step: Step, columns: int) -> Step | None:
    """Returns `step` with a last axis of `columns` that whole vectors can cover, if it has one."""
    tensors, rank = [step.result, *leaves(step.value)], len(step.result.shape)
    if columns == 1:
        return step.viewed(lambda x: x.expand(rank))
    first = next(axis for axis in range(rank) if math.prod(step.result.shape[axis:]) == columns)
    last = merged_axes(tensors, range(first, rank))
    strides = [x.strides[last[-1][1]] for x in tensors]
    if len(last) > 1 or strides[0] != 1 or not {0, 1}.issuperset(strides):
        return None
    rows = merged_axes(tensors, range(first))
    return step.viewed(lambda x: with_axes(x, rows + last))


def inline(writer: Step, reader: Step, read: Tensor, keeps: bool = False) -> Step | None:
    """Returns `reader` with the expression of `writer` in place of its leaf `read`, if possible.

    The result's axes split those of the step that has a core, or else those of the reader. With
    `keeps`, it still stores all that `writer` does.
    """
    has_core = [core_of(step.value) is not None for step in (writer, reader)]
    if all(has_core) or len(nodes(writer.value) + nodes(reader.value)) > _MAX_NODES:
        return None
    written = next((y for y, _ in writer.stores() if y.buffer is read.buffer), writer.result)
    axes = _common_axes(written, read)
    if axes is None or ((has_core[0] or keeps) and _factors(read) is None):
        return None
    places = {axis: axis.writer if has_core[0] else axis.reader for axis in axes}
    axes.sort(key=lambda axis: (places[axis][0], -places[axis][1]))
    extents = [axis.extent for axis in axes]
    of_reader = partial(_split, extents, [axis.reader for axis in axes], ())
    start = _index(written, read.offset)
    stores = writer.viewed(partial(_split, extents, [axis.writer for axis in axes], start)).stores()
    values = dict(stores) if keeps else {of_reader(read): stores[0][1]}
    joined = substitute(reader.value, lambda x: values.get(y := of_reader(x), y))
    step = Step(of_reader(reader.result), joined)
    if keeps:
        if not {y.buffer for y in values}.isdisjoint(x.buffer for x in step.reads()):
            return None
        step = Step.of([*step.stores(), *stores])
    if any(has_core):
        return _with_columns(step, (writer if has_core[0] else reader).result.shape[-1])
    return step


def without_dead_steps(steps: Sequence[Step], outputs: Collection[Buffer]) -> list[Step]:
    needed, kept = set(outputs), list[Step]()
    for step in reversed(steps):
        if step.result.buffer in needed:
            kept.append(step)
            needed.update(x.buffer for x in step.reads())
    return kept[::-1]


def fuse(steps: Sequence[Step], outputs: Collection[Buffer]) -> list[Step]:
    """Returns fewer steps that compute the same `outputs`."""
    steps = without_dead_steps(steps, outputs)
    uses = Counter(x.buffer for step in steps for x in step.reads())
    uses.update(outputs)
    writers = Counter(step.result.buffer for step in steps)
    fused: dict[int, Step] = {}
    sole: dict[Buffer, int] = {}
    for number, step in enumerate(steps):
        for buffer in [x.buffer for x in leaves(step.value) if x.buffer in sole]:
            read = next(x for x in leaves(step.value) if x.buffer is buffer)
            # A value that is broadcast would be computed many times.
            if read.size == buffer.size and (joined := inline(fused[sole[buffer]], step, read)):
                del fused[sole[buffer]]
                step = joined
        fused[number] = step
        if writers[step.result.buffer] == uses[step.result.buffer] == 1:
            sole[step.result.buffer] = number
    return _join_readers(list(fused.values()), outputs)


def _join_readers(steps: Sequence[Step], outputs: Collection[Buffer]) -> list[Step]:
    """Joins each step with the first that reads it, if that one is elementwise and lies alike.

    The joined step has several results. So a gradient, both of Adam's moments and the new weight
    take one pass, and the gradient is never stored.
    """
    writers = Counter(step.result.buffer for step in steps)
    joined: dict[int, Step] = {}
    unread: dict[Buffer, int] = {}
    for number, step in enumerate(steps):
        for x in list(step.reads()):
            if (source := unread.get(x.buffer)) is None:
                continue
            for y, _ in joined[source].stores():
                del unread[y.buffer]
            read = next((y for y in leaves(step.value) if y.buffer is x.buffer), None)
            is_alike = read and read.strides == step.result.strides
            if read and is_alike and (both := inline(joined[source], step, read, keeps=True)):
                del joined[source]
                step = both
        joined[number] = step
        if writers[step.result.buffer] == 1 and not isinstance(step.value, Update):
            unread.update((y.buffer, number) for y, _ in step.stores())
    needed = {*outputs, *(x.buffer for step in joined.values() for x in step.reads())}
    return [
        Step.of([x for x in step.stores() if x[0].buffer in needed]) for step in joined.values()
    ]
