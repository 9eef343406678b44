"""The work of compiling grows in proportion to the model, and repeated layers share theirs."""

import cProfile
import pstats

import numpy as np
import onnx
import pytest
from xdsl.irdl import IRDLOperation, irdl_op_definition

import ipuc
from ipuc.dialects.types import spec_of
from ipuc.driver.options.declarations import Options
from ipuc.driver.source import load_module
from ipuc.frontend.generation.exported.extents import types_at

from support import make_model, node, normal, reference


def chain(layers):
    nodes = [node("Tanh", f"x{n}", f"x{n + 1}") for n in range(layers)]
    return make_model(nodes, {"x0": normal(1, 64)})


def wide(layers):
    nodes = [node("Add", f"x w{n}", f"y{n}") for n in range(layers)]
    nodes.append(node("Concat", [f"y{n}" for n in range(layers)], "y", axis=0))
    weights = {f"w{n}": normal(64) for n in range(layers)}
    return make_model(nodes, {"x": normal(1, 64)}, weights=weights)


def calls(function, *arguments):
    with cProfile.Profile() as profile:
        function(*arguments)
    return pstats.Stats(profile)


@pytest.mark.parametrize("make", [chain, wide])
def test_eight_times_the_nodes_take_no_more_than_nine_times_the_calls(make):
    ipuc.compile(make(2))  # the imports
    small, large = (calls(ipuc.compile, make(n)).total_calls for n in (60, 480))
    assert large <= 9 * small


def reshaping(layers):
    """Each layer folds its rows in pairs and unfolds them, by shapes that it works out."""
    nodes = []
    for n in range(layers):
        nodes += [
            node("Shape", f"x{n}", f"shape{n}"),
            node("Mul", f"shape{n} factors", f"wide{n}"),
            node("Div", f"wide{n} divisors", f"paired{n}"),
            node("Reshape", f"x{n} paired{n}", f"pairs{n}"),
            node("MatMul", f"pairs{n} w{n}", f"mixed{n}"),
            node("Reshape", f"mixed{n} shape{n}", f"x{n + 1}"),
        ]
    weights = {f"w{n}": normal(16, 16) for n in range(layers)}
    weights |= {"factors": np.int64([1, 2]), "divisors": np.int64([2, 1])}
    model = make_model(nodes, {"x0": normal(2, 8)}, weights=weights)
    del model.graph.value_info[:]
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    model.graph.output[0].CopyFrom(onnx.ValueInfoProto(name=f"x{layers}"))
    return model


def test_trial_types_are_onnxruntime_s_and_each_kind_of_layer_is_swept_once():
    model = reshaping(5)
    names = [each.output[0] for each in model.graph.node]
    expected = reference(model, {"x0": normal(6, 8)}, names)
    module = load_module(model, Options())
    types = types_at(module, {"x0": (6, 8)})
    results = [op.results[0] for op in module.ops if op.operands and op.results]
    assert [spec_of(types[y]) for y in results] == [
        (expected[name].shape, expected[name].dtype) for name in names
    ]
    counts = calls(types_at, module, {"x0": (6, 8)}).get_stats_profile().func_profiles
    assert counts["after_sweep"].ncalls == "6"


def test_ops_can_be_defined_after_a_compilation_with_samples():
    """A check against a `Protocol` can leave annotations on `ABCMeta`, which xDSL then misreads."""
    ipuc.compile(chain(1), precision="float16", sample_inputs={"x0": normal(1, 64)})

    @irdl_op_definition
    class LaterOp(IRDLOperation):
        name = "mine.later"

    assert LaterOp.create().name == "mine.later"
