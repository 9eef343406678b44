"""Modules with several entry points, which are loaded together and share weights and state.

builtin.module attributes {ipu.target = ...} {
  builtin.module @step { ... }
  builtin.module @prompt { ... }
}

Each inner module is a whole program, with its own inputs and outputs. The outer one records the
machine and the phase. A plain module is the only program in itself.
"""

from collections.abc import Generator
from contextlib import contextmanager

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ..errors import Error


def entries_of(module: Operation) -> list[ModuleOp]:
    """Returns the entry points of a module, in order. A plain module has none."""
    if isinstance(module, ModuleOp) and isinstance(module.ops.first, ModuleOp):
        return [op for op in module.ops if isinstance(op, ModuleOp)]
    return []


def programs_of(module: ModuleOp) -> list[ModuleOp]:
    """Returns the entry points of a module, or the module itself if it is a plain one."""
    return entries_of(module) or [module]


def program_of(op: Operation) -> ModuleOp | None:
    """Returns the entry point or the plain module that holds `op`, or that is `op`."""
    around: Operation | None = op
    while around is not None and not isinstance(around, ModuleOp):
        around = around.parent_op()
    return around


def entry_name(program: ModuleOp) -> str:
    """Returns the name of an entry point, or "" for a plain module."""
    return program.sym_name.data if program.parent and program.sym_name else ""


def entries_beside(program: ModuleOp) -> list[ModuleOp]:
    """Returns all the programs that are loaded together with `program`, which is one of them."""
    return entries_of(program.parent_op() or program) or [program]


def earlier_entries(program: ModuleOp) -> list[ModuleOp]:
    """Returns the entry points before `program`. A pass has run on them when it comes to it."""
    entries = entries_beside(program)
    return entries[: entries.index(program)]


def scopes_of(configured: ModulePass, module: ModuleOp) -> list[ModuleOp]:
    """Returns what a pass runs on in turn: each program, unless its class sets `spans_entries`."""
    return [module] if getattr(configured, "spans_entries", False) else programs_of(module)


@contextmanager
def blamed_on_entry(program: ModuleOp) -> Generator[None]:
    """A context that adds the name of an entry point to the errors within it."""
    try:
        yield
    except Error as error:
        if name := entry_name(program):
            error.args = (f"in the entry point {name!r}: {error}",)
        raise
