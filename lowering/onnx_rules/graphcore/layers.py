"""Products, normalisations, dropout and the LSTM."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....dialects import ipu
from ....dialects.base import require
from ....dialects.ipu import Tensor
from ....dialects.ipu.serialisation import Serialisation
from ....dialects.ports import mark_ports
from ....target.dtypes import FLOAT16, FLOAT32, DType
from .. import linear, recurrent
from ..normalisation import batch_norm
from .state import assign_if_parameter
from .table import graphcore_rule

_FLOATS = {"half": FLOAT16, "float16": FLOAT16, "float": FLOAT32, "float32": FLOAT32}


def _float_type(name: str | None) -> DType | None:
    require(not name or name.lower() in _FLOATS, f"the type {name!r} is neither HALF nor FLOAT")
    return _FLOATS[name.lower()] if name else None


def _planning(partials_type: str | None, available_memory: float | None) -> dict[str, Any]:
    return {"partials": _float_type(partials_type), "memory_share": available_memory}


@graphcore_rule("MatMul")
def matmul(
    lhs: Tensor,
    rhs: Tensor,
    *,
    partials_type: str | None = None,
    available_memory: float | None = None,
    output_type: str | None = None,
    serialize_matmul_mode: Any = "none",
    serialize_matmul_factor: int = 0,
    serialize_matmul_precision: int = 0,
) -> Tensor:
    """ONNX's MatMul, for a node that has PopART's attributes."""
    options = _planning(partials_type, available_memory)
    if serialize_matmul_mode != "none":
        options["serialise"] = Serialisation(
            serialize_matmul_mode, serialize_matmul_factor, bool(serialize_matmul_precision)
        )
    if (to := _float_type(output_type)) is None:
        return lhs.builder.matmul(lhs, rhs, **options)
    require(lhs.rank and rhs.rank, "cannot multiply scalars as matrices")
    matrices = lhs[None] if lhs.rank == 1 else lhs, rhs[:, None] if rhs.rank == 1 else rhs
    product = lhs.builder.op(ipu.MatMulToOp, *matrices, to=to, **options)
    return product[..., 0 if lhs.rank == 1 else slice(None), 0 if rhs.rank == 1 else slice(None)]


@graphcore_rule("Conv")
def conv(
    *operands: Tensor,
    partials_type: str | None = None,
    available_memory: float | None = None,
    **attributes: Any,
) -> Tensor:
    """ONNX's Conv, for a node that has PopART's attributes."""
    defaults: dict[str, Any] = {"auto_pad": "NOTSET", "group": 1}
    options = _planning(partials_type, available_memory)
    return linear.conv(*operands, **defaults | attributes, **options)


@graphcore_rule("MultiConv")
def multi_conv(
    *operands: Tensor | None,
    numConvs: int | None = None,
    dilations: Sequence[int] = (),
    inDilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    outPads: Sequence[int] = (),
    strides: Sequence[int] = (),
    available_memory: Sequence[float] = (),
    partials_type: Sequence[str] = (),
) -> list[Tensor]:
    """Several convolutions, whose operands are the data, weights and bias of each in turn.

    Each attribute likewise lists the values of one convolution after another.
    """
    lists = [list(values) for values in (dilations, inDilations, strides, pads, outPads)]
    count = -(-len(operands) // 3)
    require(numConvs in (None, count), f"it has the inputs of {count} convolutions")
    for values in (available_memory, partials_type):
        require(len(values) in (0, count), f"{list(values)} lacks one entry for each convolution")
    results: list[Tensor] = []
    for number in range(count):
        x, weights, bias = (*operands[3 * number :], None, None)[:3]
        if x is None or weights is None or min(x.rank, weights.rank) < 3:
            raise ValueError(f"convolution {number} needs data and weights with a field")
        graph, rank = x.builder, x.rank - 2
        own: list[list[int]] = []
        for values, size in zip(lists, (rank, rank, rank, 2 * rank, 2 * rank), strict=True):
            own.append(values[:size])
            del values[:size]
        dilation, spacing, stride, border, margin = own
        border, margin = border or [0] * 2 * rank, margin or [0] * 2 * rank
        options = _planning(
            partials_type[number] if partials_type else None,
            available_memory[number] if available_memory else None,
        )
        padded = graph.pad(x, border[:rank], border[rank:], strides=spacing)
        y = graph.conv(padded, weights, stride, dilation, x.shape[1] // weights.shape[1], **options)
        results.append(linear.biased(graph.pad(y, margin[:rank], margin[rank:]), bias))
    require(not any(lists), "a list has more entries than the convolutions have axes")
    return results


@graphcore_rule("GroupNormalization")
def group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    strided: int = 0,
) -> list[Tensor]:
    """With `strided`, channel c is in group c mod `num_groups`."""
    settings: dict[str, Any] = {"groups": num_groups, "epsilon": epsilon}
    if not strided or num_groups < 1 or scale.size % num_groups or x.shape[1:2] != scale.shape:
        return x.builder.ops(ipu.GroupNormOp, x, scale, bias, **settings)

    def dealt(y: Tensor, axis: int, hands: int) -> Tensor:
        cut = y.reshape(*y.shape[:axis], y.shape[axis] // hands, hands, *y.shape[axis + 1 :])
        return cut.moveaxis(axis + 1, axis).reshape(*y.shape)

    grouped = dealt(x, 1, num_groups), dealt(scale, 0, num_groups), dealt(bias, 0, num_groups)
    y, *statistics = x.builder.ops(ipu.GroupNormOp, *grouped, **settings)
    return [dealt(y, 1, scale.size // num_groups), *statistics]


@graphcore_rule("BatchNormalization")
def training_batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
) -> list[Tensor]:
    """The normalised `x`, the new running mean and variance, and the batch's mean and variance.

    The running variance is updated with the unbiased estimate.
    """
    statistics = mean.widen(), variance.widen()
    y, *batch = batch_norm(
        x, scale, bias, *statistics, epsilon=epsilon, momentum=0, training_mode=1
    )
    count = x.size // x.shape[1]
    estimates = batch[0], batch[1] * (count / max(count - 1, 1))
    running = (
        a * momentum + b * (1 - momentum) for a, b in zip(statistics, estimates, strict=True)
    )
    for held in (mean.value.owner, variance.value.owner):
        if isinstance(held, ipu.ParameterOp) and (module := held.parent_op()):
            mark_ports(module, "statistic", [held.tensor.data])
    kept = (
        assign_if_parameter(old, new.astype(old.dtype))
        for old, new in zip((mean, variance), running, strict=True)
    )
    return [y, *kept, *(value.astype(mean.dtype) for value in batch)]


@graphcore_rule("ShapedDropout")
def shaped_dropout(x: Tensor, *, shape: Sequence[int], ratio: float = 0.5) -> Tensor:
    """Dropout with a mask of `shape`, broadcast to `x`. It always drops, unless `ratio` is 0."""
    graph = x.builder
    factors = graph.full(shape, 1, FLOAT32)
    if ratio != 0:
        factors, _ = graph.ops(ipu.DropoutOp, factors, graph.seed(), ratio=ratio)
    return (x.widen() * factors.broadcast_to(x.shape)).astype(x.dtype)


@graphcore_rule("NormalizeImage")
def normalize_image(image: Tensor, offsets: Tensor, scales: Tensor, *, scale: float = 1) -> Tensor:
    require(image.shape[-1:] == (3,), f"{list(image.shape)} does not end in three channels")
    x, offsets, scales = (value.astype(FLOAT32) for value in (image, offsets, scales))
    y = (x * scale - offsets.reshape(3)) * scales.reshape(3)
    return image.builder.pad(
        y.astype(FLOAT16 if image.dtype == np.uint8 else image.dtype), [0], [1]
    )


@graphcore_rule("LSTM")
def lstm(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    state: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    output_full_sequence: int = 1,
) -> list[Tensor]:
    """PopART's LSTM: the hidden state, at each time or the last, and the last cell state.

    The gates come in the order forget, input, cell and output. In `weights`, the rows for the input
    precede the recurrent ones.
    """
    require(x.rank == weights.rank == 3, "the input and the weights must have three axes")
    graph, (_, batch, inputs), hidden = x.builder, x.shape, weights.shape[2]
    for name, operand, shape in (
        ("the weights", weights, (4, inputs + hidden, hidden)),
        ("the bias", bias, (4, hidden)),
        ("the state", state, (2, batch, hidden)),
        ("the lengths", lengths, (batch,)),
    ):
        require(operand is None or operand.shape == shape, f"{name} must be {list(shape)}")
    matrix = weights.widen().moveaxis(0, 1).reshape(inputs + hidden, 4 * hidden)
    projected = x.widen() @ matrix[:inputs]
    if bias is not None:
        projected += bias.widen().reshape(bias.size)

    def advance(row: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        gates = (row + h @ matrix[inputs:]).reshape(batch, 4, hidden)
        forget, admit, emit = (gates[:, gate].map("sigmoid") for gate in (0, 1, 3))
        c = forget * c + admit * gates[:, 2].map("tanh")
        return [emit * c.map("tanh"), c]

    start = graph.full((2, batch, hidden), 0, FLOAT32) if state is None else state.widen()
    lengths = None if lengths is None else recurrent.checked_lengths(lengths, x.shape[0])
    h, c, *history = recurrent.run_over_time(
        advance, projected, [start[0], start[1]], lengths, False, bool(output_full_sequence)
    )
    return [value.astype(x.dtype) for value in (history[0] if history else h, c)]
