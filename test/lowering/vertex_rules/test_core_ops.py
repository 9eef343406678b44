"""Each elementwise, view and row op, against Python's own arithmetic or numpy in float64."""

import math
import operator

import numpy as np
import pytest
from ml_dtypes import float8_e4m3fnuz
from xdsl.utils.exceptions import VerifyException

from ipuc.dialects import ipu

from support import RANDOM, normal
from support.graphs import check_graph, check_ipu_op, compile_graph


def sign(x):
    return (x > 0) - (x < 0)


def gelu(x):
    return x / 2 * (1 + math.tanh(0.7978845608 * x * (1 + 0.044715 * x * x)))


def threefry(key, counter):
    """The low word of Threefry-2x32-20, as a signed number."""
    (k0, k1), (x, y) = (divmod(wide % 2**64, 2**32) for wide in (key, counter))
    keys, turns = (k0, k1, k0 ^ k1 ^ 0x1BD11BDA), (13, 15, 26, 6, 17, 29, 16, 24)
    for n in range(21):
        if n % 4 == 0:
            x, y = x + keys[n // 4 % 3], (y + keys[(n // 4 + 1) % 3] + n // 4) % 2**32
        if n < 20:
            x += y
            y = ((y << turns[n % 8] | y >> 32 - turns[n % 8]) ^ x) % 2**32
    return y - 2**32 * (y >> 31)


ON_ALL_NUMBERS = {
    "abs": abs,
    "sign": sign,
    "relu": lambda x: max(x, 0),
    "square": lambda x: x * x,
    "mod": operator.mod,
    "fmod": math.fmod,
    "max": max,
    "min": min,
    "clip": lambda x, low, high: min(max(x, low), high),
    "where": lambda condition, x, y: x if condition else y,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
} | {name: getattr(operator, name) for name in ("neg", "add", "sub", "mul")}
IN_MATH = "exp expm1 log log1p sqrt tanh erf floor ceil sin cos tan asin acos atan atan2 sinh cosh"
ON_FLOATS = {
    **ON_ALL_NUMBERS,
    **{name: getattr(math, name) for name in f"{IN_MATH} asinh acosh atanh pow cbrt".split()},
    "div": operator.truediv,
    "rsqrt": lambda x: x**-0.5,
    "reciprocal": lambda x: 1 / x,
    "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
    "gelu": gelu,
    "gelu_erf": lambda x: x / 2 * (1 + math.erf(x / math.sqrt(2))),
    "round": round,
    "strict_div": lambda x, y: x / y,
    "where_positive": lambda x, y: y if x > 0 else 0,
    "to_float8": lambda x, factor: min(max(x * factor, -240), 240),
    "is_nan": math.isnan,
    "is_inf": math.isinf,
}
ON_BITS = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
ON_INTEGERS = {
    **ON_ALL_NUMBERS,
    **ON_BITS,
    "div": lambda x, y: math.trunc(x / y),
    "pow": lambda x, y: math.trunc(x**y),
    "not": operator.invert,
    "population_count": lambda x: (x % 2**32).bit_count(),
    "shift_left": operator.lshift,
    "shift_right": operator.rshift,
    "threefry": threefry,
}
ON_BOOLEANS = {**ON_BITS, "not": operator.not_, "equal": operator.eq, "max": operator.or_}
FORMULAS = {"float32": ON_FLOATS, "float16": ON_FLOATS, "int32": ON_INTEGERS, "bool": ON_BOOLEANS}
TESTS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "is_nan", "is_inf"}
DOMAINS = {
    **dict.fromkeys(["log", "log1p", "sqrt", "rsqrt", "pow"], (0.2, 4)),
    **dict.fromkeys(["asin", "acos", "atanh", "tan"], (-0.95, 0.95)),
    "acosh": (1, 4),
}


def operand(name, dtype, shape):
    if dtype == "bool":
        return RANDOM.random(shape) < 0.5
    if dtype == "int32":
        pool = range(8) if name.startswith("shift") else [-7, -4, -2, -1, 1, 2, 3, 5]
    elif name in TESTS:
        pool = [-math.inf, -1.5, 0, 2, math.inf, math.nan]
    else:
        halves = [] if name in DOMAINS else [-2.5, -0.5, 0.5, 1.5] * 8
        pool = [*RANDOM.uniform(*DOMAINS.get(name, (-4, 4)), 200), *halves]
    return RANDOM.choice(pool, shape).astype(dtype)


def test_every_function_has_a_formula():
    assert {*ON_FLOATS, *ON_INTEGERS} == set(ipu.MAP_OPS)


