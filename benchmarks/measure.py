"""Measures ipuc beside onnxruntime, and prints a Markdown table with a column for each model.

    .venv/bin/python benchmarks/measure.py build/models/*.onnx

A model's inputs are in the .npz file beside it. Each model gets a new process, so that its compile
time includes the imports and its peak memory is its own. The engines run in alternating rounds
on the same cores, and the best time of each counts.
"""

import resource
import time
import timeit
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import click
import numpy as np
from processes import NOT_INSTALLED, in_new_process, megabytes
from tables import print_columns

import ipuc

ROUNDS, RUNS_PER_ROUND = 5, 4
SETTLE_SECONDS = 0.4
"""Both engines' threads spin for a while after a run, which would slow the other down."""


def inputs_of(model: Path) -> dict[str, np.ndarray]:
    """A model's inputs, from the .npz file beside it."""
    return dict(np.load(model.with_suffix(".npz")))


def shapes_of(model: Path) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in inputs_of(model).items()}


def best_times(*engines: Callable[[], object]) -> list[float]:
    """The shortest time of each function, in seconds, over alternating rounds."""
    best = [np.inf] * len(engines)
    for _ in range(ROUNDS):
        for index, engine in enumerate(engines):
            time.sleep(SETTLE_SECONDS)
            best[index] = min(best[index], *timeit.repeat(engine, number=1, repeat=RUNS_PER_ROUND))
    return best


def worst_error(actual: dict[str, np.ndarray], expected: dict[str, np.ndarray]) -> float:
    """The largest difference, as a share of its output's largest value. A NaN gives NaN."""
    pairs = ((np.float64(actual[name]), np.float64(wanted)) for name, wanted in expected.items())
    return np.max([abs(found - wanted).max() / abs(wanted).max() for found, wanted in pairs])


def _onnxruntime(path: Path, threads: int) -> Callable[[], dict[str, np.ndarray]]:
    import onnxruntime  # only now, so that its memory is not counted as ours

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = threads, 3
    session, inputs = onnxruntime.InferenceSession(path, settings), inputs_of(path)
    names = [output.name for output in session.get_outputs()]
    return lambda: dict(zip(names, session.run(names, inputs), strict=True))


def measure(path: Path, target: str, threads: int, float16: bool = False) -> dict[str, str]:
    """One model's column of the table: errors, times, memory and estimated cycles."""
    inputs = inputs_of(path)
    options = {"shapes": shapes_of(path), "target": target, "host_fallback": False}
    start = time.perf_counter()
    executable = ipuc.compile(path, **options)
    compile_seconds = time.perf_counter() - start
    compile_megabytes = megabytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)

    first_seconds = timeit.timeit(lambda: executable.run(inputs), number=1)
    engines = {"ours": lambda: executable.run(inputs)}
    if find_spec("onnxruntime"):
        engines["peer"] = _onnxruntime(path, threads)
    if float16:
        for partials in ("float32", "float16"):
            half = ipuc.compile(path, precision="float16", partials=partials, **options)
            engines[partials] = partial(half.run, inputs)
    engines["numpy"] = lambda: executable.run(inputs, engine="numpy")
    times = dict(zip(engines, best_times(*engines.values()), strict=True))
    ours, theirs = times["ours"], times.get("peer")

    def error(outputs: dict[str, np.ndarray]) -> str:
        return f"{worst_error(outputs, engines['peer']()):.1e}" if theirs else "-"

    start = time.perf_counter()
    checked = executable.run(inputs, checked=True)
    checked_seconds = time.perf_counter() - start

    halves = {}
    if float16:
        halves["Error, float16"] = error(engines["float32"]())
        halves["Float16 / float32"] = f"{times['float32'] / ours:.2f}"
        halves["The same with half partials"] = f"{times['float16'] / ours:.2f}"

    from peak import peak_flops  # only now, so that the first run has loaded the kernels itself

    report = executable.report()
    memory, tile_use = report["memory"], report["work"]["tile_use"]
    return {
        "Error, fast": error(executable.run(inputs)),
        "Error, checked": error(checked),
        "Fast run": f"{ours * 1e3:.1f} ms",
        "onnxruntime": f"{theirs * 1e3:.1f} ms" if theirs else NOT_INSTALLED,
        "Fast run / onnxruntime": f"{ours / theirs:.2f}" if theirs else "-",
        "Share of the peak": f"{2 * report['work']['macs'] / ours / peak_flops():.0%}",
        "First run": f"{first_seconds:.1f} s",
        "Numpy engine / fast run": f"{times['numpy'] / ours:.1f}",
        **halves,
        "Checked run": f"{checked_seconds:.2f} s",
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
    columns = [in_new_process(measure, path, target, threads) for path in models]
    print_columns([path.stem for path in models], columns)


if __name__ == "__main__":
    main()
