"""PyTorch's optimizers and schedulers, `evaluate` and `compare`."""

import copy

import numpy as np
import pytest

import ipuc

from support.modules import STRICT, F, assert_close, nn, torch

pytestmark = [*STRICT, pytest.mark.filterwarnings("error::UserWarning")]
optim, schedulers = torch.optim, torch.optim.lr_scheduler


class Classifier(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        layers = nn.Linear(4, 6, bias=False), nn.BatchNorm1d(6), nn.Tanh(), nn.Dropout(dropout)
        self.body, self.head = nn.Sequential(*layers, nn.Linear(6, 6), nn.GELU()), nn.Linear(6, 3)

    def forward(self, x, label):
        logits = self.head(self.body(x))
        return {"loss": F.cross_entropy(logits, label, label_smoothing=0.1), "logits": logits}


def batch(*rows):
    return {"x": torch.randn(*rows, 4), "label": torch.randint(3, rows)}


def groups(module):
    head = {"params": module.head.parameters(), "lr": 0.05, "weight_decay": 0.1}
    return [head, {"params": module.body.parameters()}]


def step(module, optimizer, inputs):
    optimizer.zero_grad()
    module(**inputs)["loss"].backward()
    optimizer.step()


def assert_same_weights(exe, module):
    for name, weight in module.named_parameters():
        assert_close(exe.weights()[name], weight, name, least=1)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (optim.SGD, {"momentum": 0.9, "nesterov": True}),
        (optim.SGD, {"momentum": 0.5, "dampening": 0.2}),
        (optim.Adam, {"betas": (0.8, 0.9), "eps": 1e-3}),
        (optim.AdamW, {}),
        (optim.Adamax, {}),
        (optim.Adagrad, {"initial_accumulator_value": 0.1}),
        (optim.RMSprop, {"momentum": 0.5, "centered": True}),
        (optim.Adadelta, {"rho": 0.5}),
    ],
)
def test_an_optimizer_goes_on_from_its_state_with_its_groups_and_scheduler(kind, settings):
    module, twin = Classifier(), Classifier()
    twin.load_state_dict(module.state_dict())
    ours, theirs = (kind(groups(each), lr=0.01, **settings) for each in (module, twin))
    rates = [lambda n: 0.5**n, lambda n: 1 + n]
    both = [schedulers.LambdaLR(optimizer, rates) for optimizer in (ours, theirs)]
    step(module, ours, inputs := batch(8))
    step(twin, theirs, inputs)
    exe = ipuc.compile(module, example_inputs=inputs, optimizer=ours, tiles=4)
    for _ in range(3):
        exe.run(inputs := batch(8))
        step(twin, theirs, inputs)
        for scheduler in both:
            scheduler.step()
    assert_same_weights(exe, twin)


def test_a_loaded_program_takes_an_optimizer_with_the_same_groups(tmp_path):
    module = Classifier()
    optimizer = optim.AdamW(groups(module))
    scheduler = schedulers.OneCycleLR(optimizer, [0.1, 0.02], total_steps=9)
    ipuc.compile(module, example_inputs=batch(8), optimizer=optimizer, tiles=4).save(
        tmp_path / "m.ipux"
    )
    exe = ipuc.load(tmp_path / "m.ipux")
    for _ in range(3):
        exe.set_optimizer(optimizer)
        exe.run(inputs := batch(8))
        step(module, optimizer, inputs)
        scheduler.step()
    assert_same_weights(exe, module)
    with pytest.raises(ipuc.InvalidInputError, match="groups are not those that were compiled"):
        exe.set_optimizer(optim.AdamW([{"params": x} for x in module.parameters()]))


def test_an_optimizer_trains_its_own_parameters_and_no_others():
    module, options = Classifier(), {"example_inputs": batch(8), "tiles": 4}
    exe = ipuc.compile(module, optimizer=optim.SGD(module.head.parameters()), **options)
    assert exe.report()["trained"] == ["head.bias", "head.weight"]
    with pytest.raises(ipuc.InvalidInputError, match=r"'body.0.weight' was not trained"):
        exe.set_optimizer(optim.SGD(module.parameters()))
    for optimizer, words in (
        (optim.SGD(Classifier().parameters()), "not the module's"),
        (optim.Adam(module.parameters(), amsgrad=True), "no amsgrad"),
        (optim.RAdam(module.parameters()), "but not RAdam"),
    ):
        with pytest.raises(ipuc.Error, match=words):
            ipuc.compile(module, optimizer=optimizer, **options)


