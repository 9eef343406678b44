"""Estimates of the bytes that a vertex program's code takes. See docs/design/cost-model.md."""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ..codelets.base import Codelet
from ..codelets.expression import Expression
from ..dialects.module import tile_count
from ..dialects.vertex import (
    ConstantOp,
    ExchangeOp,
    ParameterOp,
    RunOp,
    VariableType,
    VertexOp,
    layout_of,
    vertex_name,
)
from ..target.dtypes import Array
from .liveness import address_of
from .memory import tile_key
from .traffic import messages

_POINTER_BYTES = 4
_VERTEX_BYTES = 12
"""A vertex's state, beside a pointer to each operand and result."""
_STEP_BYTES = 18
"""The control code of a step: a product, which is four of them, has 70 in Poplar's profiles."""
MESSAGE_BYTES = 4
"""One instruction, to send or to receive."""


class CodeBytes(NamedTuple):
    """The estimated bytes of each kind of code, as vectors over the tiles."""

    vertex_code: Array
    vertex_state: Array
    exchange_code: Array
    control_code: Array

    @property
    def total(self) -> Array:
        return np.sum(self, axis=0)


def estimate_code(module: ModuleOp) -> CodeBytes:
    """Returns the code on each tile of an allocated program.

    The body of a loop or of a function counts once. So do exchanges that are alike down to their
    addresses, as their instructions are the same.
    """
    tiles = tile_count(module)
    code = CodeBytes(*np.zeros((len(CodeBytes._fields), tiles), np.int64))
    kinds: dict[tuple[str, int], Array] = defaultdict(lambda: np.zeros(tiles, bool))
    exchanges: dict[Hashable, ExchangeOp] = {}
    for op in module.walk():
        if not isinstance(op, VertexOp) or isinstance(op, ConstantOp | ParameterOp):
            continue
        values = (*op.operands, *op.results)
        layouts = [layout_of(value) for value in values if isinstance(value.type, VariableType)]
        involved = np.zeros(tiles, bool)
        for layout in layouts:
            involved[tile_key(layout)] = True
        code.control_code[involved] += _STEP_BYTES
        if isinstance(op, RunOp):
            kinds[_kind(op.codelet.data), op.codelet.data.code_bytes] |= involved
            state = _VERTEX_BYTES + _POINTER_BYTES * len(layouts)
            code.vertex_state[involved] += state + op.codelet.data.STATE_BYTES
        elif isinstance(op, ExchangeOp):
            pattern = op.pieces, op.rows, op.axis, *layouts, *map(address_of, values)
            exchanges.setdefault(pattern, op)
    for op in exchanges.values():
        for layout, counts in messages(op):
            np.add.at(code.exchange_code, layout.tile_numbers, MESSAGE_BYTES * counts)
    for (_, size), present in kinds.items():
        code.vertex_code[present] += size
    return code


def _kind(codelet: Codelet) -> str:
    """Returns what is equal for the vertices that share their code."""
    terms = codelet.codelets if isinstance(codelet, Expression) else (codelet,)
    return " ".join(map(vertex_name, terms))
