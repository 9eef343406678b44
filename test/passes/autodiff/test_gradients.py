"""The gradient of each `ipu` op, against finite differences of numpy in float64."""

import math

import numpy as np
import pytest
from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint

import ipuc
from ipuc.codelets.functions import FUNCTIONS
from ipuc.dialects import ipu
from ipuc.dialects.types import Spec

from support import RANDOM, assert_each_close, normal

F32 = np.dtype("f4")
SETTINGS = {"in place": {"inplace": True, "tiles": 5}, "copying": {"inplace": False, "tiles": 64}}


def with_loss(build, arrays, **options):
    """Compiles sum(build(x0, x1, …) * weights) with all its gradients; gives the weights too."""
    module = ModuleOp([])
    graph = ipu.GraphBuilder(InsertPoint.at_end(module.body.block))
    y = build(*(graph.input(f"x{i}", x.shape, x.dtype) for i, x in enumerate(arrays)))
    weights = np.random.default_rng(1).standard_normal(y.shape).astype(F32)
    graph.output("loss", (y * weights).sum())
    graph.output("y", y)
    names = [f"x{i}" for i in range(len(arrays))]
    return ipuc.compile(module, loss="loss", gradients=names, **options), weights


def differences(terms, arrays, number, step=1e-6):
    """The slopes of `terms(*arrays).sum()` by one array, their terms' total sizes, and their noise.

    The noise is what rounding each term to float64, on either side of the step, can add to a slope.
    """
    arrays, shape = [x.astype(np.float64) for x in arrays], arrays[number].shape
    slopes, sizes = np.zeros(shape), np.zeros(shape)
    for index in np.ndindex(shape):
        each = 0
        for sign in (1, -1):
            moved = [x.copy() for x in arrays]
            moved[number][index] += sign * step
            each = each + sign * terms(*moved) / (2 * step)
        slopes[index], sizes[index] = each.sum(), abs(each).sum()
    return slopes, sizes, np.finfo(np.float64).eps * abs(terms(*arrays)).sum() / step


def check_gradient(build, reference, *arrays):
    """Each element must have four digits, both of the largest one and of its own terms."""
    expected = None
    for options in SETTINGS.values():
        executable, weights = with_loss(build, arrays, **options)
        expected = expected or [
            differences(lambda *xs, w=weights: reference(*xs) * w, arrays, number)
            for number in range(len(arrays))
        ]
        for checked in (False, True):
            results = executable.run({f"x{i}": x for i, x in enumerate(arrays)}, checked)
            for number, (slopes, sizes, noise) in enumerate(expected):
                found = results[f"Gradient___x{number}"]
                np.testing.assert_allclose(found, slopes, 0, 1e-4 * abs(slopes).max() + 1e-7)
                assert_each_close(found, slopes, 1e-4, noise, sizes)


erf = np.vectorize(math.erf)
FORMULAS = {
    "relu": lambda x: np.maximum(x, 0),
    "where_positive": lambda x, y: np.where(x > 0, y, 0),
    "rsqrt": lambda x: x**-0.5,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": erf,
    "gelu": lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
    "gelu_erf": lambda x: x / 2 * (1 + erf(x / 2**0.5)),
    **{"neg": np.negative, "sub": np.subtract, "mul": np.multiply, "div": np.divide},
    **{"max": np.maximum, "min": np.minimum, "strict_div": np.divide},
}
POSITIVE = ("log", "log1p", "sqrt", "rsqrt", "pow", "acosh")


@pytest.mark.parametrize(
    "name",
    [
        f.name
        for f in FUNCTIONS.values()
        if "f" in f.kinds and f.result_dtype(F32) == F32 and f.name != "where"
    ],
)
def test_elementwise(name):
    shapes = [(9, 11), (11,), (9, 1)][: FUNCTIONS[name].arity]
    arrays = [RANDOM.uniform(0.2, 0.9, shape) * RANDOM.choice([-1, 1], shape) for shape in shapes]
    arrays = [(abs(x) + 1 if name in POSITIVE else x).astype(F32) for x in arrays]
    check_gradient(
        lambda x, *rest: x.map(name, *rest), FORMULAS.get(name) or getattr(np, name), *arrays
    )


