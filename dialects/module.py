"""What a module and its ops record beside the program: the target, the phase, the source node."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple, TypeVar

from xdsl.dialects.builtin import LocationAttr, ModuleOp, NameLoc, NoneAttr, StringAttr
from xdsl.ir import Attribute, Operation

from ..target import Target
from ..utils.patterns import select
from ..utils.xdsl_internals import name_location
from .attributes import Int, TargetAttr
from .entries import earlier_entries, program_of

_Op = TypeVar("_Op", bound=Operation)
_TARGET, _PHASE, _IPUS = "ipu.target", "ipu.phase", "ipu.ipus"
_REPLICAS, _SLICES, _IO_TILES = "ipu.replicas", "ipu.tensor_parallel", "ipu.io_tiles"
OF_THE_MACHINE = frozenset((_TARGET, _IPUS, _REPLICAS, _SLICES, _IO_TILES))
"""The attributes that hold for all entry points, and so stand on the module around them."""
DEVICE = "ipu.device"
"""The attribute that holds the number of an op's IPU. Without it, that is 0."""


def outermost(op: Operation) -> Operation:
    """Returns the op around `op` that no other op holds, or `op` itself."""
    while (block := op.parent) is not None and block.parent and block.parent.parent:
        op = block.parent.parent
    return op


def chip_of(op: Operation) -> Target:
    """The chip that the module which holds `op` is for: the mk2, unless it names another."""
    module = outermost(op)
    recorded = module.attributes.get(_TARGET) if isinstance(module, ModuleOp) else None
    return recorded.data if isinstance(recorded, TargetAttr) else Target()


def target_of(op: Operation) -> Target:
    """The part of the chip on which the work of `op` is planned: all but its I/O tiles."""
    chip = chip_of(op)
    return _first_tiles(chip, chip.tiles - count) if (count := io_tiles_of(op)) else chip


@lru_cache(maxsize=16)
def _first_tiles(chip: Target, count: int) -> Target:
    return replace(chip, tiles=count)


def io_tiles_of(op: Operation) -> int:
    """How many tiles at the end of each IPU do nothing but load and store streams."""
    recorded = outermost(op)
    recorded = recorded.attributes.get(_IO_TILES) if isinstance(recorded, ModuleOp) else None
    return max(recorded.data, 0) if isinstance(recorded, Int) else 0


def set_io_tiles(module: ModuleOp, count: int) -> None:
    module.attributes[_IO_TILES] = Int(count)


def set_target(module: ModuleOp, target: Target) -> None:
    module.attributes[_TARGET] = TargetAttr(target)


def phase_of(module: ModuleOp) -> str | None:
    """The last phase of the pipeline that the module has completed."""
    recorded = module.attributes.get(_PHASE)
    return recorded.data if isinstance(recorded, StringAttr) else None


def set_phase(module: ModuleOp, phase: str) -> None:
    module.attributes[_PHASE] = StringAttr(phase)


def printable(text: str) -> str:
    """Returns text from a model unchanged, or quoted and escaped if it has control characters."""
    return text if text.isprintable() else repr(text)


def _count_of(op: Operation, key: str) -> int:
    module = outermost(op)
    recorded = module.attributes.get(key) if isinstance(module, ModuleOp) else None
    return max(recorded.data, 1) if isinstance(recorded, Int) else 1


def ipus_of(op: Operation) -> int:
    """How many IPUs the module that holds `op` has, in each replica."""
    return _count_of(op, _IPUS)


def set_ipus(module: ModuleOp, count: int) -> None:
    (module.parent_op() or module).attributes[_IPUS] = Int(count)


def replicas_of(op: Operation) -> int:
    """How many copies of the program that holds `op` run side by side."""
    return _count_of(op, _REPLICAS)


def set_replicas(module: ModuleOp, count: int) -> None:
    module.attributes[_REPLICAS] = Int(count)


def slices_of(op: Operation) -> int:
    """How many slices each replica has, which run the program that holds `op` on other weights."""
    return _count_of(op, _SLICES)


