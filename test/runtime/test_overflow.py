"""A run raises where `precision=` has pushed a finite value out of range, and only there."""

import warnings

import numpy as np
import onnx.parser
import pytest

import ipuc

from support import assert_same, check_op, make_model, node, normal, reference

HALF = {"precision": "float16", "tiles": 4}
ENGINES = [{"checked": True}, {"engine": "numpy"}, {"engine": "native"}]
on_each_engine = pytest.mark.parametrize("how", ENGINES, ids=["checked", "numpy", "native"])


def parsed(text, **weights):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]> g ' + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in weights.items())
    return model


def raises_at(name):
    message = rf"node '{name}' .*overflow: .*sample_inputs.*float32_nodes"
    return pytest.raises(ipuc.PrecisionOverflowError, match=message)


ONES = np.ones((33, 40), np.float32)
OVERFLOWS = {
    "an input": ([node("MatMul", "x w", "y", name="culprit")], 1e5, {}),
    "a product": ([node("MatMul", "x w", "y", name="culprit")], 6e4, {}),
    "half partials": ([node("MatMul", "x w", "y", name="culprit")], 6e4, {"partials": "float16"}),
    "a square": ([node("Relu", "x", "r"), node("Mul", "r x", "y", name="culprit")], 300, {}),
    "one that a relu hides": (
        [node("Neg", "x", "n"), node("MatMul", "n w", "p", name="culprit"), node("Relu", "p", "y")],
        6e4,
        {},
    ),
    "one that a division hides": (
        [node("MatMul", "x w", "p", name="culprit"), node("Reciprocal", "p", "y")],
        6e4,
        {},
    ),
}


@on_each_engine
@pytest.mark.parametrize(("nodes", "size", "options"), OVERFLOWS.values(), ids=OVERFLOWS)
def test_one_element_that_overflows_is_named(nodes, size, options, how):
    x = np.ones((7, 33), np.float32)
    model = make_model(nodes, {"x": x}, w=ONES * np.float32(0.7))
    exe = ipuc.compile(model, **HALF, **options)
    assert_same(exe.run({"x": x}, **how), reference(model, {"x": x}), 1e-2)
    x[6, 31:] = size
    with raises_at("culprit"):
        exe.run({"x": x}, **how)
    exe.run({"x": x}, check_overflow=False, **how)


@on_each_engine
def test_the_limit_is_that_of_rounding(how):
    model = make_model([node("Relu", "x", "y", name="relu")], {"x": (19,)})
    exe, x = ipuc.compile(model, **HALF), np.zeros(19, np.float32)
    x[18] = np.nextafter(np.float32(65520), 0)
    assert exe.run({"x": x}, **how)["y"][18] == 65504
    x[18] = 65520
    with raises_at("relu"):
        exe.run({"x": x}, **how)
    assert exe.run({"x": x}, check_overflow=False, **how)["y"][18] == np.inf


@on_each_engine
@pytest.mark.parametrize("partials", ["float32", "float16"])
def test_infinities_that_the_model_has_are_results(partials, how):
    x = np.ones((4, 33), np.float32)
    x[:3, 0] = np.inf, -np.inf, np.nan
    model = make_model([node("MatMul", "x w", "y")], {"x": x}, w=ONES * np.float32(0.5))
    y = ipuc.compile(model, partials=partials, **HALF).run({"x": x}, **how)["y"]
    np.testing.assert_array_equal(y, x @ ONES / 2)


@on_each_engine
def test_an_infinity_does_not_excuse_an_overflow_beside_it(how):
    nodes = [node("Relu", "x", "r"), node("Mul", "r x", "y", name="square")]
    with raises_at("square"):
        x = np.float32([np.inf, 6e4, 1])
        ipuc.compile(make_model(nodes, {"x": x}), **HALF).run({"x": x}, **how)


@on_each_engine
def test_the_models_own_float16_and_a_saturated_value_may_overflow(how):
    model = parsed("""(float[2] x) => (float16[2] own, float[2] bent) {
        r = Relu(x)  half = Cast<to = 10>(r)  own = Mul(half, half)
        square = Mul(r, r)  bent = Tanh(square)
    }""")
    found = ipuc.compile(model, **HALF).run({"x": np.float32([300, 0])}, **how)
    assert {k: v.tolist() for k, v in found.items()} == {"own": [np.inf, 0], "bent": [1, 0]}


