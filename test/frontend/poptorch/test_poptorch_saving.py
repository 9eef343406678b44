"""Saved executables."""

import collections
import copy
import pickle

import pytest

import ipuc

from support.modules import nn, torch
from support.poptorch import (
    MARKS,
    Classifier,
    batch,
    close,
    eager_step,
    options,
    poptorch,
    same_weights,
)

pytestmark = MARKS
Pair = collections.namedtuple("Pair", "left right")


class Nested(Classifier):
    def forward(self, xs, scale=2, *, bias=None):
        scores = super().forward(xs["a"]) * scale
        return {"pair": Pair(scores, None), "list": [scores.argmax(1), ("text", 1.5)]}


def test_a_file_runs_without_unpickling(tmp_path, monkeypatch):
    model, x = poptorch.inferenceModel(Nested(), options(deviceIterations=2)), torch.randn(4, 4)
    model.compileAndExport(tmp_path, {"a": x})
    for name in "Unpickler", "load", "loads":
        monkeypatch.setattr(pickle, name, None)
    loaded = poptorch.load(tmp_path / "model.poptorch")
    monkeypatch.undo()
    found = loaded(xs={"a": x}, scale=2)
    close(found["pair"].left, model.model({"a": x})["pair"].left)
    assert type(found["pair"]) is Pair and found["list"][1] == ("text", 1.5)
    assert type(loaded.model) is nn.Module and loaded.options.device_iterations == 2
    same_weights(loaded, model)
    with pytest.raises(poptorch.Error, match="'scale' is 3"):
        loaded({"a": x}, 3)
    assert [*ipuc.load(tmp_path / "model.poptorch").inputs] == ["xs_a"]


@pytest.mark.parametrize("way", ["weights", "pickle", "executable"])
def test_training_goes_on_from_a_file(way, tmp_path):
    expected = copy.deepcopy(module := Classifier())
    poptorch.BeginBlock(module.last, ipu_id=1)
    chosen = options(replicationFactor=2, Training__gradientAccumulation=3)
    model = poptorch.trainingModel(module, chosen, poptorch.optim.Adam(module.parameters(), 0.1))
    theirs, inputs, path = torch.optim.Adam(expected.parameters(), 0.1), batch(6), tmp_path / "a"
    model(*inputs)
    eager_step(expected, theirs, *inputs)
    model.save(path)
    if way == "executable":  # which takes the wrapper's weights and optimizer
        expected = copy.deepcopy(module := Classifier())
        theirs = torch.optim.Adam(expected.parameters(), 0.2)
        model = poptorch.trainingModel(
            module, chosen, poptorch.optim.Adam(module.parameters(), 0.2)
        )
        model.loadExecutable(path)
    else:
        model = poptorch.load(path, weights_only=way == "weights")
        assert isinstance(model.model, Classifier) == (way == "pickle")
    for _ in range(2):
        model(*inputs)
        eager_step(expected, theirs, *inputs)
        theirs.param_groups[0]["lr"] = 0.05
        model.setOptimizer(poptorch.optim.Adam(model.parameters(), 0.05))
    same_weights(model, expected, 1e-4)


@pytest.mark.parametrize("is_kept", [False, True])
def test_the_random_state_is_saved_on_request(is_kept, tmp_path):
    model, x = poptorch.inferenceModel(nn.Dropout(), options(randomSeed=1)), torch.ones(64)
    first = model(x)
    model.save(tmp_path, save_rng_state=is_kept)
    close(poptorch.load(tmp_path)(x), model(x) if is_kept else first)


def test_an_offline_file_runs_once_its_options_are_edited(tmp_path):
    model, x = poptorch.inferenceModel(nn.Tanh(), options(useOfflineIpuTarget=())), torch.ones(2)
    model.compileAndExport(tmp_path, x)
    close(
        poptorch.load(tmp_path, lambda x: x.connectionType(poptorch.ConnectionType.Always))(x),
        x.tanh(),
    )
    with pytest.raises(poptorch.Error, match="device_iterations = 1, not 2"):
        poptorch.load(tmp_path, lambda chosen: chosen.deviceIterations(2))


class OnHost(nn.Module):
    def __init__(self):
        super().__init__()
        self.op = poptorch.CPU(torch.sin, "sine")

    def forward(self, x):
        return self.op(self.op(x) + 1)


def test_a_cpu_op_comes_from_the_module(tmp_path):
    poptorch.inferenceModel(OnHost()).compileAndExport(tmp_path, x := torch.randn(2))
    close(poptorch.load(tmp_path, weights_only=False)(x), OnHost()(x))
    with pytest.raises(poptorch.Error, match="'sine'"):
        poptorch.load(tmp_path)


def test_what_cannot_be_saved_or_loaded(tmp_path):
    model, path = poptorch.inferenceModel(lambda x: -x), tmp_path / "a"
    with pytest.raises(poptorch.Error, match="not compiled"):
        model.save(path)
    with pytest.raises(poptorch.Error, match="export_model=False"):
        model.compileAndExport(path, torch.ones(1))
    model.save(path, export_model=False)
    with pytest.raises(poptorch.Error, match="without export_model"):
        poptorch.load(path)
    with pytest.raises(poptorch.Error, match="for inference"):
        poptorch.trainingModel(Classifier()).loadExecutable(path)
    model.executable.save(path)
    with pytest.raises(poptorch.Error, match=r"open it with ipuc\.load"):
        poptorch.load(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(poptorch.Error, match="cut short"):
        poptorch.load(path)
