"""Weights and buffers between the module and its programs, and a wrapper's life."""

import copy
import datetime
import gc
import io
import itertools
import pickle

import pytest

import ipuc

from support.modules import F, nn, torch
from support.poptorch import (
    MARKS,
    Classifier,
    Weighted,
    batch,
    close,
    eager_step,
    options,
    poptorch,
    same_weights,
)

pytestmark = MARKS


def trained_once(module, **setters):
    """Returns the wrapper, and a copy of the module that has made the same step eagerly."""
    expected, inputs = copy.deepcopy(module), batch(4)
    model = poptorch.trainingModel(
        module, options(**setters), torch.optim.SGD(module.parameters(), 1)
    )
    model(*inputs)
    eager_step(expected, torch.optim.SGD(expected.parameters(), 1), *inputs)
    return model, expected


def reloaded(module):
    torch.save(module.state_dict(), file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))["last.bias"]


@pytest.mark.parametrize(
    "read",
    [
        lambda module, early: module.last.bias + 0,
        lambda module, early: early.clone(),
        lambda module, early: early.data,
        lambda module, early: torch.tensor(early.tolist()),
        lambda module, early: torch.stack([early])[0],
        lambda module, early: [*module.parameters()][-1].detach(),
        lambda module, early: module.last(torch.zeros(6)),
        lambda module, early: copy.deepcopy(module).last.bias.detach(),
        lambda module, early: pickle.loads(pickle.dumps(module)).last.bias.detach(),
        lambda module, early: reloaded(module),
        lambda module, early: torch.from_numpy(
            ipuc.compile(module.last, example_inputs=torch.zeros(6)).run({"input": torch.zeros(6)})[
                "output"
            ]
        ),
    ],
)
def test_any_reading_gives_the_trained_values(read):
    early = (module := Classifier()).last.bias
    expected = trained_once(module)[1]
    gc.collect()
    close(read(module, early), expected.last.bias)
    assert type(early) is nn.Parameter and not vars(early)


def test_calls_copy_no_weights(monkeypatch):
    model, _ = trained_once(module := Classifier())
    (inference := poptorch.inferenceModel(Classifier()))(torch.ones(1, 4))
    for copying in "weights", "set_weights", "optimizer_state":
        monkeypatch.setattr(ipuc.Executable, copying, None)
    model(*batch(4))
    inference(torch.ones(1, 4))
    module.zero_grad()
    assert module.last.bias.shape == (3,)
    monkeypatch.undo()


@pytest.mark.parametrize("is_compiled_first", [False, True])
def test_inference_takes_the_newest_weights(is_compiled_first):
    module, x = Classifier(), torch.randn(2, 4)
    inference = poptorch.inferenceModel(module)
    if is_compiled_first:
        inference(x)
    model, expected = trained_once(module)
    close(inference(x), expected(x))
    model(*(inputs := batch(4)))
    eager_step(expected, torch.optim.SGD(expected.parameters(), 1), *inputs)
    model.destroy()
    close(inference(x), expected(x))
    model.load_state_dict(Classifier().state_dict())
    model(*inputs)
    close(inference(x), module(x))


def test_two_trainers_of_one_submodule_take_turns():
    first, second = Classifier(), Classifier()
    second.last = first.last
    expected = copy.deepcopy([first, second])
    models = list(map(poptorch.trainingModel, (first, second)))
    for n in 0, 1, 0, 1:
        models[n](*(inputs := batch(2)))
        eager_step(expected[n], torch.optim.SGD(expected[n].parameters(), 0.01), *inputs)
    same_weights(nn.ModuleList([first, second]), nn.ModuleList(expected))


def test_edits_wait_for_an_upload():
    module, x = Weighted(lambda w, x: w * x), torch.ones(4)
    first = (model := poptorch.inferenceModel(module))(x)
    module.load_state_dict({"w": torch.zeros(4)})
    close(model(x), first)
    model.copyWeightsToDevice()
    close(model(x), 0 * x)
    model.load_state_dict({"w": 2 * x})
    close(model(x), 2 * x)
    model.detachFromDevice()
    nn.init.ones_(module.w)
    close(model(x), x)


def test_destroying_keeps_weights_that_were_loaded_after_training():
    model, _ = trained_once(module := Classifier())
    module.load_state_dict((best := Classifier()).state_dict())
    model.destroy()
    same_weights(module, best)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(1))
        self.register_buffer("step", torch.ones(1))
        self.register_buffer("times", torch.tensor([1]))
        self.plain = torch.zeros(1)

    def forward(self, x):
        self.total += x * self.step * self.times + self.plain
        return self.total


