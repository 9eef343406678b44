"""Writes the models that gradients.py trains, and what PyTorch computes for them.

It runs in the environment of get_models.py: python benchmarks/gradients_torch.py FOLDER
"""

import copy
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from get_models import TEXT, tokens
from torch import nn
from transformers.models.resnet.modeling_resnet import ResNetBottleNeckLayer

STEPS = 10
OPTIMIZERS = {
    "sgd:0.1": (torch.optim.SGD, {"lr": 0.1}),
    "sgd:0.1,0.9,0.2,0.01": (
        torch.optim.SGD,
        {"lr": 0.1, "momentum": 0.9, "dampening": 0.2, "weight_decay": 0.01},
    ),
    "sgd:0.1,0.9,nesterov=True": (torch.optim.SGD, {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
    "adam:0.01,weight_decay=0.1": (torch.optim.Adam, {"lr": 0.01, "weight_decay": 0.1}),
    "adam:0.01,mode='adamax'": (torch.optim.Adamax, {"lr": 0.01}),
    "adamw:0.01,weight_decay=0.1": (torch.optim.AdamW, {"lr": 0.01, "weight_decay": 0.1}),
}


class SquaredError(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, target: torch.Tensor, *inputs: torch.Tensor) -> torch.Tensor:
        result = self.network(*inputs)
        return ((getattr(result, "last_hidden_state", result) - target) ** 2).mean()


def export(model: nn.Module, inputs: dict[str, torch.Tensor], path: Path) -> dict[str, np.ndarray]:
    # Without folding, each initializer keeps the name and the shape of its parameter.
    torch.onnx.export(
        copy.deepcopy(model),
        tuple(inputs.values()),
        path.with_suffix(".onnx"),
        input_names=list(inputs),
        output_names=["loss"],
        dynamo=False,
        do_constant_folding=False,
        training=torch.onnx.TrainingMode.PRESERVE,
    )
    return {f"input/{name}": value.numpy() for name, value in inputs.items()}


def write_gradients(model: nn.Module, inputs: dict[str, torch.Tensor], path: Path) -> None:
    arrays = export(model, inputs, path)
    model(*inputs.values()).backward()
    arrays |= {f"gradient/{name}": p.grad.numpy() for name, p in model.named_parameters()}
    np.savez(path.with_suffix(".npz"), **arrays)


def write_steps(path: Path) -> None:
    start = SquaredError(nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4)))
    inputs = {"target": torch.randn(6, 4), "x": torch.randn(6, 8)}
    arrays = export(start, inputs, path)
    for text, (kind, settings) in OPTIMIZERS.items():
        model = copy.deepcopy(start)
        optimizer = kind(model.parameters(), **settings)
        for _ in range(STEPS):
            optimizer.zero_grad()
            model(*inputs.values()).backward()
            optimizer.step()
        arrays |= {f"{text}/{name}": p.detach().numpy() for name, p in model.named_parameters()}
    np.savez(path.with_suffix(".npz"), **arrays, **{"run/steps": STEPS})


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    write_steps(folder / "steps")

    block = ResNetBottleNeckLayer(256, 512, stride=2)
    for name, tensor in block.state_dict().items():
        if "normalization" in name and tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5)  # the exporter would merge equal tensors
    inputs = {"target": torch.randn(2, 512, 14, 14), "x": torch.randn(2, 256, 28, 28)}
    write_gradients(SquaredError(block).train(), inputs, folder / "resnet_block")

    repository = "sentence-transformers/all-MiniLM-L6-v2"
    bert = transformers.BertModel.from_pretrained(
        repository, add_pooling_layer=False, attn_implementation="eager"
    )
    # PyTorch withholds the gradient of the padding token, and ONNX has no way to say so.
    bert.embeddings.word_embeddings.padding_idx = None
    text = tokens(repository, TEXT * 2, 128, padding="max_length")
    inputs = {"target": torch.randn(1, 128, 384)}
    inputs |= {name: torch.from_numpy(text[name]) for name in ("input_ids", "attention_mask")}
    write_gradients(SquaredError(bert).eval(), inputs, folder / "minilm")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
