"""Gradients and optimizers through `ipuc.compile`, against their formulas in numpy."""

from dataclasses import fields, replace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import ipuc
from ipuc.passes.optimizers import OPTIMIZERS

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def model_of(text, **weights):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21]>' + text)
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    return model


X, W, B = normal(10, 4, 3), normal(3, 2), normal(2)
LINEAR = model_of(
    """g (float[4,3] x) => (float[4,2] y) {
        h = MatMul(x, w)  y = Add(h, b)  loss = ReduceSumSquare<keepdims=0>(y) }""",
    w=W,
    b=B,
)


def linear_gradients(x, weights):
    dy = 2 * (x @ weights["w"] + weights["b"])
    return {"w": x.T @ dy, "b": dy.sum(0), "h": dy, "x": dy @ weights["w"].T}


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def sgd(o, w, g, state, t):
    g = g + o.weight_decay * w
    share = 1 - o.dampening if t > 1 or o.dampen_first_step else 1
    v = state["v"] = o.momentum * state.get("v", 0) + share * g
    return w - o.learning_rate * (g + o.momentum * v if o.nesterov else v)


def adam(o, w, g, state, t):
    g = g if o.decoupled else g + o.weight_decay * w
    m = state["m"] = o.beta1 * state.get("m", 0) + (1 - o.beta1) * g
    v = state["v"] = o.beta2 * state.get("v", 0) + (1 - o.beta2) * g * g
    u = m / (1 - o.beta1**t) / (np.sqrt(v / (1 - o.beta2**t)) + o.epsilon)
    u = u + o.weight_decay * w if o.decoupled else u
    if isinstance(o, ipuc.Lamb):
        u = u * min(np.linalg.norm(w), o.max_weight_norm) / np.linalg.norm(u)
    return w - o.learning_rate * u


