"""Checks what a user asks of a search, and makes a `Space` of it."""

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any, cast

from ...errors import InvalidInputError
from ..options import kinds
from ..options.declarations import DECLARATIONS, MAX_IPUS, Options
from .sizes import ALL_SIZES, MAX_SIZE
from .space import MICRO_BATCHES, SHARES, Point, Space
from .subject import LAYOUT, Keywords, Subject

BATCH = "batch"
_READ_ONCE = "loss", "weights"
KINDS: dict[str, kinds.Kind[Any]] = {BATCH: kinds.integer(1, MAX_SIZE)} | {
    name: option.kind
    for name, option in DECLARATIONS.items()
    if option.flag and not option.kind.repeats and name not in _READ_ONCE
}
"""What can be searched: the batch, and the options that have one plain value."""
_COUNTS = "ipus", "tensor_parallel", "replicas"
_MAX_VARIANTS = 64


def _checked(label: str, kind: kinds.Kind[Any], value: Any) -> Any:
    try:
        return kind.check(value)
    except ValueError as error:
        raise InvalidInputError(f"{label}: {error}") from None


def check_seconds(name: str, value: Any) -> float:
    """Returns a limit in seconds, which is infinite for None."""
    if value is None:
        return math.inf
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not float(value) > 0:
        raise InvalidInputError(f"{name}: expected a positive number of seconds, not {value!r}")
    return float(value)


def check_max_ipus(value: Any) -> int | None:
    kind = kinds.integer(1, MAX_IPUS)
    return None if value is None else _checked("max_ipus (--max-ipus)", kind, value)


def check_given(options: Mapping[str, Any]) -> Keywords:
    """Returns the options that are not None, once their names and those of `LAYOUT` are checked."""
    Options.of(dict.fromkeys(options))
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() & {*LAYOUT, "cut", "checkpoints"}:
        given[name] = _checked(str(DECLARATIONS[name]), DECLARATIONS[name].kind, given[name])
    return given


def check_search(search: Any, given: Mapping[str, Any]) -> dict[str, list[Any] | None]:
    """Returns the values to try for each name in `search`. None leaves them to the planner."""
    if isinstance(search, str | bytes) or not isinstance(search, Iterable | None):
        example = '{"precision": ["float32", "float16"]}'
        raise InvalidInputError(f"search: expected something like {example}, not {search!r}")
    asked = cast(Any, search or {})
    listed: dict[str, list[Any] | None] = {}
    for name, values in asked.items() if hasattr(asked, "items") else ((x, None) for x in asked):
        if not isinstance(name, str) or name not in KINDS:
            raise InvalidInputError(f"search: cannot search {name!r}, only {', '.join(KINDS)}")
        if name in given:
            raise InvalidInputError(f"search: {name} is also given a value; leave one of them out")
        is_planned = values is None and name in (BATCH, *LAYOUT)
        listed[name] = None if is_planned else _values(name, values)
    if math.prod(len(x or [1]) for name, x in listed.items() if _is_variant(name)) > _MAX_VARIANTS:
        raise InvalidInputError(f"search: the options have over {_MAX_VARIANTS} combinations")
    return listed


def _values(name: str, values: Any) -> list[Any]:
    kind, label = KINDS[name], f"search: {name}"
    if values is None and kind.metavar is None:
        return [False, True]
    if values is None or isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InvalidInputError(f"{label}: expected a list of the values to try, not {values!r}")
    if not (found := [x for x, _ in zip(cast(Any, values), range(4097), strict=False)]):
        raise InvalidInputError(f"{label}: expected at least one value")
    if len(found) > 4096:
        raise InvalidInputError(f"{label}: expected at most 4,096 values")
    default = DECLARATIONS[name].default if name in DECLARATIONS else None
    checked = [default if x is None and name != BATCH else _checked(label, kind, x) for x in found]
    # A chip or an optimizer stays as the user wrote it, which is how a command names it.
    values = found if _is_variant(name) else checked
    return [value for at, value in enumerate(values) if checked.index(checked[at]) == at]


def _is_variant(name: str) -> bool:
    return name not in (BATCH, *LAYOUT)


def variants_of(listed: Mapping[str, list[Any] | None]) -> list[Keywords]:
    """Returns each combination of the listed options that the planner knows nothing about."""
    others = {name: values for name, values in listed.items() if values and _is_variant(name)}
    return [dict(zip(others, values, strict=True)) for values in product(*others.values())]


class Request:
    """The space of a search, and the keywords that each of its points stands for."""

    def __init__(
        self,
        subject: Subject,
        listed: Mapping[str, list[Any] | None],
        max_ipus: int | None,
        max_latency: float,
    ) -> None:
        self.subject, self._variants = subject, variants_of(listed)
        given = subject.given
        trains = any(name in given or name in listed for name in ("loss", "optimizer"))
        self._sets_batch = BATCH in listed or subject.is_batch_open()
        if self._sets_batch:
            subject.with_batch(1)  # which raises if there is none to search
        settled = {x for x in LAYOUT if DECLARATIONS[x].phase in subject.phases_done}
        settled |= {*subject.refuses, *(() if trains else ["recompute"])}
        for name in settled & listed.keys():
            raise InvalidInputError(f"search: {DECLARATIONS[name]} cannot apply to this model")
        settled |= {"recompute"} if given.get("checkpoints") else set()
        values: dict[str, Sequence[Any]] = {
            "micro_batches": MICRO_BATCHES[1:] if given.get("io_tiles") else MICRO_BATCHES,
            "recompute": (False, True),
            "memory_share": SHARES,
        }
        values |= {name: [DECLARATIONS[name].default] for name in settled}
        values |= {"ipus": [len(given["cut"]) + 1]} if given.get("cut") else {}
        values |= {name: [given[name]] for name in LAYOUT if name in given}
        values |= {name: x for name in LAYOUT if (x := listed.get(name))}
        values |= {name: sorted(values[name]) for name in _COUNTS if name in values}
        least, most = (math.prod(values.get(x, [1])[end] for x in _COUNTS) for end in (0, -1))
        if max_ipus is not None and least > max_ipus:
            raise InvalidInputError(f"the options take {least} IPUs, and max_ipus is {max_ipus}")
        self._chosen = [x for x in LAYOUT if x not in given and x not in settled]
        self.space = Space(
            max_ipus or most,
            max_latency,
            trains,
            len(self._variants),
            sorted(listed.get(BATCH) or ()) or (ALL_SIZES if self._sets_batch else [1]),
            may_leave_recompute="recompute" in self._chosen and not listed.get("recompute"),
            **values,
        )

    def settings(self, point: Point) -> Keywords:
        """Returns what the search chose at a point. Of `LAYOUT`, defaults are left out."""
        layout = point.line._asdict() | {"micro_batches": point.micro_batches}
        return {
            **({BATCH: point.batch} if self._sets_batch else {}),
            **self._variants[point.line.variant],
            **{x: layout[x] for x in self._chosen if layout[x] != DECLARATIONS[x].default},
        }

    def keywords(self, point: Point) -> Keywords:
        """Returns all the keywords with which to compile a point."""
        settings = self.settings(point)
        sized = self.subject.with_batch(settings.pop(BATCH)) if BATCH in settings else {}
        # An option such as `float32_nodes` is for the searched precisions that it can apply to.
        unused = [name for name, x in settings.items() if x in (None, DECLARATIONS[name].default)]
        idle = {name for name, option in DECLARATIONS.items() if option.needs in unused}
        keywords = self.subject.given | sized | settings
        return {name: value for name, value in keywords.items() if name not in idle}
