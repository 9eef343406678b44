"""Measures training steps beside eager PyTorch, from the same weights and batch.

    .venv/bin/python benchmarks/training.py

It needs the extra `torch`, and `transformers` for MiniLM.
"""

from collections.abc import Callable
from typing import Any

import click
import torch
from measure import best_times
from tables import print_table
from torch import nn

import ipuc

LEARNING_RATE = 1e-4
Batch = dict[str, torch.Tensor]


class Classifier(nn.Module):
    """A network with the cross-entropy of its scores."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        scores = self.network(x)
        return nn.functional.cross_entropy(getattr(scores, "logits", scores), labels)


def perceptron() -> tuple[nn.Module, Batch]:
    """A 784-1024-1024-10 perceptron, and a batch of 128."""
    layers = nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10)
    return nn.Sequential(*layers), {"x": torch.randn(128, 784), "labels": torch.randint(10, (128,))}


def minilm() -> tuple[nn.Module, Batch]:
    """MiniLM with two classes, and 4 texts of 32 tokens."""
    from transformers import AutoModelForSequenceClassification as Model

    network = Model.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return network, {"x": torch.randint(1000, 20000, (4, 32)), "labels": torch.randint(2, (4,))}


def _row(make: Callable[[], tuple[nn.Module, Batch]], optimizer: str) -> list[str]:
    torch.manual_seed(0)
    network, batch = make()
    module = Classifier(network).train()
    ours = getattr(ipuc, optimizer)(LEARNING_RATE)
    executable = ipuc.compile(module, example_inputs=batch, optimizer=ours)
    theirs: Any = getattr(torch.optim, optimizer)(module.parameters(), LEARNING_RATE)

    def step() -> None:
        theirs.zero_grad()
        module(**batch).backward()
        theirs.step()

    times = best_times(lambda: executable.run(batch), step)
    cells = [f"{seconds * 1e3:.1f} ms" for seconds in times]
    return [f"{make.__name__}, {optimizer}", *cells, f"{times[0] / times[1]:.2f}"]


@click.command(help=__doc__)
@click.option("--threads", default=2, show_default=True, help="For PyTorch: the cores in use.")
def main(threads: int) -> None:
    torch.set_num_threads(threads)
    rows = [_row(make, name) for make in (perceptron, minilm) for name in ("SGD", "Adam")]
    print_table(["Step", "ipuc", "PyTorch", "ipuc / PyTorch"], rows)


if __name__ == "__main__":
    main()
