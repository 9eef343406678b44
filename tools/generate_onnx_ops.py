"""Runs ONNX's backend suite, writes docs/reference/onnx-ops.md, and shrinks the expected failures.

With `--contrib` it rewrites only the page's table of onnxruntime's ops, which takes no time.
"""

import sys
import textwrap
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import onnx
from generate_reference import table, with_table
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import ipuc
from ipuc.onnx_io.contrib import CONTRIB_OPS
from ipuc.onnx_io.contrib.table import python_name

from support.backend_suite import (
    EXPECTED_FAILURES,
    OtherDraw,
    cases,
    expected_failures,
    model_of,
    run_case,
)

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "onnx-ops.md"
LIST_HEADER = """\
# Cases of ONNX's backend suite that ipuc refuses, or that expect one random generator's values.
# This list may only shrink: `make onnx-ops` removes the cases that pass.
"""
INTRODUCTION = """\
# ONNX ops

`make onnx-ops` writes this section from the backend suite of onnx {version}: its node cases and its
small models, each run through `ipuc.backend` on one mk2, fast and checked.
Its nine ImageNet models are left out: their weights are uniform, and the flat softmax that they
expect turns on the last bit of huge logits.

Of {total} cases, {tiles} pass with nothing on the host and {host} pass with the host's help.
{drawn} expect the values of one random generator, so only their shapes and types are compared.
{refused} are refused, and {failed} are wrong or crash.

Integers must be exact. Floats are held to each case's tolerance, but no finer than four rounding
steps of float16, two of bfloat16, or 1e-6 of the largest value (taken between 1 and 1000).

An op's cases are those that hold it alone or, if there are none, all that hold it. Every case of
these ops passes on the tiles, or folds at compile time. They still go to
[the host](../guides/host.md) for a type or an attribute that the tiles cannot take.

{on_tiles}

Every case of these passes, but only on the host:

{on_host}

The cases of the other ops divide as follows.

{mixed}

{untested}
"""
CONTRIB_HEADING = "\n## onnxruntime's ops\n"
"""From this heading on, only the table of contrib ops is generated."""


class Result(NamedTuple):
    outcome: str
    detail: str = ""
    on_host: frozenset = frozenset()


def judge(name):
    try:
        on_host = run_case(cases()[name])
    except OtherDraw as error:
        return Result("drawn", str(error), frozenset(error.on_host))
    except Exception as error:
        outcome = "refused" if isinstance(error, ipuc.Error) else "failed"
        return Result(outcome, " ".join(f"{type(error).__name__}: {error}".split())[:200])
    return Result("host" if on_host else "tiles", on_host=frozenset(on_host))


def tally_by_op(results):
    alone, among_others = defaultdict(Counter), defaultdict(Counter)
    for name, result in results.items():
        ops = {node.op_type for node in model_of(cases()[name]).graph.node}
        ops = ops - {"Constant"} or ops
        for op in ops:
            is_alone = len(ops) == 1
            on_host = result.on_host if is_alone else op in result.on_host
            place = "host" if on_host else "tiles"
            ran = result.outcome not in ("refused", "failed")
            (alone if is_alone else among_others)[op][place if ran else "neither"] += 1
    return among_others | alone


def sentence(names, start=""):
    return textwrap.fill(f"{start}{', '.join(sorted(names))}.", 100)


def op_lists(tallies):
    def only(place):
        return {op for op, tally in tallies.items() if tally[place] == tally.total()}

    mixed = sorted(tallies.keys() - only("tiles") - only("host"))
    rows = ([op, *(str(tallies[op][key]) for key in ("tiles", "host", "neither"))] for op in mixed)
    known = {schema.name for schema in onnx.defs.get_all_schemas()}
    return {
        "on_tiles": sentence(only("tiles")),
        "on_host": sentence(only("host")),
        "mixed": table(("Op", "On the tiles", "On the host", "Not passed"), rows),
        "untested": sentence(known - tallies.keys(), "The suite has no case for "),
    }


def suite_section(results):
    totals = Counter(result.outcome for result in results.values())
    counts = {key: totals[key] for key in ("tiles", "host", "drawn", "refused", "failed")}
    lists = op_lists(tally_by_op(results))
    return INTRODUCTION.format(version=onnx.__version__, total=len(results), **counts, **lists)


def contrib_section():
    schemas = {(s.domain, s.name): s for s in get_all_operator_schema() if s.since_version == 1}
    rows = []
    for row in sorted(CONTRIB_OPS.values(), key=lambda row: row.op_type):
        lacking = [f"`{name[:-1]}`" for name in (*row.inputs, *row.outputs) if name.endswith("!")]
        for name in sorted(schemas[row.domain, row.op_type].attributes):
            if name in row.only:
                lacking.append(f"`{name}` other than {row.only[name]}")
            elif python_name(name) not in row.attributes:
                lacking.append(f"`{name}`")
        rows.append((row.op_type, row.domain or "ai.onnx", ", ".join(lacking)))
    text = CONTRIB_HEADING + PAGE.read_text().partition(CONTRIB_HEADING)[2]
    return with_table(text, table(("Op", "Domain", "Not supported"), rows))


def main():
    if sys.argv[1:] == ["--contrib"]:
        PAGE.write_text(PAGE.read_text().partition(CONTRIB_HEADING)[0] + contrib_section())
        return False
    names = list(cases())
    with ProcessPoolExecutor() as pool:
        results = dict(zip(names, pool.map(judge, names, chunksize=16), strict=True))
    listed = {name for name in names if results[name].outcome in ("refused", "drawn")}
    if EXPECTED_FAILURES.exists():
        listed &= expected_failures()
    EXPECTED_FAILURES.write_text(LIST_HEADER + "".join(f"{name}\n" for name in sorted(listed)))
    PAGE.write_text(suite_section(results) + contrib_section())
    unexpected = [name for name in names if results[name].detail and name not in listed]
    for name in unexpected:
        print(f"{name}: {results[name].detail}")
    return bool(unexpected)


if __name__ == "__main__":
    sys.exit(main())
