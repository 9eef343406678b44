"""Measures ipuc beside onnxruntime, and prints a Markdown table with a column for each model.

    .venv/bin/python benchmarks/measure.py build/models/*.onnx

A model's inputs are in the .npz file beside it. Each model gets a new process, so that its compile
time includes the imports and its peak memory is its own. The two engines run in alternating rounds
on the same cores, and the best time of each counts.
"""

import multiprocessing
import resource
import sys
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
import numpy as np

import ipuc

ROUNDS, RUNS_PER_ROUND = 5, 4
SETTLE_SECONDS = 0.4
"""Both engines' threads spin for a while after a run, which would slow the other down."""


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def best_times(*engines: Callable[[], object]) -> list[float]:
    best = [np.inf] * len(engines)
    for _ in range(ROUNDS):
        for index, engine in enumerate(engines):
            time.sleep(SETTLE_SECONDS)
            best[index] = min(best[index], *timeit.repeat(engine, number=1, repeat=RUNS_PER_ROUND))
    return best


def worst_error(actual: dict[str, np.ndarray], expected: dict[str, np.ndarray]) -> float:
    """As a share of the largest value of each output. NaN if any output has one."""
    pairs = ((np.float64(actual[name]), np.float64(wanted)) for name, wanted in expected.items())
    return np.max([abs(found - wanted).max() / abs(wanted).max() for found, wanted in pairs])


def measure(path: Path, target: str, threads: int) -> dict[str, str]:
    inputs = dict(np.load(path.with_suffix(".npz")))
    shapes = {name: value.shape for name, value in inputs.items()}
    start = time.perf_counter()
    executable = ipuc.compile(path, shapes=shapes, target=target, host_fallback=False)
    compile_seconds, compile_megabytes = time.perf_counter() - start, peak_megabytes()

    import onnxruntime  # only now, so that its memory is not counted as ours

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, settings)
    names = list(executable.outputs)
    expected = dict(zip(names, session.run(names, inputs), strict=True))
    ours, theirs = best_times(lambda: executable.run(inputs), lambda: session.run(names, inputs))

    start = time.perf_counter()
    checked = executable.run(inputs, checked=True)
    checked_seconds = time.perf_counter() - start

    report = executable.report()
    memory, tile_use = report["memory"], report["work"]["tile_use"]
    return {
        "Error, fast": f"{worst_error(executable.run(inputs), expected):.1e}",
        "Error, checked": f"{worst_error(checked, expected):.1e}",
        "Fast run": f"{ours * 1e3:.0f} ms",
        "Fast run / onnxruntime": f"{ours / theirs:.2f}",
        "Checked run": f"{checked_seconds:.1f} s",
        "Compile time": f"{compile_seconds:.1f} s",
        "Compile memory": f"{compile_megabytes:.0f} MB",
        "Tile use, weighted by MACs": "-" if tile_use is None else f"{tile_use:.0%}",
        "Fullest tile": f"{memory['peak_tile_bytes']:,} bytes",
        "Fullest / mean tile": f"{memory['peak_tile_bytes'] / memory['mean_tile_bytes']:.2f}",
        "Estimated cycles": f"{report['cycles']['total']:,}",
    }


@click.command(help=__doc__)
@click.argument("models", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--target", default="mk2", show_default=True)
@click.option("--threads", default=2, show_default=True, help="For onnxruntime: the cores in use.")
def main(models: tuple[Path, ...], target: str, threads: int) -> None:
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        columns = [pool.submit(measure, path, target, threads).result() for path in models]
    rows = [["", *(path.stem for path in models)], ["---", *["---:"] * len(models)]]
    rows += [[figure, *(column[figure] for column in columns)] for figure in columns[0]]
    for row in rows:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
