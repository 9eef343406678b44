"""Modules and their exports, against eager PyTorch."""

import copy
import io
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import ipuc

torch = pytest.importorskip("torch", reason="PyTorch is absent: install the extra 'torch'")
pytest.importorskip("onnxscript", reason="onnxscript is absent: install the extra 'torch'")
nn, F = torch.nn, torch.nn.functional

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning:torch", "ignore::FutureWarning"),
    pytest.mark.filterwarnings("error::ipuc.CompileWarning"),
]


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(12, 8, padding_idx=0)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
        self.head = nn.Linear(8, 12, bias=False)
        self.head.weight = self.embedding.weight
        self.layer.linear1.requires_grad_(False)
        self.register_buffer("positions", torch.randn(5, 8))

    def forward(self, tokens, labels):
        hidden = self.layer(self.embedding(tokens) + self.positions)
        return F.cross_entropy(self.head(hidden).flatten(0, 1), labels.flatten())

    @staticmethod
    def batch():
        return {"tokens": torch.randint(12, (4, 5)), "labels": torch.randint(12, (4, 5))}


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(1, 4, 3).requires_grad_(False)
        self.first, self.second = (nn.Conv2d(4, 4, 3, padding=1, bias=False) for _ in range(2))
        self.second.weight = self.first.weight
        self.norm = nn.BatchNorm2d(4)
        self.head = nn.Linear(4, 3)

    def forward(self, X, target):
        hidden = self.second(self.norm(self.first(self.stem(X))).relu())
        return ((self.head(hidden.mean((2, 3))) - target) ** 2).mean()

    @staticmethod
    def batch():
        return {"X": torch.randn(2, 1, 5, 5), "target": torch.randn(2, 3)}


class Lambda(nn.Module):
    """A linear layer, and a function of it and an input."""

    def __init__(self, function):
        super().__init__()
        self.linear, self.function = nn.Linear(4, 4), function

    def forward(self, x):
        return self.function(self.linear, x)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def learning(module):
    return {name for name, weight in module.named_parameters() if weight.requires_grad}


def assert_follows(exe, module, steps):
    """Trains `module` in PyTorch beside `exe`."""
    optimizer = torch.optim.Adam(module.parameters(), 0.01)
    for _ in range(steps):
        batch = module.batch()
        optimizer.zero_grad()
        (loss := module(**batch)).backward()
        optimizer.step()
        (ours,) = exe.run(batch).values()
        np.testing.assert_allclose(ours, loss.item(), rtol=1e-4)


@pytest.mark.parametrize("kind", [Transformer, Convolutional])
def test_training_follows_pytorch(kind, tmp_path):
    module = kind()
    reference = copy.deepcopy(module)
    inputs = tuple(kind.batch().values())
    exe = ipuc.compile(module, example_inputs=inputs, optimizer=ipuc.Adam(0.01), tiles=8)
    assert list(exe.outputs) == ["loss"]
    assert set(exe.report()["trained"]) == learning(module)
    assert_follows(exe, reference, 30)
    exe.save(tmp_path / "step.ipux")
    exe = ipuc.load(tmp_path / "step.ipux")
    exe.copy_weights_to(module)

    for name, expected in reference.state_dict().items():
        # A key's bias has no gradient but rounding, which Adam turns into whole steps.
        if not name.endswith(("in_proj_bias", "num_batches_tracked")):
            torch.testing.assert_close(module.state_dict()[name], expected, atol=1e-4, rtol=1e-4)
    batch = kind.batch()
    loss = exe.run(batch, checked=True)["loss"]
    np.testing.assert_allclose(loss, reference(**batch).item(), rtol=1e-4)
    with pytest.raises(ipuc.InvalidInputError, match="the module has no weight"):
        exe.copy_weights_to(nn.Linear(2, 2))


