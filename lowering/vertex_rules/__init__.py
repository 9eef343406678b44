"""The vertex rules, each of which lowers one `ipu` op. Importing a family registers its rules."""

from . import (  # noqa: F401 (each family registers itself)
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
