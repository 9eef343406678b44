"""Training steps on the compiled kernels, against PyTorch and the checked run."""

import copy

import numpy as np
import pytest

import ipuc
from ipuc.runtime.kernels.segment import Segment

from support.modules import torch

OPTIMIZERS = {
    "Adam": lambda weights: torch.optim.Adam(weights, 1e-2, eps=1e-4, weight_decay=0.1),
    "AdamW": lambda weights: torch.optim.AdamW(weights, 1e-2, eps=1e-4),
    "momentum": lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9),
}


class Perceptron(torch.nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.first, self.second = torch.nn.Linear(40, 72), torch.nn.Linear(72, 24)
        self.dropout = torch.nn.Dropout(dropout)

    def forward(self, x):
        return self.second(self.dropout(self.first(x).tanh())).square().mean()


@pytest.fixture
def batches():
    torch.manual_seed(0)
    return [{"x": x} for x in torch.randn(6, 20, 40)]


def compiled(module, batch, name="Adam", **options):
    own = copy.deepcopy(module)
    optimizer = OPTIMIZERS[name](own.parameters())
    return ipuc.compile(own, example_inputs=batch, optimizer=optimizer, tiles=16, **options)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_the_state_passes_between_engines_and_through_a_file(name, batches, tmp_path):
    module = Perceptron()
    executable, optimizer = (
        compiled(module, batches[0], name),
        OPTIMIZERS[name](module.parameters()),
    )
    ways = ["native", "native", "checked", "native", "numpy", "native"]
    for step, (batch, way) in enumerate(zip(batches, ways, strict=True)):
        executable.run(batch, **({"checked": True} if way == "checked" else {"engine": way}))
        optimizer.zero_grad()
        module(**batch).backward()
        optimizer.step()
        if step == 3:
            executable.save(tmp_path / "m.ipux")
            executable = ipuc.load(tmp_path / "m.ipux")
    for key, weight in module.named_parameters():
        np.testing.assert_allclose(executable.weights()[key], weight.detach(), 1e-4, 1e-5)


def test_a_weight_and_its_moments_take_one_call_and_no_copy(batches, monkeypatch):
    calls, copied, build, run = [], [], Segment.__init__, Segment.__call__

    def note_calls(self, given, *others):
        calls.extend(given)
        build(self, given, *others)

    def note_copies(self, *arrays):
        pairs = zip(arrays, self._inputs, strict=True)
        copied.extend(
            x.size for x, (_, order) in pairs if not x.transpose(order).flags.c_contiguous
        )
        return run(self, *arrays)

    monkeypatch.setattr("ipuc.runtime.fast.engines._LEAST_PROGRAM_WORK", 0)
    monkeypatch.setattr("ipuc.runtime.fast.engines._LEAST_OP_WORK", 1000)
    monkeypatch.setattr(Segment, "__init__", note_calls)
    executable = compiled(Perceptron(), batches[0])
    executable.run(batches[0], engine="auto")
    monkeypatch.setattr(Segment, "__call__", note_copies)
    executable.run(batches[1], engine="auto")
    assert 40 * 72 not in copied
    updates = [call for call in calls if sum(x.size == 40 * 72 for x in set(call.buffers())) > 2]
    assert [sum(x.size == 40 * 72 for x in set(call.buffers())) for call in updates] == [6]


@pytest.mark.parametrize(("precision", "share"), [(None, 1e-5), ("float16", 3e-3)])
def test_dropout_has_the_masks_of_the_checked_run(precision, share, batches, monkeypatch):
    module = Perceptron(0.4).train()
    fast, checked = (compiled(module, batches[0], "momentum", precision=precision) for _ in "ab")
    for each in (fast, checked):
        each.set_seed(7)
    for batch in batches[:2]:
        checked.run(batch, checked=True)
    monkeypatch.setattr("ipuc.codelets.chance.Dropout.run", None)
    for batch in batches[:2]:
        fast.run(batch, engine="native")
    for key, weight in checked.weights().items():
        np.testing.assert_allclose(fast.weights()[key], weight, 0, share * abs(weight).max())
