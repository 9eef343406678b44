"""`PoplarExecutor`: a wrapped model, from its first call to `destroy`."""

# pyright: basic, reportMissingImports=false

import time
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch

from ..driver.executable.executable import Executable
from ..report.html import render
from ..utils.files import writing
from . import estimates, optim, saving
from .anchors import FINAL_LOSS_SCALE, GRADIENT, UPDATED
from .arguments import Call, signature_of
from .blocks import FunctionModule, module_repr, shallow_copy
from .building import Build
from .enums import ConnectionType, MeanReductionStrategy, OutputMode
from .errors import Error, as_poptorch_errors, logger, require
from .mapping import seed_of
from .options import Options
from .program import Program
from .training import Training
from .weights import tensors_of


class _Destroy:
    """The method `destroy` of a module that is in training. A copy of the module has None."""

    def __init__(self, executor: "PoplarExecutor") -> None:
        self.executor = executor

    def __call__(self) -> None:
        self.executor.destroy()

    def __reduce__(self) -> Any:
        return type(None), ()


class PoplarExecutor:
    """A model on the IPU, which its first call compiles. Other attributes are the module's."""

    def __init__(self, model: Any, options: Any, trains: bool, optimizer: Any = None) -> None:
        model = model.model if isinstance(model, PoplarExecutor) else model
        if not isinstance(model, torch.nn.Module) and (trains or not callable(model)):
            raise Error(f"expected a torch.nn.Module, not {type(model).__name__}")
        if not isinstance(options := Options() if options is None else options, Options):
            raise Error(f"expected poptorch.Options, not {type(options).__name__}")
        if not trains and options.Training.gradient_accumulation != 1:
            raise Error("an inference model takes no gradient accumulation")
        is_module = isinstance(model, torch.nn.Module)
        self.model: Any = model
        self._module = shallow_copy(model) if is_module else FunctionModule(model)
        self._signature = signature_of(self._module.forward)
        self.options: Options = options._freeze().clone()
        if options.defaultOutputMode():
            self.options.outputMode(OutputMode.Final if trains else OutputMode.All)
        is_combined = getattr(optimizer, "use_combined_accum", False)
        if getattr(optimizer, "accum_type", None) == torch.float16 and not is_combined:
            running = MeanReductionStrategy.Running
            self.options.Training.setMeanAccumulationAndReplicationReductionStrategy(running)
        self.options._freeze()
        self._program: Program | None = None
        self._is_attached = False
        self._anchors: dict[str, torch.Tensor] | None = None
        self._called_at, self._compile_seconds = 0.0, 0.0
        self._rng_state: list[int] | None = None
        self._training: Training | None = None
        if trains:
            optimizer = optim.SGD(model.parameters(), lr=0.01) if optimizer is None else optimizer
            self._training = Training(self._module, self.options, optimizer)
            self._claim()

    def _claim(self) -> None:
        other = vars(self.model).get("destroy")
        trainer = other.executor if isinstance(other, _Destroy) else self
        if trainer is not self and trainer.model is self.model:
            raise RuntimeError("this module is in training already: call its destroy() first")
        vars(self.model)["destroy"] = _Destroy(self)

    def __getattr__(self, name: str) -> Any:
        if name == "model":  # as when it is being copied
            raise AttributeError(name)
        return getattr(self.model, name)

    def __repr__(self) -> str:
        return module_repr(self._module)

    def _compiled(self) -> Program:
        if self._program is None:
            raise Error("the model is not compiled yet: call it, or its compile()")
        return self._program

    @property
    def executable(self) -> Executable:
        """The compiled program, whose `report()` has its fit and its rate."""
        return self._compiled().executable

    def isCompiled(self) -> bool:
        return self._program is not None

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Compiles the model for the arguments of a whole call, and does not run it."""
        if self._program is not None:
            logger.warning("the model is compiled already")
            return
        with as_poptorch_errors():
            self._compile(Call(self._signature, args, kwargs))

    def _compile(self, call: Call) -> Program:
        start, training = time.perf_counter(), self._training
        if training is not None:
            self._claim()
        build = Build.of(self._module, call, self.options, training is not None)
        step = training.for_compilation() if training else (None, None)
        self._adopt(program := Program.of(self._module, self.options, call, build, *step))
        self._compile_seconds = time.perf_counter() - start
        if (folder := self.options.profile_dir) is not None:
            name = self.options.model_name or ("training" if training else "inference")
            (path := Path(folder, name)).mkdir(parents=True, exist_ok=True)
            with writing(path / "report.html") as file:
                file.write(render(program.report, name).encode())
        return program

    def _adopt(self, program: Program) -> None:
        """Makes a new program the model's, unless it cannot take the weights or the state."""
        if program.can_run:
            program.upload()
            if self._rng_state is not None:
                program.executable.set_seed(*self._rng_state)
        if self._training is not None:
            self._training.connect(program, self._can_attach(program))
        self._program, self._rng_state = program, None
        self._is_attached = self._can_attach(program) and (
            self.options.connection_type == ConnectionType.Always
        )

    def _can_attach(self, program: Program) -> bool:
        return program.can_run and self.options.connection_type != ConnectionType.Never

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with as_poptorch_errors():
            call = Call(self._signature, args, kwargs)
            program = self._program or self._compile(call)
            call.require_types(program.description.types)
            if not self._is_attached:
                self.attachToDevice()
            if self._training is not None:
                self._training.prepare_step()
            self._called_at = time.time()
            returned, self._anchors = program.run(call)
        return returned

    def isAttachedToDevice(self) -> bool:
        return self._is_attached

    def attachToDevice(self) -> None:
        """Uploads the weights. A call does this where it is needed."""
        program = self._compiled()
        if self._is_attached:
            raise Error("the model is attached already")
        require(self._can_attach(program), "an offline model, or one without weights, cannot run")
        self.copyWeightsToDevice()
        self._is_attached = True

    def detachFromDevice(self) -> None:
        """Downloads the weights. The optimizer's state and the random state are kept."""
        program = self._compiled()
        if not self._is_attached:
            raise Error("the model is not attached")
        program.weights.download_if_newer()
        self._is_attached = False

    def destroy(self) -> None:
        """Gives the module and the optimizer their state, and drops the program."""
        if self._is_attached:
            self.detachFromDevice()
        if self._program is not None and self._program.can_run:
            self._rng_state = self.rng_state
        if self._training is not None:
            self._training.disconnect()
            if getattr(vars(self.model).get("destroy"), "executor", None) is self:
                del vars(self.model)["destroy"]
        self._program = self._anchors = None

    def copyWeightsToHost(self) -> None:
        program = self._compiled()
        if self._is_attached:
            program.weights.download()

    def copyWeightsToDevice(self) -> None:
        program = self._compiled()
        with as_poptorch_errors():
            program.upload()
        if self._training is not None:
            program.weights.announce([*map(id, tensors_of(self._module).values())])

    def copyNamedBuffersToDevice(self) -> None:
        """Uploads the buffers in `updatableNamedBuffers`, and no others."""
        program = self._compiled()
        if not self.options.updatable_named_buffers:
            raise Error("the options have no updatableNamedBuffers")
        with as_poptorch_errors():
            program.upload(self.options.updatable_named_buffers)

    def load_state_dict(self, state_dict: Any, strict: bool = True) -> Any:
        """Loads a state into the module, and uploads it."""
        result = self.model.load_state_dict(state_dict, strict)
        if self._is_attached:
            self.copyWeightsToDevice()
        return result

    def setOptimizer(self, optimizer: torch.optim.Optimizer) -> None:
        """Steps with the optimizer's present hyperparameters from now on."""
        if self._training is None:
            raise Error("an inference model has no optimizer")
        with as_poptorch_errors():
            self._training.set(optimizer)

    @property
    def rng_state(self) -> list[int]:
        """The seed of the random ops, and how far they have come."""
        if self._program is None and self._rng_state is not None:
            return list(self._rng_state)
        return list(self.executable.random_state)

    @rng_state.setter
    def rng_state(self, state: list[int]) -> None:
        if self._program is None:
            self._rng_state = [*state][:2]
            return
        with as_poptorch_errors():
            self.executable.set_seed(*state[:2])

    def getTensorNames(self) -> list[str]:
        """Returns the names that `anchorTensor` takes, beside those of submodules and nodes."""
        require(self._program, "a model has its tensors once it is compiled")
        program = self._compiled()
        prefixed = [prefix + name for name in program.trained for prefix in (GRADIENT, UPDATED)]
        return [*program.description.parameters, *prefixed, *[FINAL_LOSS_SCALE] * bool(prefixed)]

    def getAnchoredTensor(self, short_name: str) -> torch.Tensor:
        require(short_name in self.options.anchored_tensors, f"{short_name!r} is not anchored")
        self._called()
        return (self._anchors or {})[short_name]

    def _called(self) -> Program:
        if self._anchors is None:
            raise Error("the model has not been called yet")
        return self._compiled()

    def cycleCount(self) -> int:
        """Returns the estimated cycles of a call."""
        if not self.options.log_cycle_count:
            raise Error("cycleCount needs the option logCycleCount(True)")
        return estimates.cycles_of_call(self._called())

    def _latency(self, part: slice) -> tuple[float, float, float]:
        seconds = sum(estimates.latencies(self._compiled())[part])
        return seconds, seconds, seconds

    def getLatency(self) -> tuple[float, float, float]:
        """Returns the least, greatest and mean seconds of a result: all three are one estimate."""
        return self._latency(slice(3))

    def getHostIpuLatency(self) -> tuple[float, float, float]:
        return self._latency(slice(0, 1))

    def getComputeLatency(self) -> tuple[float, float, float]:
        return self._latency(slice(1, 2))

    def getIpuHostLatency(self) -> tuple[float, float, float]:
        return self._latency(slice(2, 3))

    def getPerfCounters(self) -> dict[str, list[list[float]]]:
        return estimates.counters(self._called(), self.options, self._called_at)

    def compilationTime(self) -> timedelta:
        self._compiled()
        return timedelta(seconds=self._compile_seconds)

    def save(self, filename: Any, export_model: bool = True, save_rng_state: bool = True) -> None:
        """Writes an .ipux file. With `export_model`, it also holds the module and the optimizer."""
        program, training = self._compiled(), self._training
        with as_poptorch_errors():
            if self._is_attached:
                program.catch_up()
                program.weights.download_if_newer()
            if training is not None:
                training.prepare_step()
            exported = self.model, self.options, training and training.optimizer
            about = self._module, self._signature, self.options, exported if export_model else None
            saving.save(saving.file_for(filename), program, *about, save_rng_state)

    def compileAndExport(
        self, filename: Any, *args: Any, export_model: bool = True, **kwargs: Any
    ) -> None:
        self.compile(*args, **kwargs)
        self.save(filename, export_model)

    def loadExecutable(self, filename: Any) -> None:
        """Takes a saved program in place of compiling. The weights and the optimizer stay these."""
        with as_poptorch_errors():
            saved = saving.SavedModel(saving.file_for(filename))
            executable = saved.executable(self._module)
            self.destroy()
            self._load(saved, executable, keeps_state=False)

    def _load(self, saved: saving.SavedModel, executable: Executable, keeps_state: bool) -> None:
        saved.require_suits(self.options, self._training is not None)
        program = Program(self._module, self.options, executable, saved.description)
        if self._training is not None:
            self._claim()
            self._training.take_over(program, keeps_state)
        if not saved.keeps_seed:
            executable.set_seed(seed_of(self.options))
        self._adopt(program)


