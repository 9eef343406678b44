"""Runs `ipu` graphs that a test builds by hand.

check_graph(lambda graph, x: x.map("exp"), [x], np.exp(x))
"""

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint

import ipuc
from ipuc.dialects.ipu import GraphBuilder, Tensor

from support import assert_same


def results_of(graph, op_class, *operands, **properties):
    """Adds an op with any number of results. A Python number is a float32 constant."""
    tensors = [graph.constant(x, np.float32) if isinstance(x, float) else x for x in operands]
    op = op_class.of(*(None if x is None else x.value for x in tensors), **properties)
    return [graph.tensor(result) for result in graph.insert(op).results]


def named(prefix, items):
    return {f"{prefix}{position}": item for position, item in enumerate(items)}


def compile_graph(build, arrays=(), **options):
    """`build` takes the graph and an input x0, x1, … for each array, and gives y0, y1, …"""
    module = ModuleOp([])
    graph = GraphBuilder(InsertPoint.at_end(module.body.block))
    results = build(
        graph, *(graph.input(n, x.shape, x.dtype) for n, x in named("x", arrays).items())
    )
    for name, result in named("y", [results] if isinstance(results, Tensor) else results).items():
        graph.output(name, result)
    return ipuc.compile(module, **{"tiles": 16, "host_fallback": False} | options)


def check_graph(build, arrays, *expected, tolerance=None, **options):
    executable = compile_graph(build, arrays, **options)
    for checked in (False, True):
        found = executable.run(named("x", arrays), checked=checked)
        assert_same(found, named("y", map(np.asarray, expected)), tolerance)


def check_ipu_op(op_class, arrays, *expected, tolerance=None, **properties):
    """`check_graph` for one op, whose operands are all inputs."""

    def build(graph, *inputs):
        return results_of(graph, op_class, *inputs, **properties)

    check_graph(build, arrays, *expected, tolerance=tolerance)