@pytest.mark.parametrize("op", ["Elu", "Selu", "Celu", "Softplus", "Mish", "Sigmoid", "HardSwish"])
def test_what_an_activation_computes_and_drops_raises_nothing(op):
    x = np.float32([-6e4, -30, -1, 1, 30, 6e4])
    check_op(op, x, tolerance=1e-3, options=HALF)


def block():
    """A residual block whose stream is far above 65504, until a norm scales it back."""
    x, up, down = normal(8, 32), 20 * normal(32, 64), 100 * normal(64, 32)
    text = """(float[8, 32] x) => (float[8, 32] y) {
        [up] inner = MatMul(x, w)  [relu] active = Relu(inner)  [down] outer = MatMul(active, v)
        [sum] stream = Add(x, outer)  [norm] normed = LayerNormalization(stream, gain)
        [last] y = MatMul(normed, u)
    }"""
    model = parsed(text, w=up, v=down, gain=normal(32), u=normal(32, 32))
    for each in model.graph.node:
        scopes = ["", "block", f"block.{each.name}_layer", each.name]
        each.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(scopes))
    return model, x


def test_the_error_names_the_module_also_after_a_save(tmp_path):
    model, x = block()
    ipuc.compile(model, **HALF).save(tmp_path / "m.ipux")
    with pytest.raises(ipuc.ExecutionError, match=r"'down' .* in module 'block.down_layer'"):
        ipuc.load(tmp_path / "m.ipux").run({"x": x})


@pytest.mark.parametrize(
    "options",
    [{}, {"replicas": 2}, {"ipus": 2, "micro_batches": 3}, {"host_nodes": ["relu"]}],
    ids=str,
)
@pytest.mark.parametrize("remedy", ["sample_inputs", "example_inputs", "float32_nodes"])
def test_each_remedy_keeps_only_the_large_values_wide(remedy, options):
    model, x = block()
    copies = [options[key] for key in ("replicas", "micro_batches") if key in options]
    inputs = {"x": np.broadcast_to(x, (*copies, *x.shape))}
    given = {"sample_inputs": inputs, "example_inputs": x, "float32_nodes": ["*.down_*"]}[remedy]
    exe = ipuc.compile(model, **HALF, **options, **{remedy: given})
    expected = np.broadcast_to(reference(model, {"x": x})["y"], (*copies, 8, 32))
    for how in ENGINES:
        assert_same(exe.run(inputs, **how), {"y": expected}, 1e-2)
    assert {"down"} <= set(exe.report()["float32_nodes"]) <= {"down", "sum", "norm"}
    with raises_at("down"):
        ipuc.compile(model, **HALF, **options).run(inputs)


