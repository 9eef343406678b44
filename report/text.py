"""A report as text for a terminal."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from ..utils.grouping import Finding, grouped_lines
from .plain import plain

Report: TypeAlias = Mapping[str, Any]

_MAX_LISTED = 5
VERDICTS = {"fits": "fits", "tight": "tight", "overflows": "does not fit"}


def summary(report: Report) -> str:
    """Returns a few lines on the target, the fit and the speed."""
    target, memory, cycles = report["target"], report["memory"], report["cycles"]
    peak, capacity = memory["peak_tile_bytes"], target["tile_bytes"]
    time = report["time"]
    lines = [
        f"target  {plain(target['name'])}: {target['tiles']:,} tiles of {capacity:,} bytes "
        f"at {target['clock_hz'] / 1e9:g} GHz",
        f"memory  {VERDICTS[memory['verdict']]}: {peak:,} bytes on the fullest tile "
        f"({peak / capacity:.0%}), {memory['mean_tile_bytes']:,.0f} on average",
        *_doubts(memory, capacity),
        f"cycles  {cycles['total']:,} estimated: "
        + ", ".join(f"{cycles[part]:,} {part}" for part in ("compute", "exchange", "sync")),
        *_trust(report),
        *_speed(report),
        f"i/o     {time['bytes_to_device']:,} bytes from the host, {time['bytes_to_host']:,} to it",
    ]
    if state := memory["state_bytes"]:
        lines.append(f"state   {state:,} bytes stay on the chip from run to run")
    if (share := (work := report["work"])["peak_share"]) is not None:
        lines.append(f"work    {work['macs']:,} multiply-adds, at {share:.1%} of the peak rate")
    if report["guessed_weights"]:
        lines.append("weights have no data, and are taken to be like trained ones")
    if trained := report["trained"]:
        weights = grouped_lines(Finding(name, "", "", "weight") for name in trained)
        lines.append(f"trains  {plain(weights[0])}")
    if kept := report["float32_nodes"]:
        nodes = grouped_lines(Finding(name, "", "") for name in kept)
        lines.append(f"float32 {plain(nodes[0])}")
    if rebatched := report["rebatched_inputs"]:
        lines.append(f"batch   rebatched from 1, in {plain(', '.join(rebatched))}")
    if len((ipus := report["ipus"])["each"]) > 1:
        lines += [
            f"ipu {each['ipu']:<3} {VERDICTS[each['verdict']]}: "
            f"{each['peak_tile_bytes']:,} bytes on its fullest tile, "
            f"{each['cycles']:,} estimated cycles"
            + (f", {each['state_bytes']:,} bytes of state" if each["state_bytes"] else "")
            + (", and bounds the rate" if each["ipu"] == ipus["bound_by"] else "")
            for each in ipus["each"]
        ]
        lines += [
            f"link    {link['source']} to {link['destination']}: {link['bytes']:,} bytes"
            for link in ipus["links"]
        ]
        if not report["micro_batches"]:
            most = rate(ipus["pipelined_samples_per_second"])
            lines.append(f"        pipelined, {most} samples per second")
    lines += [
        f"link    {each['ipu']} to the other {each['among']}: {each['bytes']:,} bytes"
        for each in ipus["collectives"]
    ]
    lines += [
        f"entry   {plain(each['name'])} {VERDICTS[each['verdict']]}: "
        f"{each['peak_tile_bytes']:,} bytes on its fullest tile, "
        f"{each['cycles']:,} estimated cycles"
        for each in report.get("entries", ())
    ]
    if (count := report["tensor_parallel"]) > 1:
        total = count * len(ipus["each"]) * report["replicas"]
        lines.append(f"slices  {count} on {total:,} IPUs in all: memory, work and bytes are one's")
    if (count := report["replicas"]) > 1:
        lines.append(f"copies  {count:,} replicas: the rates are their sum")
    if count := report["micro_batches"]:
        aside = f", with {report['io_tiles']:,} tiles for I/O" if report["io_tiles"] else ""
        lines.append(f"run     {count:,} micro-batches in a pipeline{aside}")
    if count := len(report["recomputed_nodes"]):
        lines.append(f"train   the backward pass computes {count:,} of the nodes again")
    on_host = (Finding(op["name"], op["op"], op["reason"]) for op in report["host_ops"])
    groups = grouped_lines(on_host, alone=lambda node: _label(node._asdict()))
    lines += [f"host    {plain(group)}" for group in groups]
    if report["host_ops"]:
        out, back = (report["host_transfers"][way]["bytes"] for way in ("to_host", "to_device"))
        lines.append(f"        {out:,} bytes are sent to the host, and {back:,} come back")
    return "\n".join(lines)


def _doubts(memory: Report, capacity: int) -> Iterator[str]:
    """Yields a line on why the verdict is not "fits", if it is not."""
    if memory["verdict"] == "overflows":
        count = memory["tiles_over"]
        yield (
            f"        {count:,} {'tile is' if count == 1 else 'tiles are'} over, by up to "
            f"{memory['excess_bytes']:,} bytes"
        )
    elif memory["verdict"] == "tight":
        yield (
            f"        a real chip may overflow: with an estimated {memory['code_bytes']:,} bytes "
            f"of code and a margin of {memory['margin']:.0%}, it is "
            f"{memory['cautious_tile_bytes'] / capacity:.0%}"
        )


def _trust(report: Report) -> Iterator[str]:
    """Yields the lines on how far the cycles have been checked."""
    trust, total = report["trust"], report["cycles"]["total"]
    if total:
        checked = [x for x in trust["kinds"] if x["median_error"] and x["cycles"] >= total / 200]
        errors = ", ".join(f"{x['kind']} {x['median_error']:.0%}" for x in checked)
        yield (
            f"trust   {trust['checked_share']:.0%} of the cycles are of kinds checked on real "
            f"chips, and {trust['assumed_share']:.0%} rest on assumptions"
        )
        yield from [f"        median errors: {errors}"] if errors else ()
    if loops := report["uncounted_loops"]:
        named = grouped_lines(Finding(name, "", "", "loop") for name in loops)
        yield f"        counted once, as the length is unknown: {plain(named[0])}"


def _speed(report: Report) -> Iterator[str]:
    """Yields the lines on the rates, each with what it leaves out."""
    time, count = report["time"], len(report["host_ops"])
    on_host = f"{count:,} {'node' if count == 1 else 'nodes'} on the host"
    if time["bound_by"] == "host":
        yield f"time    unknown: the chip does no work, and ipuc does not time the {on_host}"
        return
    caveats = f", without the {on_host}" if count else ""
    caveats += ", if each loop of unknown length runs once" if report["uncounted_loops"] else ""
    caveats += "" if report["memory"]["fits"] else ", if it fitted"
    yield (
        f"time    {duration(time['latency_seconds'])} for a batch of {time['batch']:,}: "
        f"{rate(time['samples_per_second'])} samples per second on the chip{caveats}"
    )
    yield (
        f"        {'at most ' if count else ''}{rate(time['samples_per_second_with_transfers'])} "
        f"with transfers, bound by the {time['bound_by']}"
    )


def generation_summary(report: Report) -> str:
    """Returns a few lines on the fit and the rates of generation."""
    figures, capacity = report["generation"], report["target"]["tile_bytes"]
    peak, unless = figures["peak_tile_bytes"], "" if figures["fits"] else ", if it fitted"
    encoder = figures["encoder_seconds"]
    return "\n".join(
        [
            f"context {figures['context']:,} tokens for a batch of {figures['batch']:,} "
            f"{'is ' * (figures['verdict'] == 'tight')}{VERDICTS[figures['verdict']]}: "
            f"{peak:,} bytes on the fullest tile "
            f"({peak / capacity:.0%})",
            f"cache   {figures['cache_bytes']:,} bytes, {figures['cache_share']:.0%} of the memory "
            "in use",
            f"first   {duration(figures['first_token_seconds'])} estimated to the first token, "
            f"after {figures['prompt_tokens']:,} in chunks of {figures['chunk']}"
            + (f", and {duration(encoder)} in the encoder" if encoder else ""),
            f"rate    {rate(figures['tokens_per_second'])} tokens per second estimated on the "
            f"chip{unless}",
            f"        {rate(figures['tokens_per_second_with_transfers'])} with transfers: the host "
            f"sends {figures['bytes_to_device']:,} bytes and takes {figures['bytes_to_host']:,} a "
            "step.",
        ]
    )


def overview(report: Report) -> str:
    """Returns the summary, and then the tables of cycles by op and by node."""
    generation = [generation_summary(report)] if "generation" in report else []
    return "\n\n".join(
        [*generation, summary(report), costliest_ops(report), costliest_nodes(report)]
    )


def costliest_ops(report: Report, count: int = 10) -> str:
    """Returns a table of the `count` ops whose nodes take the most cycles, and the rest's total."""
    rows = [(op["cycles"], op["nodes"], plain(op["op"])) for op in report["ops"]]
    return _costliest("nodes  op", rows, count)


