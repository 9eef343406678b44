"""PopART's sessions, which compile a model, run it and keep a host copy of its weights."""

import copy
import os
import time
import warnings
from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
from onnx import GraphProto

from ...dialects.types import Spec
from ...driver.executable.executable import Executable
from ...driver.executable.loading import load
from ...errors import Error, ExecutionError, OutOfMemoryError
from ...passes.optimizers import LOSS_SCALE
from ...report.text import summary
from ...target.dtypes import Array
from ...utils.files import Transaction, as_path
from . import session_model
from .dataflow import DataFlow
from .devices import DeviceInfo
from .enums import DeviceType, ExchangeStrategy, SyntheticDataMode, TileSet
from .errors import OutOfMemoryException, popart_exception, popart_runtime_error
from .host_weights import HostWeights
from .models import check_holds_no_data, load_model, move_data, saving, with_float_data, write_model
from .narrowing import check_narrowing
from .optimizers import Optimizer
from .options import (
    SessionOptions,
    accumulation_factor,
    check_supported,
    replication_factor,
    warn_ignored,
)
from .patterns import Patterns
from .session_model import ModelSource
from .session_program import SessionProgram, Training
from .session_step import SessionStep
from .stepio import PyStepIO, PyStepIOCallback, PyWeightsIO
from .types import TensorInfo, numpy_dtype

_WORD = 2**32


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


def _file_for(path: str | os.PathLike[str], name: str) -> Path:
    """Returns `path`, or if that is a folder, the file of this name in it."""
    return Path(path, name) if os.path.isdir(path) else Path(path)


