"""A generator's entry points: for a step, for a prompt in chunks, and for any encoder."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...driver.compiler import compile_module
from ...driver.executable.executable import Executable
from ...driver.fitting import first_fit
from ...driver.options.declarations import Options
from ...driver.pipeline.phases import Hook, no_hook
from ...driver.source import join_entries
from ...errors import CompileWarning, Error, InvalidInputError, OutOfMemoryError
from ...report.generation import generation_figures
from ...target.dtypes import Array
from ...utils.collector import collector_paused
from .model import LOGITS, LanguageModel, Span
from .sampling import check_count

CHUNK = 32
"""The default tokens of a prompt that go at once, if they fit."""
MAX_CONTEXT, MAX_BATCH = 2**20, 2**16
_STEP, _PROMPT, _ENCODER = "step", "prompt", "encoder"
_LEAST_CHUNK = 2
_TYPICAL_PROMPT = 128


def check_sizes(context: int, batch: int) -> tuple[int, int]:
    """Returns the context and the batch as ints, or raises if one is out of bounds."""
    context = check_count("context", context, 2, MAX_CONTEXT)
    return context, check_count("batch", batch, 1, MAX_BATCH)


class Programs:
    """The entry points for one context and batch, which share their weights and their cache."""

    @collector_paused()
    def __init__(
        self,
        model: LanguageModel,
        context: int,
        batch: int,
        chunk: int,
        hook: Hook = no_hook,
        compile: Callable[[ModuleOp, Options, Hook], Executable] = compile_module,
    ) -> None:
        context, batch = check_sizes(context, batch)
        self.model, self.context, self.batch = model, context, batch
        self._readers = {1: model.reader(context, batch, 1)}
        self._is_tried = False
        encoder = model.encoder(context, batch)
        failures: list[OutOfMemoryError] = []

        def compile_entries(**readers: int) -> Executable:
            entries = {name: self._readers[width].module() for name, width in readers.items()}
            if encoder is not None:
                entries[_ENCODER] = encoder.clone()
            module = join_entries(entries) if len(entries) > 1 else entries[_STEP]
            with warnings.catch_warnings():  # That a row is computed as if alone is what is wanted.
                warnings.filterwarnings("ignore", "the model is fixed at batch 1", CompileWarning)
                return compile(module, model.options_for(batch), hook)

        alone = cache(lambda: compile_entries(step=1))

        def chunks() -> Iterator[int]:
            while self.chunk >= _LEAST_CHUNK:
                yield self.chunk
                if failures[-1].report.get("entry") != _PROMPT:
                    alone()  # which raises, unless it was the prompt's constants that took the room
                if self.chunk // 4 < _LEAST_CHUNK:
                    return
                self.chunk //= 4

        def with_prompt(tokens: int) -> Executable:
            self._readers[tokens] = model.reader(context, batch, tokens)
            return compile_entries(step=1, prompt=tokens)

        self.chunk = min(chunk, context // 4)
        """The tokens that `prefill` takes in a run, or 1 if there is no such program."""
        try:
            both, reason = first_fit(chunks(), with_prompt, failures), "it does not fit"
        except OutOfMemoryError:
            raise
        except Error as error:
            both, reason = None, str(error)
        self.step = both or alone()
        self.prefill = both and both.entry(_PROMPT)
        self.encoder = self.step.entry(_ENCODER) if _ENCODER in self.step.entries else None
        if both is None and self.chunk >= _LEAST_CHUNK:
            self._drop_prefill(reason)
        self.chunk = self.chunk if both else 1

    def check_chunks(self) -> None:
        """Stops using the entry point for prompts if a trial shows it to be unfit.

        The trial runs once, and empties the cache.
        """
        if (prefill := self.prefill) is None or self._is_tried:
            return

        def feed(tokens: list[int]) -> None:
            for _, inputs in self.runs(prefill, [Span(tokens, 0, self.chunk)] * self.rows):
                prefill.run(inputs, check_overflow=False)

        if reason := self.model.fault_of_chunks(prefill, feed, self.chunk, self.vocabulary):
            self._drop_prefill(reason)
        self._is_tried = True

    def _drop_prefill(self, reason: str) -> None:
        message = f"prompts go token by token, as a program for {self.chunk} at once will not do"
        warnings.warn(f"{message}: {reason}", CompileWarning, 3)
        self.prefill, self.chunk = None, 1

    @property
    def rows(self) -> int:
        """The prompts that go at once, over this process's replicas."""
        return self.batch * len(self.step.local_replicas)

    @property
    def vocabulary(self) -> int:
        return self.step.outputs[LOGITS].shape[-1]

    def runs(
        self, program: Executable, spans: Sequence[Span]
    ) -> Iterator[tuple[list[int], dict[str, Array]]]:
        """Yields the rows and the inputs of each run of `program` that it takes to add `spans`."""
        reader = self._readers[self.chunk if program is self.prefill else 1]
        for rows, inputs in reader.runs(spans):
            yield rows, shaped_for(program, inputs)

    def report(self, prompt_tokens: int | None = None) -> dict[str, Any]:
        """Returns the report of a step, with the figures of generation under "generation"."""
        prefill, encoder = (each and each.report() for each in (self.prefill, self.encoder))
        sizes = self.context, self.batch, self.chunk, prompt_tokens
        return with_generation(self.step.report(), prefill, encoder, *sizes)


def shaped_for(program: Executable, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """Returns inputs that have all rows on one axis in the types that `program` takes."""
    specs = program.inputs.items()
    return {name: np.asarray(inputs[name], x.dtype).reshape(x.shape) for name, x in specs}


def chunked_tokens(length: int, context: int, chunk: int) -> int:
    """Returns how many tokens of a prompt go in chunks. The last always takes a step.

    A chunk also needs the last slots of the cache, so it may fill none of those.
    """
    return min(max(length - 1, 0), context - chunk) if chunk > 1 else 0


def with_generation(
    step: dict[str, Any],
    prefill: dict[str, Any] | None,
    encoder: dict[str, Any] | None,
    context: int,
    batch: int,
    chunk: int = 1,
    prompt_tokens: int | None = None,
) -> dict[str, Any]:
    """Returns the report of a step, with the figures of generation added."""
    typical = 1 if encoder else min(_TYPICAL_PROMPT, context // 2)
    length = typical if prompt_tokens is None else prompt_tokens
    if not 0 < length < context:
        raise InvalidInputError(f"a prompt has from 1 to {context - 1} tokens, not {length}")
    sizes = context, batch, chunk, length, chunked_tokens(length, context, chunk)
    return step | {"generation": generation_figures(step, prefill, encoder, *sizes)}
