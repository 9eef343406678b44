"""A periodic step, a pipeline and a stage used to be an `ipu.loop` with further properties."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def
from xdsl.rewriter import InsertPoint, Rewriter

from ....dialects import ipu
from ....dialects.attributes import Flag, Int, Ints
from ....dialects.module import ipu_of
from ....dialects.types import Spec


@irdl_op_definition
class StoredLoopOp(ipu.CarryingOp):
    """What the parser reads an `ipu.loop` as. `migrate_loops` leaves none."""

    name = "ipu.loop"
    count = opt_prop_def(Int)
    conditional = prop_def(Flag, default_value=Flag(False))
    period = opt_prop_def(Int)
    micro_batches = opt_prop_def(Int)
    stage = opt_prop_def(Int)
    ipus = opt_prop_def(Ints)

    def infer(self) -> list[Spec]:
        raise NotImplementedError("it is replaced before anything is verified")


def migrate_loops(module: ModuleOp) -> None:
    """Replaces each stored loop by the op that it stood for. The outer ones go first."""
    for old in [op for op in module.walk() if isinstance(op, StoredLoopOp)]:
        results, settings = list(old.results), dict(old.properties)
        kind: type[ipu.CarryingOp] = ipu.LoopOp
        is_stage = old.stage is not None and isinstance(old.parent_op(), ipu.PipelineOp)
        if old.micro_batches and old.count and not old.conditional.data:
            ipus = old.ipus or Ints((ipu_of(old),) * len(results))
            kind = ipu.PipelineOp
            settings = {"turns": old.count, "micro_batches": old.micro_batches, "ipus": ipus}
        elif (is_stage or old.period) and _is_guard(old):
            _drop_counter_and_condition(old)
            del results[0]
            kind = ipu.StageOp if is_stage else ipu.PeriodicOp
            settings = {"number": old.stage} if is_stage else {"period": old.period}
        else:  # on any other loop, they could only shape the estimate of cycles
            for name in ("period", "micro_batches", "stage", "ipus"):
                settings.pop(name, None)
        regions = [old.detach_region(region) for region in old.regions]
        new = kind.create(
            operands=old.operands,
            result_types=[result.type for result in results],
            properties={name: value for name, value in settings.items() if value is not None},
            attributes=old.attributes,
            regions=regions,
        )
        new.location = old.location
        Rewriter.insert_op(new, InsertPoint.before(old))
        for result, value in zip(results, new.results, strict=True):
            result.replace_all_uses_with(value)
        Rewriter.erase_op(old)


def _end(loop: Operation) -> Operation | None:
    blocks = [block for region in loop.regions for block in region.blocks]
    return blocks[0].last_op if len(blocks) == 1 else None


def _is_guard(loop: StoredLoopOp) -> bool:
    """Whether the loop runs once or never, and nothing reads its counter or its condition."""
    if not (isinstance(end := _end(loop), ipu.YieldOp) and end.operands):
        return False
    unread: list[SSAValue] = [*loop.body.block.args[:2], *loop.results[:1]]
    is_once = loop.count == Int(1) and loop.conditional.data
    return is_once and len(unread) == 3 and not any(value.uses for value in unread)


def _drop_counter_and_condition(loop: StoredLoopOp) -> None:
    block, end = loop.body.block, _end(loop)
    assert end is not None
    for argument in block.args[:2]:
        block.erase_arg(argument)
    stop, end.operands = end.operands[0].owner, end.operands[1:]
    if isinstance(stop, ipu.ConstantOp) and not stop.result.uses:
        Rewriter.erase_op(stop)