@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        (ipuc.SGD(0.01), {}),
        (ipuc.SGD(0.01, 0.9, 0.2, 0.1), {"loss_scaling": 64}),
        (ipuc.SGD(0.01, 0.9, 0.2, dampen_first_step=True), {"inplace": False}),
        (ipuc.SGD(0.01, 0.9, nesterov=True, clip_norm=[(None, 12)]), {}),
        (ipuc.SGD(0.01, 0.5), {"accumulation": 2}),
        (ipuc.SGD(0.01), {"accumulation": 3, "accumulation_reduction": "sum"}),
        (ipuc.Adam(0.05, weight_decay=0.3), {}),
        (ipuc.AdamW(0.05, weight_decay=0.3), {"accumulation": 2}),
        (ipuc.Lamb(0.05, weight_decay=0.1, max_weight_norm=1.5), {}),
    ],
)
def test_ten_runs_follow_the_formula(optimizer, options):
    exe = ipuc.compile(LINEAR, loss="loss", optimizer=optimizer, **options)
    every = options.get("accumulation", 1)
    combine = np.sum if "accumulation_reduction" in options else np.mean
    formula = sgd if isinstance(optimizer, ipuc.SGD) else adam
    weights, state, seen = {"w": W.astype(float), "b": B.astype(float)}, {"w": {}, "b": {}}, []
    for run, x in enumerate(X, 1):
        assert exe.run({"x": x}, checked=run % 4 < 2).keys() == {"y", "loss"}
        seen.append(linear_gradients(x, weights))
        if run % every == 0:
            g = {name: combine([s[name] for s in seen[-every:]], 0) for name in weights}
            for _, limit in optimizer.clip_norm:
                norm = np.sqrt(sum((v**2).sum() for v in g.values()))
                g = {name: v * min(1, limit / norm) for name, v in g.items()}
            for name, w in weights.items():
                weights[name] = formula(optimizer, w, g[name], state[name], run // every)
        assert exe.weights().keys() == weights.keys()
        for name, value in exe.weights().items():
            close(value, weights[name])


@pytest.mark.parametrize("checked", [False, True])
def test_gradients_of_inputs_weights_and_inner_tensors(checked):
    exe = ipuc.compile(LINEAR, loss="loss", gradients=["x", "w", "b", "h"], loss_scaling=8)
    found = exe.run({"x": X[0]}, checked)
    for name, expected in linear_gradients(X[0], {"w": W, "b": B}).items():
        close(found["Gradient___" + name], expected)
    assert exe.unreached_gradients == set()


def test_a_gradient_that_the_loss_does_not_reach_is_zeros():
    model = model_of("g (float[2] x, float[2] z) => (float[2] y) { y = Neg(z) l = ReduceSum(x) }")
    exe = ipuc.compile(model, loss="l", gradients=["x", "z", "y"])
    assert exe.unreached_gradients == {"z", "y"}
    close(exe.run({"x": B, "z": B})["Gradient___z"], [0, 0])


def test_equal_initializers_diverge_and_a_tied_one_sums():
    text = """g (float[2] x) => (float l) {
        p = Mul(x, a)  q = Mul(t, t)  r = Mul(t, x)  s = Sum(p, b, q, r)
        l = ReduceSum<keepdims=0>(s) }"""
    exe = ipuc.compile(model_of(text, a=B, b=B, t=B), loss="l", optimizer=ipuc.SGD(1))
    x = np.float32([2, 3])
    exe.run({"x": x}, checked=True)
    for name, gradient in {"a": x, "b": 1, "t": 2 * B + x}.items():
        close(exe.weights()[name], B - gradient)


@pytest.mark.parametrize("training", [0, 1])
def test_a_conv_and_its_batch_norm_both_train(training):
    text = f"""g (float[4,2,3,3] x, float[4,3,3,3] t) => (float l) {{
        c = Conv(x, w)
        y{", m1, v1" * training} = BatchNormalization<training_mode={training}>(c, s, b, m, v)
        p = Mul(y, t)  l = ReduceSum<keepdims=0>(p) }}"""
    start = {"w": normal(3, 2, 1, 1), "s": normal(3), "b": normal(3), "m": normal(3)}
    start["v"] = np.float32([1, 2, 3])
    x, t = normal(4, 2, 3, 3), normal(4, 3, 3, 3)
    exe = ipuc.compile(model_of(text, **start), loss="l", optimizer=ipuc.SGD(0.1))
    exe.run({"x": x, "t": t}, checked=True)

    axes, column = (0, 2, 3), (3, 1, 1)
    c = np.einsum("nihw,oi->nohw", x.astype(float), start["w"][..., 0, 0])
    mean, variance = (c.mean(axes), c.var(axes)) if training else (start["m"], start["v"])
    spread = np.sqrt(variance + 1e-5).reshape(column)
    unit, back = (c - mean.reshape(column)) / spread, t
    if training:
        back = t - t.mean(axes, keepdims=True) - unit * (t * unit).mean(axes, keepdims=True)
    dw = np.einsum("nohw,nihw->oi", back * start["s"].reshape(column) / spread, x)
    gradients = {"w": dw[..., None, None], "s": (t * unit).sum(axes), "b": t.sum(axes)}
    expected = {name: start[name] - 0.1 * g for name, g in gradients.items()}
    if training:
        expected |= {"m": 0.9 * start["m"] + 0.1 * mean, "v": 0.9 * start["v"] + 0.1 * variance}
    assert exe.weights().keys() == expected.keys()
    for name, value in exe.weights().items():
        close(value, expected[name])


def test_numbers_change_without_compiling():
    optimizer = ipuc.SGD(1, overrides={"b": {"learning_rate": 0.5}})
    exe = ipuc.compile(LINEAR, loss="loss", optimizer=optimizer)
    exe.set_learning_rate(0.25)
    exe.run({"x": X[0]})
    g = linear_gradients(X[0], {"w": W, "b": B})
    close(exe.weights()["w"], W - 0.25 * g["w"])
    close(exe.weights()["b"], B - 0.5 * g["b"])
    for other in (ipuc.Adam(), ipuc.SGD(1, 0.9), ipuc.SGD(1, overrides={"w": {"dampening": 1}})):
        with pytest.raises(ipuc.Error, match="needs a new compilation"):
            exe.set_optimizer(other)


def test_the_settings_of_an_optimizer_take_patterns(tmp_path):
    def sgd(rate, limit):
        overrides = {"b": {"learning_rate": rate}, "*": {"learning_rate": 1, "weight_decay": 0.5}}
        return ipuc.SGD(9, overrides=overrides, clip_norm=[(["w*"], limit)])

    ipuc.compile(LINEAR, loss="loss", optimizer=sgd(1, 1), gradients=["*"]).save(tmp_path / "p")
    exe = ipuc.load(tmp_path / "p")
    exe.set_optimizer(sgd(0.25, 2))
    found, g = exe.run({"x": X[0]}), linear_gradients(X[0], {"w": W, "b": B})
    assert found.keys() == {"y", "loss", "Gradient___w", "Gradient___b"}
    close(exe.weights()["w"], 0.5 * W - 2 * g["w"] / np.linalg.norm(g["w"]))
    close(exe.weights()["b"], B - 0.25 * (g["b"] + 0.5 * B))


@pytest.mark.parametrize("kind", OPTIMIZERS.values())
def test_each_argument_of_an_optimizer_takes_none_and_refuses_nonsense(kind):
    plain = kind(0.5)
    for name in (each.name for each in fields(kind)):
        if name != "learning_rate":
            assert replace(plain, **{name: None}) == plain
        for bad in (-1, np.nan, np.inf, 1e39, 10**400, "1", [1], {"w": "1"}, 1j, np.array(2)):
            with pytest.raises(ipuc.InvalidInputError, match=name):
                replace(plain, **{name: bad})
    assert kind(0.5, overrides={"w": {"weight_decay": None}}).overrides == {"w": {}}


def test_a_rate_that_is_none_and_a_beta_that_rounds_to_one():
    assert ipuc.Adam(None) == ipuc.Adam()
    with pytest.raises(ipuc.InvalidInputError, match="learning_rate has no default"):
        ipuc.SGD(None)
    with pytest.raises(ipuc.InvalidInputError, match=r"beta2 must be .* \[0, 1\)"):
        ipuc.Adam(beta2=1 - 1e-9)


def test_the_saved_model_has_the_trained_weights(tmp_path):
    exe = ipuc.compile(LINEAR, loss="loss", optimizer="adam:0.1", frozen=["b"])
    exe.run({"x": X[0]})
    exe.save_onnx(path := tmp_path / "trained.onnx")
    (y,) = onnxruntime.InferenceSession(path).run(None, {"x": X[1]})
    close(y, X[1] @ (W - 0.1 * np.sign(linear_gradients(X[0], {"w": W, "b": B})["w"])) + B)


def test_weights_are_settable_but_not_those_that_decide_a_shape():
    text = 'g (float[2] x) => (float[4] y) { p = Mul(x, w)  y = Resize(p, "", s) }'
    exe = ipuc.compile(model_of(text, w=B, s=np.float32([2])), constant_weights=False)
    assert exe.weights().keys() == {"w"}
    exe.set_weights({"w": np.float32([1, 2])})
    close(exe.run({"x": np.float32([3, 4])})["y"], [3, 3, 8, 8])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "sgd:1"}, "needs loss"),
        ({"loss": "y", "gradients": ["x"]}, "one element"),
        ({"loss": "loss", "gradients": ["q"]}, "no tensor 'q'"),
        ({"loss": "loss", "optimizer": "sgd:-1"}, "learning_rate must be"),
        ({"loss": "loss", "optimizer": "sgd:1", "frozen": ["w", "b"]}, "no weight"),
        ({"loss": "loss", "optimizer": ipuc.SGD(1, clip_norm=[(["q"], 1)])}, "names 'q'"),
        ({"loss": "loss", "optimizer": ipuc.SGD(1, overrides={"q*": {}})}, r"names 'q\*'"),
        ({"loss": "loss", "optimizer": ipuc.SGD(1, half_state=["v"])}, "half_state takes"),
        ({"loss": "loss", "optimizer": "sgd:1", "trained": ["q*"]}, "no trainable weight"),
        ({"loss": "loss", "gradients": ["q*"]}, "no weight"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ipuc.Error, match=message):
        ipuc.compile(LINEAR, **options)
