"""`ipuc.Generator`."""

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ...dialects.guesses import no_weights
from ...driver.executable.executable import Executable
from ...driver.options.declarations import Options
from ...driver.pipeline.phases import Hook, no_hook
from ...errors import InvalidInputError, UnsupportedError
from ...target.dtypes import Array
from ...utils.collector import collector_paused
from ...utils.engines import Engine
from .model import CONTEXT, LOGITS, LanguageModel, Span
from .programs import CHUNK, Programs, check_sizes, chunked_tokens, shaped_for
from .sampling import Sampling, check_count, token_list, token_rows
from .sources import load_model
from .turns import Call, Ending, Turns

_Run: TypeAlias = Callable[[Executable, dict[str, Array]], dict[str, Array]]


class Generator:
    """Generates tokens with a decoder whose keys and values stay on the chip.

    The model is one of transformers, its folder or its name on the hub, or an ONNX file in
    Optimum's layout or onnxruntime-genai's. It is compiled once for `batch` prompts, with a cache
    of `context` tokens for each. Prompts go in by `chunk` tokens at a time. The other keywords are
    the options of `ipuc.compile`.
    """

    @collector_paused()
    def __init__(
        self,
        model: Any,
        context: int | None = None,
        *,
        batch: int = 1,
        chunk: int = CHUNK,
        hook: Hook = no_hook,
        **options: Any,
    ) -> None:
        asked, batch = check_sizes(CONTEXT if context is None else context, batch)
        checked, self._chunk = Options.of(options), check_count("chunk", chunk, 1)
        self._model = model if isinstance(model, LanguageModel) else load_model(model, checked)
        self.context = self._model.context if context is None else asked
        self._can_run = checked.precision != "float8"
        self._programs = self._compiled(batch, hook)
        self._turns = Turns()

    def _compiled(self, batch: int, hook: Hook = no_hook) -> Programs:
        programs = Programs(self._model, self.context, batch, self._chunk, hook)
        # The trial packs the weights, which a report has no use for. So it waits for the first
        # prompt, unless the figures for prompts are in doubt.
        can_try = programs.prefill is not None and self._can_run and self._model.has_weights
        if can_try and not self._model.shows_causal_mask(self.context):
            programs.check_chunks()
        return programs

    @property
    def endings(self) -> list[Ending | None]:
        """Why each prompt of this thread's latest `generate` has ended, or None if it has not."""
        return self._turns.latest.endings

    @property
    def executable(self) -> Executable:
        """The compiled decoder. Its first entry point takes one step."""
        return self._programs.step

    def report(self, prompt_tokens: int | None = None) -> dict[str, Any]:
        """The report of one step, with the rates of generation under "generation".

        The time to the first token is that for a prompt of `prompt_tokens`.
        """
        return self._programs.report(prompt_tokens)

    def generate(
        self,
        token_ids: Iterable[int] | Iterable[Iterable[int]],
        max_tokens: int | None = None,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int = 0,
        stop_tokens: Iterable[int] | None = None,
        encoder_inputs: Mapping[str, Any] | None = None,
        checked: bool = False,
        check_overflow: bool | None = None,
        engine: Engine | None = None,
    ) -> Iterator[Any]:
        """Yields the new tokens that follow a prompt: the likeliest, unless it is asked to sample.

        For a list of prompts it yields lists, with None for a prompt that has ended. More prompts
        than `batch` take a new compilation. A prompt ends after `max_tokens`, after one of the
        `stop_tokens`, or when the context is full, which is a warning if `max_tokens` was given.
        The stop tokens are by default the model's own. An encoder runs once, on `encoder_inputs`.
        The last three keywords are those of `Executable.run`.
        """
        if not self._model.has_weights:
            raise no_weights("generate")
        if not self._can_run:
            raise UnsupportedError(
                "the precision float8 needs sample inputs to run, and a generator takes none. "
                "It can report in float8, and generate in float16"
            )
        prompts, is_batch = self._prompts(token_ids)
        sampling, seed = Sampling(temperature, top_k, top_p), check_count("seed", seed, 0)
        most = None if max_tokens is None else check_count("max_tokens", max_tokens, 0)
        stop_tokens = self._model.stop_tokens if stop_tokens is None else stop_tokens
        stops = set(token_list("stop_tokens", stop_tokens))
        encoded = self._model.encoder_inputs(encoder_inputs, len(prompts), self.context)
        with self._turns.lock:
            if len(prompts) > self._programs.rows:
                replicas = len(self.executable.local_replicas)
                self._programs = self._compiled(-(-len(prompts) // replicas))
            (programs := self._programs).check_chunks()
        # Each prompt has its own numbers, so it draws alike whatever the other rows do.
        randoms = [np.random.default_rng([seed, row]) for row in range(len(prompts))]
        choosers = [partial(sampling.choose, random=random) for random in randoms]

        def run(program: Executable, inputs: dict[str, Array]) -> dict[str, Array]:
            return program.run(inputs, checked, check_overflow, engine)

        self._turns.begin(call := Call(["max_tokens" if most == 0 else None for _ in prompts]))
        steps = self._steps(programs, call, prompts, encoded, most, stops, choosers, run)
        return steps if is_batch else (tokens[0] for tokens in steps)

    def _prompts(self, token_ids: Any) -> tuple[list[list[int]], bool]:
        """Returns the prompts as lists, and whether they were given as a batch."""
        prompts, is_batch = token_rows("token_ids", token_ids, "a prompt")
        vocabulary = self._programs.vocabulary
        for prompt in prompts:
            check_prompt(prompt, self.context)
            if max(prompt) >= vocabulary:
                raise InvalidInputError(f"the model has {vocabulary} tokens, and no {max(prompt)}")
        return prompts, is_batch

    def _steps(
        self,
        programs: Programs,
        call: Call,
        prompts: Sequence[list[int]],
        encoded: Mapping[str, Array],
        most: int | None,
        stops: Collection[int],
        choosers: Sequence[Callable[[Array], int]],
        run: _Run,
    ) -> Iterator[list[int | None]]:
        rows = [*prompts, *[list[int]()] * (programs.rows - len(prompts))]
        lengths, endings, count = list(map(len, rows)), call.endings, 0
        try:
            while active := [number for number, ending in enumerate(endings) if ending is None]:
                spans = [
                    Span(
                        row[-1:] if number in active else (), max(len(row) - 1, 0), lengths[number]
                    )
                    for number, row in enumerate(rows)
                ]
                logits: dict[int, Array] = {}
                with self._turns.turn(call, programs.step):
                    if count == 0:
                        _read_prompts(programs, rows, encoded, run)
                    for served, inputs in programs.runs(programs.step, spans):
                        found = run(programs.step, inputs)[LOGITS].reshape(len(rows), -1)
                        logits |= {number: found[number] for number in served}
                new: list[int | None] = [None] * len(prompts)
                count += 1
                for number in active:
                    scores = self._model.scores(logits[number], rows[number], lengths[number])
                    new[number] = token = choosers[number](scores)
                    rows[number].append(token)
                    if token in stops or count == most:
                        endings[number] = "stop" if token in stops else "max_tokens"
                    elif len(rows[number]) == self.context:
                        endings[number] = "context"
                yield new
        finally:
            call.end()
        if most is not None and "context" in endings:
            message = f"the context of {self.context} tokens is full, short of max_tokens={most}"
            warnings.warn(message, stacklevel=2)


def _read_prompts(
    programs: Programs, rows: Sequence[list[int]], encoded: Mapping[str, Array], run: _Run
) -> None:
    """Empties the cache, runs any encoder, and puts all but each row's last token in the cache."""
    step, held = programs.step, [0] * len(rows)

    def feed(program: Executable, width: int, ends: Sequence[int]) -> None:
        while any(start < end for start, end in zip(held, ends, strict=True)):
            parts = zip(rows, held, ends, strict=True)
            spans = [Span(row[at : min(at + width, end)], at, len(row)) for row, at, end in parts]
            for _, inputs in programs.runs(program, spans):
                run(program, inputs)
            held[:] = [span.start + len(span.tokens) for span in spans]

    chunked = [chunked_tokens(len(row), programs.context, programs.chunk) for row in rows]
    step.reset_state()
    if programs.encoder is not None:  # An idle row repeats another.
        filled = {name: np.resize(x, (len(rows), *x.shape[1:])) for name, x in encoded.items()}
        run(programs.encoder, shaped_for(programs.encoder, filled))
    if programs.prefill is not None:
        feed(programs.prefill, programs.chunk, chunked)
    feed(step, 1, [len(row) - 1 for row in rows])


def check_prompt(prompt: Sequence[int], context: int) -> None:
    if not 0 < len(prompt) < context:
        raise InvalidInputError(
            f"a prompt needs from 1 to {context - 1} tokens in a context of {context}, "
            f"and this one has {len(prompt)}"
        )
