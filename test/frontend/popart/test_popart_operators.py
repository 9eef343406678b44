"""Operators through `ipuc.popart`, at the tolerances of PopART's own operator tests."""

import numpy as np
import pytest

from ipuc import popart

from support.popart import (
    F32,
    Script,
    conv_transpose,
    gradient,
    instance_norm,
    mean_gradient,
    summed_to,
)

cases = pytest.mark.parametrize


@pytest.fixture
def uniform():
    state = np.random.RandomState(0)
    return lambda *shape, low=0, high=1: state.rand(*shape).astype(F32) * (high - low) + low


@cases(
    ("op", "shape", "axis", "keepdims", "opset"),
    [
        *((op, (5, 7, 11, 13), 0, keep, None) for op in ("argmin", "argmax") for keep in (0, 1)),
        ("argmin", (5, 7, 11, 13), -1, 1, 11),
        *(("argmax", (5, 6), axis, keep, 9) for axis in (0, 1) for keep in (0, 1)),
        *(("argmax", (5, 6), axis, 0, 11) for axis in (-1, -2)),
    ],
)
def test_arg_extrema_are_int32(uniform, op, shape, axis, keepdims, opset):
    script, x = Script(opset), uniform(*shape)
    y = getattr(script.onnx, op)(script.inputs(x), axis, keepdims, "extremum")
    script.check({y: getattr(np, op)(x, axis, keepdims=bool(keepdims)).astype(np.int32)})


ROUNDINGS = {"ceil": "aiOnnx", "floor": "aiOnnx", "round": "aiOnnxOpset11"}


@cases("train", [False, True])
@cases("op", ROUNDINGS)
def test_roundings_and_their_zero_gradients(uniform, op, train):
    script, x = Script(), uniform(2, 7, low=-3, high=3)
    y = getattr(getattr(script.builder, ROUNDINGS[op]), op)([name := script.input(x)], "rounding")
    gradients = {gradient(name): np.zeros_like(x)} if train else {}
    script.check({y: getattr(np, op)(x), **gradients}, train=train)


def test_graphcore_round(uniform):
    script, x = Script(), uniform(2, 7, low=-3, high=3)
    y = script.builder.aiGraphcore.round(script.inputs(x), "rounding")
    assert script.builder.getTensorShape(y) == [2, 7]
    script.check({y: np.round(x)}, inplace=False)


@cases(
    ("op", "attributes", "formula", "opset", "train"),
    [
        ("ceil", {}, np.ceil, None, False),
        ("floor", {}, np.floor, None, False),
        ("round", {}, np.round, 11, True),
        ("clip", {"min": 4, "max": 7}, lambda x: x.clip(4, 7), None, False),
        ("clip", {"min": 1, "max": 2}, lambda x: x.clip(1, 2), None, False),
    ],
)
def test_in_place_between_two_ops(uniform, op, attributes, formula, opset, train):
    script, x = Script(opset), uniform(2, 7, high=10)
    middle = getattr(script.onnx, op)([script.onnx.log(script.inputs(x))], **attributes)
    expected = {script.onnx.exp([middle]): np.exp(formula(np.log(x)))}
    script.check(expected, train=train, patterns=["InPlace"])


def test_clip_with_attributes(uniform):
    script, x = Script(), uniform(2, 7, low=-3, high=3)
    script.check({script.onnx.clip(script.inputs(x), min=-1.5, max=1.5): x.clip(-1.5, 1.5)})


@cases("on_bounds", [False, True])
def test_clip_gradient_passes_strictly_inside(uniform, on_bounds):
    script, x = Script(), uniform(2, 7, low=-3, high=3)
    if on_bounds:
        x[:, 0] = -1.5, 1.5
    y, g = script.onnx.clip([name := script.input(x)], min=-1.5, max=1.5), mean_gradient(x)
    expected = {y: x.clip(-1.5, 1.5), gradient(name): g * (abs(x) < 1.5), gradient(y): g}
    script.check(expected, train=True, patterns=["PreUniRepl"])


@cases(
    ("bounds", "dtype"),
    [([-1.5, 1.5], F32), ([None, 1.5], F32), ([-1.5], F32), ([-1.5], np.float16)],
)
def test_clip_with_float32_operands(uniform, bounds, dtype):
    script, x = Script(11), uniform(2, 7, low=-3, high=3).astype(dtype)
    operands = ["" if b is None else script.onnx.constant(F32([b]), False) for b in bounds]
    script.check({script.onnx.clip([script.input(x), *operands]): x.clip(*[*bounds, None][:2])})