def test_a_buffer_persists_in_inference():
    model = poptorch.inferenceModel(module := Counter(), options(deviceIterations=2))
    close([model(torch.ones(2)) for _ in range(2)], [*torch.tensor([[1.0, 2], [3, 4]])])
    assert module.total == 0
    model.copyWeightsToHost()
    assert module.total == 4
    module.plain += 100
    model.copyWeightsToDevice()
    close(model(torch.ones(2)), torch.tensor([5.0, 6]))


def test_only_the_named_buffers_are_uploaded():
    model = poptorch.inferenceModel(
        module := Counter(), options(updatableNamedBuffers=["step", "times"])
    )
    model(torch.ones(1))
    module.total[0], module.step[0], module.times[0] = 100, 2, 3
    model.copyNamedBuffersToDevice()
    assert model(torch.ones(1)) == 7
    with pytest.raises(poptorch.Error, match="'steps', which is no buffer"):
        poptorch.inferenceModel(module, options(updatableNamedBuffers=["steps"]))(torch.ones(1))


def test_a_buffer_that_python_has_read_cannot_change():
    module = Weighted(lambda w, x: x * int(module.count))
    module.register_buffer("count", torch.tensor(2))
    (model := poptorch.inferenceModel(module))(torch.ones(1))
    module.count += 1
    with pytest.raises(poptorch.Error, match="has read 'count' in Python"):
        model.copyWeightsToDevice()


def test_each_replica_has_its_own_buffers():
    x = torch.tensor([1.0, 10])
    with pytest.raises(poptorch.Error, match="broadcastBuffers"):
        poptorch.inferenceModel(Counter(), options(replicationFactor=2))(x)
    model = poptorch.inferenceModel(Counter(), options(replicationFactor=2, broadcastBuffers=False))
    close([model(x), model(x)], [x, 2 * x])


def test_a_buffer_cannot_be_replaced():
    class Replacing(Counter):
        def forward(self, x):
            self.total = self.total + x
            return self.total

    with pytest.raises(poptorch.Error, match="replaces or deletes 'total'"):
        poptorch.inferenceModel(Replacing())(torch.ones(1))


def test_statistics_frozen_weights_and_ties():
    module = Classifier()
    module.first = nn.Sequential(
        nn.Linear(4, 4), nn.BatchNorm1d(4), *(nn.Linear(4, n) for n in (4, 4, 6))
    )
    module.first[2].weight = module.first[0].weight
    module.first[3].weight.data = module.first[0].weight.data
    module.last.weight.requires_grad_(False)
    expected, inputs = copy.deepcopy(module), batch(4)
    expected.first[3].weight = expected.first[0].weight
    (model := poptorch.trainingModel(module))(*inputs)
    eager_step(expected, torch.optim.SGD(expected.parameters(), 0.01), *inputs)
    close(module.first[3].weight, expected.first[0].weight)
    same_weights(module, expected)
    model.copyWeightsToDevice()
    close(poptorch.inferenceModel(module.eval())(inputs[0]), expected.eval()(inputs[0]))


@pytest.mark.parametrize(
    ("kind", "groups"),
    [("Consecutive", [0, 0, 1, 1]), ("Orthogonal", [0, 1, 0, 1]), ("NoGrouping", [0, 1, 2, 3])],
)
def test_groups_of_replicas_train_their_own_slices(kind, groups):
    count, x = len(set(groups)), torch.randn(4, 3)
    module = Weighted(lambda w, x: F.mse_loss(w, x[0]), count, 3)
    expected = copy.deepcopy(module)
    expected.function = lambda w, x: count * F.mse_loss(w[groups], x)
    optimizer, own = (torch.optim.SGD([m.w], 1, 0.5) for m in (expected, module))
    model = poptorch.trainingModel(module, options(replicationFactor=4), own)
    one_each = poptorch.VariableRetrievalMode.OnePerGroup
    model.w.replicaGrouping(poptorch.CommGroupType[kind], 2, one_each)
    for _ in range(2):
        model(x)
        model.destroy()
        eager_step(expected, optimizer, x)
    same_weights(module, expected)


