"""How each `ipu` op becomes vertices and exchanges. Importing a family registers its rules."""

from . import (
    control,
    cumulate,
    data,
    dynamic,
    elementwise,
    gather,
    links,
    movement,
    pool,
    random,
    reduction,
    scatter,
    sort,
    transfers,
)

__all__ = [
    "control",
    "cumulate",
    "data",
    "dynamic",
    "elementwise",
    "gather",
    "links",
    "movement",
    "pool",
    "random",
    "reduction",
    "scatter",
    "sort",
    "transfers",
]
