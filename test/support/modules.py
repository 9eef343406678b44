"""Holds a compiled PyTorch module to what the module itself computes."""

import copy

import numpy as np
import pytest

import ipuc
from ipuc.utils.structures import named_leaves

torch = pytest.importorskip("torch", reason="PyTorch is absent: install the extra 'torch'")
nn, F = torch.nn, torch.nn.functional

STRICT = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
    pytest.mark.filterwarnings("error::ipuc.CompileWarning"),
    pytest.mark.usefixtures("torch_seed"),
]
"""The marks of a file in which nothing may go to the host unasked."""


class Lambda(nn.Module):
    """A linear layer, and a function of it and an input."""

    def __init__(self, function):
        super().__init__()
        self.linear, self.function = nn.Linear(4, 4), function

    def forward(self, x):
        return self.function(self.linear, x)


class Function(nn.Module):
    """A function of some tensors, which are the inputs xs_0, xs_1, …."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *xs):
        return self.function(*xs)


def assert_close(actual, expected, name="", tolerance=1e-4, least=0.0):
    """Floats may be off by a share of their largest element. Types and shapes must be equal."""
    assert actual.dtype.name == str(expected.dtype).removeprefix("torch."), name
    assert actual.shape == tuple(expected.shape), name
    if not expected.is_floating_point():
        np.testing.assert_array_equal(actual, expected.numpy(), name)
        return
    wanted = expected.detach().double().numpy()
    size = np.abs(wanted[np.isfinite(wanted)]).max(initial=least)
    np.testing.assert_allclose(actual.astype(float), wanted, 0, tolerance * size, err_msg=name)


def tensors_of(returned):
    return [x for _, x in named_leaves(returned, "output") if torch.is_tensor(x)]


def assert_computes(module, inputs, tolerance=1e-4, **options):
    """Compares each output, fast and checked, and returns the executable."""
    exe = ipuc.compile(module, example_inputs=inputs, **{"tiles": 8} | options)
    given = copy.deepcopy(inputs)
    expected = tensors_of(module(**given) if isinstance(given, dict) else module(*given))
    if not isinstance(inputs, dict):
        names = ["x"] if isinstance(module, Lambda) else [f"xs_{n}" for n in range(len(inputs))]
        inputs = dict(zip(names, inputs, strict=True))
    for checked in (False, True):
        outputs = exe.run(inputs, checked)
        for (name, actual), wanted in zip(outputs.items(), expected, strict=True):
            assert_close(actual, wanted, name, tolerance)
    return exe


def assert_steps(module, inputs, steps=1, tolerance=1e-4, **options):
    """Trains the module beside its program, and compares the loss, the weights and the buffers.

    A weight is judged on its change, so that a wrong gradient cannot hide behind its size.
    """
    exe = ipuc.compile(
        module, example_inputs=inputs, optimizer=ipuc.SGD(0.5), **{"tiles": 8} | options
    )
    before = {name: x.detach().clone() for name, x in module.named_parameters()}
    optimizer = torch.optim.SGD(module.parameters(), 0.5)
    for step in range(steps):
        optimizer.zero_grad()
        returned = module(**copy.deepcopy(inputs))
        (loss := returned if torch.is_tensor(returned) else returned["loss"]).backward()
        optimizer.step()
        assert_close(exe.run(inputs, checked=step == 1)["loss"], loss, "loss", tolerance, 1e-2)
    weights = exe.weights()
    changes = {name: x.detach() - before[name] for name, x in module.named_parameters()}
    largest = max(float(change.abs().max()) for change in changes.values())
    assert largest > 0
    for name, change in changes.items():
        own = weights[name] - before[name].numpy() if name in weights else np.zeros_like(change)
        assert_close(own, change, name, 10 * tolerance, least=largest * 1e-2)
    for name, buffer in module.named_buffers():
        if name in weights:
            assert_close(weights[name], buffer, name, tolerance)
    return exe
