"""Fetches pretrained models from Hugging Face, and writes NAME.onnx with its inputs, NAME.npz.

python3 -m venv build/export && build/export/bin/pip install -r benchmarks/requirements.txt
build/export/bin/python benchmarks/get_models.py build/models [NAME ...]
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download

Inputs = dict[str, np.ndarray]

TEXT = (
    "Each tile of the chip has a processor and a memory of its own. The tiles compute, wait for "
    "one another, and then exchange data in a pattern that the compiler has fixed beforehand. "
)


def tokens(repository: str, text: str, count: int, **settings: str) -> Inputs:
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    encoded = tokenizer([text], max_length=count, truncation=True, **settings)
    return {name: np.array(values, np.int64) for name, values in encoded.items()}


def export(model: torch.nn.Module, inputs: Inputs, path: Path) -> Inputs:
    arguments = {name: torch.from_numpy(value) for name, value in inputs.items()}
    torch.onnx.export(model.eval(), (), path, kwargs=arguments, output_names=["logits"])
    return inputs


def resnet50(path: Path) -> Inputs:
    """Writes ResNet-50 as PyTorch exports it, and returns a random image."""
    model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    image = np.random.default_rng(50).normal(size=(1, 3, 224, 224)).astype(np.float32)
    return export(model, {"pixel_values": image}, path)


def minilm(path: Path) -> Inputs:
    """Writes MiniLM as it is published, and returns a text that is padded to 128 tokens."""
    published = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    path.write_bytes(Path(published).read_bytes())
    inputs = tokens("sentence-transformers/all-MiniLM-L6-v2", TEXT * 2, 128, padding="max_length")
    inputs.setdefault("token_type_ids", np.zeros_like(inputs["input_ids"]))
    return inputs


def distilgpt2(path: Path) -> Inputs:
    """Writes PyTorch's export of distilgpt2, without a key-value cache, and returns 64 tokens."""
    repository = "distilbert/distilgpt2"
    model = transformers.GPT2LMHeadModel.from_pretrained(repository, use_cache=False)
    return export(model, {"input_ids": tokens(repository, TEXT * 3, 64)["input_ids"]}, path)


def mobilenet(path: Path) -> Inputs:
    """Writes MobileNetV2 with random weights, and returns a random image."""
    torch.manual_seed(2)
    model = transformers.MobileNetV2Model(transformers.MobileNetV2Config(), add_pooling_layer=False)
    with torch.no_grad():  # until the batch norms have statistics, the activations vanish
        for norm in model.modules():
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.momentum = None
                norm.reset_parameters()
        model.train()(torch.randn(4, 3, 224, 224))
    return export(model, {"pixel_values": torch.randn(1, 3, 224, 224).numpy()}, path)