@pytest.mark.parametrize(
    ("dtype", "name"), [(dtype, name) for dtype, table in FORMULAS.items() for name in table]
)
def test_a_function_follows_its_formula(dtype, name):
    op_class = ipu.MAP_OPS[name]
    shapes = [(9, 37), (37,), (9, 1)][: op_class.FUNCTION.arity]
    arrays = [operand(name, dtype, shape) for shape in shapes]
    if name == "where":
        arrays[0] = operand(name, "bool", shapes[0])
    columns = [x.reshape(-1).tolist() for x in np.broadcast_arrays(*arrays)]
    expected = np.reshape(list(map(FORMULAS[dtype][name], *columns)), shapes[0])
    tolerance = 1e-3 if dtype == "float16" else 1e-6
    result = bool if name in TESTS else float8_e4m3fnuz if name == "to_float8" else dtype
    check_ipu_op(op_class, arrays, expected.astype(result), tolerance=tolerance)


@pytest.mark.parametrize("name", ipu.MAP_OPS)
def test_a_function_rejects_wrong_operands(name):
    op_class = ipu.MAP_OPS[name]
    arity = op_class.FUNCTION.arity

    def rejects(message, *dtypes):
        with pytest.raises(VerifyException, match=message):
            compile_graph(lambda g, *xs: g.op(op_class, *xs), [np.zeros(2, t) for t in dtypes])

    rejects(f"expected {arity} operands", *["float32"] * (arity + 1))
    if arity > 1:
        rejects(f"{name} cannot take", *["int8"] * (arity - 1), "int32")
    if name not in ON_FLOATS:
        rejects(f"{name} cannot take", *["float32"] * arity)
    if name not in ON_INTEGERS:
        rejects(f"{name} cannot take", *["int32"] * arity)


def test_casts():
    x = np.array([-2.75, -0.5, 0, 1.5, 300.25], np.float32)
    check_ipu_op(ipu.CastOp, [x], np.int32([-2, 0, 0, 1, 300]), to="i32")
    check_ipu_op(ipu.CastOp, [x], [True, True, False, True, True], to="i1")
    check_ipu_op(ipu.CastOp, [np.int32([-1, 257])], np.uint8([255, 1]), to="ui8")


@pytest.mark.parametrize(
    ("op_class", "properties", "formula"),
    [
        (ipu.ReshapeOp, {"shape": [35, 6]}, lambda x: x.reshape(35, 6)),
        (ipu.TransposeOp, {"perm": [2, 0, 1]}, lambda x: x.transpose(2, 0, 1)),
        (ipu.FlipOp, {"axes": [0, 2]}, lambda x: x[::-1, :, ::-1]),
        (ipu.BroadcastOp, {"shape": [2, 5, 6, 7]}, lambda x: np.stack([x, x])),
        (
            ipu.SliceOp,
            {"starts": [1, 0, 2], "stops": [4, 6, 7], "steps": [1, 4, 2]},
            lambda x: x[1:4, ::4, 2::2],
        ),
        (
            ipu.PadOp,
            {
                "before": [1, 0, 0],
                "after": [0, 0, 2],
                "strides": [1] * 3,
                "fill": np.array(3, "f4"),
            },
            lambda x: np.pad(x, [(1, 0), (0, 0), (0, 2)], constant_values=3),
        ),
    ],
)
def test_a_view_moves_elements(op_class, properties, formula):
    x = normal(5, 6, 7)
    check_ipu_op(op_class, [x], formula(x), tolerance=0, **properties)


def test_concat_and_iota():
    parts = [normal(5, 3), normal(5, 8)]
    check_ipu_op(ipu.ConcatOp, parts, np.hstack(parts), tolerance=0, axis=1)
    check_graph(lambda graph: graph.iota(3000), [], np.int32(range(3000)))


@pytest.mark.parametrize(
    ("combiner", "formula"), [("add", np.sum), ("mul", np.prod), ("max", np.max), ("min", np.min)]
)
def test_reduce(combiner, formula):
    x = 1 + normal(7, 5, 33) / 8
    expected = formula(x.astype(np.float64), (0, 2), keepdims=True).astype(np.float32)
    check_ipu_op(ipu.ReduceOp, [x], expected, combiner=combiner, axes=[0, 2])


def test_softmax_and_normalise():
    x = normal(7, 33, 5) * 100
    wide = x.astype(np.float64)
    softmax = np.exp(wide) / np.exp(wide).sum(1, keepdims=True)
    check_ipu_op(ipu.SoftmaxOp, [x], np.float32(softmax), axis=1)
    normalised = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 50)
    check_ipu_op(ipu.NormaliseOp, [x], np.float32(normalised), axis=1, epsilon=50.0)