def costliest_nodes(report: Report, count: int = 10) -> str:
    """Returns a table of the `count` nodes with the most cycles, and the total of the rest."""
    where = " on IPU {}" if len(report["ipus"]["each"]) > 1 else ""
    rows = [(x["cycles"], x["tiles"], _label(x) + where.format(x["ipu"])) for x in report["nodes"]]
    return _costliest("tiles  node", rows, count)


def _costliest(heading: str, rows: list[tuple[int, Any, str]], count: int) -> str:
    """Returns a table of the `count` costliest rows. A row is its cycles, a figure and a label."""
    rows = sorted(rows, key=lambda row: -row[0])
    if rest := rows[count:]:
        rows[count:] = [(sum(row[0] for row in rest), "", f"{len(rest)} more")]
    total = max(sum(row[0] for row in rows), 1)
    lines = [f"{n:>16,}  {n / total:>5.0%}  {figure:>5}  {label}" for n, figure, label in rows]
    return "\n".join([f"{'estimated cycles':>16}  share  {heading}", *lines])


def explain_overflow(report: Report) -> str:
    """Returns a message on which tile is too full, by how much, with what, and what would help."""
    target, memory = report["target"], report["memory"]
    what = f"the entry point {report['entry']!r}" if "entry" in report else "the program"
    lines = [
        f"{what} does not fit on {plain(target['name'])} with {target['tiles']:,} tiles: "
        f"tile {memory['fullest_tile']} needs {memory['peak_tile_bytes']:,} bytes and has "
        f"{target['tile_bytes']:,}, of which an estimated {target['reserved_bytes']:,} go to code "
        "and stacks.",
        "The largest live tensors on that tile:",
    ]
    lines += [
        f"{live['tile_bytes']:>12,} bytes of {live['type']}, "
        f"{'always live, ' if live['permanent'] else ''}from {_label(live)}"
        for live in memory["largest_live"][:_MAX_LISTED]
    ]
    if advice := report["advice"]:
        lines += ["What would help:", *(f"  - {plain(sentence)}" for sentence in advice)]
    return "\n".join(lines)


def duration(seconds: float | None) -> str:
    """Returns a time in microseconds or milliseconds, or "-" for None."""
    if seconds is None:
        return "-"
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:,.2f} ms"


def rate(per_second: float | None) -> str:
    """Returns a rate with at least three significant digits, or "-" for None."""
    if per_second is None:
        return "-"
    return f"{per_second:,.0f}" if per_second >= 100 else f"{per_second:.3g}"


def _label(node: Mapping[str, Any]) -> str:
    op = f"{node['op']} at {node['line']}" if node.get("line") else node["op"]
    return plain(f"{node['name']} ({op})" if node["name"] else op)
