"""When each step runs, for the report and as a trace for Perfetto."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..analysis.cycles import WAIT, StepCost
from ..dialects.module import Node
from ..dialects.vertex import IpuCopyOp
from ..target import Target
from .copies import movement
from .text import Report

_PARTS = ("sync", "exchange", "compute")
"""The phases of a step, in their order."""
_STEPS, _TURNS = 0, 1
"""The two tracks of an IPU in a trace."""


def timeline(
    steps: Sequence[StepCost], numbers: Mapping[tuple[Node, int], int], target: Target
) -> list[dict[str, Any]]:
    """Returns the steps that take cycles, in order. `node` is an index into the report's nodes."""
    return [
        {
            "node": numbers[step.node, step.ipu(target.tiles)],
            "kind": step.kind,
            "ipu": int(step.ipu(target.tiles)),
            **{part: int(getattr(step, part)) for part in reversed(_PARTS)},
            "tiles": int(step.tiles),
            **({"moves": moves} if (moves := movement(step)) else {}),
        }
        for step in steps
        if step.cycles
    ]


def pipeline(steps: Sequence[StepCost]) -> list[dict[str, Any]]:
    """Returns the stretches of like turns of the program's pipeline, if it has one."""
    if (wait := next((step for step in steps if step.turns), None)) is None:
        return []
    inside = [step for step in steps if wait.op.is_ancestor(step.op)]
    before = next(n for n, step in enumerate(steps) if step is inside[0])
    copies = sum(step.cycles for step in inside if isinstance(step.op, IpuCopyOp))
    copy_cycles = copies // sum(each.length for each in wait.turns)
    now, stretches = sum(step.cycles for step in steps[:before]), list[dict[str, Any]]()
    for first, length, busy in wait.turns:
        cycles = int(max(busy) + copy_cycles)
        stretches.append(
            {
                "start": int(now),
                "first_turn": first,
                "turns": length,
                "cycles": cycles,
                "busy": busy,
            }
        )
        now += length * cycles
    return stretches


def trace(report: Report) -> dict[str, Any]:
    """Returns the report's timeline in the Trace Event format, with a process for each IPU."""
    microseconds = 1e6 / report["target"]["clock_hz"]

    def event(ipu: int, track: int, start: int, cycles: int, **fields: Any) -> dict[str, Any]:
        times = {"ts": start * microseconds, "dur": cycles * microseconds}
        return {"ph": "X", "pid": ipu, "tid": track, **times, **fields}

    events, now = list(_track_names(report)), 0
    for step in report["timeline"]:
        node = report["nodes"][step["node"]]
        details = {"op": node["op"], "step": step["kind"], "tiles": step["tiles"]}
        for part in (part for part in _PARTS if step[part]):
            fields = {"name": node["name"] or node["op"], "args": details | {"cycles": step[part]}}
            cat = WAIT if step["kind"] == WAIT else part
            events.append(event(step["ipu"], _STEPS, now, step[part], cat=cat, **fields))
            now += step[part]
    for each in report["pipeline"]:
        first, turns = each["first_turn"], each["turns"]
        name = f"turn {first}" if turns == 1 else f"turns {first} to {first + turns - 1}"
        for ipu, busy in enumerate(each["busy"]):
            if busy:
                cycles = (turns - 1) * each["cycles"] + busy
                fields = {"name": name, "cat": "pipeline", "args": {"cycles in a turn": busy}}
                events.append(event(ipu, _TURNS, each["start"], cycles, **fields))
    return {"traceEvents": events, "displayTimeUnit": "ns", "otherData": {"cycles": "estimated"}}


def _track_names(report: Report) -> Iterator[dict[str, Any]]:
    tracks = {_STEPS: "steps"} | ({_TURNS: "pipeline"} if report["pipeline"] else {})
    for ipu in range(len(report["ipus"]["each"])):
        process = {"ph": "M", "pid": ipu}
        yield process | {"name": "process_name", "args": {"name": f"IPU {ipu}"}}
        for track, name in tracks.items():
            yield process | {"name": "thread_name", "tid": track, "args": {"name": name}}
