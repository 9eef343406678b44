"""A compiled model: its executable, its weights, its optimizer, and the runs of one call."""

# pyright: basic, reportMissingImports=false

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from ..dialects.types import Spec
from ..driver.executable.executable import Executable
from ..errors import InvalidInputError
from ..frontend.popart.modes import synthetic_data
from ..passes.optimizers import ACCUMULATED, LOSS_SCALE, Optimizer, state_name
from ..target.dtypes import Array, widen
from ..torch_io.internals import NOT_INTERCEPTED
from . import optimizer_state
from .anchors import FINAL_LOSS_SCALE, GRADIENT, UPDATED, anchored_names, print_tensor
from .arguments import Call, filled
from .batches import Batches, joined
from .building import Build
from .enums import OutputMode
from .errors import Error
from .mapping import session_options
from .options import Options
from .tracing import CHANGED, LOSS
from .weights import Groups, Weights, digest_of, tensors_of


@dataclass(frozen=True)
class Description:
    """What calls need to know of a program. A saved file holds it."""

    types: dict[str, str]
    """The `types` of the call that was compiled."""
    returned: Any
    prints: dict[str, dict[str, Any]]
    stages: int
    groups: dict[str, Groups]
    parameters: list[str]
    """The module's tensors that can be uploaded."""
    constants: dict[str, str]
    """A digest of each other one that is compiled in."""
    changed_buffers: list[str]
    loss_scaling: float | None


class Results(NamedTuple):
    returned: Any
    anchors: dict[str, torch.Tensor]


class _Trained(torch.Tensor):
    """An output of a training step."""

    __torch_function__ = NOT_INTERCEPTED

    def backward(self, *_: Any, **__: Any) -> None:
        raise Error("a training model has made its backward pass and its step already")

    def __repr__(self, **_: Any) -> str:
        return repr(self.detach())

    def __format__(self, format_spec: str) -> str:
        return format(self.detach(), format_spec)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> torch.Tensor:
        return self.clone()


