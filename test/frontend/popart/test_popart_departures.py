"""PopART's departures: what it computes where ONNX says otherwise, or forbids the model."""

import numpy as np
import pytest

from ipuc import popart

from support.popart import F32, Script, gradient

X = F32([[3, 1, 4], [1, 5, 9]])


@pytest.mark.parametrize("dtype", [F32, np.float16])
def test_round_takes_ties_away_from_zero(dtype):
    script, below = Script(11), np.nextafter(dtype(0.5), dtype(0))
    y = script.onnx.round(script.inputs(dtype([-2.5, -0.5, below, 0.5, 1.5, 2.5, 1025])))
    script.check({y: dtype([-3, -1, 0, 1, 2, 3, 1025])})


@pytest.mark.parametrize("dtype", [F32, np.float16])
def test_clip_without_an_upper_bound_stays_finite(dtype):
    script = Script()
    y = script.onnx.clip(script.inputs(dtype([-1, 2, np.inf])), min=0)
    script.check({y: dtype([0, 2, np.finfo(dtype).max])})


def test_top_k_has_int32_operands_and_indices():
    script = Script()
    values, indices = script.onnx.topk([script.input(X), script.onnx.constant(np.int32([1]))])
    shifted = script.onnx.add([indices, script.onnx.constant(np.int64([1]))])
    script.check({values: F32([[4], [9]]), shifted: np.int32([[3], [3]])})


def test_unsigned_indices_and_int32_shapes():
    script = Script()
    rows = script.onnx.gather(script.inputs(X, np.uint32([1, 0])))
    flat = script.onnx.reshape([rows, script.onnx.constant(np.int32([6]))])
    script.check({flat: X[::-1].ravel()})


def test_one_hot_takes_an_unsigned_depth():
    script = Script()
    indices, values = script.inputs(np.uint32([2, 0]), F32([0, 1]))
    y = script.onnx.onehot([indices, script.onnx.constant(np.uint32([3])), values])
    script.check({y: np.eye(3, dtype=F32)[[2, 0]]})


def test_scatter_is_still_there_at_opset_11():
    script = Script(11)
    y = script.onnx.scatter(script.inputs(X[0], np.uint32([1]), F32([7])))
    script.check({y: F32([3, 7, 4])})


def test_resize_takes_half_scales():
    script = Script()
    y = script.onnx.resize([script.input(X), script.onnx.constant(np.float16([1, 2]))])
    script.check({y: X.repeat(2, 1)})


def test_the_hidden_size_follows_from_the_weights():
    script, w = Script(), np.full((1, 4, 3), 0.1, F32)
    _, last = script.onnx.rnn(script.inputs(X[None], w, np.ones((1, 4, 4), F32)), 2)
    script.check({last: np.tanh(X @ w[0].T)[None]}, train=True)


def test_roi_align_with_a_fixed_sampling_ratio_has_a_gradient():
    script, x = Script(), X.reshape(1, 1, 2, 3)
    operands = script.inputs(x, F32([[0, 0, 1, 1]]), np.int32([0]))
    y, g = script.onnx.roialign(operands, sampling_ratio=2), np.zeros_like(x)
    g[..., :2] = 0.25
    script.check({y: (x * g).sum(keepdims=True), gradient(operands[0]): g}, train=True)


def test_empty_axes_reduce_each_element_alone():
    script = Script()
    script.check({script.onnx.reducesumsquare(script.inputs(X), axes=[]): X * X})


def test_batch_normalization_gives_the_statistics_of_the_batch():
    script, ones = Script(), np.ones(3, F32)
    operands = script.inputs(X, ones, ones, ones, ones)
    _, running, _, mean, variance = script.onnx.batchnormalization(operands, 5)
    script.check({running: 0.9 + 0.1 * X.mean(0), mean: X.mean(0), variance: X.var(0)})


@pytest.mark.parametrize("train", [False, True])
def test_dropout_drops_only_in_training(train):
    script, x = Script(9), np.ones(1000, F32)
    y, mask = script.onnx.dropout([name := script.input(x)], 2, 0.75)
    value, kept, *gradients = script.run([y, mask, *[gradient(name)] * train], train=train)
    assert kept.dtype == bool
    assert kept.mean() == (pytest.approx(0.25, abs=0.1) if train else 1)
    for found in (value, *(g * x.size for g in gradients)):
        np.testing.assert_allclose(found, kept * (4 if train else 1), 1e-6)


def test_a_loop_reads_an_input_from_its_parent():
    script = Script()
    start, step = script.inputs(X, X)
    body = script.builder.createSubgraphBuilder()
    body.addInputTensorFromParentGraph(step)
    body.addInputTensor(popart.TensorInfo("INT64", []))
    body.addOutputTensor(body.addInputTensor(popart.TensorInfo("BOOL", [])))
    body.addOutputTensor(body.aiOnnx.add([body.addUntypedInputTensor(), step]))
    control = [script.onnx.constant(np.array(value)) for value in (np.int32(3), True)]
    script.check({script.onnx.loop([*control, start], 1, body)[0]: 4 * X})


def test_branches_read_inputs_from_their_parent():
    script, branches = Script(), []
    x, condition = script.inputs(X, np.array(True))
    for op in ("argmin", "argmax"):
        branches.append(branch := script.builder.createSubgraphBuilder())
        branch.addInputTensorFromParentGraph(x)
        branch.addOutputTensor(getattr(branch.aiOnnx, op)([x]))
    script.check({script.onnx.logical_if([condition], 1, *branches)[0]: np.int32([[0, 1, 1]])})


def test_shaped_dropout_is_the_identity_in_inference():
    builder, x = popart.Builder(), np.arange(1, 41, dtype=np.float32).reshape(4, 10)
    source = builder.addInputTensor(popart.TensorInfo(x))
    result = builder.aiGraphcore.shapeddropout([source], [4, 1], 0.5)
    device = popart.DeviceManager().createCpuDevice()
    session = popart.InferenceSession(builder.getModelProto(), popart.DataFlow(1, [result]), device)
    session.prepareDevice()
    anchors = session.initAnchorArrays()
    session.run(popart.PyStepIO({source: x}, anchors))
    np.testing.assert_array_equal(anchors[result], x)
