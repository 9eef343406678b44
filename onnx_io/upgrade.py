"""Brings a node of any opset to the newest, with the meaning that it had in its own.

No types are known yet. A rule that needs a shape computes it with ops, which fold later.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto
from xdsl.ir import Block, Region, SSAValue

from ..dialects.base import require
from ..dialects.onnx import UNKNOWN, YieldOp, constant_of
from .call import Call

_Results: TypeAlias = list[SSAValue | None]
_Rule: TypeAlias = Callable[[Call], _Results | None]
"""Changes the call in place, or emits what replaces it and returns the results."""

_RULES: dict[str, list[tuple[int, _Rule]]] = {}


def emit_upgraded(call: Call) -> _Results:
    call.attributes.pop("consumed_inputs", None)
    for opset, rule in _RULES.get(call.op_type, ()):
        if call.opset < opset and (results := rule(call)) is not None:
            return results
    return call.finish()


def _before(opset: int, op_types: str) -> Callable[[_Rule], _Rule]:
    """Registers a rule for nodes older than `opset`. An op's rules run from the oldest on."""

    def register(rule: _Rule) -> _Rule:
        for op_type in op_types.split():
            _RULES.setdefault(op_type, []).append((opset, rule))
            _RULES[op_type].sort(key=lambda entry: entry[0])
        return rule

    return register


def _to_inputs(*names: str, dtype: Any = np.int64) -> _Rule:
    """The attributes became the inputs after the first."""

    def rule(call: Call) -> None:
        for index, name in enumerate(names, 1):
            if (value := call.attributes.pop(name, None)) is not None:
                constant = call.constant(value, dtype or np.float32)
                typed = constant if dtype else call.emit("CastLike", constant, call.inputs[0])
                call.set_input(index, typed)

    return rule


def _defaults(**values: Any) -> _Rule:
    def rule(call: Call) -> None:
        call.attributes = values | call.attributes

    return rule


def _drop(name: str) -> _Rule:
    def rule(call: Call) -> None:
        call.attributes.pop(name, None)

    return rule