class Program:
    """An executable, with all that makes a call of it PopTorch's."""

    def __init__(
        self,
        module: torch.nn.Module,
        options: Options,
        executable: Executable,
        description: Description,
        build: Build | None = None,
    ) -> None:
        """Without its `build`, as from a file, it cannot be compiled again."""
        self._module, self._options, self._build = module, options, build
        self.description, self.optimizer = description, executable.optimizer
        self.trained: list[str] = executable.report()["trained"] or []
        changing = *self.trained, *description.changed_buffers
        self.weights = Weights(module, executable, changing, description.groups)
        self._session, self._anchored = session_options(options), anchored_names(options)
        known = {*executable.outputs, *(UPDATED + name for name in self.trained)}
        for name in {x for x in self._anchored if x.startswith((GRADIENT, UPDATED))} - known:
            raise Error(f"the model has no tensor {name!r}: getTensorNames() lists its own")
        self._use(executable)

    @classmethod
    def of(
        cls,
        module: torch.nn.Module,
        options: Options,
        call: Call,
        build: Build,
        optimizer: Optimizer | None,
        loss_scaling: float | None,
    ) -> "Program":
        executable, tensors = build.compile(optimizer, loss_scaling), tensors_of(module)
        held = executable.weights().keys() if build.model.has_data else tensors.keys()
        description = Description(
            call.types,
            build.returned,
            build.prints,
            build.stages,
            build.groups,
            [name for name in tensors if name in held],
            {name: digest_of(tensors[name]) for name in build.used(module) - held},
            sorted(build.changed_buffers),
            loss_scaling,
        )
        return cls(module, options, executable, description, build)

    def _use(self, executable: Executable) -> None:
        options, local = self._options, len(executable.local_replicas)
        if local != options.replication_factor:
            raise Error(
                f"the options have {options.Distributed.numProcesses} processes, but this one "
                f"would run {local} of their replicas: start each of them with mpiexec"
            )
        self.executable = self.weights.executable = executable
        self.report = executable.report()
        self.batches = Batches(options, bool(executable.replica_axis), self.report["micro_batches"])
        self.is_synthetic = bool(self._session.syntheticDataMode)
        if self.is_synthetic and self.can_run:
            mode, random = self._session.syntheticDataMode, np.random.default_rng(0)
            specs = {name: (x.shape, x.dtype) for name, x in executable.state().items()}
            executable.set_state(
                {n: synthetic_data(mode, Spec(*x), random) for n, x in specs.items()}
            )

    @property
    def can_run(self) -> bool:
        return self._build is None or self._build.model.has_data

    def _compile_again(self, why: str, build: Build | None = None) -> None:
        """Replaces the executable, and carries over all its state that the new one has."""
        if (build := build or self._build) is None:
            raise Error(f"{why}, which a loaded program cannot follow: compile the model again")
        old, new = self.executable, build.compile(self.optimizer, self.description.loss_scaling)
        if self.can_run:
            kept = new.replica_weights()[0].keys()
            each = old.replica_weights()
            new.set_replica_weights([{n: own[n] for n in own.keys() & kept} for own in each])
            new.set_seed(*old.random_state)
            if self.optimizer is not None:
                new.set_optimizer(self.optimizer)
        self._build = build
        self._use(new)

    def upload(self, names: Collection[str] | None = None) -> None:
        """Gives the program the values that all of the module's tensors have, or those named."""
        description, tensors = self.description, tensors_of(self._module)
        wanted = {*description.parameters, *description.constants}
        for name in wanted - tensors.keys():
            raise Error(f"the program has the weight {name!r}, and the model does not")
        wanted = wanted if names is None else wanted & {*names}
        now = {name: digest_of(tensors[name]) for name in wanted & description.constants.keys()}
        if changed := [name for name in now if now[name] != description.constants[name]]:
            build = self._build and self._build.with_constants(self._module, changed)
            self._compile_again(f"the constant {changed[0]!r} has changed", build)
            self.description = replace(description, constants=description.constants | now)
        self.weights.upload(wanted - now.keys())
        self.weights.outdated.difference_update(tensors if names is None else [*names])

    def catch_up(self) -> None:
        """Takes the weights that another program has trained since the last upload."""
        if self.weights.outdated:
            self.upload(set(self.weights.outdated))

    def set_optimizer(self, optimizer: Optimizer, loss_scaling: float) -> None:
        """Switches to other hyperparameters, and compiles again if the program needs that."""
        before = self.optimizer, self.description
        self.optimizer = optimizer
        self.description = replace(self.description, loss_scaling=loss_scaling)
        try:
            if loss_scaling != before[1].loss_scaling:
                self._compile_again("the loss scaling has changed")
            elif self.can_run:
                try:
                    self.executable.set_optimizer(optimizer)
                except InvalidInputError as error:
                    self._compile_again(str(error))
        except BaseException:
            self.optimizer, self.description = before
            raise

    def _optimizer_tensors(self) -> dict[str, Array]:
        return self.weights.with_groups(self.executable.optimizer_state())

    def optimizer_state(self) -> dict[str, Any]:
        scaling, held = self.description.loss_scaling, self._optimizer_tensors()
        assert self.optimizer is not None and scaling is not None
        return optimizer_state.to_poptorch(self.optimizer, scaling, self.trained, held)

    def load_optimizer_state(self, state: Mapping[str, Any]) -> None:
        """Takes the entries of an `ipu_state`. Any that it lacks keep their values."""
        assert self.optimizer is not None and self.description.loss_scaling
        given = self.optimizer, self.description.loss_scaling, self.trained
        values = optimizer_state.from_poptorch(*given, tensors_of(self._module), state)
        is_dynamic = self._session.automaticLossScalingSettings.enabled
        self.weights.write({n: x for n, x in values.items() if n != LOSS_SCALE or is_dynamic})

    def reset_optimizer_state(self) -> None:
        assert self.optimizer is not None
        held = self._optimizer_tensors()
        self.weights.write(optimizer_state.initial_state(self.optimizer, self.trained, held))

    def run(self, call: Call) -> Results:
        """Makes all the runs of one call, and returns what the output modes keep of them."""
        self.catch_up()
        batches, options = self.batches, self._options
        runs = batches.split({} if self.is_synthetic else call.tensors)
        try:
            each = [self._run(inputs) for inputs in runs]
        except BaseException:
            self._drop_accumulated()
            raise
        finally:
            self.weights.note_run(trains=self.optimizer is not None)
        stacked = {name: batches.stacked([x[name] for x, _ in each]) for name in each[0][0]}
        stacked |= {
            name: batches.per_micro_batch([x[name] for _, x in each]) for name in each[0][1]
        }
        self._print(stacked)
        for name, tensor in call.tensors.items():
            if CHANGED + name in stacked and not self.is_synthetic:
                tensor.detach().copy_(batches.as_input(stacked[CHANGED + name]).view(tensor.shape))
        given = options.output_mode, options.output_return_period
        anchors = {
            short: joined(
                self._scaled(stacked, name), *(given if own[0] == OutputMode.Default else own)
            )
            for short, (name, *own) in options.anchored_tensors.items()
        }

        def output(name: str) -> torch.Tensor:
            tensor = joined(stacked[name], *given)
            return tensor if self.optimizer is None else tensor.as_subclass(_Trained)

        return Results(filled(self.description.returned, output), anchors)

    def _run(self, inputs: dict[str, Array]) -> tuple[dict[str, Array], dict[str, Array]]:
        """Returns the outputs of a run, and what the anchors need that all its batches share."""
        shared: dict[str, Array] = {}
        if self.optimizer is not None and (self._anchored or self.description.prints):
            is_dynamic = self._session.automaticLossScalingSettings.enabled
            held = self.executable.optimizer_state() if is_dynamic else {}
            scale = held.get(LOSS_SCALE, self.description.loss_scaling)
            shared[FINAL_LOSS_SCALE] = np.asarray(scale, np.float32)
        is_checked = self._session.enableFloatingPointChecks
        outputs = self.executable.run(inputs, check_overflow=is_checked or None)
        if updated := [name for name in self._anchored if name.startswith(UPDATED)]:
            weights = self.executable.weights()
            shared |= {name: weights[name.removeprefix(UPDATED)] for name in updated}
        outputs.pop(LOSS, None)
        return outputs, shared

    def _scaled(self, stacked: Mapping[str, Array], name: str) -> Array:
        """Returns a tensor as PopTorch shows it, which for a gradient is with the loss scaling."""
        if not name.startswith(GRADIENT):
            return stacked[name]
        gradient, scale = stacked[name], stacked[FINAL_LOSS_SCALE]
        return (widen(gradient).T * scale.T).T.astype(gradient.dtype)

    def _print(self, stacked: Mapping[str, Array]) -> None:
        prints = self.description.prints
        shown = [(stacked[name], x["title"], x) for name, x in prints.items()]
        shown += [
            (self._scaled(stacked, GRADIENT + name), f"{x['title']}_gradient", x)
            for name, x in reversed(prints.items())
            if x["print_gradient"]
        ]
        for index in np.ndindex(shown[0][0].shape[:2]) if shown else ():
            for values, title, settings in shown:
                print_tensor(title, values[(*index, ...)], settings)

    def _drop_accumulated(self) -> None:
        """Forgets the gradients of a step that a failed call has begun, so the next starts one."""
        if self._options.Training.gradient_accumulation > 1:
            held = self.executable.optimizer_state()
            sums = {ACCUMULATED, *(state_name("accumulator", name) for name in self.trained)}
            self.executable.set_weights({x: np.zeros_like(held[x]) for x in sums & held.keys()})
