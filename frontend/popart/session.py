"""PopART's sessions, which compile a model, run it and keep a host copy of its weights."""

import copy
import os
import time
import warnings
from collections.abc import Generator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import numpy as np
from onnx import ModelProto

from ...dialects.types import Spec
from ...driver import compiler
from ...driver.executable import Executable
from ...driver.loading import load
from ...errors import (
    Error,
    ExecutionError,
    InvalidInputError,
    NothingToTrainError,
    OutOfMemoryError,
)
from ...passes.ipu.differentiate import GRADIENT_PREFIX
from ...report.text import summary
from ...target.dtypes import Array
from ...utils.files import writing
from . import session_model
from .dataflow import DataFlow
from .departures import with_popart_meaning
from .devices import DeviceInfo
from .enums import DeviceType, ExchangeStrategy, ReductionType, TileSet, VirtualGraphMode
from .errors import OutOfMemoryException, popart_exception, popart_runtime_error
from .models import load_model
from .optimizers import Optimizer
from .options import (
    SessionOptions,
    accumulation_factor,
    check_supported,
    ipus_per_replica,
    node_attributes,
    replication_factor,
    warn_ignored,
)
from .patterns import Patterns
from .session_model import ModelSource
from .session_step import SessionStep, check_count, check_dtype, copy_into
from .stepio import PyStepIO, PyStepIOCallback, PyWeightsIO
from .types import TensorInfo, numpy_dtype


@contextmanager
def _popart_errors() -> Generator[None]:
    """Turns ipuc's errors into the exceptions that PopART scripts catch."""
    try:
        yield
    except (popart_exception, OutOfMemoryError):
        raise
    except Error as error:
        kind = popart_runtime_error if isinstance(error, ExecutionError) else popart_exception
        raise kind(str(error)) from error


def _compile_model(model: ModelProto, **options: Any) -> Executable:
    """Compiles `model`, without the optimizer if the loss depends on no weight."""
    try:
        return compiler.compile(model, **options)
    except NothingToTrainError:
        # PopART allows training without weights: scripts use it to get the gradients of inputs.
        stepping = dict.fromkeys(("optimizer", "accumulation", "accumulation_reduction"))
        return compiler.compile(model, **options | stepping)


def _sum_over_replicas(
    model: ModelProto, training: Mapping[str, Any], count: int
) -> dict[str, Any]:
    """Scales the loss in `model` so that replicas sum their gradients, and returns new options.

    The compiler takes the mean over replicas, which for `count` times the loss is the sum. The loss
    scaling shrinks to match, so that the backward pass keeps its values.
    """
    loss = session_model.add_scaled(model.graph, training["loss"], count)
    return {**training, "loss": loss, "loss_scaling": training["loss_scaling"] / count}


def _spec(array: Array) -> Spec:
    return Spec(array.shape, array.dtype)


class InputShapeInfo:
    """Shapes and dtypes for a model's inputs, which override those that the model declares."""

    def __init__(self) -> None:
        self.infos: dict[str, TensorInfo] = {}

    def add(self, id: str, info: TensorInfo, /) -> None:
        self.infos[id] = info

    def get(self, id: str, /) -> TensorInfo:
        return self.infos[id]

    def has(self, id: str, /) -> bool:
        return id in self.infos


