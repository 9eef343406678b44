"""The `vertex-fuse-elementwise` pass."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...codelets.expression import Expression, Term, TermCodelet, can_be_term
from ...dialects import vertex
from ...dialects.attributes import Ints
from ...dialects.module import node_of, target_of
from ...dialects.narrowing import MAY_OVERFLOW, may_overflow
from ...dialects.overwrites import blocks_of
from ...dialects.vertex import RunOp, layout_of

_MAX_TERMS = 32
"""More would spill a tile's registers."""


def _is_fusible(op: Operation | Block) -> bool:
    if not isinstance(op, RunOp) or vertex.HAND_PLACED in op.attributes:
        return False
    return can_be_term(op.codelet.data) and op.starts_set and len(op.compute_set()) == 1


def _is_passive(op: Operation) -> bool:
    """Whether `op` takes little memory and orders nothing, so that a vertex may wait for it."""
    return _is_fusible(op) or isinstance(
        op, vertex.ExchangeOp | vertex.ConstantOp | vertex.InputOp | vertex.ParameterOp
    )


def plan_fusion(block: Block) -> list[list[RunOp]]:
    """The groups of elementwise vertices that can each become one, with their members in order.

    A vertex joins the group that holds all its readers, so nothing is computed twice, and only the
    last member's result is stored.
    """
    groups: list[list[RunOp]] = []
    group_of: dict[Operation, list[RunOp]] = {}
    stretch_of: dict[Operation, int] = {}
    stretch = fences = 0
    fences_after: dict[Operation, int] = {}
    for op in reversed(list(block.ops)):
        stretch += not _is_passive(op)
        fences += not (_is_passive(op) or isinstance(op, RunOp | vertex.OutputOp))
        if not _is_fusible(op):
            continue
        assert isinstance(op, RunOp)
        stretch_of[op], fences_after[op] = stretch, fences
        readers = [group_of.get(use.operation) for use in op.results[0].uses]
        group = readers[0] if readers and all(g is readers[0] for g in readers) else None
        if group is None or not (
            len(group) < _MAX_TERMS
            and layout_of(op.results[0]).shape == layout_of(group[0].results[0]).shape
            and fences == fences_after[group[0]]
            and (stretch == stretch_of[group[0]] or _frees_nothing(op))
        ):
            groups.append(group := [])
        group.append(op)
        group_of[op] = group
    return [group[::-1] for group in groups if len(group) > 1]


def _frees_nothing(op: RunOp) -> bool:
    """Whether the op's operands take no more memory than its result, so that waiting is free."""
    temporaries = {x for x in op.operands if not _is_permanent(x)}
    return sum(layout_of(x).tile_bytes for x in temporaries) <= layout_of(op.results[0]).tile_bytes


def _is_permanent(variable: SSAValue) -> bool:
    return isinstance(variable.owner, vertex.VertexOp) and variable.owner.is_permanent


def _overwritten(members: Sequence[RunOp]) -> SSAValue | None:
    """The operand of the group in whose memory its result lay, through a chain of `inplace`."""
    value: SSAValue = members[-1].results[0]
    while isinstance(op := value.owner, RunOp) and op in members:
        if op.inplace is None:
            return None
        value = op.operands[op.inplace.data]
    return value


def _fuse(members: Sequence[RunOp]) -> None:
    """Replaces the members by one vertex, at the place of the last."""
    results = [op.results[0] for op in members]
    operands = list(dict.fromkeys(x for op in members for x in op.operands if x not in results))
    numbers = {value: number for number, value in enumerate([*operands, *results])}
    terms: list[Term] = []
    for op in members:
        codelet = op.codelet.data
        assert isinstance(codelet, TermCodelet)
        terms.append(Term.of(codelet, [numbers[x] for x in op.operands]))
    expression = Expression(tuple(layout_of(x).dtype for x in operands), tuple(terms))
    overwritten, last = _overwritten(members), members[-1]
    nodes = [node_of(op) for op in members]
    names = [node if node.line else node[:-1] for node in nodes]
    fused = RunOp.make(
        operands,
        last.result_types,
        codelet=expression,
        inplace=None if overwritten is None else numbers[overwritten],
        nodes=names if len(set(nodes)) > 1 and any(node.name for node in nodes) else None,
    )
    costs = expression.term_cycles(target_of(last), layout_of(results[-1]).block)
    fused.location = members[costs.index(max(costs))].location
    fused.attributes.update(last.attributes)
    free = [number for number, op in enumerate(members) if may_overflow(op)]
    if 0 < len(free) < len(members):
        fused.attributes[MAY_OVERFLOW] = Ints.of(free)
    Rewriter.insert_op(fused, InsertPoint.before(last))
    results[-1].replace_all_uses_with(fused.results[0])
    for op in reversed(members):
        Rewriter.erase_op(op)


@dataclass(frozen=True)
class VertexFuseElementwise(ModulePass):
    """Merges elementwise vertices on the same tiles into one that carries their expression.

    That saves their launches and the variables between them, and changes no result. Vertices that
    the user placed by hand stay as they are, and so does an allocated program.
    """

    name = "vertex-fuse-elementwise"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if all(run.addresses is None for run in op.walk() if isinstance(run, RunOp)):
            for block in list(blocks_of(op)):
                for group in plan_fusion(block):
                    _fuse(group)
