"""The vertex rules, each of which lowers one `ipu` op. Importing a family registers its rules."""

# pyright: reportUnusedImport=false
# ruff: noqa: F401

from . import (
    collectives,
    control,
    cumulate,
    data,
    dynamic,
    elementwise,
    gather,
    links,
    movement,
    packing,
    pool,
    random,
    reduction,
    scatter,
    sort,
    transfers,
)
