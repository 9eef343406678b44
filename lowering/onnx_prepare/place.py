"""The `onnx-place` pass, which divides the ops between the tiles and the host."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import host, onnx
from ...dialects.attributes import Text
from ...dialects.module import Node, node_of
from ...errors import CompileWarning, UnsupportedError
from ...evaluator.functions import lookup_op
from ...passes.onnx.support.misfit_branches import MisfitBranchError, keep_sound_branch
from ...passes.onnx.support.pins import PINNED
from ...passes.rewriting import replace_op
from ...utils.grouping import Finding, grouped_lines
from ..onnx_rules import unsupported_reason
from ..onnx_rules.support import HOW_TO_REGISTER
from ..onnx_rules.unsupported_nodes import UnsupportedNodes, finding
from .expand_functions import OnnxExpandFunctions
from .host_planner import Placement, advice_on, choose_host_ops, free_values, plan_rounds

_MAX_WARNED = 20


@dataclass(frozen=True)
class OnnxPlace(ModulePass):
    """Moves what the tiles cannot run, and the nodes that the user named, into host regions.

    It makes as few regions as there can be without a cycle, and warns of each node that the user
    did not name. Without `host_fallback`, such nodes are an error.
    """

    name = "onnx-place"
    host_fallback: bool = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        placement = _plan(ctx, op)
        if not self.host_fallback:
            _forbid_fallback(op, placement)
        require_evaluable([*placement, *(r for r in op.walk() if isinstance(r, host.RegionOp))])
        _warn(placement)
        _warn_of_misfits(op)
        taken = {region.label.data for region in op.walk() if isinstance(region, host.CodeOp)}
        labels = (label for n in itertools.count() if (label := f"host_{n}") not in taken)
        for host_op, reason in placement.items():
            _prepare(host_op, reason)
        for block in dict.fromkeys(host_op.parent for host_op in placement):
            assert block is not None
            _regroup(block, placement, labels)


def _plan(ctx: Context, module: ModuleOp) -> Placement:
    """Chooses the ops for the host, after dropping each branch in which a rule finds an error."""
    while True:
        try:
            return choose_host_ops(module)
        except MisfitBranchError as misfit:
            values = keep_sound_branch(misfit, new := Block())
            Rewriter.inline_block(new, InsertPoint.before(misfit.op))
            replace_op(misfit.op, values)
            OnnxExpandFunctions().apply(ctx, module)  # more shapes may now be known


def _forbid_fallback(module: ModuleOp, placement: Placement) -> None:
    """Raises an error that lists the nodes which would go to the host unasked, if there are any."""
    forced = {op: reason for op, reason in placement.items() if reason}
    read, unsupported = set(free_values(list(forced))), UnsupportedNodes()
    for op in module.ops:
        if isinstance(op, onnx.InputOp) and op.result in read and (why := unsupported_reason(op)):
            unsupported.add(op, why)
        # A constant is there only for the sake of an output, which has a name to show.
        if isinstance(op, onnx.OutputOp):
            source = op.value.owner
            if isinstance(source, onnx.ConstantOp) and source in forced:
                unsupported.add(op, forced[source])
    for op, reason in forced.items():
        unsupported.add(op, reason)
    unsupported.raise_if_any()


def require_evaluable(roots: Sequence[Operation]) -> None:
    """Raises an error if the host cannot run an op under `roots` either."""
    if not roots:
        return
    # Imported late, so that listing the passes does not load `onnx`.
    from ...evaluator import can_evaluate

    findings: list[Finding] = []
    for op in (op for root in roots for op in root.walk() if isinstance(op, onnx.OnnxOp)):
        if isinstance(op, onnx.CustomOp):
            if lookup_op(op) is None:
                findings.append(finding(op, str(unsupported_reason(op))))
        elif not op.regions and not can_evaluate(op):
            advice = f"move it to a domain of your own, and {HOW_TO_REGISTER}"
            findings.append(finding(op, f"the host has no implementation of it; {advice}"))
    if findings:
        lines = ["neither the tiles nor the host can run:", *grouped_lines(findings)]
        raise UnsupportedError("\n  ".join(lines))


def _warn(placement: Placement) -> None:
    first_causes: dict[Node, Finding] = {}
    for op, reason in placement.items():
        if reason:
            first_causes.setdefault(node_of(op), finding(op, reason))
    lines = grouped_lines(first_causes.values())
    if len(lines) > _MAX_WARNED:
        lines[_MAX_WARNED:] = [f"and {len(lines) - _MAX_WARNED} more, which the report lists"]
    if lines:
        heading = "the tiles cannot run these nodes, so they run on the host:"
        warnings.warn("\n  ".join([heading, *lines]), CompileWarning, stacklevel=2)


def _warn_of_misfits(module: ModuleOp) -> None:
    findings = [
        finding(op, op.problem.data + advice_on(region.inputs[0]))
        for region in module.walk()
        if isinstance(region, host.RegionOp) and region.inputs
        for op in region.body.ops
        if isinstance(op, host.ExpectOp)
    ]
    if findings:
        heading = "a run that takes one of these branches will fail:"
        warnings.warn("\n  ".join([heading, *grouped_lines(findings)]), CompileWarning, 2)


def _prepare(op: Operation, reason: str | None) -> None:
    """Records why `op` goes to the host, and inlines the host regions in it, which cannot nest."""
    nested = [inner for inner in op.walk() if isinstance(inner, host.RegionOp)]
    asked_for = {inner for region in nested for inner in region.walk()}
    for inner in op.walk():
        pinned = inner.attributes.pop(PINNED, None) is not None
        if reason and isinstance(inner, onnx.OnnxOp) and not pinned and inner not in asked_for:
            own = reason if inner is op else f"it is inside {node_of(op)}"
            inner.attributes[host.REASON] = Text(own)
    for region in nested:
        end = region.body.block.last_op
        assert end is not None
        Rewriter.inline_block(region.body.block, InsertPoint.before(region), region.operands)
        values = list(end.operands)
        Rewriter.erase_op(end)
        replace_op(region, values)


def _regroup(block: Block, placement: Placement, labels: Iterator[str]) -> None:
    """Reorders `block` so that its host ops are adjacent, and puts each group in a host region."""
    rounds = plan_rounds(block, placement)
    for op in list(block.ops):
        op.detach()
    for tile_ops, host_ops in rounds:
        block.add_ops([*tile_ops, *host_ops])
    for _, host_ops in rounds:
        if host_ops:
            _enclose(host_ops, next(labels))


def _enclose(ops: Sequence[Operation], label: str) -> None:
    """Replaces adjacent ops by a region that holds them, and its own copy of their constants."""
    inside = {inner for op in ops for inner in op.walk()}
    read = free_values(ops)
    constants = [value.owner for value in read if isinstance(value.owner, onnx.ConstantOp)]
    inputs = [value for value in read if not isinstance(value.owner, onnx.ConstantOp)]
    results = (result for op in ops for result in op.results)
    outputs = [value for value in results if any(u.operation not in inside for u in value.uses)]

    body = Block(arg_types=[value.type for value in inputs])
    types = [value.type for value in outputs]
    region = host.RegionOp.make(inputs, types, [Region(body)], label=label)
    Rewriter.insert_op(region, InsertPoint.before(ops[0]))
    for value, result in zip(outputs, region.results, strict=True):
        value.replace_uses_with_if(result, lambda use: use.operation not in inside)
    local = dict[SSAValue, SSAValue](zip(inputs, body.args, strict=True))
    for constant in constants:
        body.add_op(copy := constant.clone(local))
        copy.attributes.clear()
    for op in ops:
        op.detach()
        body.add_op(op)
        for inner in op.walk():
            inner.operands = [local.get(value, value) for value in inner.operands]
    body.add_op(host.YieldOp.make(outputs))
    for constant in constants:
        if constant.output.first_use is None:
            Rewriter.erase_op(constant)
