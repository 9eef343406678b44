"""The calls that compute elementwise steps, reductions and updates."""

import math

import numpy as np

from ...target.dtypes import FLOAT32
from .calls import (
    TASK_WORK,
    Arguments,
    Call,
    bind_epilogue,
    bind_formula,
    bind_rounding,
    bind_tensor,
    block_size,
    ceil_div,
    lanes_for,
)
from .code.formulas import Formula
from .code.sweeps import Fold, RowFold, Sweep, Turn
from .code.updates import ReplaceRows
from .steps import Reduction, Step, Update, lead, leaves
from .tensors import merged_axes, require, with_axes

_COSTLY = {
    **{"pow": 200, "div": 4, "strict_div": 4, "sqrt": 6, "rsqrt": 10, "exp": 8, "sigmoid": 12},
    **dict.fromkeys(("log", "tanh", "erf", "gelu", "gelu_erf"), 16),
}
"""The cycles that a function takes for a vector, where that is more than one."""
_ROW_WORK = 8
_SHORT_ROW = 4
_MANY_ROWS = 32
_STRIDED_COLUMNS = 64
"""How many columns of a strided operand stay in the cache while their rows are read."""
_LEAST_TURNED = 1 << 14
"""A transposition of fewer elements is not worth a kernel of its own."""
_TURN_WORK = 4
_LONG_SUM = 512
"""A sum of more terms than this, in each lane, is kept in float64."""
_ACCUMULATORS = 4
"""How many registers a reduction's vector takes, to hide the latency of its additions."""


def _vector_work(formula: Formula, lanes: int) -> int:
    loads = sum(lanes if x.step is None else x.step for x in formula.operands)
    return 1 + loads + sum(_COSTLY.get(term.function, 1) for term in formula.terms)


def _merged(step: Step) -> Step:
    """Returns an elementwise step with as few axes as may be, in the order of its result's."""
    if not (axes := merged_axes([step.result, *leaves(step.value)], step.result.order)):
        return step.viewed(lambda x: x.restrided([1], [0]))
    return step.viewed(lambda x: with_axes(x, axes))


def _with_long_columns(step: Step) -> Step:
    """Returns an elementwise step with a longer axis last, if its own is too short for vectors."""
    shape = step.result.shape
    longer = [axis for axis, extent in enumerate(shape) if extent >= 4 * _SHORT_ROW]
    if shape[-1] >= _SHORT_ROW or not longer:
        return step
    order = [*(axis for axis in range(len(shape)) if axis != longer[-1]), longer[-1]]
    return step.viewed(lambda x: x.transpose(order))


def _blocks(arguments: Arguments, rows: int, columns: int, work: int, most: int) -> int:
    """Adds the sizes of a sweep's blocks, which have `most` columns, and returns their number."""
    elements = block_size(rows * columns, work)
    width = min(most, ceil_div(elements, _STRIDED_COLUMNS) * _STRIDED_COLUMNS)
    height, column_blocks = ceil_div(elements, min(width, columns)), ceil_div(columns, width)
    arguments |= {"rows": rows, "rows.block": height, "columns": columns, "columns.block": width}
    arguments["column_blocks"] = column_blocks
    return ceil_div(rows, height) * column_blocks


