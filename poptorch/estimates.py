"""What PopTorch would measure on a chip, as estimates from a program's report."""

# pyright: basic, reportMissingImports=false

from typing import NamedTuple

from .arguments import slots_of
from .enums import OutputMode
from .options import Options
from .program import Program


class Latencies(NamedTuple):
    """The seconds that one micro-batch spends on its way in, on the IPUs, and on its way out."""

    inward: float
    compute: float
    outward: float


def latencies(program: Program) -> Latencies:
    if program.is_synthetic:
        return Latencies(0.0, 0.0, 0.0)
    time, count = program.report["time"], program.report["micro_batches"] or 1
    stages = program.description.stages if program.report["micro_batches"] else 1
    inward, outward = time["bytes_to_device"], time["bytes_to_host"]
    per_byte = time["host_link_seconds"] / count / max(inward + outward, 1)
    compute = time["latency_seconds"] * stages / (count + stages - 1)
    return Latencies(inward * per_byte, compute, outward * per_byte)


def cycles_of_call(program: Program) -> int:
    return program.report["cycles"]["total"] * program.batches.runs


def counters(program: Program, options: Options, start: float) -> dict[str, list[list[float]]]:
    """Returns when each transfer of each tensor would begin and end, in a call from `start` on."""
    inward, compute, outward = latencies(program)
    time, per_run = program.report["time"], program.report["micro_batches"] or 1
    count = program.batches.runs * per_run
    interval = (time["latency_seconds"] + time["host_link_seconds"]) / per_run
    periods = {OutputMode.All: 1, OutputMode.EveryN: options.output_return_period}
    period = periods.get(options.output_mode, count)

    def times(tensors: int, period: int, delay: float) -> list[list[float]]:
        batches = range(period - 1, count, period)
        each = [
            start + n * interval + delay for n in batches for _ in range(options.replication_factor)
        ]
        return [] if program.is_synthetic else [list(each) for _ in range(tensors)]

    inputs, outputs = len(program.executable.inputs), len(slots_of(program.description.returned))
    return {
        "input": times(inputs, 1, 0),
        "input_complete": times(inputs, 1, inward),
        "output": times(outputs, period, inward + compute),
        "output_complete": times(outputs, period, inward + compute + outward),
    }
