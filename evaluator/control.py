"""The ops with subgraphs, on the host."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Block, SSAValue

from ..dialects import host, onnx
from ..dialects.module import node_of
from ..dialects.onnx.types import dtype_of, shape_of
from ..target.dtypes import FLOAT32, Array
from .prepared import HostKernel, NodeError, PreparedBlock, Scope, positional, prepares


@prepares(host.RegionOp)
def _region(op: host.RegionOp) -> HostKernel:
    return PreparedBlock(op.body.block).run


@prepares(onnx.IfOp)
def _if(op: onnx.IfOp) -> HostKernel:
    then, otherwise = PreparedBlock(op.then_branch.block), PreparedBlock(op.else_branch.block)
    return lambda operands, scope: (then if operands[0].item() else otherwise).run((), scope)


@prepares(host.ExpectOp)
def _expect(op: host.ExpectOp) -> HostKernel:
    def run(operands: Sequence[Any], _: Scope) -> list[Any]:
        if (found := bool(operands[0].item())) != op.value.data:
            raise NodeError(f"{node_of(op)}: its condition is {found}, but {op.problem.data}")
        return []

    return run


def _yielded(block: Block) -> Sequence[SSAValue]:
    assert block.last_op is not None
    return block.last_op.operands


def _stack(items: Sequence[Array], item: SSAValue, axis: int = 0) -> Array:
    """Stacks the `items` of a scan output. With none, the type of `item` gives the shape."""
    if items:
        return np.stack(items, axis)
    shape = [0 if extent == DYNAMIC_INDEX else extent for extent in shape_of(item.type) or ()]
    return np.moveaxis(np.empty((0, *shape), dtype_of(item.type) or FLOAT32), 0, axis)


def _like_argument(value: Any, argument: SSAValue) -> Array:
    """Reshapes a loop's counter or condition to the rank that the body declares, 0 or 1."""
    return np.reshape(value, (1,) * len(shape_of(argument.type) or ()))


@prepares(onnx.LoopOp)
def _loop(op: onnx.LoopOp) -> HostKernel:
    body, carried = PreparedBlock(block := op.body.block), len(op.v_initial)
    scanned = _yielded(block)[1 + carried :]

    def run(operands: Sequence[Any], scope: Scope) -> list[Any]:
        limit, condition, *_ = *positional(op, operands), None, None
        state = operands[len(operands) - carried :]
        running = condition is None or bool(condition.item())
        trips: list[list[Any]] = []
        for trip in itertools.count() if limit is None else range(limit.item()):
            if not running:
                break
            header = map(_like_argument, (np.int64(trip), True), block.args)
            again, *results = body.run([*header, *state], scope)
            running = bool(again.item())
            state = results[:carried]
            trips.append(results[carried:])
        stacks = (_stack([trip[i] for trip in trips], item) for i, item in enumerate(scanned))
        return [*state, *stacks][: len(op.results)]

    return run


@prepares(onnx.ScanOp)
def _scan(op: onnx.ScanOp) -> HostKernel:
    body, settings = PreparedBlock(op.body.block), op.settings()
    carried = len(op.operands) - op.num_scan_inputs.data
    scanned = _yielded(op.body.block)[carried:]

    def axes_and_strides(side: str) -> Any:
        axes, backwards = (
            settings.get(f"scan_{side}_{name}") or itertools.repeat(0)
            for name in ("axes", "directions")
        )
        return zip(axes, (-1 if flag else 1 for flag in backwards), strict=False)

    def run(operands: Sequence[Any], scope: Scope) -> list[Any]:
        state = operands[:carried]
        inputs: list[Array] = [
            np.moveaxis(array, axis, 0)[::step]
            for array, (axis, step) in zip(
                operands[carried:], axes_and_strides("input"), strict=False
            )
        ]
        if len(lengths := {len(array) for array in inputs}) != 1:
            raise ValueError(f"the scanned inputs have different lengths: {sorted(lengths)}")
        trips: list[list[Any]] = []
        for trip in range(len(inputs[0])):
            results = body.run([*state, *(array[trip, ...] for array in inputs)], scope)
            state = results[:carried]
            trips.append(results[carried:])
        stacks = (
            _stack([trip[i] for trip in trips[::step]], item, axis)
            for i, (item, (axis, step)) in enumerate(
                zip(scanned, axes_and_strides("output"), strict=False)
            )
        )
        return [*state, *stacks]

    return run


@prepares(onnx.SequenceMapOp)
def _sequence_map(op: onnx.SequenceMapOp) -> HostKernel:
    body = PreparedBlock(op.body.block)

    def run(operands: Sequence[Any], scope: Scope) -> list[Any]:
        count = len(operands[0])
        columns: list[Any] = [v if isinstance(v, list) else [v] * count for v in operands]
        if any(len(column) != count for column in columns):
            raise ValueError("the sequences have different lengths")
        rows = [body.run(items, scope) for items in zip(*columns, strict=True)]
        return [[row[i] for row in rows] for i in range(len(op.results))]

    return run
