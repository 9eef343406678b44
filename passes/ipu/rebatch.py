"""The `ipu-rebatch` pass, which makes a program for one sample compute several."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.traits import is_side_effect_free

from ...dialects import host, ipu
from ...dialects.base import yielded
from ...dialects.batch import (
    BATCH,
    EXPORT_ADVICE,
    batch_of,
    pending_batches,
    set_batch,
)
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.module import Node, node_of
from ...dialects.ports import mark_ports
from ...dialects.traits import InputPort
from ...dialects.types import Spec, spec_of
from ...errors import CompileWarning, InvalidInputError, UnsupportedError
from ..rewriting import erase_dead_ops
from .support.batch_rules import Samples, rule_for


@dataclass(frozen=True)
class IpuRebatch(ModulePass):
    """Gives each input that has the attribute `ipu.batch` that many samples on its first axis.

    Each sample gets the results that the program gives for it alone, along the outputs' first
    axis. What does not depend on those inputs, such as the weights, is shared. If an op cannot be
    batched, the error names its node. `ipu-decompose` and `ipu-drop-markers` must run first.
    For a batch of 4:

        %x = ipu.input : tensor<1x8xf32>           ->   %x = ipu.input : tensor<4x8xf32>
        %y = ipu.matmul %x, %w : tensor<1x2xf32>        %y = ipu.matmul %x, %w : tensor<4x2xf32>
    """

    name = "ipu-rebatch"
    outputs: tuple[str, ...] = ()
    """Inner tensors that are returned. One whose first extent is not 1 gains a new first axis."""
    loss: str | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not (batches := pending_batches(op)):
            return
        count = max(batches.values())
        if min(batches.values()) != count or count < 1:
            raise InvalidInputError(f"the inputs must have one positive batch, not {batches}")
        if self.loss is not None:
            raise UnsupportedError(
                f"cannot rebatch from 1 to {count} for training: the model does not say how the "
                f"loss {self.loss!r} combines samples. {EXPORT_ADVICE}. "
                f"Or train at batch 1 with accumulation={count}"
            )
        erase_dead_ops(op)
        _Rebatching(op, count, self.outputs).run()
        set_batch(op, count)
        mark_ports(op, "rebatched", batches)
        shared = [repr(name) for name, _ in InputPort.find_all(op) if name not in batches]
        warnings.warn(
            f"the model is fixed at batch 1, and was rebatched to {count}: each sample of "
            f"{', '.join(map(repr, batches))} is computed as if it ran alone"
            + (f", and all share {', '.join(shared)}" if shared else ""),
            CompileWarning,
            stacklevel=2,
        )


def _varying_values(module: ModuleOp) -> set[SSAValue]:
    """The values that may differ from sample to sample."""
    flows: dict[SSAValue, list[SSAValue]] = {}
    pending: list[SSAValue] = []

    def connect(sources: Sequence[SSAValue], targets: Sequence[SSAValue]) -> None:
        for source, target in zip(sources, targets, strict=True):
            flows.setdefault(source, []).append(target)

    for op in module.walk():
        if isinstance(op, ipu.RandomOp) or (op.has_trait(InputPort) and batch_of(op)):
            pending += op.results
        elif isinstance(op, ipu.LoopOp):
            carried = op.body.block.args[1:]
            connect(op.initial, carried)
            connect(yielded(op.body, ipu.YieldOp), carried)
            connect(carried, op.results)
        elif isinstance(op, ipu.IfOp):
            for branch in op.regions:
                connect(yielded(branch, ipu.YieldOp), op.results)
        else:
            for operand in op.operands:
                flows.setdefault(operand, []).extend(op.results)
    varying: set[SSAValue] = set()
    while pending:
        if (value := pending.pop()) not in varying:
            varying.add(value)
            pending += flows.get(value, ())
    return varying


def _has_batch_axis(value: SSAValue) -> bool:
    return spec_of(value).shape[:1] == (1,)


class _Rebatching:
    """One run of `ipu-rebatch` over a module."""

    def __init__(self, module: ModuleOp, count: int, inner_outputs: Sequence[str]) -> None:
        self.module, self.count, self.inner_outputs = module, count, inner_outputs
        self.varying = _varying_values(module)
        self.batched: dict[SSAValue, SSAValue] = {}
        """For each varying value, the one that holds its samples in turn."""
        self.replaced: list[Operation] = []

    def run(self) -> None:
        for op in self.module.walk():
            if isinstance(op, host.FunctionOp):
                first = next((inner for inner in op.body.ops if node_of(inner).name), op)
                raise self._refusal(node_of(first), "it runs on the host")
        self._rewrite(list(self.module.ops))
        for op in reversed(self.replaced):
            op.detach()
            op.erase()
        erase_dead_ops(self.module)

    def _refusal(self, node: Node, cause: object) -> UnsupportedError:
        return UnsupportedError(
            f"cannot rebatch from 1 to {self.count}: {node} fixes the batch, as {cause}. "
            + EXPORT_ADVICE
        )

    def _samples(self, value: SSAValue, graph: GraphBuilder) -> Samples:
        tensor = graph.tensor(self.batched.get(value, value))
        return Samples(tensor, spec_of(value).shape, self.count, value not in self.varying)

    def _rewrite(self, ops: Sequence[Operation]) -> None:
        for op in ops:
            if (results := self._batched_results(op, GraphBuilder.before(op))) is None:
                continue
            for old, new in zip(op.results, results, strict=True):
                if old in self.varying:
                    self.batched[old] = new.value
                else:
                    old.replace_all_uses_with(new.value)
            self.replaced.append(op)

    def _batched_results(self, op: Operation, graph: GraphBuilder) -> Sequence[Tensor] | None:
        """Builds what replaces `op` and returns its results, or returns None if `op` stays."""
        varies = not self.varying.isdisjoint([*op.operands, *op.results])
        match op:
            case ipu.InputOp() if varies:
                if not _has_batch_axis(op.result):
                    raise self._refusal(node_of(op), "its first extent is not 1")
                del op.attributes[BATCH]
                shape = (self.count, *op.shape.data[1:])
                return [graph.input(op.tensor.data, shape, op.dtype.data)]
            case ipu.OutputOp():
                self._output(op, graph)
                return []
            case ipu.LoopOp():
                return self._loop(op, graph)
            case ipu.IfOp():
                return self._branch(op, graph)
            case ipu.InputOp() | ipu.ParameterOp() | ipu.SeedOp():
                return None
            case _ if not varies and not op.regions and is_side_effect_free(op):
                return None
            case _:
                return self._apply_rule(op, graph)

    def _apply_rule(self, op: Operation, graph: GraphBuilder) -> Sequence[Tensor]:
        if (rule := rule_for(type(op))) is None:
            raise self._refusal(node_of(op), f"{op.name} cannot take several samples")
        try:
            results = rule(op, *(self._samples(value, graph) for value in op.operands))
        except UnsupportedError as error:
            raise self._refusal(node_of(op), error) from None
        return [results] if isinstance(results, Tensor) else results

    def _output(self, op: ipu.OutputOp, graph: GraphBuilder) -> None:
        name, has_axis = op.tensor.data, _has_batch_axis(op.value)
        if not has_axis and name not in self.inner_outputs:
            shape = list(spec_of(op.value).shape)
            cause = f"it leaves output {name!r}, of shape {shape}, no first axis of extent 1"
            raise self._refusal(self._node_that_drops_batch(op), cause)
        graph.output(name, self._samples(op.value, graph).stacked(int(has_axis)))

    def _node_that_drops_batch(self, output: ipu.OutputOp) -> Node:
        """Returns the last node before `output` that still reads a tensor with a batch axis."""
        op: Operation = output
        sources: list[SSAValue] = [output.value]
        while sources and not any(map(_has_batch_axis, sources)):
            if isinstance(owner := sources[0].owner, Block):
                break
            op, sources = owner, [value for value in owner.operands if value in self.varying]
        return node_of(op)

    def _loop(self, op: ipu.LoopOp, graph: GraphBuilder) -> list[Tensor]:
        if op.conditional.data and op.results[0] in self.varying:
            raise self._refusal(node_of(op), "each sample would end the loop at its own time")
        initial = self._passed(op.initial, op.results, graph)
        counter = spec_of(op.body.block.args[0])
        body = self._region(op, op.body, [counter, *(spec_of(x.value) for x in initial)], graph)
        return graph.ops(ipu.LoopOp, *initial, regions=[body], **op.settings())

    def _branch(self, op: ipu.IfOp, graph: GraphBuilder) -> list[Tensor]:
        if op.condition in self.varying:
            raise self._refusal(node_of(op), "each sample would take its own branch")
        branches = [self._region(op, branch, [], graph) for branch in op.regions]
        return graph.ops(ipu.IfOp, graph.tensor(op.condition), regions=branches, **op.settings())

    def _passed(
        self, values: Sequence[SSAValue], results: Sequence[SSAValue], graph: GraphBuilder
    ) -> list[Tensor]:
        """Returns the `values` that become a loop's or a branch's `results`.

        Where a result differs between samples, its value is stacked to hold all of them.
        """
        return [
            self._samples(value, graph).stacked(int(_has_batch_axis(value)))
            if result in self.varying
            else graph.tensor(value)
            for value, result in zip(values, results, strict=True)
        ]

    def _region(
        self, owner: Operation, old: Region, specs: Sequence[Spec], graph: GraphBuilder
    ) -> Region:
        """Returns a new region with arguments of `specs`, which has the ops of `old`, batched."""

        def body(*arguments: Tensor) -> list[Tensor]:
            for formal, argument in zip(old.block.args, arguments, strict=True):
                if formal in self.varying:
                    self.batched[formal] = argument.value
                else:
                    formal.replace_all_uses_with(argument.value)
            ops = list(old.ops)[:-1]
            for op in ops:
                op.detach()
                graph.inserter.insert(op)
            self._rewrite(ops)
            return self._passed(yielded(old, ipu.YieldOp), owner.results, graph)

        return graph.region(specs, body)
