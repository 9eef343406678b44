"""Runs a decoder on a few tokens, to learn what its graph does not say."""

import numpy as np

from ...passes.ipu.fix_caches import SLOTS
from ...target.dtypes import Array
from .decoder import LOGITS, MASK, refuse
from .programs import Programs

_NOISE = 0.25
"""The share of a real change that rounding, even a quantiser's, stays below."""


def _distance(a: Array, b: Array) -> float:
    return float(np.linalg.norm(a.astype(np.float64) - b))


def check_positions(programs: Programs) -> None:
    """Refuses a decoder for which it matters in which slot of its cache a token lies."""
    step, rows, last = programs.step, programs.rows, programs.context - 2
    if not programs.decoder.appends or last < 1:
        return

    def second_logits(slot: int, is_seen: bool = True) -> Array:
        first, second = (programs.inputs(step, [[n + 1]] * rows, [n] * rows) for n in (0, 1))
        first[SLOTS][..., 0] = slot
        second[MASK][..., 0], second[MASK][..., slot] = 0, is_seen
        step.reset_state()
        step.run(first)
        return step.run(second)[LOGITS]

    near, far, alone = second_logits(last), second_logits(0), second_logits(0, is_seen=False)
    if _distance(near, far) > _NOISE * _distance(near, alone):
        refuse(
            "its attention depends on how far apart two tokens lie in the cache, and not only on "
            "their positions. If it has a sliding window, choose a context within the window"
        )


def check_chunks(programs: Programs) -> None:
    """Drops the program for prompts if it lets a token see later ones.

    A model that was traced with one new token may have lost its causal mask.
    """
    if (prefill := programs.prefill) is None:
        return

    def caches(later: int) -> list[Array]:
        """Returns the keys and values of the first token, and of the second."""
        tokens = [[1, *[later] * (programs.chunk - 1)]] * programs.rows
        prefill.reset_state()
        prefill.run(programs.inputs(prefill, tokens, [0] * programs.rows))
        state, lead = prefill.state(), len(prefill.replica_axis)
        each = programs.decoder.caches.items()
        return [
            np.concatenate([state[name].take(slot, lead + x.axis).ravel() for name, x in each])
            for slot in (0, 1)
        ]

    first, second = map(_distance, caches(2), caches(0))
    if first > _NOISE**3 * second:
        programs.drop_prefill("it lets a token see those after it")
