"""A decoder as the subject of a search. Each trial is what `ipuc.Generator` would compile."""

from dataclasses import replace
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ...analysis.memory import memory_usage
from ...dialects.entries import programs_of
from ...dialects.module import set_replicas
from ...driver.compiler import lower
from ...driver.executable.executable import Executable
from ...driver.options.declarations import Options
from ...driver.pipeline.phases import PHASE_NAMES, Hook, no_hook
from ...driver.tuning.request import BATCH
from ...driver.tuning.subject import LAYOUT, Keywords, Subject
from ...errors import OutOfMemoryError
from ...report.data import report_data
from ...utils.memo import RecentCache
from ..generation.model import LanguageModel
from ..generation.programs import CHUNK, Programs, check_sizes, with_generation
from ..generation.sampling import check_count
from ..generation.sources import load_model

_MODELS = 4
"""For how many variants, such as precisions, each worker keeps the model."""


class GeneratorSubject(Subject):
    refuses = "micro_batches", "recompute"

    def __init__(self, source: Any, given: Keywords, variant: Keywords) -> None:
        super().__init__(given)
        self._source, self._models = source, RecentCache[LanguageModel](_MODELS)
        self._chunk = check_count("chunk", given.get("chunk", CHUNK), 1)
        self._may_fail_check = True
        check_sizes(given.get("context", 2), 1)
        model = self._model(given | variant)  # now, so that all workers share it
        self._context = self.given.setdefault("context", model.context)

    def with_batch(self, batch: int) -> Keywords:
        return {BATCH: batch}

    def report(self, keywords: Keywords) -> tuple[dict[str, Any], Keywords]:
        """Where the prompt's entry point overflows, the chunk shrinks, and the share does not."""
        model, batch, failures = self._model(keywords), keywords[BATCH], list[dict[str, Any]]()
        layout, last = (
            {name: keywords[name] for name in LAYOUT if name in keywords},
            PHASE_NAMES[-1],
        )

        def compile_once(module: ModuleOp, options: Options, hook: Hook) -> Executable:
            if (options := replace(options, **layout)).replicas > 1:
                set_replicas(module, options.replicas)
            module = lower(module, options, last, hook, must_fit=False, series=self.series)[last]
            for program in (x for x in programs_of(module) if not memory_usage(x).fits):
                failures.append(report_data(program))
                raise OutOfMemoryError("the program does not fit", failures[-1])
            return Executable({last: module}, options.seed)

        try:
            programs = Programs(model, self._context, batch, self._chunk, no_hook, compile_once)
        except OutOfMemoryError:
            programs = None
        if programs is None or (failures and "chunk" in self.given):
            nearest = failures[-1 if programs is None else 0]
            return with_generation(nearest, None, None, self._context, batch), {}
        settled = {"chunk": programs.chunk} if failures else {}
        can_run = model.has_weights and keywords.get("precision") != "float8"
        if can_run and programs.chunk > 1 and self._may_fail_check:
            programs.check_chunks()  # It is about the model, so one pass stands for all trials.
            self._may_fail_check = programs.chunk == 1
        return programs.report(), settled

    def _model(self, keywords: Keywords) -> LanguageModel:
        own = (BATCH, "context", "chunk", *(name for name in LAYOUT if name not in self.given))
        options = {name: value for name, value in keywords.items() if name not in own}
        chosen = [(name, value) for name, value in options.items() if name not in self.given]
        return self._models.get(repr(chosen), lambda: load_model(self._source, Options.of(options)))
