"""Measures what a call through `ipuc.poptorch` costs beyond `Executable.run`.

    .venv/bin/python benchmarks/poptorch_calls.py

It needs the extra `torch`.
"""

import statistics
import time
from collections.abc import Callable

import torch
from tables import print_table
from torch import nn

from ipuc import poptorch


class Perceptron(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))

    def forward(self, x: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return (scores := self.layers(x)), nn.functional.cross_entropy(scores, labels)


def seconds(function: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def main() -> None:
    x, labels = torch.randn(16, 784), torch.randint(10, (16,))
    arrays = {"x": x.numpy(), "labels": labels.int().numpy()}
    rows = []
    for wrap in poptorch.inferenceModel, poptorch.trainingModel:
        (model := wrap(Perceptron()))(x, labels)
        pairs = [
            (seconds(model.executable.run, arrays), seconds(model, x, labels)) for _ in range(1000)
        ]
        run, call = map(statistics.median, zip(*pairs, strict=True))
        rows.append([f"`{wrap.__name__}`", f"{run * 1e3:.2f} ms", f"{(call - run) * 1e3:.2f} ms"])
    print_table(["Model", "`Executable.run`", "The call adds"], rows)


if __name__ == "__main__":
    main()
