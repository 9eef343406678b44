"""Ops with indices that are known only at run time."""

from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, traits_def

from ...codelets.combiners import UFUNCS, Updater
from ...target.dtypes import Shape, kind
from ..attributes import Flag, Int, Ints, Text
from ..base import require
from ..literals import from_literal
from ..traits import SupportsFloat16
from ..types import Spec, spec_of
from .base import PureOp, require_axis, require_same_dtype


def _gathered_spec(data: SSAValue, index_value: SSAValue, axis: int, batch: int) -> Spec:
    (shape, dtype), indices = spec_of(data), spec_of(index_value)
    require_axis(axis, len(shape))
    require(kind(indices.dtype) in "iu", f"indices must be integers, not {indices}")
    require(
        0 <= batch <= axis and indices.shape[:batch] == shape[:batch],
        f"{list(shape)} and {list(indices.shape)} do not share {batch} axes before axis {axis}",
    )
    return Spec((*shape[:axis], *indices.shape[batch:], *shape[axis + 1 :]), dtype)


@irdl_op_definition
class GatherOp(PureOp):
    """ONNX's Gather, once for each position on the first `batch_axes` axes of both operands.

    The result is `data[:axis] + indices[batch_axes:] + data[axis + 1:]`. A negative index counts
    from the end. One that is out of range stops the run, or with `zero_out_of_range` reads zeros,
    as a negative one then does too.
    """

    name = "ipu.gather"
    data = operand_def()
    indices = operand_def()
    axis = prop_def(Int)
    batch_axes = prop_def(Int, default_value=Int(0))
    zero_out_of_range = prop_def(Flag, default_value=Flag(False))
    traits = traits_def(SupportsFloat16())

    def infer(self) -> list[Spec]:
        return [_gathered_spec(self.data, self.indices, self.axis.data, self.batch_axes.data)]


@irdl_op_definition
class ScatterOp(PureOp):
    """`data`, with `updates` combined into the places that the same gather would read.

    With `replace`, the last of equal indices wins. A negative index counts from the end. One that
    is out of range stops the run, or with `drop_out_of_range` is skipped, as a negative one then
    is too. Narrow floats accumulate in float32.
    """

    name = "ipu.scatter"
    data = operand_def()
    indices = operand_def()
    updates = operand_def()
    axis = prop_def(Int)
    batch_axes = prop_def(Int, default_value=Int(0))
    combiner = prop_def(Text, default_value=Text("replace"))
    drop_out_of_range = prop_def(Flag, default_value=Flag(False))
    traits = traits_def(SupportsFloat16())

    @property
    def combines_with(self) -> Updater:
        """`combiner`, as the literal type that the codelets take."""
        return from_literal(self.combiner.data, Updater)

    def infer(self) -> list[Spec]:
        known = ("replace", *UFUNCS)
        require(self.combiner.data in known, f"the combiner must be one of {', '.join(known)}")
        expected = _gathered_spec(self.data, self.indices, self.axis.data, self.batch_axes.data)
        found = spec_of(self.updates)
        require(found == expected, f"the updates must be {expected}, not {found}")
        return [spec_of(self.data)]


def _window_shape(data: SSAValue, start_value: SSAValue, axes: Shape, sizes: Shape) -> Shape:
    shape, starts = list(spec_of(data).shape), spec_of(start_value)
    require(len(set(axes)) == len(axes), f"the axes {list(axes)} must differ")
    require(len(sizes) == len(axes), f"expected {len(axes)} sizes, not {len(sizes)}")
    require(
        kind(starts.dtype) in "iu" and starts.shape == (len(axes),),
        f"the starts must be a vector of {len(axes)} integers, not {starts}",
    )
    for axis, size in zip(axes, sizes, strict=True):
        require_axis(axis, len(shape))
        require(0 <= size <= shape[axis], f"axis {axis} has no room for a window of {size}")
        shape[axis] = size
    return tuple(shape)


@irdl_op_definition
class DynamicSliceOp(PureOp):
    """The window of `sizes[k]` elements from `starts[k]` along each of `axes`.

    A window that runs off the end wraps round. A negative start counts from the end, and one that
    is out of range stops the run.
    """

    name = "ipu.dynamic_slice"
    data = operand_def()
    starts = operand_def()
    axes = prop_def(Ints)
    sizes = prop_def(Ints)
    traits = traits_def(SupportsFloat16())

    def infer(self) -> list[Spec]:
        shape = _window_shape(self.data, self.starts, self.axes.data, self.sizes.data)
        return [Spec(shape, spec_of(self.data).dtype)]


@irdl_op_definition
class DynamicUpdateOp(PureOp):
    """`data`, with `update` in the window that the same dynamic slice would read."""

    name = "ipu.dynamic_update"
    data = operand_def()
    starts = operand_def()
    update = operand_def()
    axes = prop_def(Ints)
    traits = traits_def(SupportsFloat16())

    def infer(self) -> list[Spec]:
        require_same_dtype(self.data, self.update)
        data, update, axes = spec_of(self.data), spec_of(self.update), self.axes.data
        mismatch = f"{update} is no window of {data} along the axes {list(axes)}"
        require(len(update.shape) == len(data.shape), mismatch)
        for axis in axes:
            require_axis(axis, len(data.shape))
        sizes = tuple(update.shape[axis] for axis in axes)
        require(_window_shape(self.data, self.starts, axes, sizes) == update.shape, mismatch)
        return [data]


__all__ = ["DynamicSliceOp", "DynamicUpdateOp", "GatherOp", "ScatterOp"]
