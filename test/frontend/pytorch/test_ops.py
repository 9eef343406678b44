"""The table of translations, and a seeded part of PyTorch's own database of operators."""

import math
import random
import re

import numpy as np
import pytest

import ipuc

from support import ROOT
from support.modules import STRICT, F, Function, assert_computes, assert_steps, nn, torch

pytestmark = STRICT
pytest.importorskip("expecttest", reason="PyTorch's database of operators needs it")
table = pytest.importorskip("ipuc.torch_io.table")
pytest.importorskip("ipuc.torch_io.translations")
database = pytest.importorskip("support.pytorch_ops")
manual = pytest.importorskip("generate_pytorch_ops")

LISTED = {
    name: heading
    for heading, names in re.findall(r"## (.*) \(\d+\)\n\n([^#]*)", manual.PAGE.read_text())
    for name in re.findall("`(.*?)`", names)
}
SOME = sorted(random.Random(28).sample(sorted(LISTED), 120))


@pytest.mark.parametrize("name", SOME)
def test_an_op_agrees_where_the_manual_says(name):
    assert manual.HEADINGS[manual.outcomes(name)] == LISTED[name]
    for dtype in (torch.float32, torch.int64):
        if name in database.operators(dtype) and (
            module := database.samples_of(name, 1, dtype=dtype)
        ):
            database.outcome_of(module, checked=(False, True))


def test_each_translation_uses_each_argument_of_its_op():
    pytest.importorskip("transformers.integrations.moe")  # which has an op of its own
    for name, translation in (*table.TRANSLATIONS.items(), *table.SPELLINGS.items()):
        namespace, packet, overload = name.split(".")
        op = getattr(getattr(getattr(torch.ops, namespace), packet), overload)
        assert table.parameters_for(op, translation) is not None


def test_a_translation_that_drops_an_argument_is_an_error():
    def careless(b, x, other, alpha):
        return x + other

    add = torch.ops.aten.add.Tensor
    with pytest.raises(TypeError, match=r"aten\.add\.Tensor does not use alpha"):
        table.parameters_for(add, table.Translation(careless, frozenset(), False))
    assert table.parameters_for(add, table.Translation(careless, frozenset(["alpha"]), False))


def test_only_one_module_uses_pytorchs_private_api():
    private = re.compile(r"\btorch(\.\w+)*\._(?!_)(?!grouped)|from torch\S* import _")
    files = [
        *ROOT.glob("torch_io/**/*.py"),
        *ROOT.glob("*/pytorch*/*.py"),
        ROOT / "evaluator/pytorch.py",
    ]
    assert [x.name for x in files if private.search(x.read_text())] == ["internals.py"]


def test_the_layers_stay_whole():
    class Layers(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.block = (
                nn.Embedding(9, 8),
                nn.TransformerEncoderLayer(8, 2, 8, 0.1, "gelu"),
            )
            norms = nn.BatchNorm1d(2), nn.GroupNorm(1, 2), nn.InstanceNorm1d(2)
            self.rest = nn.Sequential(nn.Conv1d(2, 2, 1), *norms, nn.LogSoftmax(-1), nn.LSTM(8, 2))

        def forward(self, x):
            return self.rest(self.block(self.words(x)))[0]

    exe = ipuc.compile(Layers(), example_inputs=torch.ones(3, 2).long(), tiles=4)
    wanted = "Gather Softmax Gelu Dropout Conv LogSoftmax LSTM"
    norms = (f"{kind}Normalization" for kind in ("Layer", "Batch", "Group", "Instance"))
    assert {*wanted.split(), *norms} <= set(re.findall(r"onnx\.(\w+)", exe.ir("onnx")))
    assert {"aten.linear", "aten.scaled_dot_product_attention"} <= {
        x["op"] for x in exe.report()["ops"]
    }


EDGES = torch.tensor([0.0, -0.0, 1, -1, 8, 1000, 0.1, -120, math.inf, -math.inf, math.nan])
EXACT_AT_THE_EDGES = {
    "angle": lambda x: torch.atan2(x[:, None], x),
    "floor_divide": lambda x: x[:, None] // x[:8],
    "logarithms": lambda x: (x.log2().floor(), x.log10().floor()),
    "logits": lambda x: F.binary_cross_entropy_with_logits(
        x[:8], x[:8].sign().relu(), reduction="none"
    ),
    "clamp": lambda x: (x.clamp(min=0), x.sign(), x.copysign(-x), x.fmax(-x)),
}


@pytest.mark.parametrize("name", EXACT_AT_THE_EDGES)
def test_zeros_infinities_and_powers_give_what_pytorch_gives(name):
    assert_computes(Function(EXACT_AT_THE_EDGES[name]), (EDGES,), tolerance=1e-6)


@pytest.mark.parametrize(
    ("function", "low", "high"),
    [
        (torch.erfc, -3, 9),
        (torch.special.erfcx, -5, 50),
        (torch.erfinv, -0.999999, 0.999999),
        (torch.lgamma, -7.3, 60),
        (torch.digamma, -7.3, 60),
    ],
)
def test_a_series_is_good_to_rounding_throughout(function, low, high):
    x = torch.linspace(low, high, 997)
    found = ipuc.compile(Function(function), example_inputs=x, tiles=4).run({"xs_0": x})["output"]
    crosses_zero = function in (torch.lgamma, torch.digamma)
    np.testing.assert_allclose(found, function(x.double()), 1e-5, 5e-6 * crosses_zero)


def test_a_pool_and_a_loss_keep_the_arguments_that_onnx_lacks():
    def function(x, labels):
        pooled = F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, divisor_override=2)
        return pooled, F.cross_entropy(x[0], labels, x[0, 0, 0].abs(), label_smoothing=0.2)

    assert_computes(Function(function), (torch.randn(1, 2, 6, 6), torch.randint(6, (2, 6))))