@pytest.mark.parametrize("kind", [Transformer, Convolutional])
def test_a_default_export_trains_no_constant(kind):
    module = kind().eval()
    batch = kind.batch()
    program = torch.onnx.export(module, kwargs=batch, input_names=[*batch], output_names=["loss"])
    model, options = program.model_proto, {"optimizer": ipuc.Adam(0.01), "tiles": 8}
    with pytest.warns(ipuc.CompileWarning, match="merged or folded away.*optimize=False"):
        exe = ipuc.compile(model, loss="loss", **options)
    trained = set(exe.report()["trained"])
    shapes = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    assert trained and "positions" not in trained
    # The others are matrices that the exporter transposed.
    assert all(len(shapes[name]) == 2 for name in trained - module.state_dict().keys())
    assert all(np.isfinite(exe.run(kind.batch())["loss"]) for _ in range(5))

    # The program, unlike its file, still has what the exporter lost.
    exe = ipuc.compile(program, **options)
    assert set(exe.report()["trained"]) == learning(module)
    assert_follows(exe, module, 3)


def test_an_unoptimised_export_warns_only_of_its_batch_norm():
    inputs = tuple(Convolutional.batch().values())
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(Convolutional(), inputs, output_names=["loss"], optimize=False)
    with pytest.warns(ipuc.CompileWarning, match="norm.running_mean.*as in eval") as caught:
        ipuc.compile(program.model_proto, loss="loss", optimizer=ipuc.SGD(0.1), tiles=4)
    assert len(caught) == 1


def test_patterns_match_each_name_of_a_tied_weight():
    module, batch = Transformer(), Transformer.batch()
    optimizer = ipuc.SGD(1, overrides={"head.*": {"learning_rate": 0.25}})
    exe = ipuc.compile(
        module,
        example_inputs=batch,
        optimizer=optimizer,
        trained=["head.*", "*.linear*"],
        frozen=["*.bias"],
        tiles=4,
    )
    assert exe.report()["trained"] == ["embedding.weight", "layer.linear2.weight"]
    exe.set_learning_rate(0.5)
    exe.run(batch)
    module(**batch).backward()
    for name, rate in ("embedding.weight", 0.25), ("layer.linear2.weight", 0.5):
        weight = module.get_parameter(name)
        expected = (weight - rate * weight.grad).detach()
        np.testing.assert_allclose(exe.weights()[name], expected, atol=1e-5)


@pytest.mark.parametrize("folds", [True, False])
def test_the_buffers_of_the_older_exporter_are_asked_about_and_its_layers_are_not(folds):
    class Buffered(nn.Module):
        def __init__(self):
            super().__init__()
            layers = nn.Conv1d(4, 4, 1), nn.GroupNorm(2, 4), nn.PReLU(4), nn.LayerNorm(4)
            self.layers = nn.Sequential(*layers, nn.Linear(4, 4), nn.Linear(4, 4, bias=False))
            for name in ("filters", "turned", "bias"):
                self.register_buffer(name, torch.randn(4, 4))
            self.register_buffer("shift", torch.zeros(4))  # equal to the layer norm's bias

        def forward(self, x):
            return (self.layers(x) @ self.filters @ self.turned.T + self.bias - self.shift).sum()

    file, x = io.BytesIO(), torch.ones(1, 4, 4)
    settings = {"dynamo": False, "do_constant_folding": folds, "output_names": ["loss"]}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(Buffered(), (x,), file, **settings)
    with (
        pytest.warns(ipuc.CompileWarning, match="merged .*'layers.3.bias'"),
        pytest.raises(ipuc.InvalidInputError, match="may be a buffer") as caught,
    ):
        ipuc.compile(file.getvalue(), loss="loss", optimizer=ipuc.SGD(1), tiles=4)
    names = re.findall(r"'(\S+?)(?:_\d+)?'", str(caught.value).splitlines()[1])
    turned = "onnx::MatMul" if folds else "turned"
    assert names == sorted(["bias", "filters", "shift", turned])


def test_gradients_stop_where_pytorch_stops_them():
    def function(linear, x):
        with torch.no_grad():
            target = linear(x * 2)
        y = linear(x)
        return {"loss": ((y - target) * y.detach()).sum(), "halves": y.chunk(2, 1)}

    module, x = Lambda(function), torch.randn(3, 4)
    program = torch.export.export(module, (x,))
    before = str(program.graph)
    exe = ipuc.compile(program, loss="loss", gradients=["linear.weight"], tiles=4)
    assert str(program.graph) == before
    results = exe.run({"x": x}, checked=True)
    module(x)["loss"].backward()
    assert {"loss", "halves_0", "halves_1"} < results.keys()
    gradient = results["Gradient___linear.weight"]
    np.testing.assert_allclose(gradient, module.linear.weight.grad, atol=1e-5)
    with pytest.warns(ipuc.CompileWarning, match="lost its no_grad"):
        ipuc.compile(program.run_decompositions({}), optimizer=ipuc.SGD(1), tiles=4)


