"""Which arrays of a fast run may be overwritten, or handed to the caller without a copy."""

from collections.abc import Sequence

from xdsl.ir import SSAValue


class Ownership:
    """Follows one block, op by op. Inputs, constants and captured values are never owned."""

    def __init__(self) -> None:
        self.dying: Sequence[SSAValue] = ()
        """The values that nothing reads after the present op."""
        self._sharers: dict[SSAValue, set[SSAValue]] = {}
        """For a value in owned storage: all the live values that view that storage."""
        self._repeating: set[SSAValue] = set()

    def fresh(self, value: SSAValue) -> None:
        self._sharers[value] = {value}

    def alias(self, value: SSAValue, source: SSAValue, distinct: bool = True) -> None:
        """`value` may be a view of `source`; unless `distinct`, one that repeats elements."""
        if (sharers := self._sharers.get(source)) is not None:
            sharers.add(value)
            self._sharers[value] = sharers
        if not distinct or source in self._repeating:
            self._repeating.add(value)

    def can_overwrite(self, value: SSAValue) -> bool:
        """Whether the present op is the last to read the storage of `value`."""
        sharers = self._sharers.get(value)
        return sharers is not None and value not in self._repeating and sharers.issubset(self.dying)

    def has_views(self, value: SSAValue) -> bool:
        """Whether another live value looks at the storage of `value`."""
        return len(self._sharers.get(value, ())) > 1

    def take(self, value: SSAValue) -> bool:
        """As `can_overwrite`, but only the first to ask for some storage gets it."""
        granted = self.can_overwrite(value)
        for sharer in list(self._sharers[value]) if granted else ():
            del self._sharers[sharer]
        return granted

    def bury(self) -> None:
        """Ends the present op."""
        for value in self.dying:
            self._sharers.pop(value, set()).discard(value)
