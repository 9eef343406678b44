"""Joins each elementwise step with the steps whose results only it reads.

This one rewrite gives products and reductions their epilogues, makes them write straight into a
padded or concatenated tensor, and lets a reduction decode its weights as it reads them.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from .steps import Step, core_of, leaves, nodes, substitute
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
    """Returns axes that split those of two views of one whole buffer, if there are such."""
    writer, reader = _factors(written), _factors(read)
    if writer is None or reader is None:
        return None

    def place(factors: list[tuple[int, int]], cut: int) -> tuple[int, int]:
        stride, axis = max(factor for factor in factors if factor[0] <= cut)
        return axis, cut // stride

    cuts = list(pairwise(sorted({stride for stride, _ in writer + reader} | {read.buffer.size})))
    if any(high % low for low, high in cuts):
        return None
    axes = [_Axis(high // low, place(writer, low), place(reader, low)) for low, high in cuts]
    repeats = (axis for axis, n in enumerate(read.shape) if n > 1 and not read.strides[axis])
    return axes + [_Axis(read.shape[axis], (0, 0), (axis, 1)) for axis in repeats]


def _split(extents: Sequence[int], places: Sequence[tuple[int, int]], x: Tensor) -> Tensor:
    return x.restrided(extents, [step and x.strides[axis] * step for axis, step in places])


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


def inline(writer: Step, reader: Step, read: Tensor) -> Step | None:
    """Returns `reader` with the expression of `writer` in place of its leaf `read`, if possible.

    The result's axes split those of the step that has a core, or else those of the reader.
    """
    has_core = [core_of(step.value) is not None for step in (writer, reader)]
    axes = _common_axes(writer.result, read)
    if axes is None or all(has_core) or len(nodes(writer.value) + nodes(reader.value)) > _MAX_NODES:
        return None
    places = {axis: axis.writer if has_core[0] else axis.reader for axis in axes}
    axes.sort(key=lambda axis: (places[axis][0], -places[axis][1]))
    extents = [axis.extent for axis in axes]
    of_reader = partial(_split, extents, [axis.reader for axis in axes])
    value = substitute(writer.value, partial(_split, extents, [axis.writer for axis in axes]))
    joined = substitute(reader.value, lambda x: value if x == read else of_reader(x))
    step = Step(of_reader(reader.result), joined)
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
    return list(fused.values())
