"""Lays out the initial values of parameters so that the IR and the runtime share one copy."""

from collections.abc import Callable, Hashable, Iterable

from xdsl.dialects.builtin import ModuleOp

from ...dialects.dense import Dense, compact
from ...dialects.vertex import ParameterOp
from ...runtime.program import from_tile_order, to_tile_order
from ...target.dtypes import Array


def store_in_tile_order(program: ModuleOp, modules: Iterable[ModuleOp]) -> Callable[[Array], Array]:
    """Replaces each parameter's value in `modules` with an equal one, stored as `program` reads it.

    Returns the function from an array to its replacement, or to itself if it has none.
    """
    replacements: dict[Hashable, Dense] = {}
    for op in program.walk():
        if isinstance(op, ParameterOp) and compact(array := op.value.array).size == array.size:
            # Always a copy, as the array may be one that the caller goes on to change.
            held = to_tile_order(op, array, copy=True)
            replacements[_identity(array)] = Dense.of(from_tile_order(op, held))
    for op in (op for module in modules for op in module.walk()) if replacements else ():
        if isinstance(value := op.properties.get("value"), Dense) and value.data.is_bound:
            op.properties["value"] = replacements.get(_identity(value.array), value)

    def replacement(array: Array) -> Array:
        found = replacements.get(_identity(array))
        return array if found is None else found.array

    return replacement


def _identity(array: Array) -> Hashable:
    """A key that is equal for views of the same elements in the same memory."""
    return array.ctypes.data, array.shape, array.strides, array.dtype
