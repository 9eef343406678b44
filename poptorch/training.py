"""The optimizer of a training model, which outlasts the programs that it is compiled into."""

# pyright: basic, reportMissingImports=false

from typing import Any

import torch

from ..frontend.popart.enums import ReductionType
from ..passes.optimizers import Optimizer
from ..torch_io.internals import note_step
from .errors import logger, warn_left_out
from .mapping import session_options, total_replicas
from .optimizer_settings import Hyperparameters
from .optimizer_state import LOSS_SCALING, link_of
from .options import Options
from .program import Program
from .weights import grouping_of


class Training:
    """An optimizer, with the hyperparameters that it had when it was last set."""

    def __init__(self, module: torch.nn.Module, options: Options, optimizer: Any) -> None:
        self._module, self._options = module, options
        self._settings, self.optimizer = Hyperparameters.of(optimizer), optimizer
        self._link = link_of(optimizer)
        self._program: Program | None = None
        self._has_state = False
        self._constants: dict[Any, Any] | None = None
        """The hyperparameters that the program cannot change, unless they are unknown."""

    def _translated(self, settings: Hyperparameters) -> Optimizer:
        replicas, named = total_replicas(self._options), self._module.named_parameters()
        groupings = {name: grouping_of(name, weight, replicas) for name, weight in named}
        reduction = session_options(self._options).accumulationAndReplicationReductionType
        return settings.translated(
            self._module,
            sums_replicas=reduction == ReductionType.Sum,
            replica_groups={
                name: ("orthogonal" if x[0].name == "Orthogonal" else "consecutive", x[1])
                for name, x in groupings.items()
                if x
            },
        )

    def _take_loaded_settings(self) -> None:
        """Reads the optimizer again if `load_state_dict` has changed its hyperparameters."""
        if self._link.is_loaded:
            numbers = (self._link.pending or {}).get("ipu_param") or {}
            if LOSS_SCALING in numbers and hasattr(self.optimizer, "loss_scaling"):
                self.optimizer.loss_scaling = float(numbers[LOSS_SCALING])
            self._apply(Hyperparameters.of(self.optimizer))
            self._link.is_loaded = False

    def _apply(self, settings: Hyperparameters) -> None:
        if self._program is not None:
            self._program.set_optimizer(self._translated(settings), settings.loss_scaling)
        self._settings = settings

    def for_compilation(self) -> tuple[Optimizer, float]:
        """Returns our optimizer and the loss scaling, and fixes what the constants are."""
        self._take_loaded_settings()
        settings, own = self._settings, self._settings.own
        self._constants = settings.constants(self.optimizer)
        if names := list(settings.ungrouped(self._module)):
            logger.warning("%s are in no group, and train with the optimizer's defaults", names)
        is_lean = own.get("use_combined_accum") or own.get("accum_type") == torch.float16
        if is_lean and self._options.Training.gradient_accumulation > 1:
            warn_left_out("what a half or a combined accumulator saves: sums are float32")
        return self._translated(settings), settings.loss_scaling

    def take_over(self, program: Program, keeps_state: bool) -> None:
        """Makes a loaded program step as this optimizer does, or if it `keeps_state`, as it did."""
        if keeps_state:
            self._link.pending, self._link.is_loaded = None, False
            return
        program.set_optimizer(*self.for_compilation())
        program.reset_optimizer_state()

    def connect(self, program: Program, has_state: bool) -> None:
        """Makes `program` the one that holds the optimizer's state."""
        if self._link.read is not None:  # Another program has been using it.
            self._link.release()
        self._program, self._has_state = program, has_state
        self._link.read = program.optimizer_state if has_state else None

    def disconnect(self) -> None:
        if self._program is not None and self._link.read == self._program.optimizer_state:
            self._link.release()
        self._program = None

    def set(self, optimizer: Any) -> None:
        settings = Hyperparameters.of(optimizer)
        if self._program is not None and self._constants is not None:
            settings.require_like(self._settings, self._constants)
        self._apply(settings)
        if optimizer is not self.optimizer:
            program, left = self._program, self._link.pending
            self.disconnect()
            self.optimizer, self._link = optimizer, link_of(optimizer)
            if program is not None:
                self.connect(program, self._has_state)
            self._link.pending = self._link.pending or left

    def prepare_step(self) -> None:
        """Uploads any state that waits, and tells the schedulers that there is a step."""
        note_step(self.optimizer)
        if self._link.pending is not None and self._program is not None and self._program.can_run:
            self._take_loaded_settings()
            self._program.load_optimizer_state(self._link.pending["ipu_state"] or {})
            if self._has_state:
                self._link.pending = None
