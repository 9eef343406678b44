"""Masters, dynamic loss scaling and stochastic rounding, against their formulas."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from onnx import TensorProto, numpy_helper

import ipuc

from support import assert_same, make_model, node, normal

SCALE = "Optimizer___loss_scaling"


def regression(w):
    nodes = [node("MatMul", "x w", "y"), node("ReduceSum", "y", "loss", keepdims=0)]
    return make_model(nodes, {"x": np.zeros((2, len(w)), w.dtype)}, w=w)


def train(model, optimizer, **options):
    return ipuc.compile(model, loss="loss", optimizer=optimizer, tiles=2, **options)


def run(exe, value, times=1, **how):
    for _ in range(times):
        exe.run({"x": np.full(exe.inputs["x"].shape, value, exe.inputs["x"].dtype)}, **how)
    return exe.weights()["w"]


@pytest.mark.parametrize("checked", [False, True])
@pytest.mark.parametrize(
    ("dtype", "options"),
    [(np.float16, {}), (bfloat16, {}), (np.float16, {"micro_batches": 2, "ipus": 2})],
    ids=str,
)
def test_a_narrow_weight_is_its_master_rounded(dtype, options, checked):
    w = (1 + abs(normal(4, 3))).astype(dtype)
    exe = train(regression(w), ipuc.SGD(2**-13), **options)
    expected = (w.astype(np.float32) - 20 * 2**-12).astype(dtype)
    assert (expected != w).any()
    np.testing.assert_array_equal(run(exe, 1, 20, checked=checked), expected, strict=True)
    np.testing.assert_array_equal(
        numpy_helper.to_array(exe.to_onnx().graph.initializer[0]), expected
    )
    assert exe.report()["trained"] == list(exe.weights()) == ["w"]


def test_a_resume_is_exact_and_a_weight_that_is_set_leaves_its_master(tmp_path):
    model = regression(normal(4, 3).astype(np.float16))
    exe, first, second = (train(model, ipuc.Adam(1e-4)) for _ in range(3))
    fresh = exe.optimizer_state()
    run(exe, 1, 7)
    exe.save(tmp_path / "saved.ipux")
    for part in exe.weights(), exe.optimizer_state():
        first.set_weights(part)
    for part in exe.optimizer_state(), exe.weights():
        second.set_weights(part)
    trained = run(exe, 0.5, 7)
    for resumed in first, second, ipuc.load(tmp_path / "saved.ipux"):
        run(resumed, 0.5, 7)
        np.testing.assert_equal(resumed.optimizer_state(), exe.optimizer_state())
    exe.set_weights(fresh)  # which must not bring back the first weights
    np.testing.assert_array_equal(run(exe, 0), trained)
    exe.set_weights({"w": np.zeros((4, 3), np.float16), **fresh})
    np.testing.assert_allclose(run(exe, 1), -1e-4, 1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_float16_training_keeps_small_gradients_unless_a_scale_is_given(dtype):
    # The gradient of w is 2^-39, which the first scale does not yet lift into float16.
    nodes = [node("MatMul", "x w", "y"), node("MatMul", "y x", "z"), node("MatMul", "z x", "t")]
    x = np.float32([[2**-13, 0], [0, 2**-13]]).astype(dtype)
    nodes.append(node("ReduceSum", "t", "loss", keepdims=0))
    model = make_model(nodes, {"x": x}, w=np.zeros((2, 2), dtype))
    options = {"precision": "float16"} if dtype == np.float32 else {}
    exe, bare = (train(model, ipuc.SGD(2**30), loss_scaling=s, **options) for s in (None, 1))
    for _ in range(12):
        before = exe.weights()["w"]
        for each in exe, bare:
            each.run({"x": x})
    assert SCALE not in bare.optimizer_state()
    assert not bare.weights()["w"].any()
    np.testing.assert_allclose(before - exe.weights()["w"], 2**-9)


def test_only_float16_training_scales_its_loss_and_a_half_loss_limits_the_scale():
    assert SCALE not in train(regression(normal(2, 2)), ipuc.SGD(1)).optimizer_state()
    model = regression(np.ones((2, 2), np.float16))
    exe = train(model, ipuc.SGD(1), dynamic_loss_scaling=1)
    np.testing.assert_array_equal(run(exe, 2**-6, 8), 0.75)
    assert exe.optimizer_state()[SCALE] == 2**15
    with pytest.raises(ipuc.InvalidInputError, match="'loss' is float16, which holds at most"):
        train(model, ipuc.SGD(1), loss_scaling=2**16)


@pytest.mark.parametrize("how", [{"checked": True}, {"engine": "numpy"}, {"engine": "native"}])
@pytest.mark.parametrize(
    "options",
    [{}, {"accumulation": 2, "ipus": 2}, {"micro_batches": 2, "ipus": 2}, {"replicas": 2}],
    ids=str,
)
def test_a_skipped_step_leaves_running_statistics_and_state(options, how):
    nodes = [
        node("BatchNormalization", "x s b mean variance", "n m v", training_mode=1),
        node("Add", "total n", "next"),
        node("MatMul", "n w", "h"),
        node("MatMul", "h u", "y"),
        node("ReduceSumSquare", "y", "loss", keepdims=0),
    ]
    ones, x = np.ones(3, np.float32), normal(4, 3)
    weights = {"s": ones, "b": ones, "mean": ones, "variance": ones}
    weights |= {"w": normal(3, 3) / 4, "u": normal(3, 3) / 4}
    model = make_model(nodes, {"x": x, "total": x}, ["loss", "next"], **weights)
    exe, plain = (
        train(model, ipuc.SGD(0.01, 0.5), state={"total": "next"}, **options, **scaling)
        for scaling in ({"dynamic_loss_scaling": 100}, {})
    )

    def step(program, *batches):
        for each in batches if "accumulation" in options or not options else [np.stack(batches)]:
            program.run({"x": each}, **how)
        return program.weights() | program.state()

    good = [x, x * x] if options else [x]
    before = step(exe, *good)
    assert_same(before, step(plain, *good))
    np.testing.assert_equal(step(exe, *good[1:], x * np.nan), before)
    np.testing.assert_equal(step(exe, x * np.nan, *good[1:]), before)
    assert_same(step(exe, *good), step(plain, *good))


@pytest.mark.parametrize("checked", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"accumulation": 2}, {"micro_batches": 2, "ipus": 2}, {"replicas": 2}], ids=str
)
def test_a_step_that_overflows_is_skipped_and_the_scale_adapts(options, checked):
    w, copies = normal(8, 4), max([1, *options.values()])
    exe = ipuc.compile(
        regression(w),
        loss="loss",
        optimizer=ipuc.SGD(0.125, 0.5),
        precision="float16",
        loss_scaling=2**15,
        dynamic_loss_scaling=2,
        tiles=2,
        **options,
    )
    # The last copy's gradient is 4 times the scale, which float16 holds up to a scale of 2^13.
    x = np.ones((copies, 2, 8), np.float32)
    x[-1] *= 2
    velocity = 0
    for power, steps in ((14, False), (13, False), (13, True), (14, True), (13, False)):
        for each in x if "accumulation" in options or not options else [x]:
            exe.run({"x": each}, checked)
        if steps:
            velocity = 0.5 * velocity + 2 * x.mean()
            w = w - np.float32(0.125 * velocity)
        assert exe.optimizer_state()[SCALE] == 2**power
        assert_same(exe.weights(), {"w": w})


def test_a_cast_is_right_on_average_for_any_tiles():
    model = make_model([node("Cast", "x", "y", to=TensorProto.FLOAT16)], {"x": (9, 4000)})
    values = np.float32([1 + 2**-12, -3 - 3 * 2**-11, 2**-26, 40008, 1.5, 0, np.inf, np.nan, 1e9])
    inputs = {"x": values[:, None].repeat(4000, 1)}
    exe, other = (ipuc.compile(model, stochastic_rounding=True, tiles=n) for n in (3, 16))
    y = exe.run(inputs)["y"]
    np.testing.assert_array_equal(y, other.run(inputs, checked=True)["y"])
    gaps = np.float64([2**-10, 2**-9, 2**-24, 32])
    assert (abs(y[:4] - np.float64(values[:4, None])) < gaps[:, None]).all()
    assert (abs(y[:4].mean(1, np.float64) - values[:4]) < 0.03 * gaps).all()
    np.testing.assert_array_equal(y[4:].T, [[1.5, 0, np.inf, np.nan, np.inf]] * 4000)
    assert (exe.run(inputs)["y"][0] != y[0]).any()


def test_bfloat16_rounds_by_chance_in_place_of_a_master():
    exe = train(regression(np.ones((32, 32), bfloat16)), ipuc.SGD(2**-11), stochastic_rounding=True)
    assert run(exe, 1, 32).mean(dtype=np.float64) == pytest.approx(1 - 2**-5, abs=2**-9)
    assert not any("master" in name for name in exe.optimizer_state())


@pytest.mark.parametrize("options", [{}, {"accumulation": 2}, {"micro_batches": 1}], ids=str)
def test_small_updates_add_up_and_replicas_stay_equal(options):
    options |= {"loss": "loss", "optimizer": ipuc.SGD(2**-14), "replicas": 2, "tiles": 2}
    model, steps = regression(np.ones((32, 32), np.float16)), 32
    expected = 1 - steps * 2**-13
    for stochastic in (False, True):
        exe = ipuc.compile(model, stochastic_rounding=stochastic, **options)
        for _ in range(steps * options.get("accumulation", 1)):
            exe.run({"x": np.ones(*exe.inputs["x"])})
        assert exe.weights()["w"].mean(dtype=np.float64) == pytest.approx(expected, abs=2**-12)
        first, second = (each.weights["w"] for each in exe._program.saved_states())
        np.testing.assert_array_equal(first, second)


def test_rounding_without_a_cast_is_warned_of():
    with pytest.warns(ipuc.CompileWarning, match="stochastic_rounding has no effect"):
        ipuc.compile(regression(normal(2, 2)), stochastic_rounding=True, tiles=2)
