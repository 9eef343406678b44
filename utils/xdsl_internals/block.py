"""A block, as xDSL's behaves but with fewer calls in Python."""

# pyright: reportPrivateUsage=false

from collections.abc import Iterator

from xdsl.ir import Block, BlockOps, Operation


class _Ops(BlockOps):
    def __iter__(self) -> Iterator[Operation]:  # pyright: ignore[reportIncompatibleMethodOverride]
        op = self.block._first_op
        while op is not None:
            following = op._next_op  # read now, so that the caller may erase the op
            yield op
            op = following

    def __len__(self) -> int:
        count, op = 0, self.block._first_op
        while op is not None:
            count, op = count + 1, op._next_op
        return count


class QuickBlock(Block):
    """A `Block` that is quicker to walk and to add to."""

    @property
    def ops(self) -> BlockOps:
        return _Ops(self)

    def walk(self, *, reverse: bool = False, region_first: bool = False) -> Iterator[Operation]:
        op = self._last_op if reverse else self._first_op
        while op is not None:
            following = op._prev_op if reverse else op._next_op
            if not op.regions:
                yield op
            elif reverse or region_first:
                yield from op.walk(reverse=reverse, region_first=region_first)
            else:
                yield op
                for block in (block for region in op.regions for block in region.blocks):
                    yield from block.walk()
            op = following

    def _attach_op(self, operation: Operation) -> None:
        if operation.regions or operation.parent is not None:
            super()._attach_op(operation)
        else:
            operation.parent = self  # Without regions, it cannot hold this block.

    def adopt(self, ops: list[Operation]) -> None:
        """Fills an empty block with ops that are in no block, without the checks of `add_ops`."""
        before = None
        for op in ops:
            op.parent, op._prev_op = self, before
            if before is None:
                self._first_op = op
            else:
                before._next_op = op
            before = op
        self._last_op = before
