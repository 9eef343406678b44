"""Compiles a session's model, and runs the program on micro-batches under PopART's ids."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from onnx import ModelProto

from ...dialects.types import Spec
from ...driver import compiler
from ...driver.executable.executable import Executable
from ...driver.pipeline.edits import Pipeline, pipeline
from ...errors import NonFiniteError, OutOfMemoryError, UnsupportedError
from ...onnx_io.popart_attributes import IPU_NUMBER
from ...onnx_io.popart_meaning import SESSION
from ...passes import optimizers as native
from ...passes.ipu.differentiate import GRADIENT_PREFIX
from ...target.dtypes import Array
from . import modes, session_model
from .dataflow import DataFlow
from .devices import DeviceInfo
from .enums import ReductionType, VirtualGraphMode
from .errors import FloatingPointTrap, popart_exception
from .host_weights import ACCUMULATOR_PREFIX, HostWeights, device_values, spec_of
from .integer_gradients import INTEGER_LOSS, AddTwins
from .optimizers import Optimizer
from .options import SessionOptions, ipus_per_replica, node_attributes, warn_ignored
from .prefixes import hyperparameter_prefix, reservedLossScalingPrefix
from .session_passes import ApplyOptimizer, Recompute

_T = TypeVar("_T")
_SCALAR_TYPES = {"FLOAT": np.float32, "FLOAT16": np.float16}


class Training(NamedTuple):
    loss: str
    optimizer: Optimizer


class SessionProgram:
    """A session's compiled program. One that does not fit holds its error instead."""

    def __init__(
        self,
        source: ModelProto,
        weights: HostWeights,
        flow: DataFlow,
        device: DeviceInfo,
        options: SessionOptions,
        training: Training | None,
        compile_options: Mapping[str, Any],
    ) -> None:
        self._weights, self._options, self.training = weights, options, training
        self.replicas = options.getGlobalReplicationFactor()
        own = {id: weights.on_replica(id, 0) for id in weights.weight_ids}
        model = session_model.with_weights(source, own)
        session_model.declare_inputs(
            model.graph, {id: spec_of(own[id]) for id in weights.replica_groups}
        )
        self.specs = session_model.declared_specs(source.graph)
        self.specs |= {id: spec_of(array) for id, array in own.items()}
        self._sort_anchors(model, flow.anchors())
        roots = [*self._tensors, *([training.loss] if training else [])]
        streamed = [info.name for info in model.graph.input if info.name not in own]
        needed = session_model.needed_tensors(model.graph, roots)
        self.inputs = [id for id in streamed if id in needed]
        self.unused_inputs = [id for id in streamed if id not in needed]
        self._differentiated = set[str]()
        if training:
            self._differentiated = session_model.differentiated_tensors(model.graph, training.loss)

        session_model.add_default_attributes(model.graph, node_attributes(options))
        session_model.set_outputs(model.graph, roots)
        model.metadata_props.add(key=SESSION, value="training" if training else "inference")
        settings = self._settings(model, flow, device) | dict(compile_options)
        self.depth: int = settings.get("micro_batches", 1)
        self.compiled: Executable | OutOfMemoryError
        try:
            self.compiled = self._compile(model, settings)
        except OutOfMemoryError as error:
            self.compiled = error  # scripts expect it from prepareDevice
            known = self.specs
            self.specs |= {id: known[of] for id, of in self._gradients.items() if of in known}
        else:
            self._finish(self.compiled)

    def _sort_anchors(self, model: ModelProto, anchors: Sequence[str]) -> None:
        """Divides the anchors into tensors, gradients, and what the host reads off the state."""
        ids = set(session_model.tensor_ids(model.graph))
        if not self.training and not anchors:
            raise popart_exception("An inference session needs at least one anchor")
        if self.training and self.training.loss not in ids:
            raise popart_exception(f"Could not find loss tensor '{self.training.loss}'")
        self._tensors = [id for id in anchors if id in ids]
        self._gradients = {
            id: of
            for id in anchors
            if self.training and id not in ids and (of := id.removeprefix(GRADIENT_PREFIX)) in ids
        }
        others = [id for id in anchors if id not in ids and id not in self._gradients]
        if others and not self.training:
            raise _no_anchor(others[0], "; only training has gradients and an optimizer")
        self._held = [*others, *(id for id in self._tensors if id in self._weights.weight_ids)]

    def _settings(self, model: ModelProto, flow: DataFlow, device: DeviceInfo) -> dict[str, Any]:
        """Returns the options of `ipuc.compile`, and takes the hints that they stand for."""
        graph, options, trains = model.graph, self._options, bool(self.training)
        ipus = ipus_per_replica(options, device)
        is_constant = options.constantWeights and not trains and not self._weights.replica_groups
        settings: dict[str, Any] = {"target": device.target, "ipus": ipus}
        settings |= {"replicas": self.replicas, "constant_weights": bool(is_constant)}
        if self.training:
            # A constant would fold away before it got its gradient.
            wanted = set(self._gradients.values())
            settings |= {
                "frozen": session_model.constants_to_initializers(graph, wanted),
                "loss": self.training.loss,
                "optimizer": self.native_optimizer(self.training.optimizer),
                "loss_scaling": self.training.optimizer.getLossScalingVal(),
                "accumulation": options.accumulationFactor,
                "accumulation_reduction": self._reduction.name.lower(),
            }
        settings |= modes.pipelining(graph, options, ipus, flow.batchesPerStep(), trains)
        settings |= modes.recomputation(graph, options, trains)
        settings |= modes.execution_phases(graph, options, bool(is_constant))
        settings |= modes.optimizer_location(options, trains)
        settings |= modes.rounding_and_scaling(options, trains)
        settings |= modes.synthetic_inputs(options, self.inputs)
        if options.virtualGraphMode == VirtualGraphMode.Manual:
            session_model.complete_placement(graph)
        else:
            session_model.take_all(graph, IPU_NUMBER)
        return settings

    @property
    def _reduction(self) -> ReductionType:
        reduction = self._options.accumulationAndReplicationReductionType
        if reduction not in (ReductionType.Sum, ReductionType.Mean):
            raise popart_exception(f"Gradients accumulate by Sum or Mean, not by {reduction}")
        return reduction

    def native_optimizer(self, optimizer: Optimizer) -> native.Optimizer:
        """Returns the `optimizer` of `ipuc.compile`, which also knows how replicas combine."""
        sums = self.replicas > 1 and self._reduction == ReductionType.Sum
        ids, translated = self._weights.weight_ids, optimizer.translated()
        if unknown := set(translated.patterns).difference(ids):  # PopART has no patterns
            raise popart_exception(f"the optimizer names {min(unknown)!r}, which is no weight")
        return replace(
            translated,
            sums_replicas=sums,
            replica_groups=self._weights.replica_groups,
            velocities=optimizer.velocities(ids),
        )

    def _compile(self, model: ModelProto, settings: dict[str, Any]) -> Executable:
        """Compiles the model, without its pipeline if the compiler cannot build that."""
        if self.training:
            passes: Pipeline = settings.get("pipeline") or pipeline()
            passes = passes.insert_after("onnx-expand-functions", AddTwins)
            passes = passes.replace(ApplyOptimizer.name, ApplyOptimizer)
            if settings.get("checkpoints"):
                passes = passes.replace(Recompute.name, Recompute)
            settings |= {"pipeline": passes, "gradients": list(self._gradients.values())}
        try:
            return compiler.compile(model, **settings)
        except UnsupportedError as error:
            if self.depth == 1:
                raise
            warn_ignored(f"enablePipelining, as {error}")
        self.depth = 1
        plain = {
            "micro_batches": None,
            "io_tiles": None,
            "accumulation": self._options.accumulationFactor,
        }
        return compiler.compile(model, **settings | plain)

    def _by_id(self, outputs: dict[str, _T]) -> dict[str, _T]:
        """Returns the program's outputs, with an integer loss in place of its twin."""
        if self.training and INTEGER_LOSS in outputs:
            return outputs | {self.training.loss: outputs[INTEGER_LOSS]}
        return outputs

    def _finish(self, executable: Executable) -> None:
        """Gives the program the host's weights, and notes the type of each input and anchor."""
        leading = len(executable.replica_axis) + (self.depth > 1)
        for id, (shape, dtype) in (executable.inputs | self._by_id(executable.outputs)).items():
            self.specs[id] = Spec(shape[leading:], dtype)
        for id, of in self._gradients.items():
            if of in executable.unreached_gradients and of not in self._differentiated:
                raise _no_anchor(id, f": the loss has no gradient for {of!r}")
            shape, computed = self.specs[GRADIENT_PREFIX + of]
            self.specs[id] = Spec(shape, self.specs[of].dtype if of in self.inputs else computed)
        self._weights.attach(executable, self.training and self.training.optimizer)
        for id, value in self._held_values(executable).items():
            self.specs[id] = Spec(value.shape[len(executable.replica_axis) :], value.dtype)
        if missing := [id for id in self._held if id not in self.specs]:
            raise _no_anchor(missing[0])
        mode, random = self._options.syntheticDataMode, np.random.default_rng(0)
        zeros = executable.state().items()
        executable.set_state(
            {id: modes.synthetic_data(mode, spec_of(x), random) for id, x in zeros}
        )

    def _held_values(self, executable: Executable) -> dict[str, Array]:
        """Returns the anchored weights, state and hyperparameters, as they are now."""
        device = device_values(executable) if self._held else []
        found: dict[str, Array] = {}
        for id in self._held:
            if (each := self._weights.current(id, device)) is not None:
                scale = self._loss_scale(executable) if id.startswith(ACCUMULATOR_PREFIX) else 1
                found[id] = np.asarray((each if executable.replica_axis else each[0]) * scale)
            elif (scalar := self._hyperparameter(id, executable)) is not None:
                found[id] = np.broadcast_to(scalar, executable.replica_axis)
        return found

    def _loss_scale(self, executable: Executable) -> float:
        assert self.training is not None
        if self._options.automaticLossScalingSettings.enabled:
            return float(executable.optimizer_state().get(native.LOSS_SCALE, 1))
        return self.training.optimizer.getLossScalingVal()

    def _hyperparameter(self, id: str, executable: Executable) -> Array | None:
        if self.training is None:
            return None
        optimizer = self.training.optimizer
        if (type := id.removeprefix(reservedLossScalingPrefix())) in _SCALAR_TYPES and type != id:
            return np.asarray(self._loss_scale(executable), _SCALAR_TYPES[type])
        for name in optimizer.SCALARS:
            for type, dtype in _SCALAR_TYPES.items():
                if id == hyperparameter_prefix(name, False) + type:
                    return np.asarray(optimizer.scalar(name), dtype)
            weight = id.removeprefix(hyperparameter_prefix(name, True))
            if weight != id and weight in self._weights.weight_ids:
                return np.asarray(optimizer.scalar(name, weight), np.float32)
        return None

    def run(
        self, executable: Executable, batches: list[dict[str, Array]]
    ) -> list[dict[str, Array]]:
        """Runs `depth` micro-batches, and returns the anchors of each."""
        axis, is_pipelined = len(executable.replica_axis), self.depth > 1
        inputs = {
            id: np.zeros(*spec) for id, spec in executable.inputs.items() if id not in batches[0]
        }
        for id, array in batches[0].items():
            inputs[id] = np.stack([each[id] for each in batches], axis) if is_pipelined else array
        # The compiler takes the loss scaling out of the gradients that it returns. PopART does not.
        scale = self._loss_scale(executable) if self._gradients else 1
        before = self._held_values(executable) if is_pipelined else {}
        checks = bool(self._options.enableFloatingPointChecks)
        try:
            results = self._by_id(executable.run(inputs, check_overflow=checks))
        except NonFiniteError as error:
            if checks:
                raise FloatingPointTrap(str(error)) from error
            raise
        for id, of in self._gradients.items():
            results[id] = np.asarray(results[GRADIENT_PREFIX + of] * scale).astype(
                self.specs[id].dtype
            )
        each = [results]
        if is_pipelined:
            split = (
                {id: np.asarray(x.take(n, axis)) for id, x in results.items()}
                for n in range(self.depth)
            )
            each = [micro_batch | before for micro_batch in split]
        each[-1] |= self._held_values(executable)  # an anchored weight shows its update
        return each


def _no_anchor(id: str, hint: str = "") -> popart_exception:
    return popart_exception(f"Anchor tensor `{id}' not in Ir Tensors{hint}")
