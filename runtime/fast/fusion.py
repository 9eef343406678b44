"""Fuses chains of elementwise instructions, which then run in pieces that fit the CPU's cache."""

import math
from collections.abc import Sequence

import numpy as np

from ...codelets.elementwise import Elementwise, Map
from ...codelets.expression import Expression
from ...dialects.vertex import ExchangeOp, RunOp, layout_of
from ...target.dtypes import Array, Shape
from .instructions import Instruction

_PIECE_ELEMENTS = 1 << 16


def _fusible_shape(instruction: Instruction) -> Shape | None:
    """Returns the result's shape if the instruction is elementwise and large, else None."""
    op, writes = instruction.op, instruction.writes
    if not (
        isinstance(op, RunOp) and isinstance(op.codelet.data, Elementwise | Expression) and writes
    ):
        return None
    shape = layout_of(op.results[0]).shape
    return shape if math.prod(shape) >= _PIECE_ELEMENTS else None


def _makes_temporaries(instruction: Instruction) -> bool:
    """Returns whether the instruction always allocates new arrays.

    A chain without such an instruction is not fused: its pieces would cost more in Python than they
    save in the cache.
    """
    codelet = instruction.op.codelet.data if isinstance(instruction.op, RunOp) else None
    terms = codelet.codelets if isinstance(codelet, Expression) else [codelet]
    return any(isinstance(term, Map) and not term.definition.takes_out for term in terms)


class _Chain:
    """A callable that applies several elementwise instructions to one piece after another."""

    def __init__(self, links: Sequence[Instruction], shape: Shape) -> None:
        made = {link.writes[0] for link in links}
        self.reads = tuple(dict.fromkeys(r for link in links for r in link.reads if r not in made))
        self._shape = shape
        # Each link's arguments index the operands, and -1 is the result of the link before.
        self._links = [
            (link.function, [-1 if r in made else self.reads.index(r) for r in link.reads])
            for link in links
        ]

    def _run(self, operands: Sequence[Array]) -> Array:
        values = [*operands, operands[0]]
        for function, places in self._links:
            values[-1] = function(*[values[place] for place in places])
        return values[-1]

    def __call__(self, *operands: Array) -> Array:
        shape = self._shape
        template = next((x for x in operands if x.shape == shape and all(x.strides)), None)
        if template is None:
            return self._run(operands)
        axis = max(range(len(shape)), key=lambda a: abs(template.strides[a]) * (shape[a] > 1))
        step = max(shape[axis] * _PIECE_ELEMENTS // template.size, 1)
        result: Array | None = None
        for start in range(0, shape[axis], step):
            cut = (*[slice(None)] * axis, slice(start, start + step))
            pieces = [x if x.shape[axis] == 1 else x[cut] for x in operands]
            piece = self._run(pieces)
            overmade = next((x for x, p in zip(operands, pieces, strict=True) if p is piece), None)
            if overmade is not None:
                result = overmade
                continue
            result = np.empty_like(template, piece.dtype) if result is None else result
            result[cut] = piece
        assert result is not None
        return result


def fuse(instructions: Sequence[Instruction], shares_storage: set[int]) -> list[Instruction]:
    """Returns `instructions` with each chain of elementwise ones replaced by a single instruction.

    An instruction extends a chain if it is the last to read the chain's result. One that reads a
    register in `shares_storage` is left alone: a piece might overwrite what a later piece still has
    to read through another view.
    """
    fused: list[Instruction] = []
    chain: list[Instruction] = []
    frees: list[int] = []

    def end_chain() -> None:
        if not any(map(_makes_temporaries, chain)):
            fused.extend(instruction._replace(frees=[]) for instruction in chain[:-1])
            fused.extend(instruction._replace(frees=frees.copy()) for instruction in chain[-1:])
        else:
            run = _Chain(chain, _fusible_shape(chain[0]) or ())
            fused.append(Instruction(chain[-1].op, run, run.reads, chain[-1].writes, frees.copy()))
        chain.clear()
        frees.clear()

    for instruction in instructions:
        op, _, reads, _, freed = instruction
        shape = _fusible_shape(instruction) if shares_storage.isdisjoint(reads) else None
        last = chain[-1].writes[0] if chain else None
        is_view = isinstance(op, ExchangeOp) and op.is_view
        if chain and is_view and _is_independent(instruction, chain):
            fused.append(instruction._replace(frees=[]))
            frees += freed
            continue
        if not (chain and shape == _fusible_shape(chain[0]) and last in reads and last in freed):
            end_chain()
        if shape is None:
            fused.append(instruction)
        else:
            chain.append(instruction)
            frees += freed
    end_chain()
    return fused


def _is_independent(instruction: Instruction, chain: Sequence[Instruction]) -> bool:
    """Returns whether the instruction reads no result of `chain`, and so may run before it."""
    return all(link.writes[0] not in instruction.reads for link in chain)
