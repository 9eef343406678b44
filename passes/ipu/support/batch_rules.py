"""The batching rules: for each core op, the ops that compute it for many samples at once.

A rule takes an op that was written for one sample, and its operands. It returns tensors that hold
the result of each sample in turn, in any shape. Since the batch is an axis that the op never had,
no rule can mix samples. Where the op has an idle first axis of extent 1, the batch takes its
place, so the ops are those that an export at that batch would give.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from xdsl.ir import Operation

from ....dialects import ipu
from ....dialects.ipu import Tensor
from ....dialects.types import spec_of
from ....errors import UnsupportedError
from ....target.dtypes import Shape


@dataclass(frozen=True)
class Samples:
    """An operand of `count` samples, each of which sees a tensor of `shape`."""

    tensor: Tensor
    """The samples' elements in turn, in any shape, or if `is_shared`, the one that all see."""
    shape: Shape
    count: int
    is_shared: bool

    def stacked(self, dropped: int = 0) -> Tensor:
        """The samples along a new first axis, without the `dropped` axes of extent 1 after it."""
        shape = (self.count, *self.shape[dropped:])
        if self.is_shared:
            return self.tensor.reshape(1, *shape[1:]).broadcast_to(shape)
        return self.tensor.reshape(*shape)

    def merged(self) -> Tensor:
        """The samples joined along their own first axis."""
        shape = (self.count * self.shape[0], *self.shape[1:])
        return (self.stacked() if self.is_shared else self.tensor).reshape(*shape)

    def aligned(self, rank: int, dropped: int) -> Tensor:
        """What broadcasts against stacked samples of `rank`. A shared tensor is not repeated."""
        padded = (1,) * (rank - len(self.shape)) + self.shape
        return self.tensor if self.is_shared else self.tensor.reshape(self.count, *padded[dropped:])


BatchRule: TypeAlias = Callable[..., Tensor | Sequence[Tensor]]
_RULES: dict[type[Operation], BatchRule] = {}


def batch_rule(*op_classes: type[Operation]) -> Callable[[BatchRule], BatchRule]:
    """A decorator that registers the batching rule of these classes and their subclasses."""

    def register(rule: BatchRule) -> BatchRule:
        _RULES.update(dict.fromkeys(op_classes, rule))
        return rule

    return register


def rule_for(op_class: type[Operation]) -> BatchRule | None:
    return next((_RULES[base] for base in op_class.__mro__ if base in _RULES), None)


def _rebuilt(op: ipu.IpuOp, *operands: Tensor, **changes: Any) -> list[Tensor]:
    """The results of an op like `op`, on other operands and with some properties changed."""
    return operands[0].builder.ops(type(op), *operands, **op.settings() | changes)


def _result_shape(op: Operation) -> Shape:
    return spec_of(op.results[0]).shape


def _idle_axes(shape: Shape, busy: Sequence[int] = ()) -> int:
    """1 if the batch can take the place of the first axis of `shape`, and otherwise 0."""
    return int(shape[:1] == (1,) and 0 not in busy)


def _shifted(axes: Sequence[int], dropped: int) -> list[int]:
    """Where a sample's `axes` lie among stacked samples."""
    return [axis + 1 - dropped for axis in axes]


@batch_rule(ipu.ElementwiseOp, ipu.BitCastOp, ipu.DropOp, ipu.StochasticCastOp, ipu.IpuCopyOp)
def _elementwise(op: ipu.IpuOp, *operands: Samples) -> list[Tensor]:
    shape = _result_shape(op)
    return _rebuilt(op, *(x.aligned(len(shape), _idle_axes(shape)) for x in operands))


@batch_rule(ipu.UnpackOp)
def _unpack(op: ipu.UnpackOp, x: Samples) -> list[Tensor]:
    return _rebuilt(op, x.stacked(_idle_axes(x.shape)))


@batch_rule(ipu.ReshapeOp)
def _reshape(op: ipu.ReshapeOp, x: Samples) -> Tensor:
    return x.tensor


@batch_rule(ipu.BroadcastOp)
def _broadcast(op: ipu.BroadcastOp, x: Samples) -> Tensor:
    shape = op.shape.data
    dropped = _idle_axes(shape)
    return x.aligned(len(shape), dropped).broadcast_to((x.count, *shape[dropped:]))


@batch_rule(ipu.TransposeOp)
def _transpose(op: ipu.TransposeOp, x: Samples) -> Tensor:
    dropped = _idle_axes(x.shape, op.perm.data[1:])
    return x.stacked(dropped).transpose(0, *_shifted(op.perm.data[dropped:], dropped))


def _by_axis(op: ipu.IpuOp, x: Samples, **for_batch: int) -> list[Tensor]:
    """Batches an op whose properties have an entry for each axis, given those for the batch."""
    dropped, settings = _idle_axes(x.shape) & _idle_axes(_result_shape(op)), op.settings()
    changes = {name: (entry, *settings[name][dropped:]) for name, entry in for_batch.items()}
    return _rebuilt(op, x.stacked(dropped), **changes)


@batch_rule(ipu.SliceOp)
def _slice(op: ipu.SliceOp, x: Samples) -> list[Tensor]:
    return _by_axis(op, x, starts=0, stops=x.count, steps=1)


