"""Runs a decoder on a few tokens, to learn what its graph does not say."""

import numpy as np

from ...target.dtypes import Array
from .decoder import LOGITS
from .feeds import Span
from .programs import Programs


def check_chunks(programs: Programs) -> None:
    """Drops the program for prompts unless later tokens leave every bit of earlier ones alone.

    A model that was traced with one new token may have lost its causal mask.
    """
    if (prefill := programs.prefill) is None:
        return
    chunk, vocabulary = programs.chunk, programs.step.outputs[LOGITS].shape[-1]
    tokens = np.random.default_rng(0).integers(vocabulary, size=chunk)

    def caches(changed_from: int) -> dict[str, Array]:
        given = (tokens + (np.arange(chunk) >= changed_from)) % vocabulary
        prefill.reset_state()
        for _, inputs in programs.runs(prefill, [Span(given.tolist(), 0, chunk)] * programs.rows):
            prefill.run(inputs, check_overflow=False)
        return prefill.state()

    kept, lead = (chunk + 1) // 2, len(prefill.replica_axis)
    before, after = caches(chunk), caches(kept)
    for name, cache in programs.decoder.caches.items():
        first, second = (x[name].take(range(kept), lead + cache.axis) for x in (before, after))
        if first.tobytes() != second.tobytes():
            return programs.drop_prefill("it lets a token see those after it")