def softmax(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


def scan(combiner):
    return lambda x: x.builder.op(ipu.CumulateOp, x, axis=1, combiner=combiner)


def spaced(x):
    y = np.full((4, 16, 5), 3.0)
    y[:, 2:15:2] = x
    return y


ROWS = np.array([[6, 0], [-1, 3]])
CASES = {
    "views": (lambda x: x.transpose(2, 0, 1).reshape(10, 14)[::-3, 2:9:2],) * 2,
    "broadcast": (
        lambda x: x[:, :1].broadcast_to((2, 4, 3, 5)),
        lambda x: np.broadcast_to(x[:, :1], (2, 4, 3, 5)),
    ),
    "concat": (
        lambda x: x.builder.concat([x, x[:, :2] * 2], 1),
        lambda x: np.hstack([x, x[:, :2] * 2]),
    ),
    "pad": (lambda x: x.builder.pad(x, [2, 0], [1, 0], 3, [2, 1]), spaced),
    "where": (lambda x: (x > 0).where(x[0], x * x), lambda x: np.where(x > 0, x[0], x * x)),
    "sum": (lambda x: x.sum((0, 2)),) * 2,
    "max": (lambda x: x.max(1),) * 2,
    "min": (lambda x: x.min((0, 2)),) * 2,
    "product": (lambda x: x.reduce("mul", 1), lambda x: x.prod(1)),
    "softmax": (lambda x: x.builder.softmax(x, 1), softmax),
    "normalise": (
        lambda x: x.builder.normalise(x, 1, 0.01),
        lambda x: (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 0.01),
    ),
    "sort": (lambda x: ipu.sort(x, 1, count=3)[0], lambda x: np.sort(x, 1)[:, :3]),
    "cumsum": (scan("add"), lambda x: x.cumsum(1)),
    "cumprod": (scan("mul"), lambda x: x.cumprod(1)),
    "cummax": (scan("max"), lambda x: np.maximum.accumulate(x, 1)),
    "gather": (lambda x: x.builder.gather(x, x.builder.constant(ROWS), 1), lambda x: x[:, ROWS]),
}


@pytest.mark.parametrize("name", CASES)
def test_one_operand(name):
    x = normal(4, 7, 5)
    if name in ("product", "cumprod"):
        x[0, 2] = x[1, 1] = x[1, 4] = 0
    check_gradient(*CASES[name], x)


def test_a_cast_passes_the_gradient_on_in_the_operands_type():
    x = normal(50, dtype=np.float16)
    executable, weights = with_loss(lambda x: x.astype(F32), [x])
    np.testing.assert_array_equal(
        executable.run({"x0": x})["Gradient___x0"], weights.astype("f2"), strict=True
    )


@pytest.mark.parametrize("combiner", ["replace", "add", "mul", "max", "min"])
def test_scatter(combiner):
    rows = np.array([3, 0, 3, 5])
    join = {
        "replace": lambda a, b: b,
        "add": np.add,
        "mul": np.multiply,
        "max": np.maximum,
        "min": np.minimum,
    }

    def reference(data, updates):
        data = data.copy()
        for row, update in zip(rows, updates, strict=True):
            data[row] = join[combiner](data[row], update)
        return data

    def build(data, updates):
        return data.builder.op(
            ipu.ScatterOp, data, data.builder.constant(rows), updates, axis=0, combiner=combiner
        )

    check_gradient(build, reference, normal(7, 9), normal(4, 9))


def test_dynamic_slice_and_update():
    def build(x, window):
        graph = x.builder
        updated = graph.op(ipu.DynamicUpdateOp, x, graph.constant([2]), window, axes=[0])
        return graph.op(ipu.DynamicSliceOp, updated, graph.constant([3]), axes=[0], sizes=[4])

    check_gradient(
        build, lambda x, window: np.vstack([window[1:], x[5:7]]), normal(8, 9), normal(3, 9)
    )


@pytest.mark.parametrize(
    "shapes", [((3, 5, 6), (6, 4)), ((2, 1, 5, 3), (4, 3, 2)), ((5, 6), (2, 6, 3))]
)
def test_matmul(shapes):
    check_gradient(lambda a, b: a @ b, np.matmul, *(normal(*shape) for shape in shapes))


def windows(x, kernel, strides, dilations):
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(x, spans, (2, 3))
    return view[:, :, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]]


