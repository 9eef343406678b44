"""Whole programs of JAX and Flax against XLA, and how `ipuc.jax.jit` takes its arguments."""

from functools import partial

import numpy as np
import pytest

import ipuc

from support import RANDOM, ipus_by_node, normal
from support.xla import MARKS, assert_alike, assert_as_xla, ipuc_jax, jax, jit, jnp, lax

pytestmark = MARKS
nn, optax = map(pytest.importorskip, ("flax.linen", "optax"))


class Perceptron(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(10)(nn.relu(nn.Dense(32)(x)))


class Convolutional(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.max_pool(nn.relu(nn.Conv(4, (3, 3))(x)), (2, 2), (2, 2))
        x = nn.avg_pool(nn.relu(nn.Conv(8, (3, 3))(x)), (2, 2), (2, 2))
        return nn.Dense(10)(x.reshape(len(x), -1))


class Transformer(nn.Module):
    width: int = 16
    heads: int = 2

    @nn.compact
    def __call__(self, tokens):
        x = nn.Embed(10, self.width)(tokens)
        for _ in range(2):
            attention = nn.MultiHeadDotProductAttention(self.heads)
            x += attention(nn.LayerNorm()(x), mask=nn.make_causal_mask(tokens))
            x += nn.Dense(self.width)(nn.gelu(nn.Dense(4 * self.width)(nn.LayerNorm()(x))))
        return nn.Dense(10)(nn.LayerNorm()(x))


def training_step(model, optimizer, x):
    """Returns a step, and its arguments."""
    weights = model.init(jax.random.key(0), x)
    labels = RANDOM.integers(0, 10, jax.eval_shape(model.apply, weights, x).shape[:-1])

    def step(weights, state, x, labels):
        def cost(weights):
            scores = model.apply(weights, x)
            return optax.softmax_cross_entropy_with_integer_labels(scores, labels).mean()

        loss, gradients = jax.value_and_grad(cost)(weights)
        updates, state = optimizer.update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state, loss

    return step, weights, optimizer.init(weights), x, labels


def recurrent_gradient():
    def cost(weights, xs):
        def step(h, x):
            return (h := jnp.tanh(h @ weights[0] + x @ weights[1])), h

        return (lax.scan(step, jnp.zeros_like(xs[0]), xs)[1][1:] ** 2).mean()

    return jax.value_and_grad(cost), normal(2, 8, 8) / 3, normal(6, 4, 8)


def draws():
    def function(seed):
        a, b, c, d = jax.random.split(jax.random.key(seed), 4)
        floats = jax.random.normal(a, (32, 32)), jax.random.uniform(b, (32, 32))
        return floats, jax.random.bernoulli(c, 0.3, (64,)), jax.random.randint(d, (64,), 0, 10)

    return function, 7


def indexing():
    def function(x, i):
        total = lax.while_loop(lambda s: s < 50, lambda s: s + jnp.abs(x).sum(), 0.0)
        updated = x.at[i].add(1).at[i, 0].max(0.5), jnp.take_along_axis(x, jnp.argsort(x), 1)
        chosen = lax.cond(x[0, 0] > 0, jnp.sin, jnp.cos, x[i, ::-1].cumsum(1))
        return total, updated, chosen, x.argmax(1), lax.top_k(x, 3), jnp.sort(x, 0)

    return function, normal(8, 6), np.array([0, 7, -1, 3, 3, 20])


PROGRAMS = {
    "perceptron": lambda: training_step(Perceptron(), optax.adam(1e-3, eps=1e-4), normal(8, 16)),
    "convolutional": lambda: training_step(
        Convolutional(), optax.sgd(0.1, 0.9), normal(4, 8, 8, 1)
    ),
    # The bias of the keys has the gradient 0, and so only rounding errors to compare.
    "transformer": lambda: training_step(
        Transformer(),
        optax.chain(optax.sgd(1), optax.stateless(_plus_one)),
        RANDOM.integers(0, 10, (2, 6)),
    ),
    "recurrent": recurrent_gradient,
    "draws": draws,
    "indexing": indexing,
}


def _plus_one(updates, _):
    return jax.tree.map(lambda x: x + 1, updates)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_agrees_with_xla_on_the_tiles(name):
    assert assert_as_xla(*PROGRAMS[name](), tolerance=5e-5, tiles=16)["host_ops"] == []


@pytest.mark.parametrize(
    ("function", "op"),
    [
        (partial(jax.nn.softmax, axis=1), "softmax"),
        (lambda x: nn.LayerNorm().init_with_output(jax.random.key(0), x)[0], "normalise"),
        (
            lambda x: nn.LayerNorm(use_fast_variance=False).init_with_output(jax.random.key(0), x)[
                0
            ],
            "normalise",
        ),
        (lambda x: nn.RMSNorm().init_with_output(jax.random.key(0), x)[0], "normalise"),
        (
            lambda x: (x - x.mean(1, keepdims=True)) / jnp.sqrt(x.var(1, keepdims=True) + 1e-5),
            "normalise",
        ),
        (lambda x: x * lax.rsqrt((x * x).mean(0, keepdims=True) + 1e-5), "normalise"),
        # These look alike, and are something else.
        (lambda x: (x - x.mean(1, keepdims=True)) / jnp.sqrt(x.var(2, keepdims=True) + 1e-5), None),
        (lambda x: x * lax.rsqrt((x * x).mean(1)[None] + 1e-5), None),
        (lambda x: x * lax.rsqrt((x * x).sum(2, keepdims=True) / 3 + 1e-5), None),
        (lambda x: (e := jnp.exp(x - x.max(1, keepdims=True))) / e.sum(1)[:, :, None], None),
    ],
)
def test_softmax_and_the_norms_are_recognised(function, op):
    assert_as_xla(function, x := normal(4, 4, 4) + 1)
    text = jit(function, tiles=4).ir(x, phase="ipu")
    assert [name for name in ("softmax", "normalise") if f"ipu.{name} " in text] == [op] * bool(op)


def test_long_attention_is_cut_into_chunks():
    shapes = [jax.ShapeDtypeStruct((1, 8192, 4, 32), np.float32)] * 3
    assert (
        jit(nn.dot_product_attention).report(*shapes)["memory"]["peak_total_bytes"]
        < 4 * 8192**2 * 4
    )


def test_a_transformer_takes_about_the_cycles_of_its_twin():
    torch = pytest.importorskip("torch")

    class Twin(torch.nn.Module):
        def __init__(self):
            super().__init__()
            gelu = torch.nn.GELU("tanh")
            layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, 0, gelu, 1e-6, True, True)
            self.layers = torch.nn.TransformerEncoder(layer, 2, torch.nn.LayerNorm(256), False)
            self.embed, self.head = torch.nn.Embedding(10, 256), torch.nn.Linear(256, 10)
            for weight in self.parameters():
                torch.nn.init.normal_(weight)

        def forward(self, tokens):
            mask = torch.nn.Transformer.generate_square_subsequent_mask(128)
            return self.head(self.layers(self.embed(tokens), mask, is_causal=True))

    model, tokens = Transformer(256, 4), np.zeros((4, 128), np.int32)
    weights = jax.tree.map(
        lambda x: normal(*x.shape), jax.eval_shape(model.init, jax.random.key(0), tokens)
    )
    twin = ipuc.compile(Twin().eval(), example_inputs=torch.tensor(tokens)).report()["cycles"][
        "total"
    ]
    reports = (
        jit(model.apply).report(weights, tokens),
        jit(partial(model.apply, weights)).report(tokens),
    )
    assert all(report["cycles"]["total"] <= 1.25 * twin for report in reports)


def test_donated_arguments_stay_on_the_chip():
    step, *arguments = PROGRAMS["perceptron"]()
    jitted, expected = jit(step, donate_argnums=0, donate_argnames="state", tiles=4), arguments
    for _ in range(2):
        arguments, expected = (
            [*run(*given)[:2], *given[2:]] for run, given in ((jitted, arguments), (step, expected))
        )
    assert_alike(arguments[:2], expected[:2], 1e-4)
    time = jitted.report()["time"]
    assert (time["bytes_to_device"], time["bytes_to_host"], time["batch"]) == (8 * 17 * 4, 4, 8)


def test_nodes_have_jax_s_scopes_and_the_user_s_lines():
    weights = Perceptron().init(jax.random.key(0), x := normal(2, 4))
    text = jit(Perceptron().apply, tiles=2).ir(weights, x, phase="ipu")
    line = f"test_jax_programs.py:{Perceptron.__call__.__wrapped__.__code__.co_firstlineno + 2}"
    assert '"Perceptron.Dense_1/dot_general"' in text and text.count(line) > 3


def test_arguments_are_as_for_jax():
    traces = []

    def function(tree, n, scale=2.0, *, mode="neg"):
        traces.append(n)
        return {"y": getattr(lax, mode)(tree["x"][:n]) * scale, "none": None, "scale": scale}

    jitted, tree = (
        jit(function, static_argnames=("n", "mode"), tiles=2),
        {"x": normal(4).astype("f2")},
    )
    for args, kwargs in [
        ((2, 3.0), {}),
        ((2, 4.0), {}),
        ((), {"n": 3, "mode": "abs", "scale": 1.0}),
    ]:
        found = jitted(tree, *args, **kwargs)
        assert_alike(found, jax.tree.map(jnp.asarray, function(tree, *args, **kwargs)))
    assert traces == [2, 2, 2, 3, 3] and found["scale"].weak_type
    assert isinstance(jitted.compile(), ipuc.Executable)
    assert_alike(jit(jnp.negative, tiles=2)(np.arange(3.0)), -jnp.arange(3.0))
    with pytest.raises(ipuc.InvalidInputError, match="static"):
        jit(function)(tree, "text")
    with pytest.raises(ipuc.InvalidInputError, match="no data"):
        jit(jnp.negative)(jax.ShapeDtypeStruct((2,), np.float32))


def test_both_of_jax_s_ways_to_count_give_its_numbers():
    jitted = jit(draw := lambda key: jax.random.bits(jax.random.split(key)[1], (5,)), tiles=2)
    for is_partitionable in False, True:
        with jax.threefry_partitionable(is_partitionable):
            assert_alike(jitted(jax.random.key(3)), draw(jax.random.key(3)))


def test_a_changed_setting_of_jax_s_traces_again():
    jitted = jit(lambda n: jax.random.bits(jax.random.key(n), (2,)), tiles=2)
    jitted(1)
    with jax.default_prng_impl("rbg"), pytest.raises(ipuc.UnsupportedError, match="key<rbg>"):
        jitted(1)


def test_a_jitted_function_is_inlined_in_any_trace():
    inner, x = jit(lambda x: jnp.sin(x).sum()), normal(3)
    assert_as_xla(lambda x: jax.grad(inner)(x) + inner(np.ones(2)), x)
    assert_alike(jit(lambda x: ipuc.jit(lambda y: y * 2)(x) + 1)(x), jnp.asarray(2 * x + 1))


def test_a_device_chooses_the_backend():
    assert [x.platform for x in ipuc_jax.devices()] == ["ipu"]
    assert jit(abs, device=ipuc_jax.devices()[0]).backend == "ipu"
    assert jit(lax.lgamma, device=jax.devices("cpu")[0])(3.0) == pytest.approx(np.log(2))
    with pytest.raises(ipuc.InvalidInputError, match="'gpu'"):
        jit(abs, "gpu")


@pytest.mark.parametrize(
    "options", [{"ipus": 2}, {"precision": "float16"}, {"replicas": 2}], ids=str
)
def test_the_compiler_s_options_apply(options, tmp_path):
    model, x = Perceptron(), normal(2, 4, 8)
    function = partial(model.apply, model.init(jax.random.key(0), x))
    jitted = jit(function, tiles=4, **options)
    assert_alike(found := jitted(x), function(x), 5e-3)
    jitted.compile().save(tmp_path / "a.ipux")
    np.testing.assert_array_equal(ipuc.load(tmp_path / "a.ipux").run({"arg0": x})["result0"], found)


def test_a_cut_names_a_scope_of_jax_s():
    weights = Perceptron().init(jax.random.key(0), x := normal(2, 4))
    report = jit(Perceptron().apply, cut=["Perceptron.Dense_0"], tiles=2).report(weights, x)
    ipus = ipus_by_node(report)
    assert [ipus[f"Perceptron.Dense_{n}/dot_general"] for n in (1, 0)] == [0, 1]
    with pytest.raises(ipuc.InvalidInputError, match="`cut`"):
        jit(ipuc.ipu_scope("/device:IPU:1")(jnp.sin))(x)


def test_a_print_runs_each_time(capsys):
    jitted = jit(lambda n: lax.fori_loop(0, n, lambda i, _: jax.debug.print("at {i}", i=i), None))
    jitted(2)
    jitted(1)
    assert capsys.readouterr().out == "at 0\nat 1\nat 0\n"
