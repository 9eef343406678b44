"""Made version_1.ipux and version_1.npz. Never replace them: they stand for users' files.

The program is saved after three of seven training steps, in the middle of an accumulation. The
.npz holds the inputs of the other four, and what a program that was never saved made of them.
"""

import sys
from pathlib import Path

import numpy as np
from onnx import numpy_helper, parser

import ipuc

STEPS, SAVED_AFTER = 7, 3
TEXT = """
<ir_version: 10, opset_import: ["": 21]>
net (float[1,2,5,5] x, float[4] v) => (float loss, float[4] z, float[4] noise) {
    c = Conv(x, w)
    squares = Mul(c, c)
    loss = ReduceMean<keepdims = 0>(squares)
    count = Constant<value = int64 {3}>()
    on = Constant<value = bool {1}>()
    doubled = Loop(count, on, v) <body = step (int64 i, bool go, float[4] a)
                                           => (bool more, float[4] b) {
        more = Identity(go)
        b = Add(a, a)
    }>
    s = Sin(doubled)
    z = Add(s, v)
    noise = RandomUniformLike(v)
}
"""


def compiled():
    model = parser.parse_model(TEXT)
    weight = np.random.default_rng(0).standard_normal((8, 2, 3, 3), np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    for node in model.graph.node:
        node.name = node.output[0]
    adam = ipuc.Adam(0.1, overrides={"w": {"beta1": 0.8}}, clip_norm=5.0)
    return ipuc.compile(
        model, tiles=8, host_nodes=["s"], loss="loss", optimizer=adam, accumulation=2, seed=7
    )


def batches():
    random = np.random.default_rng(1)
    shapes = {"x": (1, 2, 5, 5), "v": (4,)}
    return [
        {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
        for _ in range(STEPS)
    ]


def make(stem: Path):
    executable, data = compiled(), batches()
    for batch in data[:SAVED_AFTER]:
        executable.run(batch)
    executable.set_learning_rate(0.05)
    executable.save(stem.with_suffix(".ipux"))
    steps = [batch | executable.run(batch) for batch in data[SAVED_AFTER:]]
    stacked = {name: np.stack([step[name] for step in steps]) for name in steps[0]}
    np.savez(stem.with_suffix(".npz"), **stacked, **executable.weights())
    return executable


if __name__ == "__main__":
    make(Path(sys.argv[1]))