class Session:
    """The base class of inference and training sessions. Only the constructor compiles."""

    def __init__(
        self,
        source: ModelSource,
        flow: DataFlow,
        device: DeviceInfo,
        shapes: InputShapeInfo | None,
        patterns: Patterns | None,
        options: SessionOptions | None,
        training: Mapping[str, Any],
    ) -> None:
        if not isinstance(cast(object, device), DeviceInfo):
            raise popart_exception(f"A session needs a device from DeviceManager, not {device!r}")
        options = options or SessionOptions()
        check_supported(options)
        self.dataFlow = copy.copy(flow)
        self.replicationFactor = replication_factor(options, device)
        self.accumulationFactor = accumulation_factor(options, bool(training))
        self._device = device
        self._may_run = bool(options.compileEngine)
        self._constant_weights = bool(options.constantWeights) and not training
        self._prepared = False
        self._seed = time.time_ns()
        self._model = load_model(source)
        infos = shapes.infos if shapes else {}
        session_model.declare_inputs(
            self._model.graph,
            {n: Spec(tuple(i.shape()), numpy_dtype(i.dataType())) for n, i in infos.items()},
        )
        self._host_weights = session_model.initial_weights(self._model)
        self._needs_weights_from_host = bool(training and self._host_weights)
        self._specs = session_model.declared_specs(self._model.graph)
        self._specs |= {name: _spec(array) for name, array in self._host_weights.items()}
        self._compiled: Executable | OutOfMemoryError
        with _popart_errors():
            self._compile(options, (patterns or Patterns()).compile_options(), training)

    def _compile(
        self,
        options: SessionOptions,
        pattern_options: Mapping[str, Any],
        training: Mapping[str, Any],
    ) -> None:
        graph, anchors = self._model.graph, self.dataFlow.anchors()
        ids = session_model.tensor_ids(graph)
        self._check_anchors(ids, bool(training))
        gradients = [name.removeprefix(GRADIENT_PREFIX) for name in anchors if name not in ids]
        streamed = [info.name for info in graph.input if info.name not in self._host_weights]
        self._anchored_weights = [name for name in anchors if name in self._host_weights]
        roots = [name for name in anchors if name in ids]
        if training:
            roots.append(training["loss"])
            if training["loss"] not in ids:
                raise popart_exception(f"Could not find loss tensor '{training['loss']}'")
            training = {**training, "gradients": gradients, "accumulation": self.accumulationFactor}
        needed = session_model.needed_tensors(graph, roots)
        self._inputs = [name for name in streamed if name in needed]
        self._unused_inputs = [name for name in streamed if name not in needed]

        model = session_model.with_weights(self._model, self._host_weights)
        session_model.add_default_attributes(model.graph, node_attributes(options))
        if self.replicationFactor > 1 and training.get("accumulation_reduction") == "sum":
            training = _sum_over_replicas(model, training, self.replicationFactor)
        # The compiler takes the loss scaling out of the gradients that it returns. PopART does not.
        self._gradient_scales = {
            GRADIENT_PREFIX + name: training["loss_scaling"] for name in gradients
        }
        session_model.set_outputs(model.graph, roots)
        if options.virtualGraphMode == VirtualGraphMode.Manual:
            session_model.complete_placement(model.graph)
        else:
            session_model.forget_placement(model.graph)
        try:
            self._compiled = executable = _compile_model(
                with_popart_meaning(model, bool(training)),
                target=self._device.target,
                ipus=ipus_per_replica(options, self._device),
                replicas=self.replicationFactor,
                seed=self._seed,
                constant_weights=self._constant_weights,
                **pattern_options,
                **training,
            )
        except OutOfMemoryError as error:
            self._compiled = error  # scripts expect it from prepareDevice
            self._specs |= {
                GRADIENT_PREFIX + n: self._specs[n] for n in gradients if n in self._specs
            }
            return
        for name, (shape, dtype) in (executable.inputs | executable.outputs).items():
            self._specs[name] = Spec(shape[len(executable.replica_axis) :], dtype)
        for name in gradients:
            if name in executable.unreached_gradients:
                raise popart_exception(
                    f"Anchor tensor `{GRADIENT_PREFIX}{name}' not in Ir Tensors: "
                    f"the loss has no gradient for {name!r}"
                )

    def _check_anchors(self, ids: list[str], training: bool) -> None:
        if not training and not self.dataFlow.nAnchors():
            raise popart_exception("An inference session needs at least one anchor")
        for name in self.dataFlow.anchors():
            if name not in ids and not (training and name.removeprefix(GRADIENT_PREFIX) in ids):
                hint = "; only training has gradients" if name.startswith(GRADIENT_PREFIX) else ""
                raise popart_exception(f"Anchor tensor `{name}' not in Ir Tensors{hint}")
            how = self.dataFlow.art(name)
            if how.tileSet() != TileSet.Compute or (
                how.exchangeStrategy() != ExchangeStrategy.JustInTime
            ):
                warn_ignored(f"the tile set and exchange strategy of the anchor {name!r}")

    @property
    def executable(self) -> Executable:
        """The compiled program, for `report()` and `ir()`."""
        if isinstance(self._compiled, OutOfMemoryError):
            error = self._compiled
            raise OutOfMemoryException(str(error), summary(error.report)) from error
        return self._compiled

    def _prepared_executable(self, caller: str) -> Executable:
        """Returns the program, or raises an error that names `caller` before `prepareDevice`."""
        if not self._prepared:
            raise popart_runtime_error(f"Must call prepareDevice before {caller}")
        return self.executable

    def _spec_of(self, id: str) -> Spec:
        if id not in self._specs:
            raise popart_exception(f"The type of tensor {id!r} is not known; make it an anchor")
        return self._specs[id]

    def _new_step(self) -> SessionStep:
        inputs = {name: self._spec_of(name) for name in self._inputs}
        anchors = {name: self._spec_of(name) for name in self.dataFlow.anchors()}
        return SessionStep(
            self.dataFlow,
            self.accumulationFactor,
            inputs,
            self._unused_inputs,
            anchors,
            self.replicationFactor,
            session_model.broadcast_inputs(self._model.graph),
        )

    def getInfo(self, id: str) -> TensorInfo:
        """Returns the dtype and shape of a tensor, for one micro-batch of one replica."""
        shape, dtype = self._spec_of(id)
        return TensorInfo(dtype, list(shape))

    def getAllTensorIds(self) -> set[str]:
        return {*session_model.tensor_ids(self._model.graph), *self.dataFlow.anchors()}

    getTensorIds = getAllTensorIds

    def initAnchorArrays(self) -> dict[str, Array]:
        """Returns an array of zeros for each anchor, in the shape that `run` fills."""
        step = self._new_step()
        return {
            name: np.zeros(step.anchor_shape(name), spec.dtype)
            for name, spec in step.anchors.items()
        }

    def prepareDevice(self, loadEngine: bool = True) -> None:
        """Makes the session ready to run. Raises `OutOfMemoryException` if it does not fit."""
        inputs = self.executable.inputs
        self._step = self._new_step()
        self._unused_input_zeros = {
            n: np.zeros(*inputs[n]) for n in self._unused_inputs if n in inputs
        }
        if loadEngine and self._device.type is not DeviceType.OfflineIpu:
            self._device.attach()
        self._prepared = True

    def compileAndExport(self, filename: str | os.PathLike[str]) -> None:
        """Writes the program and its present state as an .ipux file."""
        with _popart_errors():
            self.executable.save(filename)

    def loadExecutable(self, filename: str | os.PathLike[str]) -> None:
        """Resumes from a file that a session of the same model and options exported."""
        with _popart_errors():
            loaded = load(filename)
        if loaded.ir() != self.executable.ir():
            raise popart_exception(
                f"{filename} was compiled from another model, or with other options or anchors"
            )
        self._compiled = loaded
        weights = loaded.weights()
        self._host_weights |= {n: weights[n] for n in self._host_weights if n in weights}

    def run(self, stepio: PyStepIO | PyStepIOCallback, debugName: str = "") -> None:
        """Runs all the batches of one session step, and fills the anchor arrays of `stepio`."""
        self._prepared_executable("run")
        if self._device.type is DeviceType.OfflineIpu:
            raise popart_runtime_error("Executing on an offline-ipu device is not allowed")
        if not self._may_run:
            raise popart_runtime_error("Cannot run a session whose compileEngine option is False")
        if self._needs_weights_from_host:
            raise popart_runtime_error(
                "Must call weightsFromHost before run as the model has initializers "
                "and the session has been created in training mode"
            )
        self._step.run(stepio, self._run_micro_batch)

    def _run_micro_batch(self, inputs: dict[str, Array]) -> dict[str, Array]:
        with _popart_errors():
            results = self.executable.run(self._unused_input_zeros | inputs)
        results |= {
            name: np.asarray(results[name] * by) for name, by in self._gradient_scales.items()
        }
        if self._anchored_weights:  # an anchored weight shows its value after the update
            weights, axis = self.executable.weights(), self.executable.replica_axis
            for name in weights.keys() & self._anchored_weights:
                results[name] = np.broadcast_to(weights[name], (*axis, *weights[name].shape))
        return results

    def weightsFromHost(self) -> None:
        """Copies the host's weights to the device."""
        executable = self._prepared_executable("weightsFromHost")
        on_device = self._host_weights.keys() & executable.weights().keys()
        executable.set_weights({name: self._host_weights[name] for name in on_device})
        self._needs_weights_from_host = False

    def weightsToHost(self) -> None:
        """Copies the device's weights to the host."""
        weights = self._prepared_executable("weightsToHost").weights()
        self._host_weights |= {n: weights[n] for n in self._host_weights if n in weights}

    def readWeights(self, weightsIo: PyWeightsIO, /) -> None:
        """Copies the host's weights into the arrays of `weightsIo`."""
        for name, array in weightsIo.weights.items():
            if name in self._host_weights:
                check_dtype(f"weight {name!r}", array, self._specs[name])
                copy_into(f"weight {name!r}", array, self._host_weights[name])

    def writeWeights(self, weightsIo: PyWeightsIO, /) -> None:
        """Copies the arrays of `weightsIo` to the host's weights. `weightsFromHost` must follow."""
        self._set_host_weights(weightsIo.weights)

    def resetHostWeights(
        self,
        modelProtoOrFilename: ModelSource,
        ignoreWeightsInModelWithoutCorrespondingHostWeight: bool = False,
    ) -> None:
        """Replaces the host's weights by those of a model. `weightsFromHost` must follow."""
        if self._constant_weights:
            raise popart_runtime_error("Cannot call resetHostWeights when constantWeights is set")
        weights = session_model.initial_weights(load_model(modelProtoOrFilename))
        for name, array in weights.items():
            if name not in self._host_weights:
                if not ignoreWeightsInModelWithoutCorrespondingHostWeight:
                    raise popart_runtime_error(f"resetWeights, no tensor '{name}' in tensors")
            elif _spec(array) != self._specs[name]:
                raise popart_runtime_error(
                    f"Trying to reset weights using tensor with non matching tensor info: {name!r} "
                    f"is {self._specs[name]}, not {_spec(array)}"
                )
        self._set_host_weights(weights)
        self._needs_weights_from_host = True

    def _set_host_weights(self, given: Mapping[str, Array]) -> None:
        weights = {name: array for name, array in given.items() if name in self._host_weights}
        if weights and self._constant_weights:
            warnings.warn("no weight is written, as constantWeights is set", stacklevel=3)
            return
        for name, array in weights.items():
            check_dtype(f"weight {name!r}", array, self._specs[name])
            check_count(f"weight {name!r}", array, self._specs[name].shape)
            changes = not np.array_equal(array.ravel(), self._host_weights[name].ravel())
            if changes and array.dtype.kind != "f" and name not in self.executable.weights():
                raise popart_runtime_error(
                    f"{name!r} was compiled as a constant, and cannot change"
                )
        self._host_weights |= {
            n: a.reshape(self._specs[n].shape).copy() for n, a in weights.items()
        }

    def modelToHost(self, path: str | os.PathLike[str], /) -> None:
        """Writes the model as ONNX, with the weights that the device holds now."""
        self.weightsToHost()
        model = session_model.with_weights(self._model, self._host_weights)
        try:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            with writing(Path(path)) as file:
                file.write(model.SerializeToString())
        except (OSError, InvalidInputError) as error:
            raise popart_exception(f"Failed to write the model: {error}") from None

    def setRandomSeed(self, seedValue: int) -> None:
        with _popart_errors():
            self._prepared_executable("setRandomSeed").set_seed(seedValue)
        self._seed = seedValue

    def getRandomSeed(self) -> int:
        self._prepared_executable("getRandomSeed")
        return self._seed

    def getCycleCount(self, id: str = "") -> int:
        """Returns the estimated cycles of one session step."""
        if id:
            raise popart_exception(f"ipuc counts the cycles of a whole step, not of {id!r}")
        return (
            self._prepared_executable("getCycleCount").report()["cycles"]["total"]
            * self._step.micro_batches
        )

    def getSummaryReport(self, resetProfile: bool = True) -> str:
        """Returns the program's report as text."""
        return summary(self._prepared_executable("getSummaryReport").report())


