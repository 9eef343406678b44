"""Small models for `ipuc.poptorch`, and the plain PyTorch loop that its training must follow."""

from operator import attrgetter

import pytest

from .modules import STRICT, F, nn, torch

poptorch = pytest.importorskip("ipuc.poptorch")
MARKS = [*STRICT, pytest.mark.usefixtures("small_ipu_model", "both_runs")]


def options(**setters):
    """Calls each setter, in whose name `__` stands for a dot. A tuple is several arguments."""
    made = poptorch.Options()
    for name, given in setters.items():
        attrgetter(name.replace("__", "."))(made)(*(given if type(given) is tuple else [given]))
    return made


def batch(count):
    return torch.randn(count, 4), torch.randint(3, (count,))


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(4, 6), nn.Linear(6, 3)

    def forward(self, x, labels=None):
        scores = self.last(torch.tanh(self.first(x)))
        return scores if labels is None else (scores, F.cross_entropy(scores, labels))


class Weighted(nn.Module):
    """A function of a weight and the arguments."""

    def __init__(self, function, *shape):
        super().__init__()
        self.w, self.function = nn.Parameter(torch.randn(shape or (4,))), function

    def forward(self, *args, **kwargs):
        return self.function(self.w, *args, **kwargs)


def eager_step(module, optimizer, *inputs, scale=1):
    """Steps on the loss, which is the last result, and returns that."""
    optimizer.zero_grad()
    returned = module(*inputs)
    loss = returned[-1] if isinstance(returned, tuple) else returned
    (loss * scale).backward()
    optimizer.step()
    return loss.detach()


def close(actual, expected, tolerance=2e-5):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


def same_weights(module, expected, tolerance=2e-5):
    close(dict(module.state_dict()), dict(expected.state_dict()), tolerance)
