"""The figures of a vertex program, as plain JSON data. All cycle counts are estimates."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence, Sized
from dataclasses import asdict
from typing import Any

from xdsl.dialects.builtin import ModuleOp, TensorType

from ..analysis.code import CodeBytes, estimate_code
from ..analysis.cycles import StepCost, estimate_cycles
from ..analysis.memory import LiveVariable, MemoryUsage, memory_usage
from ..analysis.verdict import MARGIN, cautious_tile_bytes, verdict_of
from ..codelets.conv.amp import peak_macs
from ..codelets.conv.base import ConvPartial
from ..codelets.packed_product import PackedProduct
from ..dialects import host, vertex
from ..dialects.batch import batch_of, micro_batches_of
from ..dialects.entries import entries_of, entry_name
from ..dialects.guesses import has_weights
from ..dialects.module import Node, chip_of, io_tiles_of, node_of, replicas_of, slices_of
from ..dialects.narrowing import FLOAT32_NODES
from ..dialects.ports import ports_with
from ..dialects.state import state_of
from ..dialects.training import RECOMPUTED_NODES, recorded_names
from ..dialects.vertex import layout_of
from ..target import Target
from ..target.dtypes import Array
from .advice import advice
from .copies import copies, maker, named
from .host import host_ops, host_transfers, transfer_seconds
from .ipus import ipu_figures
from .timeline import pipeline, timeline
from .trust import trust

_MAX_LARGEST_LIVE = 10
_MAX_LIVE_AT_PEAK = 30


def report_data(module: ModuleOp) -> dict[str, Any]:
    """Returns the report of an allocated vertex program. See docs/reference/report-data.md.

    For a module with entry points it is the report of the first, with a summary of each.
    """
    if entries := entries_of(module):
        reports = list(map(report_data, entries))
        return reports[0] | {"entries": list(map(_entry, reports))}
    target, steps = chip_of(module), estimate_cycles(module)
    by_node: dict[tuple[Node, int], list[StepCost]] = defaultdict(list)
    for step in steps:
        by_node[step.node, step.ipu(target.tiles)].append(step.own)
    usage, transfers, batch = memory_usage(module), host_transfers(module), _batch(module)
    samples = batch * replicas_of(module) * (micro_batches_of(module) or 1)
    code, on_host = estimate_code(module), host_ops(module)
    cautious = cautious_tile_bytes(usage, code.total)
    held = _state_bytes(module)
    numbers = {key: number for number, key in enumerate(by_node)}
    ipus = ipu_figures(steps, usage, samples, cautious, held, numbers)
    nodes = [_node(*key, its_steps) for key, its_steps in by_node.items()]
    return {
        "target": asdict(target),
        **({"entry": name} if (name := entry_name(module)) else {}),
        "replicas": replicas_of(module),
        "tensor_parallel": slices_of(module),
        "micro_batches": micro_batches_of(module),
        "io_tiles": io_tiles_of(module),
        "rebatched_inputs": sorted(ports_with(module, "rebatched")),
        "recomputed_nodes": sorted(recorded_names(module, RECOMPUTED_NODES)),
        "uncounted_loops": _uncounted_loops(module),
        "float32_nodes": sorted(recorded_names(module, FLOAT32_NODES)),
        "guessed_weights": not has_weights(module),
        "trained": _trained(module),
        "memory": _memory(usage, code, cautious) | {"state_bytes": sum(held.values())},
        "cycles": {"total": _total_cycles(steps), **_cycles(steps), "estimated": True},
        "trust": trust(steps),
        "time": _time(steps, samples, transfers, module, on_host),
        "ipus": ipus,
        "work": _work(steps, target, len(ipus["each"])),
        "nodes": nodes,
        "ops": _ops(nodes),
        "timeline": timeline(steps, numbers, target),
        "pipeline": pipeline(steps),
        "copies": copies(steps, target.tiles),
        "host_ops": on_host,
        "host_transfers": transfers,
        "advice": advice(module, usage, batch),
    }


def _entry(report: dict[str, Any]) -> dict[str, Any]:
    keys = "verdict", "peak_tile_bytes", "cautious_tile_bytes", "bytes_by_tile"
    fit = {key: report["memory"][key] for key in keys}
    return {"name": report["entry"], **fit, "cycles": report["cycles"]["total"]}


def _memory(usage: MemoryUsage, code: CodeBytes, cautious: Array) -> dict[str, Any]:
    capacity, fullest = usage.target.tile_bytes, usage.fullest_tile
    return {
        "fits": bool(usage.fits),
        "verdict": verdict_of(usage.tile_bytes, cautious, capacity),
        "excess_bytes": max(usage.peak_tile_bytes - capacity, 0),
        "tiles_over": int((usage.tile_bytes > capacity).sum()),
        "code_bytes": int(code.total[fullest]),
        "code": {kind: int(each[fullest]) for kind, each in code._asdict().items()},
        "margin": MARGIN,
        "cautious_tile_bytes": int(cautious.max()),
        "fullest_tile": int(usage.fullest_tile),
        "peak_tile_bytes": int(usage.peak_tile_bytes),
        "mean_tile_bytes": float(usage.tile_bytes.mean()),
        "peak_total_bytes": int(usage.peak_total_bytes),
        "bytes_by_tile": usage.tile_bytes.tolist(),
        "largest_live": list(map(_variable, usage.largest_live[:_MAX_LARGEST_LIVE])),
        "always_live_bytes": usage.always_live_bytes,
        "live_by_step": [
            {**named(node_of(op)), "bytes": size}
            for op, size in zip(usage.steps, usage.live_bytes.tolist(), strict=True)
            if not (isinstance(op, vertex.VertexOp) and op.is_permanent)
        ],
        "live_at_peak": list(map(_variable, usage.live_at_peak[:_MAX_LIVE_AT_PEAK])),
    }


def _state_bytes(module: ModuleOp) -> Counter[int]:
    """Returns the bytes of state on each IPU."""
    state, held = state_of(module), (op for op in module.ops if isinstance(op, vertex.ParameterOp))
    sizes, tiles = Counter[int](), chip_of(module).tiles
    for layout in (layout_of(op.result) for op in held if op.tensor.data in state):
        sizes[layout.tile_span[0] // tiles] += layout.tile_bytes * layout.tile_count
    return sizes


def _uncounted_loops(module: ModuleOp) -> list[str]:
    """Returns the nodes of the loops whose length only a run shows. Each is charged once."""
    loops = (op for op in module.walk() if isinstance(op, vertex.LoopOp) and op.count is None)
    return list(dict.fromkeys(node.name or node.op for node in map(node_of, loops)))


def _trained(module: ModuleOp) -> list[str]:
    """Returns the names of the weights that an optimizer steps."""
    if not (own := ports_with(module, "optimizer_state")):
        return []
    parameters = (op for op in module.ops if isinstance(op, vertex.ParameterOp))
    assigned = {op.tensor.data for op in parameters if op.is_assigned}
    return sorted(assigned.difference(own, ports_with(module, "untrained"), state_of(module)))


def _variable(variable: LiveVariable) -> dict[str, Any]:
    return {
        **named(variable.node),
        "type": str(variable.spec),
        "tile_bytes": int(variable.tile_bytes),
        "bytes": int(variable.total_bytes),
        "permanent": bool(variable.permanent),
    }


def _batch(module: ModuleOp) -> int:
    """Returns a rebatched module's batch, or the first extent of all inputs but scalars, or 1."""
    if batch := batch_of(module):
        return batch
    shapes = [op.spec.shape for op in module.ops if isinstance(op, vertex.InputOp)]
    loads = (op for op in module.walk() if isinstance(op, vertex.HostLoadOp))
    shapes += [op.spec.shape for op in loads] if micro_batches_of(module) else []
    on_host = host.held_types([op.result for op in module.ops if isinstance(op, host.InputOp)])
    shapes += [type.get_shape() for type in on_host if isinstance(type, TensorType)]
    extents = {shape[0] for shape in shapes if shape}
    return max(extents.pop(), 1) if len(extents) == 1 else 1


