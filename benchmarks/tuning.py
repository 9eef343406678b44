"""Compares `ipuc.tune` with a full grid of settings, for BERT-base at length 128 in float16.

    .venv/bin/python benchmarks/tuning.py grid inference bert.onnx build/inference.jsonl
    .venv/bin/python benchmarks/tuning.py tune inference bert.onnx build/inference.jsonl

`grid` adds the points that the file lacks, so it can be stopped and started again. Each point is
one compilation, without retries. `tune` then searches with its defaults, and compares. The models
have the dimensions `batch` and `seq`, and that for training has the output `loss`.
"""

import json
import time
from itertools import product
from pathlib import Path

import click
from tables import print_columns

import ipuc
from ipuc.driver.compiler import lower
from ipuc.driver.options.declarations import Options
from ipuc.driver.source import load_module
from ipuc.report.data import report_data
from ipuc.utils.collector import collector_paused

CASES = {
    "inference": {
        "limits": {"max_ipus": 1, "max_latency": 2e-3},
        "options": {"target": "bow"},
        "grid": [
            {"batch": batch, "memory_share": share}
            for share, batch in product((0.6, 0.9, 0.3, 0.15), range(1, 17))
        ],
    },
    # The weights and Adam's state overflow two IPUs, so four hold no replicas. Without a limit on
    # the latency, more micro-batches are always quicker, so the grid has the most that is tried.
    "training": {
        "limits": {"max_ipus": 4},
        "options": {"loss": "loss", "optimizer": "adam"},
        "grid": [
            {"batch": batch, "ipus": ipus, "tensor_parallel": 4 // ipus, "micro_batches": 256}
            | {"recompute": recompute, "memory_share": share}
            for share, ipus, recompute, batch in product(
                (0.6, 0.15, 0.3), (4, 2, 1), (False, True), (2, 4, 8, 12, 16, 20, 24)
            )
        ],
    },
}


def _figures(report: dict) -> dict:
    return {
        "verdict": report["memory"]["verdict"],
        "peak_tile_bytes": report["memory"]["peak_tile_bytes"],
        "cautious_tile_bytes": report["memory"]["cautious_tile_bytes"],
        "latency": report["time"]["latency_seconds"],
        "rate": report["time"]["samples_per_second_with_transfers"],
    }


@collector_paused()
def _compiled(model: Path, case: str, point: dict) -> dict:
    given = CASES[case]["options"] | point
    options = Options(dims={"batch": given.pop("batch"), "seq": 128}, precision="float16", **given)
    start = time.process_time()
    module = lower(load_module(model, options), options, "vertex", must_fit=False)["vertex"]
    return {"point": point, **_figures(report_data(module)), "seconds": time.process_time() - start}


def _rows(results: Path) -> list[dict]:
    return list(map(json.loads, results.read_text().splitlines())) if results.exists() else []


def _missing(case: str, results: Path, part: tuple[int, int] = (0, 1)) -> list[dict]:
    done = [row["point"] for row in _rows(results)]
    return [point for point in CASES[case]["grid"][part[0] :: part[1]] if point not in done]


def _compare(model: Path, case: str, results: Path) -> None:
    if missing := _missing(case, results):
        raise click.ClickException(f"the grid lacks {len(missing)} points")
    limits, options = CASES[case]["limits"], CASES[case]["options"]
    start = time.perf_counter()
    trials = ipuc.tune(model, dims={"seq": 128}, precision="float16", **limits, **options)
    seconds, grid = time.perf_counter() - start, _rows(results)
    grid = [row for row in grid if row["point"] in CASES[case]["grid"]]
    column = {"Compilations": f"{len(trials.tried)} of {len(grid)}", "Time": f"{seconds:.0f} s"}
    limit = limits.get("max_latency", float("inf"))
    for label, verdicts in ("Best that fits", {"fits"}), ("With tight ones", {"fits", "tight"}):
        ours, best = (
            max(
                (
                    row["rate"]
                    for row in rows
                    if row["verdict"] in verdicts and row["latency"] <= limit
                ),
                default=0,
            )
            for rows in ([_figures(trial.report) for trial in trials], grid)
        )
        column[label] = f"{ours:,.0f} / {best:,.0f} = {ours / best:.3f}" if best else "none"
    print_columns([case], [column])


@click.command(help=__doc__)
@click.argument("step", type=click.Choice(["grid", "tune"]))
@click.argument("case", type=click.Choice(list(CASES)))
@click.argument("model", type=click.Path(exists=True, path_type=Path))
@click.argument("results", type=click.Path(path_type=Path))
@click.option("--points", type=int, help="Stop after this many, with status 3 if some are left.")
@click.option(
    "--part", type=(int, int), default=(0, 1), help="Take every Nth point, from the Kth: K N."
)
def main(
    step: str, case: str, model: Path, results: Path, points: int | None, part: tuple[int, int]
) -> None:
    if step == "tune":
        _compare(model, case, results)
        return
    for point in _missing(case, results, part)[:points]:
        row = _compiled(model, case, point)
        with results.open("a") as file:
            print(json.dumps(row), file=file)
    raise SystemExit(3 if _missing(case, results, part) else 0)


if __name__ == "__main__":
    main()
