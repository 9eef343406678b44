"""The result types of the ops in `departures.py`, where they are not those that ONNX infers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from onnx import NodeProto, TensorProto, TypeProto, helper

Retype: TypeAlias = Callable[[NodeProto, Sequence[TypeProto], list[TypeProto]], None]
"""A function of a node, its operands' types and its results' types, which it changes."""


def shape_of(type: TypeProto) -> list[int] | None:
    """Returns the shape of a tensor type, or None unless every extent is known."""
    tensor = type.tensor_type
    if tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim):
        return [dim.dim_value for dim in tensor.shape.dim]
    return None


def _attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def int32_indices(node: NodeProto, operands: Sequence[TypeProto], results: list[TypeProto]) -> None:
    results[-1].tensor_type.elem_type = TensorProto.INT32


def carried_values(
    node: NodeProto, operands: Sequence[TypeProto], results: list[TypeProto]
) -> None:
    carried = operands[2 : 2 + len(results)]
    results[: len(carried)] = carried


def statistics(node: NodeProto, operands: Sequence[TypeProto], results: list[TypeProto]) -> None:
    if len(operands) == 5:
        results[1:] = [operands[3] for _ in results[1:]]


def boolean_mask(node: NodeProto, operands: Sequence[TypeProto], results: list[TypeProto]) -> None:
    if len(results) == 2:
        results[1] = helper.make_tensor_type_proto(TensorProto.BOOL, shape_of(operands[0]))


def narrower_product(
    node: NodeProto, operands: Sequence[TypeProto], results: list[TypeProto]
) -> None:
    if any(type.tensor_type.elem_type == TensorProto.FLOAT16 for type in operands):
        results[0].tensor_type.elem_type = TensorProto.FLOAT16


def scan_axes(node: NodeProto) -> tuple[int, list[int], list[int]]:
    """Returns a Scan's number of states, and the axis of each scan input and each scan output."""
    attributes = _attributes(node)
    count = attributes.get("num_scan_inputs", 0)
    states = len(node.input) - count
    outputs = attributes.get("scan_output_axes") or [0] * (len(node.output) - states)
    return states, attributes.get("scan_input_axes") or [0] * count, outputs


def keeps_scanned_axes(node: NodeProto, ranks: Sequence[int | None]) -> bool:
    """Whether nothing that a Scan's body declares rules out PopART's slices.

    `ranks` has the rank of each operand, where it is known.
    """
    (states, axes, _), body = scan_axes(node), _attributes(node).get("body")
    for info, rank, axis in zip(
        body.input[states:] if body else (), ranks[states:], axes, strict=False
    ):
        if (shape := shape_of(info.type)) is not None and (
            rank not in (None, len(shape)) or shape[axis:][:1] != [1]
        ):
            return False
    return body is not None


def concatenated_scan(
    node: NodeProto, operands: Sequence[TypeProto], results: list[TypeProto]
) -> None:
    shapes = list(map(shape_of, operands))
    if not keeps_scanned_axes(node, [None if shape is None else len(shape) for shape in shapes]):
        return
    states, input_axes, output_axes = scan_axes(node)
    results[:states] = operands[:states]
    pieces = _attributes(node)["body"].output[states:]
    for number, (piece, axis) in enumerate(zip(pieces, output_axes, strict=False), states):
        shape, scanned = shape_of(piece.type), shapes[states]
        if shape and scanned:
            shape[axis] *= scanned[input_axes[0]]
        element = piece.type.tensor_type.elem_type
        results[number] = helper.make_tensor_type_proto(element, shape if scanned else None)


def conv_transpose(
    node: NodeProto, operands: Sequence[TypeProto], results: list[TypeProto]
) -> None:
    if (shape := _conv_transpose_shape(_attributes(node), operands)) is not None:
        results[0] = helper.make_tensor_type_proto(operands[0].tensor_type.elem_type, shape)


def _conv_transpose_shape(
    attributes: Mapping[str, Any], operands: Sequence[TypeProto]
) -> list[int] | None:
    """Returns PopART's result shape for a ConvTranspose, or None if it cannot be known.

    `output_shape` may include the batch and channel axes. `auto_pad` does not affect the shape.
    """
    data, weights = shape_of(operands[0]), shape_of(operands[1])
    if data is None or weights is None or not 3 <= len(data) == len(weights):
        return None
    rank = len(data) - 2
    leading = [data[0], weights[1] * attributes.get("group", 1)]
    if stated := attributes.get("output_shape"):
        return list(stated) if len(stated) == len(data) else [*leading, *stated]
    pads = attributes.get("pads", [0] * 2 * rank)
    axes = zip(
        data[2:],
        weights[2:],
        attributes.get("strides", [1] * rank),
        attributes.get("dilations", [1] * rank),
        attributes.get("output_padding", [0] * rank),
        pads[:rank],
        pads[rank:],
        strict=True,
    )
    return leading + [
        (size - 1) * stride + (kernel - 1) * dilation + 1 + extra - before - after
        for size, kernel, stride, dilation, extra, before, after in axes
    ]
