"""An executable holds its weights once, apart from any file, and frees them when it is dropped."""

import gc
import os
import tracemalloc
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from xdsl.passes import ModulePass

import ipuc

from support import assert_same, make_model, node, normal, reference

W = np.random.default_rng(0).normal(size=(256, 256, 3, 3)).astype(np.float32)
X = np.ones((1, 256, 3, 3), np.float32)
CONV = make_model([node("Conv", "x w", "y")], {"x": X}, w=W)
TILES = {"tiles": 64}


def copies_held(make):
    """The copies of `W` that the result of `make` holds, and those left once it is dropped."""
    make()  # fills the caches, and imports what it needs
    gc.disable()
    tracemalloc.start()
    try:
        kept = make()
        alive = tracemalloc.get_traced_memory()[0]
        del kept
        return round(alive / W.nbytes), round(tracemalloc.get_traced_memory()[0] / W.nbytes)
    finally:
        tracemalloc.stop()
        gc.enable()


def after_runs(executable):
    executable.run({"x": X})
    executable.run({"x": X}, checked=True)
    executable.report()
    return executable


def trained():
    model = make_model([node("Conv", "x w", "y"), node("ReduceMean", "y", "loss")], {"x": X}, w=W)
    return after_runs(ipuc.compile(model, loss="loss", optimizer=ipuc.SGD(0.1), **TILES))


def after_a_failed_run():
    model = make_model([node("Gather", "w i", "y")], {"i": np.array([0])}, w=W)
    executable = ipuc.compile(model, replicas=2, **TILES)
    try:
        executable.run({"i": [[0], [999]]})
    except ipuc.ExecutionError:
        return executable
    raise AssertionError("the index is out of range")


def jitted(backend):
    function = ipuc.jit(lambda x: x @ (W.reshape(-1, 256) + 1), backend, **TILES)
    function(X.reshape(1, -1))
    return function


def prepared():
    model = ipuc.backend.prepare(CONV, **TILES)
    model.run(X)
    return model


MAKERS = {
    "constants": lambda: after_runs(ipuc.compile(CONV, **TILES)),
    "training": trained,
    "host": lambda: after_runs(ipuc.compile(CONV, host_nodes=["Conv_y"], **TILES)),
    "failure": after_a_failed_run,
    "jit": lambda: jitted("ipu"),
    "jit on the host": lambda: jitted("cpu"),
    "backend": prepared,
}


@pytest.mark.parametrize("case", MAKERS)
def test_dropping_frees_the_weights_without_the_collector(case):
    alive, left = copies_held(MAKERS[case])
    assert alive >= 1 and left == 0


def test_settable_weights_are_held_and_saved_once(tmp_path):
    def compiled():
        return after_runs(ipuc.compile(CONV, constant_weights=False, **TILES))

    assert copies_held(compiled) == (1, 0)
    compiled().save(path := tmp_path / "p.ipux")
    assert round(path.stat().st_size / W.nbytes) == 1
    assert copies_held(lambda: after_runs(ipuc.load(path))) == (1, 0)
    assert ipuc.compile(CONV, **TILES)._variants.model._skeleton.ByteSize() < 1000


def test_a_module_that_a_pass_kept_outlives_the_executable():
    seen = []

    @dataclass(frozen=True)
    class Keep(ModulePass):
        name = "keep"

        def apply(self, ctx, op):
            seen.append(op)

    pipeline = ipuc.pipeline().insert_after("vertex-allocate", Keep)
    ipuc.compile(make_model([node("Relu", "x", "y")], {"x": (2,)}), tiles=4, pipeline=pipeline)
    assert "vertex.output" in str(seen[0])


def model_with_tensors_everywhere():
    def constant(name):
        return node("Constant", "", name, value=numpy_helper.from_array(normal(300)))

    output = [helper.make_tensor_value_info("b", TensorProto.FLOAT, [300])]
    inner = [numpy_helper.from_array(normal(300), "inner")]
    then = helper.make_graph([node("Neg", "inner", "b")], "then", [], output, inner)
    otherwise = helper.make_graph([constant("b")], "else", [], output)
    nodes = [
        constant("c"),
        node("If", "p", "chosen", then_branch=then, else_branch=otherwise),
        node("Transpose", "w", "folded"),
        node("MatMul", "x folded", "h"),
        node("Sum", "h c chosen listed small", "y"),
    ]
    weights = {"w": normal(300, 64), "small": normal(1), "packed": np.ones(4097, ml_dtypes.int4)}
    model = make_model(nodes, {"x": (1, 64), "p": np.array(True)}, weights=weights)
    listed = helper.make_tensor("listed", TensorProto.FLOAT, [300], normal(300))
    model.graph.initializer.append(listed)
    return model


@pytest.mark.parametrize("form", ["proto", "file", "external"])
@pytest.mark.parametrize("constant_weights", [True, False])
def test_the_model_is_the_one_that_was_compiled(form, constant_weights, tmp_path):
    source = model_with_tensors_everywhere()
    inputs = {"x": normal(1, 64), "p": np.array(True)}
    results = reference(source, inputs)
    expected = onnx.ModelProto.FromString(source.SerializeToString())
    if form != "proto":
        external = {"save_as_external_data": True, "size_threshold": 0, "convert_attribute": True}
        onnx.save(source, path := tmp_path / "m.onnx", **external if form == "external" else {})
        source, expected = path, onnx.load(path)
    executable = ipuc.compile(source, tiles=8, constant_weights=constant_weights)
    if form == "proto":
        source.Clear()
    for file in tmp_path.iterdir():
        with file.open("r+b") as opened:
            opened.write(bytes(file.stat().st_size))
        os.remove(file)
    for checked in (False, True):
        assert_same(executable.run(inputs, checked), results)
    if constant_weights:
        assert executable.to_onnx() == expected
    assert_same(reference(executable.to_onnx(), inputs), results)
