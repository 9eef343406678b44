"""`Executable`: a compiled program, with its state between runs."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, cast

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute

from ...dialects.batch import micro_batches_of
from ...dialects.entries import entry_name, programs_of
from ...dialects.guesses import require_weights
from ...dialects.ports import ports_of, ports_with
from ...dialects.presets import Preset, presets_of
from ...dialects.training import WeightNames
from ...dialects.types import Spec
from ...dialects.weight_store import WeightStore
from ...errors import InvalidInputError
from ...evaluator.conform import as_array
from ...passes.optimizers import LOSS_SCALE, Optimizer
from ...report.data import report_data
from ...runtime import Program
from ...runtime.replicas import join, split
from ...target.dtypes import Array, Shape
from ...utils.engines import Engine
from ...utils.files import as_path, writing
from ..files.ir_text import format_module
from ..options.declarations import DECLARATIONS
from ..options.kinds import SEED
from ..pipeline.phases import PHASE_NAMES
from ..snapshots import Snapshots
from .inputs import check_names, conform, conform_host, conform_state, conform_weights
from .presets import preset_values, without_fixed

if TYPE_CHECKING:
    from onnx import ModelProto

    from ...torch_io.optimizers import Follower
    from .variants import Variants

Reopen: TypeAlias = Callable[[tuple[tuple[str, Shape], ...]], "Executable"]
"""Compiles a model again, with the defaults of these names opened as inputs of these shapes."""


class TorchOptimizer(Protocol):
    """An optimizer of `torch.optim`, as a type checker can know it."""

    param_groups: list[dict[str, Any]]


def _require_module(module: object) -> None:
    if not hasattr(module, "named_buffers"):
        raise InvalidInputError(f"expected a torch.nn.Module, not {type(module).__name__}")


class Executable:
    """A program for the tiles of an IPU, as `ipuc.compile` returns it."""

    def __init__(
        self,
        snapshots: Snapshots | dict[str, ModuleOp],
        seed: int = 0,
        optimizer: Optimizer | None = None,
        variants: "Variants[Executable] | None" = None,
        *,
        reopen: Reopen | None = None,
    ) -> None:
        """It takes over the `snapshots`, whose weights are freed as soon as it is dropped."""
        self._weights = WeightStore((Snapshots() | snapshots).data.values())
        self._reopen = reopen
        self._snapshots = snapshots
        self._whole = self._reported = snapshots[PHASE_NAMES[-1]]
        self._module, *others = programs_of(self._whole)
        self._program = Program(self._module, seed)
        programs = self._program, *(Program(other, beside=self._program) for other in others)
        self._entries = {name: each for each in programs if (name := entry_name(each.module))}
        self._presets = presets_of(self._module)
        self._of_optimizer = ports_with(self._module, "optimizer_state")
        self._compiled_optimizer = self._optimizer = optimizer
        self._variants, self._captured = variants, variants and variants.captured
        self._followed: Follower | None = None

    @property
    def entries(self) -> list[str]:
        """The names of the entry points, if the module had any. `run` runs the first."""
        return list(self._entries)

    def entry(self, name: str) -> "Executable":
        """The entry point of this name, as an executable with the same weights and state."""
        if name not in self._entries:
            known = ", ".join(map(repr, self._entries)) or "none"
            raise InvalidInputError(f"the program has no entry point {name!r}; it has {known}")
        view = copy.copy(self)
        view._program = self._entries[name]
        view._module = view._reported = view._program.module
        view._presets = presets_of(view._module)
        vars(view).pop("_report", None)
        return view

    @property
    def replicas(self) -> int:
        """How many copies of the program run, over all MPI ranks."""
        return self._program.replicas

    @property
    def local_replicas(self) -> range:
        """The replicas that this process runs: all of them, unless `mpiexec` started it."""
        return self._program.local_replicas

    @property
    def replica_axis(self) -> tuple[int, ...]:
        """The leading axis of each input, output and stream: `(n,)` with replicas, else `()`."""
        return (len(self.local_replicas),) if self.replicas > 1 else ()

    def _with_replica_axis(self, specs: Mapping[str, Spec]) -> dict[str, Spec]:
        return {name: Spec((*self.replica_axis, *s.shape), s.dtype) for name, s in specs.items()}

    @property
    def inputs(self) -> dict[str, Spec]:
        """The `shape` and `dtype` of each input."""
        return self._with_replica_axis(self._program.inputs)

    @property
    def host_inputs(self) -> dict[str, Attribute]:
        """The ONNX type of each input that only the host reads, and that `inputs` leaves out."""
        return dict(self._program.host_inputs)

    @property
    def presets(self) -> dict[str, Preset]:
        """The inputs that a run need not be given: those that are fixed, or have a default."""
        return dict(self._presets)

    @property
    def outputs(self) -> dict[str, Spec]:
        """The `shape` and `dtype` of each output that comes from the tiles."""
        return self._with_replica_axis(self._program.outputs)

    @property
    def streams(self) -> dict[str, Spec]:
        """The `shape` and `dtype` of one item of each stream that the program loads from."""
        return dict(self._program.streams)

    def run(
        self,
        inputs: Mapping[str, Any] | None = None,
        checked: bool = False,
        check_overflow: bool | None = None,
        engine: Engine | None = None,
    ) -> dict[str, Array]:
        """Computes the outputs, as arrays that the caller owns.

        `inputs` also holds the items of each stream, as `[items, *shape]`. What the program stores
        to a stream is returned likewise. Parameters keep their new values for the next run.
        With replicas, each input and output has `replica_axis` before all its other axes.

        A `checked` run is slower. It keeps each variable at its address on each tile, so a wrong
        layout, address or lifetime shows in its result.

        The run raises, and changes no state, where `precision` has made a finite value infinite.
        `check_overflow=False` gives the bare arithmetic. `True` also stops at the first node that
        makes an infinity or a NaN of finite operands for any other reason.

        Any other run compiles kernels for this CPU where the work is large. The `engine` "numpy"
        has none, and "native" has them for any size. `IPUC_ENGINE` sets the default.
        """
        require_weights(self._module, "run")
        inputs = self._flattened(inputs)
        if (reopened := self._reopened_for(inputs)) is not None:
            return reopened.run(inputs, checked, check_overflow, engine)
        job = self._program.job
        with job.turn:
            with job.together("checking its inputs"):
                values = self._conform_inputs(inputs)
            check = "precision" if check_overflow is None else "all" if check_overflow else "none"
            self._follow_optimizer()
            outputs = self._program.run(values, checked, check, engine)
        if self._followed is not None:
            self._followed.note_step()
        return outputs

    def _flattened(self, inputs: Any) -> Any:
        is_named = isinstance(cast(object, inputs), Mapping)
        return self._captured.flatten(inputs) if self._captured and is_named else inputs

    @property
    def _batch_axes(self) -> Shape:
        """The axes before one batch of an input: those of the replicas and the micro-batches."""
        return (*self.replica_axis, *filter(None, [micro_batches_of(self._module)]))

    def evaluate(self, inputs: Mapping[str, Any], checked: bool = False) -> dict[str, Array]:
        """Computes the outputs in eval mode, on the present weights, and changes nothing.

        Dropout is off, and batch norms use their running statistics. `inputs` are as for `run`, but
        may have other shapes. The first call for each set of shapes compiles a program.
        """
        require_weights(self._module, "run")
        if self._variants is None:
            raise InvalidInputError(
                "a program from a saved file or from IR does not hold its model, and so has no "
                "eval mode: compile the model, and pass this program's weights() to set_weights"
            )
        inputs, axes = self._flattened(inputs), len(self._batch_axes)
        shapes = {name: spec.shape[axes:] for name, spec in self.inputs.items()}
        for name in shapes.keys() & inputs if isinstance(cast(object, inputs), Mapping) else ():
            shape = as_array(f"input {name!r} must be a tensor", inputs[name]).shape[axes:]
            shapes[name] = shape if len(shape) == len(shapes[name]) else shapes[name]
        state = {name: spec.shape for name, spec in self._program.state.items()}
        evaluator = self._variants.for_evaluation(shapes | state)
        with evaluator._program.borrowing(self._program):
            return evaluator.run(inputs, checked)

    def compare(self, module: Any, inputs: Any, tolerance: float | None = None) -> dict[str, str]:
        """Checks the outputs, and any gradients, against a `torch.nn.Module` in eager PyTorch.

        It says how close each is, or raises a `MismatchError` that names the first submodule to
        differ. Floats may be off by `tolerance` times their largest element. `inputs` are as for
        `run`, or as `example_inputs`. Dropout is off on both sides, and neither is changed.
        """
        require_weights(self._module, "run")
        _require_module(module)
        from .comparison import Comparer

        twin = Executable({PHASE_NAMES[-1]: self._module.clone()})
        comparer = Comparer(module, self._variants, self.weights(), tolerance)
        given = comparer.named(inputs)
        scale = self._program.weights(self._program.parameters.keys() & {LOSS_SCALE}).get(
            LOSS_SCALE
        )
        probe = comparer.probe(self._report["trained"], None if scale is None else float(scale))
        with twin._program.borrowing(self._program):
            values, outputs = twin._conform_inputs(given), twin.run(given)
        state, verdicts = self._program.read_state(), dict[str, str]()
        for replica, outer in enumerate(np.ndindex(self.replica_axis)):
            lent = probe._program.borrowing(self._program, replica) if probe else nullcontext()
            with lent, comparer.preserving():
                for inner in np.ndindex(self._batch_axes[len(outer) :]):
                    index = (*outer, *inner, ...)
                    batch = {name: value[index] for name, value in values.items()} | state[replica]
                    own = {name: value[index] for name, value in outputs.items()}
                    verdicts |= comparer.verdicts(batch, own, probe.run(batch) if probe else {})
        return verdicts

    def _fed_weights(self, inputs: Mapping[str, Any] | None) -> list[str]:
        """The names among `inputs` of defaults that were compiled in as weights."""
        given = inputs if isinstance(inputs, Mapping) else ()
        return [name for name, p in self._presets.items() if p.value is None and name in given]

    def _reopened_for(self, inputs: Mapping[str, Any] | None) -> "Executable | None":
        """A program that takes the defaults which `inputs` override, if one may stand in."""
        program, axis = self._program, self.replica_axis
        # Another program would share neither this one's state, nor its turns with other ranks.
        is_alone = len(self.local_replicas) == self.replicas
        has_state = program.parameters or program.state or program.changes_state
        if self._reopen is None or has_state or not is_alone:
            return None
        shapes: dict[str, Shape] = {}
        for name in self._fed_weights(inputs):
            value = conform_host(name, (inputs or {})[name], self._presets[name].type, axis)
            shapes[name] = np.shape(value[0] if axis else value)
        return self._reopen(tuple(shapes.items())) if shapes else None

    def _conform_inputs(self, inputs: Mapping[str, Any] | None) -> dict[str, Any]:
        if not isinstance(cast(object, inputs), Mapping | None):
            keys = [*self.inputs, *self.streams, *self.host_inputs]
            raise InvalidInputError(
                f"the inputs must be a dict with the keys {keys}, not {type(inputs).__name__}"
            )
        if weights := self._fed_weights(inputs):
            raise InvalidInputError(
                f"input {weights[0]!r} has a default, which was compiled in as a weight: to feed "
                f"it, compile with its shape in {DECLARATIONS['shapes']}"
            )
        if held := [name for name in inputs or () if name in self._program.state]:
            raise InvalidInputError(f"{held[0]!r} is state, and no input: give it to set_state")
        defaults = {name: preset for name, preset in self._presets.items() if not preset.is_fixed}
        given = preset_values(defaults, self.replica_axis)
        given |= without_fixed(inputs or {}, self._presets, self.replica_axis)
        for_host = self.host_inputs
        check_names(given, [*self.inputs, *self.streams, *for_host])
        for_tiles = {name: value for name, value in given.items() if name not in for_host}
        values: dict[str, Any] = conform(for_tiles, self.inputs, self.streams, self.replica_axis)
        for name, type_ in for_host.items():
            values[name] = conform_host(name, given[name], type_, self.replica_axis)
        return values

    def weights(self) -> dict[str, Array]:
        """The current value of each of the model's parameters, as arrays that the caller owns."""
        names = self._program.parameters
        return self._program.weights(name for name in names if name not in self._of_optimizer)

    def copy_weights_to(self, module: Any) -> None:
        """Copies the trained weights and running statistics into a `torch.nn.Module`, in place.

        If the module lacks a trained weight, or has it in another shape, nothing is copied.
        """
        _require_module(module)
        tensors = dict(module.named_parameters(remove_duplicate=False))
        tensors |= dict(module.named_buffers(remove_duplicate=False))
        for name in self._program.parameters.keys() - tensors.keys():
            with suppress(AttributeError):  # a plain attribute may be state too
                tensors[name] = attrgetter(name)(module).detach()
        constants = ports_with(self._module, "untrained") - tensors.keys()
        weights = {name: value for name, value in self.weights().items() if name not in constants}
        for name, value in weights.items():
            if name not in tensors or tuple(tensors[name].shape) != value.shape:
                raise InvalidInputError(
                    f"the module has no weight {name!r} of the shape {list(value.shape)}"
                )
        for name, value in weights.items():
            tensor = tensors[name].detach()
            # PyTorch takes no numpy array of bfloat16.
            tensor.copy_(tensor.new_tensor(value.astype(np.promote_types(value.dtype, np.float32))))

    def optimizer_state(self) -> dict[str, Array]:
        """The optimizer's hyperparameters and state, which `set_weights` can restore.

        State that is sharded is joined, so under MPI every rank must then make this call.
        """
        names = self._program.parameters
        return self._program.weights(name for name in names if name in self._of_optimizer)

    @property
    def sharded_state(self) -> list[str]:
        """The names of the optimizer's state of which each replica holds only a shard."""
        return list(self._program.sharded)

    def state(self) -> dict[str, Array]:
        """The current value of each input that stays on the chip, in arrays of the caller's own."""
        each = self._program.read_state()
        return join(each) if self.replica_axis else each[0]

    def set_state(self, state: Mapping[str, Any], check_overflow: bool = True) -> None:
        """Copies new values into some of the state. If one value is invalid, none is changed.

        With `check_overflow`, a finite value that `precision` would make infinite is invalid.
        """
        with self._program.job.together("setting the state"):
            values = conform_state(state, self._with_replica_axis(self._program.state))
            if check_overflow:
                self._program.check_range(values)
        axis = self.replica_axis
        self._program.set_state(split(values, *axis) if axis else [values])

    def reset_state(self) -> None:
        """Sets all the state to zeros, as it starts."""
        specs = self._with_replica_axis(self._program.state)
        self.set_state({name: np.zeros(*spec) for name, spec in specs.items()})

    @property
    def unreached_gradients(self) -> set[str]:
        """The names in `gradients` that the loss does not depend on. Their gradients are zeros."""
        return {x.of for x in ports_of(self._module).values() if x.of and "unreached" in x.marks}

    @property
    def optimizer(self) -> Optimizer | None:
        """The optimizer with which the program steps, as it was last set."""
        return self._optimizer

    def set_optimizer(self, optimizer: "Optimizer | TorchOptimizer") -> None:
        """Uses the hyperparameters of `optimizer` from now on, and keeps the optimizer's state.

        One of `torch.optim` is read again before each run, so that its schedulers take effect.
        """
        with self._program.job.together("setting the optimizer"):
            follower = self._follower_of(optimizer)
            own = follower.present(self._compiled_optimizer) if follower else optimizer
            hyperparameters = self._hyperparameters(cast(Optimizer, own))
        self._program.set_weights(hyperparameters)
        self._optimizer, self._followed = cast(Optimizer, own), follower

    def _follower_of(self, optimizer: Any) -> "Follower | None":
        if not hasattr(optimizer, "param_groups"):
            return None
        from ...torch_io.optimizers import Follower

        compiled = self._require_optimizer(self._compiled_optimizer)
        follower = Follower(optimizer, self._captured.parameter_names() if self._captured else {})
        if None in follower.weights or self._captured is None:
            shapes = {name: spec.shape for name, spec in self._program.parameters.items()}
            follower.name_like(compiled, shapes)
        else:
            self._captured.require_trained(follower.weights)
        return follower

    def _follow_optimizer(self) -> None:
        """Takes over any hyperparameters that PyTorch's optimizer has been given since."""
        present = self._followed and self._followed.present(self._compiled_optimizer)
        if present is not None and present is not self._optimizer:
            self._program.set_weights(self._hyperparameters(present))
            self._optimizer = present

    def _hyperparameters(self, optimizer: Optimizer) -> dict[str, Array]:
        """The parameters that make the program act as `optimizer`. Raises if none can."""
        compiled = self._require_optimizer(self._compiled_optimizer)
        if not isinstance(cast(object, optimizer), Optimizer):
            raise InvalidInputError(f"expected something like ipuc.SGD(0.01), not {optimizer!r}")
        parameters = self._program.parameters
        untrained = ports_with(self._module, "untrained")
        weights = sorted(parameters.keys() - untrained - self._of_optimizer)
        matching = WeightNames(self._module, weights).matching
        compiled, optimizer = compiled.resolved(matching), optimizer.resolved(matching)
        if obstacle := compiled.obstacle(optimizer, weights):
            raise InvalidInputError(f"this optimizer needs a new compilation: {obstacle}")
        numbers = optimizer.numbers(compiled).items()
        held = self._of_optimizer & parameters.keys()
        values = {name: np.float32(value) for name, value in numbers if name in held}
        return conform_weights(values, parameters)

    def set_learning_rate(self, learning_rate: float) -> None:
        """Sets the rate of every weight that has none of its own in `overrides`."""
        with self._program.job.together("setting the learning rate"):
            changed = replace(self._require_optimizer(self._optimizer), learning_rate=learning_rate)
        self.set_optimizer(changed)

    @staticmethod
    def _require_optimizer(optimizer: Optimizer | None) -> Optimizer:
        if optimizer is None:
            raise InvalidInputError("this program was not compiled with an optimizer")
        return optimizer

    def to_onnx(self) -> "ModelProto":
        """The model that was compiled, with the current weights.

        The value of a fixed input becomes its default.
        """
        from ...onnx_io.weights import set_default, with_weights

        require_weights(self._module, "be written as ONNX")
        if self._variants is None:
            raise InvalidInputError("this program did not come from an ONNX model")
        exported = with_weights(self._variants.model.whole(), self.weights())
        for name, preset in self._presets.items():
            if preset.is_fixed and preset.value is not None:
                set_default(exported.graph, name, preset.value)
        return exported

    def save_onnx(self, path: str | os.PathLike[str]) -> None:
        """Writes `to_onnx()` to a file."""
        data = self.to_onnx().SerializeToString()
        with writing(as_path(path)) as file:
            file.write(data)

    def save(self, path: str | os.PathLike[str], attachments: Mapping[str, bytes] = {}) -> None:
        """Writes the program and its current state to an .ipux file, for `ipuc.load`.

        `attachments` are stored with it, for a frontend that needs more than the program.
        """
        from ..files.ipux.program import SavedProgram, write

        self._follow_optimizer()
        replicas = self._program.saved_states()
        saved = SavedProgram(self._whole, replicas, self._compiled_optimizer, self._optimizer)
        with self._program.job.together("writing the program"):
            write(saved, as_path(path), attachments)

    def set_weights(self, weights: Mapping[str, Any], check_overflow: bool = True) -> None:
        """Copies new values into some parameters. If one value is invalid, none is changed.

        With `check_overflow`, a finite value that `precision` would make infinite is invalid.
        """
        with self._program.job.together("setting weights"):
            values = conform_weights(weights, self._program.parameters)
            if check_overflow:
                self._program.check_range(values)
        self._program.set_weights(values)

    def replica_weights(self) -> list[dict[str, Array]]:
        """For each local replica, a copy of its parameters, with its share of the optimizer's."""
        each = self._program.replica_weights()
        return [{name: value.copy() for name, value in own.items()} for own in each]

    def set_replica_weights(self, weights: Sequence[Mapping[str, Any]]) -> None:
        """As `set_weights`, with values of its own for each local replica."""
        with self._program.job.together("setting weights"):
            if len(weights) != len(self.local_replicas):
                raise InvalidInputError(f"expected weights for {len(self.local_replicas)} replicas")
            values = [conform_weights(own, self._program.replica_parameters) for own in weights]
            for own in values:
                self._program.check_range(own)
        self._program.set_replica_weights(values)

    @property
    def random_state(self) -> tuple[int, int]:
        """The arguments of `set_seed` that resume the random ops from where they are."""
        return self._program.random_state

    def set_seed(self, seed: int, drawn: int = 0) -> None:
        """Restarts the random ops, as if the program had been compiled with this seed."""
        with self._program.job.together("setting the seed"):
            try:
                checked = SEED.check(seed), SEED.check(drawn)
            except ValueError as error:
                raise InvalidInputError(f"seed: {error}") from None
        self._program.set_seed(*checked)

    def ir(self, phase: str = "vertex") -> str:
        """The IR at the end of a phase: "onnx", "ipu" or "vertex". Large constants are digests."""
        if phase not in PHASE_NAMES:
            known = ", ".join(PHASE_NAMES)
            raise InvalidInputError(f"there is no phase {phase!r}; the phases are {known}")
        if phase not in self._snapshots:
            raise InvalidInputError(f"this program came from IR that was past the {phase} phase")
        return format_module(self._snapshots[phase])

    def report(self) -> dict[str, Any]:
        """The program's memory use and estimated cycles, as plain JSON data."""
        return copy.deepcopy(self._report)

    @cached_property
    def _report(self) -> dict[str, Any]:
        return report_data(self._reported)
