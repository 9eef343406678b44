"""Models that PopART takes and ONNX forbids or reads otherwise, and the gradients that it gives."""

import numpy as np
import pytest

from ipuc import CompileWarning, popart

from support import normal
from support.popart import F32, Script, gradient, session_of, step, weights_of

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


def test_an_integer_loss_has_gradients():
    script = Script()
    n, m = script.inputs(np.int32([3]), np.int32([2**24 + 1]))
    y = script.onnx.mul([n, m])
    loss = script.builder.aiGraphcore.identityloss([y], popart.ReductionType.Sum)
    session = session_of(script.builder, [loss, gradient(m)], loss, popart.ConstSGD(1))
    found = step(session, script.feeds)
    assert {id: (x.dtype, x.item()) for id, x in found.items()} == {
        loss: (np.int32, 3 * (2**24 + 1)),
        gradient(m): (np.int32, 3),
    }


def test_a_weight_learns_through_integers_although_no_gradient_is_an_anchor():
    builder = popart.Builder()
    ops, w = builder.aiOnnx, builder.addInitializedInputTensor(F32([1.5, 2.5]), "w")
    whole = ops.cast([ops.neg([ops.cast([w], "INT32")])], "FLOAT")
    loss = builder.aiGraphcore.identityloss([whole], popart.ReductionType.Sum)
    session = session_of(builder, [loss], loss, popart.ConstSGD(0.25))
    assert step(session, {})[loss] == -3
    assert weights_of(session, w=2)["w"].tolist() == [1.75, 2.75]


def test_a_session_without_weights_accumulates_and_takes_a_new_optimizer():
    builder = popart.Builder()
    x = builder.addInputTensor("FLOAT", [2])
    loss = builder.aiGraphcore.l1loss([x], 1.0, popart.ReductionType.Sum)
    fields = {"enableGradientAccumulation": True, "accumulationFactor": 2}
    sgd = popart.SGD({"defaultLearningRate": (0.1, False)})
    session = session_of(builder, [gradient(x)], loss, sgd, **fields)
    session.updateOptimizerFromHost(popart.SGD({"defaultLearningRate": (0.2, False)}))
    found = step(session, {x: F32([[1, -2], [-3, 4]])})[gradient(x)]
    assert found.tolist() == [[1, -1], [-1, 1]]


def test_a_checkpoint_that_nothing_reads_gets_a_warning():
    builder = popart.Builder()
    ops, w = builder.aiOnnx, builder.addInitializedInputTensor(F32([1, 2]), "w")
    builder.checkpointOutput([ops.sin([w])])
    loss = builder.aiGraphcore.identityloss([ops.mul([w, w])], popart.ReductionType.Sum)
    mode = popart.RecomputationType.Standard
    with pytest.warns(CompileWarning, match="the checkpoint"):
        session = session_of(builder, [loss], loss, popart.ConstSGD(1), autoRecomputation=mode)
    step(session, {})
    assert weights_of(session, w=2)["w"].tolist() == [-1, -2]


def test_the_builder_gives_the_types_that_a_session_computes():
    script = Script()
    x, wide, narrow = script.inputs(normal(2, 3), np.int64([1]), np.int32([2]))
    each = script.onnx.reducesum([x], axes=[])
    total = script.onnx.add([wide, narrow])
    assert script.builder.getTensorShape(each) == [2, 3]
    assert script.builder.getTensorDtypeString(total) == "int32"
    script.check({each: script.feeds[x], total: np.int32([3])})
