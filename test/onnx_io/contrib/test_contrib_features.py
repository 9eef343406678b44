"""Contrib ops where they meet training, float16, the host, saving and open shapes."""

import numpy as np
import pytest

import ipuc
import ipuc.backend

from support import assert_same, check_model, make_model, node, normal, reference


def contrib(op, inputs, outputs, **attributes):
    return node(op, inputs, outputs, op, domain="com.microsoft", **attributes)


def block(shape=(2, 4, 16), before=(), source="x"):
    """A decoder's block over a whole prompt, its inputs, and its weights."""
    nodes = [
        *before,
        node("Shape", source, "length", start=1, end=2),
        node("Cast", "length", "total", to=6),
        contrib("Attention", f"{source} w b ends", "a", num_heads=2, unidirectional=1),
        contrib("SkipLayerNormalization", f"a {source} gamma", "n"),
        node("Sub", "ends one", "last"),
        contrib(
            "GroupQueryAttention",
            ["n", "a", "n", "", "", "last", "total", "cos", "sin"],
            "g key value",
            num_heads=1,
            kv_num_heads=1,
            do_rotary=1,
        ),
        contrib("FastGelu", "g gamma", "y"),
    ]
    feeds = {"x": normal(2, 4, 16), "ends": np.int32([4, 2])}
    weights = {"w": normal(16, 48) / 4, "b": normal(48), "gamma": normal(16), "one": np.int32(1)}
    weights |= {"cos": normal(6, 8), "sin": normal(6, 8)}
    return make_model(nodes, feeds | {"x": shape}, weights=weights), feeds


def test_gradients_agree_with_differences_of_onnxruntime():
    model, feeds = block()
    model.graph.node.append(node("ReduceMean", "y", "loss", keepdims=0))
    model.graph.output[0].name = "loss"
    model.graph.output[0].ClearField("type")
    executable = ipuc.compile(model, tiles=8, loss="loss", gradients=["x"], host_fallback=False)
    (gradient,) = (value for name, value in executable.run(feeds).items() if name != "loss")
    step = np.sign(gradient) * np.float32(1e-3)
    high, low = (reference(model, feeds | {"x": feeds["x"] + s})["loss"] for s in (step, -step))
    assert (gradient * step).sum() == pytest.approx((high - low) / 2, rel=1e-2)


def test_float16_and_two_ipus_survive_saving(tmp_path):
    model, feeds = block()
    check_model(model, feeds, 1e-2, tiles=8, ipus=2, precision="float16").save(tmp_path / "m.ipux")
    assert_same(ipuc.load(tmp_path / "m.ipux").run(feeds), reference(model, feeds), 1e-2)


def test_a_node_can_be_pinned_to_the_host():
    executable = check_model(*block(), tiles=8, host_nodes=["GroupQueryAttention", "Attention"])
    assert {op["op"] for op in executable.report()["host_ops"]} == {
        "GroupQueryAttention",
        "Attention",
    }


def test_a_length_that_only_the_run_knows():
    model, feeds = block(before=[node("Compress", "x keep", "kept", axis=1)], source="kept")
    feeds |= {"keep": np.array([True, False, True, True]), "ends": np.int32([3, 2])}
    model.graph.input.append(make_model([node("Not", "keep", "z")], feeds).graph.input[-1])
    with pytest.warns(ipuc.CompileWarning, match="on the host"):
        check_model(model, feeds, tiles=8, host_fallback=True)


@pytest.mark.parametrize("shape", [("batch", "length", 16), ("batch", "length", "width")])
def test_open_shapes_are_compatible(shape):
    model, feeds = block(shape)
    assert ipuc.backend.is_compatible(model)
    check_model(model, feeds, tiles=8, shapes={"x": (2, 4, 16)})
