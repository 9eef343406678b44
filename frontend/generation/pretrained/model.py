"""A model of transformers, as a generator uses it.

Each entry point is captured for one row, and `ipu-rebatch` makes a batch of it. So each row has its
own length, and gets what the model gives it alone.
"""

# pyright: basic, reportMissingImports=false

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from ....dialects.blobs import Blob
from ....dialects.module import Node
from ....dialects.naming import CACHE
from ....dialects.onnx import InputOp
from ....driver.options.declarations import Options
from ....driver.source import load_module
from ....errors import InvalidInputError
from ....passes.onnx.fix_shapes import OnnxFixShapes
from ....passes.onnx.support.batch_request import BATCH_DIM
from ....target.dtypes import Array
from ....torch_io.capture.attributes import evaluating
from ....torch_io.capture.module import Request
from ....torch_io.capture.subject import Subject
from ....torch_io.model import CapturedModel
from ..model import CONTEXT, LOGITS, TOKENS, LanguageModel, Span, refuse
from . import encoder_inputs
from .calls import ENCODED, NEXT, START, Decoding, Encoding, require_plain_cache
from .scores import Scores

_WITH_ENCODER = 512
"""The default context of a model whose encoder always works on a text that long."""
_LIMITS = "max_position_embeddings", "max_target_positions"
_TRIED_TOKENS = 3


@dataclass(frozen=True)
class _Reader:
    module: Callable[[], ModuleOp]
    width: int

    def runs(self, spans: Sequence[Span]) -> Iterator[tuple[list[int], dict[str, Array]]]:
        """Padding follows a row's tokens, so it is not attended to, and is later overwritten."""
        tokens = np.array([[*x.tokens, *[0] * (self.width - len(x.tokens))] for x in spans])
        rows = [number for number, span in enumerate(spans) if span.tokens]
        yield rows, {TOKENS: tokens, START: np.array([span.start for span in spans])}


