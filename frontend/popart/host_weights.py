"""A session's copy on the host of the weights and the optimizer's state."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from onnx import ModelProto, numpy_helper

from ...dialects.types import Spec
from ...driver.executable.executable import Executable
from ...passes.optimizers import STATE_PREFIX, ReplicaGroup, state_name
from ...target.dtypes import FLOAT32, Array
from .errors import popart_runtime_error
from .optimizers import Optimizer
from .prefixes import reservedAccumPrefix
from .session_step import check_count, check_dtype, copy_into
from .variables import VariableSettings, recorded_settings

_STATE_PREFIXES = ("Accl___", "Accl1___", "Accl2___", "Accl3___", "Step___", STATE_PREFIX)
_LOSS_SCALING_STATE = state_name("loss_scaling"), state_name("finite_steps")
ACCUMULATOR_PREFIX = reservedAccumPrefix()


def initializers(model: ModelProto) -> dict[str, Array]:
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def spec_of(array: Array) -> Spec:
    return Spec(array.shape, array.dtype)


def device_values(executable: Executable) -> list[dict[str, Array]]:
    """Returns the parameters of each replica, with any sharded state whole."""
    state = executable.optimizer_state() if executable.sharded_state else {}
    whole = {name: state[name] for name in executable.sharded_state}
    return [own | whole for own in executable.replica_weights()]


class _Link(NamedTuple):
    """The parameter of the program that an id on the host stands for."""

    parameter: str
    weight: str
    """The weight whose groups of replicas it has."""
    scale: float = 1
    """How many times larger the host's value is."""


