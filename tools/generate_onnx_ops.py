"""Runs ONNX's backend suite, writes docs/onnx-ops.md, and shrinks the list of expected failures.

With `--contrib` it rewrites only the page's section on onnxruntime's ops, which takes no time.
"""

import sys
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import onnx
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

PAGE = Path(__file__).parents[1] / "docs" / "onnx-ops.md"
LIST_HEADER = """\
# Cases of ONNX's backend suite that ipuc refuses, or that expect one random generator's values.
# This list may only shrink: `make onnx-ops` removes the cases that pass.
"""
INTRODUCTION = """\
# ONNX ops

`make onnx-ops` writes this page from the backend suite of onnx {version}: its node cases and its
small models, each run through `ipuc.backend` on one mk2, fast and checked.
Its nine ImageNet models are left out: their weights are uniform, and the flat softmax that they
expect turns on the last bit of huge logits.

Of {total} cases, {tiles} pass with nothing on the host and {host} pass with the host's help.
{drawn} expect the values of one random generator, so only their shapes and types are compared.
{refused} are refused, and {failed} are wrong or crash.

Integers must be exact. Floats are held to each case's tolerance, but no finer than four rounding
steps of float16, two of bfloat16, or 1e-6 of the largest value (taken between 1 and 1000).

| Runs on | Meaning |
|---|---|
| tiles | Some cases pass with nothing on the host. An op that folds at compile time counts here |
| host | Its cases pass, but only on [the host](host.md) |
| neither | None of its cases passes |

The counts are of the cases that hold the op alone or, if there are none, of all that hold it.
An op on the tiles still goes to the host for a type or an attribute that they cannot take.

| Op | Runs on | Cases on the tiles | On the host | Not passed |
|---|---|--:|--:|--:|
"""
CONTRIB_HEADING = "\n## onnxruntime's ops\n"
CONTRIB_INTRODUCTION = """
onnxruntime's optimiser, quantiser and language-model builder write ops that ONNX does not define.
ipuc spells these in standard ops, so they run on the tiles, and reports and errors still name the
original node. [Ops of onnxruntime](contrib-ops.md) has the details. An input, an output or an
attribute in the last column is refused by name.

| Op | Domain | Not supported |
|---|---|---|
"""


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


def page(results):
    totals = Counter(result.outcome for result in results.values())
    counts = {key: totals[key] for key in ("tiles", "host", "drawn", "refused", "failed")}
    text = INTRODUCTION.format(version=onnx.__version__, total=len(results), **counts)
    tallies = tally_by_op(results)
    for op, tally in sorted(tallies.items()):
        place = next((place for place in ("tiles", "host") if tally[place]), "neither")
        text += f"| {op} | {place} | {tally['tiles']} | {tally['host']} | {tally['neither']} |\n"
    known = {schema.name for schema in onnx.defs.get_all_schemas()}
    return f"{text}\nThe suite has no case for {', '.join(sorted(known - tallies.keys()))}.\n"


def contrib_section():
    schemas = {(s.domain, s.name): s for s in get_all_operator_schema() if s.since_version == 1}
    text = CONTRIB_HEADING + CONTRIB_INTRODUCTION
    for row in sorted(CONTRIB_OPS.values(), key=lambda row: row.op_type):
        lacking = [f"`{name[:-1]}`" for name in (*row.inputs, *row.outputs) if name.endswith("!")]
        for name in sorted(schemas[row.domain, row.op_type].attributes):
            if name in row.only:
                lacking.append(f"`{name}` other than {row.only[name]}")
            elif python_name(name) not in row.attributes:
                lacking.append(f"`{name}`")
        text += f"| {row.op_type} | {row.domain or 'ai.onnx'} | {', '.join(lacking)} |\n"
    return text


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
    PAGE.write_text(page(results) + contrib_section())
    unexpected = [name for name in names if results[name].detail and name not in listed]
    for name in unexpected:
        print(f"{name}: {results[name].detail}")
    return bool(unexpected)


if __name__ == "__main__":
    sys.exit(main())