_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod SumSquare"
for _opset, _op_types, _rule in (
    (4, "Concat", _defaults(axis=1)),
    (5, "Reshape", _to_inputs("shape")),
    (6, "Selu", _defaults(alpha=1.673200011253357, gamma=1.0506999492645264)),
    (7, "Gemm", _drop("broadcast")),
    (7, "BatchNormalization Dropout", _drop("is_test")),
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
def _integer_norm(call: Call) -> None:
    if (p := call.attributes.get("p", 2)) != int(p):
        raise NotImplementedError(f"the fractional p = {p} is not supported")
    call.attributes["p"] = int(p)


@_before(6, "Cast")
def _named_type(call: Call) -> None:
    call.attributes["to"] = TensorProto.DataType.Value(call.attributes["to"])


@_before(6, "Tile")
def _tile_along_axis(call: Call) -> None:
    raise NotImplementedError("Tile is supported from opset 6 on")


def _align(call: Call, axis: int) -> None:
    """Pads the second input's shape with ones, so that it starts at `axis` of the first."""
    covered = call.emit("Size", shape := call.emit("Shape", call.inputs[1]))
    available = call.emit("Size", call.emit("Shape", call.inputs[0], start=axis))
    count = call.emit("Max", call.emit("Sub", available, covered), call.constant([0]))
    ones = call.emit("ConstantOfShape", count, value=np.ones(1, np.int64))
    call.inputs[1] = call.emit("Reshape", call.inputs[1], call.emit("Concat", shape, ones, axis=0))


@_before(7, "Add Sub Mul Div Pow And Or Xor Equal Greater Less")
def _legacy_broadcast(call: Call) -> None:
    axis = call.attributes.pop("axis", None)
    if call.attributes.pop("broadcast", 0) and axis is not None:
        _align(call, axis)


@_before(7, "PRelu")
def _slope_per_channel(call: Call) -> None:
    _align(call, 1)


@_before(7, "Upsample")
def _image_scales(call: Call) -> None:
    height, width = call.attributes.pop("height_scale"), call.attributes.pop("width_scale")
    call.attributes["scales"] = (1, 1, height, width)
    if call.attributes.get("mode") == "bilinear":
        call.attributes["mode"] = "linear"


@_before(9, "Scan")
def _batched_scan(call: Call) -> _Results:
    """The batch axis becomes a Scan of its own, around the one over the sequence."""
    lengths, *inputs = call.inputs
    if lengths is not None:
        raise NotImplementedError("sequence_lens of opset 8 is not supported")
    call.attributes["scan_input_directions"] = call.attributes.pop("directions", None)
    body = Block(arg_types=[UNKNOWN] * len(inputs))
    body.add_op(YieldOp.make(replace(call, inputs=list(body.args), block=body).finish()))
    attributes, graphs = {"num_scan_inputs": len(inputs)}, {"body": Region(body)}
    return replace(call, inputs=inputs, attributes=attributes, graphs=graphs).finish()


@_before(10, "TopK")
def _k_as_input(call: Call) -> None:
    call.set_input(1, call.constant([call.attributes.pop("k")]))


@_before(10, "Dropout")
def _mask_of_input_type(call: Call) -> _Results | None:
    if not any(call.wanted[1:]):
        return None
    call.attributes.pop("ratio", None)
    output, mask = call.finish()
    return [output, call.emit("CastLike", mask, output)]


@_before(11, "Pad")
def _pads_as_input(call: Call) -> None:
    pads = call.attributes.pop("pads" if call.opset > 1 else "paddings")
    call.set_input(1, call.constant(pads))
    if value := call.attributes.pop("value", None):
        call.set_input(2, call.emit("CastLike", call.constant(value, np.float32), call.inputs[0]))


@_before(11, "Scatter")
def _scatter(call: Call) -> None:
    call.op_type = "ScatterElements"


@_before(11, "Upsample Resize")
def _asymmetric_resize(call: Call) -> _Results:
    def resize(image: SSAValue | None, scales: SSAValue | None, rounding: str) -> SSAValue:
        fixed = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
        return call.emit("Resize", image, None, scales, **fixed, **call.attributes)

    image, scales = call.inputs
    known = constant_of(scales)
    grows = call.op_type == "Upsample" or (known is not None and (known >= 1).all())
    if grows or call.attributes.get("mode", "nearest") != "nearest":
        return [resize(image, scales, "floor")]
    # The nearest element is rounded up along an axis that shrinks, and down along one that grows.
    one = call.constant(1, np.float32)
    shrunk = resize(image, call.emit("Min", scales, one), "ceil")
    return [resize(shrunk, call.emit("Max", scales, one), "floor")]


@_before(13, "Resize")
def _placeholder_inputs(call: Call) -> None:
    if call.attributes.get("coordinate_transformation_mode") != "tf_crop_and_resize":
        call.inputs[1] = None
    if call.input(3) is not None:
        call.inputs[2] = None


@_before(13, "Softmax LogSoftmax Hardmax")
def _over_trailing_axes(call: Call) -> _Results | None:
    if (axis := call.attributes.get("axis", 1)) == -1:
        return None
    rows = call.emit(call.op_type, call.emit("Flatten", call.inputs[0], axis=axis))
    return [call.emit("Reshape", rows, call.emit("Shape", call.inputs[0]), allowzero=1)]


@_before(14, "BatchNormalization")
def _batch_normalization(call: Call) -> _Results | None:
    # Training was implied by asking for the statistics. The saved ones have no successor.
    training = any(call.wanted[1:])
    call.attributes["training_mode"] = int(training)
    call.wanted = [True] * (3 if training else 1)
    if call.attributes.pop("spatial", 1):
        return None
    # Each activation has statistics of its own, so it counts as a channel.
    data, *statistics = call.inputs
    flat = [call.emit("Reshape", value, call.constant([-1])) for value in statistics]
    call.inputs = [call.emit("Flatten", data), *flat]
    pairs = zip(call.finish(), (data, *statistics[2:]), strict=False)
    return [call.emit("Reshape", result, call.emit("Shape", like)) for result, like in pairs]


@_before(18, "Split")
def _equal_parts(call: Call) -> None:
    if call.input(1) is None:
        call.attributes["num_outputs"] = len(call.wanted)


@_before(20, "DFT")
def _axis_as_input(call: Call) -> None:
    call.set_input(2, call.constant(call.attributes.pop("axis", 1)))


@_before(20, "GridSample")
def _interpolation_names(call: Call) -> None:
    call.attributes["mode"] = call.attributes.get("mode", "bilinear").removeprefix("bi")


@_before(21, "GroupNormalization")
def _scale_per_group(call: Call) -> None:
    require((groups := call.attributes["num_groups"]) > 0, "num_groups must be positive")
    channels = call.emit("Shape", call.inputs[0], start=1, end=2)
    group_size = call.emit("Div", channels, call.constant([groups]))
    for index in (1, 2):
        column = call.emit("Reshape", call.inputs[index], call.constant([-1, 1]))
        call.inputs[index] = call.emit("Reshape", call.emit("Expand", column, group_size), channels)
