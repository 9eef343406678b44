"""The `ipu-convert-precision` pass, which follows the plan of `support/precision.py`."""

import math
import warnings
from collections.abc import Collection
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
from ...dialects.module import node_of
from ...dialects.types import spec_of
from ...errors import CompileWarning
from ...target.dtypes import FLOAT16, FLOAT32
from ..rewriting import erase_dead_ops
from .support.precision import plan_precision
from .support.ranges import is_single


@dataclass(frozen=True)
class IpuConvertPrecision(ModulePass):
    """Converts a float32 graph to float16, where an analysis of ranges and exactness allows it.

    Inputs, outputs, parameters and what enters or leaves a region keep their types. No constant is
    changed but by rounding. It warns if most of the multiplications stay in float32.
    """

    name = "ipu-convert-precision"

    precision: Literal["float32", "float16", "float8"] = "float32"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.precision != "float32":
            erase_dead_ops(op)
            in_half = plan_precision(op)
            _warn_of_wide_products(op, in_half)
            converter = _Converter()
            for chosen in [inner for inner in op.walk() if inner in in_half]:
                assert isinstance(chosen, ipu.IpuOp)
                converter.convert(chosen)
            erase_dead_ops(op)


def _warn_of_wide_products(module: ModuleOp, in_half: Collection[Operation]) -> None:
    work = {
        op: math.prod(op.product.extents) * op.product.taps
        for op in module.walk()
        if isinstance(op, ipu.ProductOp) and is_single(op.result)
    }
    wide = {op: count for op, count in work.items() if op not in in_half}
    if 2 * sum(wide.values()) > sum(work.values()):
        warnings.warn(
            f"precision float16 leaves {sum(wide.values()) / sum(work.values()):.0%} of the "
            f"multiplications in float32, the most in {node_of(max(wide, key=wide.__getitem__))}: "
            "their values must stay exact, as for an index or a quantiser, or lie outside "
            "float16's range",
            CompileWarning,
            stacklevel=2,
        )


class _Converter:
    """Rebuilds ops in float16. Each result stays available in float32, through a cast."""

    def __init__(self) -> None:
        self._halves: dict[SSAValue, SSAValue] = {}

    def convert(self, op: ipu.IpuOp) -> None:
        operands = [self._half(x, op) if is_single(x) else x for x in op.operands]
        settings = op.settings()
        settings.pop("plan", None)  # it was made for float32
        if isinstance(op, ipu.PadOp):
            settings["fill"] = op.fill.array.astype(FLOAT16)
        graph = GraphBuilder.before(op)
        new = graph.insert(type(op).of(*operands, **settings))
        for old, result in zip(op.results, new.results, strict=True):
            if spec_of(old) != spec_of(result):
                result = graph.insert(ipu.CastOp.of(result, to=FLOAT32)).result
            old.replace_all_uses_with(result)

    def _half(self, value: SSAValue, reader: Operation) -> SSAValue:
        """`value` in float16. A constant's data is converted once for all its views."""
        if isinstance(cast := value.owner, ipu.CastOp) and spec_of(cast.input).dtype == FLOAT16:
            return cast.input
        source, views = ipu.viewed_source(value)
        if not isinstance(constant := source.owner, ipu.ConstantOp):
            source, views = value, ()
        if source not in self._halves:
            if isinstance(constant, ipu.ConstantOp):
                array = constant.value.array
                narrow = np.broadcast_to(compact(array).astype(FLOAT16), array.shape)
                half = _builder_after(source, constant).constant(narrow)
            else:
                half = _builder_after(source, reader).tensor(source).astype(FLOAT16)
            self._halves[source] = half.value
        return GraphBuilder.before(reader).tensor(self._halves[source]).view(*views).value


def _builder_after(value: SSAValue, origin: Operation) -> GraphBuilder:
    """A builder just after the definition of `value`, for ops that belong to the node `origin`."""
    owner = value.owner
    point = InsertPoint.at_start(owner) if isinstance(owner, Block) else InsertPoint.after(owner)
    return GraphBuilder(point, origin.location, origin.attributes)
