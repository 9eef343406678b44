"""The settings of a model's `generation_config` that steer even its likeliest tokens."""

# pyright: basic, reportMissingImports=false

from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers

from ....target.dtypes import Array
from ..model import refuse

_PROCESSORS: dict[str, Callable[[Any, int, Sequence[int]], Any]] = {
    "sequence_bias": lambda x, *_: transformers.SequenceBiasLogitsProcessor(x),
    "repetition_penalty": lambda x, *_: transformers.RepetitionPenaltyLogitsProcessor(float(x)),
    "no_repeat_ngram_size": lambda x, *_: transformers.NoRepeatNGramLogitsProcessor(x),
    "bad_words_ids": lambda x, _, stops: transformers.NoBadWordsLogitsProcessor(x, list(stops)),
    "min_length": lambda x, _, stops: transformers.MinLengthLogitsProcessor(x, list(stops)),
    "min_new_tokens": lambda x, prompt, stops: transformers.MinLengthLogitsProcessor(
        prompt + x, list(stops)
    ),
    "forced_bos_token_id": lambda x, *_: transformers.ForcedBOSTokenLogitsProcessor(x),
    "suppress_tokens": lambda x, *_: transformers.SuppressTokensLogitsProcessor(x),
    "begin_suppress_tokens": lambda x, prompt, _: transformers.SuppressTokensAtBeginLogitsProcessor(
        x, prompt
    ),
}
"""Each takes the setting, the prompt's length and the stop tokens. They apply in this order."""
_REFUSED = (
    *("encoder_repetition_penalty", "encoder_no_repeat_ngram_size", "guidance_scale"),
    *("exponential_decay_length_penalty", "watermarking_config"),
)


def _is_set(config: Any, name: str) -> bool:
    neutral = None if name.endswith("_id") else 1 if name.endswith(("penalty", "scale")) else 0
    return getattr(config, name, None) not in (None, [], neutral)


class Scores:
    """Adjusts logits as transformers' `generate` does, before it takes the likeliest or samples."""

    def __init__(self, config: Any) -> None:
        for name in _REFUSED:
            if _is_set(config, name):
                refuse(f"its generation_config sets {name}, which is not supported")
        self._settings = {x: getattr(config, x) for x in _PROCESSORS if _is_set(config, x)}
        stops = config.eos_token_id
        self.stop_tokens: list[int] = [stops] if isinstance(stops, int) else list(stops or ())

    def __call__(self, logits: Array, tokens: Sequence[int], prompt: int) -> Array:
        if not self._settings:
            return logits
        ids, scores = torch.tensor([tokens]), torch.from_numpy(logits.astype("f"))[None]
        for name, setting in self._settings.items():
            scores = _PROCESSORS[name](setting, prompt, self.stop_tokens)(ids, scores)
        return scores[0].numpy()