class InferenceSession(Session):
    """A session that computes the anchors of a model, and trains nothing."""

    def __init__(
        self,
        fnModel: ModelSource,
        dataFlow: DataFlow,
        deviceInfo: DeviceInfo,
        inputShapeInfo: InputShapeInfo | None = None,
        patterns: Patterns | None = None,
        userOptions: SessionOptions | None = None,
        name: str = "inference",
    ) -> None:
        self.name = name
        super().__init__(fnModel, dataFlow, deviceInfo, inputShapeInfo, patterns, userOptions, {})


class TrainingSession(Session):
    """A session that updates the weights with `optimizer` to minimise the tensor `loss`."""

    def __init__(
        self,
        fnModel: ModelSource,
        dataFlow: DataFlow,
        loss: str,
        optimizer: Optimizer,
        deviceInfo: DeviceInfo,
        inputShapeInfo: InputShapeInfo | None = None,
        patterns: Patterns | None = None,
        userOptions: SessionOptions | None = None,
        name: str = "training",
    ) -> None:
        self.name = name
        self._optimizer = copy.deepcopy(optimizer)
        reduction = (userOptions or SessionOptions()).accumulationAndReplicationReductionType
        if reduction not in (ReductionType.Sum, ReductionType.Mean):
            raise popart_exception(f"Gradients accumulate by Sum or Mean, not by {reduction}")
        with _popart_errors():
            training = {
                "loss": loss,
                "optimizer": optimizer.translated(),
                "loss_scaling": optimizer.getLossScalingVal(),
                "accumulation_reduction": reduction.name.lower(),
            }
        super().__init__(
            fnModel, dataFlow, deviceInfo, inputShapeInfo, patterns, userOptions, training
        )

    def updateOptimizerFromHost(self, optimizer: Optimizer, /) -> None:
        """Takes the hyperparameters of `optimizer`, and keeps the state, such as momentum."""
        self._optimizer.check_replacement(optimizer)
        with _popart_errors():
            if self.executable.optimizer_state():
                self.executable.set_optimizer(optimizer.translated())
        self._optimizer = copy.deepcopy(optimizer)
