"""Models that PopART takes and ONNX forbids or reads otherwise, and the gradients that it gives."""

import numpy as np
import pytest

from ipuc import popart

from support import normal
from support.popart import F32, Script, gradient

EIGHT = np.arange(8, dtype=F32).reshape(1, 1, 1, 8)


def test_nearest_resize_at_opset_10_rounds_down_when_shrinking():
    script = Script(10)
    y = script.onnx.resize([script.input(EIGHT), script.onnx.constant(F32([1, 1, 1, 3 / 8]))])
    up = script.onnx.resize([script.input(EIGHT), script.onnx.constant(F32([1, 1, 1, 3 / 8]))])
    script.builder.addNodeAttribute("nearest_mode", "ceil", {up})
    script.check({y: EIGHT[..., [0, 2, 5]], up: EIGHT[..., [0, 3, 6]]})


@pytest.mark.parametrize(
    ("scales", "sizes"),
    [
        (None, np.int32([1, 1, 1, 3])),
        (None, np.int64([1, 1, 1, 3])),
        (F32([1, 1, 1, 3 / 8]), np.int64([])),
    ],
)
def test_resize_11_takes_scales_or_sizes_and_the_mode_pytorch(scales, sizes):
    script = Script(11)
    rest = ["" if x is None else script.onnx.constant(x) for x in (F32([]), scales, sizes)]
    y = script.onnx.resize([script.input(EIGHT), *rest], nearest_mode="pytorch")
    script.check({y: EIGHT[..., [0, 2, 5]]})


def test_an_extent_is_scaled_in_float32():
    script, x = Script(10), np.arange(10, dtype=F32)
    y = script.onnx.resize([script.input(x), script.onnx.constant(F32([0.7]))])
    script.check({y: np.floor(np.arange(7, dtype=F32) / F32(0.7))})


@pytest.mark.parametrize(("read", "written"), [(0, 0), (1, -1), (-1, 1)])
def test_scan_keeps_its_axis_and_concatenates(read, written):
    script, x = Script(11), normal(3, 4, 5)
    piece = [1 if axis == read % 3 else extent for axis, extent in enumerate(x.shape)]
    body = script.builder.createSubgraphBuilder()
    total = body.aiOnnxOpset11.add([body.addInputTensor("FLOAT", piece) for _ in range(2)])
    body.addOutputTensor(total)
    body.addOutputTensor(body.aiOnnx.neg([total]))
    operands = script.inputs(np.zeros(piece, F32), x)
    last, y = script.onnx.scan(operands, 2, body, 1, [read], scan_output_axes=[written])
    expected = np.concatenate(np.split(-x.cumsum(read), x.shape[read], read), written)
    assert script.builder.getTensorShape(y) == list(expected.shape)
    script.check({last: x.sum(read, keepdims=True), y: expected}, atol=1e-6)


def test_scatterreduce_takes_the_shape_of_the_initial_values_or_of_the_indices():
    script, x, index = Script(), np.arange(6, dtype=F32).reshape(2, 3), np.int32([[1, 0]])
    ops, (source, slots) = script.builder.aiGraphcore, script.inputs(x, index)
    bare = ops.scatterreduce([source, slots], 3, 0, enable_index_broadcast=0)
    initial = script.input(np.ones((4, 5), F32))
    added = ops.scatterreduce([source, slots, initial], 2, 0, enable_index_broadcast=0)
    expected = F32([[0, 1], [0, 0], [0, 0]])
    script.check({bare: expected, added: 1 + np.pad(expected, [(0, 1), (0, 3)])})


def test_a_median_over_no_axes_changes_nothing():
    script, x = Script(), normal(2, 3)
    values, indices = script.builder.aiGraphcore.reducemedian([script.input(x)], axes=[])
    script.check({values: x, indices: np.zeros((2, 3), np.int32)})