@pytest.mark.parametrize(
    ("options", "axes"),
    [
        ({}, ()),
        ({"precision": "float16"}, ()),
        ({"replicas": 2}, (2,)),
        ({"ipus": 2, "micro_batches": 3, "frozen": ["body.0.*"]}, (3,)),
    ],
    ids=str,
)
def test_evaluate_and_compare_use_the_present_weights_and_change_nothing(options, axes):
    module = Classifier(dropout=0.5)
    exe = ipuc.compile(
        module, example_inputs=batch(8), optimizer=ipuc.Adam(0.1), tiles=4, **options
    )
    for rows in (8, 1):
        exe.run(batch(*axes, 8))
        exe.copy_weights_to(module)
        before, held = exe.weights() | exe.optimizer_state(), copy.deepcopy(module.state_dict())
        logits = exe.evaluate(inputs := batch(*axes, rows), checked=rows == 1)["logits"]
        assert module.training
        expected = copy.deepcopy(module).eval()(
            inputs["x"].flatten(0, -2), inputs["label"].flatten()
        )
        tolerance = 1e-2 if "precision" in options else 1e-4
        assert_close(logits.reshape(-1, 3), expected["logits"], tolerance=tolerance)
        assert "Gradient___head.bias" in exe.compare(module, batch(*axes, 8))
        np.testing.assert_equal(exe.weights() | exe.optimizer_state(), before)
        torch.testing.assert_close(module.state_dict(), held, atol=0, rtol=0)
        assert module.head.bias.grad is None


def test_an_onnx_model_has_an_eval_mode_too(tmp_path):
    module, inputs = Classifier(dropout=0.5), batch(8)
    model = ipuc.compile(module, example_inputs=inputs, tiles=4).to_onnx()
    exe = ipuc.compile(model, loss="loss", optimizer=ipuc.SGD(0.1), tiles=4)
    exe.run(inputs)
    exe.copy_weights_to(module)
    assert_close(exe.evaluate(inputs)["logits"], module.eval()(**inputs)["logits"])
    exe.save(tmp_path / "m.ipux")
    with pytest.raises(ipuc.InvalidInputError, match="does not hold its model"):
        ipuc.load(tmp_path / "m.ipux").evaluate(inputs)


def test_compare_names_the_first_submodule_that_differs(tmp_path):
    module, inputs = Classifier(), batch(8)
    exe = ipuc.compile(module, example_inputs=inputs, optimizer=ipuc.SGD(0.1), tiles=4)
    assert exe.compare(module, tuple(inputs.values())).keys() > {"loss", "logits"}

    other = copy.deepcopy(module)
    other.body[2] = nn.Softsign()
    with pytest.raises(
        ipuc.MismatchError, match=r"first submodule to differ is 'body\.2'"
    ) as caught:
        exe.compare(other, inputs)
    assert caught.value.module == "body.2"

    other = copy.deepcopy(module)
    other.body[5].register_full_backward_hook(lambda _, given, got: (given[0] * 2,))
    with pytest.raises(ipuc.MismatchError, match=r"in the backward pass is 'body\.4'"):
        exe.compare(other, inputs)

    exe.run(inputs)
    with pytest.raises(ipuc.MismatchError, match=r"(?s)is 'body\.0'.*copy_weights_to"):
        exe.compare(module, inputs)

    exe.save(tmp_path / "m.ipux")
    with pytest.raises(ipuc.MismatchError, match="output 'loss' differs"):
        ipuc.load(tmp_path / "m.ipux").compare(module, inputs)
    exe.copy_weights_to(module)
    assert ipuc.load(tmp_path / "m.ipux").compare(module, inputs).keys() == {"loss", "logits"}
