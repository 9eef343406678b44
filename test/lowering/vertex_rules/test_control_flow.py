"""Loops, branches, calls, streams, remote buffers and parameters, against plain numpy."""

import numpy as np
import pytest
from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint

import ipuc
from ipuc.dialects import ipu
from ipuc.dialects.types import Spec

from support import normal

F32 = np.dtype("f4")
pytestmark = [
    pytest.mark.parametrize("checked", [False, True]),
    pytest.mark.parametrize("tiles", [3, 1472]),
]


@pytest.fixture
def module():
    return ModuleOp([])


@pytest.fixture
def graph(module):
    return ipu.GraphBuilder(InsertPoint.at_end(module.body.block))


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("count", [0, 1, 5])
def test_a_loop_rotates_its_values_and_captures_others(module, graph, tiles, checked, count):
    a, b, w = normal(17, 33), normal(17, 33), normal(33, 33) / 6
    first, second, weight = graph.input("a", a.shape), graph.input("b", b.shape), graph.constant(w)
    results = graph.loop(
        count, [first, second], lambda i, x, y: [y, x @ weight + first * i.astype(F32)]
    )
    for name, result in zip("xy", results, strict=True):
        graph.output(name, result)
    executable = ipuc.compile(module, tiles=tiles)
    x, y = a, b
    for i in range(count):
        x, y = y, x @ w + a * i
    found = executable.run({"a": a, "b": b}, checked)
    close(found["x"], x)
    close(found["y"], y)
    assert executable.ir().count("ConvPartial") == 1


@pytest.mark.parametrize(("start", "steps"), [(1, 0), (6, 8), (27, 111)])
def test_a_condition_ends_a_loop_around_a_branch(module, graph, tiles, checked, start, steps):
    def collatz(i, running, n, count):
        (n,) = graph.branch((n % 2).equal(0), lambda: [n / 2], lambda: [n * 3 + 1])
        return [n > 1, n, i + 1]

    n = graph.input("n", (), np.int32)
    graph.output("steps", graph.loop(None, [n > 1, n, n * 0], collatz, conditional=True)[2])
    assert ipuc.compile(module, tiles=tiles).run({"n": np.int32(start)}, checked)["steps"] == steps


def test_a_function_is_emitted_once(module, graph, tiles, checked):
    x, w = normal(20, 24), normal(24, 24) / 5
    weight = graph.constant(w)
    layer = graph.function([Spec(x.shape, F32)], lambda v: [(v @ weight).map("tanh"), v.sum(0)])
    graph.ops(ipu.RemoteCodeLoadOp, graph.tensor(layer))
    start = graph.input("x", x.shape)
    once, sums = graph.call(layer, start)
    (thrice,) = graph.loop(2, [once], lambda i, v: graph.call(layer, v + start)[:1])
    graph.output("y", thrice + once + sums)
    executable = ipuc.compile(module, tiles=tiles)
    once = np.tanh(x @ w)
    thrice = np.tanh((np.tanh((once + x) @ w) + x) @ w)
    close(executable.run({"x": x}, checked)["y"], thrice + once + x.sum(0))
    assert executable.ir().count("ConvPartial") == 1


def test_streams_give_and_take_an_item_each_turn(module, graph, tiles, checked):
    def body(i, total):
        total += graph.op(ipu.HostLoadOp, stream="in", shape=(40, 7), dtype=F32).transpose(1, 0)
        graph.ops(ipu.HostStoreOp, total, stream="out")
        return [total]

    graph.loop(4, [graph.full((7, 40), 0, F32)], body)
    executable, items = ipuc.compile(module, tiles=tiles), normal(4, 40, 7)
    close(executable.run({"in": items}, checked)["out"], items.cumsum(0).transpose(0, 2, 1))
    with pytest.raises(ipuc.Error, match="the stream 'in' has no more than its 3 items"):
        executable.run({"in": items[:3]}, checked)


def test_a_remote_buffer_lasts_from_run_to_run(module, graph, tiles, checked):
    item = {"buffer": "b", "shape": (50,), "dtype": F32}
    graph.ops(ipu.RemoteBufferOp, slots=3, **item)
    slot = graph.input("slot", (), np.int32)
    old = graph.op(ipu.RemoteLoadOp, slot, **item)
    graph.ops(ipu.RemoteStoreOp, old + graph.input("x", (50,)), slot, buffer="b")
    graph.output("old", old)
    graph.output("first", graph.op(ipu.RemoteLoadOp, **item))
    executable, expected = ipuc.compile(module, tiles=tiles), np.zeros((3, 50), F32)
    for slot in (2, 0, 2, 2):
        found = executable.run({"slot": np.int32(slot), "x": (x := normal(50))}, checked)
        close(found["old"], expected[slot])
        expected[slot] += x
        close(found["first"], expected[0])
    with pytest.raises(ipuc.Error, match="has 3 slots, and no slot 3"):
        executable.run({"slot": np.int32(3), "x": x}, checked)


def test_parameters_change_together_at_the_end_of_a_run(module, graph, tiles, checked):
    a, b, x = normal(30, 20), normal(30, 20), normal(5, 20)
    first, second = graph.parameter("a", a), graph.parameter("b", b)
    graph.assign(first, second)
    graph.assign(second, first * 0.5 + 1)
    graph.output("y", graph.input("x", x.shape) @ first.transpose(1, 0))
    executable = ipuc.compile(module, tiles=tiles)
    for _ in range(3):
        close(executable.run({"x": x}, checked)["y"], x @ a.T)
        a, b = b, a * 0.5 + 1
        close(executable.weights()["a"], a)
        close(executable.weights()["b"], b)


def test_seeds_are_fresh_and_repeatable(module, graph, tiles, checked):
    graph.loop(3, [], lambda i: graph.ops(ipu.HostStoreOp, graph.seed(), stream="seeds"))
    executable = ipuc.compile(module, tiles=tiles, seed=7)
    first, second = (executable.run({}, checked)["seeds"] for _ in range(2))
    assert len({*first, *second}) == 6
    executable.set_seed(7)
    np.testing.assert_array_equal(executable.run({}, not checked)["seeds"], first)