class DecodingStep(torch.nn.Module):
    """A language model that takes and returns its cache as plain tensors."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        token, mask, position, *past = tensors
        cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
        logits = self.model(token, mask, position, cache).logits
        return [logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))]


def smollm2(path: Path) -> Inputs:
    """Writes one decoding step of SmolLM2-135M, and returns a token and a random cache of 255."""
    repository, past = "HuggingFaceTB/SmolLM2-135M-Instruct", 255
    model = transformers.LlamaForCausalLM.from_pretrained(repository, dtype=torch.float32)
    inputs = {
        "input_ids": tokens(repository, TEXT, 1)["input_ids"],
        "attention_mask": np.ones((1, past + 1), np.int64),
        "position_ids": np.array([[past]]),
    }
    config, random = model.config, np.random.default_rng(135)
    for number in range(2 * config.num_hidden_layers):
        shape = (1, config.num_key_value_heads, past, config.head_dim)
        inputs[f"past_{number}"] = random.normal(size=shape).astype(np.float32)
    arguments = tuple(map(torch.from_numpy, inputs.values()))
    torch.onnx.export(
        DecodingStep(model).eval(), arguments, path, input_names=[*inputs], dynamo=False
    )
    return inputs


class Calling(torch.nn.Module):
    """A module whose output is a function of another module and the inputs."""

    def __init__(self, model: torch.nn.Module, function: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.model, self.function = model, function

    def forward(self, x: torch.Tensor, *others: torch.Tensor) -> torch.Tensor:
        return self.function(self.model, x, *others)


def resnet50_any_batch(path: Path) -> Inputs:
    """Writes ResNet-50 with the open dimension `batch`."""
    model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    scores, images = Calling(model, lambda m, x: m(x).logits).eval(), torch.randn(2, 3, 224, 224)
    torch.onnx.export(scores, (images,), path, dynamic_shapes=({0: "batch"},))
    return {"x": images.numpy()}


def resnet50_train(path: Path) -> Inputs:
    """Writes ResNet-50 and its loss in training mode, with the open dimension `batch`."""
    model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    inputs = {"x": torch.randn(2, 3, 224, 224), "labels": torch.tensor([1, 2])}
    torch.onnx.export(
        Calling(model, lambda m, x, labels: m(x, labels).loss).train(),
        tuple(inputs.values()),
        path,
        input_names=[*inputs],
        output_names=["loss"],
        dynamic_axes={name: {0: "batch"} for name in inputs},
        training=torch.onnx.TrainingMode.TRAINING,
        do_constant_folding=False,
        dynamo=False,
    )
    return {name: value.numpy() for name, value in inputs.items()}


def _bert_base(path: Path, trains: bool) -> Inputs:
    """Writes BERT-base as a classifier, with the open dimensions `batch` and `seq`."""
    name, ids = "google-bert/bert-base-uncased", torch.randint(1000, 20000, (4, 32))
    model = transformers.BertForSequenceClassification.from_pretrained(name)
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    inputs |= {"labels": torch.tensor([0, 1, 1, 0])} if trains else {}
    scores = Calling(model, lambda m, *given: m(**dict(zip(inputs, given, strict=True)))[0])
    modes = torch.onnx.TrainingMode
    torch.onnx.export(
        scores.train(trains),
        tuple(inputs.values()),
        path,
        input_names=[*inputs],
        output_names=["loss" if trains else "logits"],
        dynamic_axes={n: dict(enumerate(["batch", "seq"][: x.ndim])) for n, x in inputs.items()},
        training=modes.TRAINING if trains else modes.EVAL,
        do_constant_folding=not trains,
        opset_version=17,
        dynamo=False,
    )
    return {name: value.numpy() for name, value in inputs.items()}


def bert(path: Path) -> Inputs:
    return _bert_base(path, trains=False)


def bert_train(path: Path) -> Inputs:
    return _bert_base(path, trains=True)


def _untrained(model: torch.nn.Module, function: Callable[..., Any], x: Any, path: Path) -> Inputs:
    """Writes a model with random weights, of which no two are equal, or they would be merged."""
    for weight in model.parameters():
        weight.data += 0.02 * torch.randn_like(weight)
    return export(Calling(model, function), {"x": x}, path)


def swin(path: Path) -> Inputs:
    """Writes Swin-Tiny with random weights, for a batch of 24."""
    config = transformers.SwinConfig(num_labels=1000, attn_implementation="eager")
    model, images = transformers.SwinForImageClassification(config), torch.randn(24, 3, 224, 224)
    return _untrained(model, lambda m, x: m(x).logits, images.numpy(), path)


def _half_of_bert_large() -> torch.nn.Module:
    sizes = {"hidden_size": 1024, "num_attention_heads": 16, "intermediate_size": 4096}
    config = transformers.BertConfig(num_hidden_layers=12, attn_implementation="eager", **sizes)
    return transformers.BertModel(config, add_pooling_layer=False)


def bert_large_start(path: Path) -> Inputs:
    """Writes BERT-Large's embeddings and 12 layers with random weights, for 128 tokens."""
    return _untrained(_half_of_bert_large(), lambda m, x: m(x)[0], np.arange(128)[None], path)


def bert_large_end(path: Path) -> Inputs:
    """Writes 12 layers of BERT-Large with random weights, for 128 tokens."""
    hidden = torch.randn(1, 128, 1024).numpy()
    return _untrained(_half_of_bert_large(), lambda m, x: m.encoder(x)[0], hidden, path)


def main() -> None:
    timed = resnet50, minilm, distilgpt2, mobilenet, smollm2, bert, bert_train
    published = resnet50_any_batch, resnet50_train, swin, bert_large_start, bert_large_end
    writers = {writer.__name__.replace("_", "-"): writer for writer in (*timed, *published)}
    parser = argparse.ArgumentParser(description="Writes the benchmarks' models.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(writers)}; by default all")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - writers.keys():
        parser.error(f"there is no model {min(unknown)}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or writers:
        path = arguments.folder / f"{name}.onnx"
        np.savez(path.with_suffix(".npz"), **writers[name](path))


if __name__ == "__main__":
    main()
