"""Places the ops of an entry point on the IPUs where earlier entry points hold their weights."""

import math
from collections import defaultdict

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation

from ....dialects import ipu
from ....dialects.entries import earlier_entries
from ....dialects.module import ipu_of, set_ipu
from ....dialects.overwrites import reads_of
from ....dialects.types import spec_of


def _identity(op: Operation | Block) -> Attribute | None:
    """Returns the name of a parameter, or the value of a constant that takes memory."""
    if isinstance(op, ipu.ParameterOp):
        return op.tensor
    return op.value if isinstance(op, ipu.ConstantOp) and not op.value.data.is_splat else None


class EarlierWeights:
    """The IPUs on which the entry points before `program` hold each constant and parameter."""

    def __init__(self, program: ModuleOp) -> None:
        self._program = program
        self._ipus = defaultdict[Attribute | None, set[int]](set)
        for op in (op for entry in earlier_entries(program) for op in entry.walk()):
            if (identity := _identity(op)) is not None:
                self._ipus[identity].add(ipu_of(op))

    def follow(self, cut: dict[Operation, int]) -> dict[Operation, int]:
        """Returns `cut`, with each op that reads a shared weight moved to an IPU that has it.

        If most of the weights are shared, the earlier cut holds for the ops between those too: each
        goes to the last IPU that makes one of its operands.
        """
        if not self._ipus:
            return cut
        sizes = {
            op: math.prod(spec_of(op.results[0]).shape)
            for op in self._program.walk()
            if _identity(op) is not None
        }
        shared = {op: ipus for op in sizes if (ipus := self._ipus.get(_identity(op)))}
        is_alike = 2 * sum(sizes[op] for op in shared) > sum(sizes.values())
        placed: dict[Operation | Block, int] = {}
        for op in (op for op in self._program.ops if op in cut):
            after = max((placed.get(value.owner, 0) for value in reads_of(op)), default=0)
            placed[op] = wanted = after if is_alike else cut[op]
            sources = (ipu.viewed_source(value)[0].owner for value in reads_of(op))
            if weights := [x for x in sources if isinstance(x, Operation) and x in shared]:
                ipus = shared[max(weights, key=sizes.__getitem__)]
                placed[op] = min((n for n in ipus if n >= wanted), default=max(ipus))
        return {op: placed[op] for op in cut}

    def place_parameters(self) -> None:
        """Puts each shared parameter on its one IPU. Readers on any other then get a copy."""
        for op in self._program.ops:
            if isinstance(op, ipu.ParameterOp) and op.tensor in self._ipus:
                set_ipu(op, min(self._ipus[op.tensor]))