@pytest.mark.parametrize("order", [1, -1])
def test_half_times_one_float(order):
    script, x = Script(), np.float16([1e-3, 2e-3])
    y = script.onnx.mul(script.inputs(x, F32([1e5]))[::order])
    assert script.builder.getTensorDtypeString(y) == "float16"
    script.check({y: (x * F32([1e5])).astype(np.float16)})
    script.onnx.mul(script.inputs(x, F32([1, 2])))
    with pytest.raises(popart.popart_exception, match="Mul"):
        script.run(["Mul:0/1"])


@pytest.mark.parametrize("results", [1, 5])
def test_a_half_batch_norm_takes_a_float_variance(results):
    script, x, one = Script(), np.float16([[1, 2], [3, 6]]), np.ones(2, np.float16)
    statistics = map(script.builder.addInitializedInputTensor, (one, 0 * one, one, F32([4, 16])))
    y, *_ = script.onnx.batchnormalization([script.input(x), *statistics], results, epsilon=0)
    expected = [[0, 0.25], [1, 1.25]] if results == 1 else [[-1, -1], [1, 1]]
    script.check({y: np.float16(expected)}, train=results == 5)


def test_a_half_batch_norm_keeps_up_both_statistics():
    script, x, one = Script(), np.float16([[1, 2], [3, 6]]), np.ones(2, np.float16)
    ids = [*map(script.builder.addInitializedInputTensor, (one, 0 * one, one, F32([1e6, 16])))]
    y, *_ = script.onnx.batchnormalization([script.input(x), *ids], 5, momentum=0.5)
    script.check({y: np.float16([[-1, -1], [1, 1]]), ids[2]: np.float16([1.5, 2.5])}, train=True)
    script.check({y: np.float16([[-1, -1], [1, 1]]), ids[3]: F32([500000.5, 10])}, train=True)


def test_scatter_uses_the_leading_corner_of_its_updates():
    script, updates = Script(), normal(3, 3)
    y = script.onnx.scatter(script.inputs(np.zeros((2, 2), F32), np.int32([[1, 0]]), updates))
    script.check({y: F32([[0, updates[0, 1]], [updates[0, 0], 0]])})


def test_the_gradient_through_an_empty_gather_is_zeros():
    script = Script()
    x, other = script.inputs(normal(3), normal(2))
    y = script.onnx.concat([script.onnx.gather([x, script.input(np.int32([]))]), other], 0)
    script.check({y: script.feeds[other], gradient(x): np.zeros(3, F32)}, train=True)


def test_a_constant_has_a_gradient():
    script, x = Script(), normal(4)
    c = script.onnx.constant(F32([1, 2, 3, 4]))
    y = script.onnx.mul([script.input(x), c])
    script.check({y: x * F32([1, 2, 3, 4]), gradient(c): x / 4}, train=True)


def test_gradients_pass_through_int32():
    script, weights = Script(), F32([8, -16])
    n, x = script.inputs(np.int32([3, 4]), F32([1.5, 2.5]))
    product = script.onnx.mul([n, script.onnx.cast([x], "INT32")])
    y = script.onnx.mul([script.onnx.cast([product], "FLOAT"), script.onnx.constant(weights)])
    expected = {y: F32([24, -128]), gradient(n): np.int32([4, -16]), gradient(x): F32([12, -32])}
    script.check(expected, train=True)


def test_an_attribute_that_was_left_at_its_default_can_be_added():
    script = Script()
    y = script.onnx.leakyrelu([script.input(F32([-2, 2]))])
    script.builder.addNodeAttribute("alpha", 0.5, {y})
    script.check({y: F32([-1, 2])})


def test_an_unreduced_loss_has_the_shape_of_its_labels():
    script = Script()
    operands = script.inputs(np.full((4, 2), 0.5, F32), np.int32([0, 1, 0, 1]))
    loss = script.builder.aiGraphcore.nllloss(operands, popart.ReductionType.NoReduction)
    assert script.builder.getTensorShape(loss) == [4]
