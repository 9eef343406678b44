"""The host's own kernels against onnxruntime, with random attributes."""

import random

import numpy as np
import onnxruntime
import pytest

from support.host import node_model, run_on_host
from support.pools import is_dilated_ceil_average, reference_average


def window(r, rank):
    kernel = [r.randint(2, 3) for _ in range(rank)]
    settings = {"kernel_shape": kernel, "strides": [r.randint(1, 2) for _ in kernel]}
    if r.random() < 0.4:
        return settings | {"auto_pad": r.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    pads = [r.randint(0, 1) for _ in kernel * 2]
    return settings | {"pads": pads, "dilations": [r.randint(1, 2) for _ in kernel]}


def conv(op, r, draw):
    rank, group = r.randint(1, 3), r.randint(1, 3)
    settings = window(r, rank) | {"group": group}
    channels = (2 * group, 3) if op == "ConvTranspose" else (3 * group, 2)
    x, w = (
        draw(2, 2 * group, *r.sample(range(5, 9), rank)),
        draw(*channels, *settings["kernel_shape"]),
    )
    return [x, w, draw(3 * group)], 1, settings


def pool(op, r, draw):
    settings = window(r, rank := r.randint(1, 3))
    if "pads" in settings:
        settings["ceil_mode"] = r.randint(0, 1)
    extra = {"MaxPool": "storage_order", "AveragePool": "count_include_pad", "LpPool": "p"}[op]
    settings[extra] = r.randint(0, 1) + 2 * (extra == "p")
    return [draw(2, 3, *r.sample(range(5, 9), rank))], 1 + (op == "MaxPool"), settings


def recurrent(op, r, draw):
    gates, functions = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[op]
    direction = r.choice(["forward", "reverse", "bidirectional"])
    n = 1 + (direction == "bidirectional")
    names = r.choices(["Tanh", "Sigmoid", "Softsign"], k=functions * n)
    settings = {"direction": direction, "hidden_size": 3, "activations": names}
    settings |= r.choice([{}, {"clip": 0.7}])
    lengths = np.array([5, r.randint(1, 5)], np.int32)
    weights = draw(n, 3 * gates, 4), draw(n, 3 * gates, 3), draw(n, 6 * gates)
    inputs = [draw(5, 2, 4), *weights, lengths, draw(n, 2, 3)]
    if op == "LSTM":
        return [*inputs, draw(n, 2, 3), draw(n, 9)], 3, settings | {"input_forget": r.randint(0, 1)}
    return inputs, 2, settings | ({"linear_before_reset": r.randint(0, 1)} if op == "GRU" else {})


def resize(op, r, draw):
    transformations = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
    settings = {
        "mode": r.choice(["nearest", "linear", "cubic"]),
        "coordinate_transformation_mode": r.choice(transformations),
        "nearest_mode": r.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
    }
    sizes = np.array([1, 2, r.randint(1, 12), r.randint(2, 12)])
    return [draw(1, 2, 4, 8), None, None, sizes], 1, settings


def normalisation(op, r, draw):
    x = draw(2, 5, 3, 4) * 100
    if op == "BatchNormalization":
        training = r.randint(0, 1)
        inputs = [x, draw(5), draw(5), draw(5), draw(5) ** 2]
        return inputs, 1 + 2 * training, {"training_mode": training, "momentum": 0.7}
    axis = r.randint(-4, 3)
    settings = {
        "LRN": {"size": r.choice([1, 3, 5])},
        "LpNormalization": {"p": r.randint(1, 2), "axis": axis},
        "LogSoftmax": {"axis": axis},
    }
    return [x], 1, settings.get(op, {})


CASES = {
    **dict.fromkeys(["Conv", "ConvTranspose"], conv),
    **dict.fromkeys(["MaxPool", "AveragePool", "LpPool"], pool),
    **dict.fromkeys(["RNN", "GRU", "LSTM"], recurrent),
    **dict.fromkeys(["BatchNormalization", "LRN", "LpNormalization"], normalisation),
    **dict.fromkeys(["LogSoftmax", "GlobalMaxPool", "GlobalLpPool"], normalisation),
    "Resize": resize,
}


@pytest.mark.parametrize("op", CASES)
def test_agrees_with_onnxruntime(op):
    for seed in range(25):
        rng = np.random.default_rng(seed)
        inputs, outputs, settings = CASES[op](
            op, random.Random(seed), lambda *shape, rng=rng: rng.standard_normal(shape, np.float32)
        )
        model, feeds = node_model(op, inputs, outputs, opset=21, **settings)
        expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
        if is_dilated_ceil_average(settings):
            expected = [reference_average(inputs[0], settings, expected[0].shape)]
        for ours, theirs in zip(run_on_host(model, feeds.values()), expected, strict=True):
            np.testing.assert_allclose(
                ours, theirs, 1e-4, 1e-4, strict=True, err_msg=f"{seed} {settings}"
            )


@pytest.mark.parametrize(
    ("op", "inputs", "settings"),
    [
        ("Softsign", [np.float32(2.5)], {}),
        ("Softplus", [np.float32([-200, 0, 200])], {}),
        ("Mish", [np.float32([-200, 1, 200])], {}),
        ("ReduceLogSumExp", [np.float64(2.5)], {}),
        ("Clip", [np.float32([-np.inf, np.inf]), np.float32(0)], {}),
        ("ReduceMean", [[-4, -3]], {}),
        ("Pow", [[1, 2, -1], -1], {}),
        ("GlobalAveragePool", [np.zeros((0, 2, 3), np.float32)], {}),
        ("Cast", [np.float32([1, 2.5, 1e-7, -np.inf, np.nan])], {"to": 8}),
        ("CastLike", [[1.5, -2.5], np.int32(0)], {}),
    ],
)
def test_edge_values_agree_with_onnxruntime(op, inputs, settings):
    model, feeds = node_model(op, [np.asarray(value) for value in inputs], **settings)
    (theirs,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    (ours,) = run_on_host(model, feeds.values())
    if theirs.dtype == object:
        assert ours.tolist() == theirs.tolist()
    else:
        np.testing.assert_allclose(ours, theirs, 1e-6, 1e-30, strict=True)


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_keeps_the_order_of_ties(largest):
    x = np.array([[2, -(2**63), 2, 0], [1, 1, 1, 1]])
    model, feeds = node_model("TopK", [x, np.array([3])], 2, largest=largest)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    np.testing.assert_equal(run_on_host(model, feeds.values()), expected)