@pytest.mark.filterwarnings("ignore:precision float16 leaves")
@pytest.mark.parametrize("size", [300, 1e-4])
def test_samples_reach_into_a_loop(size):
    text = """(float[2, 2] x) => (float[2, 2] y) <int64 n = {2}> {
        y = Loop(n, , x) <body = b (int64 i, bool c, float[2, 2] v) => (bool d, float[2, 2] u) {
            d = Identity(c)  [square] p = MatMul(v, v)  u = Sqrt(p)
        }>
    }"""
    model, inputs = parsed(text), {"x": np.full((2, 2), size, np.float32)}
    exe = ipuc.compile(model, sample_inputs=inputs, **HALF)
    for how in ENGINES:
        np.testing.assert_allclose(exe.run(inputs, **how)["y"], 2 * size, 1e-2)
    assert exe.report()["float32_nodes"] == ["square"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"float32_nodes": ["dwon"]}, "float32_nodes.*'dwon'.*'down'"),
        ({"float32_nodes": ["down"], "precision": None}, "float32_nodes.* needs precision"),
        ({"sample_inputs": {"x": np.ones(3)}}, "sample_inputs.*'x'.*shape"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(ipuc.InvalidInputError, match=cause):
        ipuc.compile(block()[0], **HALF | options)


@on_each_engine
def test_state_stays_as_it_was(how):
    text = """(float[1, 4] x, int64[1, 1] at, float[3, 4] cache)
        => (float[3, 4] next, float[3, 4] y) {
        next = ScatterND(cache, at, x)  [product] y = MatMul(next, w)
    }"""
    model = parsed(text, w=np.full((4, 4), 0.9, np.float32))
    exe = ipuc.compile(model, state={"cache": "next"}, **HALF)
    exe.run({"x": np.ones((1, 4)), "at": [[0]]}, **how)
    with raises_at("product"):
        exe.run({"x": np.full((1, 4), 6e4), "at": [[1]]}, **how)
    with pytest.raises(ipuc.PrecisionOverflowError, match=r"state 'cache'.*100000.*float32_nodes"):
        exe.set_state({"cache": np.full((3, 4), 1e5)})
    assert exe.state()["cache"].tolist() == [[1] * 4, [0] * 4, [0] * 4]
    exe.set_state({"cache": np.full((3, 4), -np.inf)})
    exe.set_state({"cache": np.full((3, 4), 1e5)}, check_overflow=False)


def test_a_weight_that_would_overflow_is_refused():
    w = normal(4, 4)
    model = make_model([node("Gemm", "x w", "y", transB=1, name="dense")], {"x": (2, 4)}, w=w)
    exe = ipuc.compile(model, constant_weights=False, **HALF)
    with pytest.raises(ipuc.PrecisionOverflowError, match="weight 'w'"):
        exe.set_weights({"w": np.full((4, 4), -1e5)})
    assert_same(exe.weights(), {"w": w})
    with pytest.warns(ipuc.CompileWarning, match="leaves 100%"):
        wide = ipuc.compile(model, constant_weights=False, float32_nodes=["dense"], **HALF)
    wide.set_weights({"w": np.full((4, 4), -1e5)})
    assert (wide.run({"x": np.ones((2, 4))})["y"] == -4e5).all()


def trainer(**options):
    nodes = [node("MatMul", "x w", "p", name="dense"), node("ReduceSum", "p", "loss", keepdims=0)]
    model = make_model(nodes, {"x": (2, 8)}, w=normal(8, 4))
    return ipuc.compile(model, loss="loss", optimizer=ipuc.SGD(0.1), **HALF, **options)


@on_each_engine
@pytest.mark.parametrize(("size", "options"), [(1e5, {}), (1e3, {"loss_scaling": 1e3})])
def test_training_stops_at_an_overflow_that_no_scale_answers(size, options, how):
    exe = trainer(**options)
    before = exe.weights() | exe.optimizer_state()
    with raises_at("dense"):
        exe.run({"x": np.full((2, 8), size)}, **how)
    assert_same(exe.weights() | exe.optimizer_state(), before, 0)


@on_each_engine
def test_dynamic_scaling_that_was_asked_for_skips_the_step(how):
    exe = trainer(loss_scaling=1e3, dynamic_loss_scaling=10)
    before = exe.weights()
    with warnings.catch_warnings(action="error"):
        assert np.isfinite(exe.run({"x": np.full((2, 8), 1e3)}, **how)["loss"])
    with pytest.warns(RuntimeWarning, match="the step is skipped: node 'dense'"):
        exe.run({"x": np.full((2, 8), 1e5)}, **how)
    assert_same(exe.weights(), before, 0)


@on_each_engine
def test_float8_may_saturate_in_a_few_values_only(how):
    x = normal(40, 64)
    model = make_model([node("MatMul", "x w", "y", name="dense")], {"x": x}, w=normal(64, 8))
    options = {"precision": "float8", "target": "c600", "tiles": 6}
    exe = ipuc.compile(model, sample_inputs={"x": x}, **options)
    x[0, :20] = 100
    exe.run({"x": x}, **how)
    x[1] = -100
    with raises_at("dense"):
        exe.run({"x": x}, **how)
    unscaled = ipuc.compile(model, **options)
    assert unscaled.report()["cycles"] == exe.report()["cycles"]
    with pytest.raises(ipuc.InvalidInputError, match=r"cannot run.*sample_inputs"):
        unscaled.run({"x": x}, **how)


@pytest.mark.parametrize("options", [{}, {"precision": "float8", "target": "c600"}], ids=str)
def test_a_bfloat16_model_is_converted(options):
    bfloat16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
    x, w = (normal(*shape).astype(bfloat16) for shape in ((8, 64), (64, 16)))
    text = "(bfloat16[8, 64] x) => (bfloat16[8, 16] y) { p = MatMul(x, w)  y = Relu(p) }"
    exe = ipuc.compile(parsed(text, w=w), sample_inputs={"x": x}, **HALF | options)
    assert "bf16" not in next(line for line in exe.ir("ipu").splitlines() if "ipu.matmul" in line)
    expected = np.maximum(np.float32(x) @ np.float32(w), 0)
    for how in ENGINES:
        y = exe.run({"x": x}, **how)["y"]
        assert y.dtype == bfloat16
        assert_same({"y": np.float32(y)}, {"y": expected}, 0.1 if options else 1e-2)