def _write_external_files(
    graph: GraphProto, files: Mapping[str, Path], transaction: Transaction
) -> None:
    """Moves the data of each initializer that `files` names to its file, which is made anew."""
    for path in dict.fromkeys(files.values()):
        path.parent.mkdir(parents=True, exist_ok=True)
        with transaction.writing(path) as stream:
            move_data(
                (x for x in graph.initializer if files.get(x.name) == path), stream, str(path)
            )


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
    """The base class of inference and training sessions. The constructor compiles."""

    def __init__(
        self,
        source: ModelSource,
        flow: DataFlow,
        device: DeviceInfo,
        shapes: InputShapeInfo | None,
        patterns: Patterns | None,
        options: SessionOptions | None,
        training: Training | None,
    ) -> None:
        if not isinstance(cast(object, device), DeviceInfo):
            raise popart_exception(f"A session needs a device from DeviceManager, not {device!r}")
        self._options = options = copy.deepcopy(options or SessionOptions())
        check_supported(options)
        self.dataFlow = copy.copy(flow)
        self.replicationFactor = replication_factor(options, device)
        self.accumulationFactor = accumulation_factor(options, bool(training))
        self._device, self._patterns = device, (patterns or Patterns()).compile_options()
        self._constant_weights = bool(options.constantWeights) and not training
        self._prepared = False
        self._seed = time.time_ns()
        self._read_files: dict[str, Path] = {}
        self._written_files: dict[str, Path] = {}
        """The external file of each weight that `modelToHost` is to write to one."""
        self._model = load_model(source, self._read_files)
        infos = shapes.infos if shapes else {}
        session_model.declare_inputs(
            self._model.graph,
            {n: Spec(tuple(i.shape()), numpy_dtype(i.dataType())) for n, i in infos.items()},
        )
        self._host = HostWeights(self._model, self.replicationFactor)
        self._needs_weights_from_host = bool(training and self._host.values)
        for name in flow.anchors():
            how, usual = flow.art(name), (TileSet.Compute, ExchangeStrategy.JustInTime)
            if (how.tileSet(), how.exchangeStrategy()) != usual:
                warn_ignored(f"the tile set and exchange strategy of the anchor {name!r}")
        self._program = self._compile(training)
        self._narrowed = check_narrowing(self._model)

    def _compile(self, training: Training | None) -> SessionProgram:
        given = self._model, self._host, self.dataFlow, self._device, self._options
        with _popart_errors():
            return SessionProgram(*given, training, self._patterns | {"seed": self._seed})

    @property
    def executable(self) -> Executable:
        """The compiled program, for `report()` and `ir()`."""
        if isinstance(compiled := self._program.compiled, OutOfMemoryError):
            raise OutOfMemoryException(str(compiled), summary(compiled.report)) from compiled
        return compiled

    def _prepared_executable(self, caller: str) -> Executable:
        """Returns the program, or raises an error that names `caller` before `prepareDevice`."""
        if not self._prepared:
            raise popart_runtime_error(f"Must call prepareDevice before {caller}")
        return self.executable

    def _spec_of(self, id: str) -> Spec:
        if id not in self._program.specs:
            _ = self.executable  # a lack of memory is the cause, if there is one
            raise popart_exception(f"The type of tensor {id!r} is not known; make it an anchor")
        return self._program.specs[id]

    def _new_step(self) -> SessionStep:
        program = self._program
        is_synthetic = self._options.syntheticDataMode != SyntheticDataMode.Off
        return SessionStep(
            self.dataFlow,
            self.accumulationFactor,
            {} if is_synthetic else {name: self._spec_of(name) for name in program.inputs},
            program.unused_inputs,
            {name: self._spec_of(name) for name in self.dataFlow.anchors()},
            self.replicationFactor,
            session_model.broadcast_inputs(self._model.graph),
            program.depth,
            [*self._host.weight_ids, *program.inputs],
            is_synthetic,
            self._narrowed,
        )

    def getInfo(self, id: str) -> TensorInfo:
        """Returns the dtype and shape of a tensor, for one micro-batch of one replica."""
        shape, dtype = self._spec_of(id)
        return TensorInfo(dtype, list(shape))

    def getAllTensorIds(self) -> set[str]:
        ids = session_model.tensor_ids(self._model.graph)
        return {*ids, *self._host.values, *self.dataFlow.anchors()}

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
        _ = self.executable
        self._step = self._new_step()
        self._prepared = True
        if loadEngine:
            self.loadEngineAndConnectStreams()

    def loadEngineAndConnectStreams(self) -> None:
        """Attaches the device, which is all that a simulated one needs."""
        self._prepared_executable("loadEngineAndConnectStreams")
        if self._device.type is not DeviceType.OfflineIpu:
            self._device.attach()

    def compileAndExport(self, filename: str | os.PathLike[str]) -> None:
        """Writes the program and its present state as an .ipux file."""
        with _popart_errors():
            self.executable.save(filename)

    def saveExecutable(
        self,
        path: str | os.PathLike[str],
        savePopartMetadata: bool = True,
        saveVariables: bool = True,
    ) -> None:
        """As `compileAndExport`, to a file or into a folder. The file always holds everything."""
        self._prepared_executable("saveExecutable")
        self.compileAndExport(_file_for(path, "executable.ipux"))

    def saveVariables(self, path: str | os.PathLike[str]) -> None:
        """Writes a file from which `loadExecutable` takes the weights and the optimizer's state."""
        self._prepared_executable("saveVariables")
        self.compileAndExport(_file_for(path, "variables.ipux"))

    def getSerializedGraph(self) -> bytes:
        """Returns the vertex program as text, where PopART returns Poplar's graph."""
        return self._prepared_executable("getSerializedGraph").ir().encode()

    def loadExecutable(self, filename: str | os.PathLike[str]) -> None:
        """Resumes from a file that a session of the same model and options exported."""
        with _popart_errors():
            loaded = load(_file_for(filename, "executable.ipux"))
        if loaded.ir() != self.executable.ir():
            raise popart_exception(
                f"{filename} was compiled from another model, or with other options or anchors"
            )
        self._program.compiled = loaded
        self._host.from_device(loaded)

    def run(self, stepio: PyStepIO | PyStepIOCallback, debugName: str = "") -> None:
        """Runs all the batches of one session step, and fills the anchor arrays of `stepio`."""
        self._prepared_executable("run")
        if self._device.type is DeviceType.OfflineIpu:
            raise popart_runtime_error("Executing on an offline-ipu device is not allowed")
        if not self._options.compileEngine:
            raise popart_runtime_error("Cannot run a session whose compileEngine option is False")
        if self._needs_weights_from_host:
            raise popart_runtime_error(
                "Must call weightsFromHost before run as the model has initializers "
                "and the session has been created in training mode"
            )
        with _popart_errors():
            self._step.run(stepio, partial(self._program.run, self.executable))

    def weightsFromHost(self) -> None:
        """Copies the host's weights and optimizer state to the device."""
        self._host.to_device(self._prepared_executable("weightsFromHost"))
        self._needs_weights_from_host = False

    def weightsToHost(self) -> None:
        """Copies the device's weights and optimizer state to the host."""
        self._host.from_device(self._prepared_executable("weightsToHost"))

    def readWeights(self, weightsIo: PyWeightsIO, /) -> None:
        """Copies the host's weights into the arrays of `weightsIo`."""
        self._host.read(weightsIo.weights)

    def writeWeights(self, weightsIo: PyWeightsIO, /) -> None:
        """Copies the arrays of `weightsIo` to the host's weights. `weightsFromHost` must follow."""
        if self._constant_weights and self._host.values.keys() & weightsIo.weights.keys():
            raise popart_runtime_error("Cannot call writeWeights when constantWeights is set")
        self._host.write(weightsIo.weights)

    def resetHostWeights(
        self,
        modelProtoOrFilename: ModelSource,
        ignoreWeightsInModelWithoutCorrespondingHostWeight: bool = False,
    ) -> None:
        """Takes the weights and optimizer state of a model. `weightsFromHost` must follow."""
        if self._constant_weights:
            raise popart_runtime_error("Cannot call resetHostWeights when constantWeights is set")
        ignores_others = ignoreWeightsInModelWithoutCorrespondingHostWeight
        self._host.reset(load_model(modelProtoOrFilename), ignores_others)
        self._needs_weights_from_host = True

    def modelToHost(self, path: str | os.PathLike[str], /) -> None:
        """Writes the model as ONNX, with the weights and optimizer state that the device holds."""
        self.weightsToHost()
        model = session_model.with_weights(self._model, self._host.values)
        with saving() as transaction:
            check_holds_no_data(target := as_path(path), self._read_files.values())
            _write_external_files(model.graph, self._written_files, transaction)
            for tensor in model.graph.initializer:
                with_float_data(tensor)
            target.parent.mkdir(parents=True, exist_ok=True)
            write_model(model, target, transaction)

    def updateExternallySavedTensorLocations(
        self, fromLocation: str | os.PathLike[str], toLocation: str | os.PathLike[str]
    ) -> None:
        """Moves the weights of one external file to a new one, which `modelToHost` updates."""
        source, target = Path(fromLocation).resolve(), Path(toLocation).resolve()
        ids = [
            id for id, file in (self._read_files | self._written_files).items() if file == source
        ]
        if not ids:
            raise popart_exception(
                f"No ONNX model initializers have external location set to '{source}'"
            )
        if target.exists():
            raise popart_exception(f"New location '{toLocation}' already exists")
        moved = dict.fromkeys(ids, target)
        with saving() as transaction:
            model = session_model.with_weights(self._model, self._host.values)
            _write_external_files(model.graph, moved, transaction)
        self._written_files |= moved

    def setRandomSeed(self, seedValue: int) -> None:
        if not self._prepared and "vertex.seed" not in self.executable.ir():
            warnings.warn("the session has no random op, so the seed has no effect", stacklevel=2)
            return
        with _popart_errors():
            self._prepared_executable("setRandomSeed").set_seed(seedValue)
        self._seed = seedValue

    def getRNGState(self) -> list[int]:
        """Returns four 32-bit words, from which `setRNGState` resumes the random ops."""
        numbers = self._prepared_executable("getRNGState").random_state
        return [word for number in numbers for word in divmod(number, _WORD)]

    def setRNGState(self, stateValue: Sequence[int]) -> None:
        executable, words = self._prepared_executable("setRNGState"), list(map(int, stateValue))
        if len(words) != 4 or not all(0 <= word < _WORD for word in words):
            raise popart_runtime_error("An RNG state is the four 32-bit words of getRNGState")
        executable.set_seed(words[0] * _WORD + words[1], words[2] * _WORD + words[3])

    def getRandomSeed(self) -> int:
        self._prepared_executable("getRandomSeed")
        return self._seed

    def getCycleCount(self, id: str = "") -> int:
        """Returns the estimated cycles of one session step."""
        if id:
            raise popart_exception(f"ipuc counts the cycles of a whole step, not of {id!r}")
        cycles = self._prepared_executable("getCycleCount").report()["cycles"]["total"]
        return cycles * self._step.micro_batches // self._step.depth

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
        super().__init__(fnModel, dataFlow, deviceInfo, inputShapeInfo, patterns, userOptions, None)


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
        training = Training(loss, copy.deepcopy(optimizer))
        super().__init__(
            fnModel, dataFlow, deviceInfo, inputShapeInfo, patterns, userOptions, training
        )

    def updateOptimizerFromHost(self, optimizer: Optimizer, /) -> None:
        """Takes the hyperparameters of `optimizer`, and keeps the state, such as momentum."""
        program, executable = self._program, self.executable
        assert program.training is not None
        current, training = (
            program.training.optimizer,
            program.training._replace(optimizer=copy.deepcopy(optimizer)),
        )
        current.check_replacement(optimizer)
        with _popart_errors():
            if executable.optimizer_state().keys() - {LOSS_SCALE}:  # or else nothing is trained
                executable.set_optimizer(program.native_optimizer(optimizer))
        program.training = training
        if (scale := optimizer.getLossScalingVal()) == current.getLossScalingVal():
            return
        if self._options.automaticLossScalingSettings.enabled:
            executable.set_weights({LOSS_SCALE: np.float32(scale)})
            return
        # The program holds the loss scaling as a constant, so another takes over its state.
        self._program = self._compile(training)
        kept = self.executable.replica_weights()[0].keys()
        held = executable.replica_weights()
        self.executable.set_replica_weights([{n: x[n] for n in kept & x.keys()} for x in held])
        self.executable.set_seed(*executable.random_state)
