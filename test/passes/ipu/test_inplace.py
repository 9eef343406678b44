"""In-placing and scheduling change the memory that a program takes, and never its results."""

import numpy as np
import pytest
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint

import ipuc
from ipuc.analysis.schedule import Dependencies, plan_schedule
from ipuc.dialects.effects import is_pure
from ipuc.dialects.ipu import GraphBuilder
from ipuc.dialects.overwrites import drop_illegal_overwrites
from ipuc.lowering import IpuToVertex
from ipuc.passes import IpuCse, IpuInplace

from support import assert_same, normal

SIDE = 6


def new_graph():
    module = ModuleOp([])
    return module, GraphBuilder(InsertPoint.at_end(module.body.block))


class RandomProgram:
    """Square tensors of small integers. Each step is applied to a tensor and to numpy's array."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.module, graph = new_graph()
        self.inputs = {name: self.array() for name in "xy"}
        constant, self.weight = self.array(), self.array()
        weight = graph.parameter("w", self.weight)
        pool = [graph.input(name, (SIDE, SIDE), np.int32) for name in self.inputs]
        pool += [graph.constant(constant), weight]
        self.leaves, self.steps = [*self.inputs.values(), constant], self.draw(len(pool), 18)
        pool = self.play(self.steps, pool)
        self.returned = [len(pool) - 1, *self.random.integers(len(pool), size=3).tolist()]
        self.assigned = int(self.random.integers(3, len(pool)))
        for number, index in enumerate(self.returned):
            graph.output(f"out{number}", pool[index])
        graph.assign(weight, pool[self.assigned])

    def array(self):
        return self.random.integers(-4, 5, (SIDE, SIDE)).astype(np.int32)

    def draw(self, known, count, depth=0):
        steps = []
        for size in range(known, known + count):
            picks = [max(size - int(n), 0) for n in self.random.geometric(0.35, 3)]
            if depth < 2 and self.random.random() < 0.08:
                steps.append((self.draw(size + 2, 4, depth + 1), picks))
            else:
                steps.append((STEPS[self.random.integers(len(STEPS))], picks))
        return steps

    def play(self, steps, pool):
        pool = list(pool)
        for step, picks in steps:
            operands = [pool[pick] for pick in picks]
            pool.append(step(*operands) if callable(step) else self.loop(step, pool, operands[:2]))
        return pool

    def loop(self, steps, pool, carried):
        def body(*values):
            inner = self.play(steps, [*pool, *values])
            return [inner[-1], inner[-3]]

        if is_array(carried[0]):
            for _ in range(3):
                carried = body(*carried)
            return carried[0]
        return carried[0].builder.loop(3, carried, lambda _, *values: body(*values))[0]

    def expected(self, runs):
        weight = self.weight
        for _ in range(runs):
            pool = self.play(self.steps, [*self.leaves, weight])
            weight = pool[self.assigned]
            yield {f"out{number}": pool[index] for number, index in enumerate(self.returned)}


def is_array(x):
    return isinstance(x, np.ndarray)


def join(*parts):
    return np.concatenate(parts) if is_array(parts[0]) else parts[0].builder.concat(parts)


def choose(a, b, c):
    return np.where(a > 0, b, c) if is_array(a) else (a > 0).where(b, c)


STEPS = (
    lambda a, b, c: a.transpose(1, 0),
    lambda a, b, c: a[::-1],
    lambda a, b, c: a.reshape(4, 9).transpose(1, 0).reshape(SIDE, SIDE),
    lambda a, b, c: join(a[:2], b[2:]),
    lambda a, b, c: join(a[:3] + 1, a[3:] - b[:3]),
    lambda a, b, c: (a[:1] * 2) - b,
    lambda a, b, c: -a,
    lambda a, b, c: 3 - a,
    lambda a, b, c: a + b,
    lambda a, b, c: a - b,
    lambda a, b, c: a - b.sum(1, keepdims=True).astype(np.int32),
    lambda a, b, c: ((a % 64).astype(np.float32) * 2).astype(np.int32),
    choose,
)


@pytest.mark.parametrize("seed", range(40))
def test_a_random_program_equals_numpy_with_and_without(seed):
    program = RandomProgram(seed)
    inputs = {name: array.copy() for name, array in program.inputs.items()}
    for inplace in (True, False):
        executable = ipuc.compile(program.module, tiles=4, inplace=inplace)
        for checked in (True, True, False):
            executable.set_weights({"w": program.weight})
            for expected in program.expected(runs=2):
                outputs = executable.run(inputs, checked=checked)
                assert_same(outputs, expected)
                for output in outputs.values():
                    output[...] = 99
                assert_same(inputs, program.inputs)


def test_the_random_programs_hold_loops_and_overwrites():
    modules = [RandomProgram(seed).module for seed in range(10)]
    on = "".join(ipuc.compile(module, tiles=4).ir("vertex") for module in modules)
    off = "".join(ipuc.compile(module, tiles=4, inplace=False).ir("vertex") for module in modules)
    assert "vertex.loop" in on
    assert on.count("inplace =") > off.count("inplace =") + 20


@pytest.mark.parametrize("seed", range(30))
def test_a_schedule_is_valid_and_no_worse(seed):
    block = RandomProgram(seed).module.body.block
    order, graph = plan_schedule(block), Dependencies(block)
    assert sorted(map(graph.number.get, order)) == list(range(len(graph.ops)))
    defined = set()
    for op in order:
        assert defined.issuperset(op.operands)
        defined.update(op.results)
    assert [op for op in order if not is_pure(op)] == [op for op in block.ops if not is_pure(op)]
    assert graph.peak([graph.number[op] for op in order]) <= graph.peak(range(len(order)))


def copies(module, tensor, **options):
    """The peak on the fullest tile net of the code allowance, and on all tiles, in tensors."""
    report = ipuc.compile(module, **options).report()
    target, memory = report["target"], report["memory"]
    on_fullest = (memory["peak_tile_bytes"] - target["reserved_bytes"]) * target["tiles"]
    return np.array([on_fullest, memory["peak_total_bytes"]]) / (tensor.size * 4)


def test_a_chain_takes_one_copy():
    module, graph = new_graph()
    x = graph.input("x", (2048, 2048))
    for _ in range(10):
        x = ((x.map("exp") + 1).map("log") * 0.5).map("tanh")
    graph.output("y", x)
    assert copies(module, x).max() <= 1.15
    assert copies(module, x, inplace=False).min() >= 2


def test_a_residual_block_takes_less():
    module, graph = new_graph()
    x = graph.input("x", (2048, 2048))
    branch = (x * graph.constant(normal(2048))).maximum(0)
    graph.output("y", (branch + x).maximum(0))
    # Two tensors at the add, not three. The rest is the scale, which each row of tiles needs.
    assert copies(module, x).max() < 2.25
    unfused = ipuc.pipeline().without("vertex-fuse-elementwise")
    assert copies(module, x, pipeline=unfused).max() < 2.25
    assert copies(module, x, inplace=False, pipeline=unfused).min() >= 3


def test_an_update_takes_no_copy_of_the_parameter():
    module, graph = new_graph()
    weight = graph.parameter("w", normal(2048, 1024))
    graph.assign(weight, weight * 0.9 - graph.input("step", ()))
    assert copies(module, weight).max() <= 1.15
    assert copies(module, weight, inplace=False).min() >= 2


@pytest.mark.parametrize(
    "mend", [drop_illegal_overwrites, lambda m: IpuToVertex().apply(Context(), m)]
)
def test_an_overwrite_that_a_pass_by_hand_makes_unsafe_never_runs(mend):
    module, graph = new_graph()
    x = graph.input("x", (SIDE,), np.float32)
    first, second = (x.map("abs").map(name) for name in ("neg", "exp"))
    graph.output("y", first + second + x)
    for by_hand in (IpuInplace(), IpuCse()):
        by_hand.apply(Context(), module)
    with pytest.raises(ipuc.Error, match="cannot work in place: the operand is read later"):
        ipuc.compile(module)
    mend(module)
    x = normal(SIDE)
    for checked in (False, True):
        found = ipuc.compile(module).run({"x": x}, checked=checked)
        assert_same(found, {"y": np.exp(abs(x)) - abs(x) + x})
