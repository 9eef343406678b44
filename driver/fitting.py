"""The search for settings with which a program fits in tile memory.

`first_fit` tries choices in turn. The choices are a smaller share of memory for temporaries and a
smaller budget for activations, then more IPUs to advise, and for a generator a shorter chunk.
"""

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar, cast

from xdsl.dialects.builtin import ModuleOp

from ..analysis.memory import MemoryUsage, least_tile_bytes, memory_usage
from ..dialects.entries import entry_name, programs_of
from ..dialects.ipu import ConstantOp, ParameterOp
from ..dialects.module import ipu_of
from ..errors import OutOfMemoryError
from ..report.data import report_data
from ..report.text import explain_overflow
from .options.declarations import MAX_IPUS, MAX_SLICES, Options
from .pipeline.edits import Slot
from .pipeline.phases import PHASES, Hook, no_hook
from .pipeline.standard import RETRY_START
from .prefixes import Prefix, Prefixes
from .recomputing import Recomputing
from .running import Task, options_received
from .snapshots import Snapshots

_MAX_RETRIES = 4
_SHARE_FACTOR = 0.5
"""Each retry multiplies the memory share by this."""
_ATTEMPTS_FOR_ADVICE = 3
"""More IPUs are tried only while the refused model has been compiled fewer times than this."""
_UNEVENNESS = 1.15
"""How much more than its share the fullest IPU of a cut is taken to hold."""


_Choice = TypeVar("_Choice")
_Result = TypeVar("_Result")
_Error = TypeVar("_Error", bound=OutOfMemoryError)


def first_fit(
    choices: Iterable[_Choice], build: Callable[[_Choice], _Result], failures: list[_Error]
) -> _Result | None:
    """Returns what `build` makes of the first choice that fits, or None if none does.

    Each `OutOfMemoryError` is added to `failures`, where lazy `choices` can learn from it.
    """
    for choice in choices:
        try:
            return build(choice)
        except OutOfMemoryError as error:
            failures.append(cast(_Error, error.with_traceback(None)))
    return None


class _Overflow(OutOfMemoryError):
    """A compiled program that does not fit. Only the nearest of them is worth a report."""

    def __init__(self, module: ModuleOp, usage: MemoryUsage) -> None:
        super().__init__("the program does not fit")
        self.module, self.usage, self.entry = module, usage, entry_name(module)


class _Setting(NamedTuple):
    """The tasks and the options of one attempt."""

    tasks: Sequence[Task]
    options: Options
    leaner: Mapping[str, Options]
    """The options of each program that has overflowed, by its `entry_name`."""


def retry_start(tasks: Sequence[Task]) -> int:
    """Returns the position of the first task that each attempt to fit must run again.

    That is where the pipeline says, unless a user's pass before it takes an option that changes.
    """
    groups = [group.name for phase in PHASES for group in phase.groups]
    retried = groups[groups.index(RETRY_START) :]
    for number, task in enumerate(tasks):
        is_own = _is_own_use(task, "memory_share") or _is_own_use(task, "ipus")
        if is_own or (isinstance(task, Slot) and task.group in retried):
            return number
    return len(tasks)


def fit(
    prefixes: Prefixes,
    tasks: Sequence[Task],
    prefix: Prefix,
    options: Options,
    hook: Hook,
    advises: bool,
) -> Snapshots:
    """Runs the tasks after `prefix` until a result fits, and returns its snapshots.

    If none does, it raises `OutOfMemoryError` with the report of the nearest. With `advises`, that
    says how many IPUs would do.
    """
    failures: list[_Overflow] = []
    attempt = partial(_attempt, prefixes, prefix)
    settings = _leaner_settings(tasks, prefix, options, failures)
    if (snapshots := first_fit(settings, partial(attempt, hook), failures)) is not None:
        return snapshots
    of_last = (failure for failure in failures if failure.entry == failures[-1].entry)
    nearest = min(of_last, key=lambda failure: failure.usage.peak_tile_bytes)
    report, left = report_data(nearest.module), max(_ATTEMPTS_FOR_ADVICE - len(failures), 0)

    def tried(more: Options) -> Options:
        attempt(no_hook, next(_leaner_settings(tasks, prefix, more, [])))
        return more

    larger = islice(_with_more_ipus(tasks, prefix, options, nearest.usage), left if advises else 0)
    if more := first_fit(larger, tried, failures):
        report["ipus_needed"] = count = more.ipus * more.tensor_parallel
        split = f"tensor_parallel={more.tensor_parallel} (--tensor-parallel) and "
        report["advice"].insert(
            0,
            f"It fits on {count} IPUs: use {split * (more.tensor_parallel > 1)}ipus={more.ipus} "
            f"(--ipus). That was tried with memory_share={more.memory_share:g}.",
        )
    raise OutOfMemoryError(explain_overflow(report), report)


def _attempt(prefixes: Prefixes, prefix: Prefix, hook: Hook, setting: _Setting) -> Snapshots:
    """Compiles onward from `prefix`, and returns the snapshots by phase if the result fits."""
    tasks, options, leaner = setting
    module, snapshots = prefixes.finish(prefix, tasks, options, hook, leaner)
    for program in programs_of(module):
        if not (usage := memory_usage(program)).fits:
            raise _Overflow(program, usage)
    return snapshots


