"""The beam search that decodes a CTC model's scores. It runs on the host."""

# pyright: basic, reportMissingImports=false

from collections import defaultdict

import numpy as np
import torch

from ..evaluator.functions import register_op
from ..evaluator.pytorch import to_array, to_tensor
from ..target.dtypes import Array
from ..torch_io.capture import marks

_OP, _DOMAIN = "CtcBeamSearchDecoder", "org.ipuc.poptorch"


def _search(scores: Array, blank: int, width: int) -> list[tuple[tuple[int, ...], float]]:
    """Returns the likeliest labellings of [time, class] scores, with their log-probabilities."""
    beam = {(): np.array([0, -np.inf])}  # for each prefix, if it ends in a blank and if it does not
    for row in scores:
        grown = defaultdict(lambda: np.full(2, -np.inf))
        for prefix, (after_blank, after_label) in beam.items():
            either = np.logaddexp(after_blank, after_label)
            ways = [(prefix, 0, either + row[blank])]
            ways += [(prefix, 1, after_label + row[prefix[-1]])] if prefix else []
            for label in (n for n in range(len(row)) if n != blank):
                before = after_blank if prefix[-1:] == (label,) else either
                ways.append(((*prefix, label), 1, before + row[label]))
            for new, ending, score in ways:
                grown[new][ending] = np.logaddexp(grown[new][ending], score)
        beam = dict(sorted(grown.items(), key=lambda item: -np.logaddexp(*item[1]))[:width])
    return [(prefix, np.logaddexp(*ends)) for prefix, ends in beam.items()]


def _decode(
    scores: Array, lengths: Array, blank: int, beam_width: int, top_paths: int
) -> tuple[Array, Array, Array]:
    steps, batch, _ = scores.shape
    found = np.full((batch, top_paths), -np.inf, scores.dtype)
    counts, paths = np.zeros(found.shape, np.int32), np.zeros((*found.shape, steps), np.int32)
    for n, length in enumerate(lengths):
        best = _search(scores[:length, n].astype(float), blank, beam_width)[:top_paths]
        for rank, (labels, score) in enumerate(best):
            found[n, rank], counts[n, rank] = score, len(labels)
            paths[n, rank, : len(labels)] = labels
    return found, counts, paths


register_op(_OP, _decode, _DOMAIN)


def ctc_beam_search_decoder(
    probs: torch.Tensor,
    lengths: torch.Tensor,
    blank: int = 0,
    beam_width: int = 100,
    top_paths: int = 1,
) -> list[torch.Tensor]:
    """Returns the log-probabilities, the lengths and the labels of each sample's best paths.

    `probs` are log-probabilities, as [time, batch, class].
    """
    settings = {"blank": blank, "beam_width": beam_width, "top_paths": top_paths}
    if marks.current_marks() is None:
        return list(map(to_tensor, _decode(to_array(probs), to_array(lengths), **settings)))
    shape, steps = (probs.shape[1], top_paths), probs.shape[0]
    returns = [probs.new_empty(shape), *(torch.empty(shape + x).int() for x in ((), (steps,)))]
    return marks.custom_op(
        _OP, probs.detach(), lengths, returns=returns, domain=_DOMAIN, attributes=settings
    )
