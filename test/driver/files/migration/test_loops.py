"""Release 0.1.0 spelled a periodic step, a pipeline and a stage as `ipu.loop`.

It wrote the files in `loops/`, with `ir("ipu")`, for loss = sum((x v w)^2) under `SGD(0.125)`.
Never replace them: they stand for users' files.
"""

from pathlib import Path

import numpy as np
import pytest

import ipuc

from support import normal

V, W = ((((np.arange(16) * k) % 7 - 3) / 8).reshape(4, 4) for k in (3, 5))


def stepped(batches):
    """The weights after one step with the mean gradient of `batches`."""
    x = batches.reshape(-1, 4).astype(np.float64)
    dy = 2 * x @ V @ W / len(batches)
    return {"v": V - 0.125 * x.T @ dy @ W.T, "w": W - 0.125 * (x @ V).T @ dy}


@pytest.mark.parametrize("checked", [False, True])
@pytest.mark.parametrize(
    ("name", "ops", "count", "tolerance"),
    [
        ("accumulation", ["ipu.periodic"], 2, 1e-6),
        ("dynamic-scaling", ["ipu.periodic"], 1, 1e-2),
        ("pipeline", ["ipu.pipeline", "ipu.stage"], 4, 1e-6),
    ],
)
def test_a_stored_training_step_still_trains(name, ops, count, tolerance, checked):
    executable = ipuc.compile(Path(__file__).with_name("loops") / f"{name}.mlir")
    text = executable.ir("ipu")
    assert "ipu.loop" not in text and all(op in text for op in ops)
    batches = normal(count, 2, 4)
    for x in [batches] if name == "pipeline" else batches:
        executable.run({"x": x}, checked)
    for weight, expected in stepped(batches).items():
        np.testing.assert_allclose(executable.weights()[weight], expected, atol=tolerance)


def test_a_period_on_a_true_loop_leaves_a_loop(tmp_path):
    (path := tmp_path / "by_hand.mlir").write_text("""
        %x = ipu.input {tensor = "x", shape = [], dtype = "i32"} : tensor<i32>
        %y = ipu.loop %x {count = 4, period = 2} {
        ^bb0(%i: tensor<i32>, %sum: tensor<i32>):
          %next = ipu.add %sum, %i : tensor<i32>
          ipu.yield %next
        } : tensor<i32>
        ipu.output %y {tensor = "y"}""")
    assert ipuc.compile(path, tiles=4).run({"x": np.int32(10)})["y"] == 16
