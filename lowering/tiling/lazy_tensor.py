"""Lazy tensors, which let views, pads and concatenations merge into their reader's exchange."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...analysis.strides import access
from ...dialects.types import Spec, spec_of
from ...dialects.vertex import VariableType
from ...dialects.views import (
    Broadcast,
    Chain,
    Flip,
    Reshape,
    Slice,
    Transpose,
    View,
    simplify_chain,
)
from ...target.dtypes import Array, Shape


def source_spec(source: SSAValue) -> Spec:
    """The shape and element type of a variable or a tensor."""
    return source.type.data.spec if isinstance(source.type, VariableType) else spec_of(source)


class Part(NamedTuple):
    """One piece of a lazy tensor: a view of a source, and the positions it fills on each axis."""

    source: SSAValue
    """A variable, or an input or a constant that is not on the tiles yet."""
    views: Chain
    ranges: tuple[range, ...]

    @property
    def shape(self) -> Shape:
        return tuple(map(len, self.ranges))

    def then(self, view: View, ranges: Sequence[range]) -> "Part":
        """This part with one more view applied, and filling `ranges`."""
        views = simplify_chain(source_spec(self.source).shape, (*self.views, view))
        return Part(self.source, views, tuple(ranges))


@dataclass(frozen=True)
class LazyTensor:
    """A tensor not yet copied to tiles: views of existing variables, plus a padding value.

    The `parts` do not overlap, and `fill` is the value everywhere else. With no parts, every
    element is `fill`.
    """

    spec: Spec
    parts: tuple[Part, ...] = ()
    fill: Array | None = None

    @classmethod
    def of(cls, source: SSAValue) -> "LazyTensor":
        """The lazy tensor that is all of `source`."""
        spec = source_spec(source)
        return cls(spec, (Part(source, (), tuple(map(range, spec.shape))),))

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def only_part(self) -> Part | None:
        """The single part that covers the whole tensor, if there is one."""
        whole = len(self.parts) == 1 and self.parts[0].shape == self.shape
        return self.parts[0] if whole else None

    @property
    def axis_order(self) -> Shape:
        """The axes from outermost to innermost, as the largest part lies in its source."""
        if not self.parts:
            return tuple(range(len(self.shape)))
        part = max(self.parts, key=lambda part: math.prod(part.shape))
        return access(source_spec(part.source).shape, part.views).axis_order

    def viewed(self, view: View) -> "LazyTensor | None":
        """This tensor with `view` applied, or None if the parts would have to be joined first."""
        spec = Spec(view.shape_after(self.shape), self.spec.dtype)
        if part := self.only_part:
            return LazyTensor(spec, (part.then(view, tuple(map(range, spec.shape))),))
        parts: list[Part] = []
        for part in self.parts:
            if (moved := _view_part(part, self.shape, view)) is None:
                return None
            parts += [moved] if math.prod(moved.shape) else []
        result = LazyTensor(spec, tuple(parts), self.fill)
        return replace(result, fill=None) if result.only_part else result

    def shifted(self, offset: Sequence[int], strides: Sequence[int]) -> Iterator[Part]:
        """The parts, once element i of the tensor has gone to `offset + i * stride`."""
        for part in self.parts:
            axes = zip(part.ranges, offset, strides, strict=True)
            ranges = (_range(at + r.start * s, len(r), r.step * s) for r, at, s in axes)
            yield part._replace(ranges=tuple(ranges))


def _range(start: int, count: int, step: int = 1) -> range:
    step = step if count > 1 else 1
    return range(start, start + count * step, step)


def reshape_groups(old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """Pairs each group of axes of `old` with the axes of `new` that a reshape makes of it.

    Axes of extent 1 are left out.
    """
    before, after = ([axis for axis, n in enumerate(shape) if n != 1] for shape in (old, new))
    while before and after:
        sources, results = [before.pop(0)], [after.pop(0)]
        while (had := math.prod(old[a] for a in sources)) != (
            has := math.prod(new[a] for a in results)
        ):
            if had < has:
                sources.append(before.pop(0))
            else:
                results.append(after.pop(0))
        yield sources, results


def _view_part(part: Part, shape: Shape, view: View) -> Part | None:
    """What `part` becomes under a view of its tensor, or None if no single part can express it."""
    match view:
        case Transpose(perm):
            return part.then(view, [part.ranges[axis] for axis in perm])
        case Flip(axes):
            ranges = [
                _range(extent - 1 - r[-1], len(r), r.step) if axis in axes else r
                for axis, (r, extent) in enumerate(zip(part.ranges, shape, strict=True))
            ]
            return part.then(view, ranges)
        case Broadcast(new):
            added = len(new) - len(shape)
            axes = zip((range(1),) * added + part.ranges, (1,) * added + shape, new, strict=True)
            ranges = [r if old == extent else range(extent) for r, old, extent in axes]
            return part.then(Broadcast(tuple(map(len, ranges))), ranges)
        case Slice():
            return _slice_part(part, view)
        case _:
            assert isinstance(view, Reshape)
            return _reshape_part(part, shape, view.shape)


def _slice_part(part: Part, view: Slice) -> Part | None:
    taken: list[range] = []
    ranges: list[range] = []
    for held, wanted in zip(
        part.ranges, map(range, view.starts, view.stops, view.steps), strict=True
    ):
        if held.step > 1 and wanted.step > 1:
            return None
        coarse, fine = (held, wanted) if held.step > 1 else (wanted, held)
        low, high = (
            max(-((coarse.start - edge) // coarse.step), 0) for edge in (fine.start, fine.stop)
        )
        common = coarse[low:high]
        if not common:
            return part._replace(ranges=(range(0),) * len(part.ranges))
        taken.append(_range(held.index(common[0]), len(common), wanted.step))
        ranges.append(_range(wanted.index(common[0]), len(common), held.step))
    starts, stops = tuple(r.start for r in taken), tuple(r[-1] + 1 for r in taken)
    return part.then(Slice(starts, stops, tuple(r.step for r in taken)), ranges)


def _reshape_part(part: Part, old: Shape, new: Shape) -> Part | None:
    ranges = [range(extent) for extent in new]
    for (outer, *inner), (new_outer, *new_inner) in reshape_groups(old, new):
        held = part.ranges[outer]
        if any(len(part.ranges[axis]) != old[axis] for axis in inner):
            return None
        had, has = math.prod(old[a] for a in inner), math.prod(new[a] for a in new_inner)
        if had == has:
            ranges[new_outer] = held
        elif held.step == 1 and not (held.start * had % has or len(held) * had % has):
            ranges[new_outer] = _range(held.start * had // has, len(held) * had // has)
        else:
            return None
    return part.then(Reshape(tuple(map(len, ranges))), ranges)