@batch_rule(ipu.PadOp)
def _pad(op: ipu.PadOp, x: Samples) -> list[Tensor]:
    return _by_axis(op, x, before=0, after=0, strides=1)


@batch_rule(ipu.ConcatOp, ipu.RowOp, ipu.SortOp, ipu.CumulateOp)
def _along_axis(op: ipu.IpuOp, *operands: Samples) -> list[Tensor]:
    axis: int = op.settings()["axis"]
    dropped = _idle_axes(operands[0].shape, [axis])
    return _rebuilt(op, *(x.stacked(dropped) for x in operands), axis=axis + 1 - dropped)


@batch_rule(ipu.ReduceOp, ipu.FlipOp)
def _along_axes(op: ipu.ReduceOp | ipu.FlipOp, x: Samples) -> list[Tensor]:
    dropped = _idle_axes(x.shape)  # to reduce or flip one element changes nothing
    axes = _shifted([axis for axis in op.axes.data if axis >= dropped], dropped)
    return _rebuilt(op, x.stacked(dropped), axes=axes) if axes else [x.tensor]


@batch_rule(ipu.MatMulOp)
def _matmul(op: ipu.MatMulOp, lhs: Samples, rhs: Samples) -> list[Tensor]:
    shape = _result_shape(op)
    if len(shape) == 2 and rhs.is_shared:
        return _rebuilt(op, lhs.merged(), rhs.tensor)
    dropped = _idle_axes(shape[:-2])
    return _rebuilt(op, *(x.aligned(len(shape), dropped) for x in (lhs, rhs)))


@batch_rule(ipu.PackedMatMulOp)
def _packed_matmul(op: ipu.PackedMatMulOp, x: Samples, *stored: Samples) -> Tensor:
    if not all(each.is_shared for each in stored):
        raise UnsupportedError("each sample would have packed weights of its own")
    *groups, _, length = x.shape
    rows = x.stacked().moveaxis(0, len(groups)).reshape(*groups, -1, length)
    (y,) = _rebuilt(op, rows, *(each.tensor for each in stored), plan=None)
    return y.reshape(*groups, x.count, -1).moveaxis(len(groups), 0)


@batch_rule(ipu.ConvOp)
def _conv(op: ipu.ConvOp, x: Samples, weights: Samples) -> Tensor | list[Tensor]:
    if weights.is_shared:
        return _rebuilt(op, x.merged(), weights.tensor)
    # Each sample has weights of its own, so the samples become groups.
    (images, channels, *field), count = x.shape, x.count
    grouped = x.stacked().moveaxis(0, 1).reshape(images, count * channels, *field)
    (y,) = _rebuilt(op, grouped, weights.merged(), groups=count * op.groups.data)
    return y.reshape(images, count, *_result_shape(op)[1:]).moveaxis(1, 0)


@batch_rule(ipu.PoolOp)
def _pool(op: ipu.PoolOp, x: Samples) -> list[Tensor]:
    return _rebuilt(op, x.merged())


@batch_rule(ipu.GatherOp)
def _gather(op: ipu.GatherOp, data: Samples, indices: Samples) -> Tensor | Sequence[Tensor]:
    if not data.is_shared:
        return _index_each(op, data, indices)
    paired = op.batch_axes.data
    dropped = 0 if paired else _idle_axes(indices.shape)
    (y,) = _rebuilt(op, data.tensor, indices.stacked(dropped).moveaxis(0, paired))
    return y.moveaxis(op.axis.data, 0)


@batch_rule(ipu.ScatterOp)
def _index_each(
    op: ipu.GatherOp | ipu.ScatterOp, data: Samples, indices: Samples, *updates: Samples
) -> list[Tensor]:
    """Batches a gather or a scatter in which each sample has data of its own."""
    axis, paired = op.axis.data, op.batch_axes.data
    if indices.is_shared and not paired:
        dropped, positions = _idle_axes(data.shape, [axis]), indices.tensor
    else:
        dropped, positions, paired = 0, indices.stacked(), paired + 1
    operands = data.stacked(dropped), positions, *(x.stacked(dropped) for x in updates)
    return _rebuilt(op, *operands, axis=axis + 1 - dropped, batch_axes=paired)


@batch_rule(ipu.DynamicSliceOp, ipu.DynamicUpdateOp)
def _window(
    op: ipu.DynamicSliceOp | ipu.DynamicUpdateOp, data: Samples, starts: Samples, *update: Samples
) -> list[Tensor]:
    if not starts.is_shared:
        raise UnsupportedError("its window would start elsewhere for each sample")
    operands = data.stacked(), starts.tensor, *(x.stacked() for x in update)
    return _rebuilt(op, *operands, axes=_shifted(op.axes.data, 0))


@batch_rule(ipu.RandomOp)
def _random(op: ipu.RandomOp, seed: Samples) -> list[Tensor]:
    if not seed.is_shared:
        raise UnsupportedError("each sample would have a seed of its own")
    shape = op.shape.data
    return _rebuilt(op, seed.tensor, shape=(seed.count, *shape[_idle_axes(shape) :]))
