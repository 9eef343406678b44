"""Recurrent layers, Fourier transforms, random ops and local norms, over many tiles."""

import numpy as np
import pytest

import ipuc

from support import check_model, check_op, make_model, node, normal


@pytest.mark.parametrize("shape", [(2, 37, 13, 11), (1, 3, 5, 5)])
def test_lrn(shape):
    check_op("LRN", normal(*shape), size=5, alpha=0.7, beta=0.6, bias=1.5)


@pytest.mark.parametrize("p", [1, 2])
def test_lp_normalization(p):
    x = normal(7, 301, 5)
    x[2] = 0
    check_op("LpNormalization", x, axis=1, p=p)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("RNN", {"direction": "bidirectional", "activations": ["Softsign", "Tanh"]}),
        ("GRU", {"direction": "reverse", "clip": 0.7}),
        ("GRU", {"direction": "bidirectional", "linear_before_reset": 1}),
        ("LSTM", {"direction": "bidirectional", "clip": 0.7}),
        (
            "LSTM",
            {
                "input_forget": 1,
                "activations": ["HardSigmoid", "Tanh", "ScaledTanh"],
                "activation_alpha": [0.3, 0.9],
                "activation_beta": [0.4, 1.2],
            },
        ),
    ],
)
def test_recurrent_layers(op, attributes):
    d, hidden = 1 + (attributes.get("direction") == "bidirectional"), 19
    width = {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * hidden
    weights = [normal(d, width, 23) / 4, normal(d, width, hidden) / 4, normal(d, 2 * width)]
    states = [normal(d, 4, hidden) for _ in range(1 + (op == "LSTM"))]
    peepholes = [normal(d, 3 * hidden)] if op == "LSTM" else []
    operands = [normal(6, 4, 23), *weights, np.int32([6, 1, 0, 4]), *states, *peepholes]
    check_op(op, *operands, results=1 + len(states), hidden_size=hidden, **attributes)


@pytest.mark.parametrize("length", [-1, 4])
def test_a_sequence_length_out_of_range_names_the_node(length):
    inputs = {"x": normal(3, 1, 2), "n": np.int32([length])}
    nodes = [node("RNN", ["x", "w", "r", "", "n"], "y", "layer", hidden_size=2)]
    model = make_model(nodes, inputs, w=normal(1, 2, 2), r=normal(1, 2, 2))
    with pytest.raises(ipuc.Error, match="layer"):
        ipuc.compile(model, host_fallback=False).run(inputs)


@pytest.mark.parametrize(
    ("transform", "given", "length"),
    [
        ("fft", 300, 257),
        ("ifft", 1000, 1200),
        ("rfft", 1031, 1031),
        ("irfft", 9, 15),
        ("irfft", 9, 20),
    ],
)
def test_dft_agrees_with_numpy(transform, given, length):
    x = normal(2, given, 3, 1 if transform == "rfft" else 2)
    signal = x[..., 0] if transform == "rfft" else x @ np.array([1, 1j])
    y = getattr(np.fft, transform)(signal, length, axis=1)
    y = np.stack([y] if transform == "irfft" else [y.real, y.imag], -1).astype(np.float32)
    dft = node("DFT", "x n a", "y", inverse=int("i" in transform), onesided=int("r" in transform))
    model = make_model([dft], {"x": x}, n=np.int64(length), a=np.int64(1))
    check_model(model, {"x": x}, expected={"y": y})


@pytest.mark.parametrize(("length", "step"), [(400, 160), (31, 7)])
def test_stft(length, step):
    x, window = normal(2, 2003, 1), normal(length)
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], length, 1)[:, ::step]
    y = np.fft.rfft(frames * window)
    model = make_model(
        [node("STFT", "x s w", "y", onesided=1)], {"x": x}, s=np.int64(step), w=window
    )
    check_model(model, {"x": x}, expected={"y": np.stack([y.real, y.imag], -1).astype(np.float32)})


def on_tiles(op, inputs, outputs="y", weights=None, **attributes):
    nodes = [node(op, [*inputs, *(weights or {})], outputs, **attributes)]
    return ipuc.compile(make_model(nodes, inputs, weights=weights), host_fallback=False)


@pytest.mark.parametrize(
    ("op", "attributes", "mean", "deviation"),
    [
        ("RandomNormalLike", {"mean": 2.0, "scale": 0.5, "seed": -1.5}, 2, 0.5),
        ("RandomUniformLike", {"low": 1.0, "high": 3.0}, 2, 3**-0.5),
        ("Bernoulli", {}, 0.2, 0.4),
    ],
)
def test_moments_of_draws(op, attributes, mean, deviation):
    inputs = {"x": np.full((101, 203), 0.2, np.float32)}
    executable = on_tiles(op, inputs, **attributes)
    first, second = (executable.run(inputs, checked=checked)["y"] for checked in (False, True))
    assert not np.array_equal(first, second)
    for y in (first, second):
        np.testing.assert_allclose([y.mean(), y.std()], [mean, deviation], atol=0.02)


def test_multinomial_follows_its_rows():
    chances = np.float32([[0, 0.1, 0.6, 0, 0.3], [0.5, 0.25, 0, 0.25, 0]])
    with np.errstate(divide="ignore"):
        inputs = {"x": np.log(chances) + 3}
    y = on_tiles("Multinomial", inputs, sample_size=10_000).run(inputs, checked=True)["y"]
    shares = np.array([np.bincount(row, minlength=5) for row in y]) / 10_000
    np.testing.assert_allclose(shares, chances, atol=0.02)
    assert not shares[chances == 0].any()


@pytest.mark.parametrize("constant", [False, True])
def test_dropout_in_training(constant):
    x, settings = normal(101, 203), {"ratio": np.array(0.25, np.float32), "on": np.array(True)}
    inputs = {"x": x} | ({} if constant else settings)
    executable = on_tiles("Dropout", inputs, "y mask", settings if constant else None)
    result = executable.run(inputs, checked=True)
    assert result["mask"].mean() == pytest.approx(0.75, abs=0.02)
    np.testing.assert_allclose(result["y"], x * result["mask"] / 0.75, rtol=1e-6)
    if not constant:
        np.testing.assert_array_equal(executable.run(inputs | {"on": np.array(False)})["y"], x)
        with pytest.raises(ipuc.Error, match="Dropout_y"):
            executable.run(inputs | {"ratio": np.array(1, np.float32)})
