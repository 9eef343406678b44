"""Made the files in this folder, with the last release that kept lists of names. Not run again."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

import ipuc

MODEL = """<ir_version: 10, opset_import: ["": 21]>
g (float[4,2] x, float[2] gain, float[2] bias, float[4,2] past, float[2] spare)
    => (float loss, float[4,2] present)
<float[2,2] w = {0.5, -1, 2, 0.25}, float[2] scale = {1, 2}, float[2] shift = {0, 1},
 float[2] mean = {0, 0}, float[2] variance = {1, 1}, float[2] bias = {3, 4}> {
    a = MatMul(x, w)
    b, m, v = BatchNormalization<training_mode=1>(a, scale, shift, mean, variance)
    c = Mul(b, gain)  d = Add(c, bias)  present = Add(d, past)
    q = Mul(present, x)  loss = ReduceMean<keepdims=0>(q) }"""
INPUTS = {"x": np.arange(8, dtype=np.float32).reshape(4, 2) / 4, "spare": np.ones(2, np.float32)}

if __name__ == "__main__":
    folder, model = Path(__file__).parent, onnx.parser.parse_model(MODEL)
    exe = ipuc.compile(
        model,
        tiles=2,
        loss="loss",
        optimizer=ipuc.SGD(0.125, momentum=0.5),
        frozen=["shift"],
        gradients=["spare"],
        precision="float16",
        values={"gain": [2, 3]},
        shapes={"bias": (2,)},
        state={"past": "present"},
    )
    (folder / "lists-onnx.mlir").write_text(exe.ir("onnx"))
    exe.run(INPUTS)
    exe.save(folder / "lists.ipux")
    after = exe.run(INPUTS) | exe.weights() | exe.optimizer_state() | exe.state()
    np.savez(folder / "lists.npz", **after)

    backward = (
        "onnx-to-ipu,ipu-decompose,ipu-differentiate{loss=loss gradients=spare of_parameters=true}"
    )
    step = 'ipu-apply-optimizer{optimizer="sgd:0.125" gradients=spare}'
    for name, passes in (("gradients", backward), ("step", f"{backward},{step}")):
        command = [Path(sys.executable).with_name("ipuc-opt"), folder / "lists-onnx.mlir"]
        output = ["-o", folder / f"locations-{name}.mlir"]
        subprocess.run([*command, "-p", passes, *output], check=True)
