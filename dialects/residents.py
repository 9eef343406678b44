"""The residents of a vertex program: the constants and parameters that stay in tile memory.

Entry points share a parameter that has the same name, and a constant that has the same value and
layout. Once they are allocated, each declares all the residents of the module, at one address. So
its memory figures and its checked run include what the others keep on the chip.
"""

from collections import Counter
from collections.abc import Hashable, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ..errors import InvalidInputError
from . import ipu, vertex
from .entries import entries_of, entry_name, program_of
from .module import OF_THE_MACHINE
from .positions import error_at
from .remote import RemoteBuffer

Resident = vertex.ConstantOp | vertex.ParameterOp

SOURCE, SOURCE_VIEWS = "ipu.source", "ipu.source_views"
"""The attributes that say which `ipu.constant` a `vertex.constant` holds, and which views of it.
Later entry points find it by them, and `vertex-link-entries` removes them."""


def residents_of(programs: Sequence[ModuleOp]) -> list[list[Resident]]:
    """Returns, for each resident of the programs, the ops that declare it: one in each at most."""
    if len(programs) == 1:  # which spares comparing values
        return [[op] for op in programs[0].walk() if isinstance(op, Resident)]
    found: dict[Hashable, list[Resident]] = {}
    for program in programs:
        seen = Counter[Hashable]()
        for op in (op for op in program.walk() if isinstance(op, Resident)):
            key = op.tensor if isinstance(op, vertex.ParameterOp) else (op.value, op.result.type)
            seen[key] += 1
            found.setdefault((key, seen[key]), []).append(op)
    return list(found.values())


def verify_entries(module: Operation) -> None:
    """Checks that declarations agree, and that a module with entry points holds nothing else."""
    _verify_declarations(list(module.walk()))
    if not (entries := entries_of(module)):
        return
    taken = {""}
    for op in module.regions[0].ops:
        if not isinstance(op, ModuleOp) or entries_of(op):
            raise _invalid(op, "a module with entry points holds only plain modules")
        if entry_name(op) in taken:
            raise _invalid(op, "each entry point needs its own name, as in builtin.module @step")
        if misplaced := OF_THE_MACHINE & op.attributes.keys():
            raise _invalid(op, f"{min(misplaced)} belongs on the module around the entry points")
        taken.add(entry_name(op))
    residents = residents_of(entries)
    is_allocated = all(op.addresses for declarations in residents for op in declarations)
    for declarations in residents:
        _verify_resident(declarations, entries if is_allocated else ())


def _invalid(op: Operation, reason: str) -> InvalidInputError:
    return error_at(op, InvalidInputError, reason)


def _verify_declarations(ops: Sequence[Operation]) -> None:
    """Checks that each parameter, and each remote buffer that is written, starts as one value."""
    written = {op.buffer for op in ops if isinstance(op, ipu.RemoteStoreOp | vertex.RemoteStoreOp)}
    first: dict[str, object] = {}
    for op in ops:
        if isinstance(op, ipu.ParameterOp | vertex.ParameterOp):
            what, start = f"the parameter {op.tensor.data!r}", op.value
        elif isinstance(op, RemoteBuffer) and op.buffer in written:
            what, start = f"the remote buffer {op.buffer.data!r}", op.properties
        else:
            continue
        if first.setdefault(what, start) != start:
            raise _invalid(op, f"{what} is declared with different types or values")


def _verify_resident(declarations: Sequence[Resident], allocated: Sequence[ModuleOp]) -> None:
    """Checks that a resident has one layout, and one address in all `allocated` entry points."""
    if isinstance(last := declarations[-1], vertex.ParameterOp):
        what = f"the parameter {last.tensor.data!r}"
    else:
        what = f"a constant {last.value.data.spec}"
    if len({(op.result.type, op.properties.get("views")) for op in declarations}) > 1:
        raise _invalid(last, f"the entry points give {what} different layouts or IPUs")
    if allocated and len({op.addresses for op in declarations}) > 1:
        raise _invalid(last, f"the entry points give {what} different addresses")
    for entry in allocated:
        if entry not in map(program_of, declarations):
            raise _invalid(
                entry,
                f"the entry point {entry_name(entry)!r} leaves no room for {what}: "
                "run vertex-link-entries before vertex-allocate",
            )
