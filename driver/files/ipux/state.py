"""Converts a program's saved states and optimizers to and from the records of the index."""

from dataclasses import fields
from typing import Any

from ....errors import UnsupportedError
from ....passes.optimizers import OPTIMIZERS, Optimizer
from ....runtime.program import SavedState
from ....target.dtypes import Array
from .container import ArrayWriter, expect, expect_natural, read_array


def encode_state(saved: SavedState, arrays: ArrayWriter) -> dict[str, Any]:
    weights, slots = saved.weights, saved.slots
    return {
        "parameters": {name: arrays.add(weights[name]) for name in sorted(weights)},
        "slots": [[*key, arrays.add(slots[key])] for key in sorted(slots)],
        "seed": saved.seed,
        "seeds_drawn": saved.seeds_drawn,
    }


def decode_state(record: Any, data: Array) -> SavedState:
    return SavedState(
        {name: read_array(array, data) for name, array in record["parameters"].items()},
        {
            (expect(n, str), expect_natural(slot)): read_array(a, data)
            for n, slot, a in record["slots"]
        },
        expect_natural(record["seed"]),
        expect_natural(record["seeds_drawn"]),
    )


def encode_optimizer(optimizer: Optimizer | None) -> dict[str, Any] | None:
    if optimizer is None:
        return None
    name = type(optimizer).__name__
    if OPTIMIZERS.get(name.lower()) is not type(optimizer):
        raise UnsupportedError(f"cannot save the optimizer {name}, which is not one of ipuc's")
    settings = {field.name: getattr(optimizer, field.name) for field in fields(optimizer)}
    return {"kind": name.lower(), "settings": settings}


def decode_optimizer(record: Any) -> Optimizer | None:
    return None if record is None else OPTIMIZERS[record["kind"]](**record["settings"])