class HostWeights:
    """The host's weights and optimizer state, by PopART's ids. One with groups has their axis."""

    def __init__(self, model: ModelProto, replicas: int) -> None:
        stored = initializers(model)
        read = {name for node in model.graph.node for name in node.input}
        self._saved_state = {
            id: x for id, x in stored.items() if id.startswith(_STATE_PREFIXES) and id not in read
        }
        self.values = {id: x for id, x in stored.items() if id not in self._saved_state}
        self.weight_ids = list(self.values)
        self._replicas, self._settings = replicas, recorded_settings(model.graph)
        self._links: dict[str, _Link] = {}
        for id, settings in self._settings.items():
            settings.shapeOnReplica(self.values[id].shape, replicas, id)

    def _settings_of(self, id: str) -> VariableSettings:
        weight = self._links[id].weight if id in self._links else id
        return self._settings.get(weight, VariableSettings())

    def _groups(self, id: str) -> list[list[int]]:
        return self._settings_of(id).groups(self._replicas)

    def on_replica(self, id: str, replica: int) -> Array:
        if len(groups := self._groups(id)) == 1:
            return self.values[id]
        return self.values[id][next(n for n, group in enumerate(groups) if replica in group), ...]

    @property
    def replica_groups(self) -> dict[str, ReplicaGroup]:
        """The groups of each weight that has several."""
        grouped = (id for id in self._settings if len(self._groups(id)) > 1)
        return {id: self._settings[id].collective_group(self._replicas) for id in grouped}

    def attach(self, executable: Executable, optimizer: Optimizer | None) -> None:
        """Finds the program's parameter for each id, and gives it the host's values."""
        device = device_values(executable)
        self._links = {id: _Link(id, id) for id in self.weight_ids if id in device[0]}
        for weight in list(self._links) if optimizer else ():
            assert optimizer is not None
            own = {what: state_name(what, weight) for what in optimizer.state_prefixes}
            is_trained = not device[0].keys().isdisjoint(own.values())
            own |= {"steps": state_name("steps")} if "steps" in own and is_trained else {}
            for what, parameter in own.items():
                if parameter in device[0]:
                    link = _Link(parameter, weight, optimizer.state_scaling(weight))
                    self._links[optimizer.state_prefixes[what] + weight] = link
        self._links |= {id: _Link(id, id) for id in _LOSS_SCALING_STATE if id in device[0]}
        self.values |= {id: self._from(device, id) for id in self._links if id not in self.values}
        self._reset({id: x for id, x in self._saved_state.items() if id in self._links})
        self._saved_state = {}
        self.to_device(executable)

    def _scaled(self, id: str, parameter: Array) -> Array:
        if id.startswith("Step___"):
            return parameter.astype(FLOAT32)
        scale = self._links[id].scale
        return parameter if scale == 1 else np.asarray(parameter * scale)

    def _from(self, device: list[dict[str, Array]], id: str) -> Array:
        each = [device[first][self._links[id].parameter] for first, *_ in self._groups(id)]
        return self._scaled(id, np.stack(each) if len(each) > 1 else each[0])

    def from_device(self, executable: Executable) -> None:
        device = device_values(executable)
        self.values |= {id: self._from(device, id) for id in self._links}

    def to_device(self, executable: Executable) -> None:
        def parameter(id: str, replica: int) -> Array:
            value, scale = self.on_replica(id, replica), self._links[id].scale
            if id.startswith("Step___"):
                return value.astype(np.int32)
            return value if scale == 1 else np.asarray(value / scale)

        each = [
            {link.parameter: parameter(id, replica) for id, link in self._links.items()}
            for replica in range(self._replicas)
        ]
        whole = {name: each[0][name] for name in each[0].keys() & executable.sharded_state}
        executable.set_replica_weights([{n: x[n] for n in x.keys() - whole} for x in each])
        executable.set_weights(whole)

    def current(self, id: str, device: list[dict[str, Array]]) -> Array | None:
        """Returns what each replica holds of an id now, stacked, or None if it is no parameter."""
        if id in self._links:
            return self._scaled(id, np.stack([own[self._links[id].parameter] for own in device]))
        accumulator = state_name("accumulator", id.removeprefix(ACCUMULATOR_PREFIX))
        if id.startswith(ACCUMULATOR_PREFIX) and accumulator in device[0]:
            return np.stack([own[accumulator] for own in device])
        return None

    def read(self, arrays: Mapping[str, Array]) -> None:
        """Copies the host's values into those of `arrays` that it has."""
        for id, array in arrays.items():
            if (value := self.values.get(id)) is not None:
                count = self._settings_of(id).numReplicasReturningVariable(self._replicas)
                if count > len(self._groups(id)):
                    value = np.stack([self.on_replica(id, replica) for replica in range(count)])
                copy_into(f"weight {id!r}", array, value)

    def write(self, arrays: Mapping[str, Array]) -> None:
        """Takes the values of those of `arrays` that it has. If one is invalid, it takes none."""
        given = {id: array for id, array in arrays.items() if id in self.values}
        for id, array in given.items():
            check_dtype(f"weight {id!r}", array, spec_of(self.values[id]))
            check_count(f"weight {id!r}", array, self.values[id].shape)
            changes = not np.array_equal(array.ravel(), self.values[id].ravel())
            if changes and array.dtype.kind != "f" and id not in self._links:
                raise popart_runtime_error(f"{id!r} was compiled as a constant, and cannot change")
        self.values |= {id: x.reshape(self.values[id].shape).copy() for id, x in given.items()}

    def reset(self, model: ModelProto, ignores_others: bool) -> None:
        """Takes the initializers of `model`. State of another optimizer, or of any, is left out."""
        given = initializers(model)
        for id in given.keys() - self.values.keys():
            if not ignores_others and not id.startswith(_STATE_PREFIXES):
                raise popart_runtime_error(f"resetWeights, no tensor '{id}' in tensors")
        self._reset({id: array for id, array in given.items() if id in self.values})

    def _reset(self, given: Mapping[str, Array]) -> None:
        for id, array in given.items():
            if spec_of(array) != spec_of(self.values[id]):
                raise popart_runtime_error(
                    f"Trying to reset weights using tensor with non matching tensor info: {id!r} "
                    f"is {spec_of(self.values[id])}, not {spec_of(array)}"
                )
        self.write(given)