class PretrainedModel(LanguageModel):
    def __init__(self, model: Any, options: Options) -> None:
        if not model.can_generate():
            refuse(f"{type(model).__name__} has no head that gives the next token")
        if options.dims:
            raise InvalidInputError("dims (--dim) cannot apply: this model has no open dimension")
        require_plain_cache(model)
        self._model, self._options = model, options
        self._scores = Scores(model.generation_config)
        self.stop_tokens = self._scores.stop_tokens
        self.has_weights = options.weights and not any(x.is_meta for x in model.parameters())
        config = model.config.get_text_config(decoder=True)
        self._has_encoder = model.config.is_encoder_decoder
        if self._has_encoder:
            self.start_token = model.generation_config.decoder_start_token_id
        limits = filter(None, (getattr(config, name, None) for name in _LIMITS))
        self.context = min(_WITH_ENCODER if self._has_encoder else CONTEXT, *limits, CONTEXT)
        self._longest = _longest_with_one_rope(config)
        self.context = min(self.context, self._longest or self.context)
        self._data: dict[str, Blob] = {}
        """The weights as they were first captured, which all entry points share."""
        self._states: dict[int, dict[str, torch.Tensor]] = {}

    def options_for(self, batch: int) -> Options:
        return self._options

    def reader(self, context: int, batch: int, width: int) -> _Reader:
        if self._longest and context > self._longest:
            refuse(
                f"its long rope turns all of a prompt otherwise once that is past {self._longest} "
                "tokens, which a chunk cannot know. Take a context within that, or its ONNX export"
            )
        state = dict(self._state(context))
        encoded = tuple(state.pop(ENCODED).shape) if self._has_encoder else ()
        subject = Decoding(self._model, _tokens(width) | state, (), context, encoded)
        captured = cache(lambda: self._captured(subject))
        return _Reader(lambda: self._module(captured(), state, batch), width)

    def encoder(self, context: int, batch: int) -> ModuleOp | None:
        if not self._has_encoder:
            return None
        state = {n: x for n, x in self._state(context).items() if n.startswith("encoder.")}
        subject = Encoding(self._model, encoder_inputs.examples(self._model, context) | state, ())
        return self._module(self._captured(subject), state, batch)

    def encoder_inputs(
        self, given: Mapping[str, Any] | None, rows: int, context: int
    ) -> dict[str, Array]:
        if not self._has_encoder:
            return super().encoder_inputs(given, rows, context)
        examples = encoder_inputs.examples(self._model, context).items()
        return encoder_inputs.conform(given, {n: tuple(x.shape[1:]) for n, x in examples}, rows)

    def scores(self, logits: Array, tokens: Sequence[int], prompt: int) -> Array:
        return self._scores(logits, tokens, prompt)

    def _captured(self, subject: Subject) -> CapturedModel:
        with evaluating(self._model):
            request = Request(data=self._data, has_data=self.has_weights)
            captured = CapturedModel.of(subject, request)
        self._data |= {weight.name: weight.data for weight in captured.capture.weights.values()}
        return captured

    def _module(self, captured: CapturedModel, state: Mapping[str, Any], batch: int) -> ModuleOp:
        outputs = captured.capture.outputs
        pairs = {name: NEXT + name if NEXT + name in outputs else None for name in state}
        module = load_module(captured, replace(self._options, state=pairs))
        for op in module.ops:
            if isinstance(op, InputOp) and op.tensor.data in state:
                op.location = Node(op.tensor.data, CACHE).location()
        OnnxFixShapes(dims=Options(dims={BATCH_DIM: batch}).for_pass("dims")).apply(
            Context(), module
        )
        return module

    def _state(self, context: int) -> dict[str, torch.Tensor]:
        """Returns a tensor without data for each cache, which a call without caches shows."""

        def made_by(subject: Subject) -> dict[str, torch.Tensor]:
            return {
                name.removeprefix(NEXT): torch.empty(var.shape, dtype=var.dtype, device="meta")
                for name, var in self._captured(subject).capture.outputs.items()
                if name != LOGITS
            }

        if context not in self._states:
            model, state = self._model, dict[str, torch.Tensor]()
            if self._has_encoder:
                state = made_by(Encoding(model, encoder_inputs.examples(model, context), (), True))
            encoded = tuple(state[ENCODED].shape) if self._has_encoder else ()
            given = _tokens(1) | {name: x for name, x in state.items() if name != ENCODED}
            if not (own := made_by(Decoding(model, given, (), context, encoded))):
                refuse("it keeps no keys and values in its cache")
            if self.has_weights:
                self._check_static_cache(context, own)
            self._states[context] = own | state
        return self._states[context]

    def _check_static_cache(self, context: int, own: Mapping[str, torch.Tensor]) -> None:
        """Refuses a model whose logits, in PyTorch itself, change with a cache of fixed size.

        GPT-Neo's do: it takes its window from the end of the keys, where such a cache is unused.
        """
        model, count = self._model, min(_TRIED_TOKENS, context)
        tokens = torch.arange(1, count + 1)[None] % model.get_output_embeddings().weight.shape[0]
        state = {name: torch.zeros_like(x, device="cpu") for name, x in own.items()}
        with evaluating(model), torch.no_grad():
            inputs, encoded = {TOKENS: tokens}, ()
            if self._has_encoder:
                inputs = encoder_inputs.examples(model, context)
                made = Encoding(model, inputs, (), True).call(inputs, None)
                encoded = tuple(made.pop(ENCODED).shape)
                state |= {name.removeprefix(NEXT): x for name, x in made.items()}
                inputs["decoder_input_ids"] = tokens
            expected = model(**inputs, use_cache=False, return_dict=True).logits[0, -1].float()
            subject, found = Decoding(model, {}, (), context, encoded), expected
            for start in range(count):
                step = {TOKENS: tokens[:, start, None], START: torch.tensor([start])}
                found = subject.call(step | state, None)[LOGITS][0, 0].float()
        allowed = torch.finfo(model.dtype).eps ** 0.5 * 4 * expected.nan_to_num(0, 0, 0).abs().max()
        if ((found - expected).abs() > allowed).any():
            refuse(f"in PyTorch, {type(model).__name__} gives other logits with a static cache")


def _longest_with_one_rope(config: Any) -> int | None:
    """Returns the length past which a rotary embedding takes other frequencies, if it does."""
    ropes = getattr(config, "rope_parameters", None) or {}
    each = (ropes, *(x for x in ropes.values() if isinstance(x, dict)))  # or by kind of layer
    lengths = (x["original_max_position_embeddings"] for x in each if "long_factor" in x)
    return min(lengths, default=None)


def _tokens(width: int) -> dict[str, torch.Tensor]:
    return {TOKENS: torch.zeros(1, width, dtype=torch.int64), START: torch.tensor([0])}
