"""Decides when a training step that leaves `recompute` open recomputes, and how much."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp

from ..analysis.memory import MemoryUsage
from ..analysis.schedule import Dependencies, plan_schedule
from ..dialects.module import Node, target_of
from ..dialects.origins import SEGMENT
from .options.declarations import Options
from .pipeline.edits import Slot
from .prefixes import Prefix
from .running import Task

_FIRST_BUDGET = 0.6
"""The share of the memory beside the weights that tensors get first. The rest is for temporaries,
padding and gaps."""
_MAX_TIGHTENINGS = 2
"""After this many smaller budgets comes the lowest peak."""


class Recomputing:
    """The tasks of each attempt to fit, in which `ipu-recompute` gets an ever smaller budget."""

    def __init__(
        self, tasks: Sequence[Task], prefix: Prefix, options: Options, weight_bytes: int
    ) -> None:
        start = prefix.module
        target = target_of(start)
        self._tasks, self._prefix, self._loss = tasks, prefix, options.loss or ""
        self._lowest: int | None = None
        self._room = options.ipus * target.tiles * target.data_bytes - weight_bytes
        self._budgets: list[int] = []
        self._is_open = (
            options.recompute is None
            and not options.checkpoints
            and not any(SEGMENT in op.attributes for op in start.ops)
            and self._room > 0
            and options.loss is not None
            and any(map(_is_standard_recompute, tasks))
        )
        if self._is_open and options.loss and _keeps_more_than(self._room, start, options.loss):
            self._add(int(_FIRST_BUDGET * self._room))

    @property
    def tasks(self) -> Sequence[Task]:
        """The tasks of the next attempt."""
        if not self._budgets:
            return self._tasks
        from ..passes.ipu.recompute import IpuRecompute  # passes are imported at their first use

        given = IpuRecompute(recompute=True, budget=self._budgets[-1])
        return [
            replace(task, given=given)
            if isinstance(task, Slot) and _is_standard_recompute(task)
            else task
            for task in self._tasks
        ]

    def tighten(self, usage: MemoryUsage, is_last: bool, is_hopeless: bool = False) -> bool:
        """Lowers the budget after an overflow that a smaller memory share will not cure.

        `is_last` says that no smaller share is left to try, and `is_hopeless` that none could help.
        Returns whether the budget changed.
        """
        if not self._is_open or self._budgets[-1:] == [0]:
            return False
        excess = usage.peak_tile_bytes - usage.target.tile_bytes
        if not (is_last or is_hopeless) and excess < _most_bytes_of_one_node(usage):
            return False
        if is_last or len(self._budgets) > _MAX_TIGHTENINGS:
            budget = 0
        elif self._budgets:
            budget = self._budgets[-1] - excess * len(usage.tile_bytes)
        else:
            budget = int(_FIRST_BUDGET * self._room)
        self._add(budget)
        return True

    def _add(self, budget: int) -> None:
        """Sets the bytes that the next attempt's activations may take.

        A budget below the lowest peak of any plan becomes 0. That asks for the lowest peak, and so
        is the last to be tried.
        """
        from ..passes.ipu.recompute import lowest_peak

        if budget > 0 and self._lowest is None:
            self._lowest = lowest_peak(self._prefix.module, self._loss)
        self._budgets.append(budget if budget > (self._lowest or 0) else 0)


def _is_standard_recompute(task: Task) -> bool:
    return isinstance(task, Slot) and task.name == "ipu-recompute" and task.given is None


def _keeps_more_than(room: int, module: ModuleOp, loss: str) -> bool:
    """Whether the tensors that the backward pass waits for overflow, in the best order too."""
    from ..passes.ipu.recompute import bytes_kept_for_backward

    if bytes_kept_for_backward(module, loss) <= room:
        return False
    graph = Dependencies(module.body.block)
    return graph.peak([graph.number[op] for op in plan_schedule(module.body.block)]) > room


def _most_bytes_of_one_node(usage: MemoryUsage) -> int:
    """A bound on what a smaller memory share can free on the fullest tile: one op's temporaries."""
    by_node: Counter[Node] = Counter()
    for variable in usage.largest_live:
        by_node[variable.made_by] += 0 if variable.permanent else variable.tile_bytes
    return max(by_node.values(), default=0)
