"""The steps of optimizers, over several runs, against numpy in float64."""

import numpy as np
import pytest

from ipuc.dialects.ipu import updates

from support import RANDOM, assert_same, normal
from support.graphs import check_graph, check_ipu_op, compile_graph, named, results_of

SHAPE = (11, 23)


def check_steps(step, formula, state, draw, tolerance=None):
    """`step` and `formula` each map the values of `state`, and the inputs, to the next values."""

    def build(graph, *inputs):
        parameters = [graph.parameter(name, x) for name, x in named("p", state).items()]
        for parameter, new in zip(parameters, step(graph, *parameters, *inputs), strict=True):
            graph.assign(parameter, new)
        return inputs[0]

    for checked in (False, True):
        executable, expected = compile_graph(build, draw()), state
        for _ in range(4):
            inputs = draw()
            executable.run(named("x", inputs), checked=checked)
            wide = [
                x.astype(np.float64) if x.dtype.kind == "f" else x for x in (*expected, *inputs)
            ]
            expected = [
                np.asarray(x, old.dtype) for x, old in zip(formula(*wide), state, strict=True)
            ]
            assert_same(executable.weights(), named("p", expected), tolerance)


def op_step(op_class, *constants, **properties):
    return lambda graph, *tensors: results_of(graph, op_class, *tensors, *constants, **properties)


def gradient():
    return [normal(*SHAPE)]


def test_copy_and_zero():
    check_steps(op_step(updates.CopyVarUpdateOp), lambda _, g: [g], gradient(), gradient, 0)

    def zero(graph, variable, _):
        return results_of(graph, updates.AccumulatorZeroOp, variable)

    check_steps(zero, lambda *_: [np.zeros(SHAPE)], [np.full(SHAPE, np.nan, "f4")], gradient)


ACCUMULATIONS = {
    "dampened_add": lambda a, g, f: a + f * g,
    "dampened_add_square": lambda a, g, f: a + f * g**2,
    "decay_add": lambda a, g, f: f * a + g,
    "decay_add_square": lambda a, g, f: f * a + g**2,
    "moving_average": lambda a, g, f: f * a + (1 - f) * g,
    "moving_average_square": lambda a, g, f: f * a + (1 - f) * g**2,
    "infinity": lambda a, g, f: np.maximum(f * a, abs(g)),
    "mean": lambda a, g, f: (f * a + g) / (f + 1),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("mode", updates.ACCUMULATIONS)
def test_accumulate(mode, dtype):
    def draw():
        factor = [] if mode == "add" else [np.array(RANDOM.random(), "f4")]
        return [normal(*SHAPE, dtype=np.float16), *factor]

    formula = np.add if mode == "add" else ACCUMULATIONS[mode]
    state = [normal(*SHAPE, dtype=dtype)]
    check_steps(op_step(updates.AccumulateOp, mode=mode), lambda *xs: [formula(*xs)], state, draw)


def test_a_half_gradient_is_squared_in_float32():
    step = op_step(updates.AccumulateOp, 0.5, mode="moving_average_square")
    check_graph(step, [np.float32([2]), np.float16([1000])], np.float32([500_001]))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_sparse_accumulate_adds_up_equal_indices(dtype):
    def formula(a, g, indices):
        np.add.at(a, (slice(None), indices), -0.5 * g)
        return [a]

    def draw():
        return [normal(11, 2, 9), np.int32(RANDOM.integers(0, 23, (2, 9)))]

    step = op_step(updates.SparseAccumulateOp, -0.5, axis=1)
    check_steps(step, formula, [normal(*SHAPE, dtype=dtype)], draw)


def test_accumulator_scale():
    step, factor = op_step(updates.AccumulatorScaleOp), np.array(0.75, "f4")
    check_steps(step, lambda a, f: [a * f], gradient(), lambda: [factor])
    spoilt, zeros = np.float32([np.nan, np.inf, 1]), np.zeros(3, "f4")
    check_graph(step, [spoilt, np.array(0, "f4")], zeros)
    check_graph(op_step(updates.AccumulatorScaleOp, 0.0), [spoilt], zeros)


@pytest.mark.parametrize("mode", updates.ADAM_MODES)
def test_steps_of_adam_and_lamb(mode):
    beta1, beta2, epsilon, decay, rate, most = 0.875, 1 - 2**-10, 1e-3, 0.1, 0.05, 12.0
    is_lamb = mode.startswith("lamb")

    def step(graph, w, m, v, t, g):
        def op(op_class, *operands, **properties):
            return results_of(graph, op_class, *operands, **properties)

        second = "infinity" if mode == "adamax" else "moving_average_square"
        [m] = op(updates.AccumulateOp, m, g, beta1, mode="moving_average")
        [v] = op(updates.AccumulateOp, v, g, beta2, mode=second)
        u, t = op(updates.AdamUpdaterOp, m, v, t, beta1, beta2, epsilon, w, decay, mode=mode)
        norms = (
            [*op(updates.LambSquareOp, w), *op(updates.LambSquareOp, u), most] if is_lamb else []
        )
        return [*op(updates.AdamVarUpdateOp, w, u, rate, *norms), m, v, t]

    def formula(w, m, v, t, g):
        t, m = t + 1, beta1 * m + (1 - beta1) * g
        v = np.maximum(beta2 * v, abs(g)) if mode == "adamax" else beta2 * v + (1 - beta2) * g**2
        if mode == "adamax":
            u = m / (1 - beta1**t) / (v + epsilon)
        elif mode in ("adam", "lamb"):
            u = m / (1 - beta1**t) / (np.sqrt(v / (1 - beta2**t)) + epsilon)
        else:
            u = m / (np.sqrt(v) + epsilon)
        u += decay * w
        trust = min(np.linalg.norm(w), most) / np.linalg.norm(u) if is_lamb else 1
        return w - rate * trust * u, m, v, t

    state = [normal(*SHAPE), np.zeros(SHAPE, "f4"), np.zeros(SHAPE, "f4"), np.array(0, "f4")]
    check_steps(step, formula, state, gradient, tolerance=1e-6)


def test_adam_updater_without_a_weight_or_momentum():
    arrays = [np.float32([3]), np.float32([2]), np.array(0, np.int32)]
    step = op_step(updates.AdamUpdaterOp, 0.0, 0.5, 1.0)
    check_graph(step, arrays, np.float32([1]), np.int32(1))


@pytest.mark.parametrize(
    ("norms", "trust"),
    [((36, 4), 3), ((36, 4, 5), 2.5), ((0, 4, 5), 1), ((36, 0, 5), 1), ((36, 4, 0), 1)],
)
def test_the_trust_ratio(norms, trust):
    w, u, scalars = normal(30), normal(30), [np.array(x, "f4") for x in (0.5, *norms)]
    check_ipu_op(updates.AdamVarUpdateOp, [w, u, *scalars], w - 0.5 * trust * u)


def test_lamb_square_does_not_overflow_a_half():
    check_ipu_op(updates.LambSquareOp, [np.full((5, 8), 300, "f2")], np.float32(3_600_000))
