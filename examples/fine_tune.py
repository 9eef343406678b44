"""Fine-tunes a PyTorch module on the simulated chip, and hands its weights back.

PyTorch first teaches a small network scikit-learn's digits. ipuc then adapts it to the same digits
in a mirror, with its first layer frozen.

pip install '.[examples,torch]'
python examples/fine_tune.py
"""

import torch
from rich.progress import track
from sklearn.datasets import load_digits
from torch import nn

import ipuc
from ipuc.report.text import summary

BATCH, STEPS, HELD_OUT = 32, 100, 400


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU())
        self.body = nn.Sequential(
            nn.Conv2d(8, 16, 3, padding=1, bias=False),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.MaxPool2d(2),
        )
        self.head = nn.Linear(256, 10)

    def logits(self, images):
        return self.head(self.body(self.stem(images)).flatten(1))

    def forward(self, images, labels):
        return nn.functional.cross_entropy(self.logits(images), labels)


def batches(images, labels):
    for _ in range(STEPS):
        chosen = torch.randint(HELD_OUT, len(images), (BATCH,))
        yield {"images": images[chosen], "labels": labels[chosen]}


def accuracy(module, images, labels):
    predicted = module.eval().logits(images[:HELD_OUT]).argmax(1)
    return (predicted == labels[:HELD_OUT]).float().mean().item()


def main():
    torch.manual_seed(0)
    digits, module = load_digits(), Classifier()
    images, labels = torch.tensor(digits.images[:, None] / 16).float(), torch.tensor(digits.target)
    optimizer = torch.optim.Adam(module.parameters(), 3e-3)
    for batch in batches(images, labels):
        optimizer.zero_grad()
        module(**batch).backward()
        optimizer.step()

    mirrored = images.flip(3)
    print(f"accuracy on mirrored digits before: {accuracy(module, mirrored, labels):.1%}")
    module.train().stem.requires_grad_(False)
    example = mirrored[:BATCH], labels[:BATCH]
    step = ipuc.compile(module, example_inputs=example, optimizer=ipuc.Adam(3e-3))
    print(summary(step.report()))
    for batch in track(batches(mirrored, labels), "Fine-tuning", total=STEPS):
        step.run(batch)

    step.copy_weights_to(module)
    print(f"accuracy on mirrored digits after: {accuracy(module, mirrored, labels):.1%}")


if __name__ == "__main__":
    main()