def test_wrapping_keeps_only_the_top_mode():
    class Modal(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = nn.Identity()

        def forward(self, x):
            return x, self.training, self.inner.training

    model = poptorch.inferenceModel(module := Modal())
    module.eval()
    assert model(torch.ones(1))[1:] == (True, False)
    assert model.model is module is poptorch.inferenceModel(model).model
    assert model.inner is module.inner


def test_a_wrapper_s_life(caplog):
    model, inputs = poptorch.trainingModel(module := Classifier()), batch(2)
    before = copy.deepcopy(module)
    for early in model.copyWeightsToHost, model.copyWeightsToDevice, model.detachFromDevice:
        with pytest.raises(poptorch.Error, match="not compiled"):
            early()
    with pytest.raises(AssertionError):
        model.getTensorNames()
    for _ in range(2):
        model.compile(*inputs)
    assert "compiled already" in caplog.text and model.compilationTime() > datetime.timedelta(0)
    assert model.isCompiled() and isinstance(model.executable, ipuc.Executable)
    same_weights(module, before)
    with pytest.raises(poptorch.Error, match="attached already"):
        model.attachToDevice()
    model.detachFromDevice()
    with pytest.raises(poptorch.Error, match="not attached"):
        model.detachFromDevice()
    model(*inputs)
    assert model.isAttachedToDevice()
    with pytest.raises(RuntimeError, match="in training already"):
        poptorch.trainingModel(module)
    poptorch.trainingModel(copy.deepcopy(module))
    module.destroy()
    assert not model.isCompiled() and not hasattr(module, "destroy")
    assert model(*batch(3))[0].shape == (3, 3)


def test_what_cannot_be_wrapped():
    with pytest.raises(poptorch.Error, match=r"expected poptorch\.Options"):
        poptorch.inferenceModel(Classifier(), {})
    with pytest.raises(poptorch.Error, match="no gradient accumulation"):
        poptorch.inferenceModel(Classifier(), options(Training__gradientAccumulation=2))
    with pytest.raises(poptorch.Error, match=r"expected a torch\.nn\.Module"):
        poptorch.trainingModel(torch.neg)


def test_the_random_state_can_be_restored():
    def model(seed):
        return poptorch.inferenceModel(nn.Dropout(), options(randomSeed=seed))

    first, x = model(7), torch.ones(64)
    masks = [first(x)]
    state = first.rng_state
    masks.append(first(x))
    assert state[0] == 7 and not masks[0].equal(masks[1]) and not model(8)(x).equal(masks[0])
    close(model(7)(x), masks[0])
    first.rng_state = state
    first.destroy()
    close(first(x), masks[1])


def test_anchors():
    module, x = Weighted(lambda w, x: poptorch.identity_loss(w * x, "sum")), torch.randn(4, 4)
    chosen, every = options(deviceIterations=4), poptorch.OutputMode.All
    chosen.anchorTensor("gradient", "Gradient___w", every).anchorTensor("before", "w")
    chosen.anchorTensor("after", "UpdatedVar___w", poptorch.OutputMode.EveryN, 2)
    chosen.anchorTensor("scale", "finalLossScale")
    weights = module.w.detach() - x.cumsum(0)
    model = poptorch.trainingModel(
        module, chosen, poptorch.optim.SGD([module.w], 1, loss_scaling=8)
    )
    model(x)
    found = list(map(model.getAnchoredTensor, ("gradient", "before", "after", "scale")))
    close(found, [8 * x.flatten(), weights[2], weights[1::2].flatten(), torch.tensor(8.0)])
    assert model.getTensorNames() == ["w", "Gradient___w", "UpdatedVar___w", "finalLossScale"]


@pytest.mark.parametrize("name", ["absent", "Gradient___absent", "UpdatedVar___absent"])
def test_an_unknown_anchor_is_named(name):
    with pytest.raises(poptorch.Error, match="absent"):
        poptorch.trainingModel(Classifier(), options(anchorTensor=("x", name)))(*batch(2))


def test_cycles_and_latencies_follow_from_the_report():
    model = poptorch.inferenceModel(Classifier(), options(deviceIterations=3, logCycleCount=True))
    model(torch.ones(6, 4))
    report = model.executable.report()
    assert model.cycleCount() == 3 * report["cycles"]["total"]
    parts = [
        get()[2]
        for get in (model.getHostIpuLatency, model.getComputeLatency, model.getIpuHostLatency)
    ]
    assert parts[1] == pytest.approx(report["cycles"]["total"] / report["target"]["clock_hz"])
    assert parts[0] / parts[2] == pytest.approx(4 / 3)
    assert model.getLatency() == pytest.approx([sum(parts)] * 3)
    counters = model.getPerfCounters()
    assert [*counters] == ["input", "input_complete", "output", "output_complete"]
    for (earlier,), (later,) in itertools.pairwise(counters.values()):
        assert len(earlier) == 3 and all(a <= b for a, b in zip(earlier, later, strict=True))
    (plain := poptorch.inferenceModel(Classifier()))(torch.ones(1, 4))
    with pytest.raises(poptorch.Error, match="logCycleCount"):
        plain.cycleCount()


def test_a_module_without_weights_reports():
    with torch.device("meta"):
        model = poptorch.trainingModel(Classifier())
    model.compile(*batch(2))
    assert model.executable.report()["memory"]["fits"]
    with pytest.raises(AssertionError, match="cannot run"):
        model(*batch(2))
