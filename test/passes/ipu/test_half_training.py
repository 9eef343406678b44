"""Dynamic loss scaling and stochastic rounding, against their formulas."""

import numpy as np
import pytest
from onnx import TensorProto

import ipuc

from support import assert_same, make_model, node, normal

SCALE = "Optimizer___loss_scaling"


def regression(w):
    nodes = [node("MatMul", "x w", "y"), node("ReduceSum", "y", "loss", keepdims=0)]
    return make_model(nodes, {"x": np.zeros((2, len(w)), w.dtype)}, w=w)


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


@pytest.mark.parametrize("options", [{}, {"accumulation": 2}, {"micro_batches": 1}], ids=str)
def test_small_updates_add_up_and_replicas_stay_equal(options):
    options |= {"loss": "loss", "optimizer": ipuc.SGD(2**-14), "replicas": 2, "tiles": 2}
    model, steps = regression(np.ones((32, 32), np.float16)), 32
    for stochastic, expected in ((False, 1), (True, 1 - steps * 2**-13)):
        exe = ipuc.compile(model, stochastic_rounding=stochastic, **options)
        for _ in range(steps * options.get("accumulation", 1)):
            exe.run({"x": np.ones(*exe.inputs["x"])})
        assert exe.weights()["w"].mean(dtype=np.float64) == pytest.approx(expected, abs=2**-12)
        first, second = (each.weights["w"] for each in exe._program.checkpoints())
        np.testing.assert_array_equal(first, second)


def test_rounding_without_a_cast_is_warned_of():
    with pytest.warns(ipuc.CompileWarning, match="stochastic_rounding has no effect"):
        ipuc.compile(regression(normal(2, 2)), stochastic_rounding=True, tiles=2)
