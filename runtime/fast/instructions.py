"""The instructions that the fast run executes, and the control flow between lists of them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from xdsl.ir import Operation

from ...target.dtypes import INT32, Array
from ..common import error_at
from ..state import Cancelled

Registers: TypeAlias = list[Any]
"""The values of one run, by number. Most are arrays, and a register is None while it is unused."""
REGISTERS, HOST = 0, 1
"""Two reserved registers: the list of all registers, which control flow needs, and the host."""


class Instruction(NamedTuple):
    """A prepared function, with the registers of its arguments and of its results."""

    op: Operation
    function: Callable[..., Any]
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    """The registers of the results. Unless there is just one, the function returns a sequence."""
    frees: list[int]
    """The registers to clear afterwards, as nothing reads them again."""


def execute(instructions: Sequence[Instruction], registers: Registers) -> None:
    """Runs `instructions` in order. An error from bad data is raised with the name of its node."""
    host = registers[HOST]
    for op, function, reads, writes, frees in instructions:
        if host.is_cancelled:
            raise Cancelled
        try:
            result = function(*[registers[register] for register in reads])
        except IndexError as error:
            raise error_at(op, error) from None
        if len(writes) == 1:
            registers[writes[0]] = result
        else:
            for register, value in zip(writes, result, strict=True):
                registers[register] = value
        for register in frees:
            registers[register] = None


def copy(array: Array) -> Array:
    """Returns a copy of `array` that keeps its order in memory."""
    return array.copy("K")


def unwrap(results: Sequence[Array]) -> Array | Sequence[Array]:
    """Returns `results` in the form that an instruction's function must: a single one bare."""
    return results[0] if len(results) == 1 else results


class Body(NamedTuple):
    """The instructions of a region, and the registers of its arguments."""

    instructions: list[Instruction]
    arguments: list[int]

    def __call__(self, registers: Registers, values: Sequence[Array] = ()) -> list[Array]:
        """Runs the region, and returns what it yields.

        The region may overwrite `values`, and the caller may overwrite the results.
        """
        for register, value in zip(self.arguments, values, strict=True):
            registers[register] = value
        execute(self.instructions, registers)
        return registers[self.instructions[-1].writes[0]]


def loop(
    body: Body,
    iterations: range,
    conditional: bool,
    limited: bool,
    owned: Sequence[bool],
    registers: Registers,
    *initial: Array,
) -> Any:
    """Runs a `vertex.loop`. A `conditional` one stops once the first carried value is false.

    A `limited` one runs at most as often as its first value says. It may overwrite those of the
    `initial` values that are `owned`.
    """
    carried = [x if is_owned else copy(x) for x, is_owned in zip(initial, owned, strict=True)]
    for iteration in iterations[: max(int(initial[0]), 0) if limited else None]:
        if conditional and not carried[0]:
            break
        carried = body(registers, [np.array(iteration, INT32), *carried])
    return unwrap(carried)


def branch(then: Body, otherwise: Body, registers: Registers, condition: Array) -> Any:
    """Runs a `vertex.if`."""
    return unwrap((then if condition else otherwise)(registers))


def invoke(registers: Registers, body: Body, *arguments: Array) -> Any:
    """Runs a `vertex.call`, on copies of the arguments."""
    return unwrap(body(registers, list(map(copy, arguments))))
