"""Brings a node of any opset to the newest, with the meaning that it had in its own.

No types are known yet. A rule that needs a shape computes it with ops, which fold later.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto
from xdsl.ir import Block, Region

from ..dialects.base import require
from ..dialects.onnx import UNKNOWN, YieldOp
from .builder import Value
from .decoded_node import DecodedNode, Outputs, UnsupportedNodeError

_UpgradeRule: TypeAlias = Callable[[DecodedNode], Outputs | None]
"""Changes an old node in place, or emits what replaces it and returns the results."""

_RULES: dict[str, list[tuple[int, _UpgradeRule]]] = {}


def emit_upgraded(node: DecodedNode) -> Outputs:
    """Adds the ops of the newest opset that mean what `node` does, and returns its outputs."""
    node.attributes.pop("consumed_inputs", None)
    for opset, rule in _RULES.get(node.op_type, ()):
        if node.opset < opset and (results := rule(node)) is not None:
            return results
    return node.finish()


def _before(opset: int, op_types: str) -> Callable[[_UpgradeRule], _UpgradeRule]:
    """Registers a rule for nodes older than `opset`. An op's rules run from the oldest on."""

    def register(rule: _UpgradeRule) -> _UpgradeRule:
        for op_type in op_types.split():
            _RULES.setdefault(op_type, []).append((opset, rule))
            _RULES[op_type].sort(key=lambda entry: entry[0])
        return rule

    return register


def _to_inputs(*names: str, dtype: Any = np.int64) -> _UpgradeRule:
    """A rule that turns these attributes into the inputs after the first.

    With no `dtype`, they take the type of the first input.
    """

    def rule(node: DecodedNode) -> None:
        for index, name in enumerate(names, 1):
            if (value := node.attributes.pop(name, None)) is not None:
                constant = node.constant(value, dtype or np.float32)
                node[index] = constant if dtype else constant.cast_like(node[0])

    return rule


def _defaults(**values: Any) -> _UpgradeRule:
    def rule(node: DecodedNode) -> None:
        node.attributes = values | node.attributes

    return rule


def _drop(name: str) -> _UpgradeRule:
    def rule(node: DecodedNode) -> None:
        node.attributes.pop(name, None)

    return rule


_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod SumSquare"
for _opset, _op_types, _rule in (
    (4, "Concat", _defaults(axis=1)),
    (5, "Reshape", _to_inputs("shape")),
    (6, "Selu", _defaults(alpha=1.673200011253357, gamma=1.0506999492645264)),
    (7, "Gemm", _drop("broadcast")),
    (7, "Dropout", _drop("is_test")),
    (7, "GRU LSTM RNN", _drop("output_sequence")),
    (9, "Upsample", _to_inputs("scales", dtype=np.float32)),
    (10, "Slice", _to_inputs("starts", "ends", "axes")),
    (11, "Clip", _to_inputs("min", "max", dtype=None)),
    (12, "Dropout", _to_inputs("ratio", dtype=np.float32)),
    (13, "Split", _to_inputs("split")),
    (13, "Squeeze Unsqueeze ReduceSum", _to_inputs("axes")),
    (16, "RoiAlign", _defaults(coordinate_transformation_mode="output_half_pixel")),
    (18, " ".join(f"Reduce{name}" for name in _REDUCTIONS.split()), _to_inputs("axes")),
    (29, "HammingWindow", _defaults(alpha=25 / 46, beta=21 / 46)),
):
    _before(_opset, _op_types)(_rule)


@_before(2, "LpPool GlobalLpPool")
def _integer_norm(node: DecodedNode) -> None:
    if (p := node.attributes.get("p", 2)) != int(p):
        raise UnsupportedNodeError(f"the fractional p = {p} is not supported")
    node.attributes["p"] = int(p)


@_before(2, "Split")
def _lengths_of_input_type(node: DecodedNode) -> None:
    if (lengths := node.input(1)) is not None:
        node[1] = lengths.cast(np.int64)


@_before(2, "LabelEncoder")
def _labels_by_position(node: DecodedNode) -> None:
    """Makes it a CategoryMapper, which also maps in the direction that its input's type says."""
    labels = node.attributes.pop("classes_strings", ())
    node.op_type = "CategoryMapper"
    node.attributes |= {"cats_strings": labels, "cats_int64s": tuple(range(len(labels)))}


@_before(6, "Cast")
def _named_type(node: DecodedNode) -> None:
    node.attributes["to"] = TensorProto.DataType.Value(node.attributes["to"])


@_before(6, "Tile")
def _tile_along_axis(node: DecodedNode) -> None:
    raise UnsupportedNodeError("Tile is supported from opset 6 on")


def _align(node: DecodedNode, axis: int) -> None:
    """Pads the second input's shape with ones, so that it starts at `axis` of the first."""
    covered = node.op("Size", shape := node.op("Shape", node[1]))
    available = node.op("Size", node.op("Shape", node[0], start=axis))
    count = node.op("Max", available - covered, node.constant([0]))
    ones = node.op("ConstantOfShape", count, value=np.ones(1, np.int64))
    node[1] = node.op("Reshape", node[1], node.op("Concat", shape, ones, axis=0))


@_before(7, "Add Sub Mul Div Pow And Or Xor Equal Greater Less")
def _legacy_broadcast(node: DecodedNode) -> None:
    axis = node.attributes.pop("axis", None)
    if node.attributes.pop("broadcast", 0) and axis is not None:
        _align(node, axis)