@cases(("shape", "places", "atol"), [((3, 3, 4, 4), 5, 1e-6), ((3, 3, 4, 4, 4), 10, 1e-7)])
def test_instance_norm_gradients(uniform, shape, places, atol):
    script, x, mask = Script(), uniform(*shape), np.zeros(shape, F32)
    mask.flat[(uniform(places) * mask.size).astype(int)] = 1
    scale, bias = uniform(3), uniform(3)
    operands = script.inputs(x, scale, bias)
    normed = script.onnx.instancenormalization(operands, 1e-5)
    masked = script.onnx.mul([normed, script.input(mask)])
    y, *gradients = map(F32, instance_norm(x, scale, bias, mask / mask.size, 1e-5))
    expected = {masked: y * mask, normed: y, gradient(masked): mean_gradient(y)}
    expected.update(zip(map(gradient, operands), gradients, strict=True))
    patterns = ["PreUniRepl", "ReciprocalGradOp", "MulArgGradOp"]
    script.check(expected, atol, train=True, patterns=patterns)


def test_constant_of_shape_as_the_only_result():
    script = Script()
    filled = script.onnx.constantofshape([script.onnx.constant(np.int64([1, 2, 3]))], F32([3.1415]))
    script.check({script.onnx.identity([filled]): np.full((1, 2, 3), 3.1415, F32)})


@cases("dtype", [np.int64, np.int32])
def test_constant_of_shape_as_an_operand(uniform, dtype):
    script, x = Script(), uniform(2, 2)
    fives = script.onnx.constantofshape([script.onnx.constant(dtype([2, 2]))], F32([5]))
    script.check({script.onnx.add([script.input(x), fives]): x + 5})


@cases(("shape", "axis"), [((1, 2, 3), 1), ((1, 2, 2, 2), -1)])
def test_concat(uniform, shape, axis):
    script, parts = Script(), list(uniform(4, *shape))
    joined = script.onnx.concat(script.inputs(*parts), axis)
    script.check({script.onnx.identity([joined]): np.concatenate(parts, axis)})


def check_plain_conv_transpose(x, w):
    script = Script()
    y = script.builder.aiOnnxOpset11.convtranspose(script.inputs(x, w))
    script.check({y: F32(conv_transpose(x, w))}, patterns=["ConvTranspose"])


@cases("field", [(3,), (3, 3), (3, 4, 5)])
def test_conv_transpose_of_a_ramp(field):
    x = np.arange(np.prod(field), dtype=F32).reshape(1, 1, *field)
    check_plain_conv_transpose(x, np.ones((1, 2, *[3] * len(field)), F32))


@cases("rank", [1, 2])
@cases(
    ("fan_in", "fan_out", "extent", "kernel"),
    [*((1, 2, n, k) for n in (3, 4, 5) for k in range(3, n + 1)), (2, 3, 3, 3), (3, 6, 4, 4)],
)
def test_conv_transpose_sizes(uniform, rank, fan_in, fan_out, extent, kernel):
    x = uniform(1, fan_in, *[extent] * rank)
    check_plain_conv_transpose(x, uniform(fan_in, fan_out, *[kernel] * rank))


