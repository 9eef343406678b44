"""Several reports in one table for a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from .plain import plain
from .text import Report, duration, rate

_SPEEDS = ("latency_seconds", "samples_per_second", "samples_per_second_with_transfers")
FITS = {"fits": "yes", "tight": "tight", "overflows": "no"}


def sweep_row(dimension: str, value: int, report: Report) -> dict[str, Any]:
    """Returns the figures for one value of a swept dimension, without speeds if it does not fit."""
    memory, time = report["memory"], report["time"]
    return {
        "dimension": dimension,
        "value": value,
        **{key: memory[key] for key in ("fits", "verdict", "fullest_tile", "peak_tile_bytes")},
        "tile_bytes": report["target"]["tile_bytes"],
        **{k: time[k] if memory["fits"] else None for k in _SPEEDS},
    }


def sweep(rows: Sequence[Mapping[str, Any]]) -> str:
    """Returns a table of rows from `sweep_row`."""
    heading = [
        rows[0]["dimension"],
        "fits",
        "fullest tile",
        "bytes",
        "full",
        "latency",
        "samples/s",
        "with transfers",
    ]
    cells = [
        [
            str(row["value"]),
            FITS[row["verdict"]],
            str(row["fullest_tile"]),
            f"{row['peak_tile_bytes']:,}",
            f"{row['peak_tile_bytes'] / row['tile_bytes']:.0%}",
            duration(row["latency_seconds"]),
            rate(row["samples_per_second"]),
            rate(row["samples_per_second_with_transfers"]),
        ]
        for row in rows
    ]
    return aligned([heading, *cells])


def generation_row(report: Report) -> dict[str, Any]:
    """Returns a decoder's figures for one context and batch, without speeds if it does not fit."""
    figures = report["generation"]
    speeds = ("tokens_per_second", "seconds_per_token", "chunk_seconds", "first_token_seconds")
    speeds += ("tokens_per_second_with_transfers",)
    unknown = dict.fromkeys(() if figures["fits"] else speeds)
    return figures | unknown | {"tile_bytes": report["target"]["tile_bytes"]}


def generation_sweep(rows: Sequence[Mapping[str, Any]]) -> str:
    """Returns a table of rows from `generation_row`."""
    heading = [
        "context",
        "batch",
        "fits",
        "full",
        "cache bytes",
        "prompt",
        "first token",
        "tokens/s",
    ]
    cells = [
        [
            str(row["context"]),
            str(row["batch"]),
            FITS[row["verdict"]],
            f"{row['peak_tile_bytes'] / row['tile_bytes']:.0%}",
            f"{row['cache_bytes']:,}",
            str(row["prompt_tokens"]),
            duration(row["first_token_seconds"]),
            rate(row["tokens_per_second"]),
        ]
        for row in rows
    ]
    return aligned([heading, *cells])


def side_by_side(labels: tuple[str, str], first: Report, second: Report) -> str:
    """Returns a table that compares two reports, with the ratio of the second to the first."""
    pair = (first, second)
    rows = [
        ["", *labels, "ratio"],
        ["target", *(report["target"]["name"] for report in pair), ""],
        ["fits", *(FITS[report["memory"]["verdict"]] for report in pair), ""],
    ]
    ours, theirs = map(_figures, pair)
    for name, (before, shown) in ours.items():
        after, other_shown = theirs[name]
        ratio = f"{after / before:.2f}" if before and after is not None else ""
        rows.append([name, shown, other_shown, ratio])
    return aligned(rows, labelled=True)


def _figures(report: Report) -> dict[str, tuple[float | None, str]]:
    """Returns the figures that `side_by_side` compares, each as a number and as text."""
    memory, cycles, time = report["memory"], report["cycles"], report["time"]
    counts = {
        "tiles": report["target"]["tiles"],
        "bytes on the fullest tile": memory["peak_tile_bytes"],
        "bytes on the average tile": memory["mean_tile_bytes"],
        "estimated cycles": cycles["total"],
        **{f"  {part}": cycles[part] for part in ("compute", "exchange", "sync")},
        "exchanged bytes": report["work"]["exchanged_bytes"],
        "bytes from the host": time["bytes_to_device"],
        "bytes to the host": time["bytes_to_host"],
        "batch": time["batch"],
    }
    latency, speed, with_transfers = (time[key] if memory["fits"] else None for key in _SPEEDS)
    return {name: (count, f"{count:,.0f}") for name, count in counts.items()} | {
        "latency": (latency, duration(latency)),
        "samples/s": (speed, rate(speed)),
        "  with transfers": (with_transfers, rate(with_transfers)),
    }


def aligned(rows: Sequence[Sequence[str]], labelled: bool = False) -> str:
    cells = [list(map(plain, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if labelled and not column else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    )
