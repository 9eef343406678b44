"""`ipu-pair-extremes` gives the same minima and maxima, in fewer cycles."""

import numpy as np
import pytest

import ipuc

from support import assert_same, check_model, make_model, node, normal

OFF = ipuc.pipeline().without("ipu-pair-extremes")


@pytest.mark.parametrize("shift", [-9, 9], ids=["negative", "positive"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((5,), [0]), ((9001,), [0]), ((3, 2999), [1]), ((37, 11, 13), [0, 2]), ((700, 9), [0])],
)
def test_on_against_off(shape, axes, shift):
    """All values have one sign, so padding that counted as zeros would show."""
    x = normal(*shape) + np.float32(shift)
    nodes = [node("ReduceMax", "x axes", "high"), node("ReduceMin", "x axes", "low")]
    model = make_model(nodes, {"x": x}, "low high", axes=np.array(axes))
    on, off = check_model(model, {"x": x}, 0, tiles=23), ipuc.compile(model, tiles=23, pipeline=OFF)
    assert on.report()["cycles"]["total"] < off.report()["cycles"]["total"]
    x.flat[3] = np.nan
    assert_same(on.run({"x": x}, checked=True), off.run({"x": x}), 0)


@pytest.mark.parametrize("options", [{}, {"ipus": 2}])
def test_a_dynamic_quantiser_survives_saving(options, tmp_path):
    inputs = {"x": normal(3, 41, 67)}
    nodes = [node("Abs", "x", "a"), node("DynamicQuantizeLinear", "a", "q s z")]
    on = check_model(make_model(nodes, inputs), inputs, 0, tiles=23, **options)
    assert on.ir("ipu").count("ipu.extremes") == 2
    on.save(tmp_path / "a.ipux")
    assert_same(ipuc.load(tmp_path / "a.ipux").run(inputs, checked=True), on.run(inputs), 0)
