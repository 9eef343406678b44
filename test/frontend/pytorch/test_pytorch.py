"""Modules and their exports, against eager PyTorch."""

import copy
import io
import re
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import ipuc

from support.modules import STRICT, F, Lambda, assert_close, nn, torch

pytestmark = STRICT
needs_exporter = pytest.mark.skipif(not find_spec("onnxscript"), reason="onnxscript is absent")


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
        if not name.endswith("in_proj_bias"):
            torch.testing.assert_close(module.state_dict()[name], expected, atol=1e-4, rtol=1e-4)
    batch = kind.batch()
    loss = exe.run(batch, checked=True)["loss"]
    np.testing.assert_allclose(loss, reference(**batch).item(), rtol=1e-4)
    with pytest.raises(ipuc.InvalidInputError, match="the module has no weight"):
        exe.copy_weights_to(nn.Linear(2, 2))


@needs_exporter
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


@needs_exporter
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
    with pytest.raises(ipuc.UnsupportedError, match="lost its no_grad"):
        ipuc.compile(program.run_decompositions({}), optimizer=ipuc.SGD(1), tiles=4)


def test_a_decomposed_program_keeps_its_detach():
    module, x = Lambda(lambda f, x: (f(x) * f(x).detach()).sum()), torch.randn(3, 4)
    program = torch.export.export(module, (x,)).run_decompositions()
    exe = ipuc.compile(program, loss="loss", gradients=["linear.bias"], tiles=4)
    module(x).backward()
    assert_close(exe.run({"x": x})["Gradient___linear.bias"], module.linear.bias.grad)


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
    with pytest.raises(ipuc.UnsupportedError, match=r"cannot capture Linear: .*reduction dim"):
        ipuc.compile(nn.Linear(3, 3), example_inputs=x)


def test_the_manual_runs():
    page = (Path(__file__).parents[3] / "docs/guides/pytorch.md").read_text()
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


@pytest.mark.parametrize("batch", [2, 7])
def test_the_example_inputs_serve_for_another_batch_too(batch):
    layers = torch.nn.Linear(8, 8), torch.nn.LayerNorm(8), torch.nn.Linear(8, 16)
    module = torch.nn.Sequential(*layers).eval()
    example, x = torch.randn(3, 8), 1e6 * torch.randn(batch, 8)
    example[-1] *= 1e6
    options = {"shapes": {"input": (batch, 8)}, "precision": "float16", "tiles": 4}
    exe = ipuc.compile(module, example_inputs=example, **options)
    np.testing.assert_allclose(exe.run({"input": x})["output"], module(x).detach(), atol=1e-2)


def run_in_onnxruntime(model, inputs):
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {name: x.numpy() for name, x in inputs.items()})


@pytest.mark.parametrize("kind", [Transformer, Convolutional])
def test_to_onnx_gives_the_trained_model_which_trains_on(kind):
    module, batch, options = kind(), kind.batch(), {"optimizer": ipuc.SGD(0.1), "tiles": 4}
    exe = ipuc.compile(module, example_inputs=batch, **options)
    exe.run(batch)
    exe.copy_weights_to(module)
    assert_close(run_in_onnxruntime(model := exe.to_onnx(), batch)[0], module(**batch))
    again = ipuc.compile(model, loss="loss", **options)
    assert set(again.report()["trained"]) == learning(module)


def test_to_onnx_spells_what_onnxruntime_lacks():
    def function(linear, x):
        y = linear(x) * 1e-6
        return y.expm1(), y.log1p(), linear(x).logcumsumexp(1), y.nonzero()

    module, inputs = Lambda(function), {"x": torch.randn(3, 4)}
    with pytest.warns(ipuc.CompileWarning, match="nonzero"):
        model = ipuc.compile(module, example_inputs=inputs, tiles=4).to_onnx()
    for actual, expected in zip(run_in_onnxruntime(model, inputs), module(**inputs), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize(
    "options", [{"dims": {"rows": 5}}, {"shapes": {"features": (5, 4)}}], ids=str
)
@needs_exporter
def test_a_program_takes_the_extents_that_it_leaves_open(options):
    module, x = (
        Lambda(lambda f, x: (f(x) - x.mean(0)).square().sum() / len(x[0])),
        torch.randn(5, 4),
    )
    names = {"input_names": ["features"], "output_names": ["error"]}
    program = torch.onnx.export(module, (x[:3],), dynamic_shapes=[{0: "rows"}], **names)
    exe = ipuc.compile(program, optimizer=ipuc.SGD(1), tiles=4, **options)
    assert_close(exe.run({"features": x})["error"], module(x))
    exe = ipuc.compile(program.exported_program, shapes={"x": (5, 4)}, tiles=4)
    assert_close(exe.run({"x": x})["output"], module(x))
    assert {"linear/linear"} <= {node["name"] for node in exe.report()["nodes"]}
