"""Each use of xDSL's private API, so that an upgrade of xDSL touches this file alone."""

from collections.abc import Callable, Iterable
from typing import TypeVar, cast

from xdsl.ir import Attribute, Block, Operation, OpResult, Region, SSAValue, SSAValues
from xdsl.parser import AttrParser, Parser
from xdsl.utils.lexer import Input

_Owner = TypeVar("_Owner")
_T = TypeVar("_T")


def cached_on(owner: _Owner, key: str, compute: Callable[[_Owner], _T]) -> _T:
    """`compute(owner)`, which is kept in the owner itself and so lives exactly as long.

    A table would hash the owner, which is slow for a type, and a weak one would never let go of an
    owner that its cached value refers to.
    """
    try:
        return owner.__dict__[key]
    except KeyError:
        return owner.__dict__.setdefault(key, compute(owner))


def set_type(value: SSAValue, type: Attribute) -> None:
    """Changes the type of `value` in place.

    xDSL's way makes a new value, and for that copies all operands of each user: slow in a wide op.
    """
    value._type = type  # pyright: ignore[reportPrivateUsage]


def set_result_types(op: Operation, types: Iterable[Attribute]) -> None:
    """Gives results to an op that was built without any, so that it could infer their types."""
    op.results = SSAValues(OpResult(type, op, index) for index, type in enumerate(types))


def input_of(parser: AttrParser) -> Input:
    """The text that `parser` reads, with the name of its file."""
    return parser.lexer.input


def next_character(parser: AttrParser) -> str | None:
    """The first character of the next token, which stays unread."""
    return input_of(parser).at(parser.pos)


def rewind(parser: AttrParser, position: int) -> None:
    """Makes `parser` go on from an earlier `parser.pos`."""
    parser._resume_from(position)  # pyright: ignore[reportPrivateUsage]


def defined_values(parser: Parser, name: str) -> tuple[SSAValue, ...]:
    """The values that `%name` stands for so far."""
    return parser.ssa_values.get(name, ())


def dismantle(roots: Iterable[Operation | Block]) -> None:
    """Empties each op, block and region under `roots`, so that no cycle keeps what they held.

    xDSL's `erase` leaves an op and its results referring to each other.
    """
    nodes: list[Operation | Block | Region] = []
    for root in roots:
        nodes.append(root)
        for op in root.walk():
            nodes += [op, *op.regions, *(block for region in op.regions for block in region.blocks)]
    for node in nodes:
        cast("dict[str, object]", vars(node)).clear()
