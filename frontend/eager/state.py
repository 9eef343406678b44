"""`Context`, which holds the devices and settings of eager execution."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

from ...errors import InvalidInputError
from ..trace import current_trace
from .config import (
    ASYNC,
    ConfigProto,
    check_count,
    check_device_count,
    check_mode,
    check_policy,
)
from .devices import (
    CPU,
    HOST,
    IPU,
    DeviceSpec,
    LogicalDevice,
    as_spec,
    full_spec,
    is_local,
    local_devices,
)
from .errors import ContextError
from .executor import Executor
from .seeds import draw_seed, seed_stream

Device = str | DeviceSpec | LogicalDevice | None


class _ThreadState(threading.local):
    """The part of a context that each thread has for itself."""

    def __init__(self) -> None:
        self.scope_name = ""
        self.device_scopes: list[tuple[DeviceScope, DeviceSpec]] = []
        self.executor = Executor()
        # None stands for the context's default.
        self.execution_mode: int | None = None
        self.device_policy: int | None = None


class DeviceScope:
    """A context manager that requests a device for ops. It is reentrant and thread-safe."""

    def __init__(self, context: "Context", thread: _ThreadState, device: Device) -> None:
        self._context, self._thread, self._device = context, thread, device

    def __enter__(self) -> None:
        spec = DeviceSpec()
        if self._device is not None:
            asked = as_spec(self._device)
            self._context.ensure_initialized()
            outer = self._context.device_spec if self._context.device_name else HOST
            spec = outer.make_merged_spec(asked)
        self._thread.device_scopes.append((self, spec))

    def __exit__(self, *exception: object) -> None:
        scopes = self._thread.device_scopes
        if not scopes or scopes[-1][0] is not self:
            raise ContextError("Exiting device scope without proper scope nesting")
        scopes.pop()


class Context:
    """The devices on which eager ops run, and the settings for placing and running them.

    `device_count` and `soft_placement` override the fields of `config`.
    """

    def __init__(
        self,
        config: ConfigProto | None = None,
        device_policy: int | str | None = None,
        execution_mode: int | str | None = None,
        *,
        device_count: Mapping[str, int] | None = None,
        soft_placement: bool | None = None,
    ) -> None:
        config = _check_config(config)
        if soft_placement is None:
            soft_placement = config.allow_soft_placement
        self.soft_device_placement = soft_placement is None or bool(soft_placement)
        self._counts = check_device_count(
            config.device_count if device_count is None else device_count
        )
        self._default_policy = check_policy(device_policy)
        self._default_mode = check_mode(execution_mode)
        self._initialized = False
        self._logical_devices = self._make_devices()
        self._lock = threading.Lock()
        self._thread = _ThreadState()
        self.set_global_seed(None)

    def __repr__(self) -> str:
        return f"<eager Context with {self._counts[CPU]} CPUs and {self._counts[IPU]} IPUs>"

    def ensure_initialized(self) -> None:
        """Marks the context as used, which fixes its visible devices and default execution mode."""
        self._initialized = True

    @property
    def config(self) -> ConfigProto:
        return ConfigProto(dict(self._counts), self.soft_device_placement)

    def executing_eagerly(self) -> bool:
        """Whether ops run at once, which they do unless this thread is tracing a function."""
        return current_trace() is None

    def in_eager_mode(self) -> bool:
        return self.executing_eagerly()

    def in_graph_mode(self) -> bool:
        return not self.executing_eagerly()

    @property
    def scope_name(self) -> str:
        """This thread's name scope. It is kept for TensorFlow's scripts, and affects no op."""
        return self._thread.scope_name

    @scope_name.setter
    def scope_name(self, name: str) -> None:
        self._thread.scope_name = name

    def _make_devices(self) -> list[LogicalDevice]:
        return [*local_devices(CPU, self._counts[CPU]), *local_devices(IPU, self._counts[IPU])]

    def list_logical_devices(self, device_type: str | None = None) -> list[LogicalDevice]:
        self.ensure_initialized()
        return [d for d in self._logical_devices if device_type in (None, d.device_type)]

    def devices(self) -> list[str]:
        """Returns the full name of each device."""
        return [full_spec(device).to_string() for device in self.list_logical_devices()]

    def num_ipus(self) -> int:
        return len(self.list_logical_devices(IPU))

    def set_logical_cpu_devices(self, num_cpus: int) -> None:
        """Splits the single CPU into `num_cpus` logical devices."""
        with self._lock:
            if sum(map(is_local, self.list_logical_devices(CPU))) > 1:
                raise ContextError("Virtual CPUs already set, cannot modify again.")
            self._counts[CPU] = check_count(CPU, num_cpus)
            self._logical_devices = self._make_devices()

    def set_visible_devices(self, devices: Sequence[Device], device_type: str = IPU) -> None:
        """Keeps only these IPUs, which are then numbered from 0."""
        if device_type != IPU:
            raise InvalidInputError(f"only IPUs can be hidden, not {device_type!r}")
        with self._lock:
            ipus = {full_spec(device) for device in local_devices(IPU, self._counts[IPU])}
            visible = {HOST.make_merged_spec(as_spec(device)) for device in devices}
            if unknown := visible - ipus:
                raise InvalidInputError(f"there is no IPU named {min(map(str, unknown))}")
            if self._initialized and visible != ipus:
                raise ContextError("Visible devices cannot be modified after being initialized")
            self._counts[IPU] = len(visible)
            self._logical_devices = self._make_devices()

    def device(self, name: Device) -> DeviceScope:
        """Returns a device scope whose fields override the enclosing one's. None clears them."""
        return DeviceScope(self, self._thread, name)

    @property
    def device_spec(self) -> DeviceSpec:
        """The device that this thread's innermost scope requests."""
        scopes = self._thread.device_scopes
        return scopes[-1][1] if scopes else DeviceSpec()

    @property
    def device_name(self) -> str:
        return self.device_spec.to_string()

    @property
    def device_policy(self) -> int:
        """What happens in this thread when an operand lies on another device than its op."""
        policy = self._thread.device_policy
        return self._default_policy if policy is None else policy

    @device_policy.setter
    def device_policy(self, policy: int | str | None) -> None:
        self._thread.device_policy = check_policy(policy)

    @property
    def execution_mode(self) -> int:
        """This thread's mode, `SYNC` or `ASYNC`. Changing it waits for the queued ops."""
        mode = self._thread.execution_mode
        return self._default_mode if mode is None else mode

    @execution_mode.setter
    def execution_mode(self, mode: int | str | None) -> None:
        checked = check_mode(mode)
        if not self._initialized:
            self._default_mode = checked
        elif checked != self.execution_mode:
            old = self._thread.executor
            self._thread.execution_mode, self._thread.executor = checked, Executor()
            old.wait()

    @property
    def executor(self) -> Executor:
        return self._thread.executor

    def is_async(self) -> bool:
        return self.execution_mode == ASYNC

    def async_wait(self) -> None:
        """Waits for this thread's ops, and raises the error of the one that failed."""
        self.executor.wait()

    def async_clear_error(self) -> None:
        """Waits for this thread's ops, and forgets any error, so that new ops can run."""
        self.executor.clear_error()

    def set_global_seed(self, seed: Any) -> None:
        """Restarts the random ops from an integer or a sequence of integers."""
        self._seeds = seed_stream(seed)
        self.global_seed = seed

    # TensorFlow has only this private name, so scripts written for it call this one.
    _set_global_seed = set_global_seed

    def next_op_seed(self) -> int:
        """Returns the seed for the next random op."""
        return draw_seed(self._seeds)


def _check_config(config: object) -> ConfigProto:
    if not isinstance(config, ConfigProto | None):
        raise InvalidInputError(f"config must be an ipuc.eager.ConfigProto, not {config!r}")
    return config or ConfigProto()
