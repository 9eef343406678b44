"""Holds the proven bounds against real evaluations."""

import itertools

import numpy as np
import pytest
from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint

from ipuc.analysis.bounds import Bounds, applied, converted
from ipuc.analysis.graph.values import ValueBounds
from ipuc.codelets.functions import FUNCTIONS, Fact, convert
from ipuc.dialects.ipu import GraphBuilder
from ipuc.target.dtypes import BY_IR_NAME, finite_range, kind

DTYPES = [BY_IR_NAME[name] for name in ("f32", "f16", "bf16", "f8E4M3FNUZ")] + [
    np.dtype(name) for name in ("int8", "uint8", "int64", "bool")
]
SIZES = [0, 1e-40, 1e-6, 0.5, 0.752, 1, 2, 3, 5.5, 90, 127, 65504, 2.0**53, 3e38, np.inf]
BLOCKS, ELEMENTS = 200, 24


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def blocks(rng, dtype, is_whole):
    """Returns blocks of elements that each span a random interval, and the tightest bounds."""
    pool = np.array([*SIZES, *rng.exponential(3, 15)])
    pool = np.concatenate([-np.sort(pool)[::-1], np.sort(pool)])
    ends = np.sort(rng.integers(len(pool), size=(2, BLOCKS, 1)), 0)
    ends[1, ::4] = ends[0, ::4]
    x = pool[rng.integers(ends[0], ends[1] + 1, (BLOCKS, ELEMENTS))]
    if kind(dtype) == "f":
        x[1::8, 0] = np.nan
    else:
        x = np.clip(x > 0 if kind(dtype) == "b" else x, *np.clip(finite_range(dtype), -9e18, 9e18))
    x = (np.rint(x) if is_whole else x).astype(dtype)
    wide = x.astype(np.float64)
    is_nan = np.isnan(wide)
    low, high = (np.where(is_nan.all(1), 0, f.reduce(wide, 1)) for f in (np.fmin, np.fmax))
    low = np.copysign(low, 0.5 - (np.signbit(wide) & ~is_nan).any(1))
    bounds = Bounds(low, high, is_whole or kind(dtype) != "f", is_nan.any(1))
    # The analysis rounds no large integer to a bound: it knows only the type of such a tensor.
    return x, converted(bounds, dtype) if kind(dtype) != "f" else bounds


def assert_encloses(bounds, result):
    y = result.astype(np.float64).T
    inside = (bounds.low <= y) & (y <= bounds.high) & (np.signbit(bounds.low) | ~np.signbit(y))
    assert np.where(np.isnan(y), bounds.may_be_nan, inside).all()
    assert not bounds.is_whole or np.array_equal(y, np.rint(y), equal_nan=True)


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_each_function_stays_within_its_bounds(function):
    rng = np.random.default_rng(0)
    for dtype, is_whole in itertools.product(filter(function.accepts, DTYPES), (False, True)):
        operands = [blocks(rng, each, is_whole) for each in function.operand_dtypes(dtype)]
        arrays, bounds = zip(*operands, strict=True)
        result = function.evaluate(*arrays)
        assert_encloses(applied(function, bounds, dtype), result)
        for n in range(12):  # one block alone, as the analysis of a graph asks
            own = [Bounds(*(x[n] if np.ndim(x) else x for x in each)) for each in bounds]
            assert_encloses(applied(function, own, dtype), result[n])
        if Fact.NEVER_OVERFLOWS in function.facts:
            finite = np.all([np.isfinite(x.astype(np.float64)) for x in arrays], 0)
            assert not np.isinf(result.astype(np.float64)[finite]).any()


def test_each_cast_stays_within_its_bounds():
    rng = np.random.default_rng(0)
    for source, dtype in itertools.product(DTYPES, repeat=2):
        x, bounds = blocks(rng, source, False)
        assert_encloses(converted(bounds, dtype), convert(x, dtype))


def graph():
    return GraphBuilder(InsertPoint.at_end(ModuleOp([]).body.block))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("seed", range(10))
def test_each_value_of_a_random_graph_stays_within_its_bounds(seed, dtype):
    rng, builder, bounds = np.random.default_rng(seed), graph(), ValueBounds()
    codes = rng.integers(-128, 128, (8, 8), np.int8)
    weights = rng.standard_normal((8, 8)).astype(dtype)
    known = [
        (builder.input("x", (8, 8), np.int8).astype(dtype), codes.astype(dtype)),
        (builder.constant(weights), weights),
        (builder.constant(np.rint(weights)), np.rint(weights)),
    ]
    functions = [f for f in FUNCTIONS.values() if f.accepts(np.dtype(dtype)) and f.arity < 3]
    functions = [f for f in functions if f.result_dtype(np.dtype(dtype)) == dtype]
    for _ in range(60):
        (a, x), (b, y) = (known[n] for n in rng.integers(len(known), size=2))
        function = functions[rng.integers(len(functions))]
        match rng.integers(8):
            case 0:
                tensor, array = a @ b, x @ y
            case 1:
                tensor, array = a.sum(0).broadcast_to((8, 8)), np.tile(x.sum(0), (8, 1))
            case 2:
                tensor, array = a * b, x * y
            case _:
                tensor = builder.map(function.name, *(a, b)[: function.arity])
                array = function.evaluate(*(x, y)[: function.arity])
        array = array if tensor.constant is None else tensor.constant  # folding may round otherwise
        assert_encloses(bounds[tensor.value], array)
        known.append((tensor, array))


def test_the_bounds_are_tight_enough_to_be_of_use():
    builder, bounds = graph(), ValueBounds()
    x = builder.input("x", (4, 4))
    codes = builder.input("codes", (4, 4), np.uint8).astype(np.float32) - 128
    assert bounds[codes.value] == (-128, 127, True, False)
    assert bounds[((x * x).sum(1) / 4 + 0.25).map("sqrt").value] == (0.5, np.inf, False, True)
    assert bounds[(x * x / x.map("exp")).value].low == 0
    assert bounds[(codes @ codes).value].are_integers_within(-(2**17), 2**17)
    assert not bounds[x.map("round").value].are_integers_within(-np.inf, np.inf)