@pytest.mark.parametrize("is_bool", [True, False])
@pytest.mark.parametrize("length", [5, 2048])
def test_a_query_that_sees_no_key_gives_zeros_and_takes_no_gradient(is_bool, length):
    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.project = nn.Linear(4, 4)

        def forward(self, x, is_token):
            sees = torch.ones(length, length, dtype=torch.bool).tril() & is_token
            mask = sees if is_bool else torch.where(sees, 0.0, -math.inf)
            y = F.scaled_dot_product_attention(
                self.project(x), x[:, :1], x[:, :1], mask, enable_gqa=True
            )
            return {"loss": (y - 1).square().mean(), "y": y}

    inputs = {"x": torch.randn(1, 2, length, 4), "is_token": torch.arange(length) > 1}
    assert_computes(Attention(), inputs, tiles=32)
    assert_steps(Attention(), inputs, tiles=32)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic", "area"])
@pytest.mark.parametrize("scale", [0.7, 1.05, 2, 2.06])
def test_an_interpolation_is_pytorchs(mode, scale):
    module = Function(lambda x: F.interpolate(x, scale_factor=(scale, 1.5), mode=mode))
    assert_computes(module, (torch.randn(1, 2, 13, 70),))


def test_complex_arithmetic_runs_on_the_tiles():
    class Spectral(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(16, 16)
            self.register_buffer("turns", torch.polar(torch.ones(3, 8), torch.randn(3, 8)))

        def forward(self, x):
            pairs = torch.view_as_complex(self.linear(x).reshape(3, 8, 2))
            x = torch.view_as_real(pairs * self.turns[:3]).flatten(1)
            x = torch.fft.irfft2(torch.fft.rfft2(x).conj() * (1 + 2j), x.shape)
            sizes = torch.stft(x, 8, 2, window=torch.hann_window(8), return_complex=True).abs()
            return sizes.mean() + torch.fft.fft(x, norm="ortho").real.square().mean()

    assert_steps(Spectral(), {"x": torch.randn(3, 16)})


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_module_in_a_narrow_type_keeps_it(dtype):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).to(dtype).eval()
    assert_computes(layer, {"src": torch.randn(2, 5, 8).to(dtype)}, tolerance=3e-2)


DRAWS = {
    "rand": (lambda x: torch.rand_like(x), 0.5, 12**-0.5),
    "uniform": (lambda x: x.clone().uniform_(2, 4), 3, 3**-0.5),
    "normal": (lambda x: torch.normal(x * 4, 3), 1, 3),
    "randint": (lambda x: torch.randint(-2, 3, x.shape), 0, 2**0.5),
    "bernoulli": (torch.bernoulli, 0.25, 0.433),
    "exponential": (lambda x: x.clone().exponential_(2), 0.5, 0.5),
    "dropout2d": (lambda x: F.dropout2d(x.view(40, 100, 1, 1) * 4, 0.2), 1, 0.5),
    "multinomial": (
        lambda x: torch.multinomial(x[:, None] * torch.tensor([3, 0, 1]), 1),
        0.5,
        0.866,
    ),
    "randperm": (lambda x: torch.randperm(len(x)).diff() / len(x), 0, 6**-0.5),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_draw_has_its_mean_and_its_deviation(name):
    (function, mean, deviation), x = DRAWS[name], torch.full((4000,), 0.25)
    exe = ipuc.compile(Function(function), example_inputs=x, tiles=16)
    first, second = (exe.run({"xs_0": x})["output"] for _ in range(2))
    assert (first != second).any()
    assert first.mean() == pytest.approx(mean, abs=deviation / 12)
    assert first.std() == pytest.approx(deviation, rel=0.08)


@pytest.mark.parametrize("size", [1e30, 1e-30])
def test_a_deviation_is_right_where_its_square_leaves_float32(size):
    module = Function(lambda x: (x.std(), *torch.std_mean(x, 1)))
    assert_computes(module, (torch.randn(3, 5) * size,))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, index: F.embedding(index, x),
        lambda x, index: F.embedding_bag(index[None], x),
        lambda x, index: x.index_select(1, index),
        lambda x, index: x.gather(0, index[None]),
        lambda x, index: x.scatter(0, index[None], 1.0),
        lambda x, index: x.index_add(1, index, x[:, :2], alpha=2),
        lambda x, index: x.index_add(0, index.int(), x[:2]),
        lambda x, index: x.index_copy(1, index * torch.tensor([0, 1]), x[:, :2]),
    ],
)
def test_a_negative_index_is_an_error_where_it_is_in_pytorch(function):
    x, index = torch.randn(3, 4), torch.tensor([1, -1])
    exe = assert_computes(Function(function), (x, index.abs()))
    with pytest.raises((IndexError, RuntimeError)):
        function(x, index)
    with pytest.raises(ipuc.ExecutionError, match="index -1 is out of range"):
        exe.run({"xs_0": x, "xs_1": index})