def _turning_call(step: Step, register: int) -> Call | None:
    """Returns a call that transposes in registers, if the operands all run across the result."""
    y, operands = step.result, leaves(step.value)
    if y.size < _LEAST_TURNED or y.strides[-1] != 1 or len(step.stores()) > 1:
        return None
    first = lead(step.value)
    dense = (
        a for a, n in enumerate(y.shape[:-1]) if first and first.strides[a] == 1 and n >= register
    )
    if (axis := next(dense, None)) is None or any(x.strides[axis] not in (0, 1) for x in operands):
        return None
    if first is None or first.strides[-1] in (0, 1):
        return None
    order = [*(a for a in range(len(y.shape) - 1) if a != axis), len(y.shape) - 1, axis]
    (y, value), arguments = step.viewed(lambda x: x.transpose(order)), Arguments()
    (*_, lines, columns), levels = y.shape, (slice(-2), slice(-2, -1))
    rows, formula = math.prod(y.shape[:-2]), bind_formula(arguments, "x", value, y.shape, levels)
    result, together = bind_tensor(arguments, "y", y, levels[:1]), lanes_for(lines, register)
    is_woven = y.strides[-1] == lines and (lines == together or lines < register // 2)
    together = lines if is_woven else together
    work = y.size // register * (_vector_work(formula, register) + _TURN_WORK)
    height = min(lines, _STRIDED_COLUMNS)
    width = min(columns, ceil_div(block_size(y.size, work), height * register) * register)
    count = ceil_div(block_size(y.size, work), height * width)
    blocks = ceil_div(lines, height), ceil_div(columns, width)
    arguments |= {"rows": rows, "rows.block": count, "lines": lines, "lines.block": height}
    arguments |= {"columns": columns, "columns.block": width}
    arguments["line_blocks"], arguments["column_blocks"] = blocks
    kernel = Turn(together, register, formula, result, is_woven)
    return Call(kernel, arguments, ceil_div(rows, count) * math.prod(blocks), work)


def elementwise_call(step: Step, register: int) -> Call:
    """Returns the call for a step without a core, on vectors of up to `register` lanes."""
    step, arguments = _merged(step), Arguments()
    if call := _turning_call(step, register):
        return call
    step = _with_long_columns(step)
    rows, columns = math.prod(step.result.shape[:-1]), step.result.shape[-1]
    lanes, epilogue = lanes_for(columns, register), bind_epilogue(arguments, step, rows, columns)
    work = rows * (_ROW_WORK + ceil_div(columns, lanes) * _vector_work(epilogue.formula, lanes))
    is_strided = (
        rows > 1
        and work > TASK_WORK
        and any(x.step is None for x in (*epilogue.formula.operands, epilogue.result))
    )
    tasks = _blocks(arguments, rows, columns, work, _STRIDED_COLUMNS if is_strided else columns)
    return Call(Sweep(lanes, epilogue), arguments, tasks, work)


def reduction_call(step: Step, core: Reduction, register: int) -> Call:
    """Returns the call for a step whose core is a reduction."""
    shape, arguments = leaves(core.value)[0].shape, Arguments()
    levels = slice(core.row_axes), slice(core.row_axes, -1)
    rows, taps, columns = math.prod(shape[levels[0]]), math.prod(shape[levels[1]]), shape[-1]
    formula = bind_formula(arguments, "x", core.value, shape, levels)
    epilogue = bind_epilogue(arguments, step, rows, 1 if core.folds_columns else columns)
    # Long formulas have work enough to overlap, and would run out of registers.
    each = _vector_work(formula, register)
    lanes = lanes_for(columns, register * (_ACCUMULATORS if each < 12 else 2))
    if columns % lanes and columns < 4 * lanes and lanes > register:
        lanes //= 2
    shares = (
        not core.folds_columns
        and rows >= _MANY_ROWS
        and each < 12
        and any(x.varies == (False, True) for x in formula.operands)
    )
    if shares:
        lanes = min(lanes, register * 2)
    length = taps * (ceil_div(columns, lanes) if core.folds_columns else 1)
    is_long = length > _LONG_SUM and (core.combiner, core.dtype, core.group) == (
        "add",
        FLOAT32,
        None,
    )
    fold = Fold(formula, core.combiner, np.dtype(np.float64) if is_long else core.dtype)
    work = rows * (_ROW_WORK + taps * ceil_div(columns, min(lanes, register)) * each)
    arguments |= {"taps": taps, "taps.block": core.group or taps}
    if not core.folds_columns:
        tasks = _blocks(arguments, rows, columns, work, columns)
        rounds = None if core.group is None else bind_rounding(arguments, core.watch)
        return Call(
            Sweep(lanes, epilogue, fold, rounds, _ACCUMULATORS if shares else 1),
            arguments,
            tasks,
            work,
        )
    # A row of several taps of one register each is bound by the latency of its one sum.
    together = _ACCUMULATORS if lanes <= register and taps > 1 and rows >= _MANY_ROWS else 1
    height = ceil_div(block_size(rows, work), together) * together
    arguments |= {"rows": rows, "rows.block": height, "columns": columns}
    kernel = RowFold(lanes, epilogue, fold, columns % lanes > 0, columns < 2 * lanes, together)
    return Call(kernel, arguments, ceil_div(rows, height), work)


def update_call(step: Step, core: Update, register: int) -> Call:
    """Returns the call for a step that is an update."""
    y, x, (*tables, rows, columns) = step.result, core.updates, step.result.shape
    updates, levels = x.shape[-2], (slice(-2), slice(-2, -1))
    fits = x.shape == (*tables, updates, columns) and core.indices.shape == x.shape[:-1]
    require(fits, "the updates do not match their table")
    count, lanes = math.prod(tables), lanes_for(columns, register)
    work = count * updates * (_ROW_WORK + columns // lanes)
    arguments: Arguments = {"rows": rows, "columns": columns, "updates": updates}
    arguments |= {"tables": count, "tables.block": (height := block_size(count, work))}
    kernel = ReplaceRows(
        lanes,
        bind_tensor(arguments, "y", y, levels),
        bind_tensor(arguments, "indices", core.indices, [slice(-1)]),
        bind_tensor(arguments, "x", x, levels),
    )
    return Call(kernel, arguments, ceil_div(count, height), work)
