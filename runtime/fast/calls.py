"""What a fast run executes: calls on numbered slots, and the control flow between lists of them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from xdsl.ir import Operation

from ...target.dtypes import INT32, Array
from ..common import failure

Slots: TypeAlias = list[Any]


class Call(NamedTuple):
    op: Operation
    function: Callable[..., Any]
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    """With any number but one, the function returns a sequence."""
    frees: list[int]


def execute(calls: Sequence[Call], slots: Slots) -> None:
    for op, function, reads, writes, frees in calls:
        try:
            result = function(*[slots[slot] for slot in reads])
        except (IndexError, OverflowError) as error:
            raise failure(op, error) from None
        if len(writes) == 1:
            slots[writes[0]] = result
        else:
            for slot, value in zip(writes, result, strict=True):
                slots[slot] = value
        for slot in frees:
            slots[slot] = None


def copy(array: Array) -> Array:
    return array.copy("K")


def unwrap(results: Sequence[Array]) -> Array | Sequence[Array]:
    """Results as the function of a `Call` returns them."""
    return results[0] if len(results) == 1 else results


class Body(NamedTuple):
    calls: list[Call]
    arguments: list[int]

    def __call__(self, slots: Slots, values: Sequence[Array] = ()) -> list[Array]:
        """The body owns `values`, and the caller what it yields."""
        for slot, value in zip(self.arguments, values, strict=True):
            slots[slot] = value
        execute(self.calls, slots)
        return slots[self.calls[-1].writes[0]]


def loop(body: Body, iterations: range, conditional: bool, slots: Slots, *initial: Array) -> Any:
    carried = list(map(copy, initial))
    for iteration in iterations:
        if conditional and not carried[0]:
            break
        carried = body(slots, [np.array(iteration, INT32), *carried])
    return unwrap(carried)


def branch(then: Body, otherwise: Body, slots: Slots, condition: Array) -> Any:
    return unwrap((then if condition else otherwise)(slots))


def invoke(slots: Slots, body: Body, *arguments: Array) -> Any:
    return unwrap(body(slots, list(map(copy, arguments))))
