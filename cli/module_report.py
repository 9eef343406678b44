"""`ipuc report --shape` of a model of transformers: one call of it, or one step of training."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from ..driver.options.declarations import Options
from ..errors import OutOfMemoryError
from ..frontend.generation.sources import require_transformers
from .report import Views, show, title_of
from .watch import Watch

_INTEGERS = "_ids", "_mask", "labels", "_positions"
"""The endings of the names that transformers gives to inputs of integers."""


def call_of(source: str | Path, flags: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Returns the model, and inputs without data for the arguments that `shapes` names."""
    require_transformers("a model's folder or name")
    from ..frontend.generation.pretrained.loading import load_pretrained

    options, torch = Options.of(flags), import_module("torch")
    model = load_pretrained(source, options.weights, generates=False)
    model.train(options.loss is not None)
    model.config.use_cache = False
    inputs = {
        name: torch.empty(shape, device="meta").to(int if name.endswith(_INTEGERS) else model.dtype)
        for name, shape in options.shapes.items()
    }
    return model, inputs


def show_module(source: str | Path, flags: Mapping[str, Any], watch: Watch, views: Views) -> None:
    """Prints the report of the model, called with the arguments that `shapes` names."""
    options, (model, inputs) = Options.of(flags), call_of(source, flags)
    from ..frontend.pytorch.compile import compile_pytorch

    with watch.compiling(Path(source).name, options) as hook:
        try:
            report = compile_pytorch(model, inputs, flags, hook).report()
        except OutOfMemoryError as error:
            report = error.report
    show(report, views, title_of(Path(source), options))
