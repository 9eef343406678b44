"""Rewrites and approximations may round, but may not change the kind of a result."""

import math

import numpy as np
import pytest

import ipuc
from ipuc.dialects.ipu import MatMulOp
from ipuc.dialects.ipu.serialisation import Serialisation

from support import RANDOM, assert_same, check_model, make_model, node, normal
from support.graphs import check_graph, compile_graph, results_of

WHOLE = np.arange(1, 65, dtype=np.float32)[:, None]


def test_an_epsilon_survives_whatever_reads_it():
    x = np.float32([[-1, 0]])
    weights = np.float32([[1], [0.3]])
    check_graph(
        lambda graph, x: [x[:, :1] + 1 + 1e-8, (x @ graph.constant(weights) + 1 + 1e-8).map("log")],
        [x],
        np.float32([[1e-8]]),
        np.float32([[math.log(1e-8)]]),
    )


def test_an_exact_zero_stays_inside_a_domain():
    shifts = np.arange(1, 16, dtype=np.float32)
    check_graph(
        lambda graph, x: ((x + shifts) / 7 * 3).map("sqrt"), [-shifts], np.zeros_like(shifts)
    )


@pytest.mark.parametrize(
    ("read", "expected"),
    [
        (lambda y, x: y.map("floor"), WHOLE),
        (lambda y, x: y.map("relu").flip(0).astype(np.int32), np.int32(WHOLE[::-1])),
        (lambda y, x: y.equal(x), np.ones(WHOLE.shape, bool)),
        (lambda y, x: (y - x).astype(bool), np.zeros(WHOLE.shape, bool)),
        (lambda y, x: (y - x).map("sign"), 0 * WHOLE),
    ],
)
def test_an_exact_quotient_is_not_moved_into_weights(read, expected):
    def build(graph, x):
        return read(x @ graph.constant(np.float32([[41]])) / 41, x)

    check_graph(build, [WHOLE], expected, tolerance=0)


def test_a_quotient_that_the_host_reads_stays_exact():
    nodes = [
        node("MatMul", "x c", "p"),
        node("Div", "p d", "q"),
        node("Cast", "q", "wide", to=11),
        node("Floor", "wide", "y"),
    ]
    model = make_model(nodes, {"x": WHOLE}, c=np.float32([[41]]), d=np.float32(41))
    with pytest.warns(ipuc.CompileWarning, match="on the host"):
        check_model(model, {"x": WHOLE}, tolerance=0, host_fallback=True, tiles=4)


