"""`ipuc.Generator`."""

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Literal, TypeAlias, cast

import numpy as np

from ...driver.executable import Executable
from ...driver.options import Options
from ...driver.pipeline import Hook, no_hook
from ...driver.source import Source
from ...errors import ExecutionError, InvalidInputError
from ...target.dtypes import Array
from ...utils.collector import IrOwner
from ...utils.engines import Engine
from .decoder import LOGITS
from .probes import check_chunks, check_positions
from .programs import CHUNK, CONTEXT, Programs, chunked_tokens, load_decoder
from .sampling import Sampling, check_count

Ending: TypeAlias = Literal["max_tokens", "stop", "context"]
_Run: TypeAlias = Callable[[Executable, dict[str, Array]], dict[str, Array]]


class Generator:
    """Generates tokens with a decoder whose keys and values stay on the chip.

    The model is in Optimum's layout or onnxruntime-genai's. It is compiled once for `batch`
    prompts, with a cache of `context` tokens for each. Prompts go in by `chunk` tokens at a time.
    The other keywords are the options of `ipuc.compile`.
    """

    def __init__(
        self,
        model: Source,
        context: int = CONTEXT,
        *,
        batch: int = 1,
        chunk: int = CHUNK,
        hook: Hook = no_hook,
        **options: Any,
    ) -> None:
        self.context, batch = check_count("context", context, 2), check_count("batch", batch, 1)
        checked, chunk = Options.of(options), check_count("chunk", chunk, 1)
        module, decoder = load_decoder(model, checked)
        self._owner = IrOwner([module])
        self._compile = partial(Programs, module, decoder, checked, self.context, chunk=chunk)
        self._programs = self._compiled(batch, hook)
        self._current: object = None
        self.endings: list[Ending | None] = []
        """Why each prompt of the latest `generate` has ended, or None while it has not."""

    def _compiled(self, batch: int, hook: Hook = no_hook) -> Programs:
        programs = self._compile(batch=batch, hook=hook)
        check_positions(programs)
        check_chunks(programs)
        return programs

    @property
    def executable(self) -> Executable:
        """The program that takes one step."""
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
        stop_tokens: Iterable[int] = (),
        checked: bool = False,
        check_overflow: bool = False,
        engine: Engine | None = None,
    ) -> Iterator[Any]:
        """Yields the new tokens that follow a prompt: the likeliest, unless it is asked to sample.

        For a list of prompts it yields lists, with None for a prompt that has ended. More prompts
        than `batch` take a new compilation. A prompt ends after `max_tokens`, after one of the
        `stop_tokens`, or when the context is full, which is a warning if `max_tokens` was given.
        The last three keywords are those of `Executable.run`.
        """
        prompts, is_batch = self._prompts(token_ids)
        sampling, seed = Sampling(temperature, top_k, top_p), check_count("seed", seed, 0)
        most = None if max_tokens is None else check_count("max_tokens", max_tokens, 0)
        stops = set(_token_list("stop_tokens", stop_tokens))
        if len(prompts) > self._programs.rows:
            self._programs = self._compiled(-(-len(prompts) // len(self.executable.local_replicas)))
        # Each prompt has its own numbers, so it draws alike whatever the other rows do.
        randoms = [np.random.default_rng([seed, row]) for row in range(len(prompts))]
        choosers = [partial(sampling.choose, random=random) for random in randoms]
        self._current = this = object()

        def run(program: Executable, inputs: dict[str, Array]) -> dict[str, Array]:
            if self._current is not this:
                raise ExecutionError("a later call of generate has taken over the cache")
            return program.run(inputs, checked, check_overflow, engine)

        self.endings = ["max_tokens" if most == 0 else None for _ in prompts]
        steps = self._steps(prompts, most, stops, choosers, run, self.endings)
        return steps if is_batch else (tokens[0] for tokens in steps)

    def _prompts(self, token_ids: Any) -> tuple[list[list[int]], bool]:
        """Returns the prompts as lists, and whether they were given as a batch."""
        given = _items("token_ids", token_ids)
        is_batch = bool(given) and isinstance(given[0], Iterable)
        prompts = [_token_list("a prompt", each) for each in (given if is_batch else [given])]
        vocabulary = self.executable.outputs[LOGITS].shape[-1]
        for prompt in prompts:
            check_prompt(prompt, self.context)
            if max(prompt) >= vocabulary:
                raise InvalidInputError(f"the model has {vocabulary} tokens, and no {max(prompt)}")
        return prompts, is_batch

    def _read_prompts(self, rows: Sequence[list[int]], run: _Run) -> list[int]:
        """Puts all but the last token of each row in the cache, and returns how many those are."""
        programs, step, held = self._programs, self._programs.step, [0] * len(rows)

        def feed(program: Executable, width: int, ends: Sequence[int]) -> None:
            while any(start < end for start, end in zip(held, ends, strict=True)):
                parts = zip(rows, held, ends, strict=True)
                tokens = [row[start : min(start + width, end)] for row, start, end in parts]
                run(program, programs.inputs(program, tokens, held))
                held[:] = [start + len(new) for start, new in zip(held, tokens, strict=True)]

        chunked = [chunked_tokens(len(row), self.context, programs.chunk) for row in rows]
        if programs.prefill is not None and any(chunked):
            programs.prefill.reset_state()
            feed(programs.prefill, programs.chunk, chunked)
            # On the chip it is the same memory. The simulator has an array for each program.
            step.set_state(programs.prefill.state())
        else:
            step.reset_state()
        feed(step, 1, [len(row) - 1 for row in rows])
        return held

    def _steps(
        self,
        prompts: Sequence[list[int]],
        most: int | None,
        stops: Collection[int],
        choosers: Sequence[Callable[[Array], int]],
        run: _Run,
        endings: list[Ending | None],
    ) -> Iterator[list[int | None]]:
        programs, count = self._programs, 0
        rows = [*prompts, *[list[int]()] * (programs.rows - len(prompts))]
        held = self._read_prompts(rows, run) if None in endings else []
        while active := [number for number, ending in enumerate(endings) if ending is None]:
            tokens = [row[-1:] if number in active else [] for number, row in enumerate(rows)]
            logits = run(programs.step, programs.inputs(programs.step, tokens, held))[LOGITS]
            new: list[int | None] = [None] * len(prompts)
            count += 1
            for number in active:
                new[number] = token = choosers[number](logits.reshape(len(rows), -1)[number])
                rows[number].append(token)
                held[number] += 1
                if token in stops or count == most:
                    endings[number] = "stop" if token in stops else "max_tokens"
                elif len(rows[number]) == self.context:
                    endings[number] = "context"
            yield new
        if most is not None and "context" in endings:
            message = f"the context of {self.context} tokens is full, short of max_tokens={most}"
            warnings.warn(message, stacklevel=2)


def check_prompt(prompt: Sequence[int], context: int) -> None:
    if not 0 < len(prompt) < context:
        raise InvalidInputError(
            f"a prompt needs from 1 to {context - 1} tokens in a context of {context}, "
            f"and this one has {len(prompt)}"
        )


def _items(what: str, given: Any) -> list[Any]:
    is_one_thing = getattr(given, "ndim", 1) == 0 or isinstance(given, str | bytes)
    if is_one_thing or not isinstance(given, Iterable):
        raise InvalidInputError(f"{what} must be a list of token ids, not {given!r}")
    array = cast(Any, given)
    return list(array.tolist() if hasattr(array, "tolist") else array)


def _token_list(what: str, given: Any) -> list[int]:
    return [check_count(f"each token of {what}", token, 0) for token in _items(what, given)]