def _time(
    steps: Sequence[StepCost],
    batch: int,
    transfers: dict[str, Any],
    module: ModuleOp,
    on_host: Sized,
) -> dict[str, Any]:
    """Returns the report's `time`. Nothing in it counts the host's own work."""
    clock, pipelined = chip_of(module).clock_hz, pipeline(steps)
    seconds = _total_cycles(steps) / clock
    in_pipeline = sum(each["turns"] * each["cycles"] for each in pipelined) / clock
    link, remote = transfer_seconds(module)
    waits = {"chip": seconds, "host link": link, "remote memory": remote}
    total, is_all_on_host = sum(waits.values()), bool(on_host) and not seconds
    if io_tiles_of(module) and (count := micro_batches_of(module)):
        # Only the first load and the last store have no work to overlap.
        total -= min(link, in_pipeline) * (count - 1) / count
    return {
        "latency_seconds": seconds,
        "batch": batch,
        "samples_per_second": batch / seconds if seconds else None,
        "host_link_seconds": link,
        "remote_memory_seconds": remote,
        "samples_per_second_with_transfers": None if is_all_on_host or not total else batch / total,
        "bound_by": "host" if is_all_on_host else max(waits, key=waits.__getitem__),
        "bytes_to_device": sum(transfers[kind]["bytes"] for kind in ("inputs", "to_device")),
        "bytes_to_host": sum(transfers[kind]["bytes"] for kind in ("outputs", "to_host")),
    }


