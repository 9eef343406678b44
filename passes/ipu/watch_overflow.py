"""The `ipu-watch-overflow` pass."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ...analysis.graph.values import has_fact
from ...codelets.functions import Fact
from ...dialects import ipu
from ...dialects.base import values_read_by
from ...dialects.ipu.constants import stored_blob
from ...dialects.narrowing import (
    SKIPS_OVERFLOW,
    WATCHED,
    allow_overflow,
    gives_halves,
    may_overflow,
)
from ...dialects.ports import mark_ports
from ...dialects.types import spec_of
from .support.loss_scale import loss_scale_of


@dataclass(frozen=True)
class IpuWatchOverflow(ModulePass):
    """Marks the float16 results of a converted module whose overflow is no error.

    Those are the results that only a function such as `tanh` reads, and all that follows from a
    dynamic loss scale, which answers an overflow by itself. A run watches the others. The pass also
    marks the parameters that are cast to float16, so that a value can be refused as it is set.
    """

    name = "ipu-watch-overflow"

    dynamic_loss_scaling: int | None = None
    """If the user has asked for it, a step is also skipped when its forward pass overflows."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if WATCHED not in op.attributes:
            return
        if self.dynamic_loss_scaling is not None:
            op.attributes[SKIPS_OVERFLOW] = UnitAttr()
        scaled = set(_scaled_ops(op))
        for inner in op.walk():
            if gives_halves(inner) and (inner in scaled or _only_saturates(inner)):
                allow_overflow(inner)
        casts = (x for x in op.walk() if isinstance(x, ipu.CastOp) and gives_halves(x))
        sources = (_whole_parameter(cast.input) for cast in casts if not may_overflow(cast))
        mark_ports(op, "read_in_float16", {x.tensor.data for x in sources if x is not None})


def _scaled_ops(module: ModuleOp) -> Iterator[Operation]:
    """Yields the ops that depend on the dynamic loss scale, and those in their regions."""
    scaled: set[SSAValue] = set()
    scale = loss_scale_of(module)
    for op in module.ops:
        if op is scale or (scaled and not scaled.isdisjoint(values_read_by(op))):
            scaled.update(op.results)
            yield from op.walk()


def _only_saturates(op: Operation) -> bool:
    """Whether each reader gives for an infinity what it would for the number that overflowed.

    A sum that overflows on its way may end with either sign, so only elementwise ops count.
    """
    readers = [use.operation for y in op.results for use in y.uses]
    return isinstance(op, ipu.ElementwiseOp) and all(map(_saturates, readers))


def _saturates(reader: Operation) -> bool:
    is_comparison = isinstance(reader, ipu.MapOp) and reader.FUNCTION.is_predicate
    if isinstance(reader, ipu.ClipOp) or (is_comparison and len(reader.operands) == 2):
        bounds = map(stored_blob, reader.operands[1:])
        return all(bound is not None and bound.statistics.is_finite for bound in bounds)
    return has_fact(reader, Fact.SATURATES)


def _whole_parameter(value: SSAValue) -> ipu.ParameterOp | None:
    """Returns the parameter of which `value` is a view that leaves no element out."""
    source = ipu.viewed_source(value)[0]
    is_whole = math.prod(spec_of(value).shape) == math.prod(spec_of(source).shape)
    return source.owner if isinstance(source.owner, ipu.ParameterOp) and is_whole else None
