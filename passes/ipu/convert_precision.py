"""Converts a float32 graph to float16, where that is safe."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint

from ...dialects import ipu
from ...dialects.dense import compact
from ...dialects.ipu import GraphBuilder
from ...dialects.ipu.constants import stored_array
from ...dialects.types import spec_of
from ...target.dtypes import FLOAT16, FLOAT32, Array, DType
from ..rewriting import erase_dead_ops
from .support.precision import (
    INFINITE,
    PrecisionPlan,
    clamped,
    is_single,
    largest_magnitude,
    takes_bounds,
)


def _builder_after(value: SSAValue, reader: Operation) -> GraphBuilder:
    owner = value.owner
    point = InsertPoint.at_start(owner) if isinstance(owner, Block) else InsertPoint.after(owner)
    return GraphBuilder(point, reader.location, reader.attributes)


def _tamed(array: Array, is_bound: bool) -> Array:
    stored = compact(array)
    return clamped(stored, is_bound) if largest_magnitude(stored) >= INFINITE else stored


class _Conversion:
    """Every value stays available in float32, through a cast that dies if nothing reads it."""

    def __init__(self, module: ModuleOp) -> None:
        self._plan = PrecisionPlan(module)
        self._halves: dict[SSAValue, SSAValue] = {}
        self._constants: dict[tuple[SSAValue, DType, bool], SSAValue] = {}
        for op in [op for op in module.walk() if isinstance(op, ipu.IpuOp)]:
            if op in self._plan.in_half:
                self._in_half(op)
            elif isinstance(op, ipu.MapOp):
                self._in_single(op)

    def _constant(self, value: SSAValue, dtype: DType, reader: Operation) -> SSAValue:
        """A view of a constant in `dtype`. The data is converted once for all its views."""
        source, views = ipu.viewed_source(value)
        assert isinstance(source.owner, ipu.ConstantOp)
        key, array = (source, dtype, takes_bounds(reader)), source.owner.value.array
        if key not in self._constants:
            converted = np.broadcast_to(_tamed(array, key[2]).astype(dtype), array.shape)
            self._constants[key] = _builder_after(source, source.owner).constant(converted).value
        return GraphBuilder.before(reader).tensor(self._constants[key]).view(*views).value

    def _half(self, value: SSAValue, reader: Operation) -> SSAValue:
        if stored_array(value) is not None:
            return self._constant(value, FLOAT16, reader)
        if value not in self._halves:
            self._halves[value] = _builder_after(value, reader).tensor(value).astype(FLOAT16).value
        return self._halves[value]

    def _store_as(self, old: SSAValue, half: SSAValue, graph: GraphBuilder) -> None:
        readers = {use.operation for use in old.uses} - {half.owner}
        single = graph.insert(ipu.CastOp.of(half, to=FLOAT32)).result
        old.replace_uses_with_if(single, lambda use: use.operation in readers)
        self._halves[single] = half

    def _in_half(self, op: ipu.IpuOp) -> None:
        operands = [self._half(x, op) if is_single(x) else x for x in op.operands]
        settings = op.settings()
        settings.pop("plan", None)  # it was made for float32
        if isinstance(op, ipu.PadOp):
            settings["fill"] = _tamed(op.fill.array, is_bound=True).astype(FLOAT16)
        graph = GraphBuilder.before(op)
        new = graph.insert(type(op).of(*operands, **settings))
        for old, result in zip(op.results, new.results, strict=True):
            if spec_of(old) == spec_of(result):
                old.replace_all_uses_with(result)
            else:
                self._store_as(old, result, graph)

    def _in_single(self, op: ipu.MapOp) -> None:
        # A mask that is made in float32 is narrowed later, so its constants are clamped now.
        for number, operand in enumerate(op.operands):
            stored = stored_array(operand) if is_single(operand) else None
            if stored is not None and stored.min(initial=0) <= -INFINITE:
                op.operands[number] = self._constant(operand, FLOAT32, op)
        if op.result in self._plan.narrowed:
            graph = _builder_after(op.result, op)
            self._store_as(
                op.result, graph.insert(ipu.CastOp.of(op.result, to=FLOAT16)).result, graph
            )


@dataclass(frozen=True)
class IpuConvertPrecision(ModulePass):
    """Converts a float32 graph to float16, where that is safe.

    Inputs, outputs, parameters and what enters or leaves a region keep their types. Sums, their
    terms and values computed from them alone stay in float32, as do arithmetic on integers and an
    op with a constant that float16 would lose. A constant that stands for infinity is clamped.
    """

    name = "ipu-convert-precision"

    precision: Literal["float32", "float16"] = "float32"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.precision == "float16":
            erase_dead_ops(op)
            _Conversion(op)
            erase_dead_ops(op)
