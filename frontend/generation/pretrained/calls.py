"""The calls of a model that become a generator's entry points, each for one row of a batch.

A call takes its caches as plain tensors, and returns each one that it changes under `NEXT`.
"""

# pyright: basic, reportMissingImports=false

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from transformers import cache_utils
from transformers.modeling_outputs import BaseModelOutput

from ....torch_io.capture.origins import Origins
from ....torch_io.capture.subject import Subject
from ..model import LOGITS, MASK, POSITIONS, TOKENS, refuse

START, NEXT = "start", "next."
"""The input that says how many tokens the cache holds, and the prefix of a state's next value."""
OWN, CROSS, ENCODED, ENCODER_MASK = "cache", "encoder.cache", "encoded", f"encoder.{MASK}"
_PARTS = "keys", "values"


def require_plain_cache(model: Any) -> None:
    """Refuses a model with a state, such as a recurrent one, that padding would spoil."""
    for number, layer in enumerate(cache_utils.StaticCache(model.config, max_cache_len=2).layers):
        if type(layer) not in (cache_utils.StaticLayer, cache_utils.StaticSlidingWindowLayer):
            refuse(f"layer {number} keeps more than keys and values ({type(layer).__name__})")


def _own_cache(model: Any, context: int, given: Mapping[str, Any]) -> Any:
    """Returns a cache in which each layer keeps all tokens. A window is then only a mask."""
    cache = cache_utils.StaticCache(model.config, max_cache_len=context)
    for number in range(len(cache.layers)):
        cache.layers[number] = layer = cache_utils.StaticLayer(context)
        if _fill(layer, f"{OWN}.{number}", given):
            layer.cumulative_length = given[START].reshape(()).clone()
    return cache


def _fill(layer: Any, name: str, given: Mapping[str, Any]) -> bool:
    if is_given := f"{name}.keys" in given:
        layer.keys, layer.values = (given[f"{name}.{part}"] for part in _PARTS)
        layer.device, layer.dtype, layer.is_initialized = layer.keys.device, layer.keys.dtype, True
    return is_given


def _contents(cache: Any, prefix: str) -> dict[str, torch.Tensor]:
    used = ((number, layer) for number, layer in enumerate(cache.layers) if layer.is_initialized)
    return {f"{NEXT}{prefix}.{n}.{part}": getattr(x, part) for n, x in used for part in _PARTS}


@dataclass(frozen=True)
class Decoding(Subject):
    """Adds tokens to the cache. Where the caches are not given, it makes empty ones."""

    context: int
    encoded: tuple[int, ...] = ()
    """The shape of the encoder's result, of which the decoder reads only the keys and values."""

    def call(self, arguments: dict[str, Any], origins: Origins | None) -> Any:
        model: Any = self.module
        tokens, own = arguments[TOKENS], _own_cache(model, self.context, arguments)
        positions = arguments[START][:, None] + torch.arange(tokens.shape[1])
        if model.config.is_encoder_decoder:
            hidden = torch.zeros(self.encoded, dtype=model.dtype)
            result, _ = _decode_after(model, hidden, tokens, own, arguments)
        else:
            takes_positions = POSITIONS in inspect.signature(model.forward).parameters
            given = {POSITIONS: positions} if takes_positions else {}
            given[MASK] = (torch.arange(self.context) <= positions[:, -1:]).long()
            result = model(input_ids=tokens, cache=own, use_cache=True, return_dict=True, **given)
        return ({LOGITS: result.logits} if tokens.shape[1] == 1 else {}) | _contents(own, OWN)


def _decode_after(
    model: Any, hidden: torch.Tensor, tokens: torch.Tensor, own: Any, given: Mapping[str, Any]
) -> tuple[Any, Any]:
    """Runs a decoder on an encoder's result, and returns its results and its cache of that."""
    cross = cache_utils.Cache([cache_utils.DynamicLayer() for _ in own.layers])
    for number, layer in enumerate(cross.layers):
        _fill(layer, f"{CROSS}.{number}", given)
    result = model(
        encoder_outputs=BaseModelOutput(last_hidden_state=hidden),  # pyright: ignore[reportArgumentType]
        decoder_input_ids=tokens,
        cache=cache_utils.EncoderDecoderCache(own, cross),
        use_cache=True,
        return_dict=True,
        **({MASK: given[ENCODER_MASK]} if ENCODER_MASK in given else {}),
    )
    return result, cross


@dataclass(frozen=True)
class Encoding(Subject):
    """Runs the encoder, and gives the keys and values that each of the decoder's layers takes."""

    gives_encoded: bool = False

    def call(self, arguments: dict[str, Any], origins: Origins | None) -> Any:
        model: Any = self.module
        inputs = {name: x for name, x in arguments.items() if not name.startswith("encoder.")}
        hidden = model.get_encoder()(**inputs, return_dict=True).last_hidden_state
        mask = {ENCODER_MASK: inputs[MASK]} if MASK in inputs else {}
        token = torch.zeros(1, 1, dtype=torch.int64)
        _, cross = _decode_after(model, hidden, token, _own_cache(model, 2, {}), mask)
        results = _contents(cross, CROSS) | {NEXT + name: x for name, x in mask.items()}
        return results | ({ENCODED: hidden} if self.gives_encoded else {})
