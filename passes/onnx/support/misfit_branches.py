"""Branches that cannot run with the shapes at hand, which are an error only if they are taken."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from xdsl.ir import Block, Region, SSAValue

from ....dialects import host, onnx
from ....dialects.attributes import Flag, Text
from ....dialects.base import require
from ....errors import InvalidInputError

_T = TypeVar("_T")


class MisfitBranchError(InvalidInputError):
    """One branch of an If has an error, and the other has none."""

    def __init__(self, op: onnx.IfOp, cause: str, sound: bool) -> None:
        super().__init__(cause)
        self.op = op
        self.sound = sound
        """The condition that takes the branch without the error."""


def for_both_branches(op: onnx.IfOp, work: Callable[[Region], _T]) -> list[_T]:
    """What `work` returns for each branch. If it fails for just one, raises `MisfitBranchError`."""
    results: list[_T] = []
    causes: dict[bool, str] = {}
    for condition, branch in ((True, op.then_branch), (False, op.else_branch)):
        try:
            results.append(work(branch))
        except InvalidInputError as error:
            causes[condition] = str(error)
    if len(causes) == 2:
        raise InvalidInputError("\n".join(dict.fromkeys(causes.values())))
    for condition, cause in causes.items():
        raise MisfitBranchError(op, cause, sound=not condition)
    return results


def inline_branch(op: onnx.IfOp, condition: bool, new: Block) -> Sequence[SSAValue]:
    """Moves the ops of the branch that `condition` takes to `new`, and returns what it yields."""
    branch = op.then_branch if condition else op.else_branch
    require(branch.blocks and not branch.block.args, "a branch must be a subgraph without inputs")
    *ops, end = branch.block.ops
    require(len(end.operands) == len(op.results), "its branch has another number of outputs")
    for inner in ops:
        inner.detach()
        new.add_op(inner)
    return list(end.operands)


def keep_sound_branch(misfit: MisfitBranchError, new: Block) -> Sequence[SSAValue]:
    """Adds the sound branch to `new`, after a check that it is taken, and returns its outputs."""
    op = misfit.op
    body = Block(arg_types=[op.cond.type])
    problem = f"its {'else' if misfit.sound else 'then'} branch cannot run: {misfit}"
    check = host.ExpectOp.make(body.args, value=Flag(misfit.sound), problem=problem)
    check.attributes[host.REASON] = Text(f"only its condition is checked, as {problem}")
    body.add_ops([check, host.YieldOp.make([])])
    region = host.RegionOp.make([op.cond], [], [Region(body)], label="branch_check")
    check.location = region.location = op.location
    new.add_op(region)
    return inline_branch(op, misfit.sound, new)
