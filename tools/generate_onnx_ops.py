"""Runs ONNX's backend suite, writes docs/onnx-ops.md, and shrinks the list of expected failures."""

import sys
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import onnx

import ipuc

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


def main():
    names = list(cases())
    with ProcessPoolExecutor() as pool:
        results = dict(zip(names, pool.map(judge, names, chunksize=16), strict=True))
    listed = {name for name in names if results[name].outcome in ("refused", "drawn")}
    if EXPECTED_FAILURES.exists():
        listed &= expected_failures()
    EXPECTED_FAILURES.write_text(LIST_HEADER + "".join(f"{name}\n" for name in sorted(listed)))
    PAGE.write_text(page(results))
    unexpected = [name for name in names if results[name].detail and name not in listed]
    for name in unexpected:
        print(f"{name}: {results[name].detail}")
    return bool(unexpected)


if __name__ == "__main__":
    sys.exit(main())
