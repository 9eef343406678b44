"""The `ipu-convert-precision` pass, which follows the plan of `support/precision.py`."""

import math
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ...analysis.graph.ranges import is_wide
from ...dialects import ipu
from ...dialects.ipu import GraphBuilder
from ...dialects.module import node_of, select_ops
from ...dialects.narrowing import FLOAT32_NODES, WATCHED, allow_overflow, gives_halves
from ...dialects.training import record_names
from ...dialects.traits import Aliases
from ...dialects.types import spec_of
from ...errors import CompileWarning, InvalidInputError
from ...target.dtypes import FLOAT16
from ..autodiff.custom import CustomRules
from ..rewriting import erase_dead_ops
from .support.precision import plan_precision
from .support.wide_ops import out_of_range, values_to_measure, with_followers


@dataclass(frozen=True)
class IpuConvertPrecision(ModulePass):
    """Converts float32 and bfloat16 to float16, where their ranges and exactness allow it.

    Inputs, outputs, parameters and what enters or leaves a region keep their types. So do
    `float32_nodes`, and what `largest` shows to be out of range. No constant is changed but by
    rounding. It warns if most of the multiplications stay wide.
    """

    name = "ipu-convert-precision"

    precision: Literal["float32", "float16", "float8"] = "float32"
    float32_nodes: tuple[str, ...] = ()
    largest: tuple[float, ...] = ()
    """The largest finite magnitude that each of `measured_values` reaches on typical inputs."""

    def measured_values(self, module: ModuleOp) -> list[SSAValue]:
        """Returns the values that would be float16 if nothing were known of their size."""
        if self.precision == "float32":
            return []
        erase_dead_ops(module)
        in_half = plan_precision(module, CustomRules(module).ops)
        return values_to_measure(op for op in module.walk() if op in in_half)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.precision == "float32":
            return
        erase_dead_ops(op)
        in_half = self._plan(op)
        _warn_of_wide_products(op, in_half)
        converter = _Converter()
        for chosen in [inner for inner in op.walk() if inner in in_half]:
            assert isinstance(chosen, ipu.IpuOp)
            converter.convert(chosen)
        erase_dead_ops(op)
        op.attributes[WATCHED] = UnitAttr()

    def _plan(self, module: ModuleOp) -> set[Operation]:
        """Returns the ops to convert. It records which nodes are kept, and which may overflow."""
        ops = [op for op in module.walk() if isinstance(op, ipu.IpuOp)]
        own_halves = set(filter(gives_halves, ops))
        for op in own_halves:  # they mean what the model says, infinities included
            allow_overflow(op)
        what = "node or module, among those that optimisation leaves, like"
        named = select_ops(ops, self.float32_nodes, "float32_nodes (--float32-node)", what)
        left = own_halves | CustomRules(module).ops  # a rule sees gradients without their scale
        in_half, kept = plan_precision(module, left), with_followers(module, named)
        if self.largest:
            values = self.measured_values(module)
            if len(values) != len(self.largest):
                raise InvalidInputError(f"largest needs {len(values)} magnitudes")
            kept |= out_of_range(in_half, dict(zip(values, self.largest, strict=True)))
        if not (kept := kept & in_half):
            return in_half
        computing = (op for op in kept if not op.has_trait(Aliases))
        record_names(module, FLOAT32_NODES, {node_of(op).name for op in computing} - {""})
        return plan_precision(module, left | kept)


def _warn_of_wide_products(module: ModuleOp, in_half: Collection[Operation]) -> None:
    work = {
        op: math.prod(op.product.extents) * op.product.taps
        for op in module.walk()
        if isinstance(op, ipu.ProductOp) and is_wide(op.result)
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
    """Rebuilds ops in float16. Each result stays available in its old type, through a cast."""

    def __init__(self) -> None:
        self._halves: dict[SSAValue, SSAValue] = {}

    def convert(self, op: ipu.IpuOp) -> None:
        operands = [self._half(x, op) if is_wide(x) else x for x in op.operands]
        settings = op.settings()
        settings.pop("plan", None)  # it was made for float32
        if isinstance(op, ipu.PadOp):
            settings["fill"] = op.fill.array.astype(FLOAT16)
        graph = GraphBuilder.before(op)
        new = graph.insert(type(op).of(*operands, **settings))
        for old, result in zip(op.results, new.results, strict=True):
            if spec_of(old) != spec_of(result):
                result = graph.insert(ipu.CastOp.of(result, to=spec_of(old).dtype)).result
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
                half = GraphBuilder.after(source).constant(constant.value.data, FLOAT16)
            else:
                half = GraphBuilder.after(source, reader).tensor(source).astype(FLOAT16)
            self._halves[source] = half.value
        return GraphBuilder.before(reader).tensor(self._halves[source]).view(*views).value