def set_slices(module: ModuleOp, count: int) -> None:
    module.attributes[_SLICES] = Int(count)


def tile_count(op: Operation) -> int:
    """Returns the number of tiles on all the IPUs of a replica. They are numbered in one range."""
    return chip_of(op).tiles * ipus_of(op)


def ipu_of(op: Operation) -> int:
    """Returns the number of the IPU that `op` is placed on."""
    recorded = op.attributes.get(DEVICE)
    return recorded.data if isinstance(recorded, Int) else 0


def set_ipu(op: Operation, number: int) -> None:
    op.attributes[DEVICE] = Int(number)


class Node(NamedTuple):
    """The part of the user's model that an op came from: `loc("name"("op"("scope"("line"))))`."""

    name: str
    op: str
    scope: str = ""
    """The path of modules around the node, where the exporter recorded one."""
    line: str = ""
    """The file and the line of the user's code that made the node, where that is known."""

    @property
    def path(self) -> str:
        """The scope, or else a name like `/encoder/MatMul`, in which the older exporter puts it."""
        return self.scope or (self.name if self.name.startswith("/") else "")

    @property
    def modules(self) -> list[str]:
        """The names of the modules around the node, from the outermost to the innermost."""
        if self.scope.startswith("/"):  # It was taken from nodes' names, which name no modules.
            return []
        return self.scope.split("/")[:-1]  # the exporter ends the path with the node itself

    @property
    def names(self) -> set[str]:
        """The names by which an option selects the node: its own, and those of its modules."""
        return {self.name, *self.modules} - {""}

    def location(self) -> LocationAttr:
        """Returns the xDSL location that records this node."""
        return name_location(self.name, _op_location(self.op, self.scope, self.line))

    def in_module(self) -> str:
        """Returns the words that name the node and, if it is known, the module around it."""
        return f"{self} in module {self.modules[-1]!r}" if self.modules else str(self)

    def __str__(self) -> str:
        op = printable(f"{self.op} at {self.line}" if self.line else self.op)
        return f"node {self.name!r} ({op})" if self.name else op


@lru_cache(maxsize=256)
def _op_location(op: str, scope: str, line: str) -> NameLoc:
    """The part of a node's location that follows its name, which many nodes share."""
    inner = name_location(line, NoneAttr()) if line else NoneAttr()
    return name_location(op, name_location(scope, inner) if scope or line else inner)


def node_of(op: Operation) -> Node:
    """Returns the node that the location of `op` records, or else one with the op's own name."""
    return node_at(op.location, op.name)


def node_at(location: Attribute, kind: str) -> Node:
    """Returns the node that `location` records, with the op `kind` if it records none."""
    names: list[str] = []
    while isinstance(location, NameLoc):
        names.append(location.desc.data)
        location = location.location
    return Node(*names[:4]) if len(names) > 1 else Node(names[0] if names else "", kind)


def _names_of(*ops: Operation) -> set[str]:
    """Returns the names of the nodes of `ops`, and of the modules around those."""
    return {name for node in map(node_of, ops) for name in node.names}


def select_ops(
    ops: Iterable[_Op], patterns: Iterable[str], option: str, what: str = "node or module"
) -> list[_Op]:
    """Returns those of `ops` whose node, or a module around it, matches one of `patterns`.

    A pattern that matches nothing is an error, which names the `option`.
    """
    if not (patterns := list(patterns)):
        return []
    names = {op: _names_of(op) for op in ops}
    known = set[str]().union(*names.values())
    if names and (program := program_of(next(iter(names)))) and program.parent:
        # An option holds for all entry points, so it may name a node that only another has.
        known |= _names_of(*program.get_toplevel_object().walk()) - _names_of(*program.walk())
        known |= _names_of(*(op for entry in earlier_entries(program) for op in entry.walk()))
    selected = select(patterns, known, option, what)
    return [op for op, own in names.items() if own & selected]


def describe_op(op: Operation) -> str:
    """Returns the words that name `op` in a message: its name, and its node if it has one."""
    node = node_of(op)
    return f"{op.name} of {node}" if node.name else op.name
