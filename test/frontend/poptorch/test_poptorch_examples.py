"""The two examples follow a plain PyTorch loop, and so does a job of two processes."""

import copy
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT
from support.modules import STRICT, torch
from support.poptorch import close, eager_step, same_weights

pytestmark = STRICT


def test_the_images(both_runs):
    example = runpy.run_path(str(ROOT / "examples" / "poptorch_images.py"))
    (samples, others), module = example["datasets"](), example["Network"]()
    expected = copy.deepcopy(module)
    with torch.random.fork_rng():
        example["train"](module, samples, 2)
    optimizer = torch.optim.SGD(expected.parameters(), 0.02, 0.9)
    for _ in range(2):
        for images, labels in torch.utils.data.DataLoader(samples, 128, True, drop_last=True):
            for step in zip(images.chunk(8), labels.chunk(8), strict=True):
                eager_step(expected, optimizer, *step)
        optimizer.param_groups[0]["lr"] *= 0.7
    same_weights(module, expected, 1e-3)
    images, labels = others[:]
    wanted = (module(images).argmax(1) == labels).float().mean().item()
    assert example["accuracy"](module, others) == pytest.approx(wanted) and wanted > 0.8


def test_the_transformer(both_runs):
    example = runpy.run_path(str(ROOT / "examples" / "poptorch_transformer.py"))
    module, samples = example["Transformer"](), example["dataset"](6)
    expected = copy.deepcopy(module).half().float()
    expected.embedding.requires_grad_(False)
    model, losses = example["fine_tune"](module, samples)
    optimizer, loader = torch.optim.AdamW(expected.parameters(), 5e-4), torch.utils.data.DataLoader
    close(losses, [eager_step(expected, optimizer, *x).item() for x in loader(samples, 64)], 5e-3)
    report = model.executable.report()
    assert (len(report["ipus"]["each"]), report["replicas"], report["micro_batches"]) == (4, 2, 8)
    assert report["recomputed_nodes"] and report["memory"]["fits"]


def test_the_manual_runs():
    page = (ROOT / "docs" / "guides" / "poptorch.md").read_text()
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
    assert (names["predictions"] == (names["x"][:, 0] > 0)).float().mean() > 0.9


JOB = """
import torch
from support.poptorch import Classifier, batch, eager_step, poptorch, same_weights

torch.manual_seed(0)
module, expected, inputs = Classifier(), Classifier(), batch(8)
expected.load_state_dict(module.state_dict())
options = poptorch.Options().replicationFactor(2)
model = poptorch.trainingModel(module, options)
for own in poptorch.DataLoader(options, torch.utils.data.TensorDataset(*inputs), 2):
    model(*own)
eager_step(expected, torch.optim.SGD(expected.parameters(), 0.01), *inputs)
same_weights(module, expected)
print(model.executable.replicas, end="")
"""


def test_the_processes_of_a_job_share_a_step():
    command = [Path(sys.executable).with_name("mpiexec"), "-n", "2", sys.executable, "-c", JOB]
    done = subprocess.run(command, cwd=ROOT / "test", capture_output=True, text=True, timeout=300)
    assert done.stdout == "44", done.stderr