def trainingModel(
    model: Any, options: Options | None = None, optimizer: torch.optim.Optimizer | None = None
) -> PoplarExecutor:
    """Wraps a module, so that each call also makes the backward pass and the optimizer's steps."""
    return PoplarExecutor(model, options, True, optimizer)


def inferenceModel(model: Any, options: Options | None = None) -> PoplarExecutor:
    """Wraps a module or a function, so that each call runs it on the IPU."""
    return PoplarExecutor(model, options, False)


def load(
    filename: Any,
    edit_opts_fn: Callable[[Options], Any] | None = None,
    *,
    weights_only: bool = True,
) -> PoplarExecutor:
    """Returns the model that `save` has written, whose options `edit_opts_fn` may change first.

    Only `weights_only=False` unpickles the module and its optimizer, and so runs code from the
    file. Otherwise `model` is a module that holds just the weights.
    """
    with as_poptorch_errors():
        saved = saving.SavedModel(saving.file_for(filename))
        saved.require_exported()
        module, options, optimizer = (
            (None, saved.options(), None) if weights_only else saved.unpickled()
        )
        executable = saved.executable(module)
        options = options.clone()
        if edit_opts_fn is not None:
            edit_opts_fn(options)
        if module is None:
            module = saved.stand_in(executable)
            saved.description = replace(saved.description, constants={})
        executor = PoplarExecutor(module, options, saved.trains, optimizer)
        executor._signature = saved.signature
        executor._load(saved, executable, keeps_state=True)
        return executor