def test_a_scale_does_not_sink_one_output_of_half_weights():
    weights, scale = normal(8, 32, dtype=np.float16), np.ones(32, np.float16)
    weights[:, 0] /= 1000
    scale[0] = 1e-4
    x = np.full((1, 8), 1000, np.float16) * np.sign(weights[:, 0])
    executable = compile_graph(lambda graph, x: x @ graph.constant(weights) * scale, [x])
    expected = np.float64(x) @ weights[:, 0] * scale[0]
    np.testing.assert_allclose(executable.run({"x0": x})["y0"][:, 0], expected, rtol=2e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("activation", ["Relu", "LeakyRelu", "Elu"])
def test_batch_norm_joins_trained_weights_in_a_layer_ahead_of_a_comparison(activation, dtype):
    weights = {name: normal(4, dtype=dtype) for name in ("scale", "shift", "mean")}
    weights |= {"w": normal(4, 3, 3, dtype=dtype), "variance": np.full(4, 2, dtype)}
    nodes = [
        node("Conv", "x w", "c"),
        node("BatchNormalization", "c scale shift mean variance", "n", name="norm"),
        node(activation, "n", "a"),
        node("MatMul", "a head", "scores"),
        node("Greater", "scores zero", "y"),
    ]
    weights |= {"head": normal(4, 2, dtype=dtype), "zero": dtype(0)}
    model = make_model(nodes, {"x": normal(1, 3, 6, dtype=dtype)}, weights=weights)
    lines = ipuc.compile(model, tiles=4).ir("ipu").splitlines()
    assert not [line for line in lines if "ipu.mul" in line and '"norm"' in line]


def test_trained_weights_give_an_exact_zero_that_stays_inside_a_domain():
    weights, one_hot = normal(4, 64), np.float32([[0, 1, 0, 0]])
    check_graph(
        lambda graph, x: ((x @ graph.constant(weights) - weights[1]) / 7).map("sqrt"),
        [one_hot],
        np.zeros((1, 64), np.float32),
    )


def test_a_scale_does_not_make_a_sum_overflow_before_it_cancels():
    check_graph(
        lambda graph, x: x @ graph.constant(np.ones((2, 1), np.float32)) * 1e30,
        [np.float32([[1e10, -1e10]])],
        np.float32([[0]]),
    )


@pytest.mark.parametrize(
    ("weight", "bias", "function"),
    [(3e38, 1, "abs"), (1e9, 1, "abs"), (0.7, 1e-8, "abs"), (0.7, 0, "sqrt")],
)
def test_the_shift_of_a_norm_still_cancels_exactly(weight, bias, function):
    scale = np.float32([0.3, 3.1])
    weights = np.float32(RANDOM.uniform(0.5, 1, (2, 32)) * weight)

    def build(graph, x):
        zeros = graph.normalise(x, 1, 0.0) * scale + scale * np.float32([1, -1])
        return (zeros @ graph.constant(weights) + bias).map(function)

    check_graph(build, [np.float32([[-5, 5]])], np.full((1, 32), bias, np.float32))


def test_the_factors_of_two_operands_do_not_overflow_as_one():
    check_graph(
        lambda graph, a, b: (a * 2) @ (b * 64),
        [np.float32([[1e38]]), np.float32([[0, 1e-10]])],
        np.float32([[0, 1.28e30]]),
    )


def test_a_gelu_with_an_epsilon_is_not_fused():
    def build(graph, x):
        return x * ((x * math.sqrt(0.5)).map("erf") + 1 + 1e-8) * 0.5

    check_graph(build, [np.float32([-1e9])], np.float32([-5]))


def test_functions_reach_their_limits_exactly():
    x = np.float32([-3e38, -1e9, -1e4, -200, 200, 1e4, 1e9, 3e38])
    ends = np.float32([-np.inf, *x, np.inf])
    check_graph(
        lambda graph, x, ends: [
            *((x.map(name) - x.map("relu")) for name in ("gelu", "gelu_erf")),
            *(ends.map(name) for name in ("erf", "tanh", "sigmoid")),
        ],
        [x, ends],
        *(0 * x, 0 * x, np.sign(ends), np.sign(ends), np.float32(ends > 0)),
        tolerance=0,
    )


def test_erf_keeps_its_relative_accuracy_and_its_range():
    x = np.float32([*np.geomspace(1e-30, 1, 200), *np.linspace(1, 7, 4000)])
    found = compile_graph(lambda graph, x: x.map("erf"), [x]).run({"x0": x})["y0"]
    np.testing.assert_allclose(found, list(map(math.erf, x)), rtol=4e-7)
    assert found.max() == 1


def test_a_softmax_is_exact_on_a_lone_element_and_on_ties():
    scores, hidden = normal(200, 1) * 4, np.full((200, 63), -1e9, np.float32)
    lone, ties = np.hstack([scores, hidden]), np.repeat(scores, 64, 1)
    check_graph(
        lambda graph, *rows: [graph.softmax(x) for x in rows],
        [lone, ties],
        np.float32(lone > -1e9),
        np.full_like(ties, 1 / 64),
        tolerance=0,
    )


def test_a_softmax_keeps_the_small_shares_of_a_low_row():
    x = np.float32([[-13, -100]])
    check_graph(
        lambda graph, x: graph.softmax(x).map("log"), [x], np.float32([[0, -87]]), tolerance=1e-6
    )


def test_a_norm_of_two_values_is_exactly_one():
    x = np.hstack([WHOLE, -WHOLE])
    check_graph(lambda graph, x: graph.normalise(x, 1, 0.0), [x], np.sign(x), tolerance=0)


def test_the_pieces_of_a_serialised_product_do_not_overflow():
    def build(graph, a, b):
        return results_of(graph, MatMulOp, a, b, serialise=Serialisation("reducing_dim", 2))

    a, b = np.float16([[300, 300, -300, -299]]), np.full((4, 1), 200, np.float16)
    check_graph(build, [a, b], np.float16([[200]]), tolerance=0)


def convolved(x, weights, engine=None):
    """The fast run's result, at sizes that suit Winograd's filtering, and the true one."""
    model = make_model([node("Conv", "x w", "y")], {"x": x}, w=np.float32(weights))
    windows = np.lib.stride_tricks.sliding_window_view(np.float64(x), (3, 3), (2, 3))
    expected = np.tensordot(windows, np.float32(weights), ([1, 4, 5], [1, 2, 3]))
    found = ipuc.compile(model, tiles=16).run({"x": x}, engine=engine)["y"]
    return found, np.float32(expected.transpose(0, 3, 1, 2))


def test_a_convolution_of_whole_numbers_is_exact():
    x = np.float32(RANDOM.integers(0, 9, (1, 32, 30, 30)))
    np.testing.assert_array_equal(*convolved(x, RANDOM.integers(1, 5, (32, 32, 3, 3))))


@pytest.mark.parametrize("outlier", [-1e9, np.inf, np.nan])
def test_an_outlier_spoils_only_the_windows_that_hold_it(outlier):
    x = normal(1, 32, 30, 30)
    x[0, 0, 2, 2] = outlier
    found, expected = convolved(x, normal(32, 32, 3, 3))
    assert_same({"y": found[:, :, 3:]}, {"y": expected[:, :, 3:]})


@pytest.mark.parametrize("is_causal", [False, True])
def test_a_convolution_of_zeros_is_zero(is_causal):
    x, weights = abs(normal(1, 32, 30, 30)), normal(32, 32, 3, 3)
    x[:, :, : 2 if is_causal else 3] = 0
    weights[:, :, 2] *= not is_causal
    found, _ = convolved(x, weights)
    assert not found[:, :, 0].any()


@pytest.mark.parametrize("engine", ["numpy", "native"])
@pytest.mark.parametrize("is_blur", [False, True])
def test_an_input_that_the_weights_leave_out_makes_no_sum_negative(is_blur, engine):
    """The first channel makes all windows alike, but the top rows have nothing else."""
    x, weights = abs(normal(1, 32, 30, 30)), normal(32, 32, 3, 3)
    x[:, 0], x[:, 1:, :7] = 10, 0
    weights = abs(weights) if is_blur else weights
    weights[:, 0] *= 1e-12 if is_blur else 0
    found, expected = convolved(x, weights, engine)
    np.testing.assert_allclose(found[:, :, :5], expected[:, :, :5], rtol=1e-5)