def _cycles(steps: Sequence[StepCost]) -> dict[str, int]:
    parts = ("compute", "exchange", "sync")
    return {part: int(sum(getattr(step, part) for step in steps)) for part in parts}


def _total_cycles(steps: Sequence[StepCost]) -> int:
    return sum(_cycles(steps).values())


def _work(steps: Sequence[StepCost], target: Target, ipus: int) -> dict[str, Any]:
    macs = int(sum(step.macs for step in steps))
    weighted_tiles = int(sum(step.macs * step.tiles for step in steps))
    at_peak = sum(_tile_cycles_at_peak(step, target) for step in steps if step.macs)
    return {
        "macs": macs,
        "peak_share": at_peak / (_total_cycles(steps) * target.tiles * ipus) if macs else None,
        "tile_use": weighted_tiles / (macs * target.tiles) if macs else None,
        "exchanged_bytes": int(sum(step.exchanged_bytes for step in steps)),
    }


def _tile_cycles_at_peak(step: StepCost, target: Target) -> float:
    """Returns the cycles that one tile would need for a product, at the peak rate for its types."""
    assert isinstance(step.op, vertex.RunOp)
    dtype, partials = (layout_of(x).dtype for x in (step.op.operands[0], step.op.results[0]))
    return int(step.macs) / peak_macs(target, dtype, partials)


def _ops(nodes: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Returns the figures of the report's nodes, summed for each op. The costliest comes first."""
    by_op: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for node in nodes:
        by_op[node["op"]].append(node)
    keys = ("cycles", "compute", "exchange", "sync", "macs", "exchanged_bytes")
    ops: list[dict[str, Any]] = [
        {"op": op, "nodes": len({tuple(node[field] for field in Node._fields) for node in group})}
        | {key: sum(node[key] for node in group) for key in keys}
        for op, group in by_op.items()
    ]
    return sorted(ops, key=lambda op: -op["cycles"])


def _node(node: Node, ipu: int, steps: Sequence[StepCost]) -> dict[str, Any]:
    # The tiles of a node are those of its largest product, or else of its widest vertex.
    main = max(steps, key=lambda step: (step.macs, isinstance(step.op, vertex.RunOp), step.tiles))
    plan = _plan(main)
    return {
        **node._asdict(),
        "ipu": int(ipu),
        "cycles": _total_cycles(steps),
        **_cycles(steps),
        "tiles": int(main.tiles),
        "macs": int(sum(step.macs for step in steps)),
        "exchanged_bytes": int(sum(step.exchanged_bytes for step in steps)),
        "link_bytes": int(sum(step.link_bytes for step in steps)),
        "vertex": main.kind if plan else None,
        "plan": plan,
        "streams_weights": bool(plan) and _streams_weights(main),
    }


def _streams_weights(step: StepCost) -> bool:
    """Whether a product was swapped, so that the rows which its vertex sees are the weights'."""
    op = step.op
    assert isinstance(op, vertex.RunOp)
    is_weight = isinstance(maker(op.operands[0]), vertex.ConstantOp | vertex.ParameterOp)
    return is_weight and isinstance(op.codelet.data, ConvPartial)


def _plan(step: StepCost) -> dict[str, Any] | None:
    """Returns into how many parts each axis of a product is split, or None for any other step.

    The axes are those that the product's vertex sees.
    """
    if not isinstance(op := step.op, vertex.RunOp):
        return None
    if not isinstance(codelet := op.codelet.data, ConvPartial | PackedProduct):
        return None
    layout, loop = layout_of(op.results[0]), op.parent_op()
    parts = [1 if axis.grid is None else layout.grid[axis.grid] for axis in layout.axes]
    if isinstance(codelet, PackedProduct):
        parts = [parts[0], parts[-2], math.prod(parts[1:-2]), parts[-1]]
    elif codelet.shard_ranks:  # what was placed by hand has one group on each tile
        parts = [1, 1, parts[0], 1]
    inputs, rows, *field, groups, outputs = parts
    serial = loop.count if isinstance(loop, vertex.LoopOp) and node_of(loop) == step.node else None
    return {
        "groups": groups,
        "rows": rows,
        "field": field,
        "inputs": inputs,
        "outputs": outputs,
        "serial": serial.data if serial else 1,
    }
