"""Fine-tunes a small transformer in half precision, as a PopTorch program does.

Each of two replicas is a pipeline over four IPUs. The new task, on made-up data, is to say which
half of the vocabulary most of a sequence's tokens come from. It needs `pip install '.[torch]'`.
"""

import torch
from torch import nn

from ipuc import poptorch
from ipuc.report.text import summary

VOCABULARY, LENGTH, WIDTH = 64, 15, 64
BATCH, ACCUMULATION, REPLICAS = 4, 8, 2


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Parameter(torch.randn(LENGTH, WIDTH) / 8)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, dropout=0, batch_first=True)
            for _ in range(4)
        )
        self.head = nn.Linear(WIDTH, 2)

    def forward(self, tokens: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        hidden = self.embedding(tokens) + self.positions
        for layer in self.layers:
            hidden = poptorch.recomputationCheckpoint(layer(hidden))
        return nn.functional.cross_entropy(self.head(hidden.mean(1)).float(), labels)


def dataset(steps: int) -> torch.utils.data.TensorDataset:
    tokens = torch.randint(VOCABULARY, (steps * BATCH * ACCUMULATION * REPLICAS, LENGTH))
    labels = (tokens >= VOCABULARY // 2).sum(1) > LENGTH // 2
    return torch.utils.data.TensorDataset(tokens, labels.long())


def fine_tune(
    model: Transformer, samples: torch.utils.data.Dataset
) -> tuple[poptorch.PoplarExecutor, list[float]]:
    model.embedding.requires_grad_(False)
    for ipu, layer in enumerate(model.layers):
        poptorch.BeginBlock(layer, f"layer {ipu}", ipu_id=ipu)
    options = poptorch.Options().replicationFactor(REPLICAS).outputMode(poptorch.OutputMode.Sum)
    options.Training.gradientAccumulation(ACCUMULATION)
    options.Precision.enableStochasticRounding(True)
    options.setAvailableMemoryProportion({f"IPU{ipu}": 0.3 for ipu in range(4)})
    optimizer = poptorch.optim.AdamW(model.half().parameters(), lr=5e-4, loss_scaling=256)
    training_model = poptorch.trainingModel(model, options, optimizer)
    losses = []
    for tokens, labels in poptorch.DataLoader(options, samples, batch_size=BATCH):
        losses.append(training_model(tokens, labels).mean().item() / ACCUMULATION)
        print(f"step {len(losses)}: loss {losses[-1]:.3f}")
    return training_model, losses


if __name__ == "__main__":
    torch.manual_seed(0)
    tuned, _ = fine_tune(Transformer(), dataset(steps=20))
    print(summary(tuned.executable.report()))
