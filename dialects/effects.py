"""Whether an op does more than compute its results."""

from xdsl.ir import Operation
from xdsl.traits import IsTerminator, OpTrait, Pure


class HasEffectsOfCode(OpTrait):
    """The op does only what its regions do, or what the function in its first operand does."""


def is_pure(op: Operation) -> bool:
    if not op.has_trait(HasEffectsOfCode):
        return op.has_trait(Pure)
    code = op if op.regions else op.operands[0].owner
    assert isinstance(code, Operation)
    inner = (inner for region in code.regions for inner in region.ops)
    return all(each.has_trait(IsTerminator) or is_pure(each) for each in inner)