def test_attention_drops_out():
    module = Lambda(lambda _, x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.5))
    exe = ipuc.compile(module, example_inputs=torch.ones(1, 1, 1, 4), tiles=4)
    seen = {exe.run({"x": torch.ones(1, 1, 1, 4)})["output"].max() for _ in range(20)}
    assert seen == {0, 2}


def test_one_tensor_may_be_the_example_of_two_inputs():
    module, batch = Transformer().eval(), Transformer.batch()
    exe = ipuc.compile(module, example_inputs=dict.fromkeys(batch, batch["tokens"]), tiles=4)
    np.testing.assert_allclose(exe.run(batch)["output"], module(**batch).item(), rtol=1e-5)
    assert not exe.report()["host_ops"]


def test_errors_name_their_cause():
    x = torch.ones(4)
    with pytest.raises(ipuc.InvalidInputError, match="needs example_inputs"):
        ipuc.compile(nn.ReLU())
    with pytest.raises(ipuc.InvalidInputError, match=r"are for a torch\.nn\.Module"):
        ipuc.compile("model.onnx", example_inputs=(x,))
    with pytest.raises(ipuc.InvalidInputError, match=r"'output_1'.*name one of them in loss"):
        ipuc.compile(Lambda(lambda f, x: (f(x), -x)), example_inputs=x, optimizer=ipuc.SGD(1))
    with pytest.raises(ipuc.UnsupportedError, match="PyTorch cannot export the model"):
        ipuc.compile(nn.Linear(3, 3), example_inputs=x)


def test_torch_compile_follows_new_shapes_and_weights():
    module = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.GELU()).eval()
    compiled = torch.compile(module, backend="ipuc", options={"tiles": 4})
    for rows in (2, 5, 5):
        x = torch.randn(rows, 4)
        nn.init.normal_(module[0].weight)
        torch.testing.assert_close(compiled(x), module(x))
    with pytest.raises(ipuc.UnsupportedError, match="for inference"):
        compiled(x).sum().backward()
    module.train()
    with pytest.raises(ipuc.UnsupportedError, match="in place"):
        compiled(x)


def test_torch_compile_returns_numbers_too():
    compiled = torch.compile(lambda x: (x * 2, len(x)), backend="ipuc", dynamic=True)
    doubled, length = compiled(torch.ones(3))
    assert (doubled.tolist(), length) == ([2, 2, 2], 3)


def test_the_manual_runs():
    page = (Path(__file__).parents[3] / "docs/pytorch.md").read_text()
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
    inputs = names["x"], names["y"]
    torch.testing.assert_close(names["compiled"](*inputs), names["module"](*inputs))


@pytest.mark.parametrize("options", [{"dims": {"batch": 4}}, {"shapes": {"x": (4, 3)}}], ids=str)
def test_a_larger_batch_mixes_its_samples_as_the_module_does(options):
    class Centred(torch.nn.Module):
        def forward(self, x):
            return x - x.mean(0, keepdim=True)

    x = torch.randn(4, 3)
    exe = ipuc.compile(Centred(), example_inputs=x[:1], tiles=4, **options)
    np.testing.assert_allclose(exe.run({"x": x})["output"], Centred()(x), atol=1e-6)


def test_the_example_inputs_show_what_would_overflow_float16():
    layers = torch.nn.Linear(8, 8), torch.nn.LayerNorm(8), torch.nn.Linear(8, 16)
    module, x = torch.nn.Sequential(*layers).eval(), 1e6 * torch.randn(4, 8)
    exe = ipuc.compile(module, example_inputs=x, precision="float16", tiles=4)
    expected = module(x).detach()
    for checked in (False, True):
        np.testing.assert_allclose(exe.run({"input": x}, checked)["output"], expected, atol=1e-2)
