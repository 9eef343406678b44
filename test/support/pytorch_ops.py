"""Runs samples from PyTorch's own database of operators, in PyTorch and through ipuc.

The tests and tools/generate_pytorch_ops.py share this. The database needs the package `expecttest`.
"""

import random
import re
import warnings
from functools import cache

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

import ipuc

TILES, HOST, REFUSED = "tiles", "host", "refused"
_UNDECIDED = re.compile(
    "rand|dropout|bernoulli|multinomial|rrelu|fractional|lowrank|empty|resize_|partial_views|"
    r"sparse|jiterator|triton|(^|\.)(svd|eigh|qr)$|"
    "^(cauchy|exponential|geometric|log_normal|normal|uniform)"
)
"""The ops whose operands leave their results open, or that are not for dense tensors on a CPU."""


@cache
def operators(dtype=torch.float32):
    usable = (op for op in op_db if dtype in op.supported_dtypes("cpu"))
    named = {op.full_name: op for op in usable if not _UNDECIDED.search(op.full_name)}
    return dict(sorted(named.items()))


class Samples(torch.nn.Module):
    """Calls an op on some samples, whose tensors are its inputs. It also returns a loss."""

    def __init__(self, function, samples):
        super().__init__()
        self.function, self.samples = function, lambda: samples
        tensors = [x for x in tree_leaves(samples) if torch.is_tensor(x)]
        self.inputs = lambda: [x.detach().contiguous().clone() for x in tensors]
        self.differentiated = [n for n, x in enumerate(tensors) if x.requires_grad]

    def forward(self, xs):
        given = iter(xs)
        calls = tree_map_only(torch.Tensor, lambda _: next(given).clone(), self.samples())
        returned = [self.function(*args, **kwargs) for args, kwargs in calls]
        ys = {f"y{n}": y for n, y in enumerate(tree_leaves(returned)) if torch.is_tensor(y)}
        if self.differentiated:
            floats = (y.flatten() for y in ys.values() if y.is_floating_point())
            ys["loss"] = sum((y * torch.arange(len(y)).cos().add(2)).sum() for y in floats)
        return ys

    def expected(self, in_float64=False):
        """PyTorch's results and gradients, under the names of the program's outputs."""
        xs = [x.double() if in_float64 and x.is_floating_point() else x for x in self.inputs()]
        xs = [x.requires_grad_(n in self.differentiated) for n, x in enumerate(xs)]
        results = self(xs)
        if self.differentiated:
            results.pop("loss").backward()
        gradients = {f"Gradient___xs_{n}": x.grad for n, x in enumerate(xs) if x.grad is not None}
        return results | gradients


def _is_decided(name, sample):
    """Whether a sample has one right answer, which dropout and an unsorted `topk` have not."""
    drops = "multi_head_attention" in name and sample.args[9] > 0
    is_unsorted = name == "topk" and sample.args[3:] == (False,)
    return not (drops or is_unsorted or sample.kwargs.get("dropout_p"))


def samples_of(name, seed, count=3, gradients=False, dtype=torch.float32, in_place=False):
    """Returns the module for up to `count` samples that PyTorch runs, or None if it runs none."""
    op, chosen = operators(dtype)[name], []
    function = op.inplace_variant if in_place else op
    if function is None or (gradients and not op.supports_autograd):
        return None
    torch.manual_seed(seed)
    offered = list(op.sample_inputs("cpu", dtype, requires_grad=gradients))
    random.Random(seed).shuffle(offered)
    for sample in (x for x in offered if len(chosen) < count and _is_decided(name, x)):
        alone = Samples(function, [call := ((sample.input, *sample.args), sample.kwargs)])
        try:
            tensors = [*alone.expected().values(), *alone.inputs()]
        except Exception:
            continue
        is_plain = all(x.layout == torch.strided and not x.is_complex() for x in tensors)
        chosen += [call] if is_plain and len(tensors) > len(alone.inputs()) else []
    return Samples(function, chosen) if chosen else None


def assert_agrees(name, actual, expected):
    assert f"torch.{actual.dtype}" == str(expected.dtype), name
    assert actual.shape == expected.shape, name
    if not expected.is_floating_point():
        np.testing.assert_array_equal(actual, expected.numpy(), name)
        return
    wanted = expected.detach().double().numpy()
    tolerance = max(1e-3, 8 * torch.finfo(expected.dtype).eps)
    # A sum that cancels is as inexact as its terms.
    typical = np.abs(wanted[np.isfinite(wanted)]).mean() if np.isfinite(wanted).any() else 0
    floor = tolerance * max(typical, 1) / 4
    np.testing.assert_allclose(actual.astype(float), wanted, tolerance, floor, err_msg=name)


def outcome_of(module, checked=(False,)):
    """Returns where the samples run. It raises if a result is wrong."""
    expected = module.expected()
    names = [name.removeprefix("Gradient___") for name in expected if "Gradient" in name]
    options = {"loss": "loss", "gradients": names} if module.differentiated else {}
    inputs = {"xs": module.inputs()}
    try:
        with warnings.catch_warnings(action="ignore"):
            exe = ipuc.compile(module, example_inputs=inputs, tiles=16, **options)
        runs = [exe.run(inputs, each) for each in checked]
    except ipuc.Error:
        return REFUSED
    for outputs in runs:
        for name, value in expected.items():
            try:
                assert_agrees(name, outputs[name], value)
            except AssertionError:
                # PyTorch's own rounding may be at fault: in float32 it gives a layer norm of one
                # element, which is constant, a slope of 1e-3.
                assert_agrees(name, outputs[name], module.expected(True)[name].to(value.dtype))
    return HOST if exe.report()["host_ops"] else TILES
