"""The plan for float16 follows from the graph's structure, and from statistics of its constants."""

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import InsertPoint

from ipuc.dialects import ipu
from ipuc.dialects.blobs import Absent
from ipuc.dialects.types import Spec
from ipuc.passes.ipu.support.precision import plan_precision

from support import normal


def test_a_residual_sum_is_half_and_the_sum_in_a_mean_is_not():
    """No op has a location, and the second weights have no data."""
    module = ModuleOp([])
    graph = ipu.GraphBuilder(InsertPoint.at_end(module.body.block))
    absent = Absent(Spec((128, 128), np.dtype(np.float32)))
    x = graph.input("x", (4, 128))
    a = x @ graph.constant(normal(128, 128))
    b = x @ graph.tensor(graph.insert(ipu.ConstantOp.of(value=absent)).result)
    residual, total = a + b, b + a
    graph.output("scaled", residual.map("relu") / 3)
    graph.output("mean", total / 3)
    in_half = plan_precision(module)
    assert [y.value.owner in in_half for y in (a, b, residual, total)] == [True, True, True, False]