@cases(
    ("channels", "field", "kernel", "attributes", "states_shape"),
    [
        ((1, 2), [4], [4], {"strides": [5]}, False),
        ((1, 2), [5], [4], {"strides": [5]}, False),
        ((2, 3), [5], [4], {"strides": [5]}, False),
        ((2, 3), [5, 5], [4, 4], {"strides": [3, 5]}, False),
        ((1, 2), [4], [4], {"strides": [2], "output_padding": [1]}, False),
        *(
            ((1, 2), [n], [k], {"pads": [p, p]}, False)
            for n, k, p in [(3, 3, 1), (5, 3, 1), (5, 5, 2), (5, 7, 2)]
        ),
        *(
            ((1, 2), [k + 2], [k], {"pads": [k, k]}, stated)
            for k in (3, 7, 9)
            for stated in (False, True)
        ),
        (
            (1, 2),
            [3, 3],
            [3, 3],
            {"strides": [3, 2], "pads": [1, 2, 1, 2], "output_padding": [2, 1]},
            False,
        ),
        ((4, 4), [3], [3], {"pads": [1, 1], "group": 4}, False),
        ((8, 8), [5], [3], {"pads": [1, 1], "group": 2}, False),
        ((8, 8), [5], [3], {"pads": [1, 1]}, True),
        ((1, 2), [5], [3], {"pads": [2, 0]}, True),
        ((1, 2), [5], [3], {}, True),
    ],
)
def test_conv_transpose_attributes(uniform, channels, field, kernel, attributes, states_shape):
    script, (fan_in, fan_out) = Script(), channels
    x = uniform(1, fan_in, *field)
    w, bias = uniform(fan_in, fan_out // attributes.get("group", 1), *kernel), uniform(fan_out)
    expected = F32(conv_transpose(x, w, **attributes) + bias.reshape(-1, *[1] * len(field)))
    operands = [*script.inputs(x, w), script.builder.addInitializedInputTensor(bias)]
    stated = {"output_shape": expected.shape} if states_shape else {}
    y = script.builder.aiOnnxOpset10.convtranspose(operands, **attributes, **stated)
    script.check({y: expected}, patterns=popart.Patterns(popart.PatternsLevel.Default))


@cases(("auto_pad", "start"), [(None, 0), ("SAME_UPPER", 1), ("SAME_LOWER", 0)])
def test_conv_transpose_splits_odd_padding_the_old_way(auto_pad, start):
    script, x, w = Script(11), F32([[[[1, 2], [3, 4]]]]), F32([[[[1, 2], [2, 1]]]])
    y = script.onnx.convtranspose(script.inputs(x, w), output_shape=[2, 2])
    if auto_pad:
        script.builder.addNodeAttribute("auto_pad", auto_pad, {y})
    kept = slice(start, start + 2)
    script.check({y: F32(conv_transpose(x, w))[..., kept, kept]}, patterns=["ConvTranspose"])


@cases("optional", [[], ["ConvFlipWeightsDoubleFlip"]])
def test_conv_transpose_gradients(uniform, optional):
    script, x, w = Script(11), uniform(1, 1, 4, 4, low=-2, high=2), uniform(1, 1, 2, 2) - F32(0.7)
    data, weights = script.input(x), script.builder.addInitializedInputTensor(w)
    two = script.onnx.constant(F32([2]), False, "two")
    squared = script.onnx.pow([script.onnx.convtranspose([data, weights]), two])
    y = conv_transpose(x, w)
    windows = np.lib.stride_tricks.sliding_window_view(2 * y / y.size, (2, 2), (2, 3))
    expected = {
        squared: F32(y**2),
        gradient(data): F32(np.einsum("nmhwij,cmij->nchw", windows, w)),
        gradient(weights): F32(np.einsum("nmhwij,nchw->cmij", windows, x)),
        gradient(squared): mean_gradient(y),
    }
    needed = ["ConvTranspose", "ConvFlipWeightsGradOp", "ConvDataGrad", "PowArg0GradOp"]
    script.check(expected, train=True, patterns=[*needed, "SqrtGradOp", *optional])


WHERE_SHAPES = [
    [(2, 2), (2, 2), (2, 2)],
    [(2, 2), (1, 2), (2, 2)],
    [(9,), (9,), (9,)],
    [(3, 4), (3, 1), (1, 4)],
    [(3, 3), (3, 3), (1,)],
    [(1,), (3, 2), (2,)],
]


def alternating(shape):
    return np.arange(np.prod(shape)).reshape(shape) % 3 == 1


@cases("dtype", [F32, np.int32])
@cases("shapes", WHERE_SHAPES)
def test_where(uniform, shapes, dtype):
    script, condition = Script(), alternating(shapes[0])
    x, y = (uniform(*shape, high=100).astype(dtype) for shape in shapes[1:])
    script.check({script.onnx.where(script.inputs(condition, x, y)): np.where(condition, x, y)})


@cases("shapes", WHERE_SHAPES)
def test_where_gradients(uniform, shapes):
    script, condition = Script(), alternating(shapes[0])
    x, y = uniform(*shapes[1]), uniform(*shapes[2])
    _, first, second = operands = script.inputs(condition, x, y)
    result, chosen = script.onnx.where(operands), np.where(condition, x, y)
    g = mean_gradient(chosen)
    expected = {
        result: chosen,
        gradient(first): summed_to(x.shape, g * condition),
        gradient(second): summed_to(y.shape, g * ~condition),
        gradient(result): g,
    }
    script.check(expected, train=True)


@pytest.mark.filterwarnings("ignore:the attribute __inplace_op")
@cases("left", [0, 1])
def test_where_with_a_preferred_side(uniform, left):
    script, (draw, x, y) = Script(), uniform(3, 100, 200)
    operands = script.inputs(draw < 0.5, x, y)
    result = script.onnx.where(operands)
    preferences = {"WhereLhsInplace": left, "WhereRhsInplace": 1 - left}
    script.builder.setInplacePreferences(result, preferences)
    for name in operands[1:]:
        script.builder.addOutputTensor(name)
    script.check({result: np.where(draw < 0.5, x, y)}, patterns=["InPlace"])


@cases("dtype", [np.int32, np.uint32])
@cases("op", ["not", "and", "or", "xor"])
def test_bitwise(uniform, op, dtype):
    script, formula = Script(), getattr(np, f"bitwise_{op}")
    arrays = uniform(formula.nin, 10, low=-10, high=10).astype(np.int32).astype(dtype)
    y = getattr(script.builder.aiGraphcore, f"bitwise{op}")(script.inputs(*arrays), "bits")
    assert script.builder.getTensorShape(y) == [10]
    np.testing.assert_array_equal(script.run([y])[0], formula(*arrays), strict=True)
