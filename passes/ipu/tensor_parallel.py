"""The `ipu-tensor-parallel` pass."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...analysis.graph.widening import widened_weights
from ...dialects import host, ipu
from ...dialects.entries import programs_of
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.ipu.constants import blob_of
from ...dialects.module import replicas_of, set_slices, slices_of
from ...dialects.ports import PortInfo, ports_of, record_ports
from ...dialects.splits import Split
from ...dialects.types import Spec, spec_of, tensor_type
from ...errors import InvalidInputError
from ...target.dtypes import FLOAT16, FLOAT32
from ..rewriting import erase_dead_ops, replace_op
from .support.slicing import Slices
from .support.split_planner import Plan, plan_splits


@dataclass(frozen=True)
class IpuTensorParallel(ModulePass):
    """Makes the program one of `tensor_parallel` slices, which each hold a part of the weights.

    All slices run the same ops. Only their constants and parameters differ, and collectives of the
    group "slices" join their results. For two slices of a feed-forward layer:

        %h = ipu.matmul %x, %w1 : tensor<1x8xf32>    ->    %h = ipu.matmul %x, %w1 : tensor<1x4xf32>
        %y = ipu.matmul %h, %w2 : tensor<1x3xf32>          %t = ipu.matmul %h, %w2 : tensor<1x3xf32>
                                                           %y = ipu.replicated_all_reduce %t

    Each split tensor holds just what the whole one has there. So the backward pass and the
    optimizer need no rules of their own, and entries that two slices hold stay equal.
    """

    name = "ipu-tensor-parallel"
    spans_entries: ClassVar[bool] = True

    tensor_parallel: int = 1
    partials: str = "float32"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.tensor_parallel == 1:
            return
        if slices_of(op) > 1:
            raise InvalidInputError(f"this IR is already one of {slices_of(op)} slices")
        set_slices(op, self.tensor_parallel)
        slices = Slices(self.tensor_parallel, replicas_of(op))
        settled: dict[Hashable, Split | None] = {}  # Entry points share what they store.
        for program in programs_of(op):
            erase_dead_ops(program)
            plan = plan_splits(program, self.tensor_parallel, settled)
            settled = plan.stored | settled
            _record_splits(program, plan)
            _Splitting(program, plan, slices, self.partials == "float16").run()
            for inner in list(program.walk()):
                _add_before_sending(inner)
            erase_dead_ops(program)


def _record_splits(module: ModuleOp, plan: Plan) -> None:
    ports = ports_of(module)
    for name, split in plan.stored.items():
        if isinstance(name, str) and split is not None:
            ports[name] = replace(ports.get(name, PortInfo("weight")), split=tuple(split))
    record_ports(module, ports)


def _add_before_sending(op: Operation) -> None:
    """Makes the sum of two all-reduces, as of the gradients through two products, take one."""
    if not isinstance(op, ipu.AddOp):
        return
    sums = [x.owner for x in op.operands if x.has_one_use() and x.type == op.result.type]
    sums = [x for x in sums if isinstance(x, ipu.ReplicatedAllReduceOp) and x.parent is op.parent]
    if [(x.group.data, x.operator.data) for x in sums] == [("slices", "add")] * 2:
        graph = GraphBuilder.before(op)
        terms = graph.tensor(sums[0].inputs[0]) + graph.tensor(sums[1].inputs[0])
        replace_op(op, [graph.op(type(sums[0]), terms, **sums[0].settings()).value])
        for each in sums:
            Rewriter.erase_op(each)


class _Splitting:
    """Rewrites each op of a module in place, to work on a slice's parts."""

    def __init__(self, module: ModuleOp, plan: Plan, slices: Slices, half_partials: bool) -> None:
        self._plan, self._slices, self._has_half_partials = plan, slices, half_partials
        # The plan speaks of the values as they are before any has a new type.
        self._operands = {op: tuple(op.operands) for op in host.device_ops(module)}
        self._blobs = {x: blob_of(x) for operands in self._operands.values() for x in operands}
        self._widened = widened_weights(module)
        self._new: dict[SSAValue, SSAValue] = {}
        self._converted: dict[tuple[SSAValue, Split | None, Block | None], SSAValue] = {}

    def run(self) -> None:
        for op, operands in self._operands.items():
            splits = [self._plan.operands.get((op, n)) for n in range(len(operands))]
            pairs = zip(operands, splits, strict=True)
            op.operands = [self._as(value, split, op) for value, split in pairs]
            blocks = (region.block for region in op.regions if region.blocks)
            defined = [*op.results, *(x for block in blocks for x in block.args)]
            if own := [x for x in defined if x in self._plan.values]:
                assert isinstance(op, ipu.IpuOp)
                op.set(**self._settings(op))
                for value in own:
                    self._retype(value)
            elif defined and any(splits):
                self._new[op.results[0]] = self._from_terms(op, splits).value

    def _retype(self, value: SSAValue) -> None:
        shape, dtype = spec_of(value)
        part = Spec(self._plan.values[value].part_shape(shape, self._slices.count), dtype)
        self._new[value] = Rewriter.replace_value_with_new_type(value, tensor_type(*part))

    def _as(self, value: SSAValue, wanted: Split | None, reader: Operation) -> SSAValue:
        """Returns what was `value`, split as `reader` wants it."""
        new, present = self._new.get(value, value), self._plan.values.get(value)
        if present == wanted:
            return new
        if (key := (value, wanted, reader.parent)) not in self._converted:
            graph, slices = GraphBuilder.before(reader), self._slices
            if (blob := self._blobs[value]) is not None:
                x = graph.constant(slices.blob(blob, wanted) if wanted else blob)
            elif wanted:
                x = slices.part(graph.tensor(self._as(value, None, reader)), wanted)
            else:
                assert present is not None
                x = slices.whole(graph.tensor(new), present)
            self._converted[key] = x.value
        return self._converted[key]

    def _settings(self, op: Operation) -> dict[str, Any]:
        """Returns the properties that change for an op whose results are split."""
        if op.regions:
            return {}
        split, count = self._plan.values[op.results[0]], self._slices.count

        def scaled(extents: Any) -> Any:
            return split.part_shape(extents.data, count)

        match op:
            case ipu.ConstantOp() | ipu.ParameterOp():
                return {"value": self._slices.blob(op.value.data, split)}
            case ipu.InputOp() | ipu.ReshapeOp() | ipu.BroadcastOp():
                return {"shape": scaled(op.shape)}
            case ipu.SliceOp():
                return {"starts": scaled(op.starts), "stops": scaled(op.stops)}
            case ipu.PadOp():
                return {"before": scaled(op.before), "after": scaled(op.after)}
            case ipu.ScatterOp() if split.axis == op.axis.data:
                indices, are_checked = op.indices, not op.drop_out_of_range.data
                graph = GraphBuilder.before(op)
                own = self._slices.indices(graph.tensor(indices), split, are_checked)
                op.operands[1] = own.value
                return {"drop_out_of_range": True}
            case _:
                return {}

    def _from_terms(self, op: Operation, splits: list[Split | None]) -> Tensor:
        """Builds the result of an op that reduces along the split axis, from the slices' terms."""
        graph, slices = GraphBuilder.before(op), self._slices
        operands, dtype = list(map(graph.tensor, op.operands)), spec_of(op.results[0]).dtype
        split = splits[0]
        assert split is not None
        if isinstance(op, ipu.GatherOp):
            return slices.combined(slices.gathered(op, split), "add")
        if isinstance(op, ipu.ReduceOp):
            combiner = op.combines_with
            owned = slices.owned(operands[0], split, combiner)
            term = owned if combiner in ("min", "max") else owned.widen()
            total = slices.combined(graph.op(ipu.ReduceOp, term, **op.settings()), combiner)
            return total.astype(dtype)
        assert isinstance(op, ipu.ProductOp)
        # Zeros in one operand will do if the other is known to be finite.
        spared = next((n for n in (1, 0) if self._is_finite(self._operands[op][n])), None)
        for number, own in enumerate(splits):
            if own and number != spared:
                operands[number] = slices.owned(operands[number], own, "add")
        return slices.combined(self._term(op, operands), "add").astype(dtype)

    def _is_finite(self, value: SSAValue) -> bool:
        blob = self._blobs[value]
        return value in self._widened if blob is None else blob.statistics.is_finite

    def _term(self, op: ipu.ProductOp, operands: list[Tensor]) -> Tensor:
        """Builds a slice's term of a product, which could overflow a type that holds the sum."""
        settings, dtype = op.settings(), op.result_dtype
        is_half = self._has_half_partials if op.partials is None else op.accumulator == FLOAT16
        if dtype == FLOAT16 and not (is_half or op.keeps_partials):
            settings |= {"partials": FLOAT32, "to": FLOAT32}
        elif dtype != FLOAT16 and op.accumulator != dtype:
            operands = [x.widen() for x in operands]
        return operands[0].builder.op(type(op), *operands, **settings)