GEOMETRIES = [((3, 3), (1, 1), (1, 1)), ((2, 3), (3, 2), (2, 1)), ((1, 1), (2, 2), (1, 1))]


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize(("kernel", "strides", "dilations"), GEOMETRIES)
def test_conv(kernel, strides, dilations, groups):
    def reference(x, w):
        parts = zip(
            np.split(windows(x, kernel, strides, dilations), groups, 1),
            np.split(w, groups),
            strict=True,
        )
        return np.hstack([np.einsum("nchwij,ocij->nohw", *pair) for pair in parts])

    x, w = normal(2, 2 * groups, 7, 6), normal(3 * groups, 2, *kernel)
    check_gradient(lambda x, w: x.builder.conv(x, w, strides, dilations, groups), reference, x, w)


@pytest.mark.parametrize(("combiner", "join"), [("add", np.sum), ("max", np.max)])
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_pool(combiner, join, geometry):
    check_gradient(
        lambda x: x.builder.pool(combiner, x, *geometry),
        lambda x: join(windows(x, *geometry), (4, 5)),
        normal(2, 2, 7, 6),
    )


@pytest.mark.parametrize("count", [0, 1, 4])
def test_a_loop_with_a_branch_a_call_and_a_loop_inside(count):
    def build(x, w):
        graph = x.builder
        layer = graph.function(
            [Spec(x.shape, F32), Spec(w.shape, F32)], lambda h, m: [(h @ m).map("tanh")]
        )

        def body(i, h, total):
            (h,) = graph.branch((i % 2).equal(0), lambda: graph.call(layer, h, w), lambda: [h * x])
            (h,) = graph.loop(2, [h], lambda j, v: [v.map("sin") + x])
            return [h, total + h * i.astype(F32)]

        h, total = graph.loop(count, [x, x * 0], body)
        return h + total

    def reference(x, w):
        h, total = x, 0
        for i in range(count):
            h = np.sin(np.sin(h * x if i % 2 else np.tanh(h @ w)) + x) + x
            total = total + h * i
        return h + total

    check_gradient(build, reference, normal(6, 8) / 2, normal(8, 8) / 3)


@pytest.mark.parametrize("checked", [False, True])
def test_dropout_in_a_loop_passes_the_gradient_through_its_own_masks(checked):
    def build(x):
        graph, ratio = x.builder, 0.25

        def body(i, v):
            kept = graph.op(ipu.RandomOp, graph.seed(), shape=v.shape) >= ratio
            return [kept.where(v / (1 - ratio), 0)]

        return graph.loop(3, [x], body)[0]

    x = normal(4000)
    executable, weights = with_loss(build, [x])
    found = executable.run({"x0": x}, checked)
    np.testing.assert_allclose(found["Gradient___x0"], found["y"] / x * weights, 1e-5)
    assert (found["y"] != 0).mean() == pytest.approx(0.75**3, abs=0.03)


def test_detach_stops_the_gradient():
    x = normal(30)
    executable, weights = with_loss(lambda x: x * x.builder.op(ipu.DetachOp, x), [x])
    np.testing.assert_allclose(executable.run({"x0": x})["Gradient___x0"], x * weights, 1e-6)


def test_an_op_without_a_gradient_is_named():
    def build(x):
        return x.builder.loop(None, [x.sum() > 0, x], lambda i, go, v: [v.sum() > 9, v * 2], True)[
            1
        ]

    with pytest.raises(ipuc.Error, match=r"ipu\.loop: only a loop of fixed length has a gradient"):
        with_loss(build, [normal(3)])
