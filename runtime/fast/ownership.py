"""Which arrays of a fast run may be overwritten, or handed to the caller without a copy."""

from collections.abc import Sequence

from xdsl.ir import SSAValue


class Ownership:
    """Tracks which values of a block share an array that the run itself allocated.

    For each op in order, set `dying`, record its results, and call `release_dead_values`. Inputs,
    constants and values from outside the block are never owned.
    """

    def __init__(self) -> None:
        self.dying: Sequence[SSAValue] = ()
        """The values that nothing reads after the current op."""
        self._sharers: dict[SSAValue, set[SSAValue]] = {}
        """For each value in owned storage, all the live values that view that storage."""
        self._broadcast: set[SSAValue] = set()

    def own(self, value: SSAValue) -> None:
        """Records that `value` is a new array, which no other value views."""
        self._sharers[value] = {value}

    def alias(self, value: SSAValue, source: SSAValue, distinct: bool = True) -> None:
        """Records that `value` may view `source`. Unless `distinct`, it repeats elements."""
        if (sharers := self._sharers.get(source)) is not None:
            sharers.add(value)
            self._sharers[value] = sharers
        if not distinct or source in self._broadcast:
            self._broadcast.add(value)

    def can_overwrite(self, value: SSAValue) -> bool:
        """Returns whether the storage of `value` is owned, and no later op reads it."""
        sharers = self._sharers.get(value)
        return sharers is not None and value not in self._broadcast and sharers.issubset(self.dying)

    def has_views(self, value: SSAValue) -> bool:
        """Returns whether another live value views the storage of `value`."""
        return len(self._sharers.get(value, ())) > 1

    def claim(self, value: SSAValue) -> bool:
        """Takes the storage of `value` if `can_overwrite` allows it, and returns whether it did.

        Later claims on the same storage fail.
        """
        granted = self.can_overwrite(value)
        for sharer in list(self._sharers[value]) if granted else ():
            del self._sharers[sharer]
        return granted

    def release_dead_values(self) -> None:
        """Forgets the values in `dying`, at the end of the current op."""
        for value in self.dying:
            self._sharers.pop(value, set()).discard(value)
