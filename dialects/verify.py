"""Verification with short messages. xDSL's own prints the whole module and names no node."""

from xdsl.ir import Block, Operation, SSAValue
from xdsl.irdl import IRDLOperation
from xdsl.utils.exceptions import VerifyException

from ..errors import InvalidInputError
from .limits import MAX_NESTING, check_held_type, check_type
from .module import describe_op
from .overwrites import blocks_of, illegal_overwrites
from .positions import error_at
from .residents import verify_entries


def verify_module(module: Operation) -> None:
    """Checks each op, that values are defined above their uses, and that `inplace` is safe."""
    for region in module.regions:
        for block in region.blocks:
            _verify_block(block, set(), 0)
    for block in blocks_of(module):
        for op, blocker in illegal_overwrites(block):
            raise _invalid(op, blocker.complaint)
    verify_entries(module)


def check_held_tensors(module: Operation) -> None:
    """Checks that no tensor is too large to hold, once no pass is left to cut it into chunks."""
    for op in module.walk():
        try:
            for result in op.results:
                check_held_type(result.type)
        except VerifyException as error:
            raise _invalid(op, error) from None


def _invalid(op: Operation, reason: object) -> InvalidInputError:
    return error_at(op, InvalidInputError, f"{describe_op(op)}: {reason}")


def _verify_block(block: Block, visible: set[SSAValue], depth: int) -> None:
    defined: list[SSAValue] = list(block.args)
    visible.update(defined)
    for op in block.ops:
        if op.regions and depth >= MAX_NESTING:
            raise _invalid(op, f"regions nest more than {MAX_NESTING} deep")
        for region in op.regions:
            for inner in region.blocks:
                _verify_block(inner, visible, depth + 1)
        try:
            if not visible.issuperset(op.operands):
                raise VerifyException("an operand is used before it is defined")
            for result in op.results:
                check_type(result.type)
            _verify_op(op)
        except VerifyException as error:
            raise _invalid(op, error) from None
        visible.update(op.results)
        defined += op.results
    visible.difference_update(defined)


def _verify_op(op: Operation) -> None:
    if isinstance(op, IRDLOperation):
        op.verify_()
    else:
        op.verify(verify_nested_ops=False)
