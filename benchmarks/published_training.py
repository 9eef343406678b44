"""Prints the estimates for published training runs, and for settings that Graphcore has shipped.

Each is built from its recipe, with a model that has no weights.
docs/reference/measurements.md has the sources.
"""

import warnings
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

import torch
import transformers
from tables import print_table

import ipuc

Recipe = tuple[torch.nn.Module, dict[str, Any]]
HALF = {"partials": "float16", "stochastic_rounding": True, "loss_scaling": 128}
"""Graphcore's recipes keep their weights in half, and so have no masters."""


class ResNet(torch.nn.Module):
    """ResNet-50 and its loss, for images of 8 bits."""

    def __init__(self) -> None:
        super().__init__()
        config = transformers.ResNetConfig(num_labels=1000)
        self.model = transformers.ResNetForImageClassification(config)

    def forward(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return self.model(images.half() / 128 - 1, labels).loss


class Bert(torch.nn.Module):
    """BERT-Large and its two losses, for rows into which up to three sequences are packed."""

    def __init__(self) -> None:
        super().__init__()
        sizes = {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16}
        sizes |= {"intermediate_size": 4096, "vocab_size": 30912}
        config = transformers.BertConfig(**sizes, hidden_act="gelu_pytorch_tanh")
        config._attn_implementation = "eager"
        whole = transformers.BertForPreTraining(config)
        self.embeddings, self.layers = whole.bert.embeddings, whole.bert.encoder.layer
        self.pooler, self.heads = whole.bert.pooler, whole.cls

    def forward(self, ids, segments, sequence, masked, words, starts, follows):
        x = self.embeddings(ids, segments)
        mask = (sequence[:, None, :, None] != sequence[:, None, None, :]).half() * -1000
        for layer in self.layers:
            x = layer(x, mask)
        rows = torch.arange(len(x))[:, None]
        scores = self.heads.predictions(x[rows, masked])
        order = self.heads.seq_relationship(self.pooler(x[rows, starts].flatten(0, 1)[:, None]))
        loss = torch.nn.functional.cross_entropy
        return loss(scores.flatten(0, 1), words.flatten()) + loss(order, follows.flatten())


class Gpt2(torch.nn.Module):
    """GPT-2 medium and its loss. Its tied table is cut into four parts, which step in turn."""

    def __init__(self) -> None:
        super().__init__()
        config = transformers.GPT2Config(n_embd=1024, n_layer=24, n_head=16, use_cache=False)
        config._attn_implementation = "eager"
        self.model, self.rows = transformers.GPT2Model(config), -(-config.vocab_size // 4)
        self.parts = torch.nn.ModuleList(torch.nn.Embedding(self.rows, 1024) for _ in range(4))
        del self.model.wte

    def forward(self, ids: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        number, row = (ids // self.rows)[..., None], ids % self.rows
        x = sum(part(row) * (number == n) for n, part in enumerate(self.parts))
        x = self.model(inputs_embeds=x).last_hidden_state[0]
        logits = torch.cat([x @ part.weight.T for part in self.parts], -1)
        return torch.nn.functional.cross_entropy(logits, labels[0])


def _without_weights(build: Callable[[], torch.nn.Module]) -> torch.nn.Module:
    with torch.device("meta"):
        return build().half().train()


def _integers(*shape: int, dtype: torch.dtype = torch.int32) -> torch.Tensor:
    return torch.zeros(shape, dtype=dtype)


def resnet(replicas: int, batch: int, accumulation: int) -> Recipe:
    blocks = (0, 0), (0, 1), (0, 2), (1, 1), (1, 3), (2, 2)
    images = _integers(batch, 3, 224, 224, dtype=torch.uint8)
    return _without_weights(ResNet), HALF | {
        "example_inputs": (images, _integers(batch, dtype=torch.int64)),
        "optimizer": ipuc.SGD(0.1, momentum=0.9, weight_decay=1e-4),
        "target": "bow",
        "replicas": replicas,
        "micro_batches": accumulation,
        "checkpoints": [f"*.stages.{stage}.layers.{layer}" for stage, layer in blocks],
        "memory_share": 0.15,
    }


def bert(replicas: int, accumulation: int) -> Recipe:
    starts = 1, "4.intermediate", 8, 11, "14.intermediate", 18, 21
    tokens = [_integers(3, 512) for _ in range(3)]
    picked = [_integers(3, count, dtype=torch.int64) for count in (76, 76, 3, 3)]
    return _without_weights(Bert), HALF | {
        "example_inputs": (*tokens, *picked),
        "optimizer": ipuc.Lamb(half_state=["first_moment", "second_moment"]),
        "target": "bow",
        "replicas": replicas,
        "micro_batches": accumulation,
        "cut": [f"layers.{start}" for start in starts],
        "shard_optimizer": True,
        "memory_share": 0.2,
        "checkpoints": [f"layers.{number}" for number in range(24)],
    }


def _cut(layers: str, counts: tuple[int, ...]) -> list[str]:
    """Returns the `cut` that gives the IPUs these counts of layers."""
    return [f"{layers}.{start}" for start in accumulate(counts[:-1])]


def gpt2_medium() -> Recipe:
    return _without_weights(Gpt2), HALF | {
        "example_inputs": tuple(_integers(1, 1024, dtype=torch.int64) for _ in range(2)),
        "optimizer": ipuc.AdamW(),
        "micro_batches": 1024,
        "cut": _cut("*.h", (0, 3, 3, 3, 3, 4, 4, 4)),
        "checkpoints": [f"*.h.{number}" for number in range(24)],
        "remote_optimizer": True,
        "memory_share": 0.2,
    }


RUNS = {  # the recipe, the samples in a row of a batch, and the measured samples a second
    "ResNet-50, 16 IPUs, 22 x 10": (partial(resnet, 16, 22, 10), 1, 43_128),
    "ResNet-50, 64 IPUs, 20 x 4": (partial(resnet, 64, 20, 4), 1, 146_252),
    "ResNet-50, 16 IPUs, 20 x 6": (partial(resnet, 16, 20, 6), 1, 42_029),
    "BERT-Large, 16 IPUs, 3 x 256": (partial(bert, 2, 256), 2, 2_304),
    "BERT-Large, 64 IPUs, 3 x 96": (partial(bert, 8, 96), 2, 7_418),
}
DECODERS = {  # the config, the context and the options
    "GPT-2 XL, decoding on 8 IPUs": (
        transformers.GPT2Config(n_embd=1600, n_layer=48, n_head=25),
        264,
        {"cut": _cut("*.h", (0, 6, 7, 7, 7, 7, 7, 7))},
    ),
    "Llama 2 13B, decoding on 8 x 8 IPUs": (
        transformers.LlamaConfig(
            hidden_size=5120,
            intermediate_size=13824,
            num_hidden_layers=40,
            num_attention_heads=40,
            max_position_embeddings=4096,
        ),
        4096,
        {"tensor_parallel": 8, "cut": _cut("*.layers", (5,) * 8)},
    ),
}


def report_of(model: Any, **options: Any) -> dict[str, Any]:
    """The report of a model, whether or not it fits."""
    try:
        with warnings.catch_warnings(action="ignore"):  # float8's scales do not change its cycles
            return ipuc.compile(model, **options).report()
    except ipuc.OutOfMemoryError as error:
        return error.report


def print_training() -> list[float]:
    """Prints the table of training runs, and returns the errors in the time of a step."""
    rows, errors = [], []
    for name, (recipe, packed, measured) in RUNS.items():
        module, options = recipe()
        report = report_of(module, **options)
        estimate = packed * report["time"]["samples_per_second_with_transfers"]
        errors.append(measured / estimate - 1)
        cells = f"{measured:,}", f"{estimate:,.0f}", f"{errors[-1]:+.0%}"
        rows.append([name, *cells, report["memory"]["verdict"]])
    print_table(["Samples a second", "Measured", "Estimated", "Error in time", "Verdict"], rows)
    return errors


def print_shipped() -> None:
    module, options = gpt2_medium()
    found = {"GPT-2 medium, training on 8 IPUs": report_of(module, **options)["memory"]}
    for name, (config, context, options) in DECODERS.items():
        generator = ipuc.Generator(config, context, weights=False, precision="float16", **options)
        found[name] = generator.report()["generation"]
    rows = ([name, f"{x['peak_tile_bytes']:,}", x["verdict"]] for name, x in found.items())
    print_table(["Setting", "Bytes on the fullest tile", "Verdict"], rows)
