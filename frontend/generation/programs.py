"""A decoder's two entry points: one that takes a step, and one that reads a prompt in chunks."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.rewriter import Rewriter

from ...dialects.onnx import InputOp
from ...dialects.traits import OutputPort
from ...driver.compiler import compile_module
from ...driver.executable.executable import Executable
from ...driver.fitting import first_fit
from ...driver.importers import Source
from ...driver.options.declarations import DECLARATIONS, Options
from ...driver.pipeline.edits import pipeline
from ...driver.pipeline.phases import Hook, no_hook
from ...driver.source import join_entries, load_module
from ...errors import CompileWarning, Error, InvalidInputError, OutOfMemoryError
from ...passes.ipu.declare_state import declare_state
from ...passes.ipu.fix_caches import IpuFixCaches
from ...passes.onnx.fix_shapes import OnnxFixShapes
from ...passes.onnx.fix_values import fix_values
from ...report.generation import generation_figures
from ...target.dtypes import Array
from ...utils.collector import collector_paused
from .decoder import SWITCHES, Decoder, drop_windowed_caches, find_decoder
from .feeds import Feeds, Span
from .lengths import Lengths
from .sampling import check_count

CONTEXT, CHUNK = 2048, 32
"""The default tokens in a cache, and of a prompt that go at once if they fit."""
MAX_CONTEXT, MAX_BATCH = 2**20, 2**16
_STEP, _PROMPT = "step", "prompt"
_LEAST_CHUNK = 2
_TYPICAL_PROMPT = 128
_OWN_OPTIONS = ("state", "shapes", "loss", "micro_batches", "sample_inputs")


def check_sizes(context: int, batch: int) -> tuple[int, int]:
    """Returns the context and the batch as ints, or raises if one is out of bounds."""
    context = check_count("context", context, 2, MAX_CONTEXT)
    return context, check_count("batch", batch, 1, MAX_BATCH)


def load_decoder(model: Source, options: Options) -> tuple[ModuleOp, Decoder]:
    """Returns the module of a decoder, with its caches declared as state, and its interface."""
    if given := [name for name in _OWN_OPTIONS if DECLARATIONS[name] in options.changed()]:
        raise InvalidInputError(f"{DECLARATIONS[given[0]]} cannot apply to a generator")
    module = load_module(model, options)
    inputs = [op.tensor.data for op in module.ops if isinstance(op, InputOp)]
    fix_values(module, {name: value for name, value in SWITCHES.items() if name in inputs})
    drop_windowed_caches(module)
    decoder = find_decoder(module, options.dims)
    declare_state(module, decoder.state)
    return module, decoder


class Programs:
    """The entry points for one context and batch, which share their weights and their cache."""

    @collector_paused()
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
        context, batch = check_sizes(context, batch)
        self.decoder, self.context, self.batch = decoder, context, batch
        lengths, is_narrow = Lengths(module, decoder, context), options.precision != "float32"
        passes = (options.pipeline or pipeline()).insert_after("onnx-to-ipu", IpuFixCaches(batch))
        options = replace(options, dims={}, pipeline=passes)
        self._feeds = {1: Feeds(lengths, batch, 1, is_narrow)}
        failures: list[OutOfMemoryError] = []

        alone = cache(lambda: compile_module(self._program(1), options, hook))

        def chunks() -> Iterator[int]:
            while self.chunk >= _LEAST_CHUNK:
                yield self.chunk
                if failures[-1].report.get("entry") == _STEP:
                    alone()  # which raises, unless it was the prompt's constants that took the room
                if self.chunk // 4 < _LEAST_CHUNK:
                    return
                self.chunk //= 4

        def with_prompt(tokens: int) -> Executable:
            self._feeds[tokens] = Feeds(lengths, batch, tokens, is_narrow)
            entries = {_STEP: self._program(1), _PROMPT: self._program(tokens)}
            return compile_module(join_entries(entries), options, hook)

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
        if both is None and self.chunk >= _LEAST_CHUNK:
            self.drop_prefill(reason)
        self.chunk = self.chunk if both else 1

    def _program(self, tokens: int) -> ModuleOp:
        """Returns the decoder for so many new tokens. For a chunk, it gives only the caches."""
        feeds = self._feeds[tokens]
        module, shapes = feeds.module(), self.decoder.shapes(self.batch, feeds.sizes)
        OnnxFixShapes(shapes=Options(shapes=shapes).for_pass("shapes")).apply(Context(), module)
        for name, port in list(OutputPort.find_all(module)) if tokens > 1 else ():
            if name not in self.decoder.state.values():
                Rewriter.erase_op(port)
        return module

    def drop_prefill(self, reason: str) -> None:
        message = f"prompts go token by token, as a program for {self.chunk} at once will not do"
        warnings.warn(f"{message}: {reason}", CompileWarning, 3)
        self.prefill, self.chunk = None, 1

    @property
    def rows(self) -> int:
        """The prompts that go at once, over this process's replicas."""
        return self.batch * len(self.step.local_replicas)

    def runs(
        self, program: Executable, spans: Sequence[Span]
    ) -> Iterator[tuple[list[int], dict[str, Array]]]:
        """Yields the rows and the inputs of each run of `program` that it takes to add `spans`."""
        specs = program.inputs.items()
        for rows, inputs in self._feeds[self.chunk if program is self.prefill else 1].runs(spans):
            yield rows, {name: inputs[name].astype(x.dtype).reshape(x.shape) for name, x in specs}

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
