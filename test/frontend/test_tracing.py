"""`ipuc.jit` and `ipuc.ops`, against numpy."""

import subprocess
import sys

import numpy as np
import pytest

import ipuc
from ipuc import ops

X = np.linspace(-3, 4, 24, dtype=np.float32).reshape(2, 3, 4)
N = np.arange(-12, 12, dtype=np.int32).reshape(2, 3, 4)
PROGRAMS = {
    "floats": lambda m, x, n: (2 - x, 1 / x, x // 0.7, x % -0.7, 2**x, x**2, -abs(x), X + x),
    "integers": lambda m, x, n: (n // 5, n // -5, n % -5, n / 5, n**2, n * 0.5, ~n, n & 6),
    "shifts": lambda m, x, n: (n << 2, n >> 1, -n.astype("uint8")),
    "logic": lambda m, x, n: ((x < 1) & (n != 0), x <= 1, m.where(n > 0, x, 0), x.clip(0, 1)),
    "maths": lambda m, x, n: (m.tanh(x), m.expm1(x), m.log1p(abs(x)), m.floor(x), m.sqrt(n * n)),
    "reductions": lambda m, x, n: (
        *(x.sum(), x.mean((0, 2), keepdims=True), n.max(-1), x.argmin(), x.std(1, ddof=1)),
        *((n > 0).sum(), (n > 0).any(0), (n > 0).all(2), n.cumsum(1), n.argmax(1)),
    ),
    "shapes": lambda m, x, n: (
        *(x.T, x.reshape(-1, 6), x @ x[0].T, x @ x[0, 0], m.moveaxis(x, 0, -1)),
        *(m.concatenate([x, x], 1), m.stack([n, n], -1), m.broadcast_to(x[0], (5, 3, 4))),
    ),
    "slices": lambda m, x, n: (x[-1], x[..., ::-1], x[:, None, 1:, 3:0:-2], x[1, 2, 3], x[:, 5:]),
    "gathers": lambda m, x, n: (
        *(x[:, [2, -3]], x[0, :, [1, 2]], x[:, n[0, 0] % 3], x[n[1, 0, 1]]),
        *(x[[0, 1], :, [[1], [2]]], x[:, [0, 1], [3, 2]]),
    ),
}


@pytest.mark.filterwarnings("ignore::ipuc.CompileWarning")
@pytest.mark.parametrize("mode", [{"backend": "cpu"}, {}, {"checked": True}], ids=str)
@pytest.mark.parametrize("name", PROGRAMS)
def test_ops_agree_with_numpy(name, mode):
    results = ipuc.jit(lambda x, n: PROGRAMS[name](ops, x, n), tiles=8, **mode)(X, N)
    for result, expected in zip(results, PROGRAMS[name](np, X, N), strict=True):
        assert (result.shape, result.dtype.kind) == (expected.shape, expected.dtype.kind)
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("backend", ["ipu", "cpu"])
def test_control_flow(backend):
    def step(state):
        x = ops.cond(state["x"] % 2 == 0, lambda x: x // 2, lambda x: 3 * x + 1, state["x"])
        return {"sum": state["sum"] + x, "x": x}

    collatz = ipuc.jit(lambda n, x: ops.repeat(n, step, [{"x": x, "sum": 0}]), backend)
    assert collatz(4, 6) == {"x": 16, "sum": 3 + 10 + 5 + 16}
    assert collatz(0, 6) == {"x": 6, "sum": 0}


def test_traces_are_cached_by_shape_type_and_static_value():
    traces = []

    @ipuc.jit(static_argnums=1)
    def total(x, axis):
        traces.append(x.shape)
        return x.sum(axis)

    for args in [(X, 0), (X + 1, 0), (X, 1), (N, 1), (X[0], 1), (X, 0)]:
        np.testing.assert_allclose(total(*args), args[0].sum(args[1]), atol=1e-5)
    assert len(traces) == 4
    assert total.compile() is total.compile(X, 0)
    assert "onnx.ReduceSum" in total.ir(phase="onnx")
    assert any(node["name"].startswith("test_tracing.py:") for node in total.report()["nodes"])


def test_containers_numbers_and_nesting():
    class Box:
        def __init__(self, label, x):
            self.label, self.x = label, x

    ipuc.register_container(Box, lambda b: ([b.x], b.label), lambda label, xs: Box(label, *xs))
    scale = ipuc.jit(lambda box, by: Box(box.label, box.x * by))
    outer = ipuc.jit(lambda box, by: {"box": scale(box, by=by), "rest": [None, by, 1]})
    result = outer(Box("a", np.float16([1, 2])), by=0.5)
    np.testing.assert_array_equal(result["box"].x, np.float16([0.5, 1]), strict=True)
    assert result["box"].label == "a" and result["rest"] == [None, 0.5, 1]
    assert [x.dtype for x in result["rest"][1:]] == [np.float32, np.int32]


def test_a_function_that_only_prints(capsys):
    assert ipuc.jit(lambda x: ops.print("x:", x + 1, {"a": x}))(1) is None
    assert capsys.readouterr().out == "x: 2 {'a': 1}\n"


def leak_from_loop(x):
    leaked = []
    ops.repeat(2, lambda v: leaked.append(v) or v, [x])
    return leaked[0] + 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "ops.cond"),
        (np.asarray, "numpy cannot read"),
        (leak_from_loop, "escaped from the body of ops.repeat"),
        (lambda x: x + N, "mismatched types float32 and int32"),
        (lambda x: x + x.T, r"test_tracing.py:\d+' \(Add\)"),
        (lambda x: x[2], "outside axis 0"),
        (lambda x: x[x > 0], "ops.where"),
        (lambda x: x.reshape(5), "reshape"),
        (lambda x: x.astype("int8") + 300, "300 does not fit"),
        (lambda x: ops.repeat(2, ops.sum, [x]), "must return what it takes"),
        (lambda x: ops.cond(True, lambda: x, lambda: (x, x)), "what the first does"),
    ],
)
def test_errors(function, message):
    with pytest.raises(ipuc.InvalidInputError, match=message):
        ipuc.jit(function)(X)


def test_micro_batches_are_refused_by_name():
    with pytest.raises(ipuc.InvalidInputError, match="jit takes no micro_batches"):
        ipuc.jit(lambda x: x, micro_batches=2)


def test_a_value_cannot_outlive_its_trace():
    leaked = []
    ipuc.jit(leaked.append, "cpu")(X)
    for use in (lambda: leaked[0] + 1, ipuc.jit(lambda: leaked[0])):
        with pytest.raises(ipuc.InvalidInputError, match="escaped from the trace"):
            use()


def test_the_root_is_lazy_and_its_modules_import():
    script = """
import sys, ipuc
assert "numpy" not in sys.modules
import ipuc.ops
from ipuc.eager import Context
from ipuc import eager, ops
assert ops is ipuc.ops and Context is eager.Context
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=sys.prefix)
