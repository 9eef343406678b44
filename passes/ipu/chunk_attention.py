"""The `ipu-chunk-attention` pass, which follows the plan of `support/chunk_planner.py`."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...analysis.graph.attention import Attention, Term, find_attention, views_to_weights
from ...analysis.graph.hidden_blocks import premises_hold
from ...dialects import ipu
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.module import target_of
from ...dialects.naming import relabelled
from ...dialects.types import spec_of
from ...target.dtypes import FLOAT32
from ..rewriting import erase_dead_ops, replace_op
from .support.chunk_planner import Chunks, Run, plan_chunks, plan_rows

_COPIES = 3
"""Whole scores take this many times their bytes: as partial sums, as scores and as a mask."""
_BLOCK_SHARE = 1 / 16
"""The share of an IPU's memory that one block of scores may take in float32."""

_Blocks = dict[Term, Tensor]


class _Skips(NamedTuple):
    """Which blocks of a run of keys one block of queries needs."""

    needed: Tensor
    odds: tuple[int, int]
    """How many blocks are visible and how many hidden, in the whole run of queries."""


@dataclass(frozen=True)
class IpuChunkAttention(ModulePass):
    """Computes attention whose scores would not fit in loops over blocks of queries and keys.

    Masks are computed for each block, and the blocks that they are known to hide are skipped,
    unless a run finds a NaN, an infinity or a huge product that they might pass on. With a `loss`,
    the scores of all layers count together, as the backward pass would keep them.

        %s = ipu.matmul %q, %k        ipu.loop {                // over blocks of queries
        %p = ipu.softmax %s      ->     ipu.loop {              // over blocks of keys
        %y = ipu.matmul %p, %v            ipu.if %visible {...} // one step of a running softmax
    """

    name = "ipu-chunk-attention"

    loss: str | None = None
    ipus: int = 1
    block_elements: int | None = None
    """If given, all attention is cut into blocks of about this many scores, even if it fits."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = target_of(op)
        memory = target.tiles * target.data_bytes
        products = [inner for inner in op.walk() if isinstance(inner, ipu.MatMulOp)]
        sizes = {x.output: _bytes_saved(x) for x in map(find_attention, products) if x}
        kept, room = 0, int(memory * _BLOCK_SHARE) // FLOAT32.itemsize
        if self.loss is not None:  # a block shares its room with its gradients
            kept, room = sum(sizes.values()) // self.ipus, room // 2
        chosen = [
            output
            for output, size in sizes.items()
            if self.block_elements or (size and kept + _COPIES * size > memory)
        ]
        for output in chosen:
            # It is found anew, as an earlier rewrite may have replaced one of its operands.
            if attention := find_attention(output):
                _chunk(attention, self.block_elements or room)
        if chosen:
            erase_dead_ops(op)


def _bytes_saved(attention: Attention) -> int:
    """The bytes of the whole scores, or 0 if the operands, which chunks copy, are no smaller."""
    shape, dtype = spec_of(attention.scores.value)
    operands = [attention.values, *attention.steps[attention.products[0]]]
    held = sum(math.prod(spec_of(term.value).shape) for term in operands)
    return math.prod(shape) * dtype.itemsize if math.prod(shape) > held else 0


def _chunk(attention: Attention, block_elements: int) -> None:
    output, reductions = attention.output, attention.mask_reductions
    chunked = _Chunker(attention, output).attend(plan_chunks(attention, block_elements))
    replace_op(output, [chunked.value])
    for op, mask in reversed(reductions):  # a later mask may read an earlier one's reduction
        runs = plan_rows(attention, mask, block_elements)
        replace_op(op, [_Chunker(attention, op).reduce(mask, runs).value])


class _Chunker:
    """Builds the loops that replace `op`: an attention's last product, or a mask's reduction."""

    def __init__(self, attention: Attention, op: ipu.MatMulOp | ipu.ReduceOp) -> None:
        self._attention, self._op = attention, op
        self._graph = GraphBuilder.before(op)
        self._result = self._graph.tensor(op.result)

    def attend(self, chunks: Chunks) -> Tensor:
        """The result of the attention."""
        graph, attention, views = self._graph, self._attention, views_to_weights(self._attention)
        sources = [*attention.sources_of(attention.weights), attention.values]
        needs_all = False if chunks.visible.all() else ~premises_hold(attention, graph)

        def skips(queries: Run, index: Tensor | None, keys: Run) -> _Skips | None:
            if (visible := chunks.visible_in(queries, keys)).all():
                return None
            row = _cut(graph.constant(visible), 0, Run(0, 1, queries.blocks), index)[0]
            return _Skips(row | needs_all, (int(visible.sum()), int((~visible).sum())))

        def rows(run: Run, blocks: _Blocks, index: Tensor | None) -> Tensor:
            if views is not None:
                keys = {keys: skips(run, index, keys) for keys in chunks.keys}
                return self._running_softmax(blocks, run.size, keys, views)
            weights = self._compute(blocks, attention.weights, run.size, attention.lengths[1])
            return self._apply(self._op, [weights, blocks[attention.values]])

        axis = self._result.rank - 2
        parts = [self._by_rows(run, axis, sources, partial(rows, run)) for run in chunks.queries]
        return graph.concat(parts, axis)

    def reduce(self, mask: Term, runs: Sequence[Run]) -> Tensor:
        """The result of the reduction of `mask`."""
        sources, width = self._attention.sources_of(mask), self._attention.lengths[1]

        def rows(height: int, blocks: _Blocks, _: Tensor | None) -> Tensor:
            return self._apply(self._op, [self._compute(blocks, mask, height, width)])

        axis = mask.queries
        assert axis is not None
        parts = [self._by_rows(run, axis, sources, partial(rows, run.size)) for run in runs]
        return self._graph.concat(parts, axis)

    def _by_rows(
        self,
        run: Run,
        axis: int,
        sources: Sequence[Term],
        body: Callable[[_Blocks, Tensor | None], Tensor],
    ) -> Tensor:
        """The result's part along `axis` for a run of queries.

        `body` gives that for one block, from the blocks of the sources and the loop's index.
        """
        graph, shape = self._graph, self._result.shape
        before, after = shape[:axis], shape[axis + 1 :]

        def rows(index: Tensor | None) -> Tensor:
            blocks = {x: _cut(graph.tensor(x.value), x.queries, run, index) for x in sources}
            return body(blocks, index)

        def store(index: Tensor, stack: Tensor) -> list[Tensor]:
            return [graph.op(ipu.DynamicUpdateOp, stack, index[None], rows(index)[None], axes=[0])]

        if run.blocks == 1:
            return rows(None)
        blank = graph.full((run.blocks, *before, run.size, *after), 0, self._result.dtype)
        [stack] = graph.loop(run.blocks, [blank], store)
        return stack.moveaxis(0, axis).reshape(*before, run.blocks * run.size, *after)

    def _running_softmax(
        self,
        sources: _Blocks,
        height: int,
        keys: Mapping[Run, _Skips | None],
        views: Sequence[Term],
    ) -> Tensor:
        """The result for one block of queries, from one block of keys after another.

        It carries each row's largest score, its sum of exponentials and its result so far. That
        result is always a weighted mean of values, so it cannot overflow.
        """
        graph, attention, dtype = self._graph, self._attention, self._result.dtype
        softmax, axis = attention.softmax, attention.softmax.keys
        softmax_op = softmax.value.owner
        assert isinstance(softmax_op, ipu.SoftmaxOp)

        def cut(run: Run, index: Tensor | None) -> _Blocks:
            return {term: _cut(x, term.keys, run, index) for term, x in sources.items()}

        def as_weights(x: Tensor, width: int) -> Tensor:
            for term in views:
                x = self._copy(term, [x], height, width)
            return x

        def step(
            run: Run, index: Tensor | None, peak: Tensor, total: Tensor, mean: Tensor
        ) -> list[Tensor]:
            blocks = cut(run, index)
            scores = self._compute(blocks, attention.scores, height, run.size)
            graph.location = softmax_op.location
            new_peak = peak.maximum(scores.detach().max(axis, keepdims=True).widen())
            # A row that is masked so far, or is spoilt by a NaN or +inf, has a total of 0.
            is_live = new_peak.map("abs") < math.inf
            powers = is_live.where(scores.widen() - new_peak, -math.inf).map("exp")
            earlier = total * is_live.where(peak - new_peak, -math.inf).map("exp").detach()
            new_total = earlier + powers.sum(axis, keepdims=True)
            scale = 1 / is_live.where(new_total, 1)
            weights = as_weights((powers * scale).astype(dtype), run.size)
            added = self._apply(self._op, [weights, blocks[attention.values]]).widen()
            return [new_peak, new_total, mean * as_weights(earlier * scale, 1) + added]

        def step_if_needed(run: Run, index: Tensor | None, *carried: Tensor) -> list[Tensor]:
            if (skips := keys[run]) is None:
                return step(run, index, *carried)
            needed = _cut(skips.needed, 0, Run(0, 1, run.blocks), index)[0]
            ways = partial(step, run, index, *carried), lambda: carried
            return graph.branch(needed, *ways, odds=skips.odds)

        *batch, _, depth = self._result.shape
        carried = [graph.full(softmax.shape(height, 1), x, FLOAT32) for x in (-math.inf, 0)]
        carried.append(graph.full((*batch, height, depth), 0, FLOAT32))
        for run in keys:
            carried = _repeat(graph, run.blocks, carried, partial(step_if_needed, run))
        _, total, mean = carried
        # The guards treat a row's weights alike, so they can work on its sum: 1, or else NaN.
        sums = (total > 0).where(1, math.nan).astype(spec_of(softmax.value).dtype)
        blocks = cut(Run(0, 1, 1), None) | {softmax: sums}
        return mean.astype(dtype) * self._compute(blocks, attention.weights, height, 1)

    def _compute(self, known: _Blocks, last: Term, height: int, width: int) -> Tensor:
        """A block of `last`, from the blocks that are known."""
        blocks = dict(known)
        for term in self._attention.needed_for(last, known):
            if term not in blocks:
                operands = [blocks[x] for x in self._attention.steps[term]]
                blocks[term] = self._copy(term, operands, height, width)
        return blocks[last]

    def _copy(self, term: Term, operands: Sequence[Tensor], height: int, width: int) -> Tensor:
        """Applies the op of `term` to blocks of its operands."""
        op = term.value.owner
        assert isinstance(op, ipu.IpuOp)
        if isinstance(op, ipu.ReshapeOp):
            return operands[0].reshape(*term.shape(height, width))
        if isinstance(op, ipu.BroadcastOp):
            return operands[0].broadcast_to(term.shape(height, width))
        return self._apply(op, operands)

    def _apply(self, op: ipu.IpuOp, operands: Sequence[Tensor]) -> Tensor:
        settings = op.settings()
        for name in ("plan", "serialise", "inplace"):  # they were chosen for the whole tensors
            settings.pop(name, None)
        self._graph.location = op.location
        result = self._graph.op(type(op), *operands, **settings)
        self._graph.location = relabelled(self._op, "Attention")  # for the loops and their sums
        return result


def _repeat(
    graph: GraphBuilder, count: int, carried: list[Tensor], body: Callable[..., list[Tensor]]
) -> list[Tensor]:
    """A loop, or for one iteration its body alone, whose index is then None."""
    return body(None, *carried) if count == 1 else graph.loop(count, carried, body)


def _cut(x: Tensor, axis: int | None, run: Run, index: Tensor | None) -> Tensor:
    """Block `index` of `run` along `axis`. All blocks form a stack, which tiles index locally."""
    if axis is None:
        return x
    x = x.along(axis, slice(run.start, run.start + run.blocks * run.size))
    if index is None:
        return x
    stack = x.reshape(*x.shape[:axis], run.blocks, run.size, *x.shape[axis + 1 :]).moveaxis(axis, 0)
    return x.builder.op(ipu.DynamicSliceOp, stack, index[None], axes=[0], sizes=[1])[0]