@_before(7, "PRelu")
def _slope_per_channel(node: DecodedNode) -> None:
    _align(node, 1)


@_before(7, "Upsample")
def _image_scales(node: DecodedNode) -> None:
    height, width = node.attributes.pop("height_scale"), node.attributes.pop("width_scale")
    node.attributes["scales"] = (1, 1, height, width)
    if node.attributes.get("mode") == "bilinear":
        node.attributes["mode"] = "linear"


@_before(9, "Scan")
def _batched_scan(node: DecodedNode) -> Outputs:
    """Turns the batch axis of opset 8 into a Scan of its own, around the one over the sequence."""
    lengths, *inputs = node.inputs
    if lengths is not None:
        raise UnsupportedNodeError("sequence_lens of opset 8 is not supported")
    node.attributes["scan_input_directions"] = node.attributes.pop("directions", None)
    body = Block(arg_types=[UNKNOWN] * len(inputs))
    results = replace(node, inputs=node.wrap(body.args), block=body).finish()
    body.add_op(YieldOp.make([result and result.ssa for result in results]))
    attributes, graphs = {"num_scan_inputs": len(inputs)}, {"body": Region(body)}
    return replace(node, inputs=inputs, attributes=attributes, graphs=graphs).finish()


@_before(10, "TopK")
def _k_as_input(node: DecodedNode) -> None:
    node[1] = node.constant([node.attributes.pop("k")])


@_before(10, "Dropout")
def _mask_of_input_type(node: DecodedNode) -> Outputs | None:
    if not any(node.wanted[1:]):
        return None
    node.attributes.pop("ratio", None)
    output, mask = node.finish()
    return [output, node.op("CastLike", mask, output)]


@_before(11, "Pad")
def _pads_as_input(node: DecodedNode) -> None:
    pads = node.attributes.pop("pads" if node.opset > 1 else "paddings")
    node[1] = node.constant(pads)
    if value := node.attributes.pop("value", None):
        node[2] = node.constant_like(value, node[0])


@_before(11, "Scatter")
def _scatter(node: DecodedNode) -> None:
    node.op_type = "ScatterElements"


@_before(11, "Upsample Resize")
def _asymmetric_resize(node: DecodedNode) -> Outputs:
    def resize(image: Value, scales: Value, rounding: str) -> Value:
        fixed = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
        return node.op("Resize", image, None, scales, **fixed, **node.attributes)

    image, scales = node[0], node[1]
    known = scales.known
    grows = node.op_type == "Upsample" or (known is not None and (known >= 1).all())
    if grows or node.attributes.get("mode", "nearest") != "nearest":
        return [resize(image, scales, "floor")]
    # The nearest element is rounded up along an axis that shrinks, and down along one that grows.
    one = node.constant(1, np.float32)
    shrunk = resize(image, node.op("Min", scales, one), "ceil")
    return [resize(shrunk, node.op("Max", scales, one), "floor")]


@_before(13, "Resize")
def _placeholder_inputs(node: DecodedNode) -> None:
    if node.attributes.get("coordinate_transformation_mode") != "tf_crop_and_resize":
        node[1] = None
    if (sizes := node.input(3)) is not None:
        known = sizes.known
        node[2 if known is None or known.size else 3] = None


@_before(13, "Softmax LogSoftmax Hardmax")
def _over_trailing_axes(node: DecodedNode) -> Outputs | None:
    if (axis := node.attributes.get("axis", 1)) == -1:
        return None
    rows = node.op(node.op_type, node.op("Flatten", node[0], axis=axis))
    return [node.op("Reshape", rows, node.op("Shape", node[0]), allowzero=1)]


@_before(14, "BatchNormalization")
def _batch_normalization(node: DecodedNode) -> Outputs:
    # Without `is_test`, asking for the statistics implies training. Saved ones have no successor.
    training = not node.attributes.pop("is_test", not any(node.wanted[1:]))
    node.attributes["training_mode"] = int(training)
    node.wanted = [True] * (3 if training else 1)
    data, *statistics = node.inputs
    unchanged = [] if training else statistics[2:]
    if node.attributes.pop("spatial", 1):
        return [*node.finish(), *unchanged]
    # Each activation has statistics of its own, so it counts as a channel.
    flat = [node.op("Reshape", value, node.constant([-1])) for value in statistics]
    node.inputs = [node.op("Flatten", data), *flat]
    pairs = zip(node.finish(), (data, *statistics[2:]), strict=False)
    shaped = [result and like and result.reshape_like(like) for result, like in pairs]
    return [*shaped, *unchanged]


@_before(18, "Split")
def _equal_parts(node: DecodedNode) -> None:
    if node.input(1) is None:
        node.attributes["num_outputs"] = len(node.wanted)


@_before(20, "DFT")
def _axis_as_input(node: DecodedNode) -> None:
    node[2] = node.constant(node.attributes.pop("axis", 1))


@_before(20, "GridSample")
def _interpolation_names(node: DecodedNode) -> None:
    node.attributes["mode"] = node.attributes.get("mode", "bilinear").removeprefix("bi")


@_before(21, "GroupNormalization")
def _scale_per_group(node: DecodedNode) -> None:
    require((groups := node.attributes["num_groups"]) > 0, "num_groups must be positive")
    channels = node.op("Shape", node[0], start=1, end=2)
    group_size = channels // node.constant([groups])
    for index in (1, 2):
        column = node.op("Reshape", node[index], node.constant([-1, 1]))
        node[index] = node.op("Reshape", node.op("Expand", column, group_size), channels)
