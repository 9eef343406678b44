"""The figures of a vertex program, as plain JSON data. All cycle counts are estimates."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ..analysis.cycles import Step, estimate_cycles
from ..analysis.memory import MemoryUsage, memory_usage
from ..dialects.module import Node, target_of
from ..target import Target
from .host import host_ops, host_transfers

_LARGEST_LIVE = 10


def report_data(module: ModuleOp) -> dict[str, Any]:
    target, steps = target_of(module), estimate_cycles(module)
    by_node: dict[Node, list[Step]] = defaultdict(list)
    for step in steps:
        by_node[step.node].append(step)
    return {
        "target": asdict(target),
        "memory": _memory(memory_usage(module)),
        "cycles": {"total": _total_cycles(steps), **_cycles(steps), "estimated": True},
        "work": _work(steps, target),
        "nodes": [_node(node, its_steps) for node, its_steps in by_node.items()],
        "host_ops": host_ops(module),
        "host_transfers": host_transfers(module),
    }


def _memory(usage: MemoryUsage) -> dict[str, Any]:
    return {
        "fits": bool(usage.fits),
        "fullest_tile": int(usage.fullest_tile),
        "peak_tile_bytes": int(usage.peak_tile_bytes),
        "mean_tile_bytes": float(usage.tile_bytes.mean()),
        "peak_total_bytes": int(usage.peak_total_bytes),
        "bytes_by_tile": usage.tile_bytes.tolist(),
        "largest_live": [
            {
                "name": variable.node.name,
                "op": variable.node.op,
                "type": str(variable.spec),
                "tile_bytes": int(variable.tile_bytes),
                "permanent": bool(variable.permanent),
            }
            for variable in usage.largest_live[:_LARGEST_LIVE]
        ],
    }


def _cycles(steps: Sequence[Step]) -> dict[str, int]:
    parts = ("compute", "exchange", "sync")
    return {part: int(sum(getattr(step, part) for step in steps)) for part in parts}


def _total_cycles(steps: Sequence[Step]) -> int:
    return sum(_cycles(steps).values())


def _work(steps: Sequence[Step], target: Target) -> dict[str, Any]:
    macs = int(sum(step.macs for step in steps))
    weighted_tiles = int(sum(step.macs * step.tiles for step in steps))
    return {
        "macs": macs,
        "tile_use": weighted_tiles / (macs * target.tiles) if macs else None,
        "exchanged_bytes": int(sum(step.exchanged_bytes for step in steps)),
    }


def _node(node: Node, steps: Sequence[Step]) -> dict[str, Any]:
    # The tiles of a node are those of its main work, not of the copies and sums around it.
    main = max(steps, key=lambda step: (step.macs, step.compute, step.tiles))
    return {
        **node._asdict(),
        "cycles": _total_cycles(steps),
        **_cycles(steps),
        "tiles": int(main.tiles),
        "macs": int(sum(step.macs for step in steps)),
    }
