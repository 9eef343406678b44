"""Which weights learn, and the warning for those that do not."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import ipuc

from support import reference

pytestmark = pytest.mark.filterwarnings("error::ipuc.CompileWarning")
X = np.float32([1, 2])


def model_of(nodes, weights="", functions=""):
    return onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 21, "local": 1]>
        g (float[2] x) => (float loss) <float[2] a = {{1, 2}}, int64 n = {{2}} {weights}> {{
            h = Mul(x, a) {nodes} loss = ReduceSum<keepdims=0>(y) }} {functions}"""
    )


def loop(step, result="y", start="h"):
    """Two iterations of `step`, which makes `u` of `v` and the body's initializer `w`."""
    return f"""{result} = Loop(n, "", {start}) <body=b (int64 i, bool c, float[2] v)
        => (bool d, float[2] u) <float[2] w = {{3, 4}}> {{ d = Identity(c) {step} }}>"""


def train(model, **options):
    return ipuc.compile(model, tiles=4, loss="loss", optimizer=ipuc.SGD(0.01), **options)


def assert_weights(executable, **expected):
    found = executable.weights()
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, 1e-3)


@pytest.mark.parametrize("options", [{}, {"ipus": 2}, {"precision": "float16"}])
@pytest.mark.parametrize("checked", [False, True])
def test_an_initializer_of_a_loop_is_trained_and_written_back(options, checked):
    executable = train(model_of(loop("u = Mul(v, w)")), **options)
    executable.run({"x": X}, checked)
    # The loss is the sum of x * a * w * w.
    assert_weights(executable, a=[1 - 0.09, 2 - 0.32], w=[3 - 0.06, 4 - 0.32])
    (stored,) = executable.to_onnx().graph.node[1].attribute[0].g.initializer
    np.testing.assert_array_equal(numpy_helper.to_array(stored), executable.weights()["w"])


def test_initializers_of_one_name_in_two_branches_are_two_weights():
    def branch(value):
        return f"b () => (float[2] u) <float[2] w = {{{value}, {value}}}> {{ u = Mul(h, w) }}"

    model = model_of(
        f"""s = ReduceMax<keepdims=0>(x) r = Relu(s) c = Cast<to=9>(r)
        y = If(c) <then_branch={branch(3)}, else_branch={branch(5)}>"""
    )
    executable = train(model)
    executable.run({"x": X})
    weights = {"y/then_branch/w": [2.99, 2.96], "y/else_branch/w": [5, 5]}
    assert_weights(executable, a=[0.97, 1.94], **weights)
    for x, w in zip((X, -X), weights.values(), strict=True):
        loss = reference(executable.to_onnx(), {"x": x})["loss"]
        assert loss == pytest.approx(np.sum(x * [0.97, 1.94] * w))


def test_the_calls_of_a_function_share_the_initializer_of_its_loop():
    function = f"""<domain: "local", opset_import: ["": 21]>
        f (n, p) => (q) {{ {loop("u = Add(v, w)", "q", "p")} }}"""
    executable = train(model_of("t = local.f(n, h) y = local.f(n, t)", functions=function))
    executable.run({"x": X})
    assert_weights(executable, a=[0.99, 1.98], w=[2.96, 3.96])
    (stored,) = executable.to_onnx().functions[0].node[0].attribute[0].g.initializer
    np.testing.assert_allclose(numpy_helper.to_array(stored), [2.96, 3.96])


def test_a_likely_constant_of_a_loop_is_asked_about():
    with pytest.raises(ipuc.InvalidInputError, match="'w': looks like a mask"):
        train(model_of(loop("u = Add(v, w)").replace("{3, 4}", "{0, -1e9}")))


def test_an_initializer_of_a_loop_can_be_frozen_or_asked_for():
    model = model_of(loop("u = Mul(v, w)"))
    assert train(model, frozen=["w"]).weights().keys() == {"a"}
    executable = ipuc.compile(model, tiles=4, loss="loss", gradients=["w*"])
    np.testing.assert_allclose(executable.run({"x": X})["Gradient___w"], [6, 32])


@pytest.mark.parametrize(
    "nodes",
    [
        *(f"t = {op}(w) y = Mul(h, t)" for op in ("Floor", "Ceil", "Round", "Sign", "Hardmax")),
        "i = ArgMax(w) y = Gather(h, i)",
        "m = Less(x, w) y = Where(m, h, x)",
        "i = Cast<to=6>(w) t = Cast<to=1>(i) y = Add(h, t)",
        "y = Neg(h)",
        loop("t = Floor(w) u = Mul(v, t)"),
    ],
)
def test_a_weight_that_no_gradient_reaches_is_named(nodes):
    model = model_of(nodes, "" if "Loop" in nodes else ", float[2] w = {3, 4}")
    with pytest.warns(ipuc.CompileWarning, match=r"no gradient reaches .*: 'w'\. "):
        train(model)
    train(model, frozen=["w"])


def test_a_weight_that_reaches_the_loss_only_in_a_later_iteration_is_not_named():
    body = """b (int64 i, bool c, float[2] p, float[2] q) => (bool d, float[2] r, float[2] s) {
        d = Identity(c) r = Neg(q) s = Mul(p, w) }"""
    train(model_of(f'y, z = Loop(n, "", h, x) <body={body}>', ", float[2] w = {3, 4}"))


def test_a_weight_of_a_type_that_the_tiles_lack_is_named():
    model = model_of("t = Cast<to=1>(w) y = Mul(h, t)", ", double[2] w = {3, 4}")
    with pytest.raises(ipuc.InvalidInputError, match="'w': cannot learn"):
        train(model)
    with pytest.warns(ipuc.CompileWarning, match="cannot hold the type of .*: 'w'"):
        train(model, frozen=[])
    assert train(model, frozen=["w"]).weights().keys() == {"a"}


def test_a_quantised_weight_learns_and_its_scale_stays():
    nodes = "q = QuantizeLinear(w, s) t = DequantizeLinear(q, s) y = Mul(h, t)"
    executable = train(model_of(nodes, ", float[2] w = {3.1, 200}, float s = {0.5}"))
    executable.run({"x": X})
    # The weight counts as [3, 127.5], and its second element is out of range.
    assert_weights(executable, a=[1 - 0.03, 2 - 2.55], w=[3.09, 200])


def test_a_difference_of_equals_does_not_swamp_a_small_gradient():
    model = model_of("d = Sub(h, h) t = Mul(d, k) y = Add(t, h)", ", float k = {1e9}")
    executable = ipuc.compile(model, tiles=4, loss="loss", gradients=["a"])
    np.testing.assert_array_equal(executable.run({"x": X})["Gradient___a"], X)