def _leaner_settings(
    tasks: Sequence[Task], start: Prefix, options: Options, failures: Sequence[_Overflow]
) -> Iterator[_Setting]:
    """Yields the user's settings, and after each failure some that should need less memory.

    The share for temporaries is halved, as from 0.6 to 0.3 and 0.15, until that stops helping. A
    training step also recomputes more of its activations, if the options leave that open. Of
    several entry points, only the one that overflowed gets less room, so the others stay as quick.
    """
    peaks_of, leaner = defaultdict[str, list[int]](list), dict[str, Options]()
    moderate_share = options.memory_share * _SHARE_FACTOR**2  # below it, plans get much slower
    recomputing = Recomputing(tasks, start, options, _weight_bytes(start.module, options))
    # The share also decides the pieces of remote weights, and whatever a user's pass makes of it.
    has_bound = not options.remote_weights and not any(
        _is_own_use(task, "memory_share") for task in tasks
    )
    while True:
        yield _Setting(recomputing.tasks, options, leaner)
        module, usage, entry = failures[-1].module, failures[-1].usage, failures[-1].entry
        peaks, share = peaks_of[entry], leaner.get(entry, options).memory_share
        peaks.append(usage.peak_tile_bytes)
        # One halving may leave every plan as it was, so only two show that it does not help.
        has_stalled = len(peaks) > 2 and min(peaks[-2:]) >= min(peaks[:-2])
        # Halving the share again frees at most half of what it allows.
        is_spent = len(peaks) > 2 and peaks[-1] > (1 + share / 2) * usage.target.tile_bytes
        is_last = not tasks or has_stalled or is_spent or len(peaks) > _MAX_RETRIES
        is_hopeless = has_bound and least_tile_bytes(module) > usage.target.data_bytes
        share *= _SHARE_FACTOR
        if recomputing.tighten(usage, is_last, is_hopeless):
            peaks.clear()
            share = max(share, moderate_share)
        elif is_last or is_hopeless:
            return
        leaner[entry] = replace(options, memory_share=share)
        if options.explain_inplace:
            print("inplace: that did not fit; the lines below replace those above", file=sys.stderr)


def _is_own_use(task: Task, option: str) -> bool:
    """Whether the task is a user's pass that receives `option`."""
    return isinstance(task, Slot) and task.given is not None and option in options_received(task)


def _with_more_ipus(
    tasks: Sequence[Task], start: Prefix, options: Options, usage: MemoryUsage
) -> Iterator[Options]:
    """Yields options with ever more IPUs, from the number that should hold what overflowed."""
    received = {x for task in tasks if isinstance(task, Slot) for x in options_received(task)}
    finer = _likely_slices(usage) if "tensor_parallel" in received else 1
    likely = _likely_ipus(usage, finer, trains=options.loss is not None)
    slices = options.tensor_parallel * finer
    if "ipus" not in received or not likely or slices > MAX_SLICES:
        return
    if options.cut or any(map(ipu_of, start.module.walk())):
        return
    least = max(likely, options.ipus + 1) if finer == 1 else likely
    for number, count in enumerate(range(least, MAX_IPUS + 1), 1):
        more = replace(options, ipus=count, tensor_parallel=slices, explain_inplace=False)
        yield replace(more, memory_share=options.memory_share * _SHARE_FACTOR**number)


def _likely_slices(usage: MemoryUsage) -> int:
    """Into how many parts the weights should be divided, as no cut can divide one.

    If a weight exceeds an IPU, each part of it is to take at most half of one.
    """
    capacity = usage.target.tiles * usage.target.data_bytes
    largest = max((x.total_bytes for x in usage.live_at_peak if x.permanent), default=0)
    return 1 if largest <= capacity else 2 ** math.ceil(math.log2(2 * largest / capacity))


def _likely_ipus(usage: MemoryUsage, slices: int, trains: bool) -> int | None:
    """How many IPUs should hold one of `slices` of what overflowed, or None if a cut cannot help.

    A cut divides the weights. It divides the activations only if a backward pass keeps them.
    """
    capacity = usage.target.tiles * usage.target.data_bytes * slices
    if any(variable.total_bytes > capacity for variable in usage.live_at_peak):
        return None
    fullest = (usage.peak_tile_bytes - usage.target.reserved_bytes) * usage.target.tiles
    passing = usage.peak_total_bytes - usage.always_live_bytes
    if trains:
        held = fullest * usage.ipus if slices == 1 else usage.peak_total_bytes
        return math.ceil(_UNEVENNESS * held / capacity)
    if passing >= capacity:
        return None
    return math.ceil(_UNEVENNESS * usage.always_live_bytes / (capacity - passing))


def _weight_bytes(module: ModuleOp, options: Options) -> int:
    """The bytes that the weights take on the tiles.

    A constant splat takes none. A parameter takes its full size, even if it starts as a splat.
    """
    if options.remote_weights:
        return 0
    specs = (
        op.value.data.spec
        for op in module.walk()
        if isinstance(op, ParameterOp)
        or (isinstance(op, ConstantOp) and not op.value.data.is_splat)
    )
    return sum(math.prod(shape) * dtype.itemsize for shape, dtype in specs)
