"""Measures the way in from PyTorch beside `torch.onnx.export`: its time, and its program's cycles.

    .venv/bin/python benchmarks/capturing.py

It needs the extras `torch` and `dev-torch`, and downloads three models.
"""

import time
from collections.abc import Callable

import torch
import transformers
from tables import print_table

import ipuc
from ipuc.torch_io.capture.module import Request
from ipuc.torch_io.capture.subject import of_module
from ipuc.torch_io.importer import import_capture
from ipuc.torch_io.model import CapturedModel

ROUNDS = 3
TOKENS = {name: torch.ones(1, 128, dtype=torch.int64) for name in ("input_ids", "attention_mask")}
IMAGE = {"pixel_values": torch.zeros(1, 3, 224, 224)}
MODELS = {
    "MiniLM": ("AutoModel", "sentence-transformers/all-MiniLM-L6-v2", TOKENS),
    "ViT": ("AutoModelForImageClassification", "google/vit-base-patch16-224", IMAGE),
    "ResNet-50": ("AutoModelForImageClassification", "microsoft/resnet-50", IMAGE),
}


def seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def row(name: str) -> list[str]:
    kind, repository, inputs = MODELS[name]
    module = getattr(transformers, kind).from_pretrained(repository).eval()

    def capture() -> object:
        return import_capture(CapturedModel.of(of_module(module, inputs), Request()).capture)

    def export(optimize: bool = False) -> torch.onnx.ONNXProgram:
        return torch.onnx.export(module, kwargs=inputs, optimize=optimize, verbose=False)

    ours, theirs = map(min, *([seconds(capture), seconds(export)] for _ in range(ROUNDS)))
    programs = ipuc.compile(module, example_inputs=inputs), ipuc.compile(export(optimize=True))
    cycles = (f"{program.report()['cycles']['total']:,}" for program in programs)
    return [name, f"{ours:.2f} s", f"{ours / theirs:.2f}", *cycles]


if __name__ == "__main__":
    columns = ["Model", "Capture", "Capture / export", "Cycles from the module", "From the export"]
    print_table(columns, list(map(row, MODELS)))
