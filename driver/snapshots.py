"""What a compilation keeps of its module at the end of each phase."""

from collections import UserDict
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ..utils.xdsl_internals import Snapshot


class Snapshots(UserDict[str, Any]):
    """The module at the end of each phase, by name.

    An entry of `data` may be a `Snapshot`, which becomes a new module each time that it is read.
    """

    def __getitem__(self, phase: str) -> ModuleOp:
        kept: ModuleOp | Snapshot[ModuleOp] = self.data[phase]
        return kept.restore() if isinstance(kept, Snapshot) else kept
