"""Eager execution: ops run one at a time, placed on devices as in TensorFlow's eager context."""

from .config import (
    ASYNC,
    DEVICE_PLACEMENT_EXPLICIT,
    DEVICE_PLACEMENT_SILENT,
    DEVICE_PLACEMENT_SILENT_FOR_INT32,
    DEVICE_PLACEMENT_WARN,
    SYNC,
    ConfigProto,
)
from .creation import constant, identity
from .current import (
    async_clear_error,
    async_wait,
    context,
    device,
    device_policy,
    executing_eagerly,
    execution_mode,
    get_device_policy,
    get_soft_device_placement,
    global_seed,
    in_eager_mode,
    in_graph_mode,
    is_async,
    list_logical_devices,
    num_ipus,
    set_context,
    set_device_policy,
    set_execution_mode,
    set_global_seed,
    set_soft_device_placement,
)
from .devices import DeviceSpec, LogicalDevice
from .errors import InvalidArgumentError, PlacementWarning
from .random import random_normal, random_uniform
from .state import Context
from .tensor import Tensor

__all__ = [
    "ASYNC",
    "DEVICE_PLACEMENT_EXPLICIT",
    "DEVICE_PLACEMENT_SILENT",
    "DEVICE_PLACEMENT_SILENT_FOR_INT32",
    "DEVICE_PLACEMENT_WARN",
    "SYNC",
    "ConfigProto",
    "Context",
    "DeviceSpec",
    "InvalidArgumentError",
    "LogicalDevice",
    "PlacementWarning",
    "Tensor",
    "async_clear_error",
    "async_wait",
    "constant",
    "context",
    "device",
    "device_policy",
    "executing_eagerly",
    "execution_mode",
    "get_device_policy",
    "get_soft_device_placement",
    "global_seed",
    "identity",
    "in_eager_mode",
    "in_graph_mode",
    "is_async",
    "list_logical_devices",
    "num_ipus",
    "random_normal",
    "random_uniform",
    "set_context",
    "set_device_policy",
    "set_execution_mode",
    "set_global_seed",
    "set_soft_device_placement",
]
