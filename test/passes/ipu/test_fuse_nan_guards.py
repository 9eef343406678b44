"""A guarded softmax gives zeros for the rows that the guard would clear, in fewer cycles."""

import numpy as np
import pytest

import ipuc

from support import assert_same, make_model, node, normal

OFF = ipuc.pipeline().without("ipu-fuse-nan-guards")


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(("length", "vertex"), [(7, "Softmax"), (3001, "FinishRows")])
def test_rows_that_would_be_nan_are_zeros(length, vertex, dtype, tmp_path):
    x = normal(6, length, dtype=dtype)
    x[0], x[1, -1], x[2, 3], x[3, :-2] = -np.inf, np.nan, np.inf, -np.inf
    powers = np.exp(x[3:].astype(np.float64))
    rows = np.concatenate([np.zeros((3, length)), powers / powers.sum(1, keepdims=True)])
    nodes = [node("Softmax", "x", "s"), node("IsNaN", "s", "n"), node("Where", "n zero s", "y")]
    model = make_model(nodes, {"x": x}, zero=np.zeros((), dtype))
    on, off = ipuc.compile(model, tiles=64), ipuc.compile(model, tiles=64, pipeline=OFF)
    assert f"popnn::{vertex}" in on.ir("vertex") and "guarded" in on.ir("vertex")
    assert on.report()["cycles"]["total"] < off.report()["cycles"]["total"]
    on.save(tmp_path / "a.ipux")
    for how in ({"checked": True}, {"engine": "numpy"}, {"engine": "native"}):
        assert_same(ipuc.load(tmp_path / "a.ipux").run({"x": x}, **how), {"y": rows.astype(dtype)})


def test_the_guard_is_fused_through_a_cast():
    x = normal(4, 9)
    x[0], x[1, -1], x[2, 3] = -np.inf, np.nan, np.inf
    rows = np.concatenate([np.zeros((3, 9)), np.exp(x[3:]) / np.exp(x[3:]).sum()])
    nodes = [node("Softmax", "x", "p"), node("Cast", "p", "s", to=10), node("IsNaN", "s", "n")]
    model = make_model([*nodes, node("Where", "n zero s", "y")], {"x": x}, zero=np.float16(0))
    executable = ipuc.compile(model, tiles=4)
    assert "guarded" in executable.ir("vertex") and "is_nan" not in executable.ir("vertex")
    for checked in (False, True):
        assert_same(executable.run({"x": x}, checked=checked), {"y": rows.astype(np.float16)})
