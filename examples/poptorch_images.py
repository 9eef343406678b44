"""Trains and evaluates a small convolutional network as a PopTorch program does.

The images are ten made-up patterns under noise. It needs `pip install '.[torch]'`.
"""

import torch
from torch import nn

from ipuc import poptorch
from ipuc.report.text import summary

BATCH, EPOCHS = 16, 4


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(1, 16, 3), nn.GroupNorm(4, 16), nn.ReLU(), nn.MaxPool2d(2)
        )
        self.classifier = nn.Linear(16 * 3 * 3, 10)
        self.loss = nn.CrossEntropyLoss()

    def forward(self, images: torch.Tensor, labels: torch.Tensor | None = None):
        scores = self.classifier(self.features(images).flatten(1))
        return scores if labels is None else (scores, self.loss(scores, labels))


def datasets() -> list[torch.utils.data.Dataset]:
    patterns, labels = torch.randn(10, 1, 8, 8), torch.randint(10, (2048,))
    samples = torch.utils.data.TensorDataset(patterns[labels] + torch.randn(2048, 1, 8, 8), labels)
    return torch.utils.data.random_split(samples, [len(samples) - 256, 256])


def train(
    model: Network, samples: torch.utils.data.Dataset, epochs: int
) -> poptorch.PoplarExecutor:
    options = poptorch.Options().deviceIterations(8)
    loader = poptorch.DataLoader(options, samples, batch_size=BATCH, shuffle=True)
    optimizer = poptorch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.7)
    training_model = poptorch.trainingModel(model.train(), options, optimizer)
    for epoch in range(epochs):
        for images, labels in loader:
            _, loss = training_model(images, labels)
        print(f"epoch {epoch + 1}: loss {loss:.3f}")
        scheduler.step()
        training_model.setOptimizer(optimizer)
    training_model.detachFromDevice()
    return training_model


def accuracy(model: Network, samples: torch.utils.data.Dataset) -> float:
    options = poptorch.Options().deviceIterations(4)
    inference_model = poptorch.inferenceModel(model.eval(), options)
    loader = poptorch.DataLoader(options, samples, batch_size=BATCH)
    hits = [inference_model(images).argmax(1) == labels for images, labels in loader]
    return torch.cat(hits).float().mean().item()


if __name__ == "__main__":
    torch.manual_seed(0)
    (training_set, test_set), network = datasets(), Network()
    trained = train(network, training_set, EPOCHS)
    print(f"accuracy {accuracy(network, test_set):.1%}")
    print(summary(trained.executable.report()))
