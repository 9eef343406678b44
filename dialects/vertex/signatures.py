"""Checks the layouts of a vertex's operands against its codelet, and derives the results'."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.utils.exceptions import VerifyException

from ...codelets.base import Codelet, Field, Partial, Signature, Slide
from ...codelets.indexing import PickRows
from ...codelets.reduction import Extremes, Reduce
from ...codelets.split_rows import FinishRows
from ...utils.memo import memoised
from ..base import require
from .layout import Axis, Layout


class _Binding(NamedTuple):
    """The extent of one index of a signature, and how it is divided among the tiles."""

    extent: int
    axis: Axis

    def __str__(self) -> str:
        where = "whole" if self.axis.grid is None else f"on g{self.axis.grid}"
        return f"{self.extent} elements {where} in blocks of {self.axis.block}"


def signature_of(codelet: Codelet, operands: Sequence[Layout]) -> Signature:
    """Returns the signature of `codelet` for these operands, or raises VerifyException."""
    try:
        signature = codelet.signature([layout.shape for layout in operands])
    except ValueError as error:
        raise VerifyException(str(error)) from None
    expected = len(signature.operands)
    require(len(operands) == expected, f"expected {expected} operands, not {len(operands)}")
    return signature


def result_layouts(codelet: Codelet, operands: Sequence[Layout]) -> list[Layout]:
    """Returns the layouts of the results of `codelet` on these operands.

    Raises VerifyException unless each tile holds exactly what its vertex reads.
    """
    return list(_result_layouts(codelet, tuple(operands)))


@memoised
def _result_layouts(codelet: Codelet, operands: Sequence[Layout]) -> list[Layout]:
    signature = signature_of(codelet, operands)
    bindings = {
        label: _Binding(extent, Axis.whole(signature.blocks.get(label, extent)))
        for label, extent in signature.extents.items()
    }
    for number, (field, layout) in enumerate(zip(signature.operands, operands, strict=True)):
        require(
            layout.same_tiles(operands[0]), f"operand {number} is not on the tiles of operand 0"
        )
        check_field(f"operand {number}", field, layout)
        _check_partials(codelet, signature, field, layout)
        _bind(f"operand {number}", field, layout, bindings)
    kept = {
        index.label if isinstance(index, Partial) else index
        for field in signature.results
        for index in field.indices
    }
    for label, binding in bindings.items():
        if label in signature.whole or label not in kept:
            whole = binding.axis == Axis.whole(binding.extent)
            require(whole, f"each tile must hold all of index {label}, not {binding}")
    split = [b.axis.grid for b in bindings.values() if b.axis.grid is not None]
    require(len(split) == len(set(split)), "two indices are split over one grid axis")
    results = [
        _result_layout(field, signature, bindings, operands[0]) for field in signature.results
    ]
    if _holds_partials(signature.operands[0]):
        require(results[0] == operands[0], "operand 0 must have the partials of the result")
    return results


def _holds_partials(field: Field) -> bool:
    """Whether an operand is itself the partial results, which the vertex continues."""
    return any(isinstance(index, Partial) for index in field.indices)


def check_field(name: str, field: Field, layout: Layout) -> None:
    """Raises VerifyException unless `layout` has the dtype and the rank of a signature's field."""
    if layout.dtype != field.dtype:
        raise VerifyException(f"{name} must be {field.dtype}, not {layout.dtype}")
    rank = len(field.indices)
    require(len(layout.shape) == rank, f"{name} must have {rank} axes, not {len(layout.shape)}")


def _check_partials(codelet: Codelet, signature: Signature, field: Field, layout: Layout) -> None:
    if layout.combiner is None or _holds_partials(field):
        return
    if layout.combiner == "summary":
        require(isinstance(codelet, FinishRows), "only FinishRows may read these partials")
        return
    joins = isinstance(codelet, Reduce | Extremes | PickRows)
    consumer = joins and signature.combiner == layout.combiner
    require(consumer, f"only a Reduce with {layout.combiner} may read these partials")
    reduced = {index.label for index in signature.results[0].indices if isinstance(index, Partial)}
    for index, axis in zip(field.indices, layout.axes, strict=True):
        require(index in reduced or not axis.partial, "a partial axis must be reduced")


def _bind(name: str, field: Field, layout: Layout, bindings: dict[str, _Binding]) -> None:
    """Adds the indices of an operand to `bindings`, or verifies those that are already there."""
    for number, index in enumerate(field.indices):
        binding = _Binding(layout.shape[number], layout.axes[number]._replace(partial=False))
        where = f"axis {number} of {name}"
        if isinstance(index, Partial):
            continue
        if index is None:
            require(binding == (1, Axis.whole(1)), f"{where} must be one element, not {binding}")
            continue
        if isinstance(index, Slide):
            binding = _output_binding(where, index, binding)
        else:
            require(binding.axis.step == binding.axis.block, f"{where} cannot have a halo")
        label = index if isinstance(index, str) else index.label
        if bindings.setdefault(label, binding) != binding:
            require(False, f"{where} must be {bindings[label]}, not {binding}")


def _output_binding(where: str, slide: Slide, binding: _Binding) -> _Binding:
    """The output axis that a window makes of an input axis."""
    (grid, step, block, _), span, stride = binding.axis, slide.span, slide.stride
    require(binding.extent >= span, f"{where} is shorter than its window of {span}")
    extent = (binding.extent - span) // stride + 1
    if grid is None:
        return _Binding(extent, Axis.whole((block - span) // stride + 1))
    require(
        step % stride == 0, f"{where} needs a step that the stride {stride} divides, not {step}"
    )
    needed = max(step - stride + span, step)
    require(block == needed, f"{where} needs blocks of {needed} with its halo, not {block}")
    return _Binding(extent, Axis(grid, step // stride, step // stride))


def _result_layout(
    field: Field, signature: Signature, bindings: dict[str, _Binding], on: Layout
) -> Layout:
    def bound(index: object) -> _Binding:
        if isinstance(index, str):
            return bindings[index]
        grid = bindings[index.label].axis.grid if isinstance(index, Partial) else None
        if grid is None:
            return _Binding(1, Axis.whole(1))
        return _Binding(on.grid[grid], Axis(grid, 1, 1, partial=True))

    found = [bound(index) for index in field.indices]
    shape, axes = tuple(b.extent for b in found), tuple(b.axis for b in found)
    combiner = signature.combiner if any(axis.partial for axis in axes) else None
    return Layout(shape, field.dtype, axes, on.grid, on.tiles, combiner)
