"""A decoder's two programs: one that takes a step, and one that reads a prompt in chunks."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...dialects.onnx import InputOp
from ...driver.compiler import compile_module
from ...driver.executable import Executable
from ...driver.options import DECLARATIONS, Options
from ...driver.pipeline import Hook, Pipeline, no_hook, pipeline
from ...driver.presets import fix_values
from ...driver.source import Source, load_module
from ...driver.state import declare_state
from ...errors import CompileWarning, Error, InvalidInputError, OutOfMemoryError
from ...passes.ipu.fix_caches import SLOTS, IpuFixCaches
from ...report.generation import generation_figures
from ...target.dtypes import Array
from .decoder import MASK, POSITIONS, SWITCHES, TOKENS, Decoder, find_decoder
from .residence import Residence

CONTEXT, CHUNK = 2048, 32
"""The default tokens in a cache, and of a prompt that go at once if they fit."""
_LEAST_CHUNK = 2
_TYPICAL_PROMPT = 128
_OWN_OPTIONS = ("state", "shapes", "loss", "micro_batches", "sample_inputs")


def load_decoder(model: Source, options: Options) -> tuple[ModuleOp, Decoder]:
    """Returns the module of a decoder, with its caches declared as state, and its interface."""
    if given := [name for name in _OWN_OPTIONS if DECLARATIONS[name] in options.changed()]:
        raise InvalidInputError(f"{DECLARATIONS[given[0]]} cannot apply to a generator")
    module = load_module(model, options)
    inputs = [op.tensor.data for op in module.ops if isinstance(op, InputOp)]
    fix_values(module, {name: value for name, value in SWITCHES.items() if name in inputs})
    decoder = find_decoder(module, options.dims)
    declare_state(module, decoder.state)
    return module, decoder


class Programs:
    """The programs for one context and batch. Both count their weights and their cache once."""

    def __init__(
        self,
        module: ModuleOp,
        decoder: Decoder,
        options: Options,
        context: int,
        batch: int,
        chunk: int,
        hook: Hook = no_hook,
    ) -> None:
        self.decoder, self.context, self.batch = decoder, context, batch
        residence, base = Residence(), options.pipeline or pipeline()

        def compiled(tokens: int, passes: Pipeline) -> Executable:
            passes = passes.insert_after("onnx-to-ipu", IpuFixCaches(batch, only_caches=tokens > 1))
            shapes = decoder.shapes(batch, tokens, context)
            given = replace(options, shapes=shapes, dims={}, pipeline=passes)
            return compile_module(module.clone(), given, hook)

        self.step = compiled(1, residence.noting(base))
        self.prefill: Executable | None = None
        self.chunk = min(chunk, context // 4)
        """The tokens that `prefill` takes in a run, or 1 if there is no such program."""
        memory, capacity = self.step.report()["memory"], self.step.report()["target"]["tile_bytes"]
        while self.chunk >= _LEAST_CHUNK:
            try:
                with warnings.catch_warnings(action="ignore", category=CompileWarning):
                    self.prefill = compiled(self.chunk, residence.following(base, options.ipus))
                if (memory["bytes_by_tile"] + residence.added_bytes).max() > capacity:
                    self.drop_prefill("its constants do not fit beside those of a step")
                return
            except OutOfMemoryError:
                if self.chunk // 4 < _LEAST_CHUNK:
                    self.drop_prefill("it does not fit")
                self.chunk //= 4
            except Error as error:
                self.drop_prefill(str(error))
        self.chunk = 1

    def drop_prefill(self, reason: str) -> None:
        message = f"prompts go token by token, as a program for {self.chunk} at once will not do"
        warnings.warn(f"{message}: {reason}", CompileWarning, 3)
        self.prefill, self.chunk = None, 1

    @property
    def rows(self) -> int:
        """The prompts that go at once, over this process's replicas."""
        return self.batch * len(self.step.local_replicas)

    def inputs(
        self, program: Executable, tokens: Sequence[Sequence[int]], starts: Sequence[int]
    ) -> dict[str, Array]:
        """Returns the inputs that add `tokens` to rows whose caches hold `starts` tokens so far.

        A row may have fewer tokens than the program takes, or none. The rest is padding, which
        comes later and so is not attended to, and which is written only to unused slots.
        """
        width = self.chunk if program is self.prefill else 1
        slots, tail = np.arange(self.context), self.context - width
        start, count = np.array(starts)[:, None], np.array(list(map(len, tokens)))[:, None]
        offsets = slots[:width]
        inputs = {
            TOKENS: np.array([[*row, *[0] * (width - len(row))] for row in tokens]),
            POSITIONS: np.where(offsets < count, start + offsets, 0),
        }
        if self.decoder.appends:
            inputs[MASK] = (slots < start) | (slots >= tail)
            ends = np.broadcast_to(tail + offsets, inputs[TOKENS].shape)
            inputs[SLOTS] = np.hstack([np.where(offsets < count, start + offsets, ends), ends])
        else:
            inputs[MASK] = slots < np.minimum(start, tail) + width
        return {
            name: inputs[name].astype(dtype).reshape(shape)
            for name, (shape, dtype) in program.inputs.items()
        }

    def report(self, prompt_tokens: int | None = None) -> dict[str, Any]:
        """Returns the report of a step, with the figures of generation under "generation"."""
        prefill = self.prefill and self.prefill.report()
        sizes = self.context, self.batch, self.chunk, prompt_tokens
        return with_generation(self.step.report(), prefill, *sizes)


def chunked_tokens(length: int, context: int, chunk: int) -> int:
    """Returns how many tokens of a prompt go in chunks. The last always takes a step.

    A chunk also needs the last slots of the cache, so it may fill none of those.
    """
    return min(max(length - 1, 0), context - chunk) if chunk > 1 else 0


def with_generation(
    step: dict[str, Any],
    prefill: dict[str, Any] | None,
    context: int,
    batch: int,
    chunk: int = 1,
    prompt_tokens: int | None = None,
) -> dict[str, Any]:
    """Returns the report of a step, with the figures of generation added."""
    length = min(_TYPICAL_PROMPT, context // 2) if prompt_tokens is None else prompt_tokens
    if not 0 < length < context:
        raise InvalidInputError(f"a prompt has from 1 to {context - 1} tokens, not {length}")
    sizes = context, batch, chunk, length, chunked_tokens(length, context, chunk)
    return step | {"generation": generation_figures(step, prefill, *sizes)}
