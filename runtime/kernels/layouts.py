"""Chooses layouts for a group's operands and results that spare the run a transposition."""

from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from ...dialects import vertex
from ...dialects.views import View
from .steps import Step, core_of, leaves
from .tensors import Buffer, Pliable, Tensor


def order_for_host(value: SSAValue, y: Tensor) -> list[int] | None:
    """Returns a better order for `y`, which holds `value`, if it is an output and is read no more.

    Outputs are row-major, and numpy is slower to transpose than a kernel is.
    """
    chain, op = list[View](), value.get_user_of_unique_use()
    while isinstance(op, vertex.ExchangeOp) and op.is_view:
        chain += op.pieces.data[0].views
        op = op.result.get_user_of_unique_use()
    if not isinstance(op, vertex.OutputOp):
        return None
    seen = y
    for view in (*chain, *op.views.data):
        if (seen := seen.view(view)) is None:
            return None
    if seen.size != y.size or list(seen.order) == sorted(seen.order):
        return None
    axes = [(abs(stride), axis) for axis, stride in enumerate(seen.strides) if stride]
    places = [max((x for x in axes if x[0] <= stride), default=(0, 0))[1] for stride in y.strides]
    return sorted(y.order, key=places.__getitem__)


def _factors(x: Tensor) -> list[tuple[int, int]]:
    return sorted(pair for pair in zip(x.strides, x.shape, strict=True) if pair[1] > 1)


def adopt_layouts(steps: list[Step], operands: Sequence[Tensor]) -> list[Tensor]:
    """Returns `operands`, each pliable one laid out as its first reader is. It changes `steps`."""
    readers: dict[Buffer, list[int]] = {
        x.buffer: [] for x in operands if isinstance(x.buffer, Pliable)
    }
    for number, step in enumerate(steps if readers else ()):
        for buffer in readers.keys() & {x.buffer for x in step.reads()}:
            readers[buffer].append(number)
    return [_adopt(steps, readers.get(x.buffer, ()), x) for x in operands]


def _adopt(steps: list[Step], readers: Sequence[int], x: Tensor) -> Tensor:
    """Moves `x` if the steps with these numbers all read the whole of it, elementwise."""
    reads = [[y for y in leaves(steps[n].value) if y.buffer is x.buffer] for n in readers]
    is_whole = all(each and all(_factors(y) == _factors(x) for y in each) for each in reads)
    if not (reads and is_whole) or any(core_of(steps[n].value) for n in readers):
        return x
    model = Tensor.empty(reads[0][0].shape, x.dtype, steps[readers[0]].result.order)
    strides = dict(zip(reads[0][0].strides, model.strides, strict=True))

    def moved(y: Tensor) -> Tensor:
        return (
            replace(y, strides=tuple(strides[s] if s else 0 for s in y.strides))
            if y.buffer is x.buffer
            else y
        )

    for number in readers:
        steps[number] = steps[number].viewed(moved)
    return moved(x)
