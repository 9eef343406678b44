"""The tensors that a call keeps or prints beside its outputs."""

# pyright: basic, reportMissingImports=false

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..passes.ipu.differentiate import GRADIENT_PREFIX
from ..target.dtypes import Array, kind, widen
from .batches import batches_per_replica
from .errors import Error
from .options import Options

GRADIENT, UPDATED, FINAL_LOSS_SCALE = GRADIENT_PREFIX, "UpdatedVar___", "finalLossScale"
_FORMATS = {"auto": "g", "fixed": "f", "scientific": "e", "none": ""}


def anchored_names(options: Options) -> list[str]:
    return list(dict.fromkeys(name for name, _, _ in options.anchored_tensors.values()))


def inner_tensors(options: Options, trains: bool) -> tuple[list[str], list[str]]:
    """Returns the `outputs` and the `gradients` that a program needs for the anchors."""
    names = anchored_names(options)
    of_training = [x for x in names if x.startswith((GRADIENT, UPDATED)) or x == FINAL_LOSS_SCALE]
    if of_training and not trains:
        raise Error(f"only a training model has the tensor {of_training[0]!r}")
    gradients = [name.removeprefix(GRADIENT) for name in names if name.startswith(GRADIENT)]
    return [name for name in names if name not in of_training], gradients


def check_anchors(options: Options) -> None:
    count = batches_per_replica(options)
    for period in options.output_return_period, *(x[2] for x in options.anchored_tensors.values()):
        if count % period:
            raise Error(
                f"the output period {period} does not divide a call's {count} micro-batches"
            )


def print_tensor(title: str, value: Array, settings: Mapping[str, Any]) -> None:
    """Prints to stderr, with the `settings` of `ipu_print_tensor`."""
    style = _FORMATS.get(settings["float_format"], "g")
    digits = f".{settings['digits']}{style}" if style else ""
    text = np.array2string(
        widen(value) if kind(value.dtype) == "f" else value,
        max_line_width=settings["max_line_width"] or sys.maxsize,
        separator=settings["separator"],
        threshold=settings["summarise_threshold"] or sys.maxsize,
        edgeitems=settings["edge_items"],
        formatter={"float_kind": lambda x: format(x, digits)},
    )
    brackets = str.maketrans({"[": settings["open_bracket"], "]": settings["close_bracket"]})
    print(f"{title}: {text.translate(brackets)}", file=sys.stderr)
