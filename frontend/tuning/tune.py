"""`ipuc.tune`, which takes a model in any form to the search."""

import sys
import time
from collections.abc import Iterable, Mapping
from typing import Any

from ...driver.dimensions import input_dimensions
from ...driver.tuning import request
from ...driver.tuning.request import BATCH, Request
from ...driver.tuning.search import Search, Trials
from ...driver.tuning.subject import Keywords, SourceSubject, Subject
from ...errors import InvalidInputError
from ...report.plain import plain
from ...utils.patterns import matching
from ..compile import is_pytorch, with_samples
from ..generation.sources import is_pretrained


def tune(
    model: Any,
    *,
    max_ipus: int | None = None,
    max_latency: float | None = None,
    search: Mapping[str, Iterable[Any] | None] | Iterable[str] | None = None,
    time_budget: float | None = None,
    progress: bool = True,
    example_inputs: Any = None,
    batch: int | None = None,
    context: int | None = None,
    chunk: int | None = None,
    **options: Any,
) -> Trials:
    """Searches for the settings with the highest rate, and returns the trials with the best first.

    `model` is what `ipuc.compile` takes, or a decoder as `ipuc.Generator` takes it. The search sets
    the batch, `ipus`, `tensor_parallel`, `micro_batches`, `replicas`, `recompute` and
    `memory_share`, but for those that are given. `search` lists the values to try for these, or for
    other options, as in `{"precision": ["float32", "float16"]}`.

    A program may take `max_ipus` in all, by default one or what the options need, and `max_latency`
    seconds on the chip. Those that fit rank above tight ones that are not twice as quick. After
    `time_budget` seconds or at Ctrl-C, it returns what it has. If nothing meets the limits, an
    `ipuc.Error` says what came nearest. With `progress`, each compilation prints a line on standard
    error.
    """
    deadline = time.monotonic() + request.check_seconds("time_budget", time_budget)
    limits = request.check_max_ipus(max_ipus), request.check_seconds("max_latency", max_latency)
    given = request.check_given(options)
    listed = request.check_search(search, given | ({} if batch is None else {BATCH: batch}))
    if batch is not None:
        listed |= request.check_search({BATCH: [batch]}, {})
    sizes = {name: x for name, x in (("context", context), ("chunk", chunk)) if x is not None}
    subject = _subject(model, example_inputs, given, sizes, request.variants_of(listed))

    def show(line: str) -> None:
        if progress:
            print(plain(line), file=sys.stderr, flush=True)

    return Search(Request(subject, listed, *limits), show).run(deadline)


def _subject(
    model: Any, example_inputs: Any, given: Keywords, sizes: Keywords, variants: list[Keywords]
) -> Subject:
    """Reads the model, with the options of the first variant."""
    first = variants[0]
    if sizes and example_inputs is not None:
        raise InvalidInputError("a generator, which context and chunk are for, takes no inputs")
    if not sizes and (example_inputs is not None or not is_pretrained(model)):
        if is_pytorch(model):
            from .pytorch import subject_of

            return subject_of(model, example_inputs, given, first)
        precisions = [(given | variant).get("precision") for variant in variants]
        narrow = next((x for x in precisions if x not in (None, "float32")), None)
        given = with_samples(model, example_inputs, given, narrow)
        subject = SourceSubject(model, given, first)
        has_cache = matching("past_key_values*", input_dimensions(subject.module))
        if not has_cache or given.keys() & {"dims", "shapes", "state", "loss"}:
            return subject
    from .generation import GeneratorSubject

    return GeneratorSubject(model, given | sizes, first)
