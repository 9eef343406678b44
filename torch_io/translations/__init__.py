"""The translations of ATen ops, by family. Importing a family enters it in the table."""

# pyright: reportUnusedImport=false
# ruff: noqa: F401

from . import (
    activations,
    attention,
    creation,
    elementwise,
    fused,
    indexing,
    movement,
    norms,
    ordering,
    pooling,
    products,
    random,
    recurrent,
    reductions,
    resampling,
    special,
    spellings,
)
