"""IR as plain data, which is far cheaper to make and to keep than a clone."""

# pyright: reportPrivateUsage=false

from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar, cast

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from .block import QuickBlock
from .operation import QuickOperation, bare_op, set_result_types

_Root = TypeVar("_Root", bound=Operation)


class _Op(NamedTuple):
    """An op. Values are numbered in the order of their definitions, and so are blocks."""

    cls: type[Operation]
    operands: list[int]
    result_types: tuple[Attribute, ...]
    properties: dict[str, Attribute]
    attributes: dict[str, Attribute]
    location: LocationAttr
    successors: tuple[int, ...]
    regions: tuple[tuple["_Block", ...], ...]


class _Block(NamedTuple):
    arguments: list[tuple[Attribute, LocationAttr]]
    ops: list[_Op]


class Snapshot(Generic[_Root]):
    """An op as it is now, with all that is inside it, from which copies can be made later.

    Each value must be defined within the op, and above its uses.
    """

    def __init__(self, root: _Root) -> None:
        values, blocks = dict[SSAValue, int](), dict[Block, int]()
        number = values.__getitem__

        def of_op(op: Operation) -> _Op:
            record = _Op._make(
                (
                    type(op),
                    [*map(number, op._operands)],
                    op.result_types,
                    op.properties.copy(),
                    op.attributes.copy(),
                    op.location,
                    op._successors and tuple(map(blocks.__getitem__, op._successors)),
                    op.regions and tuple(map(of_region, op.regions)),
                ),
            )
            for result in op.results:
                values[result] = len(values)
            return record

        def of_region(region: Region) -> tuple[_Block, ...]:
            for block in region.blocks:
                blocks[block] = len(blocks)
            return tuple(map(of_block, region.blocks))

        def of_block(block: Block) -> _Block:
            for argument in block.args:
                values[argument] = len(values)
            return _Block([(x.type, x.location) for x in block.args], [*map(of_op, block.ops)])

        self._root = of_op(root)
        self._names = {n: value._name for value, n in values.items() if value._name is not None}
        values.clear()  # The functions above refer to one another, and would keep the IR.

    def is_like(self, other: "Snapshot[_Root]") -> bool:
        """Returns whether the two would be restored as the same IR."""
        return self._root == other._root and self._names == other._names

    def walk(self) -> Iterator[_Op]:
        """Yields the record of each op."""
        waiting = [self._root]
        while waiting:
            yield (op := waiting.pop())
            for region in op.regions:
                waiting += (inner for block in region for inner in block.ops)

    def restore(self) -> _Root:
        """Returns a new copy of the op."""
        values: list[SSAValue] = []
        root = _restore_op(self._root, values, [])
        for number, name in self._names.items():
            values[number]._name = name
        return cast(_Root, root)


def _restore_op(record: _Op, values: list[SSAValue], blocks: list[Block]) -> Operation:
    cls, numbers, types, properties, attributes, location, successors, regions = record
    operands = [*map(values.__getitem__, numbers)]
    if issubclass(cls, QuickOperation):
        op = bare_op(cls, operands, properties.copy(), attributes.copy(), location)
        set_result_types(op, types)
    else:
        op = cls.create(
            operands=operands,
            result_types=types,
            properties=properties,
            attributes=attributes,
            location=location,
        )
    if successors:
        op.successors = [blocks[number] for number in successors]
    for region in regions:
        blocks += (new := [QuickBlock() for _ in region])
        for block, (arguments, ops) in zip(new, region, strict=True):
            for type, at in arguments:
                values.append(block.insert_arg(type, len(block.args), at))
            block.adopt([_restore_op(inner, values, blocks) for inner in ops])
        op.add_region(Region(new))
    values += op.results
    return op


def as_restored(root: _Root) -> _Root:
    """Puts the uses of each value in the order that they have in a copy, and returns `root`."""
    for op in root.walk():
        for value, use in zip(op._operands, op._operand_uses):  # noqa: B905, as `strict` is slow
            if value.first_use is not use:
                value.remove_use(use)
                value.add_use(use)
    return root


def copy_of(root: _Root) -> _Root:
    """Does what `root.clone()` does, for an op of which there can be a `Snapshot`."""
    return Snapshot(root).restore()
