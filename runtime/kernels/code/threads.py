"""The kernels with which threads share the tasks of a table of calls.

The *leader* walks the table. For each call it deals every thread a range of tasks, does its own,
takes what the others have not begun, and waits for the rest. *Helpers* only take tasks. So a helper
that is late or absent costs time and nothing else, and no result depends on who ran a task.
"""

from dataclasses import dataclass
from enum import IntEnum

from ....target.dtypes import BOOL, INT64
from .builder import Builder, Pointer, Value, Variable
from .machine import Kernel

LINE = 16
"""The int64s that are kept apart, so that no two shared words lie in one line of the cache."""
_HALF_BITS = 32
_SPINS = 64
"""How often a waiting thread pauses before it offers its CPU to others."""
_LINGER = 1000 * _SPINS
"""How often an idle helper pauses before it leaves, which takes a few milliseconds."""


class Record(IntEnum):
    """The int64s that start a call in the table. The kernel's arguments follow."""

    SIZE = 0
    KERNEL = 1
    FIRST_TASK = 2
    TASKS = 3
    CONDITION = 4
    """The address of a bool that must be true for the call to be made, or 0."""
    ARGUMENTS = 5


class Board(IntEnum):
    """The int64s that the threads share."""

    THREADS = 0
    YIELD = 1
    """The address of the system's function that gives up the CPU."""
    BUSY = 2
    """Whether a leader is at work, and so the helpers should stay."""
    FIRST_CALL = 3
    END_OF_CALLS = 4
    CALL = LINE
    DONE = 2 * LINE
    RANGES = 3 * LINE
    """From here on, a line for each thread, whose first word holds the ends of its tasks."""


def _board(b: Builder) -> Pointer:
    return Pointer(b, "%arguments", INT64)


def _wait(b: Builder, spins: Variable) -> None:
    b.pause()
    spins.value += 1
    with b.when((spins.value & _SPINS - 1).equals(0)):
        b.call(_board(b)[Board.YIELD])


def _run(b: Builder, call: Pointer, task: Value) -> None:
    b.call(call[Record.KERNEL], call + Record.ARGUMENTS, call[Record.FIRST_TASK] + task)


def _take_tasks(b: Builder, thread: Value) -> None:
    """Runs tasks until none is left: the thread's own from the front, then others' from the back.

    A call cannot end while a task of it is claimed, so only then is the board's call read.
    """
    board, done = _board(b), Variable(b.constant(0))
    threads = (board + Board.THREADS).acquire()
    for turn in b.range(0, threads):
        tasks = board + (divmod(thread + turn, threads)[1] * LINE + Board.RANGES)
        with b.repeat() as again:
            ends = tasks.acquire()
            start, stop = ends >> _HALF_BITS, ends & (1 << _HALF_BITS) - 1
            again.value = start < stop
            with b.when(start < stop):
                is_own = turn.equals(0)
                rest = is_own.select(ends + (1 << _HALF_BITS), ends - 1)
                with b.when(tasks.replace_atomically(ends, rest)):
                    _run(b, b.pointer(board[Board.CALL]), is_own.select(start, stop - 1))
                    done.value += 1
    with b.when(done.value > 0):
        (board + Board.DONE).add_atomically(done.value)


@dataclass(frozen=True)
class Lead(Kernel):
    """Makes the board's calls in order. Its arguments are the board."""

    def emit(self, b: Builder) -> None:
        board = _board(b)
        address, threads = Variable(board[Board.FIRST_CALL]), board[Board.THREADS]
        with b.repeat() as again:
            call = b.pointer(address.value)
            tasks, condition = Variable(call[Record.TASKS]), call[Record.CONDITION]
            with b.when(condition > 0):
                tasks.value = b.pointer(condition, BOOL)[0].select(tasks.value, 0)
            with b.when(tasks.value.equals(1)):
                _run(b, call, b.constant(0))
            with b.when(tasks.value > 1):
                board.store(Board.CALL, address.value)
                self._share(b, tasks.value, threads)
            address.value += call[Record.SIZE] * INT64.itemsize
            again.value = address.value < board[Board.END_OF_CALLS]

    def _share(self, b: Builder, tasks: Value, threads: Value) -> None:
        board, spins = _board(b), Variable(b.constant(0))
        (board + Board.DONE).release(0)
        for thread in b.range(0, threads):
            start, stop = (divmod(tasks * (thread + n), threads)[0] for n in (0, 1))
            (board + (thread * LINE + Board.RANGES)).release(start << _HALF_BITS | stop)
        _take_tasks(b, b.constant(0))
        with b.repeat() as again:
            again.value = (board + Board.DONE).acquire() < tasks
            with b.when(again.value):
                _wait(b, spins)


@dataclass(frozen=True)
class Help(Kernel):
    """Takes tasks as the thread `b.task`, until it has not been wanted for a while."""

    def emit(self, b: Builder) -> None:
        board, spins = _board(b), Variable(b.constant(0))
        with b.repeat() as again:
            is_wanted = b.task < (board + Board.THREADS).acquire()
            with b.when(is_wanted & ((board + Board.BUSY).acquire() > 0)):
                _take_tasks(b, b.task)
                spins.value &= _SPINS - 1
            _wait(b, spins)
            again.value = spins.value < _LINGER
