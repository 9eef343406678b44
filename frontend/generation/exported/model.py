"""A decoder in Optimum's layout or onnxruntime-genai's, as a generator uses it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ....dialects.guesses import has_weights
from ....dialects.onnx import InputOp
from ....dialects.weight_store import WeightStore
from ....driver.executable.executable import Executable
from ....driver.importers import Source
from ....driver.options.declarations import Options
from ....driver.pipeline.edits import pipeline
from ....driver.source import load_module
from ....passes.ipu.declare_state import declare_state
from ....passes.ipu.fix_caches import IpuFixCaches
from ....passes.onnx.fix_values import fix_values
from ....passes.onnx.support.shape_constants import share_constants
from ....target.dtypes import Array
from ..model import LanguageModel
from .decoder import SWITCHES, drop_windowed_caches, find_decoder
from .feeds import Feeds
from .lengths import Lengths


class ExportedModel(LanguageModel):
    def __init__(self, source: Source, options: Options) -> None:
        self._module = module = load_module(source, options)
        inputs = [op.tensor.data for op in module.ops if isinstance(op, InputOp)]
        fix_values(module, {name: value for name, value in SWITCHES.items() if name in inputs})
        drop_windowed_caches(module)
        if not options.host_nodes:  # A pin is for one node's own constants.
            share_constants(module.body.block)
        self._decoder, self._options = find_decoder(module, options.dims), options
        declare_state(module, self._decoder.state)
        self._weights, self.has_weights = WeightStore([module]), has_weights(module)
        self._lengths: dict[int, Lengths] = {}

    def options_for(self, batch: int) -> Options:
        passes = self._options.pipeline or pipeline()
        fixed = passes.insert_after("onnx-to-ipu", IpuFixCaches(batch))
        return replace(self._options, dims={}, pipeline=fixed)

    def reader(self, context: int, batch: int, width: int) -> Feeds:
        return Feeds(self._lengths_at(context), batch, width, self._options.precision != "float32")

    def _lengths_at(self, context: int) -> Lengths:
        if context not in self._lengths:
            self._lengths = {context: Lengths(self._module, self._decoder, context)}
        return self._lengths[context]

    def shows_causal_mask(self, context: int) -> bool:
        return not self._decoder.appends or self._lengths_at(context).marks_later_keys()

    def fault_of_chunks(
        self, program: Executable, feed: Callable[[list[int]], None], width: int, vocabulary: int
    ) -> str | None:
        """Says so if a token's keys depend on the tokens after it.

        One new token needs no causal mask, so a model that was traced with one may have lost it:

            %masked = onnx.Add %scores, %causal_mask     // as the model was written
            %weights = onnx.Softmax %masked

            %weights = onnx.Softmax %scores              // as it was exported

        Such a model is right for a step and wrong for a chunk, and its graph does not show which.
        So this runs two chunks whose first halves are equal, such as [5, 9, 2, 7] and [5, 9, 3, 8],
        and compares the caches for the first half, bit for bit.
        """
        tokens = np.random.default_rng(0).integers(vocabulary, size=width)

        def caches(changed_from: int) -> dict[str, Array]:
            program.reset_state()
            feed(((tokens + (np.arange(width) >= changed_from)) % vocabulary).tolist())
            return program.state()

        kept, lead = (width + 1) // 2, len(program.replica_axis)
        before, after = caches(width), caches(kept)
        program.reset_state()
        for name, cache in self._decoder.caches.items():
            first, second = (x[name].take(range(kept), lead + cache.axis) for x in (before, after))
            if first.tobytes() != second.tobytes():
                return "it lets a token see those after it"
        return None
