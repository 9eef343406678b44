"""Checks that a decoder can read a prompt in chunks, by running it on two chunks of tokens."""

import numpy as np

from ...target.dtypes import Array
from .decoder import LOGITS
from .feeds import Span
from .programs import Programs


def check_chunks(programs: Programs) -> None:
    """Stops using the entry point for prompts if a token's keys depend on the tokens after it.

    One new token needs no causal mask, so a model that was traced with one may have lost it:

        %masked = onnx.Add %scores, %causal_mask     // as the model was written
        %weights = onnx.Softmax %masked

        %weights = onnx.Softmax %scores              // as it was exported

    Such a model is right for a step and wrong for a chunk, and its graph does not show which. So
    this runs two chunks whose first halves are equal, such as [5, 9, 2, 7] and [5, 9, 3, 8]. If the
    caches differ in any bit for the first half, prompts go token by token.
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
    prefill.reset_state()
    for name, cache in programs.decoder.caches.items():
        first, second = (x[name].take(range(kept), lead + cache.axis) for x in (before, after))
        if first.tobytes() != second.tobytes():
            return programs.drop_prefill("it lets a token see those after it")
