"""`ipuc.tune` on PyTorch's modules, once PyTorch has started its threads."""

import pytest

import ipuc

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("torch_seed")
GIVEN = {"tiles": 8, "progress": False, "memory_share": 0.6, "search": {"batch": [2, 32]}}


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 4)
        )

    def forward(self, x, labels):
        return torch.nn.functional.cross_entropy(self.layers(x), labels)


def assert_reproduced(model, trials, build=ipuc.compile):
    assert trials[0].settings["batch"] == 32
    for trial in trials[:2]:
        assert build(model, **trial.options).report() == trial.report


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_inference(batch, precision):
    model = Classifier().layers
    model(torch.ones(512, 256)).sum().backward()
    trials = ipuc.tune(model, example_inputs=torch.ones(batch, 256), precision=precision, **GIVEN)
    assert_reproduced(model, trials)
    assert trials[0].report["time"]["batch"] == 32


def test_training_with_pytorchs_optimizer():
    model, inputs = Classifier(), (torch.ones(4, 256), torch.arange(4))
    optimizer = torch.optim.AdamW(model.parameters())
    trials = ipuc.tune(model, example_inputs=inputs, optimizer=optimizer, max_ipus=2, **GIVEN)
    assert_reproduced(model, trials)
    assert trials[0].report["trained"]


def test_an_exported_program():
    shapes = ({0: torch.export.Dim("rows")},)
    program = torch.export.export(Classifier().layers, (torch.ones(3, 256),), dynamic_shapes=shapes)
    assert_reproduced(program, ipuc.tune(program, **GIVEN))


def test_a_model_of_transformers():
    pytest.importorskip("transformers")
    from support.language_models import random_model

    model = random_model("llama")
    assert_reproduced(model, ipuc.tune(model, context=16, **GIVEN), ipuc.Generator)
