"""The host evaluator, which runs `onnx` and `host` ops on numpy.

It serves host functions and constant folding. A tensor is an array, a sequence a list, a map a
dict, and an empty optional None. Another dialect adds its ops with `prepares`.
"""

# Importing a family registers it.
# pyright: reportUnusedImport=false
# ruff: noqa: F401

from . import (
    arithmetic,
    control,
    graphcore,
    indexing,
    ml,
    normalisation,
    python,
    random_ops,
    recurrent,
    resize,
    windows,
)
from .prepared import prepares
from .run import can_evaluate, evaluate, run_block

__all__ = ["can_evaluate", "evaluate", "prepares", "run_block"]
